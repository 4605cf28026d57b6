"""Leads from the files of one build, as its tools name them, to the user's files."""

import ast
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from workbench.core.transcript import Segment, Transcript
from workbench.diagnostics import columns
from workbench.parsers.compiler_output import Place
from workbench.source.cxx import lexer, lookup
from workbench.source.embedded.evaluator.traced import NOWHERE, Traced
from workbench.source.embedded.source_map import Position, SourceMap
from workbench.source.python_text import Lines

_LIBRARY_HEADER = re.compile(r"/(?:site|dist)-packages/|^/usr/(?:local/)?(?:include|lib|cuda)|/targets/[^/]+/include/")


@dataclass(eq=False)
class CompiledFile:
    """A generated file, or a local one."""

    name: str
    lines: Lines
    segments: tuple[Segment, ...] | None  # None for a local file

    @property
    def text(self) -> str:
        return self.lines.text


class CompiledOffset(NamedTuple):
    """A character of a file that the compiler read. `BuildMap.position` finds where the user wrote it."""

    file: CompiledFile
    offset: int


class BuildMap:
    """Maps places in one build's generated and local files to positions in the user's files."""

    def __init__(self, sources: SourceMap, transcript: Transcript) -> None:
        self.sources = sources
        self.transcript = transcript
        self.files = [CompiledFile(unit.name, Lines(unit.text), unit.segments) for unit in transcript.units]
        self.files += [
            CompiledFile(name, Lines(text), None) for name, text in sources.files.items() if not name.endswith(".py")
        ]
        self._traces: dict[Segment, Traced | None] = {}

    def file(self, path: str) -> CompiledFile | None:
        """The file whose name is the longest end of the path."""
        path = "/" + re.sub(r"[^/.][^/]*/\.\./|(?<=/)\./", "", path)
        if _LIBRARY_HEADER.search(path[1:]):
            return None
        fitting = [(len(name), file) for file in self.files for name in self._names(file) if path.endswith(f"/{name}")]
        return max(fitting, key=lambda pair: pair[0])[1] if fitting else None

    def _names(self, file: CompiledFile) -> tuple[str, ...]:
        """A local file is also known by its path from the top of the project, which tells ../k.cu from k.cu."""
        if file.segments is not None:
            return (file.name,)
        return file.name, posixpath.normpath(posixpath.join(self.transcript.folder, file.name)).replace("../", "")

    def traced_segments(self) -> int:
        """How many of the compiled strings are known to come from these files."""
        segments = (segment for unit in self.transcript.units for segment in unit.segments)
        return sum(self._trace(segment) is not None for segment in segments)

    def _trace(self, segment: Segment) -> Traced | None:
        if segment not in self._traces:
            line = self.transcript.call_line
            self._traces[segment] = self.sources.trace(segment.text, line, segment.argument, segment.position)
        return self._traces[segment]

    def spot(self, place: Place, message: str = "") -> CompiledOffset | None:
        if file := self.file(place.file):
            return CompiledOffset(file, columns.offset_of(file.lines, place, message))
        if place.echo and place.file.endswith((".cu", ".cpp")) and not _LIBRARY_HEADER.search(place.file):
            # The candidate wrote this file itself, so the line that the tool shows is in one of its strings.
            file = CompiledFile(place.file, Lines(place.echo), (Segment(1, place.echo, ""),))
            return CompiledOffset(
                file, columns.offset_of(file.lines, Place("", 1, place.column, place.echo, place.caret))
            )
        return None

    def segment(self, spot: CompiledOffset) -> tuple[Segment, int] | None:
        """The user's string that holds the spot, and the offset in it."""
        for segment in spot.file.segments or ():
            offset = spot.offset - spot.file.lines.start(segment.first_line)
            if segment.text and 0 <= offset <= len(segment.text):
                return segment, min(offset, len(segment.text) - 1)
        return None

    def is_generated(self, spot: CompiledOffset) -> bool:
        return spot.file.segments is not None and self.segment(spot) is None

    def origin(self, spot: CompiledOffset) -> int:
        if spot.file.segments is None:
            origins = self.sources.files[spot.file.name].origins
            return origins[min(spot.offset, len(origins) - 1)] if origins else NOWHERE
        if (found := self.segment(spot)) is None:
            return NOWHERE
        segment, offset = found
        line = self.transcript.call_line
        trace = self._trace(segment)
        if trace is not None and trace.origins[offset] != NOWHERE:
            return trace.origins[offset]
        return self.sources.guess(segment.text, offset, line)

    def position(self, spot: CompiledOffset) -> Position | None:
        origin = self.origin(spot)
        return None if origin == NOWHERE else self.sources.position(origin)

    def end_column(self, spot: CompiledOffset, start: Position) -> int | None:
        """Past the token at the spot, if it is written in one piece."""
        token = next(iter(lexer.fragment_tokens(spot.file.text, spot.offset, spot.offset + 200)), None)
        last = token and self.position(CompiledOffset(spot.file, token.end - 1))
        if token and last and last[:2] == start[:2] and 0 <= last.column - start.column < 2 * len(token.text):
            return last.column + 1
        return None

    def call(self) -> tuple[Position, int | None]:
        """The name of the function at the call, and the column past it."""
        name, lines = self.sources.candidate.name, self.sources.lines
        line = self.transcript.call_line
        for call in self.sources.calls_at(line) if line else self.sources.calls:
            start, end = lines.span(call.node.func)
            first, last = lines.position(start), lines.position(end)
            return Position(name, *first), last[1] if last[0] == first[0] else None
        line = min(max(line or 1, 1), len(lines))
        text = lines.line(line)
        return Position(name, line, len(text) - len(text.lstrip()) + 1), len(text.rstrip()) + 1

    def flag(self, flag: str) -> tuple[Position, int] | None:
        """Where a compiler flag is written: in this call's arguments if it can be told, or else anywhere."""
        for call in self.sources.calls_at(self.transcript.call_line):
            for name in ("extra_cuda_cflags", "extra_cflags", "extra_ldflags"):
                flags = call.arguments.get(name)
                for item in flags if isinstance(flags, list | tuple) else ():
                    if isinstance(item, Traced) and flag in item and item.origins[0] != NOWHERE:
                        position = self.sources.position(item.origins[0])
                        return position, position.column + len(item)
        for node in ast.walk(self.sources.tree):
            if isinstance(node, ast.Constant) and node.value == flag:
                position = self.sources.position(self.sources.lines.span(node)[0] + 1)
                return position, position.column + len(flag)
        return None

    def functions(self, name: str) -> Iterator[tuple[CompiledOffset, lookup.Function]]:
        for file in self.files:
            for function in lookup.functions(file.text, name):
                yield CompiledOffset(file, function.name_start), function

    def definition(self, name: str) -> CompiledOffset | None:
        """Where a function is defined; failing that, where its name first appears, as in a macro that defines it."""
        if spot := next((spot for spot, function in self.functions(name) if function.defined), None):
            return spot
        for file in sorted(self.files, key=lambda file: file.name == "main.cpp"):
            if (offset := lookup.first_mention(file.text, name)) is not None:
                return CompiledOffset(file, offset)
        return None
