"""Finds the compilers and torch's headers, without importing torch or running anything."""

import functools
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from workbench.compiler.base.errors import ToolMissing
from workbench.core.environment import Component

_NVCC_REMEDY = 'pip install "cuda-toolkit[nvcc,cccl,crt,nvvm]" beside torch, or set CUDA_HOME to a CUDA toolkit'
_CXX_REMEDY = "Install g++ (Debian and Ubuntu: sudo apt install g++)"
_NINJA_REMEDY = "pip install ninja"
_PYTHON_REMEDY = f"Install Python's headers (Debian and Ubuntu: sudo apt install python3.{sys.version_info.minor}-dev)"
_OPTIONAL_TOOLS = {
    "compute-sanitizer": ("finds races and bad addresses", "Install the CUDA toolkit, or set CUDA_HOME to one"),
    "ncu": ("reads hardware counters", "Install Nsight Compute"),
    "cuobjdump": ("lists machine code", "pip install nvidia-cuda-cuobjdump"),
    "nvdisasm": ("lists machine code", "pip install nvidia-cuda-nvdisasm"),
    "clang-format": ("formats C++", "pip install clang-format"),
}


@functools.cache
def torch_dir() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise ToolMissing("torch is not installed. Run: pip install torch")
    return Path(spec.origin).parent


@functools.cache
def torch_cuda_version() -> str | None:
    """The CUDA that torch was built with, such as "13.0"; None for a CPU-only torch."""
    found = re.search(r"^cuda\b.*= *['\"]([\d.]+)", (torch_dir() / "version.py").read_text(), re.MULTILINE)
    return found[1] if found else None


def wheel_home() -> Path | None:
    """The folder that NVIDIA's wheels for torch's CUDA share. It has headers and libraries even without nvcc."""
    major = (torch_cuda_version() or "").partition(".")[0]
    folders = (Path(site) / "nvidia" / f"cu{major}" for site in (str(torch_dir().parent), *sys.path))
    return next((folder for folder in folders if folder.is_dir()), None)


def _is_toolkit(home: Path) -> bool:
    return (home / "bin" / "nvcc").is_file() and (home / "include" / "cuda_runtime.h").is_file()


def _system_homes() -> list[Path]:
    homes = [Path(value) for name in ("CUDA_HOME", "CUDA_PATH") if (value := os.environ.get(name))]
    if nvcc := shutil.which("nvcc"):
        homes.append(Path(nvcc).resolve().parent.parent)
        homes += _homes_named_by_wrapper(Path(nvcc))
    return [*homes, Path(f"/usr/local/cuda-{torch_cuda_version()}"), Path("/usr/local/cuda"), Path("/opt/cuda")]


def _homes_named_by_wrapper(nvcc: Path) -> list[Path]:
    with nvcc.open("rb") as file:
        script = file.read(4096)
    paths = re.findall(rb"(/[^\s\"']+)/bin/nvcc", script) if script.startswith(b"#!") else []
    return [Path(os.fsdecode(path)) for path in paths]


@functools.cache
def _find_cuda_home() -> Path | None:
    wheels = wheel_home()
    if wheels and _is_toolkit(wheels):
        return wheels
    return next((home for home in _system_homes() if _is_toolkit(home)), None)


def find_cuda_home() -> Path | None:
    """NVIDIA's wheels if they include nvcc, since they match torch; else a system toolkit."""
    return _find_cuda_home() if torch_cuda_version() else None


def cuda_home() -> Path:
    if torch_cuda_version() is None:
        raise ToolMissing(
            "This torch was built without CUDA, so it cannot load CUDA code. Install a CUDA build of torch."
        )
    home = find_cuda_home()
    if home is None:
        raise ToolMissing(f"nvcc was not found. To mend that: {_NVCC_REMEDY}.")
    return home


def spare_cuda_includes() -> list[Path]:
    """Headers to search last: a system toolkit may lack those of the libraries, which the wheels have."""
    wheels = wheel_home()
    return [wheels / "include"] if wheels and wheels != cuda_home() and (wheels / "include").is_dir() else []


def cudnn_homes() -> list[Path]:
    """The cuDNN that the environment names for torch's builds, if any."""
    named = os.environ.get("CUDNN_HOME") or os.environ.get("CUDNN_PATH")
    return [Path(named)] if named else []


def cuda_library_dirs() -> list[Path]:
    home = cuda_home()
    folders = [home / "lib64", home / "lib", *(cudnn / "lib64" for cudnn in cudnn_homes())]
    if wheels := wheel_home():
        folders += [wheels / "lib", wheels.parent / "cudnn" / "lib"]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def find_tool(name: str) -> Path | None:
    """Look in the CUDA toolkit, beside Python (the venv need not be activated) and on PATH."""
    homes = [home for home in (find_cuda_home(), wheel_home(), *_system_homes()) if home]
    folders = [sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)]
    toolkit = [str(home / below) for home in homes for below in ("bin", "compute-sanitizer")]
    profilers = [str(folder) for folder in sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True)]
    found = shutil.which(name, path=os.pathsep.join([*toolkit[:2], *folders, *toolkit[2:], *profilers]))
    return Path(found) if found else None


def cxx() -> Path:
    """The host compiler, chosen as torch chooses it."""
    name = os.environ.get("CXX", "c++")
    found = shutil.which(name)
    if found is None:
        raise ToolMissing(f"The C++ compiler {name} was not found. {_CXX_REMEDY}.")
    return Path(found)


def ninja() -> Path:
    found = find_tool("ninja")
    if found is None:
        raise ToolMissing(f"ninja was not found. Run: {_NINJA_REMEDY}")
    return found


@functools.cache
def python_include() -> Path:
    folder = Path(sysconfig.get_path("include", scheme="posix_prefix"))
    if not (folder / "Python.h").is_file():
        raise ToolMissing(f"Python.h is not in {folder}. {_PYTHON_REMEDY}.")
    return folder


def identity(cuda: bool) -> tuple[str, ...]:
    """Changes whenever the same sources and flags could give another library."""
    files = [cxx(), torch_dir() / "version.py", python_include() / "patchlevel.h"]
    if cuda:
        files += [cuda_home() / "bin" / "nvcc", cuda_home() / "include" / "cuda_runtime_api.h"]
        if host_compiler := shutil.which(os.environ.get("CC", "gcc")):
            files.append(Path(host_compiler))
    stamps = [f"{file.resolve()} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    names = ("CPATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PYTORCH_NVCC")
    extra = [*map(str, cudnn_homes()), *filter(None, [os.environ.get("CUDA_INC_PATH")])] if cuda else []
    return (*stamps, *(os.environ.get(name, "") for name in names), *extra)


def _version(tool: Path) -> str:
    try:
        printed = subprocess.run(
            [tool, "--version"], capture_output=True, text=True, errors="replace", timeout=20
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        printed = ""
    found = re.search(r"\d+\.\d+\.\d+", printed) or re.search(r"\d+\.\d+", printed)
    return f"{found[0]} at {tool}" if found else str(tool)


def components() -> tuple[Component, ...]:
    required = (
        ("nvcc", lambda: _version(cuda_home() / "bin" / "nvcc"), _NVCC_REMEDY),
        ("g++", lambda: _version(cxx()), _CXX_REMEDY),
        ("ninja", lambda: _version(ninja()), _NINJA_REMEDY),
        ("Python.h", lambda: str(python_include()), _PYTHON_REMEDY),
    )
    found = []
    for name, describe, remedy in required:
        try:
            found.append(Component(name, "ok", describe()))
        except ToolMissing:
            if name == "nvcc" and torch_cuda_version() is None:
                found.append(
                    Component(name, "missing", "torch was built without CUDA", "Install a CUDA build of torch")
                )
            else:
                found.append(Component(name, "missing", "not found", remedy))
    for name, (purpose, remedy) in _OPTIONAL_TOOLS.items():
        tool = find_tool(name)
        absent = Component(name, "optional", f"not found; it {purpose}", remedy)
        found.append(Component(name, "ok", _version(tool)) if tool else absent)
    return tuple(found)
