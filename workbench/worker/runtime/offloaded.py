"""Tensors that wait in host memory, and come to their device a piece at a time."""

from typing import Any, TypeVar, cast

import torch
from torch.utils import _pytree as pytree

from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import OutOfMemory
from workbench.worker.runtime.tensors import bits, cloned, map_tensors

T = TypeVar("T")

HOST_SHARE = 0.6  # of the host's free memory, that one tensor may take


class Offloaded(torch.Tensor):
    """Acts as a tensor on its device. A view costs nothing, and any other operator first copies its operands there.

    So code that works box by box, as all comparisons do, never has more than a box of it on the device.
    """

    host: torch.Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, host: torch.Tensor, device: torch.device) -> "Offloaded":
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, host.shape, host.stride(), host.storage_offset(), dtype=host.dtype, device=device
        )
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        kwargs, name, first = kwargs or {}, func.overloadpacket.__name__, args[0]
        if isinstance(first, Offloaded):
            if func.is_view:
                return map_tensors(lambda view: Offloaded(view, first.device), func(first.host, *args[1:], **kwargs))
            if name.startswith("new_") or name.endswith("_like"):
                return func(first.host, *args[1:], **kwargs | {"device": kwargs.get("device") or first.device})
            if name == "index":  # a few elements from all over it
                return func(*map_tensors(_on_host, args)).to(first.device)
        result = func(*_copied_to_device(args), **_copied_to_device(kwargs))
        if func._schema.is_mutable and isinstance(written := kwargs.get("out", first), Offloaded):
            written.host.copy_(result)
            return written
        return result


def offloaded(value: T) -> T:
    """Nested values with their dense tensors copied to host memory."""

    def offload(tensor: torch.Tensor) -> torch.Tensor:
        if isinstance(tensor, Offloaded):
            return tensor
        if tensor.layout != torch.strided or tensor.is_quantized:
            return cloned(tensor)
        copy = empty_offloaded(tensor, tensor.dtype)
        bits(copy.host).copy_(bits(tensor.detach()))
        return copy.requires_grad_(tensor.requires_grad)

    return cast(T, map_tensors(offload, value))


def on_device(value: T) -> T:
    """Undoes `offloaded`."""

    def load(tensor: Offloaded) -> torch.Tensor:
        return tensor.host.to(tensor.device).requires_grad_(tensor.requires_grad)

    return cast(T, pytree.tree_map_only(Offloaded, load, value))


def empty_offloaded(like: torch.Tensor, dtype: torch.dtype) -> Offloaded:
    """Linux would grant any size, and end the process when it is filled."""
    if like.numel() * dtype.itemsize > HOST_SHARE * devices.free_bytes(devices.CPU):
        raise OutOfMemory("the check's share of host memory")
    host = torch.empty_like(like, dtype=dtype, device=devices.CPU)
    bits(host).zero_()  # all the cores map its pages, which a copy from a GPU would do one by one
    return Offloaded(host, like.device)


def _copied_to_device(value: Any) -> Any:
    return pytree.tree_map_only(Offloaded, lambda tensor: tensor.host.to(tensor.device), value)


def _on_host(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.host if isinstance(tensor, Offloaded) else tensor.cpu()
