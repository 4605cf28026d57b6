"""The kernels, functions and classes of a file. It works on text that does not parse."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from workbench.ui.editor import lexer

Kind = Literal["kernel", "device function", "function", "struct", "class", "method"]


class Symbol(NamedTuple):
    line: int  # from 1
    column: int  # from 1, in characters
    name: str
    kind: Kind
    depth: int = 0


_DEFINITION = re.compile(rb"([ \t]*)(?:async +)?(def|class) +([\w\x80-\xff]+)")
_NOT_CODE = re.compile(
    r'//[^\n]*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|\'(?:\\.|[^\'\\\n])\'|^[ \t]*#(?:\\+\n|[^\n])*', re.DOTALL | re.MULTILINE
)
_ATTRIBUTES = {"__launch_bounds__", "__cluster_dims__", "__attribute__", "__align__", "alignas", "decltype", "noexcept"}
_CONTROL = {"if", "for", "while", "switch", "catch"}


def symbols(text: str, cuda_file: bool = False) -> list[Symbol]:
    found, cuda, decorated = [], [], False
    indents: list[int] = []
    lines = lexer.lex_lines(text.encode("utf-8", "replace"), lexer.start(cuda_file))
    for number, (line, before, lexed) in enumerate(lines, 1):
        kept = ""
        for start, end in lexed.cuda_spans:
            kept = kept.ljust(len(line[:start].decode("utf-8", "replace"))) + line[start:end].decode("utf-8", "replace")
        cuda.append(kept.rstrip("\r\n"))
        if before.cuda or before.quote:
            continue
        if definition := _DEFINITION.match(line):
            indent = len(definition[1])
            indents = [outer for outer in indents if outer < indent]
            kind: Kind = "class" if definition[2] == b"class" else "method" if indents else "function"
            name = definition[3].decode("utf-8", "replace")
            found.append(Symbol(number, definition.start(3) + 1, name, "kernel" if decorated else kind, len(indents)))
            indents.append(indent)
            decorated = False
        elif re.match(rb"\s*@(triton\.)?jit\b", line):
            decorated = True
    return sorted([*found, *_cuda_symbols("\n".join(cuda))])


def _cuda_symbols(text: str) -> Iterator[Symbol]:
    code = _NOT_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)
    line, counted = 1, 0
    depth = start = 0  # `depth` counts the braces of the body that is being skipped
    for mark in re.finditer(r"[{};]", code):
        if depth:
            depth += {"{": 1, "}": -1, ";": 0}[mark[0]]
        elif mark[0] == "{" and not re.search(
            r"\b(namespace\b[\w\s:]*|extern\s*)$", head := code[start : mark.start()]
        ):
            depth = 1
            if named := _name_in(head):
                offset, name, kind = named
                position = start + offset
                column = position - code.rfind("\n", 0, position)
                line, counted = line + code.count("\n", counted, position), position
                yield Symbol(line, column, name, kind)
        start = mark.end()


def _name_in(head: str) -> tuple[int, str, Kind] | None:
    """What the text before an opening brace defines: the name's offset, the name and its kind."""
    level = opened = 0
    for bracket in re.finditer(r"[()]", head):
        level += 1 if bracket[0] == "(" else -1
        if bracket[0] == "(" and level == 1:
            opened = bracket.start()
        elif bracket[0] == ")" and level == 0:
            name = re.search(r"(\w+)\s*(?:<[^<>()]*>\s*)?$", head[:opened])
            if name and name[1] not in _ATTRIBUTES | _CONTROL:
                kind: Kind = (
                    "kernel" if "__global__" in head else "device function" if "__device__" in head else "function"
                )
                return name.start(), name[1], kind
    if record := re.search(r"\b(?:struct|class|union|enum)\s+(?:\w+\(\w+\)\s*)?(\w+)\s*(?::[^:].*)?$", head, re.DOTALL):
        return record.start(1), record[1], "struct"
    return None
