"""Recognises a file whose indentation was collapsed, and restores it."""

import itertools

from workbench.core.record import Record
from workbench.source.indentation.logical_lines import statements
from workbench.source.indentation.nesting import nest

_LEVEL = "    "


class Repair(Record, frozen=True):
    """A flattened text with its indentation restored, and the lines that the user should look over."""

    text: str  # has the same lines as before; only white space at their starts differs, and never inside a string
    guessed_lines: tuple[int, ...]  # counted from 1: another depth would be valid Python too


def looks_flattened(text: str) -> bool:
    """True when no line is indented further than any other, although a block needs it."""
    found = list(statements(text))
    indents = {statement.indent for statement in found} - {""}
    unindented = sum(a.opens and a.indent == b.indent for a, b in itertools.pairwise(found))
    if not indents:
        return unindented > 1
    # One forgotten indent in a file that has a single level is a slip; a level of one space is not a style.
    return len(indents) == 1 and unindented > (0 if indents == {" "} else 1)


def repair(text: str) -> Repair:
    """Indent by four spaces a level. A text that does not look flattened comes back as it is."""
    if not looks_flattened(text):
        return Repair(text, ())
    lines, found = text.split("\n"), list(statements(text))
    guessed, done = [], 0
    for statement, (depth, guess) in zip(found, nest(found, lines), strict=True):
        for number in range(done, statement.line):  # comments and blank lines go with what follows
            if lines[number][:1].isspace() or not statement.indent:
                lines[number] = _indented(lines[number], depth)
        lines[statement.line] = _indented(lines[statement.line], depth)
        for number in statement.continued:
            if number < len(lines):
                lines[number] = _indented(lines[number], depth + (lines[number].lstrip()[:1] not in (")", "]", "}")))
        if guess:
            guessed.append(statement.line + 1)
        done = statement.last_line + 1
    return Repair("\n".join(lines), tuple(guessed))


def _indented(line: str, depth: int) -> str:
    return _LEVEL * depth + line.lstrip() if line.strip() else ""
