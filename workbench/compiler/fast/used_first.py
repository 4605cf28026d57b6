"""Compiles the kernels that earlier runs used, and leaves the others to compile while this run goes on."""

import contextlib
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast import error_triage, parts
from workbench.compiler.fast.device import DeviceCode, DeviceCompiler, DeviceText, Module
from workbench.compiler.fast.symbols import Symbol
from workbench.compiler.fast.translation_unit import TranslationUnit


class Rest:
    """The parts of a unit that no earlier run used. They compile from the moment that this is made."""

    def __init__(self, compiler: DeviceCompiler, texts: Sequence[DeviceText], tools: ToolRunner) -> None:
        self._compiler, self._texts, self._tools = compiler, texts, tools
        self._pool = ThreadPoolExecutor(len(texts))
        self._found = [compiler.find(text) for text in texts]
        self._making: dict[int, Future[Module]] = {
            at: self._pool.submit(compiler.make_part, text, tools)
            for at, text in enumerate(texts)
            if not self._found[at]
        }

    @property
    def is_done(self) -> bool:
        return all(future.done() for future in self._making.values())

    def joined_to(self, first: DeviceCode) -> DeviceCode:
        """Wait for them. Raises Rejected if one has an error, and Unsplittable if the unit has to be one module."""
        modules = [
            known or self._compiler.store(self._texts[at], self._making[at].result())
            for at, known in enumerate(self._found)
        ]
        if (code := parts.joined(self._compiler, [*first.modules, *modules], is_new=True)) is None:
            raise Unsplittable("its kernels are not independent")
        self._compiler.store_parts(code)
        return code

    def close(self) -> None:
        self._tools.close()
        self._pool.shutdown()


class EarlyCode(NamedTuple):
    """The machine code of a CUDA source, less that of the kernels which are left out."""

    code: DeviceCode
    left_out: frozenset[Symbol] = frozenset()  # their host stubs
    rest: Rest | None = None

    def completed(self) -> "EarlyCode":
        return EarlyCode(self.rest.joined_to(self.code)) if self.rest else self


def compile_device(
    unit: TranslationUnit, host_symbols: Sequence[Symbol], used: Collection[str], background: contextlib.ExitStack
) -> EarlyCode:
    """`used` are the names of host stubs. Closing `background` stops what still compiles."""
    compiler, cores, tools = DeviceCompiler(unit, host_symbols), parts.usable_cores(), unit.context.tools
    if code := compiler.find_code():
        return EarlyCode(code)
    if not parts.are_worthwhile(compiler) or (split := compiler.parts_by_use(used, cores - 1)) is None:
        return EarlyCode(parts.compile_device(unit, host_symbols))
    rest = background.enter_context(contextlib.closing(Rest(compiler, split.later, tools.subset())))
    code, is_whole = parts.parts_or_whole(compiler, split.first, tools)
    if is_whole:
        rest.close()
        return EarlyCode(code)
    # Only all the parts together show that a declaration is unused.
    log = error_triage.without_false_warnings(code.log, compiler.declared_names())
    return EarlyCode(code._replace(log=log, is_new=True), split.left_out, rest)
