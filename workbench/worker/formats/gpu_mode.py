"""Runs a GPU MODE task: one `data` argument from `generate_input`, and `check_implementation` for the verdict."""

import os
import random
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.core.published import GpuModeTask
from workbench.worker.formats.base import Calling, Contest, Harness, default_device, device_of
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.pretend_cuda import cuda_means
from workbench.worker.runtime.tensors import bits, leaves, tensors_in

# Generators also use their seed as a number, such as a mean, so a trial's stays near the published one.
SEED_SPREAD = 1 << 14
_HARNESS_SEED = 42  # what the harness gives torch's own generator
_ALLOCATORS = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)


class GpuMode(Harness):
    title = "GPU MODE"

    def __init__(self, task: GpuModeTask, names: Mapping[str, Any], folder: Path) -> None:
        super().__init__(names, folder)
        self._task = task
        self.checker_decides = task.checker_decides
        values = {argument: names[constant] for argument, constant in task.constants.items()}
        self._arguments = {argument: value for argument, value in values.items() if value is not None}
        self._seeds = [case.seed for case in task.cases if case.arguments == values]
        self._is_listed = bool(self._seeds)
        self._seeds = list(dict.fromkeys(self._seeds)) or [task.cases[0].seed]
        # References ask for deterministic algorithms, which cuBLAS has only with this. It ends with the job.
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")

    @property
    def method(self) -> str:
        return (
            f"the task's checker, {'on its published seed' if self._is_listed else 'at a size that it does not list'}"
        )

    def definitions(self) -> dict[str, Any]:
        reference = self._on_any_device(self._names["ref_kernel"], self._task.kernel_names_cuda)

        def get_inputs() -> list[Any]:
            seed = None if self._seeds[0] is None else self._seeds[0] + random.randrange(SEED_SPREAD)
            return [self._generate(default_device(), seed)]

        # Only what is returned counts there, so an answer may use or ignore the buffers, and work in place.
        return {"Model": lambda: self.model_of(reference, ""), "get_inputs": get_inputs, "SCRATCH_INPUTS": (0,)}

    def function_name(self, candidate_text: str) -> str:
        return "custom_kernel"

    def model_of(self, function: Callable[..., Any], candidate_text: str) -> torch.nn.Module:
        return Calling(lambda data: _as_its_buffer(function(data), data))

    def judge(self, contest: Contest) -> str | None:
        for seed in self._seeds:
            devices.seed(contest.device, _HARNESS_SEED, "weights")
            with contest.as_problem():
                data = self._generate(contest.device, seed)
            answer = contest.candidate([data])
            with contest.as_problem():
                if reason := self.judge_answer([data], answer):
                    return reason
        return None

    def judge_answer(self, inputs: list[Any], answer: Any) -> str | None:
        try:
            with cuda_means(device_of(inputs), self._folder):
                verdict = self._names["check_implementation"](inputs[0], answer)
        except (AttributeError, TypeError, ValueError, IndexError, RuntimeError) as error:
            if devices.lasting_error() or isinstance(error, torch.OutOfMemoryError):
                raise
            return f"The checker cannot take this answer. {type(error).__name__}: {error}"
        # An older task returns only its message, which is empty for a pass.
        passed, message = verdict if isinstance(verdict, tuple) else (not verdict, verdict)
        return None if passed else str(message) or "The checker gave no reason."

    def output_buffers(self, inputs: list[Any]) -> set[str]:
        return {name for name, tensor in tensors_in(inputs).items() if (bits(tensor) == _unset_bits(tensor)).all()}

    def _generate(self, device: torch.device, seed: int | None) -> Any:
        arguments = self._arguments if seed is None else {**self._arguments, "seed": seed}
        with self._generating_for(device), _UnsetBuffers():
            data = self._names["generate_input"](**arguments)
        if held := next((each for each in leaves(data, "data").values() if isinstance(each, torch.nn.Module)), None):
            what = f"The task's inputs hold a {type(held).__name__}, a module with a state of its own"
            raise Fault("not_checked", f"{what}, so the reference and the candidate cannot be given the same.")
        return data


class _UnsetBuffers(TorchFunctionMode):
    """An output buffer comes from `torch.empty`, and might otherwise hold the last run's right answer."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _ALLOCATORS and result.dtype != torch.bool:
            bits(result).fill_(_unset_bits(result))
        return result


def _unset_bits(tensor: torch.Tensor) -> int:
    """All ones, which is a NaN in every floating-point type."""
    return 255 if tensor.element_size() == 1 else -1


def _as_its_buffer(answer: Any, data: Any) -> Any:
    """A reference may return its float64 working values. The task's type is then that of the output buffer.

    That is the last input, if it has the answer's shape.
    """
    if isinstance(answer, torch.Tensor) and answer.dtype == torch.float64:
        buffer = data[-1] if isinstance(data, tuple) else data
        if isinstance(buffer, torch.Tensor) and buffer.is_floating_point() and buffer.shape == answer.shape:
            return answer.to(buffer.dtype)
    return answer
