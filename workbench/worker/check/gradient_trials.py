"""The trials of a check that also take gradients: what they are taken of, and why one is missing or wrong."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from workbench.core.report import differentiated_tensor, is_gradient, listed
from workbench.core.result import Finding, Severity
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.trial import TrialResult
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.backward import graph
from workbench.worker.models.backward.lifetimes import Overwritten, find_overwritten
from workbench.worker.models.backward.parameters import own_places, places_in
from workbench.worker.models.backward.plan import is_differentiable, plan_for
from workbench.worker.models.backward.step import Differentiated, Step
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, ReferenceFailed
from workbench.worker.runtime.tensors import copy_of, map_tensors, tensors_in

# Their numbers, from which their seeds come. The first five draw their inputs as the first forward trials do.
NUMBERS = range(20, 27)
_AWKWARD_UPSTREAM, _TWO_LAYERS = NUMBERS[-2:]
_FORWARD_PASSED = "The forward pass is correct, but"
_EXEMPT = "List an input that needs no gradient in the problem's NO_GRADIENT."
_ADVICE = {
    _AWKWARD_UPSTREAM: Finding(
        "upstream_layout",
        "autograd hands a backward its upstream gradient in any layout: transposed, sliced, or after `sum()` expanded. "
        "Follow its strides, or call `contiguous()` on it.",
        "note",
    ),
    _TWO_LAYERS: Finding(
        "shared_between_calls",
        "In a model, later layers run their forward pass before this backward pass. Return and save new tensors, "
        "not a global or a buffer that the next call overwrites.",
        "note",
    ),
}


class GradientTrials:
    """Turns both models of a check that has passed to training: each later run returns its gradients too."""

    def __init__(self, candidate_model: CandidateModel, seed: int) -> None:
        self._model = candidate_model
        self._reference = reference = candidate_model.reference
        self._seed = seed
        self._number = NUMBERS[0]  # of the present trial
        self._has_failed = False
        self._underflowing: set[str] | None = None  # the gradients that zeros would have passed in every trial
        probe = self._probe(seed)
        self._plan = replace(probe.plan, outputs=probe.outputs_with_graph)
        names = [*self._plan.inputs.values(), *self._plan.parameters.values()]
        self.judged = tuple(differentiated_tensor(name) for name in names if name not in probe.absent)
        if not self.judged:
            why = "no output of the reference depends differentiably on an input or a parameter"
            raise Fault("not_checked", f"{_FORWARD_PASSED} there is no gradient to check: {why}.")
        places = places_in(candidate_model.model, reference.model, candidate_model.matching, self._plan)
        if lost := [name for name in self._plan.parameters.values() if name not in places.keys() | probe.absent]:
            raise Fault(
                "not_checked",
                f"{_FORWARD_PASSED} its gradients cannot be compared: no tensor of the candidate holds the values of "
                f"the reference's {listed(map(differentiated_tensor, lost))}. It may rename, transpose or join them.",
            )
        kept = {parameter: name for parameter, name in self._plan.parameters.items() if name in places}
        reference.gradients = self._plan = replace(self._plan, parameters=kept)
        reference.range_sites = None  # a model may call other operators in training
        candidate_model.differentiate(places)

    def _probe(self, seed: int) -> Differentiated:
        """One plain step of the reference, which shows the outputs that it differentiates."""
        reference = self._reference
        inputs = input_sets.draw(reference.problem, reference.device, seed)
        updated = frozenset(reference.updated_inputs)
        writable = updated | reference.scratch_inputs(inputs)
        plan = plan_for(reference.problem, reference.device, reference.model, inputs, updated, writable)
        probe = Differentiated(reference.model, plan, own_places(reference.model, plan))
        reference.reset()
        devices.seed(reference.device, seed, "forward")
        try:
            replace(reference.forward(), model=probe).run(map_tensors(copy_of, inputs))
            reference.state.note_changes()
            self._refuse_unreachable(probe, inputs)
        except ReferenceFailed as failure:
            failure.summary = f"{_FORWARD_PASSED} the reference cannot be differentiated. {failure.cause} {_EXEMPT}"
            raise
        reference.state.note_changes()
        reference.reset()
        return probe

    def _refuse_unreachable(self, probe: Differentiated, inputs: list[Any]) -> None:
        """A pass must not leave out the gradient of a tensor that lies where the two models' cannot be paired."""
        reference = self._reference
        exempt = reference.problem.inputs_without_gradient(reference.device)
        wanted = tensors_in([None if at in exempt else value for at, value in enumerate(inputs)])
        if hidden := [
            name for name, each in wanted.items() if is_differentiable(each) and name not in probe.plan.inputs
        ]:
            advice = f"Pass it by itself, or in a list, a tuple or a dict. {_EXEMPT}"
            raise Fault("not_checked", f"{_FORWARD_PASSED} {hidden[0]} lies where it can get no gradient. {advice}")

        def unjudged_leaves() -> list[torch.Tensor]:
            with reference.forward().conditions(), closing(Step(probe, map_tensors(copy_of, inputs))) as step:
                step.forward()
                return [leaf for leaf in graph.leaves(step.outputs_with_graph().values()) if not step.judges(leaf)]

        # One that each call makes anew is never trained.
        first = {id(leaf): leaf for leaf in unjudged_leaves()}
        if first and (strays := [leaf for leaf in unjudged_leaves() if id(leaf) in first]):
            raise Fault(
                "not_checked",
                f"{_FORWARD_PASSED} the reference trains a tensor of shape {list(strays[0].shape)} that is neither an "
                "input nor a parameter of its own, so its gradient cannot be compared. Make it one, or detach it.",
            )

    def set_up(self, number: int, seed: int) -> None:
        """Both models run as in this trial from now on."""
        self._number = number
        self._reference.gradients = replace(self._plan, seed=seed, awkward_upstream=number == _AWKWARD_UPSTREAM)
        assert self._model.differentiated
        self._model.differentiated.other_layer = self._other_layer(seed) if number == _TWO_LAYERS else None

    def _other_layer(self, seed: int) -> Callable[[], None]:
        """The forward pass of a second instance of the candidate, on other inputs."""
        layer = self._second_instance()
        inputs = input_sets.draw(self._reference.problem, self._reference.device, seed + 1)

        def forward() -> None:
            with closing(Step(layer, map_tensors(copy_of, inputs))) as step:
                step.forward()

        return forward

    def _second_instance(self) -> Differentiated:
        return Differentiated(self._model.candidate.model(self._reference.problem, self._seed), self._plan, {})

    @contextmanager
    def naming_the_cause(self) -> Iterator[None]:
        """For an error that only one of the last two trials brings out."""
        try:
            yield
        except Fault as fault:
            if fault.status == "runtime_error" and self._number in _ADVICE:
                fault.findings = (*fault.findings, _ADVICE[self._number])
            raise

    def explain(self, result: TrialResult) -> None:
        """Name the trial, and add the causes of its wrong gradients that are not arithmetic."""
        only_scalars = all(each.shape in ((), (1,)) for each in result.tensors if each.name in self._outputs)
        is_one = self._number == _AWKWARD_UPSTREAM and only_scalars
        if self._number == _AWKWARD_UPSTREAM:
            result.label = "an upstream gradient of 1" if is_one else "a non-contiguous upstream gradient"
        elif self._number == _TWO_LAYERS:
            result.label = "a backward pass after a second forward pass"
        else:
            result.label += ", with gradients"
        if self._number in _ADVICE and not (result.passed or is_one or self._has_failed):
            result.findings.append(_ADVICE[self._number])
        self._has_failed |= not result.passed
        if self._number == _TWO_LAYERS and not self._has_failed:
            self._read_later(result)
        gradients = [each for each in result.comparisons if is_gradient(each.name)]
        small = {each.name for each in gradients if _underflows(each)}
        self._underflowing = small if self._underflowing is None else small & self._underflowing
        self._find_causes(result, [each for each in gradients if not each.passed])

    def _read_later(self, result: TrialResult) -> None:
        """The trials read each value as soon as it is returned. A training loop reads it later."""
        assert self._model.differentiated
        # These steps may put their gradients in the same buffers, and the heatmap is of the trial's.
        for at, each in enumerate(result.comparisons):
            if is_gradient(each.name):
                copy = self._model.copied({each.name: each.candidate})[each.name]
                result.comparisons[at] = replace(each, candidate=copy, known_over_bound=each.over_bound)
        other, draw = self._second_instance(), partial(input_sets.draw, self._reference.problem, self._reference.device)
        with self._model.forward.conditions():
            overwritten = find_overwritten(self._model.differentiated, other, draw)
        result.findings += _of_overwritten(overwritten)
        if result.faults:
            result.label = "values that are read later"

    def weakness(self) -> list[Finding]:
        """For a check that has passed."""
        if not self._underflowing:
            return []
        message = (
            f"A pass says little of the gradient of {listed(sorted(map(differentiated_tensor, self._underflowing)))}: "
            "it is too small for float16, so zeros would pass too. Scale the loss up, or use bfloat16."
        )
        return [Finding("weak_problem", message)]

    def _find_causes(self, result: TrialResult, wrong: list[Comparison]) -> None:
        step = self._model.differentiated
        if not wrong or not step:
            return
        if detached := [name for name in self._outputs if name not in step.outputs_with_graph]:
            advice = "Call a kernel from a torch.autograd.Function, or give its operator `register_autograd`."
            if step.outputs_with_graph:
                advice = "If no gradient is meant to flow through it, detach it in the reference."
            message = f"No gradient flows through the candidate's {listed(detached)}, which is detached. {advice}"
            result.findings.append(Finding("detached_output", message, "error"))
        elif absent := [differentiated_tensor(each.name) for each in wrong if each.name in step.absent]:
            message = f"The candidate gives no gradient for {listed(absent)}, and the reference does."
            is_input = any(each.name in self._plan.inputs.values() and each.name in step.absent for each in wrong)
            advice = _EXEMPT if is_input else "Pass a parameter to `apply`, and return its gradient from `backward`."
            result.findings.append(Finding("missing_gradient", f"{message} {advice}", "error"))
        elif extra := {differentiated_tensor(each.name) for each in wrong if not each.truth.largest} - set(self.judged):
            message = f"The candidate gives a gradient for {listed(sorted(extra))}, and the reference gives none."
            result.findings.append(Finding("unexpected_gradient", message, "error"))

    @property
    def _outputs(self) -> list[str]:
        return list(self._plan.outputs or ())


def _of_overwritten(overwritten: Overwritten) -> Iterator[Finding]:
    """An error where ordinary training goes wrong, and a warning where that depends on how the model is used."""

    def reused(gradients: list[str], by: str, harm: str, severity: Severity) -> Finding:
        message = f"The gradient of {listed(map(differentiated_tensor, gradients))} is returned in a buffer that {by} "
        return Finding("gradient_buffer_reused", f"{message}overwrites. {harm} Return a new tensor.", severity)

    if gradients := overwritten.by_other_instance:
        yield reused(
            gradients, "every call", "In a model, another layer's backward may run before it is used.", "error"
        )
    if gradients := overwritten.accumulated:
        harm = "autograd keeps that buffer as `grad`, so accumulating gradients goes wrong."
        yield reused(gradients, "the module's next call", harm, "error")
    if gradients := [name for name in overwritten.by_same_instance if name not in overwritten.accumulated]:
        harm = "That is safe only if the module is called once in a step."
        yield reused(gradients, "the module's next call", harm, "warning")
    for name, shape in overwritten.outputs.items():
        message = f"The candidate's backward overwrites or frees its {name}, which the caller still holds."
        if shape.numel() == 1:
            yield Finding("output_overwritten", f"{message} A loss is read after `backward()`.", "error")
        else:
            yield Finding("output_overwritten", f"{message} That is safe only if nothing reads it later.")


def _underflows(gradient: Comparison) -> bool:
    reach = min(gradient.bound.floor, torch.finfo(torch.float16).smallest_normal)
    return gradient.dtype == torch.float16 and 0 < gradient.truth.largest <= reach
