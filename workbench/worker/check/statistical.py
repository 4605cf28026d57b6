"""Judges a candidate that draws its own random numbers, by the means and spreads of many runs."""

import math
import statistics
from collections.abc import Callable

import torch

from workbench.core.result import Finding
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.comparison import Bound, Comparison, Truth
from workbench.worker.check.trial import Trial, TrialResult
from workbench.worker.models.outputs import Outputs, comparable_tensors, form_mismatch
from workbench.worker.runtime.faults import Fault

RUNS = 64
PILOT_RUNS = 16
# In standard errors. The first is high because it is applied to every one of millions of elements.
ELEMENT_LIMIT = 8.0
OVERALL_LIMIT = 6.0


class _Moments:
    """One output over many runs. `centre` comes from other runs, so that it favours neither model."""

    def __init__(self, centre: torch.Tensor) -> None:
        self._centre = centre
        self._sum = torch.zeros_like(centre)
        self._squares = torch.zeros_like(centre)
        # One number per run: these are independent even where the elements are not.
        self.overall: dict[str, list[float]] = {"level": [], "spread": []}

    def add(self, values: torch.Tensor) -> None:
        deviations = values.double() - self._centre
        self._sum += deviations
        self._squares.addcmul_(deviations, deviations)
        self.overall["level"].append((deviations * self._centre.sign()).nanmean().item())
        self.overall["spread"].append(deviations.abs().nanmean().item())

    def mean(self) -> torch.Tensor:
        return self._centre + self._sum / RUNS

    def variance_of_mean(self) -> torch.Tensor:
        return ((self._squares - self._sum.square() / RUNS).clamp_(min=0) / (RUNS * (RUNS - 1))).nan_to_num_(0, 0)


def judge(trial: Trial, candidate_model: CandidateModel, first: bool) -> TrialResult:
    result, outputs = trial.run_candidate(candidate_model)
    if outputs is None:
        return result
    if first:
        result.allclose = trial.allclose(outputs)
    result.findings += trial.invalid_bools(outputs)
    inputs, seed = trial.bounds.inputs, trial.seed

    def reference(run: int) -> Outputs:
        return trial.reference.run(inputs, seed + run, "strict")

    def candidate(run: int) -> Outputs:
        outputs, _ = candidate_model.run(inputs, seed + RUNS + run)
        if mismatch := form_mismatch(trial.bounds.own_outputs, outputs):
            raise Fault("incorrect", mismatch.message, findings=(mismatch,))
        return outputs

    centres = {
        name: torch.zeros_like(own, dtype=torch.float64)
        for name, own in comparable_tensors(trial.bounds.own_outputs).items()
    }
    for run in range(PILOT_RUNS):
        for name, values in comparable_tensors(reference(2 * RUNS + run)).items():
            centres[name] += values.double().nan_to_num(0, 0, 0) / PILOT_RUNS
    ours, theirs = _collect(reference, centres), _collect(candidate, centres)

    for name in centres:
        rounding = trial.bounds.bound(name, trial.arithmetics(trial.precision, thorough=True), pooled=True)
        floor = rounding.floor if rounding.relative else 1e-9
        chance = ELEMENT_LIMIT * (ours[name].variance_of_mean() + theirs[name].variance_of_mean()).sqrt_()
        truth = Truth(ours[name].mean())
        result.comparisons.append(
            Comparison(name, truth, theirs[name].mean(), Bound(floor, rounding.relative, chance), outputs[name].dtype)
        )
        result.findings += _overall(name, ours[name], theirs[name], floor + rounding.relative * truth.rms)
    return result


def _collect(run: Callable[[int], Outputs], centres: dict[str, torch.Tensor]) -> dict[str, _Moments]:
    moments = {name: _Moments(centre) for name, centre in centres.items()}
    for index in range(RUNS):
        for name, values in comparable_tensors(run(index)).items():
            moments[name].add(values)
    return moments


def _overall(name: str, ours: _Moments, theirs: _Moments, rounding: float) -> list[Finding]:
    found = []
    for aspect, expected in ours.overall.items():
        got = theirs.overall[aspect]
        if not all(map(math.isfinite, expected + got)):
            continue  # the comparison of elements has seen it
        difference = statistics.fmean(got) - statistics.fmean(expected)
        standard_error = math.sqrt((statistics.variance(got) + statistics.variance(expected)) / RUNS)
        if abs(difference) > OVERALL_LIMIT * standard_error + rounding:
            way = "higher" if difference > 0 else "lower"
            message = f"Over {RUNS} runs the {aspect} of {name} is {abs(difference):.3g} {way} than the reference's."
            if not statistics.variance(got):
                message += " The candidate gives the same values on every run."
            found.append(Finding("distribution_differs", message, "error"))
    return found
