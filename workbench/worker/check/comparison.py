"""One output against its truth, a piece at a time, so that no temporary is as large as the output."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import torch

from workbench.worker.check.local_scale import Groups
from workbench.worker.runtime.tensors import Box, pieces, sample

_FLOAT64_EXTREME = 1e300
_FLOAT32_MAX = torch.finfo(torch.float32).max
_LEAST_MASK = 1e3
_LEAST_MASKED = 4  # elements
_MOST_ADDED_MASKS = 8


@dataclass(frozen=True)
class LocalFloor:
    """A floor for each row, or for each column."""

    groups: Groups
    floors: torch.Tensor


@dataclass(frozen=True)
class Bound:
    """An element may be off by its floor, plus `relative × |truth|`, plus its entry in `extra`.

    Its floor is `floor`, or the lowest of its groups' in `local_floors`.
    """

    floor: float
    relative: float = 0.0
    extra: torch.Tensor | None = None
    exceptions: int = 0  # elements that may be over it, for a bound that only backs up another
    local_floors: tuple[LocalFloor, ...] = ()
    # Elements this large are left out of the floor, and may be off by `masked_relative × |truth|` more instead.
    masked_from: float = math.inf
    masked_relative: float = 0.0

    def limits(self, magnitudes: torch.Tensor, box: Box) -> torch.Tensor:
        """The allowed errors in a box whose truth has these `magnitudes`, which are overwritten."""
        floors = [local.groups.spread(local.floors, box) for local in self.local_floors]
        if self.masked_relative:
            widened = magnitudes * (1 + self.masked_relative / self.relative)
            magnitudes = torch.where(magnitudes >= self.masked_from, widened, magnitudes)
        limits = magnitudes.mul_(self.relative).add_(reduce(torch.minimum, floors) if floors else self.floor)
        return limits if self.extra is None else limits.add_(self.extra[box])


class Truth:
    """The right values of one output, with the figures that every bound needs."""

    def __init__(self, values: torch.Tensor) -> None:
        self.values = values
        self.survey()

    @classmethod
    def surveyed(cls, values: torch.Tensor, finite: bool, largest: float, rms: float) -> "Truth":
        """A truth whose figures are known."""
        truth = cls(values[:0])
        truth.values, truth.finite, truth.largest, truth.rms = values, finite, largest, rms
        return truth

    def survey(self) -> None:
        """Work the figures out. Call it again after changing `values`."""
        values = self.values
        self.finite = True
        self.largest = 0.0
        norms = []
        for box in pieces(values):
            piece = values[box].double()
            low, high = (end.item() for end in piece.aminmax())
            if not high - low < _FLOAT64_EXTREME or not -low < _FLOAT64_EXTREME:
                # A mask of `finfo(x.dtype).min` means the lowest fp32 number.
                extreme = piece.isfinite() & (piece.abs() > _FLOAT64_EXTREME)
                piece.copy_(torch.where(extreme, piece.sign() * _FLOAT32_MAX, piece))
                self.finite &= bool(piece.isfinite().all())
                piece = piece.nan_to_num(0, 0, 0)
                low, high = (end.item() for end in piece.aminmax())
            self.largest = max(self.largest, -low, high)
            norms.append(torch.linalg.vector_norm(piece).item())
        self.rms = math.hypot(*norms) / math.sqrt(max(1, values.numel()))
        self.masked_from = math.inf
        while self.largest >= _LEAST_MASK and self._leave_out_mask():
            pass

    def _leave_out_mask(self) -> bool:
        """Elements at one huge value, or a few times it, far from all the others, are a mask. It is no scale."""
        magnitudes = sample(self.values).double().abs().nan_to_num(0, 0)
        magnitudes = magnitudes[magnitudes < self.masked_from]
        is_huge = magnitudes > self.largest / _MOST_ADDED_MASKS
        huge, rest = magnitudes[is_huge], magnitudes[~is_huge]
        if not len(rest) or len(huge) < min(_LEAST_MASKED, len(magnitudes) / 100):
            return False
        layers = huge / huge.min()
        if rest.max() >= huge.min() / 100 or (layers - layers.round()).abs().max() > 0.1:
            return False
        self.masked_from = 0.5 * huge.min().item()
        self.largest, self.rms = rest.max().item(), rest.square().mean().sqrt().item()
        return True

    def error_under_mask(self, other: torch.Tensor) -> float:
        """The worst relative error of the elements that were taken for a mask. They may be computed like any other."""
        worst = 0.0
        for box in pieces(other) if self.masked_from < math.inf else ():
            magnitudes = self.magnitudes(box)
            ratios = self.errors(other, box).div_(magnitudes).nan_to_num_(0, 0)
            worst = max(worst, float(ratios.masked_fill_(magnitudes < self.masked_from, 0).max()))
        return worst

    def match_extremes(self, own: torch.Tensor) -> None:
        """`finfo(x.dtype).min` is another number in a wider type. The one in the reference's `own` output is meant."""
        if not own.element_size() == 2 < self.values.element_size() or own.shape != self.values.shape:
            return
        if self.largest < _FLOAT32_MAX and self.masked_from == math.inf:
            return
        for box in pieces(own):
            values = self.values[box]
            values.copy_(torch.where((values.abs() == _FLOAT32_MAX) & own[box].isfinite(), own[box], values))
        self.survey()

    @property
    def fits_float32(self) -> bool:
        """Whether float32 has the range for its values and their errors."""
        return 1e-20 < self.largest < 1e30 and self.masked_from == math.inf

    def errors(self, other: torch.Tensor, box: Box) -> torch.Tensor:
        """Absolute errors in float64. A NaN or an infinity is right only where the truth has the same."""
        exact, piece = self.values[box], other[box]
        truth = exact.double()
        errors = (truth - (piece if piece.is_floating_point() else piece.double())).abs_()
        if not self.finite:
            errors.masked_fill_(same_value(truth, piece), 0)
        if self.values.dtype == torch.int64:  # float64 cannot tell neighbours above 2**53 apart
            errors = torch.maximum(errors, (exact != piece).double())
        return errors.nan_to_num_(math.inf, math.inf)

    def magnitudes(self, box: Box) -> torch.Tensor:
        magnitudes = self.values[box].double().abs()
        return magnitudes if self.finite else magnitudes.nan_to_num_(0, 0)

    def finite_errors(self, other: torch.Tensor, box: Box, dtype: torch.dtype) -> torch.Tensor:
        """The errors that say something about rounding: zero for what is not finite, and under a mask."""
        truth = self.values[box]
        if truth.dtype != torch.float64:
            truth = truth.to(torch.promote_types(truth.dtype, dtype))
        errors = torch.sub(truth, other[box], out=torch.empty_like(truth, dtype=dtype)).abs_().nan_to_num_(0, 0)
        if self.masked_from < math.inf:
            errors.masked_fill_(self.magnitudes(box) >= self.masked_from, 0)
        return errors

    def distance(self, other: torch.Tensor) -> float:
        """The worst finite error, or for integers how many elements differ."""
        if other.shape != self.values.shape:
            return 0.0
        if not other.is_floating_point():
            return sum(int((self.values[box] != other[box]).sum()) for box in pieces(other))
        return max((float(self.finite_errors(other, box, torch.float64).max()) for box in pieces(other)), default=0.0)

    def excess_errors(self, other: torch.Tensor, relative: float) -> torch.Tensor:
        """A sample of the errors, less the part that is relative to each element."""
        truth = sample(self.values).double()
        return ((truth - sample(other)).abs() - relative * truth.abs()).nan_to_num(0, 0, 0).clamp(min=0)


def same_value(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first == second) | (first.isnan() & second.isnan())


@dataclass(frozen=True, eq=False)
class Comparison:
    """One of the candidate's outputs, with the truth and the bound that it is held to."""

    name: str
    truth: Truth
    candidate: torch.Tensor  # in a type that torch has arithmetic for
    bound: Bound
    dtype: torch.dtype  # as it was returned
    unwritten: torch.Tensor | None = None  # True where it was never set, if there is such an element
    known_over_bound: float | None = None  # where the slices of the output have been compared already

    def magnitudes(self, box: Box) -> torch.Tensor:
        return self.truth.magnitudes(box)

    def limits(self, box: Box) -> torch.Tensor:
        return self.bound.limits(self.magnitudes(box), box)

    def errors(self, box: Box) -> torch.Tensor:
        """An element that was never set is wrong, even where the poison happens to be the right value."""
        errors = self.truth.errors(self.candidate, box)
        return errors if self.unwritten is None else errors.masked_fill_(self.unwritten[box], math.inf)

    def scores(self, box: Box) -> torch.Tensor:
        """Error divided by bound: above 1 is wrong."""
        return self.errors(box).div_(self.limits(box))

    def is_unwritten(self, index: tuple[Any, ...]) -> torch.Tensor:
        if self.unwritten is None:
            return torch.zeros_like(self.candidate[index], dtype=torch.bool)
        return self.unwritten[index]

    @cached_property
    def over_bound(self) -> float:
        if self.known_over_bound is not None:
            return self.known_over_bound
        if (estimate := self._worst_score_in_float32()) < 0.99:
            return estimate
        worst = max((self.scores(box).max().item() for box in pieces(self.candidate)), default=0.0)
        if worst > 1 and self.bound.exceptions:
            wrong = sum(int((self.scores(box) > 1).sum()) for box in pieces(self.candidate))
            return wrong / self.bound.exceptions
        return float(worst)

    def _worst_score_in_float32(self) -> float:
        """Half the memory traffic of `scores`, for the usual case. NaN or infinite if it cannot tell."""
        truth, is_plain = self.truth, self.unwritten is None and self.candidate.is_floating_point()
        if not is_plain or not truth.finite or not truth.fits_float32:
            return math.inf
        worst = self.candidate.new_zeros((), dtype=torch.float32)
        for box in pieces(self.candidate):
            values = truth.values[box]
            errors = torch.sub(values, self.candidate[box], out=torch.empty_like(values, dtype=torch.float32))
            limits = self.bound.limits(values.to(torch.float32, copy=True).abs_(), box)
            worst = torch.maximum(worst, torch.linalg.vector_norm(errors.div_(limits), math.inf))
        return float(worst)

    @property
    def passed(self) -> bool:
        return self.over_bound <= 1
