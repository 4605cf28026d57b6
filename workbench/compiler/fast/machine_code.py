"""Reads the kernels' machine code out of a built library, so that two builds can be compared without NVIDIA's tools."""

import struct
from collections.abc import Iterator
from pathlib import Path

from workbench.compiler.fast import symbols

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


def in_cubin(cubin: bytes) -> dict[str, bytes]:
    """The SASS of each kernel, as encoded, by its C++ name."""
    if not cubin.startswith(b"\x7fELF"):
        raise ValueError("The machine code is compressed. Build it with --no-compress.")
    sections = _sections(cubin).items()
    return {symbols.readable(name[6:]): code for name, code in sections if name.startswith(".text.")}


def cubins(library: Path) -> Iterator[tuple[int, bytes]]:
    """Each cubin in a library, an object file or a fatbin, after its architecture's number."""
    content = library.read_bytes()
    return _cubins(content if content.startswith(_FATBIN_MAGIC) else _sections(content).get(".nv_fatbin", b""))


def kernels(library: Path) -> dict[str, bytes]:
    """The SASS of each kernel in such a file, with each name after its architecture."""
    return {f"sm_{arch} {name}": code for arch, cubin in cubins(library) for name, code in in_cubin(cubin).items()}
