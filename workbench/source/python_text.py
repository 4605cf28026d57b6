"""Parses Python quietly, and converts between offsets, lines and columns."""

import ast
import bisect
import re
import threading
import warnings

# The warning filters belong to the whole process, and two threads that swap them at once leave them swapped.
_FILTERS = threading.Lock()


def compile_quietly(text: str, flags: int = 0) -> object:
    """`compile` without its warnings: C source in a Python string is full of escapes that Python does not know."""
    with _FILTERS, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # With the name of a real file, Python would quote that file's line in an error instead of the text's.
        return compile(text, "<text>", "exec", flags, dont_inherit=True)


def parse_or_none(text: str) -> ast.Module | None:
    try:
        tree = compile_quietly(text, ast.PyCF_ONLY_AST)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    assert isinstance(tree, ast.Module)
    return tree


class Lines:
    """A text's lines. Offsets count characters from 0; lines and columns count from 1."""

    def __init__(self, text: str) -> None:
        self.text = text
        self._starts = [0, *(newline.end() for newline in re.finditer("\n", text))]

    def __len__(self) -> int:
        return len(self._starts)

    def start(self, line: int) -> int:
        return self._starts[min(max(line, 1), len(self)) - 1]

    def end(self, line: int) -> int:
        return self._starts[max(line, 1)] - 1 if max(line, 1) < len(self) else len(self.text)

    def line(self, line: int) -> str:
        return self.text[self.start(line) : self.end(line)]

    def offset(self, line: int, column: int) -> int:
        return min(self.start(line) + max(column, 1) - 1, self.end(line))

    def position(self, offset: int) -> tuple[int, int]:
        line = bisect.bisect_right(self._starts, offset)
        return line, offset - self._starts[line - 1] + 1

    def span(self, node: ast.expr | ast.stmt | ast.keyword) -> tuple[int, int]:
        return (
            self._from_bytes(node.lineno, node.col_offset),
            self._from_bytes(node.end_lineno or node.lineno, node.end_col_offset or 0),
        )

    def _from_bytes(self, line: int, count: int) -> int:
        """The `ast` module counts columns in UTF-8 bytes."""
        start = self.start(line)
        return start + len(self.text[start : start + count].encode("utf-8", "replace")[:count].decode(errors="ignore"))
