"""A compiled Triton kernel: its name, its resources and its listings."""

import functools
import re
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from triton import knobs

from workbench.core.performance import Listing
from workbench.core.result import KernelResources
from workbench.parsers import assembly
from workbench.source.triton_text import Definition
from workbench.worker.languages.binary_tools import SASS_WITH_LINES
from workbench.worker.languages.triton.functions import Functions

_MOST_NAMED = 4  # of the settings that tell a kernel's variants apart


@dataclass(frozen=True)
class Built:
    """One specialisation of one of the user's kernels."""

    definition: Definition
    kernel: Any  # Triton's CompiledKernel

    @property
    def arch(self) -> str:
        target = re.search(r"^\.target (\w+)", self.kernel.asm["ptx"], re.MULTILINE)
        return target[1] if target else ""

    @property
    def settings(self) -> dict[str, str]:
        source, metadata = self.kernel.src, self.kernel.metadata
        found = {name: str(kind).lstrip("*") for name, kind in source.signature.items()}
        for (index, *inner), value in source.constants.items():
            if not inner:
                found[source.fn.arg_names[index]] = getattr(value, "__name__", str(value))
        return found | {"num_warps": str(metadata.num_warps), "num_stages": str(metadata.num_stages)}


def names(builds: Sequence[Built]) -> list[str]:
    """Each kernel's name. One that was built several times is written like a template, with what differs."""
    found: list[str] = []
    for built in builds:
        own = built.settings
        others = [other.settings for other in builds if other.definition == built.definition]
        differing = [f"{key}={value}" for key, value in own.items() if any(other.get(key) != value for other in others)]
        parts = differing[-_MOST_NAMED:]
        name = built.kernel.name + (f"<{', '.join(parts)}>" if parts else "")
        if name in found:  # such as the same constants with another alignment
            name = f"{built.kernel.name}<{', '.join([*parts, f'#{len(found) + 1}'])}>"
        found.append(name)
    return found


def resources(builds: Sequence[Built]) -> tuple[KernelResources, ...]:
    """A Triton kernel has no local arrays, so all of its stack frame is taken for spills."""
    found = []
    for built, name in zip(builds, names(builds), strict=True):
        registers, stack_bytes = _usage(built.kernel.asm["cubin"])
        place = built.definition.source.name, built.definition.line
        shared_bytes = built.kernel.metadata.shared
        found.append(KernelResources(name, *place, built.arch, registers, shared_bytes, stack_bytes, stack_bytes))
    return tuple(sorted(found, key=lambda kernel: (kernel.file, kernel.line)))


def listings(builds: Sequence[Built], functions: Functions) -> tuple[Listing, ...]:
    @functools.cache
    def locate(file: str, line: int) -> tuple[str, int] | None:
        place = functions.place(file, line)
        return place and place[:2]

    found = []
    for built, name in zip(builds, names(builds), strict=True):
        code = built.kernel.asm
        for stage in assembly.TRITON_STAGES:
            if stage in code:  # Gluon starts at the second
                found.append(Listing(name, stage, built.arch, assembly.parse_triton_ir(code[stage], locate)))
        sass = _read(code["cubin"], knobs.nvidia.nvdisasm.path, *SASS_WITH_LINES)
        for listing in (*assembly.parse_ptx(code["ptx"], locate), *assembly.parse_sass(sass, locate)):
            own_name = name if listing.kernel == built.kernel.name else listing.kernel
            found.append(Listing(own_name, listing.language, built.arch, listing.lines))
    return tuple(found)


@functools.lru_cache(maxsize=64)
def _usage(cubin: bytes) -> tuple[int, int]:
    """Registers and bytes of stack."""
    report = _read(cubin, knobs.nvidia.cuobjdump.path, "--dump-resource-usage")
    return max((int(registers), int(stack)) for registers, stack in re.findall(r"REG:(\d+) STACK:(\d+)", report))


def _read(cubin: bytes, *command: str) -> str:
    """Triton brings its own tools, which match the ptxas that it builds with."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        return subprocess.run([*command, file.name], capture_output=True, text=True, check=True).stdout
