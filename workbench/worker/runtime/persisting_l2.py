"""The part of the L2 cache that a candidate can set aside. Lines that persist there survive any ordinary flush."""

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from workbench.worker.runtime.device import cuda_runtime

_SET_ASIDE_LIMIT = 6  # cudaLimitPersistingL2CacheSize
_ACCESS_POLICY_WINDOW = 1  # cudaStreamAttributeAccessPolicyWindow
_StreamAttribute = ctypes.c_size_t * 8  # for a window, its address and then its length


@contextmanager
def kept_settings(device: torch.device) -> Iterator[None]:
    """Afterwards the cache is set up as a new process has it."""
    if device.type != "cuda":
        yield
        return
    usual_bytes = _usual_set_aside_bytes(device)
    try:
        yield
    finally:
        if _is_in_use(device):
            runtime = cuda_runtime()
            runtime.cudaStreamSetAttribute(_stream(), _ACCESS_POLICY_WINDOW, _StreamAttribute())
            runtime.cudaCtxResetPersistingL2Cache()
            runtime.cudaDeviceSetLimit(_SET_ASIDE_LIMIT, ctypes.c_size_t(usual_bytes))


def release_lines(device: torch.device) -> None:
    """Make every persisting line an ordinary one.

    That has to wait for the GPU, which keeps launches from running ahead, so it is done only where it is needed.
    """
    if _is_in_use(device):
        torch.cuda.synchronize(device)
        cuda_runtime().cudaCtxResetPersistingL2Cache()


def _is_in_use(device: torch.device) -> bool:
    window = _StreamAttribute()
    cuda_runtime().cudaStreamGetAttribute(_stream(), _ACCESS_POLICY_WINDOW, window)
    return window[1] > 0 or _set_aside_bytes() != _usual_set_aside_bytes(device)


@functools.cache
def _usual_set_aside_bytes(device: torch.device) -> int:
    """First asked before any candidate has run on the device."""
    return _set_aside_bytes()


def _set_aside_bytes() -> int:
    size = ctypes.c_size_t()
    if cuda_runtime().cudaDeviceGetLimit(ctypes.byref(size), _SET_ASIDE_LIMIT):
        cuda_runtime().cudaGetLastError()  # GPUs before Ampere have no such limit, which is not the candidate's error
    return size.value


def _stream() -> ctypes.c_void_p:
    return ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
