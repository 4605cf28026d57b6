"""Finds what a job has left in the process that cannot be undone, so that its worker is replaced.

It looks at the process itself. The text of the job's files only helps to tell who added a name to a module.
"""

import ctypes
import functools
import operator
import os
import re
import resource
import signal
import sys
import threading
import types
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from workbench.paths import cache_dir
from workbench.worker.runtime.user_code import is_users, namespace_of

_LIBRARY = re.compile(r"^\S+ ..x. \S+ \S+ \d+ +(/.*)$", re.MULTILINE)
# What the system's package manager and CUDA's installer own. /usr/local/lib is where users put their own builds.
_SYSTEM_FOLDERS = ("/usr/lib", "/lib/", "/lib64/", "/usr/local/cuda", "/usr/local/nvidia", "/opt/nvidia", "/opt/cuda")
_NVIDIA_LIBRARY = re.compile(r"/lib(cuda|nvidia-|nvrtc|nvJitLink|nvperf|cupti|cublas|cudnn)[^/]*\.so\.\d[^/]*$")
_LIMITS = [value for name, value in vars(resource).items() if name.startswith("RLIMIT_") and name != "RLIMIT_STACK"]
# `a.NAME = `, `setattr(a, "NAME"` and `a.__dict__["NAME"`
_SETS_ATTRIBUTE = re.compile(r"""(?:(?<!self)\.(?=\w+ *=[^=])|(?:setattr\([\w.]+, *|__dict__\[)["'])(\w+)""")
_TORCH_GRAIN = 32768  # the fewest elements that torch gives to one thread


def _libraries() -> set[str]:
    return {path.removesuffix(" (deleted)") for path in _LIBRARY.findall(Path("/proc/self/maps").read_text("latin-1"))}


def _is_users_library(path: str) -> bool:
    owned = (*_SYSTEM_FOLDERS, f"{sys.base_prefix}/lib/", f"{sys.prefix}/lib/", "/memfd:", "/dev/")
    is_system = path.startswith(owned) and not path.startswith("/usr/local/lib/")
    return is_users(path) and not is_system and not _NVIDIA_LIBRARY.search(path)


def _process_state() -> dict[str, Any]:
    """State that a job has no ordinary reason to change, and that is not worth putting back piece by piece."""
    return {
        "a signal handler": [signal.getsignal(number) for number in sorted(signal.valid_signals())],
        "a timer": any(signal.getitimer(signal.ITIMER_REAL)),
        "a trace function": (sys.gettrace(), sys.getprofile()),
        "a resource limit": [resource.getrlimit(limit) for limit in _LIMITS],
        "the process's priority or cores": (os.getpriority(os.PRIO_PROCESS, 0), os.sched_getaffinity(0)),
        "floating-point traps": ctypes.CDLL("libm.so.6").fegetexcept(),
        "a torch mode": (
            torch._C._len_torch_function_stack(),
            torch._C._len_torch_dispatch_stack(),
            torch.is_inference_mode_enabled(),
        ),
        "a process group": torch.distributed.is_available() and torch.distributed.is_initialized(),
    }


def _threads_compute_normally() -> bool:
    """Each of torch's threads has a floating-point mode of its own, taken from the thread that started it."""
    count = _TORCH_GRAIN * torch.get_num_threads()
    subnormals = torch.ones(count, dtype=torch.int32).view(torch.float32)
    if not (subnormals + subnormals).view(torch.int32).all():
        return False
    ones = torch.ones(count, dtype=torch.float32)
    return bool((ones + 1e-10).sub_(1e-10).eq(1).all())


def _is_users_code(value: object) -> bool:
    if type(value) is functools.partial:
        value = value.func
    if type(value) is types.MethodType:
        value = value.__func__
    return type(value) is types.FunctionType and is_users(value.__code__.co_filename)


def _is_made_by_user(value: object) -> bool:
    """One of the user's functions or modules."""
    file = namespace_of(value).get("__file__") if type(value) is types.ModuleType else None
    return is_users(file) if isinstance(file, str) else _is_users_code(value)


def _runs_users_code(frame: types.FrameType | None, past_imports: bool) -> bool:
    """Whether the user's code is on this stack. What an installed module does as it is imported is its own doing."""
    while frame and not is_users(frame.f_code.co_filename):
        if not past_imports and frame.f_code.co_name == "<module>" and not frame.f_code.co_filename.startswith("<"):
            return False
        frame = frame.f_back
    return frame is not None


def _namespaces() -> dict[str, Mapping[str, Any]]:
    """A copy of the names in each module, and in the two classes that every model uses."""
    classes = {kind.__name__: dict(vars(kind)) for kind in (torch.Tensor, torch.nn.Module)}
    return {name: namespace_of(module) for name, module in list(sys.modules.items())} | classes


class Residue:
    """Watches the jobs of one process."""

    def __init__(self) -> None:
        self.found: list[str] = []  # what the last job left, in words for the log
        self._libraries = _libraries()
        self._namespaces = _namespaces()
        self._stamps: dict[str, tuple[int, ...] | None] = {}

    @contextmanager
    def watching(self, sources: Iterable[str]) -> Iterator[None]:
        """Around a job with these files, and all that is put back after it. Afterwards, `found` lists what stayed."""
        self.found = []
        state, threads, finders = _process_state(), set(threading.enumerate()), list(sys.meta_path)
        make_library = torch._C._dispatch_library

        def noting_library(*arguments: Any, **named: Any) -> Any:
            if _runs_users_code(sys._getframe(), past_imports=False):
                self.found.append("an operator")
            return make_library(*arguments, **named)

        # Every way of registering an operator or a kernel from Python comes through this function.
        with mock.patch.object(torch._C, "_dispatch_library", noting_library):
            yield
        self.found += [name for name, value in _process_state().items() if value != state[name]]
        frames = sys._current_frames()
        started = (thread for thread in threading.enumerate() if thread not in threads)
        if any(_is_users_thread(thread, frames.get(thread.ident or 0)) for thread in started):
            self.found.append("a thread")
        if any(_is_users_code(getattr(one, "find_spec", None)) for one in sys.meta_path if one not in finders):
            self.found.append("an import hook")
        if not self.found and not _threads_compute_normally():
            self.found.append("a floating-point mode")
        self._look_at_libraries()
        self._look_at_modules({name for text in sources for name in _SETS_ATTRIBUTE.findall(text)})

    def _look_at_libraries(self) -> None:
        """A library stays loaded with its state, and the loader would hand it back after its file is rebuilt."""
        for path in _libraries() - self._libraries:
            self._libraries.add(path)
            if _is_users_library(path):
                self.found.append(f"the library {path}")
            elif not path.startswith(str(cache_dir())):
                self._stamps[path] = _stamp(path)

    def _look_at_modules(self, set_by_job: set[str]) -> None:
        """Code keeps things for later on a module, as in `torch._extension = load_inline(...)`, or patches one."""
        for name, names in _namespaces().items():
            known = self._namespaces.get(name)
            if known and len(known) == len(names) and all(map(operator.is_, known.values(), names.values())):
                continue
            file = names.get("__file__")
            if isinstance(file, str) and is_users(file):
                continue
            if known is None and isinstance(file, str) and name.partition(".")[0] != "torch" and os.path.isabs(file):
                self._stamps[file] = _stamp(file)
            self._namespaces[name] = names
            # A package also gains a name for each of its modules that is imported, or that it loads on first use.
            added = set_by_job & (names.keys() - known.keys()) if known else set()
            patched = [key for key in sorted(added) if f"{name}.{key}" not in sys.modules]
            patched += [key for key, value in names.items() if _is_made_by_user(value)]
            self.found += [f"a patch of {name}.{key}" for key in patched]

    def is_outdated(self) -> bool:
        """Whether a package or a library that an earlier job loaded has been installed anew since."""
        return any(_stamp(path) != stamp for path, stamp in self._stamps.items())


def _is_users_thread(thread: threading.Thread, frame: types.FrameType | None) -> bool:
    """One that is in the user's code now, or a timer that will be."""
    return _runs_users_code(frame, past_imports=True) or _is_users_code(getattr(thread, "function", None))


def _stamp(path: str) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_mtime_ns
    return None
