"""The few calls of CUDA's driver that torch does not offer. They act on the context that torch has made current."""

import ctypes
import functools
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from workbench.worker.runtime import device as devices


class DriverError(RuntimeError):
    """A call of the driver failed."""


class Attribute(IntEnum):
    """Members of CUfunction_attribute."""

    MAX_THREADS = 0
    STATIC_SHARED_BYTES = 1
    REGISTERS = 4
    MAX_DYNAMIC_SHARED_BYTES = 8
    NON_PORTABLE_CLUSTERS = 14


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if not hasattr(_driver(), name):
        raise DriverError(f"this driver has no {name}")
    if code := getattr(_driver(), name)(*arguments):
        text = c_char_p()
        _driver().cuGetErrorString(code, byref(text))
        raise DriverError(f"{name} failed: {(text.value or b'unknown error').decode()}")


def _handle(name: str, *arguments: Any) -> int:
    """For the calls that return a handle through their first argument."""
    handle = c_void_p()
    _call(name, byref(handle), *arguments)
    return handle.value or 0


def synchronize() -> None:
    _call("cuCtxSynchronize")


def read(address: int, size: int) -> bytes:
    """Device memory, once all work has ended."""
    synchronize()
    data = ctypes.create_string_buffer(size)
    _call("cuMemcpyDtoH_v2", data, c_uint64(address), c_size_t(size))
    return data.raw


def write(address: int, data: bytes) -> None:
    _call("cuMemcpyHtoD_v2", c_uint64(address), data, c_size_t(len(data)))
    synchronize()


def load_library(image: bytes) -> int:
    """`image` is a cubin, or PTX for the driver to compile."""
    return _handle("cuLibraryLoadData", image, None, None, 0, None, None, 0)


def unload_library(library: int) -> None:
    _call("cuLibraryUnload", c_void_p(library))


def kernel_of(library: int, symbol: str) -> int:
    return _handle("cuLibraryGetKernel", c_void_p(library), symbol.encode())


def function_of(kernel: int) -> int:
    """A kernel belongs to no context. Its function is its instance in the current one."""
    return _handle("cuKernelGetFunction", c_void_p(kernel))


def function_launched_by(launched: int, is_handle: bool) -> int:
    """`launched` is what the runtime's launch functions take: a kernel's host stub, or its handle."""
    if is_handle:
        return function_of(launched)
    kernel = c_void_p()
    if devices.cuda_runtime().cudaGetKernel(byref(kernel), c_void_p(launched)):
        devices.cuda_runtime().cudaGetLastError()
        raise DriverError("the runtime does not know this kernel")
    return function_of(kernel.value or 0)


def symbol_of(function: int) -> str:
    return ctypes.string_at(_handle("cuFuncGetName", c_void_p(function))).decode()


def attribute(function: int, which: Attribute) -> int:
    value = c_int()
    _call("cuFuncGetAttribute", byref(value), int(which), c_void_p(function))
    return value.value


def set_attribute(function: int, which: Attribute, value: int) -> None:
    _call("cuFuncSetAttribute", c_void_p(function), int(which), value)


def variable(function: int, symbol: str) -> tuple[int, int]:
    """The address and size of a device variable in the function's module."""
    address, size = c_uint64(), c_size_t()
    module = c_void_p(_handle("cuFuncGetModule", c_void_p(function)))
    _call("cuModuleGetGlobal_v2", byref(address), byref(size), module, symbol.encode())
    return address.value, size.value
