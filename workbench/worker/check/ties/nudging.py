"""Runs the truth again with near ties decided the other way."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from workbench.worker.check.measured_errors import FEW_ELEMENTS
from workbench.worker.check.ties import kinks
from workbench.worker.check.ties.choices import Choice
from workbench.worker.check.ties.decisions import Decision, DecisionMode, Key
from workbench.worker.check.ties.recording import RecordedOperand, Records
from workbench.worker.models.operators import in_backward
from workbench.worker.models.reference import Arithmetic

_CLAMPS = ("relu", "clamp", "clamp_min", "clamp_max", "hardtanh")
# These part equal operands of a selection: far above float64's rounding, and far below any other type's.
_TIE_RELATIVE, _TIE_ABSOLUTE = 1e-13, 1e-290
_HUGE = 1e300


class Nudged(DecisionMode):
    """Moves the operands of each decision by their tolerance, and changes nothing else.

    Round 0 moves them up and round 1 down, which between them flips whatever can flip. Later rounds mix the two at
    random, and round None moves nothing. A selection whose indices are an output is never moved: it takes the
    candidate's own indices wherever they are as good as its own.
    """

    def __init__(
        self,
        used_indices: Collection[str],
        records: Records,
        arithmetics: Sequence[Arithmetic],
        choices: Mapping[Key, Choice],
        round_number: int | None,
    ) -> None:
        super().__init__(used_indices)
        self._records = records
        self._arithmetics = arithmetics
        self._choices = choices
        self._round = round_number
        self._draws = 0
        self._clamped_by = WeakIdKeyDictionary()  # for a clamp's result, how far each element was moved to its limit
        self._clamped_memory: dict[tuple[Any, ...], torch.Tensor] = {}  # the same, for the backward pass to find
        self.flipped = False

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        is_clamp = name.removesuffix("_") in _CLAMPS and args[0].is_floating_point()
        before = args[0].clone() if is_clamp else None
        for saved in args[:2] if self._clamped_memory and in_backward() else ():
            is_dense = isinstance(saved, torch.Tensor) and saved.layout == torch.strided
            if is_dense and (moved := self._clamped_memory.get(kinks.memory_of(saved))) is not None:
                self._clamped_by[saved] = moved
        result = super().call(operator, name, args, kwargs)
        if before is not None:
            self._clamped_by[result] = (before - result).abs_().nan_to_num_(0)
            if args[0].requires_grad:
                self._clamped_memory[kinks.memory_of(result)] = self._clamped_by[result]
        elif operator._schema.is_mutable and isinstance(result, torch.Tensor):
            self._clamped_by.pop(result, None)
        return result

    def decide(self, key: Key, decision: Decision, proceed: Callable[[], Any]) -> Any:
        operands = decision.operands()
        recorded = self._records.get(key, {})
        radii = {at: self._radius(recorded.get(at), operands[at], decision.args[at]) for at in operands}
        own = decision.evaluate(operands)
        if key in self._choices:
            decided = self._choices[key].followed(decision, operands[0], radii[0], own)
        elif self._round is None:
            decided = own
        else:
            if decision.kind == "selection":
                decided = self._reselected(decision, operands[0], radii[0], own)
            elif decision.kind == "equality":
                decided = self._reshared(decision, operands, radii, own)
            else:
                decided = self._redecided(decision, operands, radii, recorded, own)
            self.flipped |= bool((decided.double() != own.double()).any())
        result = proceed()
        decision.impose(result, decided)
        return result

    def _radius(self, recorded: RecordedOperand | None, operand: torch.Tensor, original: torch.Tensor) -> torch.Tensor:
        """How far each element of an operand may move."""
        tolerance = recorded and recorded.tolerance(self._arithmetics)
        if not tolerance and not in_backward():
            return operand.new_zeros(())
        magnitudes = operand.abs().nan_to_num_(0, 0)
        if not recorded or not tolerance:  # exactly on a kink, the derivative of either side is right
            radius = magnitudes * _TIE_RELATIVE + _TIE_ABSOLUTE
        elif operand.shape == recorded.values.shape:
            radius = tolerance.limits(magnitudes, tuple(slice(0, size) for size in operand.shape))
        else:
            radius = magnitudes * tolerance.relative + tolerance.floor
        if original in self._clamped_by:  # a ReLU's zero stays zero unless it was nearly positive
            radius = (radius - self._clamped_by[original]).clamp_(min=0)
        return radius

    def _redecided(
        self,
        decision: Decision,
        operands: dict[int, torch.Tensor],
        radii: dict[int, torch.Tensor],
        recorded: dict[int, RecordedOperand],
        own: torch.Tensor,
    ) -> torch.Tensor:
        moved = {}
        for position, operand in operands.items():
            signs = self._signs(operand) * (-1) ** position  # the two sides of a comparison move apart
            if self._round and self._round > 1 and self._round % 2:  # a radius may span several steps
                signs = signs * self._uniform(operand)
            moved[position] = operand + signs * radii[position]
            if decision.kind == "rounding" and position in recorded and operand.numel() >= FEW_ELEMENTS:
                # The result may be an index, which must not leave the range that it has in the reference's own runs.
                inside = moved[position].clamp(*recorded[position].range(self._arithmetics))
                moved[position] = torch.where(operand.isfinite(), inside, operand)
        decided = decision.evaluate(moved)
        if decision.name == "threshold_backward":
            return self._unless_put_there(decision.args[1], operands[1] == decision.args[2], own, decided)
        if decision.kind != "comparison" and decision.name not in ("sign", "sgn", "heaviside"):
            return decided
        # Sides that are equal even in float64 are so by construction, not by luck: there `>` is not `>=`.
        other = operands.get(1, decision.args[1]) if decision.kind == "comparison" else 0
        is_equal = operands.get(0, decision.args[0]) == other
        if in_backward() and decision.kind != "comparison":  # the slope of `abs`, whose zero is always its kink
            return decided
        if in_backward():
            return self._unless_put_there(decision.args[0], is_equal, own, decided)
        if decision.args[0] in self._clamped_by:
            is_equal = is_equal & (self._clamped_by[decision.args[0]] == 0)
        if len(operands) == 2 and is_equal.shape == operands[0].shape != operands[1].shape:
            # The threshold is one of the elements, such as the k-th largest. A near tie can make it another.
            is_near = ~is_equal & ((operands[0] - operands[1]).abs() < radii[0] + radii[1])
            is_equal = is_equal & (is_near.sum_to_size(operands[1].shape) == 0)
        return torch.where(is_equal, own, decided)

    def _unless_put_there(
        self, operand: torch.Tensor, is_on_kink: torch.Tensor, own: torch.Tensor, decided: torch.Tensor
    ) -> torch.Tensor:
        """An element that lies on a kink by chance may take either side. Many lie there only by construction."""
        if operand in self._clamped_by:
            is_on_kink = is_on_kink & (self._clamped_by[operand] == 0)
        is_by_chance = int(is_on_kink.sum()) <= max(1, kinks.MOST_ON_A_KINK * is_on_kink.numel())
        return decided if is_by_chance else torch.where(is_on_kink, own, decided)

    def _reshared(
        self, decision: Decision, operands: dict[int, torch.Tensor], radii: dict[int, torch.Tensor], own: torch.Tensor
    ) -> torch.Tensor:
        distances = (operands[0] - operands[1]).abs_()
        is_near = own | (distances <= radii[0] + radii[1])
        result_shape = min(operands.values(), key=torch.numel).shape if decision.name == kinks.EXTREME else None
        return kinks.sharing(is_near, result_shape, self._round or 0, lambda: self._uniform(distances))

    def _reselected(
        self, decision: Decision, operand: torch.Tensor, radius: torch.Tensor, own: torch.Tensor
    ) -> torch.Tensor:
        operand = operand.nan_to_num(torch.nan, _HUGE, -_HUGE)
        if decision.breaks_ties_freely():
            radius = radius + operand.abs() * _TIE_RELATIVE + _TIE_ABSOLUTE
        signs = self._signs(operand, always_random=decision.axis is None).expand_as(operand)
        if self._round in (0, 1) and decision.axis is not None:
            # Neighbours in rank move against each other, and the last one chosen moves against all the others.
            chosen = decision.along_axis(own).movedim(decision.axis, -1)
            from_the_end = torch.arange(chosen.shape[-1], device=operand.device).flip(0)
            pattern = (from_the_end % 2 * 2.0 - 1).to(operand).expand(chosen.shape)
            signs = signs * torch.ones_like(operand).movedim(decision.axis, -1).scatter(-1, chosen, pattern).movedim(
                -1, decision.axis
            )
        lengths = self._uniform(operand).mul_(0.25).add_(0.75)  # unequal, so that many equal operands all part
        return decision.evaluate({0: operand + signs * lengths * radius})

    def _signs(self, operand: torch.Tensor, always_random: bool = False) -> torch.Tensor:
        if self._round in (0, 1) and not always_random:
            return operand.new_full((), 1 - 2 * self._round)
        return self._uniform(operand).round_().mul_(2).sub_(1)

    def _uniform(self, operand: torch.Tensor) -> torch.Tensor:
        self._draws += 1
        generator = torch.Generator(operand.device).manual_seed(hash((self._round or 0, self._draws)) % 2**31)
        return torch.empty_like(operand).uniform_(generator=generator)
