"""Compiles the device code of a call that was found in the text. It imports neither torch nor the candidate."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.compiler.base import cache, flags
from workbench.compiler.base.errors import MISREADINGS, Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.job import Job
from workbench.compiler.base.recipe import read_call
from workbench.compiler.base.tools import Tools
from workbench.compiler.fast.device import Device
from workbench.compiler.fast.host import Host
from workbench.compiler.fast.unit import Unit
from workbench.core.transcript import Transcript


def _device_log(unit: Unit, number: int) -> str:
    """Kernel templates are instantiated, and get their registers, while the host code is that of an earlier build."""
    assert unit.split
    host = None
    with contextlib.suppress(Unsplittable):
        host = Host(unit, number).find() if unit.split.has_kernel_templates else None
    return Device(unit, host.symbols if host else ()).compile().log


def lint(
    function: str, args: Sequence[Any], kwargs: Mapping[str, Any], call_line: int | None, root: Path, arch: str
) -> Transcript | None:
    """None when there is no device code, or when only a whole build can judge it."""
    try:
        recipe = read_call(function, args, kwargs, root)
        architectures = flags.arch_list_in(
            (path.read_text(errors="replace") for path in sorted(root.glob("*.py"))), arch
        )
    except (TypeError, ValueError, AttributeError, OSError):
        return None
    sources = [(number, source) for number, source in enumerate(recipe.sources) if source.is_cuda and recipe.cuda]
    try:
        with cache.Lease() as lease, contextlib.closing(Tools()) as tools:
            job = Job(lease, lambda event: None, tools, recipe, architectures, line_info=False)
            logs = [_device_log(Unit(job, source), number) for number, source in sources]
    except Rejected as rejection:
        return recipe.transcript(call_line, rejection.log, failed=True)
    except (Unsplittable, ToolMissing, OSError, *MISREADINGS):
        return None
    return recipe.transcript(call_line, "".join(logs), failed=False) if logs else None
