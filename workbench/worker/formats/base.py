"""What a format provides in the worker."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import torch

from workbench.core.result import Finding
from workbench.worker.runtime.pretend_cuda import cuda_means
from workbench.worker.runtime.tensors import tensors_in


@dataclass(frozen=True)
class Contest:
    """The two models, as a format's own test needs them. Each call gets a copy of the inputs."""

    device: torch.device
    candidate_text: str
    # The candidate starts with weights of its own. This gives it the reference's, or says why it cannot.
    load_reference_state: Callable[[], str | None]
    reference: Callable[[list[Any]], Any]
    candidate: Callable[[list[Any]], Any]
    draw: Callable[[int], list[Any]]  # the problem's inputs for a seed
    as_problem: Callable[[], AbstractContextManager[None]]  # around the problem's own code


class Harness(ABC):
    """One published problem at one size. `names` are those of its executed text."""

    title: ClassVar[str]
    # Whether `judge_answer` takes the place of the comparison with float64.
    checker_decides = False
    has_baseline = False
    in_eval_mode = False  # whether both models run in it

    def __init__(self, names: Mapping[str, Any], folder: Path) -> None:
        self._names = names
        self._folder = folder

    @property
    @abstractmethod
    def method(self) -> str:
        """How `judge` judges, in a few words."""

    def definitions(self) -> dict[str, Any]:
        """What it lacks of a problem of the workbench's own kind: `Model`, `get_inputs` and the like."""
        return {}

    def function_name(self, candidate_text: str) -> str | None:
        """The candidate's function that the format calls. None where an answer is a model, as in KernelBench."""
        return None

    def model_of(self, function: Callable[..., Any], candidate_text: str) -> torch.nn.Module:
        """That function, called as `Model` is."""
        return Calling(function)

    @abstractmethod
    def judge(self, contest: Contest) -> str | None:
        """Run the format's own test. Returns why it fails the candidate, or None."""

    def judge_answer(self, inputs: list[Any], answer: Any) -> str | None:
        """Why the problem's own checker rejects this answer, or None. Only a format with a checker has this."""
        raise NotImplementedError

    def baseline(self, reference: torch.nn.Module) -> Callable[..., Any] | str:
        """With `has_baseline`: the library's version, called as the model is, or else why it cannot be had."""
        raise NotImplementedError

    def _on_any_device(self, function: Callable[..., Any], names_cuda: bool) -> Callable[..., Any]:
        """One that names no device is called as it is, so that nothing is added to the reference's time."""

        def redirected(*inputs: Any) -> Any:
            with cuda_means(device_of(inputs), self._folder):
                return function(*inputs)

        return redirected if names_cuda else function

    @contextmanager
    def _generating_for(self, device: torch.device) -> Iterator[None]:
        """Around the problem's own generator. It names its devices, and expects the rest to be made on the host."""
        with device if device.type == "meta" else torch.device("cpu"), cuda_means(device, self._folder):
            yield

    def output_buffers(self, inputs: list[Any]) -> set[str]:
        """The names of the inputs that are only room for the answer."""
        return set()

    def findings(self) -> list[Finding]:
        """What every verdict on this problem must say."""
        return []


class Calling(torch.nn.Module):
    """A function as a model."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *inputs: Any) -> Any:
        return self.function(*inputs)


class FillsOutputs(Calling):
    """A function in destination-passing style, whose last arguments are its outputs."""

    def __init__(self, function: Callable[..., Any], new_outputs: Callable[[torch.device], list[torch.Tensor]]) -> None:
        super().__init__(function)
        self._new_outputs = new_outputs

    def prepared_call(self, *inputs: Any) -> Callable[[], Any]:
        """The outputs are made now, so that this is no part of the call's time."""
        outputs = self._new_outputs(device_of(inputs))

        def call() -> Any:
            self.function(*inputs, *outputs)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

        return call

    def forward(self, *inputs: Any) -> Any:
        return self.prepared_call(*inputs)()


def device_of(inputs: Any) -> torch.device:
    """Where a call with these inputs runs."""
    found = (tensor.device for tensor in tensors_in(inputs).values())
    return next((device for device in found if device.type != "cpu"), torch.device("cpu"))


def default_device() -> torch.device:
    """The one that `get_inputs` is asked to draw on."""
    return torch.empty(0).device
