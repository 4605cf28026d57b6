"""One text for a source and its local headers, and edits of it that leave every other token on its line and column."""

import bisect
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.base.recipe import File
from workbench.source.cxx import lexer

_MOST_HEADERS = 200
_MARKER = re.compile(r'^# (\d+) "((?:\\.|[^"\\])*)"( [12])?\n', re.MULTILINE)

FindHeader = Callable[[str, File | None], File | None]


class Edit(NamedTuple):
    """A replacement of a range of the flat text."""

    start: int
    end: int
    text: str = ""  # goes in at `start`; the rest of the range is blanked


def marker(line: int, name: str, flag: str = "") -> str:
    escaped = name.encode().decode("latin-1").replace("\\", "\\\\").replace('"', '\\"')
    return f'# {line} "{escaped}"{flag}\n'


def _inline(file: File, find: FindHeader, stack: tuple[File, ...], entered: list[File]) -> str:
    text = file.text.removeprefix("\xef\xbb\xbf").replace("\r\n", "\n")
    pieces, position, once = [], 0, False
    for directive in lexer.lex(text).directives:
        named = lexer.included_name(directive)
        if directive.keyword == "line" or directive.keyword.isdecimal():
            raise Unsplittable(f"{file.name} sets its own line numbers")
        if directive.keyword.startswith("include") and named is None:
            raise Unsplittable(f"{file.name} names a header through a macro")
        if directive.keyword == "pragma" and [token.text for token in directive.tokens] == ["once"]:
            once, replacement = True, ""
        elif named and (header := find(named[0], file if named[1] else None)):
            entered.append(header)
            if len(entered) > _MOST_HEADERS:
                raise Unsplittable(f"{named[0]} brings in a large header library")
            # A header that includes itself, however indirectly, is guarded and adds nothing the second time.
            body = "" if header in (*stack, file) else _inline(header, find, (*stack, file), entered)
            resume = marker(text.count("\n", 0, directive.end) + 1, file.name, " 2")
            replacement = f"{marker(1, header.name, ' 1')}{body}\n{resume}"
        else:
            continue
        pieces += [text[position : directive.start], replacement]
        position = directive.end
    whole = "".join([*pieces, text[position:]])
    if not once or not stack:
        return whole
    guard = "WORKBENCH_ONCE_" + file.name.encode().hex()
    return f"#ifndef {guard}\n#define {guard}\n{marker(1, file.name)}{whole}\n#endif"


class FlatSource:
    """A source with its local headers written in place, between line markers."""

    def __init__(self, source: File, find: FindHeader) -> None:
        entered: list[File] = []
        self.source = source
        self._read(marker(1, source.name) + _inline(source, find, (), entered) + "\n")
        self.files = tuple(dict.fromkeys([source, *entered]))
        self._restate_lines()

    def _read(self, text: str) -> None:
        self.text = text
        self.tokens, self.directives = lexer.lex(text)
        self._markers = list(_MARKER.finditer(text))
        self._directive_starts = [directive.start for directive in self.directives]

    def _restate_lines(self) -> None:
        """Put a marker after each branch: a compiler counts the lines of a skipped one, but ignores its markers."""
        ends = [directive.end + 1 for directive in self.directives if directive.keyword.startswith(("el", "endif"))]
        pieces, position = [], 0
        for end in ends:
            if not _MARKER.match(self.text, end):
                name, line, _ = self.position(end)
                pieces += [self.text[position:end], f'# {line} "{name}"\n']
                position = end
        if pieces:
            self._read("".join([*pieces, self.text[position:]]))

    @functools.cached_property
    def includes(self) -> list[tuple[str, lexer.Directive]]:
        """The headers that are left to the compiler."""
        return [(named[0], directive) for directive in self.directives if (named := lexer.included_name(directive))]

    @functools.cached_property
    def tested_words(self) -> set[str]:
        """The names that conditionals ask about."""
        tests = (directive for directive in self.directives if directive.keyword.startswith(("if", "elif")))
        return set().union(*(lexer.words(directive.tokens) for directive in tests))

    def defined_before(self, offset: int) -> set[str]:
        early = (directive for directive in self.directives if directive.start < offset and directive.tokens)
        return {directive.tokens[0].text for directive in early if directive.keyword == "define"}

    def is_unconditional(self, directive: lexer.Directive) -> bool:
        """Whether a directive lies outside all conditionals, except for include guards."""
        opened: list[bool] = []
        for earlier, following in itertools.pairwise(self.directives):
            if earlier is directive:
                break
            if earlier.keyword.startswith("if"):
                opened.append(earlier.keyword == "ifndef" and following.keyword == "define")
            elif earlier.keyword == "endif" and opened:
                opened.pop()
        return all(opened)

    def write_originals(self, folder: Path) -> None:
        """Write out the files that the markers name. Compilers quote lines and count columns from them."""
        for file in self.files:
            if not os.path.isabs(file.name):
                (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / file.name).write_bytes(file.content)

    def position(self, offset: int) -> tuple[str, int, int]:
        """The file (as a marker spells it), line and column of an offset."""
        last = self._markers[max(bisect.bisect_right(self._markers, offset, key=re.Match.end) - 1, 0)]
        return (
            last[2],
            int(last[1]) + self.text.count("\n", last.end(), offset),
            offset - self.text.rfind("\n", 0, offset),
        )

    def _directive_at(self, offset: int) -> lexer.Directive | None:
        directive = self.directives[bisect.bisect_right(self._directive_starts, offset) - 1]
        return directive if directive.start < offset < directive.end else None

    def resume_at(self, offset: int) -> str:
        """Text that sets the compiler's line and column back to those of `offset`. A #define cannot hold it."""
        if self._directive_at(offset):
            return " "
        _, line, column = self.position(offset)
        return f"\n#line {line}\n" + " " * (column - 1)

    def _blank(self, start: int, end: int) -> str:
        if self._directive_at(start):
            return "\\\n" * self.text.count("\n", start, end)  # a #define keeps its continuation lines
        pieces = []
        first, last = (bisect.bisect_left(self._directive_starts, offset) for offset in (start, end))
        # Conditionals, definitions and markers reach beyond the code around them, so they stay.
        for directive in self.directives[first:last]:
            if directive.keyword != "pragma" and directive.end <= end and directive.start > start:
                pieces += [
                    "\n" * self.text.count("\n", start, directive.start),
                    self.text[directive.start : directive.end],
                ]
                start = directive.end
        rest = self.text[start:end]
        return "".join([*pieces, "\n" * rest.count("\n"), " " * len(rest.rpartition("\n")[2])])

    def edited(self, edits: Iterable[Edit]) -> str:
        """The text with these edits made. One that lies inside an earlier one is dropped."""
        pieces, position = [], 0
        for start, end, text in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
            if start < position:
                continue
            pieces += [self.text[position:start], text, self.resume_at(start) if text else "", self._blank(start, end)]
            position = end
        return "".join([*pieces, self.text[position:]])
