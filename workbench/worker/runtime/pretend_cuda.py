"""Lets host code that was written for a GPU run on the CPU, so that it reaches its kernel launches.

Tensors stay on the CPU but say that they are on cuda:0, and torch.cuda describes a typical card. Whatever else
reaches for CUDA fails as it does on any machine without a GPU.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from types import MethodWrapperType, ModuleType, SimpleNamespace
from typing import Any, Self

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _device
from torch.utils.weak import WeakIdKeyDictionary

from workbench.worker.runtime.cards import card_for
from workbench.worker.runtime.faults import NeedsGpu

_PROPERTIES: dict[object, object] = {
    torch.Tensor.is_cuda: True,
    torch.Tensor.is_cpu: False,
    torch.Tensor.device: torch.device("cuda", 0),
}
_UNCHANGED_BY = (torch.Tensor.cuda, torch.Tensor.pin_memory, torch.Tensor.record_stream)
_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.arange)
_MOVES = (torch.Tensor.cuda, torch.Tensor.pin_memory, torch.Tensor.to, torch.Tensor.type, torch.Tensor.type_as)
_left_on_host = WeakIdKeyDictionary()


def is_left_on_host(value: object) -> bool:
    """Whether the host code made this tensor without a device and has not moved it, so that no GPU could read it."""
    return isinstance(value, torch.Tensor) and value in _left_on_host


def _names_cuda(value: Any) -> bool:
    return isinstance(value, torch.device | str) and re.fullmatch(r"cuda(:\d+)?", str(value)) is not None


def _on_cpu(value: Any) -> Any:
    return torch.device("cpu") if _names_cuda(value) else value


def _asked_from(folder: Path) -> bool:
    """Whether the code that reads the caller's attribute is in this folder. Libraries and the check get the truth."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_name == "__torch_function__":  # another mode passes the question on
        frame = frame.f_back
    return frame.f_code.co_filename.startswith(str(folder))


class _CpuAsCuda(TorchFunctionMode):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = dict(kwargs or {})
        if isinstance(func, MethodWrapperType) and func.__self__ in _PROPERTIES and _asked_from(self._folder):
            return func(*args) if is_left_on_host(args[0]) else _PROPERTIES[func.__self__]
        if func in _MOVES:
            _left_on_host.pop(args[0], None)
        placed = "device" in kwargs or "out" in kwargs or kwargs.get("pin_memory") or _device.CURRENT_DEVICE
        if func in _FACTORIES and not placed and _asked_from(self._folder):
            _left_on_host[made := func(*args, **kwargs)] = True
            return made
        if func in _UNCHANGED_BY:
            return args[0]
        if func is torch.Tensor.get_device:
            return 0
        if func is torch.device:
            return func(*args, **kwargs)
        if "device" in kwargs:
            kwargs["device"] = "cpu" if isinstance(kwargs["device"], int) else _on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return func(*map(_on_cpu, args), **kwargs)


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


class _Partial(SimpleNamespace):
    """What it lacks is no mistake of the candidate's."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else NeedsGpu()


class _Inert(_Partial):
    """A stream, an event, a graph or a device guard. The CPU does each piece of work as it is asked for."""

    cuda_stream = 0
    __init__ = __exit__ = synchronize = wait = wait_stream = wait_event = record = _nothing
    replay = reset = pool = capture_begin = capture_end = _nothing

    def __enter__(self) -> Self:
        return self

    def record_event(self, event: object = None) -> Self:
        return self

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: object) -> float:
        return 1.0


def _cuda_module(arch: str) -> dict[str, Any]:
    major, minor = divmod(int(re.sub(r"\D", "", arch)), 10)
    properties = _Partial(major=major, minor=minor, warp_size=32, total_memory=80 << 30, L2_cache_size=50 << 20)
    if card := card_for(arch):
        vars(properties).update(
            name=card.name,
            multi_processor_count=card.multiprocessors,
            max_threads_per_multi_processor=card.threads,
            regs_per_multiprocessor=card.registers,
            shared_memory_per_block_optin=card.shared_bytes,
        )
    return {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "is_bf16_supported": lambda *args, **kwargs: True,
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": lambda device=None: properties,
        "get_device_capability": lambda device=None: (major, minor),
        "get_device_name": lambda device=None: properties.name,
        **dict.fromkeys(("synchronize", "set_device", "empty_cache", "graph_pool_handle"), _nothing),
        **dict.fromkeys(("Stream", "Event", "current_stream", "default_stream", "stream", "device"), _Inert),
    }


@contextmanager
def _seen_from(folder: Path, module: ModuleType, **replacements: Any) -> Iterator[None]:
    """Only code in this folder sees the replacements. A library that is imported meanwhile would keep them for good."""

    def attribute(name: str) -> property:
        def read(module: ModuleType) -> Any:
            return replacements[name] if _asked_from(folder) else vars(module)[name]

        return property(read, lambda module, value: vars(module).update({name: value}))

    plain = type(module)
    module.__class__ = type(plain.__name__, (plain,), {name: attribute(name) for name in replacements})
    try:
        yield
    finally:
        module.__class__ = plain


@contextmanager
def pretending(folder: Path, arch: str, refuse: Callable[[str], Exception] | None) -> Iterator[None]:
    """A CUDA graph would replay nothing. Where results matter, `refuse` gives the exception to raise for one."""

    class Graph(_Inert):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            if refuse:
                raise refuse("the host code replays a CUDA graph")

    with _seen_from(folder, torch.cuda, **_cuda_module(arch), CUDAGraph=Graph, graph=_Inert), _CpuAsCuda(folder):
        try:
            yield
        finally:
            _left_on_host.clear()  # the workbench moves what a model's constructor made


def eager_compile(folder: Path) -> AbstractContextManager[None]:
    """torch.compile returns what it is given, so that Python makes the launches, where they can be seen."""

    def compile_nothing(model: Any = None, **options: Any) -> Any:
        return compile_nothing if model is None else model

    return _seen_from(folder, torch, compile=compile_nothing)


class _CudaAs(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        def placed(value: Any) -> Any:
            return self._device if _names_cuda(value) else value

        if func is torch.Tensor.cuda:
            return args[0].to(self._device)
        return func(*map(placed, args), **{name: placed(value) for name, value in (kwargs or {}).items()})


def cuda_means(device: torch.device, folder: Path) -> AbstractContextManager[None]:
    """For a reference in this folder that names "cuda" for its tensors and generators, to run on another device."""
    return nullcontext() if device.type == "cuda" else _cuda_elsewhere(device, folder)


@contextmanager
def _cuda_elsewhere(device: torch.device, folder: Path) -> Iterator[None]:
    with (
        _seen_from(folder, torch, Generator=lambda device=None: torch._C.Generator()),
        _seen_from(folder, torch.cuda, synchronize=_nothing, empty_cache=_nothing),
        _CudaAs(device),
    ):
        yield
