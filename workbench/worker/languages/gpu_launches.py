"""Hears from CUPTI of every kernel launch, whichever library makes it, and tells PyTorch's own from the others."""

import ctypes
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

_DRIVER_API = 1  # CUPTI's domain. The runtime's launches end in the driver's.
# cuLaunchKernel, cuLaunchCooperativeKernel and cuLaunchKernelEx, each also with per-thread default streams.
_LAUNCHES = (307, 442, 477, 478, 652, 653)
_MOST_FRAMES = 64  # enough to reach from the driver through cuDNN or cuBLAS to whoever called them

_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint32, ctypes.c_void_p)
_LIBC = ctypes.CDLL(None)


class _AddressInfo(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (
        ("file", ctypes.c_char_p),
        ("base", ctypes.c_void_p),
        ("symbol", ctypes.c_char_p),
        ("address", ctypes.c_void_p),
    )


def library_at(address: int | None) -> str:
    """The file name of the shared library that holds an address. Empty for code that was generated in memory."""
    info = _AddressInfo()
    found = _LIBC.dladdr(ctypes.c_void_p(address), ctypes.byref(info))
    return Path(info.file.decode(errors="replace")).name if found and info.file else ""


@contextmanager
def watching_launches(on_custom_launch: Callable[[], None]) -> Iterator[bool]:
    """Yields whether launches can be seen: CUPTI may be missing, or taken by a profiler."""
    try:
        cupti = ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")
    except OSError:
        yield False
        return
    cached_library_at = functools.cache(library_at)

    def heard(*_: object) -> None:
        frames = (ctypes.c_void_p * _MOST_FRAMES)()
        callers = frames[: _LIBC.backtrace(frames, _MOST_FRAMES)]
        if not any(cached_library_at(address).startswith("libtorch_cuda") for address in callers):
            on_custom_launch()

    callback, subscriber = _Callback(heard), ctypes.c_void_p()
    if cupti.cuptiSubscribe(ctypes.byref(subscriber), callback, None):
        yield False
        return
    try:
        yield not any(cupti.cuptiEnableCallback(1, subscriber, _DRIVER_API, launch) for launch in _LAUNCHES)
    finally:
        cupti.cuptiUnsubscribe(subscriber)
