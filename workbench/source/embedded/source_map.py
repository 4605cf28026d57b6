"""Leads from a character of a compiled string back to where the user wrote it.

An origin is an offset into the candidate's text followed by the local files' texts.
"""

import ast
import bisect
import functools
import itertools
from array import array
from collections.abc import Iterator
from typing import NamedTuple

from workbench.core.request import Source
from workbench.source import sol_solution
from workbench.source.embedded import literals, similar_lines
from workbench.source.embedded.evaluator import traced
from workbench.source.embedded.evaluator.expressions import text_of
from workbench.source.embedded.evaluator.program import Call, builder_calls
from workbench.source.embedded.evaluator.traced import HOLE, NOWHERE, Traced
from workbench.source.python_text import Lines, parse_or_none


class Position(NamedTuple):
    """A place in one of the user's files. Lines and columns count from 1."""

    file: str
    line: int
    column: int


class SourceMap:
    """A candidate's calls of load_inline and load, and the origin of each character in their sources."""

    def __init__(
        self, candidate: Source, local_files: tuple[Source, ...], arch: str | None = None, is_helper: bool = False
    ) -> None:
        """With `is_helper`, `candidate` is one of the local files, and the calls are that file's."""
        self.candidate = candidate
        local_files = tuple(file for file in local_files if not file.is_binary)
        self._sources = (candidate, *local_files)
        self._lines = [Lines(source.text) for source in self._sources]
        self._bases = [0, *itertools.accumulate(len(source.text) + 1 for source in self._sources)]
        self.lines = self._lines[0]
        self.files = {
            file.name: traced.traced(file.text, array("i", range(base, base + len(file.text))))
            for file, base in zip(local_files, self._bases[1:], strict=False)
        }
        self.tree = parse_or_none(candidate.text) or ast.Module([], [])
        # A SOL-ExecBench solution carries its files in its own strings, and writes them out when it is loaded.
        nodes = sol_solution.source_nodes(candidate.text, self.tree)
        self.carried = {name: text_of(self.lines, node) for name, node in nodes.items()}
        self.files |= self.carried
        path = candidate.name if is_helper else candidate.name.rpartition("/")[2]
        self.calls = builder_calls(self.tree, self.lines, path, self.files, arch)

    def position(self, origin: int) -> Position:
        index = bisect.bisect_right(self._bases, origin) - 1
        return Position(self._sources[index].name, *self._lines[index].position(origin - self._bases[index]))

    def calls_at(self, line: int | None) -> list[Call]:
        return [call for call in self.calls if call.node.lineno <= (line or 0) <= (call.node.end_lineno or 0)]

    def trace(self, text: str, call_line: int | None = None, argument: str = "", index: int = 0) -> Traced | None:
        """Give every character of a string that was passed to a call its origin, if the evaluator saw it made."""
        at_line = self.calls_at(call_line)
        expected = [string for call in at_line for string in strings_of(call, argument)[index : index + 1]]
        known = [*expected, *self._arguments(at_line), *self._arguments(self.calls), *self._strings]
        for string in known:
            if string == text:
                return string
        # A template that is mostly holes fits nearly anything.
        templates = [s for s in known if HOLE in s and len(s) - s.count(HOLE) > len(text) // 4]
        return next(filter(None, (_fill_holes(template, text) for template in templates)), None)

    def guess(self, text: str, offset: int, call_line: int | None = None) -> int:
        """The origin of one character of a string that cannot be traced, by its likeness to the file's strings."""
        return similar_lines.origin(text, offset, [*self._arguments(self.calls_at(call_line)), *self._strings])

    def literal_at(self, offset: int) -> literals.Literal | None:
        for node in literals.string_nodes(self.tree):
            start, end = self.lines.span(node)
            if start <= offset < end:
                return next((found for found in literals.decode(self.lines, node).literals if offset < found.end), None)
        return None

    @functools.cached_property
    def _strings(self) -> list[Traced]:
        return [*(text_of(self.lines, node) for node in literals.string_nodes(self.tree)), *self.files.values()]

    @staticmethod
    def _arguments(calls: list[Call]) -> Iterator[Traced]:
        for call, argument in itertools.product(calls, ("cuda_sources", "cpp_sources")):
            yield from strings_of(call, argument)


@functools.lru_cache(maxsize=4)
def source_map(candidate: Source, local_files: tuple[Source, ...] = (), is_helper: bool = False) -> SourceMap:
    return SourceMap(candidate, local_files, is_helper=is_helper)


def strings_of(call: Call, argument: str) -> list[Traced]:
    """An argument that is a string or a list of them. What is not known is a hole."""
    value = call.arguments.get(argument) or []
    items = value if isinstance(value, list | tuple) else [value]
    return [traced.at(item if isinstance(item, str) else HOLE, NOWHERE) for item in items]


def _fill_holes(template: Traced, text: str) -> Traced | None:
    """What fills a hole comes from the field that made it, unless it has lines: those are written somewhere else."""
    first, *rest = traced.pieces(template, template.split(HOLE), 1)
    if not text.startswith(first) or not text.endswith(rest[-1]):
        return None
    parts, done, hole = [first], len(first), len(first)
    for part in rest:
        start = len(text) - len(part) if part is rest[-1] else text.find(part, done)
        if start < done:
            return None
        filling = text[done:start]
        parts += [traced.at(filling, NOWHERE if "\n" in filling else template.origins[hole]), part]
        done, hole = start + len(part), hole + 1 + len(part)
    return traced.concatenate(parts)
