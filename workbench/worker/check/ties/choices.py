"""Judges an output that is a selection's indices by what they select, whatever order ties come in."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from workbench.worker.check.comparison import same_value
from workbench.worker.check.ties.decisions import Decision, DecisionMode, Key


@dataclass(frozen=True)
class Choice:
    """The candidate's indices for one of the reference's selections, or for a run of its ranks."""

    output: str
    indices: torch.Tensor  # with the selection's axis, even where the output drops it
    axis: int
    first_rank: int

    def followed(
        self, decision: Decision, operand: torch.Tensor, radius: torch.Tensor, own: torch.Tensor
    ) -> torch.Tensor:
        """The selection's `own` indices, with the candidate's in their place wherever those are as good."""
        axis, ranks = self.axis, self.indices.shape[self.axis]
        radius = radius.expand_as(operand)
        if decision.axis is None:
            operand, radius, decided = operand.flatten(), radius.flatten(), own.flatten().clone()
        else:
            decided = decision.along_axis(own).clone()
        if decided.shape[axis] < self.first_rank + ranks:
            return own
        ours = decided.narrow(axis, self.first_rank, ranks)
        if ours.shape != self.indices.shape:
            return own

        in_range = (self.indices >= 0) & (self.indices < operand.shape[axis])
        theirs = torch.where(in_range, self.indices, ours)
        ranked = theirs
        is_unordered = decision.name == "topk" and not decision.options["sorted"]
        if is_unordered:
            order = operand.gather(axis, theirs).argsort(dim=axis, descending=decision.options["largest"])
            ranked = theirs.gather(axis, order)

        wanted, got = operand.gather(axis, ours), operand.gather(axis, ranked)
        room = radius.gather(axis, ours) + radius.gather(axis, ranked)
        is_tied = same_value(wanted, got) & decision.breaks_ties_freely()
        is_good = (ranked == ours) | is_tied | ((wanted - got).abs() < room)
        if is_unordered:
            is_good = (is_good & in_range).all(axis, keepdim=True)
        if decision.picks_distinct:
            is_good = is_good & (theirs.sort(axis).values.diff(dim=axis) != 0).all(axis, keepdim=True)
        ours.copy_(torch.where(is_good, theirs, ours))
        return decided.view(own.shape)

    def whole_rows(self, agrees: torch.Tensor) -> torch.Tensor:
        """Keeps `agrees` only where it holds for all ranks: two right orders of a tie do not make a right mixture."""
        rows = agrees.reshape(self.indices.shape).all(self.axis, keepdim=True)
        return rows.expand(self.indices.shape).reshape(agrees.shape)


class ChoiceFinder(DecisionMode):
    """Runs with the truth, and finds the selections whose indices are an output: all ranks, the first or the last."""

    def __init__(
        self, used_indices: Collection[str], truths: Mapping[str, torch.Tensor], outputs: Mapping[str, torch.Tensor]
    ) -> None:
        super().__init__(used_indices)
        self._truths = dict(truths)
        self._outputs = outputs
        self.choices: dict[Key, Choice] = {}

    def decide(self, key: Key, decision: Decision, proceed: Callable[[], Any]) -> Any:
        result = proceed()
        if decision.kind != "selection" or "dim" not in decision.options:
            return result
        if decision.name == "topk" and not decision.options["sorted"]:
            decision.impose(result, decision.evaluate({}))
        own = result[1] if isinstance(result, tuple) else result
        own, axis = (own.flatten(), 0) if decision.axis is None else (decision.along_axis(own), decision.axis)
        rows = own.numel() // max(1, own.shape[axis])
        for name, truth in self._truths.items():
            ranks, rest = divmod(truth.numel(), max(1, rows))
            if rest or not 0 < ranks <= own.shape[axis]:
                continue
            for first_rank in (0, own.shape[axis] - ranks):
                part = own.narrow(axis, first_rank, ranks)
                if torch.equal(part, truth.reshape(part.shape).long()):
                    self.choices[key] = Choice(name, self._outputs[name].reshape(part.shape).long(), axis, first_rank)
                    del self._truths[name]
                    return result
        return result
