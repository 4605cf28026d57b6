"""Which GPU architecture a build is for. It is always one, since each takes a whole run of the device compiler."""

import functools
import os
import re
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

from workbench.compiler.base.errors import ToolMissing
from workbench.compiler.base.toolkits import Toolkit
from workbench.core.request import Request

VARIABLE = "TORCH_CUDA_ARCH_LIST"
WITHOUT_GPU = "sm_90"

# The names that torch accepts in the variable.
_NAMED = {
    "Maxwell": "5.0;5.2+PTX",
    "Maxwell+Tegra": "5.3",
    "Pascal": "6.0;6.1+PTX",
    "Volta": "7.0+PTX",
    "Volta+Tegra": "7.2",
    "Turing": "7.5+PTX",
    "Ampere": "8.0;8.6+PTX",
    "Ampere+Tegra": "8.7",
    "Ada": "8.9+PTX",
    "Hopper": "9.0+PTX",
    "Blackwell": "10.0;10.3;12.0;12.1+PTX",
    "Blackwell+Tegra": "11.0",
    "Rubin": "10.7+PTX",
}


class Architecture(NamedTuple):
    """One entry of an architecture list."""

    major: int
    minor: int
    suffix: str = ""  # "a": for this very architecture alone; "f": for its family
    ptx: bool = True  # whether PTX is embedded, which newer GPUs can compile

    @classmethod
    def named(cls, arch: str) -> "Architecture":
        """From nvcc's name, such as "sm_90a"."""
        found = re.fullmatch(r"sm_(\d+)(\d)([af]?)", arch)
        if found is None:
            raise ToolMissing(f"{arch!r} is not a GPU architecture. Write it like sm_90.")
        return cls(int(found[1]), int(found[2]), found[3])

    def __str__(self) -> str:
        """In torch's notation."""
        return f"{self.major}.{self.minor}{self.suffix}{'+PTX' if self.ptx else ''}"

    @property
    def name(self) -> str:
        return f"sm_{self.major}{self.minor}{self.suffix}"

    @property
    def capability(self) -> tuple[int, int]:
        return self.major, self.minor

    def runs_on(self, capability: tuple[int, int]) -> bool:
        if self.suffix == "a":
            return self.capability == capability
        same_family = self.major == capability[0]
        return self.capability <= capability and (same_family or (self.ptx and not self.suffix))


def parse(listed: str) -> list[Architecture]:
    """A list in torch's notation, such as "8.0;9.0+PTX" or "Ada". Raises ValueError, as torch does."""
    found = []
    for word in re.findall(r"[^;\s]+", "" if listed == "native" else listed):
        for entry in _NAMED.get(word, word).split(";"):
            if (parts := re.fullmatch(r"(\d+)\.(\d)([af]?)(\+PTX)?", entry)) is None:
                raise ValueError(f"Unknown CUDA arch ({entry}) in {VARIABLE}. Write it like 9.0 or 9.0a.")
            found.append(Architecture(int(parts[1]), int(parts[2]), parts[3], bool(parts[4])))
    return found


def _variant(wanted: Architecture, listed: Iterable[Architecture]) -> Architecture | None:
    """The list's entry for the same architecture, with the suffix that allows the most instructions."""
    suffixes = {entry.suffix for entry in listed if entry.capability == wanted.capability}
    return next((wanted._replace(suffix=suffix) for suffix in ("a", "f", "") if suffix in suffixes), None)


def target(request: Request, gpu_arch: str | None) -> str:
    """The architecture of a job: the one that the user chose, or else the GPU's."""
    return request.arch or default_target(request.gpu_arch or gpu_arch)


def default_target(gpu_arch: str | None) -> str:
    """The variable, as the worker inherited it, only adds a suffix to the GPU's architecture.

    Containers list six or more architectures in it. Without a GPU it is the best hint of where the kernel will run.
    """
    try:
        listed = parse(os.environ.get(VARIABLE, ""))
    except ValueError:
        listed = []  # not the candidate's fault, and nothing depends on it
    own = Architecture.named(gpu_arch or WITHOUT_GPU)
    return (_variant(own, listed) or (own if gpu_arch else max(listed, default=own))).name


def for_build(arch: str, chosen: bool, own_list: str) -> str:
    """The one architecture to build for, in torch's notation. `own_list` is what the candidate put in the variable.

    If `arch` is the user's choice, the candidate may only add a suffix. Otherwise the build is for the entry that a
    GPU of `arch` would run; if there is none, it fails on that GPU as it would outside the workbench.
    """
    wanted, listed = Architecture.named(arch), parse(own_list)
    if not listed or (chosen and wanted.suffix):
        return str(wanted)
    if variant := _variant(wanted, listed):
        return str(variant)
    return str(wanted if chosen else max([one for one in listed if one.runs_on(wanted.capability)] or listed))


def list_in(python_texts: Iterable[str]) -> str:
    """What a candidate that is not executed would put in the variable."""
    statement = re.compile(rf"""^[^#\n]*{VARIABLE}["']\s*(?:\]\s*=|,)\s*["']([^"']+)""", re.MULTILINE)
    return next((found[1] for text in python_texts if (found := statement.search(text))), "")


def gencode(listed: str) -> tuple[str, ...]:
    """nvcc's flags for a list in torch's notation."""
    made = set()
    for entry in parse(listed):
        virtual = entry.name.replace("sm_", "compute_")
        made |= {f"-gencode=arch={virtual},code={code}" for code in (entry.name, *[virtual] * entry.ptx)}
    return tuple(sorted(made))


@functools.cache
def _known_to(toolkit: Toolkit) -> tuple[str, ...]:
    """Empty if nvcc does not answer, which its first build then shows."""
    printed = subprocess.run([toolkit.nvcc, "--list-gpu-code"], capture_output=True, text=True, errors="replace").stdout
    plain = [Architecture.named(name) for name in re.findall(r"^sm_\d+$", printed, re.MULTILINE)]
    has_families = tuple(map(int, toolkit.version.split("."))) >= (12, 9)
    specific = [one._replace(suffix="a") for one in plain if one.major >= 9]
    families = [one._replace(suffix="f") for one in plain if one.major >= 10 and has_families]
    return tuple(one.name for one in sorted([*plain, *specific, *families]))


def require_known(listed: str, toolkit: Toolkit) -> None:
    """Raises ToolMissing if nvcc cannot build for it. nvcc's own error would look like a fault of the source."""
    known = _known_to(toolkit)
    for entry in parse(listed):
        if known and entry.name not in known:
            raise ToolMissing(f"nvcc {toolkit.version} cannot build for {entry.name}, only for {', '.join(known)}.")
