"""A build whose library was loaded without some of its kernels, which compile while the candidate runs."""

import contextlib
import dataclasses
from collections.abc import Callable
from pathlib import Path

from workbench.compiler.base import cache
from workbench.compiler.base.context import BuiltLibrary
from workbench.compiler.base.errors import SPLITTER_FAULTS, Rejected, ToolMissing, Unsplittable
from workbench.compiler.fast import usage
from workbench.compiler.fast.build import FastBuild

# Whether the GPU lets a kernel, given by its module and its name there, have so many bytes of dynamic shared memory.
AllowsSharedBytes = Callable[[bytes, str, int], bool]


@dataclasses.dataclass(frozen=True)
class PartialBuild:
    """The lease of its build stays open, and its compilers go on, until the job ends."""

    build: FastBuild
    loaded: Path
    purpose: str
    attempt: int  # its place among the job's

    def complete(self, allows: AllowsSharedBytes) -> BuiltLibrary | None:
        """None if the run may have gone otherwise with the whole library, or that cannot be built."""
        seen = usage.read(self.loaded)
        assert seen
        try:
            built = self.build.complete()
            if all(
                allows(*code, size) for stub, size in seen.shared_bytes for code in self.build.machine_code_of(stub)
            ):
                return built
        except (Rejected, ToolMissing, OSError):
            return None
        except (Unsplittable, *SPLITTER_FAULTS):
            pass
        _remember(self.purpose, seen.host_key, seen.kernels)  # or else each later edit would be run twice as well
        return None


def remember_usage(loaded: Path, purpose: str) -> None:
    """Note the kernels that a library has used, for the next build with its host code."""
    if seen := usage.read(loaded):
        _remember(purpose, seen.host_key, seen.used)


def _remember(purpose: str, host_key: str, kernels: set[str]) -> None:
    with contextlib.suppress(OSError), cache.Lease() as lease:  # it only saves time
        usage.remember(lease, purpose, host_key, kernels)
