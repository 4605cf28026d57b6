"""A model captured as a CUDA graph, whose replay leaves out the cost of launching."""

from collections.abc import Callable
from typing import Any

import torch

from workbench.worker.runtime import device as devices
from workbench.worker.runtime.tensors import map_tensors, roughly_equal, sample, tensors_in


class NotCaptured(RuntimeError):
    pass


class Graphed:
    def __init__(self, model: Callable[..., Any], inputs: list[Any], other_inputs: list[Any]) -> None:
        self._inputs = inputs
        self._graph = torch.cuda.CUDAGraph()
        stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            model(*inputs)  # libraries set up a workspace for each stream, which they cannot do during a capture
        with torch.cuda.graph(self._graph, stream=stream):
            self._outputs = model(*inputs)

        # A launch on any other stream runs at once and is missing from the graph, which would then look very fast.
        device = torch.device("cuda", torch.cuda.current_device())
        devices.seed(device, 0)
        self.prepared(other_inputs)()
        replayed = [sample(tensor) for tensor in tensors_in(self._outputs).values()]
        devices.seed(device, 0)
        direct = model(*map_tensors(torch.clone, other_inputs))
        torch.cuda.synchronize()
        if not all(map(roughly_equal, map(sample, tensors_in(direct).values()), replayed)):
            raise NotCaptured("its replay gives other values; launch every kernel on the current stream")

    def prepared(self, inputs: list[Any]) -> Callable[[], None]:
        """Copy the inputs to where the graph reads them, and return the call that replays it."""
        for fixed, fresh in zip(tensors_in(self._inputs).values(), tensors_in(inputs).values(), strict=True):
            fixed.copy_(fresh)
        return self._graph.replay
