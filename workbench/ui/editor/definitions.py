"""Finds where a name is defined, in either language. It works on text that does not parse."""

import re
from collections.abc import Iterator

from workbench.source.cxx import lookup
from workbench.source.python_text import Lines
from workbench.ui.editor import languages, outline
from workbench.ui.editor.cuda_api import Signature

_LONGEST_DECLARATION = 160
_WORD_BEFORE = re.compile(r"\b(\w+)\s+$")
_BEFORE_A_USE = {"return", "else", "case", "in", "is", "not", "and", "or", "if", "yield"}


def definition(text: str, name: str, cuda_file: bool = False, line: int | None = None) -> tuple[int, int] | None:
    """The line and column, from 1, of the function or class of this name, or else of the nearest declaration.

    That is the last one up to `line`, or failing that the first one after it.
    """
    if symbol := next((symbol for symbol in outline.symbols(text, cuda_file) if symbol.name == name), None):
        return symbol.line, symbol.column
    python, cuda = languages.separate(text, cuda_file)
    lines = Lines(text)
    offsets = sorted([*lookup.declared_at(cuda, name), *_bound_at(python, name)])
    places = [lines.position(offset) for offset in offsets]
    earlier = [place for place in places if line is not None and place[0] <= line]
    return earlier[-1] if earlier else next(iter(places), None)


def declaration(text: str, name: str, cuda_file: bool, line: int) -> Signature | None:
    """The line that declares a name, for a hover that no language server answers."""
    place = definition(text, name, cuda_file, line)
    if place is None:
        return None
    code = Lines(text).line(place[0])
    start = max(code.rfind(mark, 0, place[1]) + 1 for mark in ";{}")
    return Signature(code[start : start + _LONGEST_DECLARATION].strip(), about=f"Declared at line {place[0]}.")


def _bound_at(python: str, name: str) -> Iterator[int]:
    """The offsets at which Python binds a name."""
    for found in re.finditer(rf"\b{re.escape(name)}\b", python):
        before = python[max(found.start() - 400, 0) : found.start()].rpartition("\n")[2]
        after = python[found.end() : found.end() + 400].partition("\n")[0]
        if _binds(before, after):
            yield found.start()


def _binds(before: str, after: str) -> bool:
    """Whether a name with this text around it on its line is a loop's variable, an import, a parameter or a target."""
    if "#" in before:
        return False
    if word := _WORD_BEFORE.search(before):  # `for`, `import` or `as`
        return word[1] not in _BEFORE_A_USE and re.match(r"\s*(?:$|[=;,()\[{:]|\w)", after) is not None
    if re.match(r"\s*def\s", before):
        return before.rstrip().endswith(("(", ",", "*"))
    starts_statement = re.fullmatch(r"\s*(?:self\.)?(?:\w+,\s*)*", before)
    return bool(starts_statement and re.match(r"(?:,\s*\w+)*(?::[^=]+)? =[^=]", after))
