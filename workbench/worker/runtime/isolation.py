"""Keeps what a candidate changes in torch away from the reference, the comparison and the clock."""

import builtins
import ctypes
import gc
import math
import operator
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.nn.modules import module as module_hooks
from torch.utils._config_module import ConfigModule

from workbench.worker.runtime.user_code import is_users

_ABSENT = object()
_LIBM = ctypes.CDLL("libm.so.6")


def _attribute(owner: Any, name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return partial(getattr, owner, name), partial(setattr, owner, name)


def _hooks(name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    return lambda: getattr(module_hooks, name).copy(), lambda hooks: setattr(module_hooks, name, hooks.copy())


def _set_default_device(device: torch.device) -> None:
    torch.set_default_device(None if device.type == "cpu" else device)


def _set_deterministic(mode: bool) -> None:
    torch._C._set_deterministic_algorithms(mode)  # the public setter imports the whole compiler


# The newer interface to TF32, which came with torch 2.9.
_PRECISION_KEYS = [
    ("generic", "all"),
    *((backend, kind) for backend in ("cuda", "mkldnn") for kind in ("all", "matmul", "conv", "rnn")),
]


def _flushes_subnormals() -> bool:
    """Loading a library that was linked with -ffast-math turns this on, as torch.set_flush_denormal does."""
    return sys.float_info.min / 2 == 0


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask


def _switch(name: str) -> tuple[Callable[[], Any], Callable[[Any], Any]]:
    """One of torch's flags. Some are read as several values, and set from as many."""
    write = getattr(torch._C, f"_set_{name}")
    return getattr(torch._C, f"_get_{name}"), lambda value: write(*value) if isinstance(value, tuple) else write(value)


_SWITCHES = (
    *("cublas_allow_fp16_reduced_precision_reduction", "cublas_allow_bf16_reduced_precision_reduction"),
    *("cublas_allow_fp16_accumulation", "math_sdp_allow_fp16_bf16_reduction", "mkldnn_enabled", "mkldnn_deterministic"),
    *("blas_preferred_backend", "linalg_preferred_backend", "deterministic_fill_uninitialized_memory"),
)

# In the order in which they are set: torch has two interfaces to TF32, and the older one writes the newer one too.
_SETTINGS: list[tuple[Callable[[], Any], Callable[[Any], Any]]] = [
    (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
    _attribute(torch.backends.cudnn, "allow_tf32"),
    *(
        (partial(torch._C._get_fp32_precision_getter, *key), partial(torch._C._set_fp32_precision_setter, *key))
        for key in _PRECISION_KEYS
        if hasattr(torch._C, "_get_fp32_precision_getter")
    ),
    *(_attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_default_device, _set_default_device),
    (torch.get_num_threads, torch.set_num_threads),
    (torch.are_deterministic_algorithms_enabled, _set_deterministic),
    (torch.is_grad_enabled, torch._C._set_grad_enabled),
    *((partial(torch.is_autocast_enabled, on), partial(torch.set_autocast_enabled, on)) for on in ("cpu", "cuda")),
    *((partial(torch.get_autocast_dtype, on), partial(torch.set_autocast_dtype, on)) for on in ("cpu", "cuda")),
    *(_switch(name) for name in _SWITCHES if hasattr(torch._C, f"_get_{name}") and hasattr(torch._C, f"_set_{name}")),
    *(
        (getattr(torch.backends.cuda, f"{name}_sdp_enabled"), getattr(torch.backends.cuda, f"enable_{name}_sdp"))
        for name in ("flash", "mem_efficient", "math", "cudnn")
    ),
    (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    *(
        _hooks(name)
        for name, value in vars(module_hooks).items()
        if name.startswith("_global_") and isinstance(value, dict)
    ),
    (_flushes_subnormals, torch.set_flush_denormal),
    (_LIBM.fegetround, _LIBM.fesetround),
]


def _read_settings() -> list[Any]:
    values = []
    for read, _ in _SETTINGS:
        try:
            values.append(read())
        except RuntimeError:  # the older interface cannot be read once the newer one disagrees with it
            values.append(_ABSENT)
    return values


def _write_settings(values: list[Any]) -> None:
    if values == _read_settings():
        return
    for (read, write), value in zip(_SETTINGS, values, strict=True):
        with suppress(RuntimeError):
            if value is _ABSENT or read() == value:
                continue
        write(value)


@contextmanager
def kept_settings() -> Iterator[None]:
    before = _read_settings()
    try:
        yield
    finally:
        _write_settings(before)


@contextmanager
def tf32(allowed: bool | None) -> Iterator[None]:
    """Allow or forbid TF32 in torch's matmuls and convolutions. None keeps torch's defaults."""
    with kept_settings():
        if allowed is not None:
            torch.backends.cuda.matmul.allow_tf32 = allowed
            torch.backends.cudnn.allow_tf32 = allowed
        yield


def _namespaces() -> list[Any]:
    layers = {base for layer in vars(torch.nn).values() if isinstance(layer, type) for base in layer.__mro__[:-1]}
    modules = [torch, torch.nn, torch.nn.functional, torch.nn.init, torch.linalg, torch.special, torch.fft, torch.cuda]
    modules += [builtins, math]
    return [*modules, time, torch.Tensor, torch.cuda.Event, torch.cuda.Stream, *layers]


def _is_torchs_own(value: Any) -> bool:
    """torch.compile wraps some of torch's functions when it is first used, and relies on them staying so."""
    file = getattr(getattr(value, "__code__", None), "co_filename", "")
    return "/torch/_dynamo/" in file or file.endswith("/torch/_compile.py")


def _is_code(value: Any) -> bool:
    """A function or a class, or the likes of a property, which is not callable itself."""
    return callable(value) or hasattr(type(value), "__get__")


def _assign(owner: Any, name: str, value: Any) -> None:
    if value is _ABSENT:
        delattr(owner, name)
    else:
        setattr(owner, name, value)


@contextmanager
def _kept_configs() -> Iterator[None]:
    """Undo what the user's code sets in the likes of `torch._inductor.config`. torch's own settings there stay."""
    write = ConfigModule.__setattr__
    earlier: dict[tuple[ConfigModule, str], Any] = {}

    def noting(config: ConfigModule, name: str, value: Any) -> None:
        caller = sys._getframe(1)
        if caller.f_code.co_name == "__setattr__" and caller.f_back:  # of a group of settings, such as `config.triton`
            caller = caller.f_back
        if is_users(caller.f_code.co_filename) and hasattr(config, name):
            earlier.setdefault((config, name), getattr(config, name))
        write(config, name, value)

    try:
        with mock.patch.object(ConfigModule, "__setattr__", noting):
            yield
    finally:
        for (config, name), value in earlier.items():
            write(config, name, value)


@contextmanager
def kept_process() -> Iterator[None]:
    """Around a whole job: undoes the settings and patches of the problem and of helper modules too."""
    mask, depth, collects = _umask(), sys.getrecursionlimit(), gc.isenabled()
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None
    try:
        with Isolation().candidate(), _kept_configs():
            yield
    finally:
        os.umask(mask)
        sys.setrecursionlimit(depth)
        (gc.enable if collects else gc.disable)()
        if torch.cuda.is_initialized():
            with suppress(RuntimeError):  # after a lasting CUDA error, which retires the worker
                torch.cuda.set_stream(stream or torch.cuda.default_stream())
                if torch.cuda.get_sync_debug_mode():
                    torch.cuda.set_sync_debug_mode(0)


class Isolation:
    """The candidate's settings and patches hold while it runs, and only then."""

    def __init__(self) -> None:
        self._namespaces = _namespaces()
        self._settings: dict[int, Any] = {}
        self._patches: list[tuple[Any, str, Any]] = []

    @property
    def patched(self) -> list[str]:
        return [f"{owner.__name__}.{name}" for owner, name, _ in self._patches]

    @contextmanager
    def candidate(self) -> Iterator[None]:
        settings = _read_settings()
        originals = [dict(vars(owner)) for owner in self._namespaces]
        _write_settings([self._settings.get(index, value) for index, value in enumerate(settings)])
        for patch in self._patches:
            _assign(*patch)
        try:
            yield
        finally:
            self._patches = [
                patch for pair in zip(self._namespaces, originals, strict=True) for patch in self._undo(*pair)
            ]
            now = _read_settings()
            self._settings |= {index: value for index, value in enumerate(now) if value != settings[index]}
            _write_settings(settings)

    @staticmethod
    def _undo(owner: Any, original: dict[str, Any]) -> Iterator[tuple[Any, str, Any]]:
        current = dict(vars(owner))
        if list(current) == list(original) and all(map(operator.is_, current.values(), original.values())):
            return  # the usual case, in a tenth of the time
        # A name that is new in a module hides nothing; one that is new in a class may hide an inherited method.
        for name in original.keys() | current.keys() if isinstance(owner, type) else original:
            before, after = original.get(name, _ABSENT), current.get(name, _ABSENT)
            if before is not after and (_is_code(before) or _is_code(after)) and not _is_torchs_own(after):
                _assign(owner, name, before)
                yield owner, name, after
