"""Gives each of the user's Triton functions a file of its own, and maps that file's lines back."""

import linecache
from collections.abc import Iterable
from pathlib import PurePath
from types import FunctionType
from typing import Any

from workbench.core.request import Source
from workbench.source import triton_text
from workbench.source.triton_text import Definition


def in_own_file(function: FunctionType, definition: Definition) -> FunctionType:
    """A copy that `inspect`, and so Triton, finds on the first line of `Definition.own_file`."""
    name = definition.own_file
    linecache.cache[name] = len(definition.text), None, [f"{line}\n" for line in definition.text.split("\n")[:-1]], name
    code = function.__code__.replace(co_filename=name, co_firstlineno=1)
    copy = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    for attribute in ("__annotations__", "__kwdefaults__", "__qualname__", "__module__", "__doc__"):
        setattr(copy, attribute, getattr(function, attribute))
    return copy


class Functions:
    """The functions in a job's files, by the names that compiled code knows them under."""

    def __init__(self, sources: Iterable[Source]) -> None:
        found = (definition for source in sources for definition in triton_text.definitions(source))
        self._by_file = {definition.own_file: definition for definition in found}
        self.made: list[Any] = []  # Triton's objects for them

    def of(self, jit: Any) -> Definition | None:
        """The definition of one of Triton's function objects, if it is the user's."""
        code = getattr(getattr(jit, "fn", None), "__code__", None)
        return self._by_file.get(code.co_filename) if code else None

    def register(self, definition: Definition) -> None:
        """Of two functions with the same text, the one that was made last is taken to be meant."""
        self._by_file[definition.own_file] = definition

    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        definition = self._by_file.get(PurePath(file).name)
        lines = definition.text.split("\n")[:-1] if definition else []
        if definition is None or not 1 <= line <= len(lines):
            return None
        column = len(lines[line - 1]) - len(lines[line - 1].lstrip()) + 1
        return definition.source.name, definition.line + line - 1, column

    def forget_hashes(self) -> None:
        """When Triton fails to hash a function it keeps a placeholder, which would then serve as its cache key."""
        for jit in self.made:
            if str(jit.hash).startswith("recursion:"):
                jit.hash = None
