"""Recognises the operators whose result jumps when an operand moves a little: thresholds, roundings and selections."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch

from workbench.worker.check.ties import fake_quantization, kinks
from workbench.worker.models.operators import Interceptor, in_backward, named_arguments
from workbench.worker.runtime.tensors import is_fp8, map_tensors

Key = tuple[str, int]  # an operator, and how many of its decisions came before in the run
Operands = Mapping[int, torch.Tensor]  # by position among the arguments
# A "step" has a jump, and passes its operand on elsewhere.
Kind = Literal["comparison", "rounding", "step", "selection", "equality"]

_COMPARISONS = ("gt", "ge", "lt", "le")
_ROUNDINGS = ("round", "floor", "ceil", "trunc", "sign", "sgn", "signbit", "heaviside", "bucketize", "histc")
_STEPS = ("threshold", "hardshrink", "frac", "remainder", "fmod")
_INDEX_ONLY = ("argmax", "argmin", "argsort")
# These also return values, which move smoothly. They decide something only if the model uses their indices.
_WITH_VALUES = ("topk", "sort", "max", "min", "kthvalue", "median", "cummax", "cummin")
_POOLS = ("max_pool2d_with_indices", "max_pool3d_with_indices", "adaptive_max_pool2d", "adaptive_max_pool3d")
_ORDERINGS = ("topk", "sort", "argsort")
_GATES = ("threshold_backward", "hardshrink_backward", "softshrink_backward")  # they pass a gradient on, or do not
_OTHERS = ("searchsorted", "floor_divide", "div", "copysign", "_to_copy", "copy", "eq", *_GATES)
SELECTIONS = _INDEX_ONLY + _WITH_VALUES + _POOLS
_DECIDING = frozenset(_COMPARISONS + _ROUNDINGS + _STEPS + SELECTIONS + _OTHERS)


@dataclass
class Decision:
    """One call of such an operator. It can be made again on other operands."""

    kind: Kind
    name: str
    args: list[Any]
    positions: tuple[int, ...]  # of the operands that it turns on
    function: Callable[..., Any]
    options: dict[str, Any]  # all of a selection's arguments, by name

    def operands(self) -> dict[int, torch.Tensor]:
        """Copies in float64, which outlast an operator that works in place."""
        return {position: self.args[position].detach().to(torch.float64, copy=True) for position in self.positions}

    def evaluate(self, operands: Operands) -> torch.Tensor:
        """The result for these operands. A selection's result is its indices."""
        args = [operands.get(position, value) for position, value in enumerate(self.args)]
        if self.name in ("bucketize", "searchsorted", "heaviside"):  # these need one type throughout
            args = map_tensors(torch.Tensor.double, args)
        result = self.function(*args)
        decided: torch.Tensor = result[1] if isinstance(result, tuple) else result
        return decided

    def impose(self, result: Any, decided: torch.Tensor) -> None:
        """Overwrite what the operator returned with another outcome."""
        if not isinstance(result, tuple):
            result.copy_(decided)
            return
        values, indices = result
        indices.copy_(decided)
        if self.axis is not None:
            values.copy_(self.args[0].gather(self.axis, self.along_axis(decided)).view_as(values))

    @property
    def needs_used_indices(self) -> bool:
        return self.name in _WITH_VALUES + _POOLS

    @property
    def axis(self) -> int | None:
        """The axis that a selection's indices run along. None for a pool, and for a selection from the whole tensor."""
        axis = self.options.get("dim")
        return None if axis is None else int(axis) % self.args[0].dim()

    @property
    def picks_distinct(self) -> bool:
        return self.name in _ORDERINGS

    def along_axis(self, indices: torch.Tensor) -> torch.Tensor:
        """A selection's indices with the axis that `keepdim=False` dropped."""
        assert self.axis is not None
        return indices if indices.dim() == self.args[0].dim() else indices.unsqueeze(self.axis)

    def breaks_ties_freely(self) -> bool:
        """Whether equal operands may come in any order. An argmax over a mask asks for the first one that is set."""
        operand = self.args[0]
        if self.picks_distinct:
            return not self.options.get("stable")
        return bool(operand.is_floating_point() and ((operand != 0) & (operand != 1)).any())


def find_decision(operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Decision | None:
    base = name.removesuffix("_")
    if base not in _DECIDING or operator.namespace != "aten":
        return None
    if any(parameter.is_out for parameter in operator._schema.arguments):
        return None

    def decision(kind: Kind, *positions: int) -> Decision | None:
        if not (real := tuple(position for position in positions if _is_real(args[position]))):
            return None
        return Decision(kind, base, list(args), real, partial(getattr(torch.ops.aten, base), **kwargs), {})

    if base in _COMPARISONS:
        return decision("comparison", 0, 1)
    if base == "eq":
        if not (called := kinks.equality_name()) or not all(map(_is_real, args[:2])):
            return None
        return Decision("equality", called, list(args), (0, 1), torch.eq, {})
    if base in _ROUNDINGS:
        return decision("rounding", 0)
    if base == "searchsorted":
        return decision("rounding", 0, 1)
    if base == "floor_divide" or (base == "div" and kwargs.get("rounding_mode")):
        return decision("rounding", 0, 1)
    if base in _STEPS:
        return decision("step", 0)
    if base in (*_GATES, "copysign"):
        return decision("rounding", 1)
    if base in ("_to_copy", "copy"):
        position, dtype = (0, kwargs.get("dtype")) if base == "_to_copy" else (1, args[0].dtype)
        if dtype and _is_quantized(dtype) and _is_real(args[position]):
            return Decision("rounding", "cast", list(args), (position,), lambda *given: given[position].to(dtype), {})
    if base in SELECTIONS and _is_dense(args[0]) and args[0].dim():
        return _selection(operator, base, args, kwargs)
    return None


def _selection(operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Decision | None:
    if name not in _INDEX_ONLY and len(operator._schema.returns) != 2:
        return None  # the largest value alone, or the larger of two tensors
    options = named_arguments(operator, args, kwargs)
    function = partial(operator, **kwargs)
    if name == "topk":  # always in order, so that two runs can be compared
        args, function = args[:1], partial(operator, k=options["k"], dim=options["dim"], largest=options["largest"])
    return Decision("selection", name, list(args), (0,), function, options)


class DecisionMode(Interceptor):
    """Numbers a run's decisions, so that each can be matched with the same one in another run."""

    def __init__(self, used_indices: Collection[str]) -> None:
        super().__init__()
        self._used_indices = frozenset(used_indices)
        self._counts: Counter[str] = Counter()

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name in fake_quantization.OPERATORS:
            with self:
                return fake_quantization.fake_quantized(named_arguments(operator, args, kwargs))
        if name in kinks.HIDING_A_KINK and in_backward():
            with self:
                return kinks.decomposed(operator, args, kwargs)
        proceed = partial(self.proceed, operator, name, args, kwargs)
        decision = find_decision(operator, name, args, kwargs)
        if decision is None or (decision.needs_used_indices and decision.name not in self._used_indices):
            return proceed()
        key = decision.name, self._counts[decision.name]
        self._counts[decision.name] += 1
        return self.decide(key, decision, proceed)

    def decide(self, key: Key, decision: Decision, proceed: Callable[[], Any]) -> Any:
        raise NotImplementedError


def _is_dense(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel() > 0


def _is_real(value: Any) -> bool:
    return _is_dense(value) and value.is_floating_point() and not is_fp8(value.dtype)


def _is_quantized(dtype: torch.dtype) -> bool:
    return is_fp8(dtype) or not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
