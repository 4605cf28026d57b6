"""Watches the calls that a candidate makes into the C++ and CUDA extensions that it built."""

import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

import torch

from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import LaunchError, NeedsGpu


class ExtensionCalls:
    """Notes the calls, and reports a refused launch on the line that made it.

    An extension is never unloaded, and keeps this object alive. So it holds no tensor and no model.
    """

    def __init__(self, device: torch.device) -> None:
        self._on_gpu = device.type == "cuda"
        self.called = False  # a function or a method of an extension
        self.operator_called = False
        self._traced_lines: dict[str, int] | None = None
        self._launch_error: LaunchError | None = None
        self.cuda_libraries: list[Path] = []

    @property
    def seen(self) -> bool:
        return self.called or self.operator_called

    def watch(self, module: ModuleType | str, cuda: bool) -> None:
        """Wrap the functions of an extension that has just been loaded. One that is no Python module is its path."""
        if isinstance(module, str):
            self.cuda_libraries += [Path(module)] if cuda else []
            return
        if cuda and module.__file__:
            self.cuda_libraries.append(Path(module.__file__))
        self._wrap_members(module, cuda)

    def _wrap_members(self, owner: ModuleType | type, cuda: bool) -> None:
        """Functions and methods, also those of the submodules and classes that `owner` defines."""
        for name, member in list(vars(owner).items()):
            if isinstance(member, BuiltinFunctionType):
                setattr(owner, name, self._wrapped(member, cuda))
            elif _is_defined_as(member, name):
                self._wrap_members(member, cuda)
            elif isinstance(member, staticmethod) and isinstance(member.__func__, BuiltinFunctionType):
                setattr(owner, name, staticmethod(self._wrapped(member.__func__, cuda)))
            elif type(member).__name__ == "instancemethod" and (name == "__call__" or not name.startswith("_")):
                setattr(owner, name, self._wrapped(member.__func__, cuda))

    def note_operator_call(self) -> None:
        """Calls through `torch.ops` pass no wrapper, so whoever sees one reports it."""
        self.operator_called = True

    @contextmanager
    def tracing(self) -> Iterator[dict[str, int]]:
        """On a CPU, show each call in the profiler. Yields the line that called each function."""
        self._traced_lines = {}
        try:
            yield self._traced_lines
        finally:
            self._traced_lines = None

    @contextmanager
    def raising_launch_errors(self) -> Iterator[None]:
        """A refused launch is raised at the end even if the candidate caught it."""
        self._launch_error = None  # one from outside this block, as in a failed graph capture, is not its fault
        try:
            yield
            if self._launch_error:
                raise self._launch_error
        finally:
            self._launch_error = None  # its traceback holds the candidate's tensors

    def _wrapped(self, function: BuiltinFunctionType, cuda: bool) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if cuda and not self._on_gpu:
                raise NeedsGpu
            self.called = True
            if self._traced_lines is not None and not self._on_gpu:
                self._traced_lines[function.__name__] = sys._getframe(1).f_lineno
                with torch.profiler.record_function(function.__name__):
                    return function(*args, **kwargs)
            result = function(*args, **kwargs)
            if self._on_gpu:
                try:
                    devices.raise_pending_error()
                except LaunchError as error:
                    self._launch_error = error
                    raise
            return result

        return call


def _is_defined_as(member: object, name: str) -> bool:
    """Whether it is a pybind11 class or submodule of that name, and not a module that the extension imported."""
    if isinstance(member, ModuleType):
        return member.__name__.endswith(f".{name}") and member.__spec__ is None
    return type(member).__name__ == "pybind11_type" and getattr(member, "__name__", None) == name
