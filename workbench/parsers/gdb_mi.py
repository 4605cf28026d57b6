"""Reads the lines of gdb's machine interface, which cuda-gdb shares."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_RECORD = re.compile(r"\d*([\^*+=])([\w-]+)(,.*)?")
_STREAM = re.compile(r'([~@&])(".*")')
_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|[\w-]+=|[{}\[\]]')


class Message(NamedTuple):
    """One line. A line that is not the interface's, such as a library's warning, has no `kind` and keeps its text."""

    kind: str  # "^" answers a command, "*" says that the program runs or has stopped, "~" is text for a person
    name: str  # "done", "error", "stopped", ...; for text, the text
    fields: dict[str, Any]


def parse(line: str) -> Message:
    line = line.rstrip("\r\n")
    if stream := _STREAM.fullmatch(line):
        return Message(stream[1], _unquoted(stream[2]), {})
    if record := _RECORD.fullmatch(line):
        return Message(record[1], record[2], dict(_items(iter(_TOKEN.findall(record[3] or "")))))
    return Message("", line, {})


def quoted(text: str) -> str:
    """As one argument of a command."""
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def _items(tokens: Iterator[str]) -> Iterator[tuple[str, Any]]:
    """The names and values up to the next closing bracket. A list drops the names that its items may have."""
    name = ""
    for token in tokens:
        if token in ("}", "]"):
            return
        if token == "{":
            yield name, dict(_items(tokens))
        elif token == "[":
            yield name, [value for _, value in _items(tokens)]
        elif token.startswith('"'):
            yield name, _unquoted(token)
        name = token[:-1] if token.endswith("=") else ""


def _unquoted(text: str) -> str:
    """gdb writes C's escapes, with each byte of UTF-8 in octal, and \\e for the escape character."""
    standard = re.sub(r"\\(.)", lambda found: r"\033" if found[1] == "e" else found[0], text[1:-1])
    return codecs.escape_decode(standard.encode())[0].decode(errors="replace")
