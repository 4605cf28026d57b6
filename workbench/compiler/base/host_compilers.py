"""Chooses the C++ compiler, and the one that nvcc calls. Each nvcc refuses a g++ that came out after it."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from workbench.compiler.base.errors import ToolMissing
from workbench.compiler.base.toolkits import Toolkit

REMEDY = "Install g++ (Debian and Ubuntu: sudo apt install g++)"
# These only cache or forward a compiler's work. The workbench has its own cache, and needs the compiler itself.
_LAUNCHERS = ("ccache", "sccache", "distcc", "icecc")
_OLDEST_GCC = 9


def _named_by(variable: str) -> Path | None:
    """The compiler in a variable such as CXX="ccache g++"; None if it is not set."""
    value = os.environ.get(variable, "").strip()
    if not value:
        return None
    words = [value] if shutil.which(value) else [word for word in value.split() if Path(word).name not in _LAUNCHERS]
    if len(words) != 1:
        raise ToolMissing(f"{variable}={value} must name one compiler. Put flags in the build's extra_cflags.")
    if (found := shutil.which(words[0])) is None:
        raise ToolMissing(f"The compiler {words[0]}, which {variable} names, was not found. {REMEDY}.")
    return Path(found)


@functools.cache
def gcc_version(compiler: Path) -> int | None:
    """Its major version; None if it is not GCC."""
    if "clang" in compiler.resolve().name:
        return None
    try:
        printed = subprocess.run([compiler, "-dumpversion"], capture_output=True, timeout=20).stdout
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.match(rb"\d+", printed)
    return int(found[0]) if found else None


@functools.cache
def _newest_gcc(toolkit: Toolkit) -> int | None:
    return toolkit.newest_gcc()


def is_too_new(compiler: Path, toolkit: Toolkit | None) -> bool:
    limit = _newest_gcc(toolkit) if toolkit else None
    return limit is not None and (gcc_version(compiler) or 0) > limit


def _alternatives(toolkit: Toolkit) -> Iterator[str]:
    """Other g++ that this toolkit may accept: the twin of a gcc that was named for it, then the newest first."""
    for variable in ("CC", "NVCC_CCBIN"):
        if words := os.environ.get(variable, "").split():
            yield re.sub(r"gcc(?=[^/]*$)", "g++", words[-1])
    yield from (f"g++-{version}" for version in range(_newest_gcc(toolkit) or 0, _OLDEST_GCC - 1, -1))
    yield from map(str, toolkit.home.glob("bin/*-conda-linux-gnu-g++"))


def cxx(toolkit: Toolkit | None) -> Path:
    """CXX or else c++, as torch chooses. If c++ is too new for the toolkit, an older g++ that is installed."""
    if named := _named_by("CXX"):
        return named
    default = shutil.which("c++")
    if toolkit and (default is None or is_too_new(Path(default), toolkit)):
        for found in filter(None, map(shutil.which, _alternatives(toolkit))):
            if not is_too_new(Path(found), toolkit):
                return Path(found)
    if default is None:
        raise ToolMissing(f"The C++ compiler c++ was not found. {REMEDY}.")
    return Path(default)


def nvcc_environment_flags() -> tuple[list[str], list[str]]:
    """What nvcc puts before and after its own command line."""
    before, after = (shlex.split(os.environ.get(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
    return before, after


def names_host_compiler(nvcc_flags: list[str]) -> bool:
    return any(flag.startswith(("-ccbin", "--compiler-bindir")) for flag in nvcc_flags)


def for_nvcc(toolkit: Toolkit) -> Path | None:
    """What to give nvcc as -ccbin. None leaves it to gcc, or to nvcc's own variables, which conda sets."""
    before, after = nvcc_environment_flags()
    if names_host_compiler(before + after):
        return None
    if named := _named_by("CC"):
        return named
    chosen = cxx(toolkit)
    return None if os.environ.get("NVCC_CCBIN") or str(chosen) == shutil.which("c++") else chosen


def require_accepted(toolkit: Toolkit) -> None:
    """Raises ToolMissing if nvcc would refuse the compiler, with an error that looks like the source's."""
    before, after = nvcc_environment_flags()
    if any(flag.endswith("-allow-unsupported-compiler") for flag in before + after):
        return
    for compiler in filter(None, (cxx(toolkit), for_nvcc(toolkit))):
        if is_too_new(compiler, toolkit):
            limit = _newest_gcc(toolkit)
            raise ToolMissing(
                f"nvcc {toolkit.version} accepts g++ up to {limit}, and {compiler} is {gcc_version(compiler)}. "
                f"Install g++-{limit} (Debian and Ubuntu: sudo apt install g++-{limit}). It is then chosen, unless "
                "CXX or CC names another."
            )


@functools.cache
def system_include_dirs(compiler: Path) -> tuple[Path, ...]:
    """Where the compiler looks for the standard headers."""
    environment = {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
    done = subprocess.run([compiler, "-xc++", "-E", "-v", os.devnull], capture_output=True, env=environment)
    listing = os.fsdecode(done.stderr).partition("<...> search starts here:\n")[2].partition("End of search")[0]
    return tuple(Path(line.strip()) for line in listing.splitlines())
