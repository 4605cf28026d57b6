"""Names the pattern of an output's wrong elements in a sentence, or stays silent."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A pattern is named only if scattered errors would form it by chance less often than this.
CHANCE = 1e-6
LEAST_TILE = 4
# "Every nth" needs this share of those elements to be wrong. Some are right by luck, such as the zeros of a ReLU.
LEAST_DENSITY = 0.4


@dataclass(frozen=True)
class Evidence:
    shape: tuple[int, ...]
    wrong: int
    unwritten: int
    not_finite: int
    first: NDArray[np.int64]  # the flat indices of the first few thousand wrong elements
    last: int  # the flat index of the last
    positions: tuple[NDArray[np.int64], ...]  # for each axis, the sorted indices at which anything is wrong
    border: int | None = None  # the width of a border of the spatial axes that holds every wrong element
    all_zero: bool = False
    factor: float | None = None
    offset: float | None = None
    shift: tuple[int, int] | None = None  # (axis, step): element i holds what belongs at i + step


@dataclass(frozen=True)
class _Place:
    """A region that holds every wrong element, and perhaps right ones too."""

    words: str
    elements: int


def name_pattern(evidence: Evidence) -> str | None:
    if not evidence.wrong:
        return None
    place = _place(evidence)
    if evidence.unwritten == evidence.wrong:
        if evidence.wrong == math.prod(evidence.shape):
            return "The output was never written."
        if place and place.elements == evidence.wrong:
            return f"Never written: {place.words}."
        return f"Never written: {evidence.wrong:,} elements{f', only in {place.words}' if place else ''}."
    if evidence.all_zero:
        return "The output is all zeros."
    if evidence.not_finite == math.prod(evidence.shape):
        return "Every value is NaN or infinite. Adding to memory that was never set gives that too."
    # An output that hardly varies fits both.
    if evidence.factor is not None and evidence.offset is None:
        return f"Every value is {evidence.factor:.6g} times the reference's."
    if evidence.offset is not None and evidence.factor is None:
        return f"Every value is off by the same {evidence.offset:+.4g}."
    if evidence.shift is not None:
        axis, step = evidence.shift
        return f"The values are shifted by one along axis {axis}: index i holds what belongs at i{step:+d}."
    if place:
        return f"{'NaN or infinite' if evidence.not_finite == evidence.wrong else 'Wrong'} only in {place.words}."
    return None


def _place(evidence: Evidence) -> _Place | None:
    shape, wrong = evidence.shape, evidence.wrong
    total = math.prod(shape)
    if wrong == total:
        return None
    if wrong == 1:
        return _Place(f"the element at {[int(index) for index in np.unravel_index(evidence.last, shape)]}", 1)

    along, stride = _along_axes(evidence), _flat_stride(evidence)
    if evidence.last == total - 1 and evidence.first[0] == total - wrong and _unlikely(wrong / total, wrong + 1):
        whole_slabs = any(wrong % math.prod(shape[axis:]) == 0 for axis in range(1, len(shape)) if shape[axis] > 1)
        if not (along and whole_slabs):
            tile = _partial_tile(total - wrong, total)
            words = f"the last {wrong:,} elements" + (f", the last partial tile of {tile}" if tile else "")
            return _Place(words, wrong)
    # A stride through memory also shows along the last axis, as a shorter one that takes in right elements.
    if along and not (stride and stride.elements < along.elements):
        return along
    return stride or _border(evidence)


def _along_axes(evidence: Evidence) -> _Place | None:
    """The first two axes along which the wrong elements keep to some indices."""
    shape = evidence.shape
    shares = [len(indices) / size for indices, size in zip(evidence.positions, shape, strict=True)]
    density = evidence.wrong / (math.prod(shape) * math.prod(shares))
    named = [
        (words, shares[axis])
        for axis, indices in enumerate(evidence.positions)
        if _unlikely(shares[axis], evidence.wrong) and (words := _along(axis, indices, shape, density))
    ][:2]
    if not named:
        return None
    elements = round(math.prod(shape) * math.prod(share for _, share in named))
    return _Place(", and there only in ".join(words for words, _ in named), elements)


def _flat_stride(evidence: Evidence) -> _Place | None:
    start, period = int(evidence.first[0]), _period(evidence.first)
    if not period or (evidence.last - start) % period or not _unlikely(1 / period, len(evidence.first)):
        return None
    # Only the first few thousand are known to keep the stride, so the count has to agree with it.
    total = math.prod(evidence.shape)
    elements = len(range(start % period, total, period))
    if not LEAST_DENSITY * elements <= evidence.wrong <= elements:
        return None
    return _Place(f"every {_ordinal(period)} element, from flat index {start}", elements)


def _border(evidence: Evidence) -> _Place | None:
    if evidence.border is None:
        return None
    shape, axes = evidence.shape, spatial_axes(evidence.shape)
    share = 1 - math.prod(max(0, 1 - 2 * evidence.border / shape[axis]) for axis in axes)
    # A wide border is much of the output, and holds stray errors by chance. A real one is mostly wrong.
    planes = math.prod(len(evidence.positions[axis]) for axis in range(axes.start))
    ring = share * planes * math.prod(shape[axis] for axis in axes)
    if _unlikely(share, evidence.wrong) and evidence.wrong >= 0.3 * ring:
        return _Place(f"the border, {evidence.border} wide", round(share * math.prod(shape)))
    return None


def spatial_axes(shape: tuple[int, ...]) -> range:
    """By convention the axes after batch and channel; a matrix's are both of its own."""
    return range(2 if len(shape) > 2 else 0, len(shape))


def _along(axis: int, indices: NDArray[np.int64], shape: tuple[int, ...], density: float) -> str | None:
    size, count = shape[axis], len(indices)
    low, high = int(indices[0]), int(indices[-1])
    role = {0: "batch item", 1: "channel"}.get(axis) if len(shape) > 2 else None
    role = role or ({0: "row", 1: "column"}[axis] if len(shape) == 2 else None)
    contiguous = high - low + 1 == count

    if contiguous and high == size - 1 and low > 1 and (tile := _partial_tile(low, size)) and (count > 1 or not role):
        span = f"indices {low} to {high}" if count > 1 else f"index {low}"
        return f"the last partial tile along axis {axis} ({span}, after tiles of up to {tile})"
    if count == 1:
        edge = " (the border)" if low in (0, size - 1) and axis in spatial_axes(shape) else ""
        return f"{role} {low}" if role else f"index {low} of axis {axis}{edge}"
    if contiguous and (2 * count <= size or (role and count == size - 1)):
        return f"{role}s {low} to {high}" if role else f"indices {low} to {high} of axis {axis}"
    period = _period(indices) if density >= LEAST_DENSITY else None
    if period and count >= 3 and count == len(range(low % period, size, period)):
        return f"every {_ordinal(period)} {role or f'index of axis {axis}'}, from {low}"
    return None


def _unlikely(share: float, wrong: int) -> bool:
    """One of the wrong elements is spent on choosing the region."""
    return share < 1 and share ** (wrong - 1) < CHANCE


def _partial_tile(start: int, size: int) -> int | None:
    """The largest power of two whose last whole tile ends at `start`."""
    tile = min(start & -start, 1024)
    return tile if tile >= LEAST_TILE and size - start < tile else None


def _period(indices: NDArray[np.int64]) -> int | None:
    period = int(np.gcd.reduce(np.diff(indices))) if len(indices) > 1 else 0
    return period if period > 1 else None


def _ordinal(number: int) -> str:
    suffix = "th" if 10 <= number % 100 <= 20 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{suffix}"
