"""Compiles a large device unit as several parts at once, each cached by its own text.

The whole unit is compiled beside them, as if there were no parts. It is stopped when they succeed. If one fails, or
they turn out not to be independent, its result stands, so every error is the whole unit's and no time is lost.
"""

import contextlib
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

from workbench.compiler.base.errors import Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast import error_triage, independence
from workbench.compiler.fast.device import DeviceCode, DeviceCompiler, DeviceText, Module
from workbench.compiler.fast.symbols import Symbol
from workbench.compiler.fast.translation_unit import TranslationUnit
from workbench.core.protocol import BUILD_CORES_VARIABLE

_FEWEST_CORES = 4
_MOST_CORES = 16


def usable_cores() -> int:
    chosen = os.environ.get(BUILD_CORES_VARIABLE, "")
    return int(chosen) if chosen.isdecimal() else min(len(os.sched_getaffinity(0)), _MOST_CORES)


def are_worthwhile(compiler: DeviceCompiler) -> bool:
    return usable_cores() >= _FEWEST_CORES and compiler.gains_from_cores()


def compile_device(unit: TranslationUnit, host_symbols: Sequence[Symbol] = ()) -> DeviceCode:
    """The machine code of a CUDA source, with the instances of its kernel templates that the host uses."""
    compiler = DeviceCompiler(unit, host_symbols)
    if not are_worthwhile(compiler):
        return compiler.compile()
    if code := compiler.find_code():
        return code
    code, is_whole = parts_or_whole(compiler, compiler.parts(usable_cores() - 1), unit.context.tools)
    if not is_whole:
        compiler.store_parts(code)
    return code


def parts_or_whole(compiler: DeviceCompiler, texts: Sequence[DeviceText], tools: ToolRunner) -> tuple[DeviceCode, bool]:
    """The code of these parts, or else, with True, that of the whole unit."""
    with ThreadPoolExecutor(2) as pool, contextlib.closing(tools.subset()) as for_whole:
        checked = pool.submit(compiler.check, for_whole)
        whole = pool.submit(compiler.make, compiler.whole, for_whole, usable_cores())
        with contextlib.suppress(Rejected, Unsplittable, ToolMissing):
            if texts and (code := _compile_parts(compiler, texts, checked, tools.subset())):
                return code, False
        checked.result()  # if both fail, its errors are the ones shown
        module = compiler.store(compiler.whole, whole.result())
    compiler.remember_ties(module)
    return DeviceCode([module], module.log, is_new=True), True


def _compile_parts(
    compiler: DeviceCompiler, texts: Sequence[DeviceText], checked: Future[None], tools: ToolRunner
) -> DeviceCode | None:
    """None, as soon as that is known, if they are not independent."""
    found = [compiler.find(text) for text in texts]
    with ThreadPoolExecutor(len(texts)) as pool, contextlib.closing(tools):
        making = {at: pool.submit(compiler.make_part, text, tools) for at, text in enumerate(texts) if not found[at]}
        modules = list(filter(None, found))
        for future in as_completed(making.values()):
            modules.append(future.result())
            if not _are_independent(modules):
                return None
        checked.result()  # nothing is stored before nvcc's host pass has accepted it
    stored = [known or compiler.store(texts[at], making[at].result()) for at, known in enumerate(found)]
    return joined(compiler, stored, is_new=bool(making))


def _are_independent(modules: Sequence[Module]) -> bool:
    kernels = [[one.mangled for one in module.symbols if one.is_kernel] for module in modules]
    return independence.are_independent([module.needs for module in modules], kernels)


def joined(compiler: DeviceCompiler, modules: Sequence[Module], is_new: bool) -> DeviceCode | None:
    if not _are_independent(modules):
        return None
    log = error_triage.joined_logs([module.log for module in modules], compiler.declared_names())
    return DeviceCode(list(modules), log, is_new)
