"""Notices calls into compiled code that pass no extension module: through torch.ops, torch.classes, ctypes or Numba."""

import ctypes
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

import torch

from workbench.worker.languages.gpu_launches import library_at

# Read before any candidate has run.
_TORCH_NAMESPACES = frozenset(name.partition("::")[0] for name in torch._C._dispatch_get_all_op_names())
# In the dispatcher's dump, a kernel that was registered from C++. One from Python names a .py file or /dev/null.
_COMPILED_KERNEL = re.compile(
    r"^(?!debug:|Meta:)\S+: registered at .*\.(?:cu|cuh|cc|cpp|cxx|h|hpp):\d+ ::", re.MULTILINE
)
# These set a launch up or make one, and compute nothing themselves. A launch is for `gpu_launches` to see.
_RUNTIME_LIBRARY = re.compile(
    r"(lib(c|dl|cuda|cudart|cupti|nvrtc|nvJitLink|nvidia-ml|c10\w*|torch\w*)|_ctypes)\b|.*python"
)
_NUMBA_CALLABLES = (
    ("numba.core.dispatcher", "Dispatcher"),
    ("numba.np.ufunc.dufunc", "DUFunc"),
    ("numba.np.ufunc.gufunc", "GUFunc"),
)


@contextmanager
def watching_calls(on_custom_call: Callable[[], None]) -> Iterator[None]:
    """Calls of such code are slower inside, and as they were afterwards."""

    def noting(owner: type, is_custom: Callable[[Any], bool]) -> Any:
        original = owner.__call__

        def call(callee: Any, /, *args: Any, **kwargs: Any) -> Any:
            if is_custom(callee):
                on_custom_call()
            return original(callee, *args, **kwargs)

        return mock.patch.object(owner, "__call__", call)

    watched: list[tuple[type, Callable[[Any], bool]]] = [
        (torch._ops.OpOverloadPacket, _has_compiled_overload),
        (torch._ops.OpOverload, _is_compiled),
        (torch._C.ScriptMethod, lambda method: ".torch.classes." in str(method.schema)),
        # ctypes makes a class for each library and each prototype, and only those can be changed.
        *((kind, _is_custom_function) for kind in ctypes._CFuncPtr.__subclasses__()),  # type: ignore[attr-defined]
        *((getattr(sys.modules[m], name), lambda _: True) for m, name in _NUMBA_CALLABLES if m in sys.modules),
    ]
    with ExitStack() as patches:
        for owner, is_custom in watched:
            patches.enter_context(noting(owner, is_custom))
        open_library = ctypes.CDLL.__init__

        def open_and_watch(library: ctypes.CDLL, *args: Any, **kwargs: Any) -> None:
            open_library(library, *args, **kwargs)
            patches.enter_context(noting(library._FuncPtr, _is_custom_function))

        patches.enter_context(mock.patch.object(ctypes.CDLL, "__init__", open_and_watch))
        yield


def _has_compiled_overload(packet: torch._ops.OpOverloadPacket) -> bool:
    return any(_is_compiled(getattr(packet, name)) for name in packet.overloads())


def _is_compiled(operator: torch._ops.OpOverload) -> bool:
    """Whether it is not torch's, and is written in C++. One in Python is only as custom as what it calls."""
    if operator.namespace in _TORCH_NAMESPACES:
        return False
    return _COMPILED_KERNEL.search(torch._C._dispatch_dump(operator.name())) is not None


def _is_custom_function(function: Any) -> bool:
    if getattr(function, "__name__", None) == "dladdr":  # which `library_at` calls
        return False
    address = ctypes.c_void_p.from_buffer(function).value  # `ctypes.cast` is itself a foreign function
    return not _RUNTIME_LIBRARY.match(library_at(address))
