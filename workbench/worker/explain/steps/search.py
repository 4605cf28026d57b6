"""Matches the candidate's values with the reference's steps, and tests simple mistakes against its output."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.core import explanation
from workbench.worker.check.checker import Verdict
from workbench.worker.check.comparison import Bound, Comparison, Truth, same_value
from workbench.worker.check.inspection import inspect
from workbench.worker.check.measured_errors import FP32_SLACK, TINY
from workbench.worker.explain.steps import candidate_values
from workbench.worker.explain.steps.mistakes import Change, Mistake, simple_mistakes, with_value
from workbench.worker.explain.steps.reference_steps import Call, Step, StepMode, Tracer
from workbench.worker.models.outputs import comparable_tensors, only_tensors
from workbench.worker.models.reference import Arithmetic
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed
from workbench.worker.runtime.tensors import identical, pieces, sample

# A step's error is measured on a sample, so its margin is wider than an output's.
STEP_MARGIN = 4.0
# A step whose rounding errors reach this share of its spread cannot tell a right value from a wrong one.
WIDEST_TOLERANCE = 0.25
# A changed reference explains the output if it leaves no more than this share of the error.
UNEXPLAINED_SHARE = 0.1
MOST_SUBSTITUTIONS = 12
SEARCH_LIMIT_S = 4.0  # for each kind of experiment


@dataclass
class Found:
    """What the search showed, with a comparison for each step that has a heatmap."""

    steps: explanation.Steps
    comparisons: list[Comparison]


class StepSearch:
    """One search, for one output that the check has failed, on the inputs of the trial that it failed in."""

    def __init__(self, verdict: Verdict, failed: Comparison, inputs: list[Any]) -> None:
        self._verdict = verdict
        self._reference = verdict.reference
        self._failed = failed
        self._inputs = inputs
        self._tracer = Tracer()
        self._parameters: dict[int, list[str]] = {}

    def run(self) -> Found | None:
        """None if the output is not the value of any step, or if the candidate does not fail again, as in a race."""
        truth = self._run_reference(self._reference.truth_arithmetic, self._tracer.trace, dense=False)
        if (last := self._tracer.writer(truth) if truth.layout == torch.strided else None) is None:
            return None
        output_view_lines = self._tracer.view_lines(truth)
        del truth
        self._tracer.label_steps()
        for arithmetic in self._verdict.shown.arithmetics:
            self._run_reference(arithmetic, self._measure)
        steps = sorted(last.with_ancestors() - {last}, key=lambda step: step.number)
        telling = [step for step in steps if _is_telling(step)]
        sizes = {step.shape.numel() for step in telling}
        outputs, values, kernels = candidate_values.collect(
            self._verdict.candidate_model, self._inputs, self._verdict.shown.seed, sizes
        )
        failed, self._output = self._failed, comparable_tensors(outputs)[self._failed.name]
        if Comparison("", failed.truth, self._output, failed.bound, self._output.dtype).passed:
            return None

        agreeing = self._without_culprits(self._agreeing(telling, values))
        cleared = {ancestor for step in agreeing for ancestor in step.with_ancestors()}
        spare = [value for value in values if not any(value is each for each in agreeing.values())]
        doubtful = [step for step in telling if step not in cleared]
        differing, value = self._first_differing(doubtful, spare) or (last, None)
        upstream = sorted(differing.with_ancestors(), key=lambda step: step.number)
        suspects = [step for step in upstream if step not in cleared]
        suspect_lines = {line for step in suspects for line in (step.line, *step.view_lines)}
        suspect_lines |= output_view_lines if differing is last else set()
        every_step = self._tracer.steps.values()
        mistakes = self._matching(simple_mistakes(suspects, every_step, self._reference.model, self._parameters))

        shown = {step: agreeing[step] for step in [step for step in upstream if step in agreeing][-1:]}
        agrees = next(iter(shown), None)
        shown |= {} if value is None else {differing: value}
        comparisons = self._comparisons(shown)

        def described(step: Step) -> explanation.Step:
            report = inspect(comparisons[step], step.error) if step in comparisons else None
            return explanation.Step(step.line, step.label, report, kernels.get(id(shown.get(step))))

        found = explanation.Steps(
            agrees=described(agrees) if agrees else None,
            differs=described(differing),
            suspect_lines=tuple(sorted(suspect_lines)),
            mistakes=tuple(explanation.Mistake(mistake.step.line, mistake.words) for mistake in mistakes),
        )
        return Found(found, list(comparisons.values()))

    def _run_reference(
        self, arithmetic: Arithmetic, on_call: Callable[[Call], Any], dense: bool = True
    ) -> torch.Tensor:
        with StepMode(self._reference, on_call):
            outputs = self._reference.run(self._inputs, self._verdict.shown.seed, arithmetic)
        return (comparable_tensors if dense else only_tensors)(outputs)[self._failed.name]

    def _measure(self, call: Call) -> Any:
        given = {id(tensor) for tensor in call.tensors()}
        named = self._reference.model.named_parameters()
        self._parameters[call.number] = [name for name, parameter in named if id(parameter) in given]
        return self._tracer.measure(call)

    def _agreeing(self, steps: list[Step], values: list[torch.Tensor]) -> dict[Step, torch.Tensor]:
        """The steps that one of the candidate's values equals in every element. A sample tells which to compare.

        A value stands for one step of a chain. Otherwise a step that changes nothing on these inputs, such as a wide
        clamp, would be cleared by the value that came before it.
        """
        samples = [sample(value) for value in values]
        likely = {
            step.number: [
                value
                for value, few in zip(values, samples, strict=True)
                if value.numel() == step.shape.numel() and _compared(step, step.sample, few).passed
            ]
            for step in steps
        }
        agreeing: dict[Step, torch.Tensor] = {}

        def compare(call: Call) -> Any:
            result = call.run()
            if likely.get(call.number):
                step, truth = self._tracer.steps[call.number], call.value(result)
                taken = {id(agreeing[earlier]) for earlier in step.with_ancestors() if earlier in agreeing}
                for value in likely[call.number]:
                    if step not in agreeing and id(value) not in taken and _compared(step, truth, value).passed:
                        agreeing[step] = value
            return result

        if any(likely.values()):
            self._run_reference(self._reference.truth_arithmetic, compare)
        return agreeing

    def _without_culprits(self, agreeing: dict[Step, torch.Tensor]) -> dict[Step, torch.Tensor]:
        """A value may be within its step's tolerance, and yet hold the error for which the output fails.

        If so, the rest of the reference turns it into the candidate's output, and it does not count as agreeing.
        """
        kept, cleared = dict(agreeing), set[Step]()
        deadline = time.monotonic() + SEARCH_LIMIT_S
        for step in sorted(agreeing, key=lambda step: -step.number):
            if step in cleared:
                continue
            is_late = time.monotonic() > deadline  # what could not be tested is not said to agree
            if is_late or self._gives_the_output(with_value(step, agreeing[step])):
                del kept[step]
            else:
                cleared |= step.with_ancestors()
        return kept

    def _first_differing(self, steps: list[Step], values: list[torch.Tensor]) -> tuple[Step, torch.Tensor] | None:
        """The earliest step for which the candidate has a wrong value that accounts for its output.

        Looking alike proves nothing: a convolution before its bias is added looks like the step, and is not wrong. So
        the value is put in the step's place, and the rest of the reference must then give the candidate's output.
        The output itself proves nothing either: a last ReLU leaves it as it is.
        """
        values = [value for value in values if not self._is_the_output(value)]
        pairs = [(step, value) for step in steps for value in values if value.numel() == step.shape.numel()]
        pairs.sort(key=lambda pair: _unlikeness(*pair))
        likeliest = sorted(pairs[:MOST_SUBSTITUTIONS], key=lambda pair: pair[0].number)
        deadline = time.monotonic() + SEARCH_LIMIT_S
        for step, value in likeliest:
            if time.monotonic() < deadline and self._gives_the_output(with_value(step, value)):
                return self._latest_place(step, value, steps), value
        return None

    def _is_the_output(self, value: torch.Tensor) -> bool:
        return value.numel() == self._output.numel() and identical(value.reshape(self._output.shape), self._output)

    def _latest_place(self, step: Step, value: torch.Tensor, steps: list[Step]) -> Step:
        """A value that has been through a clamp also serves in the place before it, though the clamp may be wrong."""
        for later in steps:
            follows = step in later.parents and later.shape.numel() == value.numel()
            if follows and self._gives_the_output(with_value(later, value)):
                step = later
        return step

    def _matching(self, mistakes: Iterable[Mistake]) -> list[Mistake]:
        matching: dict[str, Mistake] = {}
        deadline = time.monotonic() + SEARCH_LIMIT_S
        for mistake in mistakes:
            if time.monotonic() > deadline:
                break
            if mistake.words not in matching and self._gives_the_output(mistake.change):
                matching[mistake.words] = mistake
        return list(matching.values())

    def _gives_the_output(self, change: Change) -> bool:
        try:
            changed = self._run_reference("strict", change)
        except ReferenceFailed:  # it includes `DoesNotApply`
            if devices.lasting_error():
                raise
            return False
        failed, output = self._failed, self._output
        if changed.shape != output.shape:
            return False
        if not output.is_floating_point():
            return torch.equal(changed, output)
        few = sample(changed).double()
        if not few.isfinite().any() or (output.numel() > 1 and few.min() == few.max()):
            return False  # any number of mistakes give nothing but NaN, or nothing but one value
        scale = float(few.nan_to_num(0, 0, 0).square().mean().sqrt()) / max(failed.truth.rms, TINY)
        bound = Bound(failed.bound.floor * max(1, scale), failed.bound.relative)
        if not Comparison("", Truth(few), sample(output), bound, output.dtype).passed:
            return False
        left = whole = 0.0
        for box in pieces(output):
            errors = (changed[box].double() - output[box]).abs().masked_fill(same_value(changed[box], output[box]), 0)
            if not (errors <= bound.limits(changed[box].double().abs().nan_to_num(0, 0), box)).all():
                return False
            left = math.hypot(left, float(errors.norm()))
            whole = math.hypot(whole, float(failed.truth.errors(output, box).norm()))
        return left <= UNEXPLAINED_SHARE * whole

    def _comparisons(self, values: dict[Step, torch.Tensor]) -> dict[Step, Comparison]:
        truths = {}

        def keep(call: Call) -> Any:
            result = call.run()
            if (step := self._tracer.steps.get(call.number)) in values and (value := call.value(result)) is not None:
                truths[step] = value.detach().clone()
            return result

        if values:
            self._run_reference(self._reference.truth_arithmetic, keep)
        return {step: _compared(step, truths[step], value) for step, value in values.items()}


def _bound(step: Step) -> Bound:
    assert step.sample is not None
    relative = max(FP32_SLACK, step.epsilon)
    rms = float(step.sample.nan_to_num(0, 0, 0).square().mean().sqrt())
    return Bound(STEP_MARGIN * step.error + relative * rms + TINY, relative)


def _is_telling(step: Step) -> bool:
    if step.sample is None:
        return False
    finite = step.sample.nan_to_num(0, 0, 0)
    spread = float(finite.std() if len(finite) > 1 else finite.abs())
    return _bound(step).floor < WIDEST_TOLERANCE * spread


def _compared(step: Step, truth: torch.Tensor | None, value: torch.Tensor) -> Comparison:
    assert truth is not None
    name = f"line {step.line}: {step.label}"
    return Comparison(name, Truth(truth.detach()), value.reshape(truth.shape), _bound(step), value.dtype)


def _unlikeness(step: Step, value: torch.Tensor) -> float:
    """The typical difference from the step's values, in units of their size."""
    assert step.sample is not None
    differences = (sample(value) - step.sample).abs().nan_to_num(math.inf, math.inf)
    return float(differences.median()) / max(float(step.sample.nan_to_num(0, 0, 0).abs().mean()), TINY)
