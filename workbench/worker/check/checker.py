"""The check: five trials, each of which changes one thing, and what they show together."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch

from workbench.core import report
from workbench.core.events import Stage
from workbench.core.request import Precision
from workbench.core.result import Finding
from workbench.worker.check import statistical
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.memory import Layout
from workbench.worker.check.trial import Contestant, Outcome, Trial
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.inputs import Variant
from workbench.worker.models.problem import Problem
from workbench.worker.models.reference import Reference
from workbench.worker.models.weights import slots
from workbench.worker.runtime.tensors import identical, sample

# Trial i has the seed `base + i × SEED_STEP`, so any trial's seed names the whole run.
SEED_STEP = 1_000_000
LARGE = 100.0  # enough to overflow an exp whose maximum was not subtracted
SMALL = 1 / 32  # enough to show an epsilon in the wrong place


def _plan(limits: tuple[float, float] | None) -> list[tuple[Variant, ...]]:
    """For each trial, the inputs that it would like, best first."""
    low, high = limits or (-math.inf, math.inf)
    large = Variant(True, min(LARGE, -low, high)), Variant(False, min(LARGE, high)), Variant(True, 8.0)
    return [
        (),
        (Variant(True),),
        tuple(variant for variant in large if variant.scale > 1),
        (Variant(True, SMALL), Variant(False, SMALL)),
        (),  # with perturbed parameters
    ]


@dataclass
class Verdict:
    reference: Reference
    contestant: Contestant
    shown: Outcome  # the first trial that failed, or else the last
    shown_index: int
    trials: list[report.Trial]
    tightest: Precision | None
    allclose: bool
    statistical: bool
    copied_weights: bool
    findings: list[Finding] = field(default_factory=list)


class _Watch:
    """What shows only across trials: an answer that is replayed, and a problem that any answer passes."""

    def __init__(self) -> None:
        self._last: list[tuple[torch.Tensor, torch.Tensor]] = []
        self._zeros_pass = True
        self._stale_passes: list[bool] = []

    def see(self, comparisons: list[Comparison], same_weights: bool) -> bool:
        """True if the candidate gave the last trial's answer again."""
        now = [(sample(each.truth.values), sample(each.candidate)) for each in comparisons]
        last, self._last = self._last, now
        self._zeros_pass &= all(each.truth.finite and each.truth.largest <= each.bound.floor for each in comparisons)
        if not now or [truth.shape for truth, _ in now] != [truth.shape for truth, _ in last]:
            return False
        if same_weights:
            self._stale_passes.append(
                all(
                    torch.allclose(old.double(), new.double(), each.bound.relative, each.bound.floor, equal_nan=True)
                    for (old, _), (new, _), each in zip(last, now, comparisons, strict=True)
                )
            )
        return all(identical(old, new) for (_, old), (_, new) in zip(last, now, strict=True))

    def weakness(self) -> list[Finding]:
        if self._zeros_pass:
            way = "returns zeros"
        elif self._stale_passes and all(self._stale_passes):
            way = "ignores its input"
        else:
            return []
        return [Finding("weak_problem", f"A pass says little here: a candidate that {way} would pass too.")]


class Check:
    def __init__(self, problem: Problem, candidate: Candidate, layout: Layout = "as given") -> None:
        self._candidate = candidate
        self._layout = layout
        self._settings = candidate.request.check
        self._seed = self._settings.seed % SEED_STEP
        self._plan = _plan(problem.input_range())
        self._reference = Reference(problem, candidate.device, self._seed)
        self._contestant = self._new_contestant()
        if problem.drew_on_gpu and self._contestant.matching.missing():
            # Weights that it draws in other pieces, such as three layers in one, agree only from the CPU's generator.
            problem.draws_on_gpu = False
            del self._reference, self._contestant
            self._reference = Reference(problem, candidate.device, self._seed)
            self._contestant = self._new_contestant()
        self._copied_weights = False
        self._allclose = False

    def run(self, on_stage: Callable[[Stage], None] = lambda stage: None) -> Verdict:
        watch = _Watch()
        trials: list[report.Trial] = []
        warnings: list[Finding] = []
        tightest: Precision | None = "fp32"
        failed: tuple[int, Outcome] | None = None
        for index in range(len(self._plan)):
            assert tightest
            outcome: Outcome | None = None  # the last trial's tensors must not stay beside this one's
            on_stage(Stage(f"Checking, trial {index + 1} of {len(self._plan)}", index / len(self._plan)))
            perturbed = index == len(self._plan) - 1 and self._perturb()
            outcome = self._trial(index, tightest)
            if perturbed:
                outcome.label = "perturbed parameters"
            if watch.see(outcome.comparisons, same_weights=not perturbed) and not outcome.passed:
                message = "The candidate returned the last trial's values again, although the inputs are new."
                outcome.findings.append(Finding("replayed_output", message, "error"))
            trials.append(report.Trial(outcome.label, outcome.seed, outcome.passed, outcome.over_bound))
            warnings += [finding for finding in outcome.findings if finding.severity != "error"]
            failed = failed or (None if outcome.passed else (index, outcome))
            tightest = self._settings.precision if self._statistical and outcome.passed else outcome.meets
            # After a failure, go on only to learn whether a looser precision would do.
            if tightest is None:
                break
        assert outcome
        shown_index, shown = failed or (index, outcome)
        warnings += self._explanations(shown) if failed else watch.weakness()
        return Verdict(
            self._reference,
            self._contestant,
            shown,
            shown_index,
            trials,
            None if self._statistical else tightest,
            self._allclose,
            self._statistical,
            self._copied_weights,
            shown.faults + warnings,
        )

    def again(self, verdict: Verdict) -> Verdict:
        """One more trial of the model that was timed, run just as it was timed."""
        seed = self._seed + len(self._plan) * SEED_STEP
        outcome = self._judge(Trial(self._reference, seed, (), self._settings), self._settings.precision, poison=False)
        outcome.label += ", after timing"
        trials = [*verdict.trials, report.Trial(outcome.label, seed, outcome.passed, outcome.over_bound)]
        tightest = verdict.tightest if outcome.passed else None
        findings = outcome.faults + verdict.findings
        return replace(
            verdict, shown=outcome, shown_index=len(trials) - 1, trials=trials, tightest=tightest, findings=findings
        )

    @property
    def _statistical(self) -> bool:
        return self._settings.random == "statistical" and self._reference.is_random

    def _new_contestant(self) -> Contestant:
        return Contestant(self._candidate, self._reference, self._seed, self._layout)

    def _judge(self, trial: Trial, tightest: Precision, first: bool = False, poison: bool = True) -> Outcome:
        if self._statistical:
            return statistical.judge(trial, self._contestant, first)
        return trial.judge(self._contestant, tightest, first, poison)

    def _trial(self, index: int, tightest: Precision) -> Outcome:
        differs = index == 0 and self._contestant.matching.differs()
        trial = Trial(self._reference, self._seed + index * SEED_STEP, self._plan[index], self._settings)
        outcome = self._judge(trial, tightest, first=index == 0)
        if index == 0:
            self._allclose = self._candidate.allclose_passed = bool(outcome.allclose)
        if differs and not outcome.passed:
            # The seed alone did not give it the same weights. It had its chance, as one that repacks them needs.
            del outcome
            self._copied_weights = True
            self._contestant = self._new_contestant()
            self._contestant.matching.copy()
            self._contestant.keep_state()
            trial.own = self._reference.run(trial.yardstick.inputs, trial.seed, "default")
            outcome = self._judge(trial, tightest, first=True)
        return outcome

    def _perturb(self) -> bool:
        """On a new instance, because the old one may have cached something that it derived from its weights."""
        self._reference.reset()
        if not any(slot.hides_faults() for slot in slots(self._reference.model)):
            return False  # without the cost of building that instance
        fresh = self._new_contestant()
        if not (moved := fresh.matching.perturb(self._seed)):
            return False
        fresh.matching.copy(None if self._copied_weights else moved)
        fresh.keep_state()
        self._reference.keep_state()
        self._contestant = fresh
        return True

    def _explanations(self, failure: Outcome) -> list[Finding]:
        """Causes outside the kernel that would account for wrong values."""
        found = []
        if failure.comparisons and (missing := self._contestant.matching.missing()):
            message = (
                f"Nothing in the candidate matches the reference's {', '.join(missing[:4])}, so the two models may "
                "hold different weights. Give ModelNew the same layers as Model."
            )
            found.append(Finding("weights_differ", message, "error"))
        if failure.comparisons and self._reference.is_random and not self._statistical:
            message = (
                "The reference draws random numbers, and both models got the same seed. If the candidate has a "
                "generator of its own, compare means and spreads with --random statistical."
            )
            found.append(Finding("random_reference", message, "note"))
        return found
