"""Output buffers: tensors that a model is given only to write its answer into.

The check never sees one as an input. The model's own call allocates it, where it is poisoned and guarded like any
other new tensor, and returns it as an output.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from workbench.worker.runtime.tensors import tensors_in

# An element that still holds each of these bytes after a run was never written.
MARKS = (0xA5, 0x3C)
_ALLOCATORS = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)


@dataclass(frozen=True)
class Buffer:
    """Stands in the inputs for a tensor that each call allocates."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    device: torch.device

    @classmethod
    def like(cls, tensor: torch.Tensor) -> "Buffer":
        return cls(tuple(tensor.shape), tensor.stride(), tensor.dtype, tensor.device)

    def allocate(self) -> torch.Tensor:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=self.device)


def allocated(value: Any, made: list[torch.Tensor]) -> Any:
    """`value` with a new tensor for each `Buffer` in it. They are added to `made`."""
    if isinstance(value, Buffer):
        made.append(value.allocate())
        return made[-1]
    if isinstance(value, dict):
        return {key: allocated(item, made) for key, item in value.items()}
    if isinstance(value, tuple | list):
        items = [allocated(item, made) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def holds_buffer(value: Any) -> bool:
    if isinstance(value, dict | tuple | list):
        return any(holds_buffer(item) for item in (value.values() if isinstance(value, dict) else value))
    return isinstance(value, Buffer)


def as_returned(buffers: list[torch.Tensor], returned: Any) -> list[torch.Tensor]:
    """A returned view of a whole buffer takes its place. An `autograd.Function` gives one, and only it has a graph."""
    views = [tensor for tensor in tensors_in(returned).values() if tensor._base is not None]
    return [next((view for view in views if _is_all_of(view, buffer)), buffer) for buffer in buffers]


def _is_all_of(view: torch.Tensor, buffer: torch.Tensor) -> bool:
    return view._base is buffer and (view.shape, view.stride()) == (buffer.shape, buffer.stride())


class MarkedAllocations(TorchFunctionMode):
    """Marks what `torch.empty` returns, which shows the tensors that `get_inputs` never filled."""

    def __init__(self, mark: int) -> None:
        super().__init__()
        self._mark = mark
        self._any = False
        self._without_values: list[tuple[torch.Tensor, int]] = []

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func in _ALLOCATORS and result.layout == torch.strided:
            self._any = True
            if result.is_meta:
                self._without_values.append((result, result._version))
            else:
                result.untyped_storage().fill_(self._mark)
        return result

    def is_unfilled(self, value: Any) -> bool:
        if not (self._any and isinstance(value, torch.Tensor) and value.layout == torch.strided and value.numel()):
            return False
        if value.is_meta:  # a tensor shares its count of writes with the detached ones that are made of it
            return any(
                value.untyped_storage() is tensor.untyped_storage() and tensor._version == version
                for tensor, version in self._without_values
            )
        first = value[(0,) * value.dim()]
        return bool(marked(first, self._mark)) and bool(marked(value, self._mark).all())


def marked(tensor: torch.Tensor, mark: int) -> torch.Tensor:
    """For each element, whether all of its bytes are the mark."""
    return (tensor.detach().reshape(-1, 1).contiguous().view(torch.uint8) == mark).all(1)
