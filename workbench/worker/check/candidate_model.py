"""Runs the candidate's model as the check needs it: from the reference's state, on guarded memory."""

from dataclasses import replace
from typing import Any

from workbench.core.result import Finding
from workbench.worker.check.memory import GuardedInputs, Layout, PoisonedAllocations
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.outputs import Outputs, flatten
from workbench.worker.models.reference import Reference
from workbench.worker.models.weights import Matching, State
from workbench.worker.runtime import device as devices


class CandidateModel:
    """One instance of the candidate's model, paired with the reference."""

    def __init__(self, candidate: Candidate, reference: Reference, seed: int, layout: Layout = "as given") -> None:
        self.candidate = candidate
        self.reference = reference
        self.layout = layout
        self.model = candidate.model(reference.problem, seed)
        allow_tf32 = False if candidate.request.check.precision == "fp32" else None
        self.forward = Forward(self.model, candidate.running, allow_tf32)
        reference.reset()
        self.matching = Matching(reference.model, self.model)
        self.keep_state()

    def set_tf32(self, allowed: bool) -> None:
        """For all later runs, so that the check after timing runs the model just as it was timed."""
        self.forward = replace(self.forward, allow_tf32=allowed)

    def keep_state(self) -> None:
        # Only what stands for the reference's state: the rest may be a cache that the candidate fills itself.
        self._state = State(self.model, (theirs for _, theirs in self.matching.pairs))

    def run(self, inputs: list[Any], seed: int, poison: bool = True) -> tuple[Outputs, list[Finding]]:
        self._state.restore(self.reference.state.changed)
        guarded = GuardedInputs(inputs, self.layout)
        allocations = PoisonedAllocations(self.candidate.extensions.note_operator_call)
        devices.seed(self.candidate.device, seed)
        devices.synchronize(self.candidate.device)
        returned = self.forward.run(guarded.values, allocations if poison else None)
        outputs = flatten(returned, guarded.values if self.reference.answers_in_place else None)
        return outputs, guarded.findings(self.reference.written_inputs) + allocations.findings()
