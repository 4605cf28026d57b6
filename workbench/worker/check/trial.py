"""One set of inputs through the reference and the candidate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import get_args

import torch

from workbench.core.request import CheckSettings, Precision
from workbench.core.result import Finding, TensorInfo
from workbench.worker.check.bounds import ErrorBounds
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.comparison import Comparison, Truth, same_value
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.inputs import PLAIN, Distribution
from workbench.worker.models.outputs import Outputs, form_mismatch, only_tensors
from workbench.worker.models.reference import Reference
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed
from workbench.worker.runtime.tensors import identical, map_tensors, pieces

PRECISIONS: tuple[Precision, ...] = get_args(Precision)  # tightest first


@dataclass
class TrialResult:
    """What one trial found. It holds the candidate's outputs, which the heatmap shows."""

    label: str
    seed: int
    tensors: tuple[TensorInfo, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    reference_errors: dict[str, float] = field(default_factory=dict)
    meets: Precision | None = None  # the tightest precision whose bounds the outputs meet
    allclose: bool | None = None
    distribution: Distribution = PLAIN  # with the seed, it gives the inputs again

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    @property
    def passed(self) -> bool:
        return not self.faults and all(comparison.passed for comparison in self.comparisons)

    @property
    def over_bound(self) -> float:
        return max((comparison.over_bound for comparison in self.comparisons), default=0.0 if self.passed else math.inf)


class Trial:
    """The reference's side of one trial: inputs, truth and bounds, against which a candidate is judged.

    The inputs follow the first of `distributions` on which the reference stays finite, or else the problem's own.
    """

    def __init__(
        self, reference: Reference, seed: int, distributions: Sequence[Distribution], settings: CheckSettings
    ) -> None:
        self.reference = reference
        self.seed = seed
        self.settings = settings
        for self.distribution in distributions:
            try:
                if self._prepare() and self._stays_finite():
                    return
            except ReferenceFailed:
                if devices.lasting_error():
                    raise
        self.distribution = PLAIN
        self._prepare()

    def _prepare(self) -> bool:
        vars(self).pop("error_bounds", None)  # free the last attempt's tensors first
        self.reference_outputs: Outputs = {}
        reference = self.reference
        draw = partial(input_sets.draw, reference.problem, reference.device, distribution=self.distribution)
        limits = reference.problem.input_range()
        if self.distribution != PLAIN and limits and not input_sets.within(draw(self.seed), limits):
            return False
        self.error_bounds = ErrorBounds(reference, self.seed, draw)
        self.reference_outputs = reference.run(self.error_bounds.inputs, self.seed, "default")
        if reference.fallback is None and (doubt := self._float64_mismatch()):
            if self.distribution != PLAIN:
                return False
            reference.fallback = doubt
            self.error_bounds.take_truth()
        self.error_bounds.measure("default", self.reference_outputs)
        return True

    def _float64_mismatch(self) -> str | None:
        """Why the float64 run is not the same computation as the reference's own."""
        truths, own = self.error_bounds.truths, only_tensors(self.reference_outputs)
        if {name: truth.values.shape for name, truth in truths.items()} != {name: t.shape for name, t in own.items()}:
            return "the reference gives other shapes in float64"
        if self.reference.is_random:
            for name, truth in truths.items():
                if truth.worst_finite_error(own[name]) > 0.1 * truth.largest:
                    return "the reference draws other random numbers in float64"
        return None

    def _stays_finite(self) -> bool:
        """Whether the reference stays finite, with room for a right kernel whose intermediate values are larger."""
        for name, values in only_tensors(self.reference_outputs).items():
            if values.is_floating_point():
                top = torch.finfo(values.dtype).max
                truth = self.error_bounds.truths[name]
                if not truth.finite or truth.largest > (math.sqrt(top) if top > 1e10 else top / 4):
                    return False
                if not all(values[box].isfinite().all() for box in pieces(values)):
                    return False
        return True

    def run_candidate(self, candidate_model: CandidateModel, poison: bool = True) -> tuple[TrialResult, Outputs | None]:
        """Run the candidate. The outputs are None if they do not even have the reference's form."""
        outputs, findings = candidate_model.run(self.error_bounds.inputs, self.seed, poison)
        result = TrialResult(
            self.distribution.label,
            self.seed,
            self.reference.describe(self.error_bounds.inputs, self.reference_outputs),
        )
        result.findings = findings
        result.reference_errors = self.error_bounds.measure("default")
        if mismatch := form_mismatch(self.reference_outputs, outputs):
            result.findings.insert(0, mismatch)
            result.allclose = False
            return result, None
        result.distribution = self.distribution
        return result, outputs

    def judge(
        self, candidate_model: CandidateModel, tightest: Precision, first: bool = False, poison: bool = True
    ) -> TrialResult:
        """`tightest` is the best that earlier trials leave possible. The first trial also runs the candidate twice."""
        result, outputs = self.run_candidate(candidate_model, poison)
        if outputs is None:
            return result
        if first:
            result.allclose = self.allclose(outputs)
            outputs = map_tensors(torch.clone, outputs)  # the next run may reuse a buffer
            again, _ = candidate_model.run(self.error_bounds.inputs, self.seed, poison=False)
            if stale := candidate_model.matching.stale(self.reference.state.changed):
                message = f"The reference updates {', '.join(stale[:4])}, but the candidate's end up different."
                result.findings.append(Finding("state_differs", message))
        self._compare(result, outputs, tightest)
        if first and result.passed:
            self._compare_repeat(result, outputs, again)
        return result

    def _compare_repeat(self, result: TrialResult, outputs: Outputs, again: Outputs) -> None:
        if mismatch := form_mismatch(self.reference_outputs, again):
            result.findings.append(mismatch)
        elif not all(identical(values, again[name]) for name, values in only_tensors(outputs).items()):
            message = "Two runs on the same inputs differ. Atomics on floats do that; so does a race."
            result.findings.append(Finding("nondeterministic", message))
            self._compare(result, again, result.meets or self.settings.precision)

    def _compare(self, result: TrialResult, outputs: Outputs, tightest: Precision) -> None:
        self._excuse_overflow(outputs)
        chosen = self.settings.precision
        result.comparisons = self._comparisons(outputs, chosen)
        result.meets = None
        if result.faults:
            return
        for precision in PRECISIONS[PRECISIONS.index(tightest) :]:
            comparisons = result.comparisons if precision == chosen else self._comparisons(outputs, precision)
            if all(comparison.passed for comparison in comparisons):
                result.meets = precision
                return

    def _comparisons(self, outputs: Outputs, precision: Precision) -> list[Comparison]:
        def compare(name: str, thorough: bool) -> Comparison:
            bounds = self.error_bounds.bounds(name, outputs[name].dtype, precision, thorough)
            comparisons = [Comparison(name, self.error_bounds.truths[name], outputs[name], bound) for bound in bounds]
            return next((comparison for comparison in comparisons if not comparison.passed), comparisons[0])

        quick = [compare(name, thorough=False) for name in self.error_bounds.truths]
        return [comparison if comparison.passed else compare(comparison.name, thorough=True) for comparison in quick]

    def _excuse_overflow(self, outputs: Outputs) -> None:
        """Where the reference itself overflows its type, a candidate that does the same is not wrong."""
        if self.distribution != PLAIN:
            return
        for name, truth in self.error_bounds.truths.items():
            own, changed = self.reference_outputs[name], False
            for box in pieces(own):
                if not (finite := own[box].isfinite()).all():
                    shared = ~finite & same_value(own[box], outputs[name][box])
                    truth.values[box] = torch.where(shared, own[box].to(truth.values.dtype), truth.values[box])
                    changed = True
            if changed:
                self.error_bounds.truths[name] = Truth(truth.values)

    def allclose(self, outputs: Outputs) -> bool:
        return all(
            torch.allclose(own[box], outputs[name][box], atol=self.settings.atol, rtol=self.settings.rtol)
            for name, own in only_tensors(self.reference_outputs).items()
            for box in pieces(own)
        )
