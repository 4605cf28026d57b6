"""Records the truth's decisions, and holds the cheaper runs to them.

A run whose rounding flips a threshold is off by a whole step there, which would make the bound as wide as the output.
Held to the truth's decisions, it shows only its rounding errors: at the outputs, and at each decision's operands.
"""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from workbench.worker.check.comparison import Bound, Truth
from workbench.worker.check.measured_errors import FEW_ELEMENTS, FP32_SLACK, MeasuredErrors
from workbench.worker.check.ties.decisions import Decision, DecisionMode, Key, find_decision
from workbench.worker.models.reference import SIXTEEN_BITS, Arithmetic
from workbench.worker.runtime.tensors import pieces, sample, tensors_in

# In epsilons of the operand's type. A rounding costs up to a half, and `x * (1 / s)` has three with that of `s`.
OPERAND_ROUNDING = 1.5


class RecordedOperand:
    """An operand that rounding errors can reach, with its true values and the errors that the cheaper runs had."""

    def __init__(self, values: torch.Tensor) -> None:
        self.values = values
        self._errors = MeasuredErrors(Truth(values))
        self._epsilons: dict[Arithmetic, float] = {}  # only of runs in which it had any error
        self._true_range = _finite_range(values)
        self._ranges: dict[Arithmetic, tuple[float, float]] = {}

    def measure(self, arithmetic: Arithmetic, values: torch.Tensor) -> None:
        epsilon = torch.finfo(values.dtype).eps
        if arithmetic == "half":
            epsilon = torch.finfo(torch.bfloat16).eps
        elif all(torch.equal(values[box].double(), self.values[box]) for box in pieces(values)):
            return
        self._epsilons[arithmetic] = epsilon = max(epsilon, 2 * self._proportional_error(values))
        self._errors.add(arithmetic, values, discount=epsilon)
        self._ranges[arithmetic] = _finite_range(values)

    def range(self, arithmetics: Sequence[Arithmetic]) -> tuple[float, float]:
        """Its lowest and highest finite value, in the truth and in these runs."""
        ranges = [self._true_range, *(self._ranges[each] for each in arithmetics if each in self._ranges)]
        return min(low for low, _ in ranges), max(high for _, high in ranges)

    def _proportional_error(self, values: torch.Tensor) -> float:
        """The worst relative error, if errors are in proportion to the values, as after a rounded scale. Else 0."""
        truth = sample(self.values)
        ratios = ((sample(values) - truth) / truth).abs().nan_to_num(0)
        worst = float(ratios.max())
        is_proportional = len(ratios) >= FEW_ELEMENTS and worst <= 4 * float(ratios.quantile(0.9))
        return worst if is_proportional else 0.0

    def tolerance(self, arithmetics: Sequence[Arithmetic]) -> Bound | None:
        """How far a right kernel's operand may be from the truth's. None if the reference has it exactly."""
        if not (inexact := [arithmetic for arithmetic in arithmetics if arithmetic in self._epsilons]):
            return None
        relative = max(FP32_SLACK, OPERAND_ROUNDING * max(self._epsilons[arithmetic] for arithmetic in inexact))
        floor = self._errors.floor(inexact, FP32_SLACK)
        return Bound(floor, relative, local_floors=self._errors.local_floors(inexact, FP32_SLACK, floor))


Records = dict[Key, dict[int, RecordedOperand]]


class Recorder(DecisionMode):
    """Runs with the truth. An operand whose values all fit `exact_dtype`, such as an input or a mask, is not kept."""

    def __init__(self, used_indices: Collection[str], exact_dtype: torch.dtype | None) -> None:
        super().__init__(used_indices)
        self._exact_dtype = exact_dtype
        self._unused: dict[StorageWeakRef, str] = {}  # indices that no operator has read yet
        self.newly_used: set[str] = set()
        self.records: Records = {}

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if not operator.is_view:
            self.note_uses([args, kwargs])
        if self._exact_dtype and kwargs.get("dtype") in SIXTEEN_BITS:
            self._exact_dtype = kwargs["dtype"]
        result = super().call(operator, name, args, kwargs)
        decision = find_decision(operator, name, args, kwargs) if isinstance(result, tuple) else None
        if decision and decision.name not in self._used_indices:
            self._unused[StorageWeakRef(result[1].untyped_storage())] = decision.name
        return result

    def note_uses(self, values: Any) -> None:
        """If anything is in `newly_used` afterwards, the run has missed decisions, and must be made again."""
        for tensor in tensors_in(values).values() if self._unused else ():
            is_index = tensor.dtype == torch.int64 and tensor.layout == torch.strided
            if is_index and (name := self._unused.get(StorageWeakRef(tensor.untyped_storage()))):
                self.newly_used.add(name)

    def decide(self, key: Key, decision: Decision, proceed: Callable[[], Any]) -> Any:
        self.records[key] = {
            position: RecordedOperand(decision.args[position].detach().to(torch.float64, copy=True))
            for position in decision.positions
            if not self._is_exact(decision, decision.args[position])
        }
        if decision.name != "topk":
            return proceed()
        result = proceed()
        if not decision.options["sorted"]:
            decision.impose(result, decision.evaluate({}))
        return result

    def _is_exact(self, decision: Decision, operand: torch.Tensor) -> bool:
        if not operand.is_floating_point():
            return True
        parts = [operand[box] for box in pieces(operand)]
        if decision.name == "cast" and all(torch.equal(part, part.round()) for part in parts):
            return True  # it was rounded before
        return self._exact_dtype is not None and all(torch.equal(part, part.to(self._exact_dtype)) for part in parts)


class HeldToTruth(DecisionMode):
    """Runs with a cheaper arithmetic: measures each operand's error, and then decides as the truth did."""

    def __init__(self, used_indices: Collection[str], records: Records, arithmetic: Arithmetic) -> None:
        super().__init__(used_indices)
        self._records = records
        self._arithmetic: Arithmetic = arithmetic

    def decide(self, key: Key, decision: Decision, proceed: Callable[[], Any]) -> Any:
        own = decision.operands()
        true = dict(own)
        for position, recorded in self._records.get(key, {}).items():
            if position in own and own[position].shape == recorded.values.shape:
                recorded.measure(self._arithmetic, decision.args[position].detach())
                true[position] = recorded.values
        decided = decision.evaluate(true)
        result = proceed()
        if decision.kind == "step":  # away from the jump, the run's own rounding error is passed on
            jumped = (result - decided).abs() > 2 * (own[0] - true[0]).abs()
            decided = torch.where(jumped, decided, result)
        decision.impose(result, decided)
        return result


def _finite_range(values: torch.Tensor) -> tuple[float, float]:
    ends = [values[box].nan_to_num(0, 0, 0).aminmax() for box in pieces(values)]
    return min(float(low) for low, _ in ends), max(float(high) for _, high in ends)
