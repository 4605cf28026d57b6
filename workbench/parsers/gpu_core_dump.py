"""Reads where each thread stood from a core dump of the GPU, in the format that CUDA's cudacoredump.h describes.

Tables grow at their ends from driver to driver, so only the first fields of each entry are read.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from workbench.core.explanation import Coordinates
from workbench.parsers.elf import Elf, NotElf, Section

_USER_SECTIONS = 0x80000000
_IMAGE, _CALL_STACK, _SMS, _GRIDS, _BLOCKS, _WARPS, _THREADS, _MODULES = (
    _USER_SECTIONS + number for number in (7, 8, 11, 12, 13, 14, 15, 16)
)
_GRID = struct.Struct("<Q16xQQ")  # id, the kernel's address, module
_MODULE = struct.Struct("<Q")
_SM = struct.Struct("<8xIIQ")  # exception, whether the address is valid, address
_BLOCK = struct.Struct("<Q3I")  # grid, index
_WARP = struct.Struct("<Q16xI")  # address of the error, whether that address is valid
_THREAD = struct.Struct("<Q12x3III")  # address, index, exception, depth of calls
_CALL = struct.Struct("<8xQI")  # return address, level


class Thread(NamedTuple):
    block: Coordinates
    thread: Coordinates
    address: int  # of its next instruction
    callers: tuple[int, ...]  # return addresses, innermost first


class Fault(NamedTuple):
    exception: int  # a CUDBGException_t
    address: int | None  # of the instruction, where the hardware knows it
    threads: tuple[Thread, ...]  # those of one warp that the exception stopped; none if it had already ended


@dataclass
class Kernel:
    """A kernel that was running, or had faulted."""

    address: int
    image: bytes  # the cubin that holds it
    threads: list[Thread] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


def parse(data: bytes) -> list[Kernel]:
    """Raises `NotElf` for a dump that is cut short or damaged."""
    try:
        return _Dump(Elf(data)).kernels()
    except (struct.error, LookupError) as error:
        raise NotElf from error


class _Dump:
    def __init__(self, elf: Elf) -> None:
        self._elf = elf
        self._by_type: dict[int, list[tuple[int, Section]]] = defaultdict(list)
        for number, section in enumerate(elf.sections):
            self._by_type[section.type].append((number, section))

    def kernels(self) -> list[Kernel]:
        images = {self._owner(section, _MODULE)[0]: section for _, section in self._by_type[_IMAGE]}
        kernels = {
            grid: Kernel(address, self._elf.content(images[module]) if module in images else b"")
            for _, table in self._by_type[_GRIDS]
            for grid, address, module in self._entries(table, _GRID)
        }
        stacks = {(section.link, section.info): section for _, section in self._by_type[_CALL_STACK] if section.size}
        for number, table in self._by_type[_THREADS]:
            error_address, error_is_placed = self._owner(table, _WARP)
            grid, *block = self._owner(self._elf.sections[table.link], _BLOCK)
            active, exceptions = [], []
            for position, (address, x, y, z, exception, depth) in enumerate(self._entries(table, _THREAD)):
                stack = stacks.get((number, position)) if depth else None
                calls = sorted(self._entries(stack, _CALL), key=lambda call: call[1]) if stack else ()
                thread = Thread(tuple(block), (x, y, z), address, tuple(call[0] for call in calls))
                kernels[grid].threads.append(thread)
                if exception:
                    exceptions.append(exception)
                    active.append(thread)
            if exceptions:
                kernels[grid].faults.append(
                    Fault(exceptions[0], error_address if error_is_placed else None, tuple(active))
                )
        running = list(kernels.values())
        return running if any(kernel.faults for kernel in running) else [*self._faulted_and_ended(), *running]

    def _faulted_and_ended(self) -> list[Kernel]:
        """A warp goes on after a bad store, and may end before the fault is noticed. Its SM remembers the address."""
        tables = [table for _, table in self._by_type[_SMS] if table.entry_size >= _SM.size]
        errors = [entry for table in tables for entry in self._entries(table, _SM) if entry[0] and entry[1]]
        for exception, _, address in errors[:1]:
            for _, section in self._by_type[_IMAGE]:
                image = self._elf.content(section)
                if holders := [
                    each.address for each in Elf(image).functions() if 0 <= address - each.address < each.size
                ]:
                    return [Kernel(min(holders), image, faults=[Fault(exception, address, ())])]
        return []

    def _entries(self, table: Section, layout: struct.Struct) -> Iterator[tuple[Any, ...]]:
        content = self._elf.content(table)
        return (layout.unpack_from(content, at) for at in range(0, table.size, table.entry_size or layout.size))

    def _owner(self, section: Section, layout: struct.Struct) -> tuple[Any, ...]:
        """The entry of another table that the section belongs to."""
        table = self._elf.sections[section.link]
        return layout.unpack_from(self._elf.content(table), section.info * table.entry_size)
