"""How much host memory is left. A container or a Slurm job is ended at its own limit, whatever the machine has free."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class _Layout(NamedTuple):
    """Where one version of Linux's control groups keeps the figures."""

    mount: str
    limit: str
    used: str
    file_cache: tuple[str, ...]  # rows of memory.stat, which count as used but give way


_VERSION_1 = _Layout(
    "sys/fs/cgroup/memory",
    "memory.limit_in_bytes",
    "memory.usage_in_bytes",
    ("total_active_file", "total_inactive_file"),
)
_VERSION_2 = _Layout("sys/fs/cgroup", "memory.max", "memory.current", ("active_file", "inactive_file"))


def available_bytes(root: Path = Path("/")) -> int:
    machine = psutil.virtual_memory()
    rooms = [int(machine.available)]
    for group, layout in _own_groups(root):
        with suppress(OSError, ValueError, KeyError):  # it is not mounted, its limit is "max", or it lacks a figure
            if (limit := int((group / layout.limit).read_text())) < machine.total:
                counts = dict(line.split() for line in (group / "memory.stat").read_text().splitlines())
                file_cache = sum(int(counts[name]) for name in layout.file_cache)
                rooms.append(max(0, limit - int((group / layout.used).read_text()) + file_cache))
    return min(rooms)


def _own_groups(root: Path) -> Iterator[tuple[Path, _Layout]]:
    """This process's group and those above it. A container may see its own group as the topmost."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            layout, own = _VERSION_1 if controllers else _VERSION_2, Path(path.lstrip("/"))
            yield from ((root / layout.mount / group, layout) for group in (own, *own.parents))
