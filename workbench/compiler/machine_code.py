"""Reads the kernels' machine code out of a built library, so that two builds can be compared without NVIDIA's tools."""

import re
import struct
from collections.abc import Iterator
from pathlib import Path

from workbench.compiler import symbols

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_CUBIN = 2


def _sections(elf: bytes) -> dict[str, bytes]:
    (table,) = struct.unpack_from("<Q", elf, 0x28)
    size, count, names_index = struct.unpack_from("<HHH", elf, 0x3A)
    rows = [struct.unpack_from("<I20xQQ", elf, table + index * size) for index in range(count)]
    names = elf[rows[names_index][1] :]
    return {names[name : names.index(0, name)].decode(): elf[start : start + length] for name, start, length in rows}


def _cubins(fatbins: bytes) -> Iterator[tuple[int, bytes]]:
    start = 0
    while (start := fatbins.find(_FATBIN_MAGIC, start)) >= 0:
        header_size, size = struct.unpack_from("<HQ", fatbins, start + 6)
        entry, start = start + header_size, start + header_size + size
        while entry < start:
            kind, entry_size, length, arch = struct.unpack_from("<H2xIQ12xI", fatbins, entry)
            if kind == _CUBIN:
                yield arch, fatbins[entry + entry_size : entry + entry_size + length]
            entry += entry_size + length


def kernels(library: Path) -> dict[str, bytes]:
    """The SASS of each kernel, as encoded, by its architecture and C++ name."""
    found = {}
    for arch, cubin in _cubins(_sections(library.read_bytes()).get(".nv_fatbin", b"")):
        if not cubin.startswith(b"\x7fELF"):
            raise ValueError(f"The machine code in {library} is compressed. Build it with --no-compress.")
        for name, code in _sections(cubin).items():
            if kernel := re.fullmatch(r"\.text\.(.+)", name):
                found[f"sm_{arch} {symbols.readable(kernel[1])}"] = code
    return found
