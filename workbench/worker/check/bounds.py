"""How far off a right kernel may be: twice as far as the reference is, in the arithmetic that the precision allows."""

import statistics
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import torch

from workbench.core.request import Precision
from workbench.worker.check.comparison import Bound, Truth
from workbench.worker.models.operator_modes import summation_error
from workbench.worker.models.outputs import Outputs, only_tensors
from workbench.worker.models.reference import Arithmetic, Reference
from workbench.worker.runtime.faults import ReferenceFailed

MARGIN = 2.0
# Relative to |truth| + rms(truth). It covers fast-math intrinsics and short sums in another order.
SLACK = 2e-5
# The worst error among fewer elements than this is a matter of luck, and is pooled over more seeds.
FEW_ELEMENTS = 256
POOLED_SEEDS = 8
# The bound on the bulk of the elements is there for gross errors, so each of its terms is generous.
BULK_QUANTILE = 0.9
BULK_MARGIN = 8.0
BULK_SLACK = 1e-3

_TF32: tuple[Arithmetic, ...] = ("default", "tf32 rounded", "tf32 truncated")


class ErrorBounds:
    """The truth for one set of inputs, and the reference's errors on them, each measured when it is first needed."""

    def __init__(self, reference: Reference, seed: int, draw: Callable[[int], list[Any]]) -> None:
        self.reference = reference
        self.seed = seed
        self._draw = draw
        self.inputs = draw(seed)
        self.take_truth()

    def take_truth(self) -> None:
        outputs = self.reference.truth(self.inputs, self.seed)
        self.truths = {name: Truth(values) for name, values in only_tensors(outputs).items()}
        self._errors: dict[Arithmetic, dict[str, float]] = {}
        self._samples: dict[tuple[Arithmetic, str], torch.Tensor] = {}

    def measure(self, arithmetic: Arithmetic, outputs: Outputs | None = None) -> dict[str, float]:
        """For each output the worst error, or for integers how many elements differ."""
        if arithmetic not in self._errors:
            outputs = outputs or self.reference.run(self.inputs, self.seed, arithmetic)
            self._errors[arithmetic] = {name: _error(truth, outputs[name]) for name, truth in self.truths.items()}
            for name, truth in self.truths.items():
                if self._errors[arithmetic][name] and outputs[name].is_floating_point():
                    self._samples[arithmetic, name] = truth.excess_errors(outputs[name], BULK_SLACK / MARGIN)
        return self._errors[arithmetic]

    def bounds(self, name: str, dtype: torch.dtype, precision: Precision, thorough: bool) -> list[Bound]:
        """An output must meet them all.

        Where rounding flips a threshold or a top-k, the reference's worst error is as large as the output itself.
        A second bound then holds all but a few elements to its typical error.
        """
        worst, truth = self.bound(name, dtype, precision, thorough), self.truths[name]
        samples = [
            self._samples[arithmetic, name]
            for arithmetic in self._arithmetics(precision, thorough)
            if (arithmetic, name) in self._samples
        ]
        if not samples or truth.values.numel() < FEW_ELEMENTS:
            return [worst]
        relative = max(BULK_SLACK, worst.relative)
        typical = max(errors.quantile(BULK_QUANTILE).item() for errors in samples)
        floor = BULK_MARGIN * typical + relative * truth.rms + torch.finfo(torch.float32).tiny
        if worst.floor <= BULK_MARGIN * floor:
            return [worst]
        outliers = max(int((errors > floor / MARGIN).sum()) for errors in samples)
        exceptions = 4 * (outliers + 3) * truth.values.numel() // len(samples[0])
        return [worst, Bound(floor, relative, exceptions=exceptions)]

    def bound(self, name: str, dtype: torch.dtype, precision: Precision, thorough: bool) -> Bound:
        """The thorough bound is never the tighter one. It takes more runs, so it is asked for only after a miss."""
        truth = self.truths[name]
        arithmetics = self._arithmetics(precision, thorough)
        error, scale = self._worst(name, arithmetics), truth.rms
        if thorough and truth.values.numel() < FEW_ELEMENTS:
            error, scale = self._pooled(name, arithmetics)
        if not dtype.is_floating_point:
            return Bound(0.5, exceptions=int(MARGIN * (error + 1)) if error else 0)
        kind = torch.finfo(dtype)
        relative = max(SLACK, MARGIN * summation_error(self.reference.longest_sum), kind.eps)
        # Fast math flushes subnormal fp32 numbers to zero.
        return Bound(MARGIN * error + relative * scale + torch.finfo(torch.float32).tiny, relative)

    def _arithmetics(self, precision: Precision, thorough: bool) -> list[Arithmetic]:
        arithmetics: list[Arithmetic] = ["strict"]
        if precision != "fp32" and self.reference.multiplies:
            arithmetics += _TF32
        if precision == "half":
            arithmetics.append("half")
        return [*arithmetics, "reordered"] if thorough else arithmetics

    def _worst(self, name: str, arithmetics: Sequence[Arithmetic]) -> float:
        return max(self.measure(arithmetic)[name] for arithmetic in arithmetics)

    @cached_property
    def _pool(self) -> list["ErrorBounds"]:
        pool = []
        for step in range(1, POOLED_SEEDS + 1):
            try:
                other = ErrorBounds(self.reference, self.seed + 7919 * step, self._draw)
            except ReferenceFailed:
                continue
            other.truths = {name: truth for name, truth in other.truths.items() if truth.values.numel() < FEW_ELEMENTS}
            other.inputs = []  # drawn again for each use: they may be large even when the outputs are small
            pool.append(other)
        return pool

    def _pooled(self, name: str, arithmetics: Sequence[Arithmetic]) -> tuple[float, float]:
        seen = [(self._worst(name, arithmetics), self.truths[name].rms)]
        for other in self._pool:
            if name in other.truths and other.truths[name].finite:
                other.inputs = self._draw(other.seed) if set(arithmetics) - other._errors.keys() else []
                seen.append((other._worst(name, arithmetics), other.truths[name].rms))
                other.inputs = []
        own, typical = self.truths[name].rms, statistics.median(scale for _, scale in seen)
        errors = [error for error, _ in seen]
        if self.truths[name].values.is_floating_point():
            # This seed's output may be far larger than the others', and its error with it.
            errors += [error * own / scale for error, scale in seen if scale >= typical > 0]
        return max(errors), max(own, typical)


def _error(truth: Truth, values: Any) -> float:
    if not isinstance(values, torch.Tensor) or values.shape != truth.values.shape:
        return 0.0  # a shape that depends on the values; no allowance can be drawn from it
    return truth.worst_finite_error(values) if values.is_floating_point() else truth.differences(values)
