"""Kinks and ties in a backward pass. There the derivative has two sides, and either is right."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch._decomp import decomposition_table
from torch.multiprocessing.reductions import StorageWeakRef

from workbench.worker.check.comparison import Comparison

# These compare their operand with a limit inside. They are run as their decompositions, so that the comparison shows.
HIDING_A_KINK = frozenset(
    f"{name}_backward" for name in ("leaky_relu", "hardtanh", "hardsigmoid", "hardswish", "elu", "_prelu_kernel")
)
# Where more than this share of an operand lies exactly on a kink, it was put there, and torch's side is the right one.
MOST_ON_A_KINK = 1 / 8
EXTREME = "amax"  # the name of the decision by which a reduction finds the elements that equal its result
_REDUCING = re.compile(r"(Amax|Amin|Aminmax|Max|Min|Median)Backward")
_PAIRWISE = re.compile(r"(Maximum|Minimum)Backward")


def decomposed(operator: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    return decomposition_table[operator](*args, **kwargs)


def equality_name() -> str | None:
    """What an `==` decides here, if it is the one by which a maximum or a minimum hands its gradient on."""
    node = torch._C._current_autograd_node()
    name = node.name() if node else ""
    return EXTREME if _REDUCING.match(name) else "eq" if _PAIRWISE.match(name) else None


def memory_of(tensor: torch.Tensor) -> tuple[Any, ...]:
    """autograd gives a saved result back as another object. This is the same for both."""
    return StorageWeakRef(tensor.untyped_storage()), tensor.storage_offset(), tensor.shape, tensor.stride()


def sharing(
    is_near: torch.Tensor, result_shape: torch.Size | None, round_number: int, uniform: Callable[[], torch.Tensor]
) -> torch.Tensor:
    """The elements that count as equal to an extreme: all that are near it, then by turns the fewest and a few.

    A reduction, which has a `result_shape`, keeps at least one for each of its results.
    """
    if round_number == 0:
        return is_near
    chosen = torch.zeros_like(is_near) if round_number % 2 else is_near & (uniform() < 0.5)
    if result_shape is None:
        return chosen
    padded = (1,) * (is_near.dim() - len(result_shape)) + tuple(result_shape)
    axes = [axis for axis, size in enumerate(padded) if size == 1]
    scores = uniform().add_(1).mul_(is_near)
    return chosen | (is_near & (scores == scores.amax(axes, True))) if axes else is_near


class KeptTotals:
    """Tied maxima may share a gradient in any way, but may not each have all of it.

    Where every right answer keeps the sum along an axis, the candidate must keep it too.
    """

    def __init__(self, comparison: Comparison, missed: torch.Tensor) -> None:
        self._missed = missed
        truth, bound = comparison.truth.values.double(), comparison.bound
        self._totals = [truth.sum(axis, True) for axis in range(truth.dim())]
        self._limits = [
            bound.floor * size**0.5 + bound.relative * truth.abs().sum(axis, True)
            for axis, size in enumerate(truth.shape)
        ]
        self._is_changed = self._beyond(comparison.candidate, 2.0)

    def see(self, answer: torch.Tensor) -> None:
        for is_changed, is_free in zip(self._is_changed, self._beyond(answer, 0.5), strict=True):
            is_changed &= ~is_free

    def mixed(self) -> torch.Tensor:
        """For each missed element, whether it is in a sum that the candidate alone has changed."""
        return torch.stack([marks.expand_as(self._missed)[self._missed] for marks in self._is_changed]).any(0)

    def _beyond(self, values: torch.Tensor, margin: float) -> list[torch.Tensor]:
        return [
            (values.sum(axis, True, dtype=torch.float64) - total).abs() > margin * limit
            for axis, (total, limit) in enumerate(zip(self._totals, self._limits, strict=True))
        ]
