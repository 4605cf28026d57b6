"""Prints the Python packages to install on this machine, one a line: those of pyproject.toml that suit it.

It runs before anything is installed, so it uses the standard library only. The Python that runs it is the one that the
packages are for.
"""

import argparse
import importlib.util
import platform
import re
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import Any, NamedTuple

PYPROJECT = Path(__file__).resolve().parents[1] / "pyproject.toml"
TOOLKIT = "cuda-toolkit"
SANITIZER = "nvidia-cuda-sanitizer-api"
# The default builds of torch are for CUDA 12.8 and for sm_70 and later up to 2.10; then for CUDA 13 and sm_75.
TORCH_FOR_CUDA = {12: ">=2.8,<2.11", 13: ">=2.11"}
OLDEST_TORCH = (2, 8)
OLDEST_DRIVER = {12: 525, 13: 580}
QT_GLIBC = {"x86_64": (2, 34), "aarch64": (2, 39)}
_OWN_TORCH = (
    "No default build of torch serves {}. Install a CUDA 12.6 build, 2.14 at the newest, from PyTorch's own index "
    "with {} -m pip, and run this again. That torch then stays."
)


class UnservedError(Exception):
    """No torch that set-up can choose would run on this machine's GPU."""


class Driver(NamedTuple):
    version: int
    oldest_card: tuple[int, int] | None  # its compute capability


def find_driver() -> Driver | None:
    """A driver before 510 does not know the second query."""
    for query in ("driver_version,compute_cap", "driver_version"):
        try:
            command = ["nvidia-smi", f"--query-gpu={query}", "--format=csv,noheader"]
            printed = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout
        except (OSError, subprocess.TimeoutExpired):
            return None
        if version := re.match(r"(\d+)\.\d", printed):
            cards = [(int(major), int(minor)) for major, minor in re.findall(r", *(\d+)\.(\d)$", printed, re.MULTILINE)]
            return Driver(int(version[1]), min(cards, default=None))
    return None


def cuda_for(driver: Driver | None, machine: str) -> int:
    """The newest major version of CUDA that runs on the driver and on all its cards."""
    if driver is None:
        return 13
    card = driver.oldest_card or (7, 5)
    if driver.version >= OLDEST_DRIVER[13] and card >= (7, 5):
        return 13
    if driver.version < OLDEST_DRIVER[12]:
        raise UnservedError(f"The NVIDIA driver is {driver.version}. Update it to {OLDEST_DRIVER[12]} or later.")
    if card < (7, 0):
        raise UnservedError(_OWN_TORCH.format("an sm_{}{} card".format(*card), sys.executable))
    if machine != "x86_64":  # the default builds before 2.11 have no CUDA there
        raise UnservedError(_OWN_TORCH.format(f"driver {driver.version} on {machine}", sys.executable))
    return 12


def installed_cuda() -> tuple[int, int] | None:
    """The version of CUDA that the installed torch is for: (0, 0) if it has no CUDA, and None if no torch can stay."""
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return None
    text = Path(spec.origin).with_name("version.py").read_text()
    own = re.search(r"^__version__\b.*= *['\"](\d+)\.(\d+)", text, re.MULTILINE)
    if own and (int(own[1]), int(own[2])) < OLDEST_TORCH:
        return None
    found = re.search(r"^cuda\b.*= *['\"](\d+)\.(\d+)", text, re.MULTILINE)
    return (int(found[1]), int(found[2])) if found else (0, 0)


def qt_installs(machine: str, glibc: str) -> bool:
    return machine in QT_GLIBC and tuple(map(int, re.findall(r"\d+", glibc))) >= QT_GLIBC[machine]


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement, maxsplit=1)[0]


def settings() -> dict[str, Any]:
    return tomllib.loads(PYPROJECT.read_text())


def dependencies(window: bool) -> list[str]:
    read = settings()
    left_out = () if window else read["tool"]["kernel-workbench"]["window-only"]
    return [each for each in read["project"]["dependencies"] if name_of(each) not in left_out]


def extra(name: str) -> list[str]:
    """With those of the project's other extras that it names."""
    project, found = settings()["project"], []
    for each in project["optional-dependencies"][name]:
        others = re.fullmatch(rf"{project['name']}\[(.*)\]", each)
        found += [one for other in others[1].split(",") for one in extra(other.strip())] if others else [each]
    return found


def suited(requirements: list[str], cuda: int, versions: dict[str, str]) -> list[str]:
    """Without the wheels that only CUDA 13 has, where they are of no use. `versions` narrows ranges, by package."""
    useless = (TOOLKIT, SANITIZER) if cuda < 13 else ()
    kept = [each for each in requirements if name_of(each) not in useless]
    return [
        re.split("[<>=]", each)[0] + versions[name_of(each)] if name_of(each) in versions else each for each in kept
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("extras", nargs="*")
    parser.add_argument("--no-window", action="store_true")
    parser.add_argument("--sanitizer", choices=("only", "with-gpu"), help="list it alone, or only beside a driver")
    options = parser.parse_args()

    driver = find_driver()
    if installed := installed_cuda():
        # A torch before 2.11 pins CUDA's headers but not the toolkit, and those headers refuse a newer nvcc.
        cuda, versions = installed[0], {TOOLKIT: "=={}.{}.*".format(*installed)}
    else:
        try:
            cuda = cuda_for(driver, platform.machine())
        except UnservedError as error:
            sys.exit(str(error))
        versions = {"torch": TORCH_FOR_CUDA[cuda]}
    window = not options.no_window and options.sanitizer != "only"
    if window and not qt_installs(platform.machine(), platform.libc_ver()[1]):
        print("Qt has no wheel for this system's C library, so the window is left out.", file=sys.stderr)
        window = False

    wanted = suited([*dependencies(window), *(each for name in options.extras for each in extra(name))], cuda, versions)
    if options.sanitizer == "only":
        wanted = [each for each in wanted if name_of(each) == SANITIZER]
    elif options.sanitizer == "with-gpu" and driver is None:
        wanted = [each for each in wanted if name_of(each) != SANITIZER]
    print(*wanted, sep="\n")


if __name__ == "__main__":
    main()
