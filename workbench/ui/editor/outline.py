"""The kernels, functions and classes of a file. It works on text that does not parse."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from workbench.source.cxx import lookup
from workbench.source.python_text import Lines
from workbench.ui.editor import colouring, languages

Kind = Literal["kernel", "device function", "function", "struct", "class", "method"]


class Symbol(NamedTuple):
    line: int  # from 1
    column: int  # from 1, in characters
    name: str
    kind: Kind
    depth: int = 0


_DEFINITION = re.compile(rb"([ \t]*)(?:async +)?(def|class) +([\w\x80-\xff]+)")


def symbols(text: str, cuda_file: bool = False) -> list[Symbol]:
    """The definitions in both languages, from the top down. Those under `#if 0` are left out."""
    in_python = () if cuda_file else _python_symbols(text)
    return sorted([*in_python, *_cuda_symbols(languages.separate(text, cuda_file).cuda)])


def _python_symbols(text: str) -> Iterator[Symbol]:
    indents: list[int] = []  # of the definitions around the current line
    is_triton_kernel = False
    lines = colouring.colour_lines(text.encode("utf-8", "replace"), colouring.start(False))
    for number, (line, before, _) in enumerate(lines, 1):
        if before.quote:
            continue
        if definition := _DEFINITION.match(line):
            indent = len(definition[1])
            indents = [outer for outer in indents if outer < indent]
            kind: Kind = "class" if definition[2] == b"class" else "method" if indents else "function"
            name = definition[3].decode("utf-8", "replace")
            yield Symbol(number, definition.start(3) + 1, name, "kernel" if is_triton_kernel else kind, len(indents))
            indents.append(indent)
            is_triton_kernel = False
        elif re.match(rb"\s*@(triton\.)?jit\b", line):
            is_triton_kernel = True


def _cuda_symbols(cuda: str) -> Iterator[Symbol]:
    lines = Lines(cuda)
    for name, kind in lookup.definitions(cuda):
        yield Symbol(*lines.position(name.start), name.text, kind)
