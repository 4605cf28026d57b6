"""Compiles the device code of a call that was found in the text. It imports neither torch nor the candidate."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.compiler.base import cache, flags
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import SPLITTER_FAULTS, Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.recipe import read_call
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast.device import DeviceCompiler
from workbench.compiler.fast.host import HostCompiler
from workbench.compiler.fast.translation_unit import TranslationUnit
from workbench.core.transcript import Transcript


def _device_log(unit: TranslationUnit, number: int) -> str:
    """What nvcc says of the device half. Kernel templates are instantiated only if the host half is cached."""
    assert unit.split
    host = None
    with contextlib.suppress(Unsplittable):
        host = HostCompiler(unit, number).find() if unit.split.has_kernel_templates else None
    return DeviceCompiler(unit, host.symbols if host else ()).compile().log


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
        with cache.Lease() as lease, contextlib.closing(ToolRunner()) as tools:
            context = BuildContext(lease, lambda event: None, tools, recipe, architectures, line_info=False)
            logs = [_device_log(TranslationUnit(context, source), number) for number, source in sources]
    except Rejected as rejection:
        return recipe.transcript(call_line, rejection.log, failed=True)
    except (Unsplittable, ToolMissing, OSError, *SPLITTER_FAULTS):
        return None
    return recipe.transcript(call_line, "".join(logs), failed=False) if logs else None
