"""The compilers and tools as `doctor` lists them. A trial build shows whether they work together."""

import contextlib
import ctypes
import re
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from workbench.compiler import clangd
from workbench.compiler.base import architectures, cache, flags, host_compilers, toolchain, toolkits
from workbench.compiler.base.errors import ToolMissing
from workbench.compiler.base.tools import ToolRunner
from workbench.core.environment import Component

# What each is for, and the package that has it.
_OPTIONAL_TOOLS = {
    "compute-sanitizer": ("finds races and bad addresses", "nvidia-cuda-sanitizer-api>=13.5"),
    "ncu": ("reads hardware counters", None),
    "cuda-gdb": ("steps through one thread", None),
    "cuobjdump": ("lists machine code", "nvidia-cuda-cuobjdump"),
    "nvdisasm": ("lists machine code", "nvidia-cuda-nvdisasm"),
    "clang-format": ("formats C++", "clang-format"),
}
# A g++ that is newer than the loaded libstdc++ builds libraries that do not load. With GCC 13 or later, <iostream>
# is enough to show that.
_HOST_TRIAL = "#include <Python.h>\n#include <c10/macros/Macros.h>\n#include <iostream>\n"
# torch's headers include libcu++, which refuses an nvcc of another minor version than the runtime's headers.
_DEVICE_TRIAL = "#include <cuda/std/version>\n__global__ void trial(float* y) { y[threadIdx.x] = expf(y[0]); }\n"


def components(archs: Sequence[str]) -> tuple[Component, ...]:
    """`archs`: the architectures that jobs here are built for. Import torch first, as a job does."""
    required = [
        _nvcc(archs),
        _required("g++", lambda: _version(toolchain.cxx()), host_compilers.REMEDY),
        _required("ninja", lambda: _version(toolchain.ninja()), pip_install("ninja")),
        _required("Python.h", lambda: str(toolchain.python_include()), toolchain.PYTHON_REMEDY),
    ]
    working = {component.name for component in required if component.state == "ok"}
    trial = [_trial_build(archs if "nvcc" in working else ())] if {"g++", "Python.h"} <= working else []
    return (*required, *trial, *map(_optional, _OPTIONAL_TOOLS), _clangd())


def pip_install(*arguments: str) -> str:
    """The command, for this very environment, which the user's shell may not have active."""
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])


def remedy_for(tool: str) -> str:
    """How to get one of the optional tools."""
    cuda, package = toolchain.torch_cuda_version(), _OPTIONAL_TOOLS[tool][1]
    if tool == "compute-sanitizer" and cuda and toolkits.major(cuda) < 13:
        return shlex.join(toolkits.conda_command(cuda))  # the wheels are for CUDA 13's drivers
    if tool == "cuda-gdb":
        return "Install NVIDIA's CUDA Toolkit, or run `conda install -c conda-forge cuda-gdb`, and put cuda-gdb on PATH"
    return pip_install(package) if package else "Install Nsight Compute"


def _version(tool: Path) -> str:
    try:
        done = subprocess.run([tool, "--version"], capture_output=True, text=True, errors="replace", timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ToolMissing(f"{tool} does not start: {error}") from error
    if done.returncode:
        printed = (done.stderr.strip() or done.stdout.strip() or f"exit code {done.returncode}").splitlines()[0]
        raise ToolMissing(f"{tool} does not start: {printed}")
    words = " ".join(word for word in done.stdout.split() if "/" not in word)  # a path may have another's version
    found = re.search(r"\d+\.\d+\.\d+", words) or re.search(r"\d+\.\d+", words)
    return f"{found[0]} at {tool}" if found else str(tool)


def _required(name: str, describe: Callable[[], str], remedy: str) -> Component:
    try:
        return Component(name, "ok", describe())
    except ToolMissing as error:
        return Component(name, "missing", str(error).partition(". ")[0], remedy)


def _optional(name: str) -> Component:
    state = "not found"
    if tool := toolchain.find_tool(name):
        try:
            return Component(name, "ok", _version(tool))
        except ToolMissing as error:
            state = str(error).rstrip(".")
    return Component(name, "optional", f"{state}; it {_OPTIONAL_TOOLS[name][0]}", remedy_for(name))


def _clangd() -> Component:
    if tool := clangd.find():
        with contextlib.suppress(ToolMissing):
            return Component("clangd", "ok", _version(tool))
    return Component("clangd", "optional", "not found; it completes and renames C++ in the editor", clangd.REMEDY)


def _nvcc(archs: Sequence[str]) -> Component:
    if (cuda := toolchain.torch_cuda_version()) is None:
        return Component("nvcc", "missing", "torch was built without CUDA", "Install a CUDA build of torch")
    if (toolkit := toolchain.find_toolkit()) is None:
        return Component("nvcc", "missing", toolchain.why_no_toolkit(cuda), toolkits.remedy(cuda))
    detail = str(toolkit.nvcc)
    try:
        detail = _version(toolkit.nvcc)
        for arch in archs:
            architectures.require_known(str(architectures.Architecture.named(arch)), toolkit)
    except ToolMissing as error:
        return Component("nvcc", "missing", detail, f"{error} Install a torch and a toolkit that serve this GPU.")
    return Component("nvcc", "ok", detail)


def _trial_build(archs: Sequence[str]) -> Component:
    """Its output is cached, so only the first run on a toolchain waits for the compilers."""
    try:
        with cache.Lease() as lease, contextlib.closing(ToolRunner()) as tools:
            lease.scratch()  # every build needs one, even when the trial is cached
            name = cache.key("trial", toolchain.identity(bool(archs)), archs, _HOST_TRIAL, _DEVICE_TRIAL)
            entry = lease.obtain(name, lambda folder: _build_trial(archs, folder, tools))
            _load_trial(entry / "trial.so")
    except ToolMissing as error:
        detail, _, remedy = str(error).partition(". ")
        return Component("Trial build", "missing", detail, remedy or None)
    except OSError as error:
        remedy = "Point XDG_CACHE_HOME at a folder that you can write to."
        return Component("Trial build", "missing", f"the build cache cannot be used: {error}", remedy)
    return Component("Trial build", "ok", f"C++, and CUDA for {', '.join(archs)}" if archs else "C++")


def _build_trial(archs: Sequence[str], folder: Path, tools: ToolRunner) -> dict[str, Path | bytes]:
    (folder / "trial.cpp").write_text(_HOST_TRIAL)
    (folder / "trial.cu").write_text(_DEVICE_TRIAL)
    host = [*flags.default_host().variant, *flags.system_flags(False), "-shared", "-fPIC", "-o", "trial.so"]
    commands: list[list[str | Path]] = [[toolchain.cxx(), "trial.cpp", *host]]
    if archs:
        host_compilers.require_accepted(toolchain.toolkit())
    for arch in archs:
        device = [*flags.default_device(), *flags.system_flags(True), f"-arch={arch}", "-cubin"]
        commands.append([toolchain.toolkit().nvcc, "trial.cu", *device])
    for command in commands:
        if not (result := tools.run(command, folder)).ok:
            lines = result.log.strip().splitlines() or ["it printed nothing"]
            cause = next((line for line in lines if re.search("error|fatal", line)), lines[-1])
            cause = cause.replace(". ", "; ").rstrip(".")
            raise ToolMissing(f"{Path(command[0]).name} fails on a trivial file: {cause}. {_trial_remedy(cause)}")
    return {"trial.so": folder / "trial.so"}


def _trial_remedy(cause: str) -> str:
    if re.search("headers are incompatible|cuda/std/version", cause) and (cuda := toolchain.torch_cuda_version()):
        return toolkits.remedy(cuda)
    return "Name another g++ in CXX, and check CC, CPATH, NVCC_PREPEND_FLAGS and NVCC_APPEND_FLAGS."


def _load_trial(library: Path) -> None:
    try:
        ctypes.CDLL(str(library))
    except OSError as error:
        cause = str(error).replace(str(library), "the library")
        raise ToolMissing(
            f"what {toolchain.cxx()} builds does not load: {cause}. Put the folder of that compiler's libstdc++ in "
            "LD_LIBRARY_PATH, or name the system's g++ in CXX."
        ) from error
