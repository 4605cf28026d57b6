"""Decodes Python string literals, keeping the place of every character.

Only the span of a whole string expression is taken from the `ast` module: the positions of an f-string's parts are
missing in Python 3.11 and of another kind in 3.12.
"""

import ast
import codecs
import re
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field

from workbench.source.python_text import Lines

_OPENING = re.compile(r"""(?:\s|\\\n|\#[^\n]*)*+(?P<prefix>[a-zA-Z]{0,2})(?P<quote>\"\"\"|'''|"|')""")
_PLAIN = re.compile(r"""[^\\{}"']+""")
_ESCAPE = re.compile(r"""\\(?:[\n\\'"abfnrtv]|[0-7]{1,3}|x\w\w|u\w{4}|U\w{8}|N\{[^}]*\})""")
_IN_FIELD = re.compile(r"""\"\"\".*?\"\"\"|'''.*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'|[{}]""", re.DOTALL)


@dataclass(frozen=True)
class Literal:
    """One quoted token. `start` is at its prefix and `end` is past its closing quote."""

    start: int
    end: int
    prefix: str
    quote: str

    @property
    def raw(self) -> bool:
        return "r" in self.prefix.lower()

    @property
    def body_start(self) -> int:
        return self.start + len(self.prefix) + len(self.quote)

    @property
    def body_end(self) -> int:
        return self.end - len(self.quote)


@dataclass
class Decoded:
    """Adjacent literals as one string, without the fields of f-strings."""

    text: str = ""
    origins: "array[int]" = field(default_factory=lambda: array("i"))  # the offset that each character is written at
    fields: list[int] = field(default_factory=list)  # the offset of each field's opening brace
    literals: list[Literal] = field(default_factory=list)


def string_nodes(tree: ast.AST) -> Iterator[ast.Constant | ast.JoinedStr]:
    """Every whole string expression, in the order of the text."""
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.Constant) and isinstance(node.value, str)):
            yield node
        else:
            pending.extend(reversed(list(ast.iter_child_nodes(node))))


def decode(lines: Lines, node: ast.Constant | ast.JoinedStr) -> Decoded:
    position, end = lines.span(node)
    result = Decoded()
    pieces: list[str] = []
    while opening := _OPENING.match(lines.text, position, end):
        position = _decode_body(lines.text, opening, end, result, pieces)
        result.literals.append(Literal(opening.start("prefix"), position, opening["prefix"], opening["quote"]))
    result.text = "".join(pieces)
    return result


def _decode_body(text: str, opening: re.Match[str], end: int, result: Decoded, pieces: list[str]) -> int:
    raw, formatted = "r" in opening["prefix"].lower(), "f" in opening["prefix"].lower()
    position = opening.end()
    while position < end and not text.startswith(opening["quote"], position):
        piece, width = text[position], 1
        if plain := _PLAIN.match(text, position, end):
            piece, width = plain[0], len(plain[0])
        elif piece == "\\" and raw:
            if text[position + 1 : position + 2] in ("\\", "'", '"'):
                piece, width = text[position : position + 2], 2
        elif escape := _ESCAPE.match(text, position):
            piece, width = _unescape(escape[0]), len(escape[0])
        elif formatted and text.startswith(("{{", "}}"), position):
            width = 2
        elif formatted and piece == "{":
            result.fields.append(position)
            piece, width = "", _field_end(text, position, end) - position
        pieces.append(piece)
        result.origins.extend(range(position, position + len(piece)))
        position += width
    return position + len(opening["quote"])


def _unescape(escape: str) -> str:
    if escape[1].isdigit():
        return chr(int(escape[1:], 8))
    return codecs.decode(escape.encode(), "unicode_escape", "replace")


def _field_end(text: str, start: int, end: int) -> int:
    depth = 0
    for token in _IN_FIELD.finditer(text, start, end):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            return token.end()
    return end
