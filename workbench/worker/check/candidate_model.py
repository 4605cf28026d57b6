"""Runs the candidate's model as the check needs it: from the reference's state, on guarded memory."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch

from workbench.core.request import InputLayout
from workbench.core.result import Finding
from workbench.worker.check.memory import BareInputs, GuardedInputs, Poison, PoisonedAllocations, poisoned
from workbench.worker.models.backward.parameters import ParameterPlace
from workbench.worker.models.backward.step import Differentiated
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.outputs import Outputs, flatten, only_tensors, with_inputs
from workbench.worker.models.reference import Reference
from workbench.worker.models.weights import Matching, State
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.offloaded import offloaded
from workbench.worker.runtime.tensors import cloned, map_tensors


class CandidateModel:
    """One instance of the candidate's model, paired with the reference."""

    def __init__(self, candidate: Candidate, reference: Reference, seed: int, layout: InputLayout = "as given") -> None:
        self.candidate = candidate
        self.reference = reference
        self.layout = layout
        self.model = candidate.model(reference.problem, seed)
        allow_tf32 = False if candidate.request.check.precision == "fp32" else None
        self.forward = Forward(self.model, candidate.running, allow_tf32)
        self.differentiated: Differentiated | None = None
        reference.reset()
        self.matching = Matching(reference.model, self.model)
        self.keep_state()

    def set_tf32(self, allowed: bool) -> None:
        """For all later runs, so that the check after timing runs the model just as it was timed."""
        self.forward = replace(self.forward, allow_tf32=allowed)

    def differentiate(self, parameters: Mapping[str, ParameterPlace]) -> None:
        """Every later run returns the gradients after the outputs, by the plan that the reference has at the time."""
        assert self.reference.gradients
        self.differentiated = Differentiated(self.model, self.reference.gradients, parameters)
        self.forward = replace(self.forward, model=self.differentiated)

    def keep_state(self) -> None:
        # Only what stands for the reference's state: the rest may be a cache that the candidate fills itself.
        self._state = State(self.model, (theirs for _, theirs in self.matching.pairs))

    def run(
        self, inputs: list[Any], seed: int, poison: Poison | None = "first", in_place: bool = False
    ) -> tuple[Outputs, list[Finding]]:
        """The model gets a guarded copy of the inputs, or with `in_place` the inputs themselves."""
        self._state.restore(self.reference.state.changed)
        in_place |= self.reference.shares_inputs
        guarded = BareInputs(inputs) if in_place else GuardedInputs(inputs, self.layout)
        allocations = PoisonedAllocations(poison, self.candidate.extensions.note_operator_call) if poison else None
        devices.seed(self.candidate.device, seed, "forward")
        devices.synchronize(self.candidate.device)
        updated = self.reference.updated_inputs
        with self._guarding(guarded, updated | self.reference.scratch_inputs(inputs)) as findings:
            returned = self.forward.run(guarded.values, allocations)
        findings += allocations.findings() if allocations else []
        return with_inputs(flatten(returned), guarded.values, updated), findings

    @contextmanager
    def _guarding(self, guarded: BareInputs | GuardedInputs, writable: Collection[str]) -> Iterator[list[Finding]]:
        """Yields the list that will say what the run has done to its inputs."""
        findings: list[Finding] = []
        if (step := self.differentiated) is None:
            yield findings
            findings += guarded.findings(writable)
            return
        assert self.reference.gradients
        step.plan = self.reference.gradients
        step.between_passes = lambda: findings.extend(guarded.findings(writable, "training"))
        try:
            yield findings
        finally:
            step.between_passes = None
        findings += [] if findings else guarded.findings(writable, "backward")

    def copied(self, outputs: Outputs) -> Outputs:
        """Copies to keep while the model runs again, since it may reuse a buffer."""
        if "candidate's outputs" in self.reference.offloads:
            return offloaded(outputs)
        return dict(map_tensors(cloned, outputs))

    def find_unwritten(self, outputs: Outputs, inputs: list[Any], seed: int) -> dict[str, torch.Tensor]:
        """For each output that has any, the elements that were never set. It may replace `outputs` by copies."""
        marks = {name: poisoned(tensor, "first") for name, tensor in only_tensors(outputs).items()}
        if not (suspects := {name: mark for name, mark in marks.items() if mark is not None}):
            return {}
        outputs.update(self.copied(outputs))
        again = only_tensors(self.run(inputs, seed, "second")[0])
        unwritten = {}
        for name, mark in suspects.items():
            second = poisoned(again[name], "second") if name in again else None
            if second is not None and second.shape == mark.shape and (both := mark & second).any():
                unwritten[name] = both
        return unwritten
