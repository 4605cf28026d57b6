"""The trials of a check that also take gradients: what they are taken of, and why one is missing or wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from workbench.core.report import differentiated_tensor, is_gradient, listed
from workbench.core.result import Finding
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.check.trial import TrialResult
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.backward.parameters import own_places, places_in
from workbench.worker.models.backward.plan import plan_for
from workbench.worker.models.backward.step import Differentiated
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, ReferenceFailed
from workbench.worker.runtime.tensors import copy_of, map_tensors

# Their numbers, from which their seeds come. All but the last draw their inputs as the first forward trials do.
NUMBERS = range(20, 26)
_FORWARD_PASSED = "The forward pass is correct, but"
_EXEMPT = "List an input that needs no gradient in the problem's NO_GRADIENT."


class GradientTrials:
    """Turns both models of a check that has passed to training: each later run returns its gradients too."""

    def __init__(self, candidate_model: CandidateModel, seed: int) -> None:
        self._model = candidate_model
        self._reference = reference = candidate_model.reference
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
        except ReferenceFailed as failure:
            failure.summary = f"{_FORWARD_PASSED} the reference cannot be differentiated. {failure.cause} {_EXEMPT}"
            raise
        reference.state.note_changes()
        reference.reset()
        return probe

    def use_upstream(self, number: int, seed: int) -> None:
        """Both models get this trial's upstream gradients from now on."""
        self._reference.gradients = replace(self._plan, seed=seed, awkward_upstream=number == NUMBERS[-1])

    @contextmanager
    def naming_the_upstream(self) -> Iterator[None]:
        """For an error that only the last trial's upstream gradient brings out."""
        try:
            yield
        except Fault as fault:
            if self._is_awkward and fault.status == "runtime_error":
                fault.findings = (*fault.findings, _awkward_advice())
            raise

    def explain(self, result: TrialResult) -> None:
        """Name the trial, and add the causes of its wrong gradients that are not arithmetic."""
        only_scalars = all(each.shape in ((), (1,)) for each in result.tensors if each.name in self._outputs)
        if self._is_awkward:
            result.label = "an upstream gradient of 1" if only_scalars else "a non-contiguous upstream gradient"
        else:
            result.label += ", with gradients"
        wrong = [each for each in result.comparisons if not each.passed and is_gradient(each.name)]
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
        if self._is_awkward and not only_scalars:
            result.findings.append(_awkward_advice())

    @property
    def _outputs(self) -> list[str]:
        return list(self._plan.outputs or ())

    @property
    def _is_awkward(self) -> bool:
        return self._reference.gradients is not None and self._reference.gradients.awkward_upstream


def _awkward_advice() -> Finding:
    message = (
        "autograd hands a backward its upstream gradient in any layout: transposed, sliced, or after `sum()` expanded. "
        "Follow its strides, or call `contiguous()` on it."
    )
    return Finding("upstream_layout", message, "note")
