"""The problem's model, run in float64 for the truth and in cheaper arithmetic for the bound."""

import copy
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal

import torch

from workbench.core.result import TensorInfo
from workbench.worker.models import operator_modes
from workbench.worker.models.forward import Forward
from workbench.worker.models.outputs import Outputs, flatten, only_tensors
from workbench.worker.models.problem import Problem
from workbench.worker.models.weights import State, slots
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import OutOfMemory, ReferenceFailed
from workbench.worker.runtime.tensors import dtype_name, identical, map_tensors, tensors_in

# "default" has torch's own settings, as KernelBench does: on a GPU its convolutions use TF32. "strict" has no TF32.
Arithmetic = Literal["default", "strict", "reordered", "tf32 rounded", "tf32 truncated", "half"]


class Reference:
    """One instance of the problem's model. Every run starts from the same state, on its own copy of the inputs."""

    def __init__(self, problem: Problem, device: torch.device, seed: int) -> None:
        self.problem = problem
        self.device = device
        self.model = problem.model(device, seed)
        self.keep_state()
        self.fallback: str | None = None  # why the truth is not in float64
        # Learnt by running it.
        self.multiplies = True
        self.longest_sum = 1
        self.is_random = False
        self.answers_in_place = False  # it returns no tensor, so what it leaves in its inputs is its answer
        self.written_inputs: dict[str, torch.Tensor] = {}  # as the last default run left them
        self._ran_in_float64 = False

    def keep_state(self) -> None:
        """Every later run starts from the model as it is now."""
        self.state = State(self.model, slots(self.model))

    def reset(self) -> None:
        self.state.restore(self.state.changed)

    def forward(self, allow_tf32: bool | None = None) -> Forward:
        return Forward(self.model, self._running, allow_tf32)

    def truth(self, inputs: list[Any], seed: int) -> Outputs:
        """If float64 fails on the problem's own inputs, the reference's own type stands in from then on."""
        if self.fallback is None:
            try:
                return self._in_float64(inputs, seed)
            except OutOfMemory:
                self.fallback = "the problem does not fit in memory in float64"
            except ReferenceFailed:
                if self._ran_in_float64:
                    raise
                self.fallback = "the reference does not run in float64"
        return self.run(inputs, seed, "strict")

    def run(self, inputs: list[Any], seed: int, arithmetic: Arithmetic) -> Outputs:
        own = map_tensors(torch.clone, inputs)
        # Factors that are already cut lose nothing more on tensor cores, which are faster.
        allowed = {"default": None, "strict": False, "reordered": False}.get(arithmetic, True)
        self.reset()
        outputs = self._run(self.forward(allowed), own, seed, self._mode(arithmetic))
        self.state.note_changes()
        if arithmetic == "default":
            after = tensors_in(own)
            before = tensors_in(inputs).items()
            self.written_inputs = {name: after[name] for name, tensor in before if not identical(tensor, after[name])}
        return outputs

    def describe(self, inputs: list[Any], outputs: Outputs) -> tuple[TensorInfo, ...]:
        groups: dict[Literal["input", "output", "parameter"], dict[str, Any]] = {
            "input": tensors_in(inputs),
            "output": only_tensors(outputs),
            "parameter": dict(self.model.named_parameters()),
        }
        return tuple(
            TensorInfo(role, name, tuple(tensor.shape), dtype_name(tensor.dtype))
            for role, tensors in groups.items()
            for name, tensor in tensors.items()
        )

    def _in_float64(self, inputs: list[Any], seed: int) -> Outputs:
        self.reset()
        with self.problem.running():
            model = copy.deepcopy(self.model).double()
            wide = map_tensors(lambda t: t.clone() if (wider := operator_modes.widen(t)) is t else wider, inputs)
        mode = operator_modes.Float64()
        outputs = self._run(Forward(model, self._running), wide, seed, mode)
        self.multiplies, self.longest_sum = mode.multiplies, mode.longest_sum
        self._ran_in_float64 = True
        return outputs

    def _run(self, forward: Forward, inputs: list[Any], seed: int, mode: AbstractContextManager[Any]) -> Outputs:
        devices.seed(self.device, seed)
        before = devices.generator_state(self.device)
        returned = forward.run(inputs, mode)
        self.is_random |= before != devices.generator_state(self.device)
        self.answers_in_place = not only_tensors(flatten(returned))
        return flatten(returned, inputs if self.answers_in_place else None)

    @contextmanager
    def _running(self) -> Iterator[None]:
        """An error in the GPU work that the model leaves behind is the reference's too."""
        with self.problem.running():
            yield
            devices.synchronize(self.device)

    def _mode(self, arithmetic: Arithmetic) -> AbstractContextManager[Any]:
        match arithmetic:
            case "tf32 rounded":
                return operator_modes.CutFactors(operator_modes.round_to_tf32)
            case "tf32 truncated":
                return operator_modes.CutFactors(operator_modes.truncate_to_tf32)
            case "half":
                return operator_modes.Half()
            case "reordered":
                return operator_modes.Reordered(self.device)
        return nullcontext()
