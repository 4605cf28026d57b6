"""Splits Python into logical lines without regard to indentation, which the standard tokenizer insists on."""

import re
from collections.abc import Iterator
from typing import NamedTuple

_TOKEN = re.compile(
    r"""(?P<comment>\#[^\n]*)
    |(?P<string>\"\"\"(?:\\.|[^\\])*?(?:\"\"\"|\Z)|'''(?:\\.|[^\\])*?(?:'''|\Z)
        |"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*')
    |(?P<other>\\\n|[^\#"'\n()\[\]{}\\]+|.)""",
    re.VERBOSE | re.DOTALL,
)


class Statement(NamedTuple):
    """A logical line."""

    line: int  # counted from 0
    last_line: int
    continued: tuple[int, ...]  # its other lines, except those that begin inside a string
    indent: str
    code: str  # without comments, and with strings emptied

    @property
    def opens(self) -> bool:
        return self.code.endswith(":")


def statements(text: str) -> Iterator[Statement]:
    line = first = depth = 0
    code: list[str] = []
    continued: list[int] = []
    for token in _TOKEN.finditer(text + "\n"):
        piece = token[0]
        line += piece.count("\n")
        if piece == "\n" and not depth:
            if (joined := "".join(code)).strip():
                indent = joined[: len(joined) - len(joined.lstrip())]
                yield Statement(first, line - 1, tuple(continued), indent, joined.strip())
            first, code, continued = line, [], []
        elif piece in ("\n", "\\\n"):
            continued.append(line)
            code.append(" ")
        elif token.lastgroup != "comment":
            depth = max(0, depth + (piece in "([{") - (piece in ")]}"))
            code.append('""' if token.lastgroup == "string" else piece)
