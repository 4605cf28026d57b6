"""Which of its kernels a library uses: watched by native/kernel_usage.cpp, and remembered for the next build."""

import ctypes
import functools
import itertools
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from workbench.compiler.base import cache, hints
from workbench.compiler.base.context import NATIVE_DIR
from workbench.compiler.base.recipe import Recipe
from workbench.parsers.elf import Elf

WATCHER = NATIVE_DIR / "kernel_usage.cpp"
_MAY_TAKE_A_KERNEL = re.compile(r"cuda\w*(Launch|Func|Kernel|Occupancy|AddNode|NodeSetParams)\w*")
_TAKES_NONE = re.compile(r"cuda(GraphLaunch|LaunchHostFunc|GraphKernelNodeGetParams)(_ptsz)?")
_NVIDIA_LINK_FLAG = re.compile(r"-L.*|-Wl,-rpath.*|-l(cuda|cudart|cublas|cublasLt|cudnn|cufft|curand|cusparse)")


class _Row(ctypes.Structure):
    _fields_ = (
        ("host", ctypes.c_void_p),
        ("name", ctypes.c_char_p),
        ("is_left_out", ctypes.c_int),
        ("is_used", ctypes.c_int),
        ("shared_bytes", ctypes.c_long),
    )


class Usage(NamedTuple):
    """What a loaded library has done so far. Kernels go by the linker names of their host stubs."""

    host_key: str  # names its host code, which decides what is launched
    kernels: set[str]
    used: set[str]
    shared_bytes: list[tuple[str, int]]  # the dynamic shared memory that was asked for kernels that are left out


@functools.cache
def watched_functions() -> list[str]:
    return re.findall(r"(?:^WATCH\w*\(|__wrap_)(cuda\w+)", WATCHER.read_text(), re.MULTILINE)


def is_unwatched(function: str) -> bool:
    """Whether a function of the CUDA runtime could be given a kernel unnoticed."""
    is_known = function in watched_functions() or _TAKES_NONE.fullmatch(function)
    return not is_known and _MAY_TAKE_A_KERNEL.fullmatch(function) is not None


def can_be_watched(recipe: Recipe, objects: Iterable[Path]) -> bool:
    """Whether every use of a kernel would be seen. A library in `build_directory` is there for others to load."""
    link_flags = (flag for flags in recipe.ldflags for flag in flags.split())
    if recipe.build_directory or not all(map(_NVIDIA_LINK_FLAG.fullmatch, link_flags)):
        return False
    return not any(is_unwatched(name) for path in objects for name in Elf(path.read_bytes()).imports())


def read(library: Path) -> Usage | None:
    """None if the library, which is loaded, is not watched."""
    loaded = ctypes.CDLL(str(library))
    try:
        table = ctypes.pointer(_Row.in_dll(loaded, "workbench_kernels"))
    except ValueError:
        return None
    rows = list(itertools.takewhile(lambda row: row.host, (table[at] for at in itertools.count())))
    return Usage(
        (ctypes.c_char_p.in_dll(loaded, "workbench_host_key").value or b"").decode(),
        {row.name.decode() for row in rows},
        {row.name.decode() for row in rows if row.is_used},
        [(row.name.decode(), row.shared_bytes) for row in rows if row.shared_bytes],
    )


def recall(lease: cache.Lease, purpose: str, host_key: str) -> set[str]:
    """The kernels that this host code has used in earlier runs for the same `purpose`."""
    return hints.recall(lease, cache.key("usage", purpose, host_key))


def remember(lease: cache.Lease, purpose: str, host_key: str, used: Collection[str]) -> None:
    hints.add(lease, cache.key("usage", purpose, host_key), used)
