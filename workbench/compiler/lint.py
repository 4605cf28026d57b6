"""Compiles the sources of a call that was found in the text, and links nothing.

It imports neither torch nor the candidate. What it compiles goes to the cache, where the next run finds it.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from workbench.compiler.base import architectures, cache, flags, toolchain
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import SPLITTER_FAULTS, Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.recipe import File, Recipe, read_call
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast import parts
from workbench.compiler.fast.host import HostCode, HostCompiler
from workbench.compiler.fast.translation_unit import TranslationUnit
from workbench.core.transcript import Transcript

_CANNOT_JUDGE = (Unsplittable, ToolMissing, OSError, *SPLITTER_FAULTS)
_MOST_HOST_COMPILERS = 2


class _Half(NamedTuple):
    """What one compiler said of the device half or the host half of a source."""

    log: str
    failed: bool = False
    host: HostCode | None = None


def lint(
    function: str,
    args: Sequence[Any],
    kwargs: Mapping[str, Any],
    call_line: int | None,
    root: Path,
    arch: str,
    arch_chosen: bool = False,
    on_device_code: Callable[[Transcript], None] = lambda transcript: None,
) -> Transcript | None:
    """None when only a whole build can judge the sources. Host code is left out until its header is precompiled.

    If the device code compiles while g++ is still at work, `on_device_code` is told so at once.
    """
    try:
        recipe = read_call(function, args, kwargs, root)
        own_list = architectures.list_in(path.read_text(errors="replace") for path in sorted(root.rglob("*.py")))
        target = architectures.for_build(arch, arch_chosen, own_list)
        flags.require_toolchain(recipe, target)
    except (ToolMissing, TypeError, ValueError, AttributeError, OSError):
        return None
    halves = _compile_halves(recipe, target, lambda early: on_device_code(_transcript(recipe, call_line, early)))
    judged = [half for half in halves if half]
    return _transcript(recipe, call_line, judged) if judged else None


def compile_only(function: str, kwargs: Mapping[str, Any], root: Path, arch: str) -> Transcript:
    """Like `lint`, but it takes the time to judge everything. Raises ToolMissing, also for a bad `arch`."""
    recipe, target = read_call(function, (), kwargs, root), architectures.for_build(arch, True, "")
    flags.require_toolchain(recipe, target)
    halves = _compile_halves(recipe, target, lambda early: None)
    judged = [half for half in halves if half]
    if len(judged) < len(halves) and not any(half.failed for half in judged):
        judged = [_compile_whole(recipe, source, target) for source in recipe.sources]
    return _transcript(recipe, None, judged)


def _transcript(recipe: Recipe, call_line: int | None, halves: Sequence[_Half]) -> Transcript:
    return recipe.transcript(call_line, "".join(half.log for half in halves), any(half.failed for half in halves))


def _compile_halves(recipe: Recipe, target: str, on_device_code: Callable[[list[_Half]], None]) -> list[_Half | None]:
    """Each half of each source, with None for those that cannot be judged quickly."""
    try:
        with (
            cache.Lease() as lease,
            ThreadPoolExecutor(_MOST_HOST_COMPILERS) as pool,
            contextlib.closing(ToolRunner()) as tools,
        ):
            context = BuildContext(lease, lambda event: None, tools, recipe, target, False, quick_only=True)
            started = []
            for number, source in enumerate(recipe.sources):
                with contextlib.suppress(*_CANNOT_JUDGE):
                    unit = TranslationUnit(context, source)
                    compiler = HostCompiler(unit, number)
                    started.append((unit, compiler.find(), pool.submit(_host_half, compiler)))
            devices = {unit: _device_half(unit, cached) for unit, cached, _ in started if unit.split}
            if any(devices.values()) and not all(cached or host.done() for _, cached, host in started):
                on_device_code([half for half in devices.values() if half])
            hosts = {unit: host.result() for unit, _, host in started}
            for unit, cached, _ in started:
                half = hosts[unit]
                if half and not cached and unit.split and unit.split.has_kernel_templates:
                    devices[unit] = _device_half(unit, half.host)
            unread = [None] * (len(recipe.sources) - len(started))
            return [*hosts.values(), *devices.values(), *unread]
    except Rejected as rejection:  # an error in device code is the common case, and does not wait for the host
        return [_Half(rejection.log, failed=True)]
    except _CANNOT_JUDGE:
        return [None]


def _host_half(compiler: HostCompiler) -> _Half | None:
    try:
        if "clang" in toolchain.cxx().resolve().name:  # the host half is written for g++
            return None
        code = compiler.find() or compiler.compile()
    except Rejected as rejection:
        return _Half(rejection.log, failed=True)
    except _CANNOT_JUDGE:
        return None
    return _Half(code.log, host=code)


def _device_half(unit: TranslationUnit, host: HostCode | None) -> _Half | None:
    """Raises Rejected. Only the host's object says which instances of the kernel templates there are."""
    assert unit.split
    try:
        symbols = host.symbols if host and unit.split.has_kernel_templates else ()
        return _Half(parts.compile_device(unit, symbols).log)
    except _CANNOT_JUDGE:
        return None


def _compile_whole(recipe: Recipe, source: File, target: str) -> _Half:
    """One compiler for the whole source, with all of torch's headers, as in the stock build."""
    command: list[str | Path]
    if source.is_cuda:
        command = [toolchain.cuda_home() / "bin" / "nvcc", *flags.default_device(), "-Xptxas", "-v"]
        command += [*architectures.gencode(target), *flags.nvcc_spare_includes()]
    else:
        command = [toolchain.cxx(), *flags.default_host().variant]
    command += ["-DTORCH_EXTENSION_NAME=extension", *flags.user_includes(recipe), *flags.system_flags(recipe.cuda)]
    with cache.Lease() as lease, contextlib.closing(ToolRunner()) as tools:
        folder = lease.scratch()
        path = source.path or folder / source.name
        if source.path is None:
            path.write_bytes(source.content)
        result = tools.run([*command, "-c", path, "-o", "out.o"], folder)
    return _Half(result.log.replace(f"{recipe.root}/", ""), failed=not result.ok)
