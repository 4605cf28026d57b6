"""One set of inputs through the reference and the candidate."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

import torch

from workbench.core.precision import resolved
from workbench.core.report import is_gradient
from workbench.core.request import CheckSettings, Precision
from workbench.core.result import Finding, TensorInfo
from workbench.worker.check.bounds import FLOAT64_SLACK, ErrorBounds
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.comparison import Comparison, Truth, same_value
from workbench.worker.check.ties import alternatives
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.inputs import PLAIN, Distribution
from workbench.worker.models.outputs import Outputs, comparable_tensors, form_mismatch, only_tensors
from workbench.worker.models.reference import Arithmetic, Reference
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, ReferenceFailed, is_out_of_memory
from workbench.worker.runtime.tensors import bits, checksum_of_all, identical, pieces, tensors_in

PRECISIONS: tuple[Precision, ...] = get_args(Precision)  # tightest first
WIDE_MISS = 4.0  # times the bound
Marks = dict[str, torch.Tensor]  # by output, True for each marked element
CLEAR_UPDATE = 8.0  # a change this many times the reference's own error is more than rounding
NONDETERMINISTIC = Finding(
    "nondeterministic", "Two runs on the same inputs differ. Atomics on floats do that; so does a race."
)


@dataclass
class TrialResult:
    """What one trial found. It holds the candidate's outputs, which the heatmap shows."""

    label: str
    seed: int
    precision: Precision  # that the candidate was held to
    tensors: tuple[TensorInfo, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    reference_errors: dict[str, float] = field(default_factory=dict)
    meets: Precision | None = None  # the tightest precision whose bounds the outputs meet
    allclose: bool | None = None
    arithmetics: Sequence[Arithmetic] = ("strict",)  # in which the reference's errors were measured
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


def _has_other_bytes(values: Any) -> bool:
    """Whether it is a bool tensor with a byte that is neither 0 nor 1."""
    if not isinstance(values, torch.Tensor) or values.dtype != torch.bool or values.layout != torch.strided:
        return False
    return any(bits(values)[box].max() > 1 for box in pieces(values))


def _invalid_bool(name: str) -> Finding:
    message = f"The candidate's {name} holds bytes other than 0 and 1. Code that reads them as bool is undefined."
    return Finding("invalid_bool", f"{message} Store `value != 0`.", "error")


def fair_trial(
    reference: Reference, seed: int, distributions: Sequence[Distribution], settings: CheckSettings
) -> "Trial":
    """A trial on the first of `distributions` that is fair, or else on the problem's own inputs."""
    limits = reference.problem.input_range()
    for distribution in distributions:
        draw = partial(input_sets.draw, reference.problem, reference.device, distribution=distribution)
        if not limits or input_sets.within(draw(seed), limits):
            if (trial := Trial(reference, seed, distribution, settings, draw)).is_fair:
                return trial
            del trial  # its tensors must not stay beside the next one's
    return Trial(reference, seed, PLAIN, settings, partial(input_sets.draw, reference.problem, reference.device))


class Trial:
    """The reference's side of one trial: inputs, truth and bounds, against which a candidate is judged."""

    def __init__(
        self,
        reference: Reference,
        seed: int,
        distribution: Distribution,
        settings: CheckSettings,
        draw: Callable[[int], list[Any]],
    ) -> None:
        self.reference = reference
        self.seed = seed
        self.distribution = distribution
        self.settings = settings
        self.near_ties = False  # whether an output has passed only on the other side of some
        # On inputs other than the problem's own, the reference must run, stay finite and keep its meaning.
        try:
            self.is_fair = self._prepare(draw) and (distribution == PLAIN or self._stays_finite())
        except ReferenceFailed:
            if distribution == PLAIN or devices.lasting_error():
                raise
            self.is_fair = False

    @property
    def precision(self) -> Precision:
        """The one that the candidate is held to."""
        return resolved(self.settings.precision, self.reference.sixteen_bit_type)

    def arithmetics(self, precision: Precision, thorough: bool) -> list[Arithmetic]:
        """The thorough ones never give a tighter bound. They take more runs, so they are used only after a miss."""
        arithmetics = self.bounds.arithmetics(precision)
        if thorough:
            arithmetics.append("reordered")
        if thorough and self.distribution.offset:
            # Far from zero, even scaling an input before it is centred loses digits. A sum of squares loses far more.
            arithmetics.append("jittered inputs")
        return arithmetics

    def run_candidate(self, candidate_model: CandidateModel, poison: bool = True) -> tuple[TrialResult, Outputs | None]:
        """Run the candidate. The outputs are None if they do not even have the reference's form."""
        outputs, findings = candidate_model.run(self.bounds.inputs, self.seed, "first" if poison else None)
        result = self._result_for(outputs)
        has_form = not result.faults
        result.findings += findings
        return result, outputs if has_form else None

    def judge_outputs(self, outputs: Outputs, unwritten: Marks, tightest: Precision) -> TrialResult:
        """Judge outputs that were computed elsewhere."""
        result = self._result_for(outputs)
        if not result.faults:
            self._compare(result, outputs, unwritten, tightest)
            self._find_missing_updates(result, outputs)
        return result

    def judge(
        self, candidate_model: CandidateModel, tightest: Precision, first: bool = False, poison: bool = True
    ) -> TrialResult:
        """`tightest` is the best that earlier trials leave possible. The first trial also runs the candidate twice."""
        result, outputs = self.run_candidate(candidate_model, poison)
        if outputs is None:
            return result
        try:
            self._judge_run(candidate_model, result, outputs, tightest, first, poison)
        except Exception as error:
            if not is_out_of_memory(error) or not result.faults:
                raise
            # The fault stands. Another attempt may have no guard bands, or a size at which the candidate is right.
            result.comparisons, result.meets = [], None
        return result

    def _judge_run(
        self,
        candidate_model: CandidateModel,
        result: TrialResult,
        outputs: Outputs,
        tightest: Precision,
        first: bool,
        poison: bool,
    ) -> None:
        """Copies replace the values of `outputs` itself, so that the caller does not keep the originals alive."""
        given = checksum_of_all(self.bounds.inputs) if self.reference.shares_inputs else None
        unwritten = candidate_model.find_unwritten(outputs, self.bounds.inputs, self.seed) if poison else {}
        if given is not None and checksum_of_all(self.bounds.inputs) != given:
            result.findings.append(Finding("input_mutated", "The candidate changed an input in a later run.", "error"))
        if first:
            result.allclose = self.allclose(outputs)
            if not self.reference.shares_inputs:
                outputs.update(candidate_model.copied(outputs))
                again, _ = self._run_again(candidate_model)
            if stale := candidate_model.matching.stale(self.reference.state.changed):
                message = f"The reference updates {', '.join(stale[:4])}, but the candidate's end up different."
                result.findings.append(Finding("state_differs", message))
        outputs.update(self.reference.held("candidate's outputs", outputs))
        self._compare(result, outputs, unwritten, tightest)
        if first and result.passed:
            if self.reference.shares_inputs:
                self._repeat_without_copies(candidate_model, outputs, result)
            else:
                self._compare_repeat(result, outputs, again)
        self._find_missing_updates(result, outputs)

    def allclose(self, outputs: Outputs) -> bool:
        """Of what the models return alone."""
        got = comparable_tensors(outputs)
        return all(
            torch.allclose(own[box], got[name][box], atol=self.settings.atol, rtol=self.settings.rtol)
            for name, own in comparable_tensors(self.bounds.own_outputs).items()
            if name not in self.reference.updated_inputs
            for box in pieces(own)
        )

    def invalid_bools(self, outputs: Outputs) -> list[Finding]:
        """Unless the reference's output has such bytes too."""
        own = self.bounds.own_outputs
        invalid = [name for name, each in outputs.items() if _has_other_bytes(each) and not _has_other_bytes(own[name])]
        return list(map(_invalid_bool, invalid))

    def _run_again(self, candidate_model: CandidateModel) -> tuple[Outputs, list[Finding]]:
        outputs, findings = candidate_model.run(self.bounds.inputs, self.seed, poison=None)
        return self.reference.held("candidate's outputs", outputs), findings

    def _repeat_without_copies(self, candidate_model: CandidateModel, outputs: Outputs, result: TrialResult) -> None:
        """Judge a second run, which may overwrite the first one's `outputs`. A checksum stands in for their copy."""
        before = checksum_of_all(outputs)
        again, findings = self._run_again(candidate_model)
        result.findings += [finding for finding in findings if finding not in result.findings]
        if mismatch := form_mismatch(self.bounds.own_outputs, again):
            result.findings.append(mismatch)
        elif (differs := checksum_of_all(again) != before) or checksum_of_all(outputs) != before:
            result.findings += [NONDETERMINISTIC] if differs else []
            self._compare(result, again, {}, result.meets or self.precision)
        if result.faults:
            result.meets = None

    def _result_for(self, outputs: Outputs) -> TrialResult:
        """With a fault if the outputs do not have the reference's form, and with nothing compared yet."""
        tensors = self.reference.describe(self.bounds.inputs, self.bounds.own_outputs)
        result = TrialResult(self.distribution.label, self.seed, self.precision, tensors)
        result.distribution = self.distribution
        result.reference_errors = self.bounds.own_errors()
        result.arithmetics = self.arithmetics(self.precision, thorough=True)
        if mismatch := form_mismatch(self.bounds.own_outputs, outputs):
            result.findings.append(mismatch)
            result.allclose = False
        return result

    def _prepare(self, draw: Callable[[int], list[Any]]) -> bool:
        reference, is_plain = self.reference, self.distribution == PLAIN
        self.bounds = ErrorBounds(reference, self.seed, draw, self.settings.precision, may_fall_back=is_plain)
        if not is_plain and self.bounds.range_sites != reference.range_sites:
            return False
        self.bounds.run_own()
        if is_plain and all(value is None for value in self.bounds.own_outputs.values()):
            raise Fault(
                "not_checked", "The reference returns nothing and changes no input, so any candidate would pass."
            )
        while reference.truth_arithmetic != "strict" and (mismatch := self._truth_mismatch()):
            if not is_plain:
                return False
            reference.fall_back(mismatch)
            self.bounds.take_truth()
        if reference.range_sites is None:
            reference.range_sites = self.bounds.range_sites
        return True

    def _truth_mismatch(self) -> str | None:
        """Why the wider run is not the same computation as the reference's own."""
        truths, own = self.bounds.truths, comparable_tensors(self.bounds.own_outputs)
        if {name: truth.values.shape for name, truth in truths.items()} != {name: t.shape for name, t in own.items()}:
            return "the reference gives other shapes in float64"
        if self.reference.is_random:
            # With near ties decided alike, only other random numbers can make a large difference.
            for name, values in self.bounds.run("default").items():
                if is_gradient(name):  # it may cancel to nothing but rounding errors
                    continue
                if values.is_floating_point() and truths[name].distance(values) > 0.1 * truths[name].largest:
                    return "the reference draws other random numbers in float64"
                if not values.is_floating_point() and truths[name].distance(values) > 0.1 * values.numel():
                    return "the reference draws other random numbers in float64"
        return None

    def _stays_finite(self) -> bool:
        """Whether the reference stays finite, with room for a right kernel whose intermediate values are larger."""
        for name, values in comparable_tensors(self.bounds.own_outputs).items():
            if values.is_floating_point():
                top = torch.finfo(values.dtype).max
                truth = self.bounds.truths[name]
                if not truth.finite or truth.largest > (math.sqrt(top) if top > 1e10 else top / 4):
                    return False
                if not all(values[box].isfinite().all() for box in pieces(values)):
                    return False
        return True

    def _compare_repeat(self, result: TrialResult, outputs: Outputs, again: Outputs) -> None:
        if mismatch := form_mismatch(self.bounds.own_outputs, again):
            result.findings.append(mismatch)
        elif not all(identical(values, again[name]) for name, values in only_tensors(outputs).items()):
            result.findings.append(NONDETERMINISTIC)
            self._compare(result, again, {}, result.meets or self.precision)

    def _compare(self, result: TrialResult, outputs: Outputs, unwritten: Marks, tightest: Precision) -> None:
        self._excuse_overflow(outputs)
        result.findings += self.invalid_bools({name: each for name, each in outputs.items() if name not in unwritten})
        result.comparisons = self._comparisons(outputs, unwritten, self.precision)
        self.near_ties |= any(each.truth is not self.bounds.truths[each.name] for each in result.comparisons)
        result.meets = None
        if result.faults or unwritten:
            return
        # A 16-bit problem's own precision is the only one that there is to meet.
        follows_dtype = self.settings.precision == "auto" and self.precision == "half"
        for precision in ("half",) if follows_dtype else PRECISIONS[PRECISIONS.index(tightest) :]:
            is_chosen = precision == self.precision
            if all(each.passed for each in result.comparisons) if is_chosen else self._also_meets(outputs, precision):
                result.meets = precision
                return

    def _also_meets(self, outputs: Outputs, precision: Precision) -> bool:
        """No verdict hangs on another precision than the chosen one, so it is never worth a smaller size."""
        is_tighter = PRECISIONS.index(precision) < PRECISIONS.index(self.precision)
        try:
            return all(each.passed for each in self._comparisons(outputs, {}, precision, is_tighter))
        except Exception as error:
            if not is_out_of_memory(error) or (is_tighter and not self.reference.offloads):
                raise
            return False

    def _comparisons(
        self, outputs: Outputs, unwritten: Marks, precision: Precision, is_tighter: bool = False
    ) -> list[Comparison]:
        """Three looks, each only after a miss: the usual bound, the thorough one, and the other sides of near ties."""
        values = comparable_tensors(outputs)

        def compare(name: str, truth: Truth, thorough: bool = True) -> Comparison:
            bounds = self.bounds.bounds(name, self.arithmetics(precision, thorough), pooled=thorough)
            dtype = outputs[name].dtype
            comparisons = [Comparison(name, truth, values[name], each, dtype, unwritten.get(name)) for each in bounds]
            return next((comparison for comparison in comparisons if not comparison.passed), comparisons[0])

        found = [compare(name, truth, thorough=False) for name, truth in self.bounds.truths.items()]
        # No verdict hangs on a precision tighter than the chosen one, so a wide miss there is not worth more runs.
        if is_tighter and self.reference.multiplies and any(each.over_bound > WIDE_MISS for each in found):
            return found
        found = [each if each.passed else compare(each.name, each.truth) for each in found]
        missed = [each for each in found if not each.passed]
        if missed and (self.bounds.decisions or not all(each.candidate.is_floating_point() for each in missed)):
            return alternatives.explain(self.bounds, self.arithmetics(precision, thorough=True), found, compare)
        return found

    def _find_missing_updates(self, result: TrialResult, outputs: Outputs) -> None:
        """An update may be smaller than the bound, as an optimizer's step is. Leaving it out is wrong all the same."""
        inputs = tensors_in(self.bounds.inputs)
        advice = "If it is only scratch space, list it in the problem's SCRATCH_INPUTS."
        for each in result.comparisons:
            if each.name not in inputs or not identical(inputs[each.name], outputs[each.name]):
                continue
            rounding = max(result.reference_errors[each.name], FLOAT64_SLACK * each.truth.rms)
            if not each.passed or each.truth.distance(each.candidate) > CLEAR_UPDATE * rounding:
                message = f"The reference updates {each.name} in place; the candidate does not. {advice}"
                result.findings.append(Finding("input_not_updated", message, "error"))
                result.meets = None

    def _excuse_overflow(self, outputs: Outputs) -> None:
        """Where the reference itself overflows its type, a candidate that does the same is not wrong."""
        if self.distribution != PLAIN:
            return
        owns, got = comparable_tensors(self.bounds.own_outputs), comparable_tensors(outputs)
        for name, truth in self.bounds.truths.items():
            own, changed = owns[name], False
            for box in pieces(own):
                if not (finite := own[box].isfinite()).all():
                    shared = ~finite & same_value(own[box], got[name][box])
                    truth.values[box] = torch.where(shared, own[box].to(truth.values.dtype), truth.values[box])
                    changed = True
            if changed:
                truth.survey()
