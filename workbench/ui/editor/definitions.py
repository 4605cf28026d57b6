"""Finds where a name is defined, in either language. It works on text that does not parse."""

import re

from workbench.ui.editor import outline

_NOT_TYPES = {"return", "else", "case", "goto", "throw", "new", "delete", "in", "is", "not", "and", "or", "if", "yield"}
_BEFORE = re.compile(r"(?:\b(\w+)\s+|\b(\w+)[*&]+\s+|\w>[*&]*\s+|[(,]\s*(\w+)\s*[*&]+)$")


def definition(text: str, name: str, cuda_file: bool = False, line: int | None = None) -> tuple[int, int] | None:
    """The line and column, from 1, of the function or class of this name, or else of the nearest declaration.

    That is the last one up to `line`, or failing that the first one after it.
    """
    if symbol := next((symbol for symbol in outline.symbols(text, cuda_file) if symbol.name == name), None):
        return symbol.line, symbol.column
    word = re.compile(rf"\b{re.escape(name)}\b")
    places = [
        (number, found.start() + 1)
        for number, row in enumerate(text.split("\n"), 1)
        if name in row
        for found in word.finditer(row)
        if _declares(row[: found.start()], row[found.end() :], cuda_file)
    ]
    earlier = [place for place in places if line is not None and place[0] <= line]
    return earlier[-1] if earlier else next(iter(places), None)


def _declares(before: str, after: str, cuda_file: bool) -> bool:
    if "//" in before or ("#" in before and not re.match(r"\s*#\s*define\s+$", before)):
        return False
    if typed := _BEFORE.search(before[-200:]):  # a type, `#define`, `for`, `import` or `as`
        word = typed[1] or typed[2] or typed[3]
        return word not in _NOT_TYPES and re.match(r"\s*(?:$|[=;,()\[{:]|in\b|\w)", after) is not None
    if re.match(r"\s*def\s", before):
        return before.rstrip().endswith(("(", ",", "*"))
    if ";" in after.partition("#")[0] or cuda_file:  # the second name of `int a = 1, b = 2;`
        return bool(re.match(r"\s*\w+[\s*&]+\w[^()]*,\s*$", before) and re.match(r"\s*[=,;]", after))
    return bool(
        re.fullmatch(r"\s*(?:self\.)?(?:\w+,\s*)*", before) and re.match(r"(?:,\s*\w+)*(?::[^=]+)? =[^=]", after)
    )
