"""The errors that the reference's cheaper runs have in one tensor, overall and row by row."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch

from workbench.worker.check.comparison import LocalFloor, Truth
from workbench.worker.check.local_scale import LEAST_GROUP, Groups, groupings
from workbench.worker.models.reference import Arithmetic
from workbench.worker.runtime.tensors import Box, pieces, sample

MARGIN = 2.0
# Relative to |truth| + rms(truth). It covers fast-math intrinsics and short sums in another order.
FP32_SLACK = 2e-5
# The worst error among fewer elements than this is a matter of luck.
FEW_ELEMENTS = 256
# A row's worst error is that of few elements, so its margin is wider than the whole tensor's.
LOCAL_MARGIN = 8.0
LOCAL_QUANTILE = 0.99
# Fast math flushes subnormal fp32 numbers to zero.
TINY = torch.finfo(torch.float32).tiny


class MeasuredErrors:
    """Gives the floors of one floating-point tensor's bound: one for all of it, and lower ones for small rows."""

    def __init__(self, truth: Truth) -> None:
        self.truth = truth
        self._groupings = groupings(truth.values.shape)
        self._dtype = torch.float32 if truth.fits_float32 else torch.float64  # for half the memory traffic
        self._worst: dict[Arithmetic, float] = {}
        self._worst_by_group: dict[Arithmetic, list[torch.Tensor]] = {}
        self._counts: dict[Groups, torch.Tensor] = {}

    def add(self, arithmetic: Arithmetic, values: torch.Tensor, discount: float = 0.0) -> None:
        """Measure one run. `discount` times each element's truth is left out of its error."""
        figures = [groups.zeros(values, self._dtype) for groups in self._groupings]
        worst = values.new_zeros((), dtype=self._dtype)
        for box in pieces(values):
            errors = self.truth.finite_errors(values, box, self._dtype)
            if discount:
                errors.sub_(self._magnitudes(box), alpha=discount).clamp_(min=0)
            for groups, each in zip(self._groupings, figures, strict=True):
                groups.gather(each, box, errors, "amax")
            if not figures:
                worst = torch.maximum(worst, errors.max())
        self._worst[arithmetic] = float(figures[0].max() if figures else worst)
        self._worst_by_group[arithmetic] = figures

    def worst(self, arithmetics: Sequence[Arithmetic]) -> float:
        return max(self._worst.get(arithmetic, 0.0) for arithmetic in arithmetics)

    def floor(self, arithmetics: Sequence[Arithmetic], slack: float) -> float:
        return MARGIN * self.worst(arithmetics) + slack * self.truth.rms + TINY

    def local_floors(self, arithmetics: Sequence[Arithmetic], slack: float, floor: float) -> tuple[LocalFloor, ...]:
        """For each grouping in which some group deserves much less than `floor`, a floor for each group."""
        measured = [self._worst_by_group[each] for each in arithmetics if each in self._worst_by_group]
        found = []
        for groups, scales, *runs in zip(self._groupings, self._scales, *measured, strict=True) if measured else ():
            errors = torch.stack(runs).amax(0)
            # One large element can be all of a row's scale, and its error small by luck. The other rows' then speak.
            ratios = (sample(errors) / sample(scales)).nan_to_num(0, 0)
            usual = float(ratios.quantile(LOCAL_QUANTILE))
            floors = torch.maximum(errors, usual * scales).mul_(LOCAL_MARGIN).add_(scales, alpha=slack).add_(TINY)
            if LOCAL_MARGIN * usual >= 1 or floors.min() >= floor / MARGIN:
                continue
            # After a ReLU, a row that is nearly all zeros says nothing about the size of the sums behind it.
            floors.masked_fill_(self._nonzero_counts(groups) < LEAST_GROUP, math.inf)
            found.append(LocalFloor(groups, floors.clamp_(max=floor)))
        return tuple(found)

    @cached_property
    def _scales(self) -> list[torch.Tensor]:
        """Each group's largest magnitude."""
        scales = [groups.zeros(self.truth.values, self._dtype) for groups in self._groupings]
        for box in pieces(self.truth.values) if scales else ():
            magnitudes = self._magnitudes(box)
            for groups, each in zip(self._groupings, scales, strict=True):
                groups.gather(each, box, magnitudes, "amax")
        return scales

    def _nonzero_counts(self, groups: Groups) -> torch.Tensor:
        if groups not in self._counts:
            counts = groups.zeros(self.truth.values, torch.float32)
            for box in pieces(self.truth.values):
                groups.gather(counts, box, (self.truth.values[box] != 0).float(), "sum")
            self._counts[groups] = counts  # only now: a trial may go on after running out of memory here
        return self._counts[groups]

    def _magnitudes(self, box: Box) -> torch.Tensor:
        magnitudes = self.truth.values[box].to(self._dtype, copy=True).abs_()
        return magnitudes if self.truth.finite else magnitudes.nan_to_num_(0, 0)
