"""One text for a source and its local headers, and edits of it that leave every other token on its line and column."""

import bisect
import functools
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.base.recipe import File
from workbench.source.cxx import lexer
from workbench.source.cxx.macros import Macros

_MOST_HEADERS = 200
_MARKER = re.compile(r'^# (\d+) "((?:\\.|[^"\\])*)"( [12])?\n', re.MULTILINE)
_HAS_INCLUDE = re.compile(r'__has_include(_next)?\s*\(\s*(?:"([^"\n]+)"|<([^>\n]+)>)?\s*\)?')
_CACHED = ("includes", "macros", "conditionals", "tested_words", "_conditional_lines")

# These apply to the next statement or declaration, and go with it. Any other pragma may outlast the code around it.
LOCAL_PRAGMA = re.compile(r"(unroll|nounroll|omp|ivdep|nv_exec_check_disable|hd_warning_disable|GCC (unroll|ivdep))\b")

FindHeader = Callable[[str, File | None], File | None]


class Edit(NamedTuple):
    """A replacement of a range of the flat text."""

    start: int
    end: int
    text: str = ""  # goes in at `start`; the rest of the range is blanked


def marker(line: int, name: str, flag: str = "") -> str:
    escaped = name.encode().decode("latin-1").replace("\\", "\\\\").replace('"', '\\"')
    return f'# {line} "{escaped}"{flag}\n'


def _with_local_headers_found(text: str, file: File, find: FindHeader) -> str:
    """A directive with 1 for each `__has_include` of a local header, which the compilers would look for elsewhere."""

    def answer(asked: re.Match[str]) -> str:
        name = asked[2] or asked[3]
        if not name or asked[1]:
            raise Unsplittable(f"{file.name} asks for a header in a way that only the compiler can follow")
        return "1" + "\\\n" * asked[0].count("\n") if find(name, file if asked[2] else None) else asked[0]

    return _HAS_INCLUDE.sub(answer, text)


def _depths(directives: Sequence[lexer.Directive]) -> list[int]:
    """How many conditionals are open after each directive."""
    return list(itertools.accumulate(line.keyword.startswith("if") - (line.keyword == "endif") for line in directives))


def _is_pragma_once(line: lexer.Directive) -> bool:
    return line.keyword == "pragma" and [token.text for token in line.tokens] == ["once"]


def _has_guard(file: lexer.Lexed) -> bool:
    """Whether all of it lies in one `#ifndef NAME`, with `#define NAME` next and no other branch."""
    lines = [line for line in file.directives if not _is_pragma_once(line)]
    if len(lines) < 3 or lines[1].keyword != "define" or not lines[1].tokens:
        return False
    name = lines[1].tokens[0].text
    test = [lines[0].keyword, *(token.text for token in lines[0].tokens if token.text not in "()")]
    return (
        test in (["ifndef", name], ["if", "!", "defined", name])
        and all(depth > line.keyword.startswith("el") for line, depth in zip(lines[:-1], _depths(lines), strict=False))
        and all(lines[0].start < token.start < lines[-1].start for token in file.tokens)
    )


def _has_pragma_once(file: lexer.Lexed, name: str) -> bool:
    """One under an #if counts only in a header whose guard has the same effect."""
    depths = [at for line, at in zip(file.directives, _depths(file.directives), strict=True) if _is_pragma_once(line)]
    if depths and all(depths) and not _has_guard(file):
        raise Unsplittable(f"{name} has #pragma once under an #if")
    return 0 in depths


def _inline(file: File, find: FindHeader, stack: tuple[File, ...], entered: list[File]) -> str:
    text = file.text.removeprefix("\xef\xbb\xbf").replace("\r\n", "\n")
    lexed = lexer.lex(text)
    once = _has_pragma_once(lexed, file.name)
    if file in stack:
        if not (once or _has_guard(lexed)):
            raise Unsplittable(f"{file.name} includes itself, and has no guard")
        return ""
    pieces, position = [], 0
    for directive in lexed.directives:
        named = lexer.included_name(directive)
        if directive.keyword == "line" or directive.keyword.isdecimal():
            raise Unsplittable(f"{file.name} sets its own line numbers")
        if directive.keyword.startswith("include") and named is None:
            raise Unsplittable(f"{file.name} names a header through a macro")
        if _is_pragma_once(directive):
            replacement = "\n" * text.count("\n", directive.start, directive.end)
        elif named and (header := find(named[0], file if named[1] else None)):
            entered.append(header)
            if len(entered) > _MOST_HEADERS:
                raise Unsplittable(f"{named[0]} brings in a large header library")
            body = _inline(header, find, (*stack, file), entered)
            resume = marker(text.count("\n", 0, directive.end) + 1, file.name, " 2")
            replacement = f"{marker(1, header.name, ' 1')}{body}\n{resume}"
        elif any(token.text.startswith("__has_include") for token in directive.tokens):
            replacement = _with_local_headers_found(text[directive.start : directive.end], file, find)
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
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        for name in _CACHED:
            vars(self).pop(name, None)

    def _restate_lines(self) -> None:
        """Put a marker after each branch: a compiler counts the lines of a skipped one, but ignores its markers."""
        ends = [directive.end + 1 for directive in self.directives if directive.keyword.startswith(("el", "endif"))]
        pieces, position = [], 0
        for end in ends:
            if not _MARKER.match(self.text, end):
                pieces += [self.text[position:end], self.marker_at(end)]
                position = end
        if pieces:
            self._read("".join([*pieces, self.text[position:]]))

    @functools.cached_property
    def includes(self) -> list[tuple[str, lexer.Directive]]:
        """The headers that are left to the compiler."""
        return [(named[0], directive) for directive in self.directives if (named := lexer.included_name(directive))]

    @functools.cached_property
    def macros(self) -> Macros:
        return Macros(self.directives)

    @functools.cached_property
    def conditionals(self) -> list[lexer.Directive]:
        return [directive for directive in self.directives if directive.keyword.startswith(("if", "el", "endif"))]

    @functools.cached_property
    def tested_words(self) -> set[str]:
        """The names that conditionals ask about, themselves or through macros."""
        tests = (directive for directive in self.conditionals if directive.keyword not in ("else", "endif"))
        return self.macros.expand(set().union(*(lexer.words(directive.tokens) for directive in tests)))

    def directives_in(self, start: int, end: int) -> Sequence[lexer.Directive]:
        """Those that start within a range."""
        first, last = (
            bisect.bisect_right(self._directive_starts, start),
            bisect.bisect_left(self._directive_starts, end),
        )
        return self.directives[first:last]

    def defined_before(self, offset: int) -> set[str]:
        early = (directive for directive in self.directives if directive.start < offset and directive.tokens)
        return {directive.tokens[0].text for directive in early if directive.keyword == "define"}

    @functools.cached_property
    def _conditional_lines(self) -> set[int]:
        found, depths = set(), [0]  # for each open conditional, how many of those up to it are no include guards
        for line, following in zip(self.directives, [*self.directives[1:], None], strict=True):
            if depths[-1]:
                found.add(line.start)
            if line.keyword.startswith("if"):
                defined = following.tokens[:1] if following and following.keyword == "define" else []
                is_guard = line.keyword == "ifndef" and [one.text for one in defined] == [
                    one.text for one in line.tokens
                ]
                depths.append(depths[-1] + (not is_guard))
            elif line.keyword == "endif" and len(depths) > 1:
                depths.pop()
        return found

    def is_unconditional(self, directive: lexer.Directive) -> bool:
        """Whether a directive lies outside all conditionals, except for include guards."""
        return directive.start not in self._conditional_lines

    def write_originals(self, folder: Path) -> None:
        """Write out the files that the markers name. Compilers quote lines and count columns from them."""
        for file in self.files:
            if not os.path.isabs(file.name):
                (folder / file.name).parent.mkdir(parents=True, exist_ok=True)
                (folder / file.name).write_bytes(file.content)

    def position(self, offset: int) -> tuple[str, int, int]:
        """The file (as a marker spells it), line and column of an offset."""
        last = self._markers[max(bisect.bisect_right(self._markers, offset, key=re.Match.end) - 1, 0)]
        row, marker_row = (bisect.bisect_right(self._line_starts, at) - 1 for at in (offset, last.end()))
        return last[2], int(last[1]) + max(row - marker_row, 0), offset - self._line_starts[row] + 1

    def marker_at(self, offset: int) -> str:
        """A line after which a compiler counts itself on the line of `offset`."""
        name, line, _ = self.position(offset)
        return f'# {line} "{name}"\n'

    def _directive_at(self, offset: int) -> lexer.Directive | None:
        directive = self.directives[bisect.bisect_right(self._directive_starts, offset) - 1]
        return directive if directive.start < offset < directive.end else None

    def resume_at(self, offset: int) -> str:
        """Text that sets the compiler's line and column back to those of `offset`. A #define cannot hold it."""
        if self._directive_at(offset):
            return " "
        return f"\n{self.marker_at(offset)}" + " " * (self.position(offset)[2] - 1)

    def _blank(self, start: int, end: int) -> str:
        if self._directive_at(start):
            return "\\\n" * self.text.count("\n", start, end)  # a #define keeps its continuation lines
        pieces = []
        # Conditionals, definitions, markers and most pragmas reach beyond the code around them, so they stay.
        for directive in self.directives_in(start, end):
            is_local = directive.keyword == "pragma" and LOCAL_PRAGMA.match(lexer.on_one_line(directive.tokens))
            if not is_local and directive.end <= end:
                pieces += [
                    "\n" * self.text.count("\n", start, directive.start),
                    self.text[directive.start : directive.end],
                ]
                start = directive.end
        rest = self.text[start:end]
        return "".join([*pieces, "\n" * rest.count("\n"), " " * len(rest.rpartition("\n")[2])])

    def rewrite(self, edits: Iterable[Edit]) -> None:
        """Make edits for good, and read the text again."""
        self._read(self.edited(edits))

    def replace_lines(self, ranges: Iterable[tuple[int, int, str]]) -> None:
        """Put one line of text in place of each range of whole lines. Of their directives, only the markers stay."""
        pieces, position = [], 0
        for start, end, text in sorted(ranges):
            if start >= position:
                _, *rest = self.text[start:end].split("\n")
                markers = [line if _MARKER.match(line + "\n") else "" for line in rest]
                pieces += [self.text[position:start], "\n".join([text, *markers])]
                position = end
        self._read("".join([*pieces, self.text[position:]]))

    def edited(self, edits: Iterable[Edit]) -> str:
        """The text with these edits made. One that lies inside an earlier one is dropped."""
        pieces, position = [], 0
        for start, end, text in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
            if start < position:
                continue
            pieces += [self.text[position:start], text, self.resume_at(start) if text else "", self._blank(start, end)]
            position = end
        return "".join([*pieces, self.text[position:]])
