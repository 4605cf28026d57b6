"""A model captured as a CUDA graph, whose replay leaves out the cost of launching."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import torch

from workbench.worker.models.forward import Forward
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.tensors import (
    comparable,
    copy_into,
    copy_of,
    map_tensors,
    roughly_equal,
    sample,
    tensors_in,
)


class NotCaptured(RuntimeError):
    """The graph does not hold all of the model's work."""


class Graphed:
    """Raises RuntimeError if the model cannot be captured. `other_inputs` serve to test the replay."""

    def __init__(self, forward: Forward, inputs: list[Any], other_inputs: list[Any]) -> None:
        self._inputs = inputs
        self._graph = torch.cuda.CUDAGraph()
        # A model that cannot be captured is not at fault, so its error is not blamed on it.
        with replace(forward, blame=nullcontext).conditions():
            self._capture(forward.bind(inputs))
            self._verify(forward, other_inputs)

    def _capture(self, call: Callable[[], Any]) -> None:
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            call()  # libraries set up a workspace for each stream, which they cannot do during a capture
        with torch.cuda.graph(self._graph, stream=stream):
            self._outputs = call()

    def _verify(self, forward: Forward, other_inputs: list[Any]) -> None:
        """A launch on any other stream runs at once and is missing from the graph, which would then look very fast."""
        device = torch.device("cuda", torch.cuda.current_device())
        devices.seed(device, 0, "forward")
        self.prepared(other_inputs)()
        replayed = [sample(comparable(tensor)) for tensor in tensors_in(self._outputs).values()]
        devices.seed(device, 0, "forward")
        direct = forward.bind(map_tensors(copy_of, other_inputs))()
        torch.cuda.synchronize()
        if not all(
            map(roughly_equal, (sample(comparable(tensor)) for tensor in tensors_in(direct).values()), replayed)
        ):
            raise NotCaptured("its replay gives other values; launch every kernel on the current stream")

    def prepared(self, inputs: list[Any]) -> Callable[[], None]:
        """Copy the inputs to where the graph reads them, and return the call that replays it."""
        for fixed, fresh in zip(tensors_in(self._inputs).values(), tensors_in(inputs).values(), strict=True):
            copy_into(fixed.detach(), fresh)
        return self._graph.replay
