"""Reads the sections and functions of a little-endian 64-bit ELF file: a library, a cubin or a GPU's core dump.

A dump of a busy GPU has nearly a million sections, so this unpacks the tables in bulk and builds nothing else.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_HEADER = struct.Struct("<4s36xQ12xHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBxHQQ")
_SYMBOL_TABLE = 2
_FUNCTION = 2
_IN_FIRST_SECTION = 0xFFFF  # stands for a number that is too large for the header


class NotElf(ValueError):
    """The bytes are not an ELF file, or not yet all of one."""


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class Function(NamedTuple):
    symbol: str
    address: int
    size: int
    section: Section


class Elf:
    def __init__(self, data: bytes) -> None:
        """Raises `NotElf`."""
        self._data = data
        try:
            magic, start, count, names = _HEADER.unpack_from(data)
            first = Section(*_SECTION.unpack_from(data, start))
        except (struct.error, OverflowError):
            raise NotElf from None
        end = start + (count or first.size) * _SECTION.size
        if magic != b"\x7fELF" or not 0 < start < end <= len(data):
            raise NotElf
        self.sections = list(map(Section._make, _SECTION.iter_unpack(data[start:end])))
        names = first.link if names == _IN_FIRST_SECTION else names
        if names >= len(self.sections):
            raise NotElf
        self._names = self.sections[names]

    def content(self, section: Section) -> bytes:
        return self._data[section.offset : section.offset + section.size]

    def named(self, name: str) -> Section | None:
        return next((each for each in self.sections if self._text(self._names, each.name_offset) == name), None)

    def functions(self) -> Iterator[Function]:
        """Those that the file defines."""
        for table in self.sections:
            if table.type == _SYMBOL_TABLE:
                for name, kind, number, address, size in _SYMBOL.iter_unpack(self.content(table)):
                    if kind & 0xF == _FUNCTION and 0 < number < len(self.sections):
                        yield Function(
                            self._text(self.sections[table.link], name), address, size, self.sections[number]
                        )

    def imports(self) -> Iterator[str]:
        """The symbols that an object file uses and does not define."""
        for table in self.sections:
            if table.type == _SYMBOL_TABLE:
                for name, _, number, _, _ in _SYMBOL.iter_unpack(self.content(table)):
                    if name and not number:
                        yield self._text(self.sections[table.link], name)

    def _text(self, strings: Section, offset: int) -> str:
        start = strings.offset + offset
        return self._data[start : self._data.find(b"\0", start)].decode(errors="replace")
