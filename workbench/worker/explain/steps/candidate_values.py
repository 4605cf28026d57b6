"""Collects a candidate's intermediate values: what it allocates, as it is after each launch and each Python line."""

import sys
from collections import deque
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import replace
from types import FrameType
from typing import Any

import torch

from workbench.parsers.mangled_names import short_name
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.explain.steps.reference_steps import is_real
from workbench.worker.explain.substitutes import KernelLaunch, Launches
from workbench.worker.models.operators import OperatorMode
from workbench.worker.models.outputs import Outputs
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.tensors import identical, tensors_in

WATCHED_AT_ONCE = 16  # the newest allocations, which a kernel may still write to
MOST_VALUES = 256
MEMORY_SHARE = 0.2  # of what is free


class _Collector(OperatorMode):
    """Copies each tensor of a wanted size when it changes. It looks after every launch and every line."""

    def __init__(self, sizes: Collection[int], device: torch.device, path: str) -> None:
        super().__init__()
        self._sizes = sizes
        self._device = device
        self._path = path
        self._room_bytes = MEMORY_SHARE * devices.free_bytes(device)
        self._watched: deque[list[Any]] = deque(maxlen=WATCHED_AT_ONCE)  # a tensor, and its last copy
        self._kernel: str | None = None  # the one that has just been launched
        self.values: list[torch.Tensor] = []
        self.kernels: dict[int, str] = {}  # by a value's id, the kernel that left it

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator._schema.is_mutable:
            self.look()
        result = operator(*args, **kwargs)
        for tensor in tensors_in(result).values() if not operator.is_view and not operator._schema.is_mutable else ():
            if is_real(tensor) and tensor.numel() in self._sizes and tensor.device == self._device:
                if len(self._watched) == WATCHED_AT_ONCE:
                    self.look()
                self._watched.append([tensor, None if "empty" in name else self._copy(tensor)])
        return result

    def on_line(self, frame: FrameType, event: str, argument: Any) -> Any:
        if frame.f_code.co_filename != self._path:
            return None
        if event in ("line", "return"):
            self._look_in_passing()
        return self.on_line

    def before(self, launch: KernelLaunch) -> None:
        self._look_in_passing()
        self._kernel = short_name(launch.symbol)

    def after(self) -> None:
        self._look_in_passing()
        self._kernel = None

    def _look_in_passing(self) -> None:
        """In the middle of the candidate's code, where an error of CUDA's is left for that code to meet."""
        with suppress(RuntimeError), torch._C._DisableTorchDispatch():
            self.look()

    def look(self) -> None:
        devices.synchronize(self._device)
        for entry in self._watched if len(self.values) < MOST_VALUES else ():
            tensor, last = entry
            if last is None or not identical(tensor, last):
                entry[1] = self._copy(tensor)

    def _copy(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if tensor.nbytes > self._room_bytes or len(self.values) >= MOST_VALUES:
            return None
        self._room_bytes -= tensor.nbytes
        self.values.append(tensor.detach().clone())
        if self._kernel:
            self.kernels[id(self.values[-1])] = self._kernel
        return self.values[-1]


def collect(
    model: CandidateModel, inputs: list[Any], seed: int, sizes: Collection[int]
) -> tuple[Outputs, list[torch.Tensor], dict[int, str]]:
    """Run the candidate.

    Returns its outputs, its floating-point values that have one of these element counts, and by each value's id the
    kernel that left it, where that was seen.
    """
    collector = _Collector(sizes, model.candidate.device, str(model.candidate.path))
    forward, launches = model.forward, Launches(model.candidate, lambda event: None)
    on_gpu = model.candidate.device.type == "cuda"

    def watched(*given: Any) -> Any:
        tracer = sys.gettrace()
        sys.settrace(collector.on_line)
        try:
            with launches.watched_by(collector) if on_gpu else nullcontext(), collector:
                return forward.model(*given)
        finally:
            sys.settrace(tracer)

    model.forward = replace(forward, model=watched)
    try:
        outputs, _ = model.run(inputs, seed)
    finally:
        model.forward = forward
    collector.look()
    return outputs, collector.values, collector.kernels
