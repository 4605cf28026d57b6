"""Joins the comparisons of an output's slices into one, whose truth is kept in host memory."""

from dataclasses import dataclass

import torch

from workbench.worker.check.comparison import Bound, Comparison, Truth
from workbench.worker.runtime.offloaded import empty_offloaded
from workbench.worker.runtime.tensors import Box, comparable


@dataclass(frozen=True)
class _SlicedBound(Bound):
    """Each slice's own bound."""

    slices: tuple[tuple[slice, Bound], ...] = ()

    def limits(self, magnitudes: torch.Tensor, box: Box) -> torch.Tensor:
        limits = torch.empty_like(magnitudes)
        for rows, bound in self.slices:
            start, stop = max(rows.start, box[0].start), min(rows.stop, box[0].stop)
            if start < stop:
                here = slice(start - box[0].start, stop - box[0].start)
                limits[here] = bound.limits(magnitudes[here], (slice(start - rows.start, stop - rows.start), *box[1:]))
        return limits


class JoinedComparison:
    """Collects one output's slices."""

    def __init__(self, name: str, output: torch.Tensor) -> None:
        self._name = name
        self._dtype = output.dtype
        self._candidate = comparable(output)
        # The verdict is each slice's own, from float64. This copy is for the report and the heatmap.
        dtype = self._candidate.dtype
        dtype = torch.promote_types(dtype, torch.float32) if dtype.is_floating_point else dtype
        self._values = empty_offloaded(self._candidate, dtype)
        self._slices: list[tuple[slice, Bound]] = []
        self._truths: list[tuple[bool, float, float]] = []
        self._over_bound = 0.0

    def add(self, rows: slice, part: Comparison) -> None:
        self._values.host[rows] = part.truth.values.to(self._values.dtype)
        self._slices.append((rows, part.bound))
        self._truths.append((part.truth.finite, part.truth.largest, part.truth.rms))
        self._over_bound = max(self._over_bound, part.over_bound)

    def whole(self, unwritten: torch.Tensor | None) -> Comparison:
        finite, largest, rms = zip(*self._truths, strict=True)
        truth = Truth.surveyed(self._values, all(finite), max(largest), sum(rms) / len(rms))
        floor, relative = max(bound.floor for _, bound in self._slices), self._slices[0][1].relative
        bound = _SlicedBound(floor, relative, slices=tuple(self._slices))
        return Comparison(self._name, truth, self._candidate, bound, self._dtype, unwritten, self._over_bound)
