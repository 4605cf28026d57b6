"""Joins a candidate's C++ strings and local files into the one document that clangd reads, and maps places both ways.

One document lets a rename reach every source, saved or not. The libraries' includes move to its top, where clangd
parses them once, however the rest is edited. Lines and columns count from 0, in characters.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from workbench.core.request import Source
from workbench.source import documents
from workbench.source.cxx.lexer import blanked
from workbench.source.local_files import DATA_SUFFIXES
from workbench.ui.editor import languages

FileId = int | Path  # the key of an open tab, or a file on disk

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"] ?([^>"\n]+?) ?[>"])', re.MULTILINE)
_DEFINE_FLAG = re.compile(r"""["']-D(\w+)(?:=([\w.]+))?["']""")
_USES_TORCH = re.compile(r"\b(?:torch|at|c10)::|\bTORCH_")


class OpenFile(NamedTuple):
    """The text of a tab."""

    key: int
    path: Path | None
    text: str
    cuda_file: bool
    stored_files: tuple[Source, ...] = ()  # the local files of a version from the history


class Project(NamedTuple):
    """The tab that a question is about, and the open tabs that may be compiled with it."""

    asked: OpenFile
    candidate: OpenFile | None = None
    neighbours: tuple[OpenFile, ...] = ()


class Place(NamedTuple):
    file: FileId
    line: int
    column: int


class Part(NamedTuple):
    """One of the user's files."""

    file: FileId
    name: str
    text: str
    cuda_file: bool

    @property
    def cxx(self) -> str:
        return languages.separate(self.text, self.cuda_file).cuda


@dataclass
class Unit:
    """The document, and where each part of it came from."""

    includes: str  # its first lines. Documents that agree in these share clangd's slow work
    text: str = ""
    parts: dict[int, Part] = field(default_factory=dict)  # by their first line in the document
    moved_includes: dict[tuple[FileId, int], int] = field(default_factory=dict)  # a file's line, and the document's

    def part(self, file: FileId) -> Part | None:
        return next((part for part in self.parts.values() if part.file == file), None)

    def position(self, place: Place) -> tuple[int, int]:
        """The line and column in the document."""
        if (moved := self.moved_includes.get(place[:2])) is not None:
            return moved, len("#include <")
        first = next(first for first, part in self.parts.items() if part.file == place.file)
        return first + place.line, place.column

    def place(self, line: int, column: int) -> Place | None:
        """None for a line that is not the user's."""
        first = max((first for first in self.parts if first <= line), default=None)
        return None if first is None else Place(self.parts[first].file, line - first, column)


def assemble(project: Project) -> Unit:
    """This reads local files from disk, so call it on a background thread."""
    parts = _parts_of(project.candidate, project) if project.candidate else []
    if not any(part.file == project.asked.key for part in parts):
        parts = _parts_of(project.asked, project)
    code = {part: part.cxx for part in parts}
    included = {part: list(_INCLUDE.finditer(code[part])) for part in parts}
    libraries = [
        f"<{found[2]}>" for part in parts for found in included[part] if _local_header(found[2], parts) is None
    ]
    uses_torch = any(_USES_TORCH.search(text) for text in code.values())
    if uses_torch and not {"<torch/extension.h>", "<torch/torch.h>"} & set(libraries):
        libraries.insert(0, "<torch/types.h>")  # as load_inline adds
    libraries = list(dict.fromkeys(libraries))
    unit = Unit("".join(f"#include {library}\n" for library in libraries))
    # The first declaration ends what clangd parses once, so that editing a macro below does not start that over.
    pieces = [unit.includes, f"constexpr int {languages.FIELD} = 1;\n", *_macros_from_flags(parts)]
    line = "".join(pieces).count("\n")
    for part in _headers_first(parts, included):
        unit.parts[line] = part
        for found in included[part]:
            if f"<{found[2]}>" in libraries:
                unit.moved_includes[part.file, code[part].count("\n", 0, found.start())] = libraries.index(
                    f"<{found[2]}>"
                )
        pieces.append(_INCLUDE.sub(lambda found: blanked(found[0]), code[part]) + "\n")
        line += pieces[-1].count("\n")
    unit.text = "".join(pieces)
    return unit


def _parts_of(main: OpenFile, project: Project) -> list[Part]:
    """A tab, and the sources and headers that it uses. An open tab's text takes the place of its file's."""
    parts = [Part(main.key, main.path.name if main.path else "", main.text, main.cuda_file)]
    tabs = {tab.path.resolve(): tab for tab in (project.asked, *project.neighbours) if tab.path}
    for file in documents.local_files(main.path, main.text) if main.path else main.stored_files:
        if not file.name.endswith((".py", ".ptx", *DATA_SUFFIXES)):
            path = (main.path.parent / file.name).resolve() if main.path else Path(file.name)
            tab = tabs.get(path)
            if tab is None or tab.key != main.key:
                parts.append(Part(tab.key if tab else path, file.name, tab.text if tab else file.text, True))
    return parts


def _local_header(included: str, parts: list[Part]) -> Part | None:
    ending = "/" + re.sub(r"^(?:\.\.?/)+", "", included)
    return next((part for part in parts if part.cuda_file and f"/{part.name}".endswith(ending)), None)


def _headers_first(parts: list[Part], included: dict[Part, list[re.Match[str]]]) -> list[Part]:
    """Each file after those that it includes."""
    ordered: list[Part] = []
    seen: set[FileId] = set()

    def visit(part: Part | None) -> None:
        if part and part.file not in seen:
            seen.add(part.file)
            for found in included[part]:
                visit(_local_header(found[2], parts))
            ordered.append(part)

    for part in parts:
        visit(part)
    return ordered


def _macros_from_flags(parts: list[Part]) -> Iterator[str]:
    for part in parts:
        for name, value in _DEFINE_FLAG.findall(part.text) if not part.cuda_file else ():
            yield f"#define {name} {value or 1}\n"
