"""The least time that a problem can take: its work, against ceilings that are measured on the device."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import flop_registry

from workbench.core.performance import Roofline
from workbench.core.result import TensorInfo
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.operators import OperatorMode
from workbench.worker.models.reference import Reference
from workbench.worker.runtime.isolation import tf32
from workbench.worker.timing.stopwatch import stopwatch_for

REPEATS = 5
# Sizes that are well beyond the caches, and that fill the device.
COPY_ELEMENTS = {"cuda": 1 << 28, "cpu": 1 << 25}
MATRIX_SIDE = {"cuda": 8192, "cpu": 768}


class _FlopCount(OperatorMode):
    def __init__(self) -> None:
        super().__init__()
        self.flops = 0

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        if formula := flop_registry.get(operator.overloadpacket):
            self.flops += formula(*args, **kwargs, out_val=result)
        return result


def roofline(reference: Reference, tensors: Sequence[TensorInfo], allow_tf32: bool) -> Roofline:
    count = _FlopCount()
    inputs, harness = input_sets.draw(reference.problem, reference.device, 0), reference.problem.harness
    buffers = harness.output_buffers(inputs) if harness else set()  # they count once, as the outputs
    tensors = [tensor for tensor in tensors if tensor.role != "input" or tensor.name not in buffers]
    reference.forward().run(inputs, count)
    del inputs  # the ceilings need the memory
    if plan := reference.gradients:  # the backward pass reads an upstream gradient as large as each output
        tensors = [
            *tensors,
            *(tensor for tensor in tensors if tensor.role == "output" and tensor.name in (plan.outputs or ())),
        ]
    dtypes = [getattr(torch, tensor.dtype) for tensor in tensors]
    moved_bytes = sum(math.prod(tensor.shape) * dtype.itemsize for tensor, dtype in zip(tensors, dtypes, strict=True))
    in_half = reference.device.type == "cuda" and {torch.float16, torch.bfloat16} & set(dtypes)
    peak_flops = _matmul_rate(reference.device, torch.float16 if in_half else torch.float32, allow_tf32)
    return Roofline(count.flops, max(1, moved_bytes), peak_flops, _copy_rate(reference.device))


def _best_seconds(call: Callable[[], object], device: torch.device) -> float:
    return min(stopwatch_for(device)([call] * REPEATS)) / 1e3


@functools.cache
def _copy_rate(device: torch.device) -> float:
    """Bytes read plus bytes written, a second."""
    source = torch.rand(COPY_ELEMENTS[device.type], device=device)
    target = torch.empty_like(source)
    return 2 * source.nbytes / _best_seconds(lambda: target.copy_(source), device)


@functools.cache
def _matmul_rate(device: torch.device, dtype: torch.dtype, allow_tf32: bool) -> float:
    side = MATRIX_SIDE[device.type]
    left, right = torch.randn(2, side, side, device=device, dtype=dtype)
    with tf32(allow_tf32):
        return 2 * side**3 / _best_seconds(lambda: left @ right.T, device)
