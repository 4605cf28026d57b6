"""Names an element by the allocation that holds it, since its address differs from one forward pass to the next."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch

from workbench.core.explanation import Writer
from workbench.worker.explain.write_log import WriteLog
from workbench.worker.models.operators import OperatorMode
from workbench.worker.runtime.tensors import tensors_in

_COPIERS = ("clone", "_to_copy")
_TORCH_NAMESPACES = ("aten", "prim", "prims", "inductor")


@dataclass(frozen=True)
class Slot:
    """Where an element lies in every forward pass of one model on inputs of one shape."""

    allocation: int | None  # counts the inputs and then what operators return; None for memory that outlives a pass
    offset_bytes: int  # from the allocation's start; without an allocation, the address
    size_bytes: int
    until: int | None = None  # the allocation that ends the watch, because it takes a copy of the element


@dataclass(frozen=True)
class _View:
    """A tensor's place in its allocation, without the reference that would keep it alive."""

    allocation: int | None
    offset_bytes: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    size_bytes: int

    def slot(self, index: Iterable[int], until: int | None = None) -> Slot:
        elements = sum(at * stride for at, stride in zip(index, self.strides, strict=True))
        return Slot(self.allocation, self.offset_bytes + elements * self.size_bytes, self.size_bytes, until)

    def index(self, slot: Slot) -> list[int]:
        """The inverse of `slot`, for a tensor without gaps or overlaps."""
        elements = (slot.offset_bytes - self.offset_bytes) // self.size_bytes
        return [elements // max(1, stride) % size for size, stride in zip(self.shape, self.strides, strict=True)]


def _base(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Allocations(OperatorMode):
    """Numbers the allocations of one forward pass. Given a slot, it logs what torch's operators do to that element."""

    def __init__(self, device: torch.device, log: WriteLog, watched: Slot | None) -> None:
        super().__init__()
        self._device = device
        self._log = log
        self._watched = watched
        self._count = 0
        self._numbers: dict[int, int] = {}  # by base address, which a later allocation may take over
        self._copies: dict[int, tuple[_View, _View]] = {}  # by the copy's allocation: the copy and its source
        self._held: torch.Tensor | None = None  # so that no other tensor gets the watched address

    def begin(self, inputs: Any) -> None:
        if self._watched and self._watched.allocation is None:
            self._log.start(self._watched.offset_bytes, self._watched.size_bytes)
        for tensor in self._plain_tensors(inputs):
            self._number(tensor)

    def slot(self, tensor: torch.Tensor, index: Iterable[int]) -> Slot | None:
        return self._view(tensor).slot(index) if self._plain_tensors(tensor) else None

    def copied_from(self, slot: Slot) -> Slot | None:
        """The element that this one started as a copy of."""
        if slot.allocation not in self._copies:
            return None
        copy, source = self._copies[slot.allocation]
        return source.slot(copy.index(slot), until=slot.allocation)

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator.namespace not in _TORCH_NAMESPACES and tensors_in([args, kwargs]):
            return self._call_own(operator, name, args, kwargs)
        self._log.catch_up()
        given = {_base(tensor) for tensor in self._plain_tensors([args, kwargs])}
        result = operator(*args, **kwargs)
        wrote = self._log.changed()
        for tensor in self._plain_tensors(result):
            if _base(tensor) not in given:
                wrote |= self._number(tensor) and "empty" not in name
                if name in _COPIERS and self._plain_tensors(args[0]):
                    self._copies[self._numbers[_base(tensor)]] = self._view(tensor), self._view(args[0])
        if wrote:
            self._log.add([Writer("operator", name, *self._log.python_line())])
        return result

    def _call_own(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """An operator that the candidate has registered: go on watching inside it."""
        backend = torch._C.DispatchKey.CUDA if self._device.type == "cuda" else torch._C.DispatchKey.CPU
        self._log.catch_up()
        outer, self._log.function = self._log.function, name
        with self:
            result = operator.redispatch(torch._C.DispatchKeySet(backend), *args, **kwargs)
        self._log.catch_up()
        self._log.function = outer
        return result

    def _plain_tensors(self, value: Any) -> list[torch.Tensor]:
        return [
            tensor
            for tensor in tensors_in(value).values()
            if type(tensor) in (torch.Tensor, torch.nn.Parameter)
            and tensor.layout == torch.strided
            and tensor.device == self._device
            and tensor.numel()
        ]

    def _number(self, tensor: torch.Tensor) -> bool:
        """True if this is the allocation of the watched element."""
        number, self._count = self._count, self._count + 1
        self._numbers[_base(tensor)] = number
        if self._watched is None:
            return False
        if number == self._watched.until:
            self._log.stop()
        end = self._watched.offset_bytes + self._watched.size_bytes
        if number != self._watched.allocation or end > tensor.untyped_storage().nbytes():
            return False
        self._held = tensor
        self._log.start(_base(tensor) + self._watched.offset_bytes, self._watched.size_bytes)
        return True

    def _view(self, tensor: torch.Tensor) -> _View:
        allocation = self._numbers.get(_base(tensor))
        offset_bytes = tensor.data_ptr() - (0 if allocation is None else _base(tensor))
        return _View(allocation, offset_bytes, tuple(tensor.shape), tensor.stride(), tensor.element_size())
