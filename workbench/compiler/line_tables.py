"""Builds an extension again with the information that ties its code to source lines, and does not load it.

Ordinary builds leave that out, so that they cost nothing extra and stay the same as stock's.
"""

import contextlib
import dataclasses
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal, NamedTuple

from workbench.compiler.base import cache, toolchain
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import SPLITTER_FAULTS, Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.recipe import Recipe
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast.build import FastBuild
from workbench.compiler.fast.host import HostCompiler
from workbench.compiler.fast.translation_unit import TranslationUnit
from workbench.core.events import OnEvent
from workbench.parsers.elf import Elf

_LABEL = "workbench_line_"


class NoLines(Exception):
    """The build failed. The text says why, as the end of a sentence."""


class HostLine(NamedTuple):
    offset: int  # in its function
    file: str
    line: int


class HostFunction(NamedTuple):
    symbol: str
    size: int
    lines: list[HostLine]  # by offset


def host_code(recipe: Recipe, architectures: str) -> list[HostFunction]:
    """The extension's C++ functions, with the line that each run of instructions came from.

    With -g the precompiled header is refused, and this would take ten times as long. So g++ writes the lines as
    comments in its assembly, and each becomes a symbol, to which the assembler gives an address.
    """
    try:
        with _building(recipe, architectures, lambda event: None, line_info=False) as context:
            context.quick_only = True
            units = [TranslationUnit(context, source) for source in recipe.sources]
            with ThreadPoolExecutor() as pool:
                return [each for some in pool.map(_host_functions, units, itertools.count()) for each in some]
    except (Unsplittable, *SPLITTER_FAULTS) as reason:
        raise NoLines(f"it needs the stock build, because {reason}") from None


def _host_functions(unit: TranslationUnit, number: int) -> list[HostFunction]:
    places: list[tuple[str, int]] = []

    def labelled(comment: re.Match[str]) -> str:
        places.append((unit.context.with_relative_paths(comment[1]), int(comment[2])))
        return f".type {_LABEL}{len(places) - 1}, %function\n{_LABEL}{len(places) - 1}:"

    folder = unit.context.lease.scratch()
    text = re.sub(
        r"^(?:#|//) (\S[^\n]*?):(\d+): .*", labelled, HostCompiler(unit, number).listing(), flags=re.MULTILINE
    )
    (folder / "lines.s").write_text(text, "latin-1")
    if not unit.context.tools.run([toolchain.cxx(), "-c", "lines.s"], folder).ok:
        raise Unsplittable("its assembly could not be labelled")
    symbols = list(Elf((folder / "lines.o").read_bytes()).functions())
    labels = defaultdict(list)
    for each in symbols:
        if each.symbol.startswith(_LABEL):
            labels[each.section].append((each.address, *places[int(each.symbol.removeprefix(_LABEL))]))
    return [
        HostFunction(
            symbol,
            size,
            [HostLine(at - start, file, line) for at, file, line in labels[section] if 0 <= at - start < size],
        )
        for symbol, start, size, section in symbols
        if size
    ]


def device_code(
    recipe: Recipe,
    architectures: str,
    kind: Literal["ptx", "elf"],
    on_event: OnEvent,
    debuggable: bool = False,
) -> list[bytes]:
    """The extension's PTX modules or cubins, with line tables.

    `debuggable` code is not optimised, and describes its variables. Cubins are for a post-mortem, which
    cannot wait for a stock build.
    """
    if (cuobjdump := toolchain.find_tool("cuobjdump")) is None:
        raise NoLines("cuobjdump is not installed. Get it with `pip install nvidia-cuda-cuobjdump`")
    added = [*_ptx_targets(recipe.cuda_cflags), *(["-G"] if debuggable else [])]
    recipe = dataclasses.replace(recipe, cuda_cflags=(*recipe.cuda_cflags, *added))
    with_ptx = re.sub(r"(\d+\.\d[af]?)(?:\+PTX)?", r"\1+PTX", architectures)
    with _building(recipe, with_ptx, on_event, line_info=not debuggable) as context:
        library = _library(context, may_be_slow=kind == "ptx")
        folder = context.lease.scratch()
        context.tools.run([cuobjdump, f"--extract-{kind}", "all", library], folder)
        return [path.read_bytes() for path in sorted(folder.iterdir())]


@contextlib.contextmanager
def _building(recipe: Recipe, architectures: str, on_event: OnEvent, line_info: bool) -> Iterator[BuildContext]:
    try:
        with cache.Lease() as lease, contextlib.closing(ToolRunner()) as tools:
            yield BuildContext(lease, on_event, tools, recipe, architectures, line_info)
    except Rejected as rejection:
        error = re.search(r"^.*\b(?:error|fatal)\b.*", rejection.log, re.MULTILINE)
        raise NoLines(f"it does not build with line tables ({error[0] if error else 'no message'})") from None
    except (ToolMissing, OSError) as error:
        raise NoLines(str(error).rstrip(".")) from None


def _ptx_targets(cuda_cflags: Sequence[str]) -> list[str]:
    """A candidate that names its own targets may embed machine code alone."""
    virtual = dict.fromkeys(re.findall(r"arch=(compute_\w+),code=", " ".join(cuda_cflags)))
    return [f"-gencode=arch={name},code={name}" for name in virtual]


def _library(context: BuildContext, may_be_slow: bool) -> Path:
    try:
        return FastBuild(context).run().library
    except (Unsplittable, *SPLITTER_FAULTS) as reason:
        key = cache.key("line tables", context.key(stock=True))
        if entry := context.lease.find(key):
            return entry / "library.so"
        if not may_be_slow:
            raise NoLines(f"it needs the stock build, because {reason}") from None
    from workbench.compiler import stock  # here, because it imports torch, which a post-mortem does without

    built = stock.build(dataclasses.replace(context, tools=ToolRunner()), None, lambda line: None)
    return context.lease.store(key, {"library.so": built.library}) / "library.so"
