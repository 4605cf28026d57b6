"""One set of inputs through the reference and the candidate."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, get_args

import torch

from workbench.core.request import CheckSettings, Precision
from workbench.core.result import Finding, TensorInfo
from workbench.worker.check.bounds import Yardstick
from workbench.worker.check.comparison import Comparison, Truth, same_value
from workbench.worker.check.memory import GuardedInputs, Layout, PoisonedAllocations
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.inputs import PLAIN, Variant
from workbench.worker.models.outputs import Outputs, flatten, form_mismatch, only_tensors
from workbench.worker.models.reference import Reference
from workbench.worker.models.weights import Matching, State
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed
from workbench.worker.runtime.isolation import tf32
from workbench.worker.runtime.tensors import identical, map_tensors, pieces

PRECISIONS: tuple[Precision, ...] = get_args(Precision)  # tightest first


class Contestant:
    """One instance of the candidate's model, paired with the reference."""

    def __init__(self, candidate: Candidate, reference: Reference, seed: int, layout: Layout = "as given") -> None:
        self.candidate = candidate
        self.reference = reference
        self.layout = layout
        self.allow_tf32 = False if candidate.request.check.precision == "fp32" else None
        self.model = candidate.model(reference.problem, seed)
        reference.reset()
        self.matching = Matching(reference.model, self.model)
        self.keep_state()

    def keep_state(self) -> None:
        # Only what stands for the reference's state: the rest may be a cache that the candidate fills itself.
        self._state = State(self.model, (theirs for _, theirs in self.matching.pairs))

    def run(self, inputs: list[Any], seed: int, poison: bool = True) -> tuple[Outputs, list[Finding]]:
        self._state.restore(self.reference.state.changed)
        guarded = GuardedInputs(inputs, self.layout)
        allocations = PoisonedAllocations()
        devices.seed(self.candidate.device, seed)
        devices.synchronize(self.candidate.device)
        with tf32(self.allow_tf32), torch.no_grad(), self.candidate.running(), allocations if poison else nullcontext():
            returned = self.model(*guarded.values)
        self.candidate.extension_calls += allocations.custom_operator_calls
        outputs = flatten(returned, guarded.values if self.reference.answers_in_place else None)
        return outputs, guarded.findings(self.reference.written_inputs) + allocations.findings()


@dataclass
class Outcome:
    label: str
    seed: int
    tensors: tuple[TensorInfo, ...] = ()
    findings: list[Finding] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    reference_errors: dict[str, float] = field(default_factory=dict)
    meets: Precision | None = None
    allclose: bool | None = None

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
    """Takes the first of `variants` on which the reference holds up, and else the problem's inputs as they are."""

    def __init__(self, reference: Reference, seed: int, variants: Sequence[Variant], settings: CheckSettings) -> None:
        self.reference = reference
        self.seed = seed
        self.settings = settings
        for self.variant in variants:
            try:
                if self._prepare() and self._holds_up():
                    return
            except ReferenceFailed:
                if devices.lasting_error():
                    raise
        self.variant = PLAIN
        self._prepare()

    def _prepare(self) -> bool:
        vars(self).pop("yardstick", None)  # free the last attempt's tensors first
        self.own: Outputs = {}
        reference = self.reference
        draw = partial(input_sets.draw, reference.problem, reference.device, variant=self.variant)
        limits = reference.problem.input_range()
        if self.variant != PLAIN and limits and not input_sets.within(draw(self.seed), limits):
            return False
        self.yardstick = Yardstick(reference, self.seed, draw)
        self.own = reference.run(self.yardstick.inputs, self.seed, "default")
        if reference.fallback is None and (doubt := self._doubt()):
            if self.variant != PLAIN:
                return False
            reference.fallback = doubt
            self.yardstick.take_truth()
        self.yardstick.measure("default", self.own)
        return True

    def _doubt(self) -> str | None:
        """Why the float64 run is not the same computation as the reference's own."""
        truths, own = self.yardstick.truths, only_tensors(self.own)
        if {name: truth.values.shape for name, truth in truths.items()} != {name: t.shape for name, t in own.items()}:
            return "the reference gives other shapes in float64"
        if self.reference.is_random:
            for name, truth in truths.items():
                if truth.worst_finite_error(own[name]) > 0.1 * truth.largest:
                    return "the reference draws other random numbers in float64"
        return None

    def _holds_up(self) -> bool:
        """Whether the reference stays finite, with room for a right kernel whose intermediate values are larger."""
        for name, values in only_tensors(self.own).items():
            if values.is_floating_point():
                top = torch.finfo(values.dtype).max
                truth = self.yardstick.truths[name]
                if not truth.finite or truth.largest > (math.sqrt(top) if top > 1e10 else top / 4):
                    return False
                if not all(values[box].isfinite().all() for box in pieces(values)):
                    return False
        return True

    def begin(self, contestant: Contestant, poison: bool = True) -> tuple[Outcome, Outputs | None]:
        """Run the candidate. The outputs are None if they do not even have the reference's form."""
        outputs, findings = contestant.run(self.yardstick.inputs, self.seed, poison)
        outcome = Outcome(self.variant.label, self.seed, self.reference.describe(self.yardstick.inputs, self.own))
        outcome.findings = findings
        outcome.reference_errors = self.yardstick.measure("default")
        if mismatch := form_mismatch(self.own, outputs):
            outcome.findings.insert(0, mismatch)
            outcome.allclose = False
            return outcome, None
        return outcome, outputs

    def judge(self, contestant: Contestant, tightest: Precision, first: bool = False, poison: bool = True) -> Outcome:
        """`tightest` is the best that earlier trials leave possible. The first trial also runs the candidate twice."""
        outcome, outputs = self.begin(contestant, poison)
        if outputs is None:
            return outcome
        if first:
            outcome.allclose = self.allclose(outputs)
            outputs = map_tensors(torch.clone, outputs)  # the next run may reuse a buffer
            again, _ = contestant.run(self.yardstick.inputs, self.seed, poison=False)
            if stale := contestant.matching.stale(self.reference.state.changed):
                message = f"The reference updates {', '.join(stale[:4])}, but the candidate's end up different."
                outcome.findings.append(Finding("state_differs", message))
        self._weigh(outcome, outputs, tightest)
        if first and outcome.passed:
            self._weigh_repeat(outcome, outputs, again)
        return outcome

    def _weigh_repeat(self, outcome: Outcome, outputs: Outputs, again: Outputs) -> None:
        if mismatch := form_mismatch(self.own, again):
            outcome.findings.append(mismatch)
        elif not all(identical(values, again[name]) for name, values in only_tensors(outputs).items()):
            message = "Two runs on the same inputs differ. Atomics on floats do that; so does a race."
            outcome.findings.append(Finding("nondeterministic", message))
            self._weigh(outcome, again, outcome.meets or self.settings.precision)

    def _weigh(self, outcome: Outcome, outputs: Outputs, tightest: Precision) -> None:
        self._excuse_overflow(outputs)
        chosen = self.settings.precision
        outcome.comparisons = self._compare(outputs, chosen)
        outcome.meets = None
        if outcome.faults:
            return
        for precision in PRECISIONS[PRECISIONS.index(tightest) :]:
            comparisons = outcome.comparisons if precision == chosen else self._compare(outputs, precision)
            if all(comparison.passed for comparison in comparisons):
                outcome.meets = precision
                return

    def _compare(self, outputs: Outputs, precision: Precision) -> list[Comparison]:
        def compare(name: str, thorough: bool) -> Comparison:
            bounds = self.yardstick.bounds(name, outputs[name].dtype, precision, thorough)
            comparisons = [Comparison(name, self.yardstick.truths[name], outputs[name], bound) for bound in bounds]
            return next((comparison for comparison in comparisons if not comparison.passed), comparisons[0])

        quick = [compare(name, thorough=False) for name in self.yardstick.truths]
        return [comparison if comparison.passed else compare(comparison.name, thorough=True) for comparison in quick]

    def _excuse_overflow(self, outputs: Outputs) -> None:
        """Where the reference itself overflows its type, a candidate that does the same is not wrong."""
        if self.variant != PLAIN:
            return
        for name, truth in self.yardstick.truths.items():
            own, changed = self.own[name], False
            for box in pieces(own):
                if not (finite := own[box].isfinite()).all():
                    shared = ~finite & same_value(own[box], outputs[name][box])
                    truth.values[box] = torch.where(shared, own[box].to(truth.values.dtype), truth.values[box])
                    changed = True
            if changed:
                self.yardstick.truths[name] = Truth(truth.values)

    def allclose(self, outputs: Outputs) -> bool:
        return all(
            torch.allclose(own[box], outputs[name][box], atol=self.settings.atol, rtol=self.settings.rtol)
            for name, own in only_tensors(self.own).items()
            for box in pieces(own)
        )
