"""One output against its truth, a piece at a time, so that no temporary is as large as the output."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch

from workbench.worker.runtime.tensors import Box, pieces, sample

_FLOAT64_EXTREME = 1e300
_LEAST_MASK = 1e3


@dataclass(frozen=True)
class Bound:
    """An element may be off by `floor + relative × |truth|`, plus its entry in `extra`."""

    floor: float
    relative: float = 0.0
    extra: torch.Tensor | None = None
    # Elements that may be over it all the same: an argmax over a near tie has no small error.
    exceptions: int = 0


class Truth:
    """The right values of one output, with the figures that every bound needs."""

    def __init__(self, values: torch.Tensor) -> None:
        self.values = values
        self.finite = True
        self.largest = 0.0
        norms = []
        for box in pieces(values):
            piece = values[box].double()
            low, high = (end.item() for end in piece.aminmax())
            if not high - low < _FLOAT64_EXTREME or not -low < _FLOAT64_EXTREME:
                # A mask of `finfo(x.dtype).min` means the lowest fp32 number.
                extreme = piece.isfinite() & (piece.abs() > _FLOAT64_EXTREME)
                piece.copy_(torch.where(extreme, piece.sign() * torch.finfo(torch.float32).max, piece))
                self.finite &= bool(piece.isfinite().all())
                piece = piece.nan_to_num(0, 0, 0)
                low, high = (end.item() for end in piece.aminmax())
            self.largest = max(self.largest, -low, high)
            norms.append(torch.linalg.vector_norm(piece).item())
        self.rms = math.hypot(*norms) / math.sqrt(max(1, values.numel()))
        self._masked_from = math.inf
        if self.largest >= _LEAST_MASK:
            self._leave_out_mask()

    def _leave_out_mask(self) -> None:
        """Many elements at one huge value, far from all the others, are a mask. It says nothing of the scale."""
        magnitudes = sample(self.values).double().abs().nan_to_num(0, 0)
        rest = magnitudes[magnitudes < 0.9 * self.largest]
        if 0 < len(rest) < 0.99 * len(magnitudes) and rest.max() < self.largest / 100:
            self._masked_from = 0.9 * self.largest
            self.largest, self.rms = rest.max().item(), rest.square().mean().sqrt().item()

    def errors(self, other: torch.Tensor, box: Box) -> torch.Tensor:
        """Absolute errors in float64. A NaN or an infinity is right only where the truth has the same."""
        truth, piece = self.values[box].double(), other[box]
        errors = (truth - (piece if piece.is_floating_point() else piece.double())).abs_()
        if not self.finite:
            errors.masked_fill_(same_value(truth, piece), 0)
        if self.values.dtype == torch.int64:  # float64 cannot tell neighbours above 2**53 apart
            errors = torch.maximum(errors, (self.values[box] != piece).double())
        return errors.nan_to_num_(math.inf, math.inf)

    def magnitudes(self, box: Box) -> torch.Tensor:
        magnitudes = self.values[box].double().abs()
        return magnitudes if self.finite else magnitudes.nan_to_num_(0, 0)

    def worst_finite_error(self, other: torch.Tensor) -> float:
        worst = 0.0
        for box in pieces(other):
            errors = self.errors(other, box)
            if self._masked_from < math.inf:
                errors.masked_fill_(self.magnitudes(box) >= self._masked_from, 0)
            if math.isinf(largest := errors.max().item()):
                largest = errors.nan_to_num_(posinf=0).max().item()
            worst = max(worst, largest)
        return worst

    def excess_errors(self, other: torch.Tensor, relative: float) -> torch.Tensor:
        """A sample of the errors, less the part that is relative to each element."""
        truth = sample(self.values).double()
        return ((truth - sample(other)).abs() - relative * truth.abs()).nan_to_num(0, 0, 0).clamp(min=0)

    def differences(self, other: torch.Tensor) -> int:
        return sum(int((self.values[box] != other[box]).sum()) for box in pieces(other))


def same_value(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    return (first == second) | (first.isnan() & second.isnan())


@dataclass(frozen=True, eq=False)
class Comparison:
    """One of the candidate's outputs, with the truth and the bound that it is held to."""

    name: str
    truth: Truth
    candidate: torch.Tensor
    bound: Bound

    def limits(self, box: Box) -> torch.Tensor:
        limits = self.truth.magnitudes(box).mul_(self.bound.relative).add_(self.bound.floor)
        return limits if self.bound.extra is None else limits.add_(self.bound.extra[box])

    def scores(self, box: Box) -> torch.Tensor:
        """Error divided by bound: above 1 is wrong."""
        return self.truth.errors(self.candidate, box).div_(self.limits(box))

    @cached_property
    def over_bound(self) -> float:
        worst = max((self.scores(box).max().item() for box in pieces(self.candidate)), default=0.0)
        if worst > 1 and self.bound.exceptions:
            wrong = sum(int((self.scores(box) > 1).sum()) for box in pieces(self.candidate))
            return wrong / self.bound.exceptions
        return float(worst)

    @property
    def passed(self) -> bool:
        return self.over_bound <= 1
