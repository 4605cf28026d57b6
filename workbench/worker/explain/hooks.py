"""Python's side of hooks.cpp, which sees the kernel launches and the crashes of extensions."""

import ctypes
import functools
import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path

from workbench.compiler.base import cache, toolchain
from workbench.compiler.base.errors import ToolMissing
from workbench.compiler.base.tools import ToolRunner

MOST_FRAMES = 64
_SOURCE = Path(__file__).with_suffix(".cpp")


class Launch(ctypes.Structure):
    """One launch of a kernel by an extension."""

    _fields_ = (
        ("kernel", c_void_p),
        ("caller", c_void_p),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_size_t),
    )


class Hooks:
    """There is one for a process: see `loaded`."""

    def __init__(self, path: Path) -> None:
        self._library = library = ctypes.CDLL(str(path))
        library.workbench_hook_library.restype = c_size_t
        library.workbench_library_at.restype = c_char_p
        library.workbench_hook_signals()

    def hook(self, path: Path) -> int:
        """Watch the launches of a loaded extension. Returns the address at which it is loaded."""
        return int(self._library.workbench_hook_library(os.fsencode(path)))

    def library_at(self, address: int) -> Path:
        return Path(os.fsdecode(self._library.workbench_library_at(c_void_p(address))))

    def is_code(self, address: int) -> bool:
        """Whether the address is in a library, as a kernel's host stub is and a kernel's handle is not."""
        return bool(self._library.workbench_library_at(c_void_p(address)))

    def record_crashes_in(self, descriptor: int) -> None:
        """A fatal signal writes the stack's addresses to this file. -1 is no file."""
        c_int.in_dll(self._library, "workbench_stack_file").value = descriptor

    def take_refusal(self) -> tuple[Launch, list[int]] | None:
        """The last launch that failed since this was last asked, and the return addresses that led to it."""
        refused = Launch.in_dll(self._library, "workbench_refused")
        if not refused.caller:
            return None
        launch, refused.caller = Launch.from_buffer_copy(refused), None
        return launch, list(filter(None, (c_void_p * MOST_FRAMES).in_dll(self._library, "workbench_refused_stack")))

    @contextmanager
    def around_launches(self, before: Callable[[Launch], int], after: Callable[[int], None]) -> Iterator[None]:
        """`before` returns the kernel to launch, and `after` gets the launch's error code. Neither may raise."""
        callbacks = {
            "workbench_before_launch": ctypes.CFUNCTYPE(c_void_p, ctypes.POINTER(Launch))(lambda at: before(at[0])),
            "workbench_after_launch": ctypes.CFUNCTYPE(None, c_int)(after),
        }
        for name, callback in callbacks.items():
            c_void_p.in_dll(self._library, name).value = ctypes.cast(callback, c_void_p).value
        try:
            yield
        finally:
            for name in callbacks:
                c_void_p.in_dll(self._library, name).value = None


@functools.cache
def loaded() -> Hooks | None:
    """None if they cannot be built, which costs only the explanations that need them."""
    try:
        with cache.Lease() as lease, closing(ToolRunner()) as tools:

            def make(folder: Path) -> dict[str, Path | bytes]:
                built = tools.run(
                    [toolchain.cxx(), "-O1", "-shared", "-fPIC", _SOURCE, "-ldl", "-o", "hooks.so"], folder
                )
                if not built.ok:
                    raise ToolMissing(built.log)
                return {"hooks.so": folder / "hooks.so"}

            key = cache.key("hooks", toolchain.identity(False), _SOURCE.read_bytes())
            return Hooks(lease.obtain(key, make, tools.stopped) / "hooks.so")
    except (ToolMissing, OSError) as error:
        print(f"Crashes and launches in C++ will not be placed on their lines: {error}")
        return None
