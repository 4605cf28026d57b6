"""Looks closely at one output: its counts, its worst elements, its histogram and the evidence for a pattern."""

import math
from collections.abc import Callable

import torch

from workbench.core.report import Element, Histogram, OutputReport
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.patterns import Evidence, name_pattern, spatial_axes
from workbench.worker.runtime.tensors import Box, dtype_name, flat_start, pieces, sample, unravel

WORST_COUNT = 20
FIRST_COUNT = 4096
# The histogram's range, as powers of ten of error over bound.
LOWEST, HIGHEST, BINS_PER_DECADE = -6, 6, 4
BINS = (HIGHEST - LOWEST) * BINS_PER_DECADE
WIDEST_BORDER = 4
LEAST_FOR_A_FIT = 16


class _Wrong:
    """Where the wrong elements are, gathered a piece at a time."""

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self._values = values = comparison.candidate
        self.count = self.unwritten = self.not_finite = self.last = 0
        self.first = torch.empty(0, dtype=torch.int64)
        self.positions = [torch.zeros(size, dtype=torch.bool, device=values.device) for size in values.shape]
        self.inside = dict.fromkeys(range(1, WIDEST_BORDER + 1), False)  # anything wrong beyond a border this wide

    def add(self, box: Box, wrong: torch.Tensor) -> None:
        values, shape = self._values[box], tuple(self._values.shape)
        unwritten = self._comparison.is_unwritten(box)
        self.unwritten += int(unwritten.sum())
        self.not_finite += int((wrong & ~unwritten & ~values.isfinite()).sum())
        flat = wrong.flatten().nonzero()[:, 0] + flat_start(box, shape)
        self.count += len(flat)
        self.first = torch.cat([self.first, flat[: FIRST_COUNT - len(self.first)].cpu()])
        self.last = int(flat[-1])
        for axis, part in enumerate(box):
            others = [other for other in range(wrong.dim()) if other != axis]
            self.positions[axis][part] |= wrong.any(others) if others else wrong
        for width in self.inside:
            inner = tuple(
                slice(max(0, width - part.start), max(0, shape[axis] - width - part.start))
                if axis in spatial_axes(shape)
                else slice(None)
                for axis, part in enumerate(box)
            )
            self.inside[width] |= bool(wrong[inner].any())


def inspect(comparison: Comparison, reference_error: float) -> OutputReport:
    values = comparison.candidate
    shape = tuple(values.shape)
    wrong = _Wrong(comparison)
    counts = torch.zeros(BINS, dtype=torch.float64)
    worst: list[tuple[float, int]] = []
    max_error = 0.0
    for box in pieces(values):
        errors = comparison.errors(box)
        max_error = max(max_error, errors.max().item())
        scores = errors.div_(comparison.limits(box))
        highest = scores.max().item()
        if highest > 1:
            wrong.add(box, scores > 1)
        if len(worst) < WORST_COUNT or highest > worst[-1][0]:
            top = scores.flatten().topk(min(WORST_COUNT, scores.numel()))
            worst += zip(top.values.tolist(), (top.indices + flat_start(box, shape)).tolist(), strict=True)
            worst = sorted(worst, key=lambda entry: (-entry[0], entry[1]))[:WORST_COUNT]
        counts += torch.histc(scores.log10_().clamp_(LOWEST, HIGHEST), BINS, LOWEST, HIGHEST).cpu()

    edges = tuple(10 ** (LOWEST + step / BINS_PER_DECADE) for step in range(BINS + 1))
    return OutputReport(
        name=comparison.name,
        shape=shape,
        dtype=dtype_name(comparison.dtype),
        max_error=max_error,
        reference_error=float(reference_error),
        over_bound=comparison.over_bound,
        wrong=wrong.count,
        not_finite=wrong.not_finite,
        unwritten=wrong.unwritten,
        worst=tuple(_element(comparison, flat, score) for score, flat in worst),
        histogram=Histogram(edges, tuple(counts.long().tolist())),
        pattern=None if comparison.passed else name_pattern(_evidence(comparison, wrong)),
    )


def _element(comparison: Comparison, flat: int, score: float) -> Element:
    index = unravel(flat, comparison.candidate.shape)
    value = comparison.candidate[index]
    error = comparison.errors(tuple(slice(at, at + 1) for at in index))
    unwritten = bool(comparison.is_unwritten(index))
    return Element(index, float(comparison.truth.values[index]), float(value), float(error), score, unwritten)


def _evidence(comparison: Comparison, wrong: _Wrong) -> Evidence:
    values, bound = comparison.candidate, comparison.bound
    truth, got = sample(comparison.truth.values).double(), sample(values).double()

    def agrees(ours: torch.Tensor, theirs: torch.Tensor) -> float:
        return float(((ours - theirs).abs() <= bound.floor + bound.relative * ours.abs()).double().mean())

    def fit(guesses: torch.Tensor, undo: Callable[[float], torch.Tensor]) -> float | None:
        """The median guess, if undoing it makes every element right. A truth that is all alike fits anything."""
        if len(truth) < LEAST_FOR_A_FIT or not len(guesses) or agrees(truth, truth.median()) > 0.9:
            return None
        guess = float(guesses.nanmedian())
        return guess if agrees(truth, got) < 0.9 and agrees(truth, undo(guess)) == 1 else None

    large = truth.abs() >= comparison.truth.rms
    return Evidence(
        tuple(values.shape),
        wrong.count,
        wrong.unwritten,
        wrong.not_finite,
        wrong.first.numpy(),
        wrong.last,
        tuple(marks.nonzero()[:, 0].cpu().numpy() for marks in wrong.positions),
        border=next((width for width, inside in wrong.inside.items() if not inside), None),
        all_zero=values.numel() > 1 and not any(values[box].any() for box in pieces(values)),
        factor=fit(got[large] / truth[large], lambda factor: got / factor),
        offset=fit(got - truth, lambda offset: got - offset),
        shift=_shift(comparison, agrees) if agrees(truth, got) < 0.8 else None,
    )


def _shift(comparison: Comparison, agrees: Callable[[torch.Tensor, torch.Tensor], float]) -> tuple[int, int] | None:
    truth, values = comparison.truth.values, comparison.candidate
    for axis, size in enumerate(values.shape):
        if size > 2 and math.prod(values.shape) >= LEAST_FOR_A_FIT:
            for step, ours, theirs in ((1, 1, 0), (-1, 0, 1)):
                moved = sample(truth.narrow(axis, ours, size - 1)).double()
                if agrees(moved, sample(values.narrow(axis, theirs, size - 1)).double()) > 0.99:
                    return axis, step
    return None
