"""CUDA toolkits: where they are installed, and what each has. Wheels, NVIDIA's installer and conda differ in layout."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from workbench import paths

CONDA_PROGRAMS = ("micromamba", "mamba", "conda")


class Toolkit(NamedTuple):
    """An nvcc with its headers."""

    home: Path  # has bin/nvcc
    include: Path
    version: str  # "12.8"

    @property
    def nvcc(self) -> Path:
        return self.home / "bin" / "nvcc"

    def serves(self, cuda: str) -> bool:
        """Whether its libraries use the runtime that a torch for this CUDA loads.

        With another major version the process has two runtimes, and a refused launch is reported to the one that
        nobody asks.
        """
        return major(self.version) == major(cuda)

    def newest_gcc(self) -> int | None:
        """The newest major version of g++ that nvcc accepts."""
        header = self.include / "crt" / "host_config.h"
        text = header.read_text(errors="replace") if header.is_file() else ""
        found = re.search(r"gcc versions later than (\d+) are not supported", text)
        return int(found[1]) if found else None


def major(version: str) -> int:
    return int(version.partition(".")[0])


def at(home: Path) -> Toolkit | None:
    """The toolkit whose nvcc is in `home`/bin, if there is one."""
    nvcc = home / "bin" / "nvcc"
    if not os.access(nvcc, os.X_OK):
        return None
    return _with_headers(home, home / "include") or _as_nvcc_reports(nvcc)


def _with_headers(home: Path, include: Path) -> Toolkit | None:
    try:
        header = (include / "cuda_runtime_api.h").read_bytes()
    except OSError:
        return None
    found = re.search(rb"#define CUDART_VERSION +(\d+)(\d\d)\d\b", header)
    return Toolkit(home, include, f"{int(found[1])}.{int(found[2])}") if found else None


def _as_nvcc_reports(nvcc: Path) -> Toolkit | None:
    """Ask nvcc for its folders: conda keeps the headers under targets/, and a script may stand in for the program."""
    command = [str(nvcc), "-dryrun", "-E", "empty.cu"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("NVCC_")}
    try:
        plan = subprocess.run(command, capture_output=True, text=True, errors="replace", env=environment, timeout=20)
    except (OSError, subprocess.TimeoutExpired):
        return None
    here = re.search(r"^#\$ _HERE_=(.*)", plan.stderr, re.MULTILINE)
    includes = re.search(r'^#\$ INCLUDES=.*?"-I([^"]+)"', plan.stderr, re.MULTILINE)
    if here and includes:
        return _with_headers(Path(here[1]).resolve().parent, Path(includes[1]).resolve())
    # Without a gcc on PATH nvcc prints no plan. An inactive conda environment may be the only one to have a compiler.
    home = nvcc.parents[1]
    return _with_headers(home, home / "targets" / f"{os.uname().machine}-linux" / "include")


def homes(cuda: str | None) -> list[Path]:
    """Where a toolkit that is no wheel may be, the user's own choices first. `cuda` is the version that is wanted."""
    found = [Path(value) for name in ("CUDA_HOME", "CUDA_PATH") if (value := os.environ.get(name))]
    if nvcc := shutil.which("nvcc"):
        found.append(Path(nvcc).resolve().parents[1])
    found += [Path(sys.prefix), *_own_homes(cuda or "")]
    if conda := os.environ.get("CONDA_PREFIX"):
        found.append(Path(conda))
    found += [Path(f"/usr/local/cuda-{cuda}"), Path("/usr/local/cuda"), Path("/opt/cuda")]
    found += sorted(Path("/usr/local").glob("cuda-*"), reverse=True)
    return list(dict.fromkeys(home.absolute() for home in found))


def installed(cuda: str | None) -> Iterator[Toolkit]:
    """Those in `homes`, of any version."""
    return filter(None, map(at, homes(cuda)))


def _own_homes(cuda: str) -> tuple[Path, Path]:
    return Path(sys.prefix, f"cuda-{cuda}"), paths.data_dir() / f"cuda-{cuda}"


def own_home(cuda: str) -> Path:
    """Where `conda_command` puts a toolkit, so that it is found with no variable set and no environment active."""
    in_environment, with_data = _own_homes(cuda)
    return in_environment if os.access(sys.prefix, os.W_OK) else with_data


def conda_command(cuda: str) -> list[str]:
    """Installs nvcc and compute-sanitizer for this CUDA without root. For CUDA 12 there is no wheel of either."""
    program = next(filter(shutil.which, CONDA_PROGRAMS), "conda")
    packages = [f"cuda-version={cuda}", "cuda-nvcc", "cuda-sanitizer-api"]
    return [program, "create", "-y", "-p", str(own_home(cuda)), "-c", "conda-forge", *packages]


def remedy(cuda: str) -> str:
    """How to get a toolkit for a torch that is built for this CUDA."""
    if major(cuda) >= 13:
        means, command = "pip", [sys.executable, "-m", "pip", "install", f"cuda-toolkit[nvcc,cccl,crt,nvvm]=={cuda}.*"]
    else:
        means, command = "conda, mamba or micromamba", conda_command(cuda)
    return f"Set CUDA_HOME to a CUDA {major(cuda)} toolkit, or install one with {means}: {shlex.join(command)}"
