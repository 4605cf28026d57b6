"""The check: five or six trials, each of which changes one thing, and what they show together."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from workbench.core import report
from workbench.core.events import Stage
from workbench.core.published import FormatVerdict
from workbench.core.request import InputLayout, Precision
from workbench.core.result import Finding
from workbench.worker.check import gradient_trials, published, statistical
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.gradient_trials import GradientTrials
from workbench.worker.check.kept.reuse import Reuse
from workbench.worker.check.low_memory.economy import Economy
from workbench.worker.check.low_memory.sliced_trial import RowsDepend, SlicedTrial
from workbench.worker.check.low_memory.slicing import Slicing
from workbench.worker.check.tally import AcrossTrials, Tally
from workbench.worker.check.trial import TrialResult
from workbench.worker.models.arithmetics import LONGEST_FAIR_SUM
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.inputs import Distribution
from workbench.worker.models.problem import Problem
from workbench.worker.models.reference import Reference
from workbench.worker.models.weights import Slot, slots
from workbench.worker.runtime.faults import Fault, OutOfMemory, is_out_of_memory

# Trial i has the seed `base + i × SEED_STEP`, so any trial's seed names the whole run.
SEED_STEP = 1_000_000
LARGE = 100.0  # enough to overflow an exp whose maximum was not subtracted
SMALL = 1 / 32  # enough to show an epsilon in the wrong place
# In standard deviations: enough to cost a one-pass variance most of its digits. A 16-bit input has few to spare.
OFFSET, SIXTEEN_BIT_OFFSET = 400.0, 8.0
TRIALS = 6
# The worst trial's tensors are kept for the heatmap only while they take less than this share of the free memory.
KEPT_SHARE = 1 / 8
ALWAYS_KEPT_BYTES = 16 << 20


def _plan(limits: tuple[float, float] | None, reference: Reference) -> list[tuple[Distribution, ...]]:
    """For each trial, the distributions of inputs to try, in order of preference."""
    low, high = limits or (-math.inf, math.inf)
    large = Distribution(True, min(LARGE, -low, high)), Distribution(False, min(LARGE, high)), Distribution(True, 8.0)
    offsets = [SIXTEEN_BIT_OFFSET]
    if all(dtype.itemsize > 2 for dtype in reference.given_dtypes):
        # A long sum of nearly equal terms rounds the same way each time, which is no fault of a kernel's formula.
        offsets.insert(0, min(OFFSET, max(SIXTEEN_BIT_OFFSET, LONGEST_FAIR_SUM / reference.longest_sum)))
    return [
        (),
        (Distribution(True),),
        tuple(distribution for distribution in large if distribution.scale > 1),
        (Distribution(True, SMALL), Distribution(False, SMALL)),
        tuple(Distribution(offset=offset) for offset in offsets),
        (),  # with perturbed parameters
    ]


@dataclass
class Verdict:
    """What the trials showed together, with the two models, which a benchmark goes on to time."""

    reference: Reference
    candidate_model: CandidateModel
    shown: TrialResult  # the first trial that failed, or else the worst, or if that took too much memory the last
    shown_index: int
    trials: list[report.Trial]
    tightest: Precision | None
    allclose: bool
    statistical: bool
    copied_weights: bool
    near_ties: bool  # whether the first trial passed only on the other side of some
    findings: list[Finding] = field(default_factory=list)
    slicing: Slicing | None = None  # how the reference was cut up, if it did not fit whole
    checker_decides: bool = False  # the problem's own checker judged the trials, so they have no comparisons
    format_verdict: FormatVerdict | None = None
    gradients: tuple[str, ...] = ()  # the inputs and parameters whose gradients were judged


class Check:
    """Checks one candidate against one problem at one size."""

    def __init__(
        self, problem: Problem, candidate: Candidate, layout: InputLayout = "as given", reuse: Reuse | None = None
    ) -> None:
        self._reuse = reuse or Reuse()
        problem.kept_draws = self._reuse.draws
        self._candidate = candidate
        self._layout = layout
        self._settings = candidate.request.check
        self._seed = self._settings.seed % SEED_STEP
        self._input_range = problem.input_range()
        self._reference = Reference(problem, candidate.device, self._seed)
        self._candidate_model = self._new_candidate_model()
        if problem.drew_on_gpu and self._candidate_model.matching.missing():
            # Weights that it draws in other pieces, such as three layers in one, agree only from the CPU's generator.
            problem.draws_on_gpu = False
            del self._reference, self._candidate_model
            self._reference = Reference(problem, candidate.device, self._seed)
            self._candidate_model = self._new_candidate_model()
        self._copied_weights = False
        self._unperturbed: list[tuple[Slot, float]] = []  # the reference's constant tensors, once they have been moved
        self._allclose = self._near_ties = self._has_failed = False
        self._economy = Economy(self._reference, self._seed, self._settings, layout)
        self._checker_decides = published.checker_decides(self._reference, self._seed)
        self._format_verdict: FormatVerdict | None = None
        self._gradients: GradientTrials | None = None

    def ask_the_format(self, on_stage: Callable[[Stage], None]) -> None:
        """Run the test of the problem's format, if it has one. Do so first: a candidate may reuse its buffers."""
        if harness := self._reference.problem.harness:
            on_stage(Stage(f"Running {harness.title}'s own check"))
        try:
            self._format_verdict = self._reuse.giving_way(
                lambda: published.format_verdict(self._reference, self._candidate, self._seed, self._checker_decides)
            )
        except Exception as error:  # it cannot work in slices, so it is left out where it does not fit
            if self._checker_decides or not is_out_of_memory(error):
                raise
        if self._format_verdict and not self._format_verdict.passed:
            self._reference.demands_float64 = True  # only the format's tolerance could have excused float32

    def run(
        self,
        on_stage: Callable[[Stage], None] = lambda stage: None,
        on_allclose: Callable[[bool], None] = lambda passed: None,
    ) -> Verdict:
        """`on_allclose` hears the first trial's allclose at once, since it stands even if a later trial crashes."""
        if self._candidate.request.backward and self._checker_decides:
            raise Fault("not_checked", "This task's answers need not be unique, so their gradients cannot be compared.")
        verdict = self._forward_trials(on_stage, on_allclose)
        if not self._candidate.request.backward:
            return verdict
        if verdict.shown.passed:
            return self._gradient_trials(verdict, on_stage)
        note = Finding("backward_not_reached", "The gradients were not checked, as the forward pass is wrong.", "note")
        return replace(verdict, findings=[*verdict.findings, note])

    def _forward_trials(self, on_stage: Callable[[Stage], None], on_allclose: Callable[[bool], None]) -> Verdict:
        tally, across = Tally(self._has_room_for), AcrossTrials()
        tightest: Precision | None = "fp32"
        # The last trial is for parameters that start out constant. Without any, it would only repeat the first.
        count = TRIALS if any(slot.starts_constant() for slot in slots(self._reference.model)) else TRIALS - 1
        for index in range(count):
            assert tightest
            result: TrialResult | None = None  # the last trial's tensors must not stay beside this one's
            on_stage(Stage(f"Checking, trial {index + 1} of {count}", index / count))
            with self._sparing(tally.has_failed):
                perturbed = index == TRIALS - 1 and self._perturb()
                result = self._trial(index, tightest, index == count - 1, on_allclose)
            if result is None:
                tightest = None
                break
            if perturbed:
                result.label = "perturbed parameters"
            if across.see(result.comparisons, same_weights=not perturbed) and not result.passed:
                message = "The candidate returned the last trial's values again, although the inputs are new."
                result.findings.append(Finding("replayed_output", message, "error"))
            tally.add(result, is_last=index == count - 1)
            tightest = result.precision if self._statistical and result.passed else result.meets
            # After a failure, go on only to learn whether a looser precision would do.
            if tally.has_failed and self._economy.slicing:  # there is no room for that beside the failure's outputs
                tightest = None
            if tightest is None:
                break
        shown_index, shown = tally.shown(result)
        warnings = tally.warnings + (self._explanations(shown) if tally.has_failed else across.weakness())
        return Verdict(
            self._reference,
            self._candidate_model,
            shown,
            shown_index,
            tally.trials,
            None if self._statistical else tightest,
            self._allclose,
            self._statistical,
            self._copied_weights,
            self._near_ties,
            shown.faults + warnings,
            self._economy.slicing,
            self._checker_decides,
            self._format_verdict,
        )

    def _gradient_trials(self, forward: Verdict, on_stage: Callable[[Stage], None]) -> Verdict:
        """The same kinds of input again, in training, with the parameters as the last forward trial left them."""
        forward.shown.comparisons = []
        self._economy.start_gradients()
        self._gradients = gradients = GradientTrials(self._candidate_model, self._seed)
        tally, tightest = Tally(self._has_room_for), forward.tightest
        numbers = gradient_trials.NUMBERS
        for step, number in enumerate(numbers):
            result: TrialResult | None = None
            on_stage(Stage(f"Checking the gradients, trial {step + 1} of {len(numbers)}", step / len(numbers)))
            seed = self._seed + number * SEED_STEP
            distributions = _plan(self._input_range, self._reference)[min(step, TRIALS - 1)]
            with self._sparing(tally.has_failed), gradients.naming_the_cause():
                gradients.set_up(number, seed)
                result = self._judge(seed, distributions, tightest or forward.shown.precision, is_first=step == 0)
            if result is None:
                tightest = None
                break
            gradients.explain(result)
            tally.add(result, is_last=step == len(numbers) - 1)
            tightest = None if result.faults else result.meets
            if tally.has_failed and tightest is None:
                break
        step, shown = tally.shown(result)
        gradients.set_up(numbers[step], shown.seed)  # for Explain to run it again
        weakness = [] if tally.has_failed else gradients.weakness()
        return replace(
            forward,
            shown=shown,
            shown_index=len(forward.trials) + step,
            trials=forward.trials + tally.trials,
            tightest=tightest,
            findings=shown.faults + forward.findings + tally.warnings + weakness,
            slicing=None,
            gradients=gradients.judged,
        )

    def again(self, verdict: Verdict) -> Verdict:
        """One more trial of the model that was timed, run just as it was timed."""
        seed = self._seed + TRIALS * SEED_STEP
        if self._gradients:
            self._gradients.set_up(TRIALS, seed)
        result = self._judge(seed, (), verdict.shown.precision, is_last=True, poison=False)
        if self._gradients:
            self._gradients.explain(result)
        result.label += ", after timing"
        trials = [*verdict.trials, report.Trial(result.label, seed, result.passed, result.over_bound)]
        tightest = verdict.tightest if result.passed else None
        findings = result.faults + verdict.findings
        return replace(
            verdict, shown=result, shown_index=len(trials) - 1, trials=trials, tightest=tightest, findings=findings
        )

    def rewind(self, verdict: Verdict) -> Verdict:
        """Give both models the weights of the trial that is shown, which a later trial may have perturbed."""
        if not self._unperturbed or verdict.shown_index >= TRIALS - 1:
            return verdict
        self._reference.reset()
        for slot, constant in self._unperturbed:
            slot.tensor.detach().fill_(constant)
        self._unperturbed = []
        self._reference.keep_state()
        self._candidate_model = self._new_candidate_model()
        if self._copied_weights:
            self._candidate_model.matching.copy()
            self._candidate_model.keep_state()
        return replace(verdict, candidate_model=self._candidate_model)

    @property
    def _statistical(self) -> bool:
        return self._settings.random == "statistical" and self._reference.is_random

    def _has_room_for(self, result: TrialResult) -> bool:
        held_bytes = sum(each.truth.values.nbytes + each.candidate.nbytes for each in result.comparisons)
        if self._economy.slicing or self._reference.offloads or self._reference.shares_inputs:
            return False
        return held_bytes <= max(ALWAYS_KEPT_BYTES, KEPT_SHARE * self._reuse.free_bytes(self._candidate.device))

    def _new_candidate_model(self) -> CandidateModel:
        return CandidateModel(self._candidate, self._reference, self._seed, self._layout)

    def _trial(
        self, index: int, tightest: Precision, is_last: bool, on_allclose: Callable[[bool], None]
    ) -> TrialResult:
        is_first = index == 0
        differs = is_first and self._candidate_model.matching.differs()
        seed, distributions = self._seed + index * SEED_STEP, _plan(self._input_range, self._reference)[index]
        result = self._judge(seed, distributions, tightest, is_first, is_last)
        if is_first and not self._checker_decides:
            self._allclose = bool(result.allclose)
            on_allclose(self._allclose)
        if differs and not result.passed:
            # The seed gave the two models different weights. A candidate may have rearranged its own in `__init__`,
            # so they were tried first; now it gets a copy of the reference's.
            del result, self._candidate_model
            self._copied_weights = True
            self._candidate_model = self._new_candidate_model()
            self._candidate_model.matching.copy()
            self._candidate_model.keep_state()
            result = self._judge(seed, distributions, tightest, is_first)
        return result

    def _judge(
        self,
        seed: int,
        distributions: Sequence[Distribution],
        tightest: Precision,
        is_first: bool = False,
        is_last: bool = False,
        poison: bool = True,
    ) -> TrialResult:
        """One trial. If it runs out of memory, it is made again in a way that needs less, as are all later ones."""

        def attempt() -> TrialResult:
            reference, model = self._reference, self._candidate_model
            if self._checker_decides:
                return published.decided_trial(model, seed, tightest)
            if self._economy.slicing:
                sliced = SlicedTrial(reference, seed, distributions, self._settings, self._economy.slicing)
                result = sliced.judge(model, tightest, is_first, poison, show=is_last)
                self._near_ties |= is_first and sliced.near_ties
                return result
            with self._reuse.trial(reference, seed, distributions, self._settings) as trial:
                if self._statistical:
                    return statistical.judge(trial, model, is_first)
                result = trial.judge(model, tightest, is_first, poison)
            self._near_ties |= is_first and trial.near_ties
            return result

        while True:
            try:
                return self._reuse.giving_way(attempt)
            except RowsDepend:
                self._economy.stop_slicing()
                continue
            except Exception as error:
                # A task's own checker needs whole tensors on the device, so nothing that is given up would help it.
                if not is_out_of_memory(error) or self._has_failed or self._checker_decides:
                    raise
                who = str(error) if isinstance(error, OutOfMemory) else "the check"
            gc.collect()  # the error's traceback held that attempt's tensors
            if not self._economy.tighten():
                raise OutOfMemory(who)

    @contextmanager
    def _sparing(self, has_failed: bool) -> Iterator[None]:
        """A trial after a failure only tells which precision would do, so it is left out if memory is short.

        Otherwise the job would go on to a smaller size, at which the candidate may be right.
        """
        self._has_failed = has_failed
        try:
            yield
        except Exception as error:
            if not has_failed or not is_out_of_memory(error):
                raise

    def _perturb(self) -> bool:
        """Move both models' constant parameters, and say whether there were any.

        The candidate gets a new instance, because the old one may have cached something derived from its weights.
        """
        self._reference.reset()
        fresh = self._new_candidate_model()
        constants = {slot.name: slot.constant() for slot in slots(self._reference.model) if slot.starts_constant()}
        if not (moved := fresh.matching.perturb(self._seed)):
            return False
        self._unperturbed = [(slot, constants[slot.name] or 0.0) for slot in moved]
        fresh.matching.copy(None if self._copied_weights else moved)
        fresh.keep_state()
        self._reference.keep_state()
        self._candidate_model = fresh
        return True

    def _explanations(self, failure: TrialResult) -> list[Finding]:
        """Causes outside the kernel that would account for wrong values."""
        found = []
        if failure.comparisons and (missing := self._candidate_model.matching.missing()):
            advice = "Give ModelNew the same layers as Model."
            if self._candidate.request.candidate.entry:
                advice = f"Give it the same layers, or a parameter named {missing[0].replace('.', '_')}."
            message = (
                f"Nothing in the candidate matches the reference's {', '.join(missing[:4])}, so the two models may "
                f"hold different weights. {advice}"
            )
            found.append(Finding("weights_differ", message, "error"))
        if failure.comparisons and self._reference.is_random and not self._statistical:
            message = (
                "The reference draws random numbers, and both models got the same seed. If the candidate has a "
                "generator of its own, compare random outputs statistically, by their means and spreads."
            )
            found.append(Finding("random_reference", message, "note"))
        return found
