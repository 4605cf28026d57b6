"""Finds the compilers and torch's headers, without importing torch."""

import functools
import importlib.util
import os
import re
import shutil
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from pathlib import Path

from workbench.compiler.base import host_compilers, toolkits
from workbench.compiler.base.errors import ToolMissing
from workbench.compiler.base.toolkits import Toolkit

PYTHON_REMEDY = f"Install Python's headers (Debian and Ubuntu: sudo apt install python3.{sys.version_info.minor}-dev)"
_INCLUDE_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH")
_BUILD_VARIABLES = (*_INCLUDE_VARIABLES, "LIBRARY_PATH", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PYTORCH_NVCC")
# CUDA 12 has a folder for each library's wheel. Later versions share one.
_CUDA_12_LIBRARIES = ("cublas", "cuda_nvrtc", "cufft", "curand", "cusolver", "cusparse", "nvjitlink", "nvtx")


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


def _wheel_folders(pattern: str) -> list[Path]:
    """The folders of NVIDIA's wheels that match, those beside torch first."""
    sites = dict.fromkeys([torch_dir().parent, *map(Path, filter(None, sys.path))])
    return [folder for site in sites for folder in sorted((site / "nvidia").glob(pattern), reverse=True)]


@functools.cache
def wheel_home() -> Path | None:
    """The folder that NVIDIA's wheels for torch's CUDA share. It has headers and libraries even without nvcc."""
    cuda = torch_cuda_version()
    return next(iter(_wheel_folders(f"cu{toolkits.major(cuda)}")), None) if cuda else None


@functools.cache
def library_wheels() -> tuple[Path, ...]:
    """The folders with the headers and libraries of cuBLAS and its kin that came with torch."""
    if wheels := wheel_home():
        return (wheels,)
    return tuple(folder for name in _CUDA_12_LIBRARIES for folder in _wheel_folders(name)[:1])


def _toolkits() -> Iterator[Toolkit]:
    if (wheels := wheel_home()) and (toolkit := toolkits.at(wheels)):
        yield toolkit
    yield from toolkits.installed(torch_cuda_version())


@functools.cache
def find_toolkit() -> Toolkit | None:
    """The first toolkit that matches torch: NVIDIA's wheels if they include nvcc, else the system's or conda's."""
    cuda = torch_cuda_version()
    return next((toolkit for toolkit in _toolkits() if toolkit.serves(cuda)), None) if cuda else None


def why_no_toolkit(cuda: str) -> str:
    """Names the toolkit that was passed over, if there is one."""
    if other := next(_toolkits(), None):
        return f"The toolkit at {other.home} is CUDA {other.version}, which does not match torch's CUDA {cuda}"
    return f"No nvcc was found for torch's CUDA {cuda}"


def toolkit() -> Toolkit:
    cuda = torch_cuda_version()
    if cuda is None:
        raise ToolMissing(
            "This torch was built without CUDA, so it cannot load CUDA code. Install a CUDA build of torch."
        )
    if (found := find_toolkit()) is None:
        raise ToolMissing(f"{why_no_toolkit(cuda)}. {toolkits.remedy(cuda)}")
    return found


def find_cuda_home() -> Path | None:
    return found.home if (found := find_toolkit()) else None


def cuda_home() -> Path:
    """The folder that has bin/nvcc. The headers need not be below it: see `cuda_include`."""
    return toolkit().home


def cuda_include() -> Path:
    return toolkit().include


def spare_cuda_includes() -> list[Path]:
    """Headers to search last: a system toolkit may lack those of the libraries, which the wheels have."""
    folders = (wheels / "include" for wheels in library_wheels())
    return [folder for folder in folders if folder != cuda_include() and folder.is_dir()]


def cudnn_homes() -> list[Path]:
    """The cuDNN that the environment names for torch's builds, if any."""
    named = os.environ.get("CUDNN_HOME") or os.environ.get("CUDNN_PATH")
    return [Path(named)] if named else []


def cuda_library_dirs() -> list[Path]:
    home = cuda_include().parent
    folders = [home / "lib64", home / "lib", *(cudnn / "lib64" for cudnn in cudnn_homes())]
    folders += [wheels / "lib" for wheels in (*library_wheels(), *_wheel_folders("cudnn")[:1])]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def _tool_candidates(name: str) -> Iterator[Path]:
    own = [home for home in (find_cuda_home(), wheel_home()) if home]
    others = toolkits.homes(torch_cuda_version())
    # The listers and the sanitizer of a newer CUDA read an older one's code, so their wheels serve any torch.
    others += _wheel_folders("cu[0-9]*")
    below = ("compute-sanitizer", "bin")
    folders = [home / folder for home in own for folder in below]
    folders += map(Path, [sysconfig.get_path("scripts"), *filter(None, os.get_exec_path())])
    folders += [home / folder for home in others for folder in below]
    folders += sorted(Path("/opt/nvidia/nsight-compute").glob("*"), reverse=True)
    return (folder / name for folder in folders if shutil.which(folder / name))


def _lacks_launcher(sanitizer: Path) -> bool:
    """The sanitizer's wheels for CUDA 13.0 and 13.1 answer --version, but cannot start a program."""
    home = sanitizer.resolve().parents[1]
    return home.parent.name == "nvidia" and not any(home.glob("*/TreeLauncherSubreaper"))


def find_tool(name: str) -> Path | None:
    """Look in the CUDA toolkit, beside Python (the venv need not be activated), on PATH and in other toolkits."""
    found = _tool_candidates(name)
    return next((tool for tool in found if name != "compute-sanitizer" or not _lacks_launcher(tool)), None)


def cxx() -> Path:
    """The compiler of host code."""
    return host_compilers.cxx(find_toolkit())


def nvcc_host_compiler() -> Path | None:
    """The compiler to name to nvcc, or None if it finds the right one itself."""
    return host_compilers.for_nvcc(toolkit())


def ninja() -> Path:
    found = find_tool("ninja")
    if found is None:
        raise ToolMissing("ninja was not found. Run: pip install ninja")
    return found


@functools.cache
def python_include() -> Path:
    folder = Path(sysconfig.get_path("include", scheme="posix_prefix"))
    if not (folder / "Python.h").is_file():
        raise ToolMissing(f"Python.h is not in {folder}. {PYTHON_REMEDY}.")
    return folder


def _identity(cuda: bool, environment: Mapping[str, str]) -> tuple[str, ...]:
    files = [cxx(), torch_dir() / "version.py", python_include() / "patchlevel.h"]
    if cuda:
        files += [toolkit().nvcc, cuda_include() / "cuda_runtime_api.h"]
        if host_compiler := nvcc_host_compiler() or shutil.which(environment.get("NVCC_CCBIN", "gcc")):
            files.append(Path(host_compiler))
    stamps = [f"{file.resolve()} {file.stat().st_size} {file.stat().st_mtime_ns}" for file in files]
    extra = [*map(str, cudnn_homes()), *filter(None, [environment.get("CUDA_INC_PATH")])] if cuda else []
    return (*stamps, *(environment.get(name, "") for name in _BUILD_VARIABLES), *extra)


def identity(cuda: bool) -> tuple[str, ...]:
    """Changes whenever the same sources and flags could give another library."""
    return _identity(cuda, os.environ)


def header_identity() -> tuple[str, ...]:
    """Changes whenever g++ could read torch's headers differently.

    A precompiled header costs a minute and 550 MB, so this leaves out what only nvcc and the linker read, and the
    search folders that hide no header of torch, Python or the compiler.
    """
    hiding = {
        name: os.pathsep.join(filter(_hides_headers, os.environ.get(name, "").split(os.pathsep)))
        for name in _INCLUDE_VARIABLES
    }
    return _identity(False, hiding)


def _hides_headers(folder: str) -> bool:
    if not (os.path.isabs(folder) and os.path.isdir(folder) and os.access(folder, os.R_OK)):
        return False
    searched = [torch_dir() / "include", python_include(), *host_compilers.system_include_dirs(cxx())]
    return any((other / name).exists() for name in os.listdir(folder) for other in searched)
