"""The one place that calls a model."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch

from workbench.worker.formats.base import FillsOutputs
from workbench.worker.models.calling.adapter import bare_call
from workbench.worker.runtime.isolation import tf32


@dataclass(frozen=True)
class Forward:
    """A model's forward pass, with the conditions that it runs under."""

    model: Callable[..., Any]
    # `Problem.running` or `Candidate.running`: turns what the model raises into its owner's fault.
    blame: Callable[[], AbstractContextManager[None]]
    allow_tf32: bool | None = None  # None keeps torch's defaults

    def run(self, inputs: list[Any], mode: AbstractContextManager[Any] | None = None) -> Any:
        """Call the model once. `mode` watches or changes the operators of this call alone."""
        with self.conditions(), mode or nullcontext():
            return self.bind(inputs)()

    def bind(self, inputs: list[Any]) -> Callable[[], Any]:
        """The bare call, for timing. Make it inside `conditions`."""
        if isinstance(self.model, FillsOutputs):
            return self.model.prepared_call(*inputs)
        return bare_call(self.model, inputs)

    @contextmanager
    def conditions(self) -> Iterator[None]:
        with tf32(self.allow_tf32), torch.no_grad(), self.blame():
            yield
