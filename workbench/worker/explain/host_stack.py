"""Puts the return addresses of a C++ stack on the user's lines."""

import bisect
import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from workbench.compiler import line_tables
from workbench.compiler.line_tables import HostFunction
from workbench.core.protocol import PostMortem
from workbench.parsers.elf import Elf, NotElf
from workbench.parsers.mangled_names import short_name
from workbench.worker.explain.job_notes import JobNotes, Library

MOST_CALLERS = 4  # that are marked


class Frame(NamedTuple):
    function: str
    file: str
    line: int
    exact: bool  # False in code that was inlined from a library's header, where the line is the user's last before it


def explain_crash(stack: Sequence[int], notes: JobNotes) -> PostMortem | None:
    """`stack` starts with the instruction that crashed. None if it holds no code of the user's."""
    addresses = [*stack[:1], *(address - 1 for address in stack[1:])]  # a return address is just past its call
    frames = list(dict.fromkeys(user_frames(addresses, notes)))
    if not frames:
        return None
    first, *callers = frames[: 1 + MOST_CALLERS]
    message = f"The C++ function {first.function} crashed {'at' if first.exact else 'near'} line {first.line}."
    marks = [(each.file, each.line, f"It was called from here, in {each.function}.") for each in callers]
    return PostMortem(message, ((first.file, first.line, message), *marks))


def user_frames(addresses: Sequence[int], notes: JobNotes) -> Iterator[Frame]:
    """Those of the addresses that are in the user's C++, in their order."""
    libraries = [_LibraryLines(library, notes) for library in notes.libraries if library.address]
    for address in addresses:
        yield from filter(None, (library.frame(address) for library in libraries))


class _LibraryLines:
    def __init__(self, library: Library, notes: JobNotes) -> None:
        self._library = library
        self._lines = notes.lines(library)
        try:
            self._functions = list(Elf(library.copy.read_bytes()).functions())
        except (OSError, NotElf):
            self._functions = []

    @functools.cached_property
    def _rebuilt(self) -> list[HostFunction]:
        try:
            return line_tables.host_code(self._library.recipe, self._library.architectures)
        except line_tables.NoLines as reason:
            print(f"The C++ lines of {self._library.recipe.name} are not known: {reason}.")
            return []

    def frame(self, address: int) -> Frame | None:
        offset = address - self._library.address
        function = next((each for each in self._functions if 0 <= offset - each.address < each.size), None)
        if function is None:
            return None
        # Another size means other code, as from a stock build with other headers, whose lines would be a guess.
        same = next(
            (each for each in self._rebuilt if (each.symbol, each.size) == (function.symbol, function.size)), None
        )
        if same is None:
            return None
        end = bisect.bisect_right(same.lines, offset - function.address, key=lambda entry: entry.offset)
        for distance, entry in enumerate(reversed(same.lines[:end])):
            if place := self._lines.innermost([(entry.file, entry.line)]):
                return Frame(short_name(function.symbol.partition(".")[0]), *place, distance == 0)
        return None
