"""What a waiting instruction waits for.

Nsight Compute charges a wait to the instruction that cannot issue, which may belong to any line near its cause. And it
has one name, `long_sb`, for three things: a load's result, an mbarrier, and registers that a store has yet to read.
"""

import functools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from workbench.parsers.sass import Opcode
from workbench.profiling.kernel_code import Instruction, Place

NEARBY = 64  # instructions; the compiler moves little else between a barrier or a store and the wait that it causes
_REGISTER = re.compile(r"\bR(\d+)(\.64)?")


class Wait(NamedTuple):
    stall: str  # a key of `stalls.STALLS`, or a name of Nsight Compute's that it lacks
    instruction: Instruction  # that waits
    origin: Place | None  # the line of the load, store or barrier that it waits for, if that is known
    samples: int


def _registers(operands: str) -> set[int]:
    return {int(number) + word for number, pair in _REGISTER.findall(operands) for word in range(2 if pair else 1)}


def _data_registers(opcode: Opcode, first: str) -> set[int]:
    words = 2 if ".WIDE" in opcode.name else max(opcode.access_bytes // 4, 1)
    return set(range(int(first), int(first) + words))


@functools.lru_cache(maxsize=1 << 14)
def _written(opcode: Opcode) -> frozenset[int]:
    target = re.match(r"(?:P\w, )?R(\d+),", opcode.operands)
    return frozenset(_data_registers(opcode, target[1]) if target else ())


def _read(opcode: Opcode) -> set[int]:
    if stored := re.search(r"\], R(\d+)$", opcode.operands):
        return _registers(opcode.operands) | _data_registers(opcode, stored[1])
    return _registers(opcode.operands.partition(",")[2] if _written(opcode) else opcode.operands)


def _is_global(instruction: Instruction) -> bool:
    return instruction.opcode.kind == "global memory"


def _polled_mbarrier(waiting: Opcode, before: Iterable[Instruction]) -> Instruction | None:
    """The poll whose predicate the instruction uses."""
    predicates = set(re.findall(r"\bP\d", waiting.predicate or waiting.operands.partition(",")[2]))
    setter = next((each for each in before if each.opcode.operands.partition(",")[0] in predicates), None)
    return setter if setter and setter.opcode.base == "SYNCS" else None


def _awaited_load(waiting: Opcode, before: Iterable[Instruction]) -> Instruction | None:
    """The last global load that filled a register which the instruction reads."""
    wanted = _read(waiting)
    for each in before:
        if not wanted:
            break
        if _is_global(each) and wanted & _written(each.opcode):
            return each
        if not each.opcode.predicate:
            wanted -= _written(each.opcode)
    return None


def _unread_by(waiting: Opcode, before: Iterable[Instruction]) -> Instruction | None:
    """The last global access that reads a register which the instruction overwrites."""
    replaced = _written(waiting)
    for each in before:
        replaced -= _written(each.opcode)
        if _is_global(each) and replaced & _read(each.opcode):
            return each
    return None


def _trace(stall: str, instructions: Sequence[Instruction], index: int) -> tuple[str, Instruction | None]:
    def before(most: int = index) -> Iterator[Instruction]:
        return (instructions[row] for row in reversed(range(max(index - most, 0), index)))

    waiting = instructions[index].opcode
    if stall == "barrier" and waiting.kind != "tensor core":
        return stall, next((each for each in before(NEARBY) if each.opcode.base == "BAR"), None)
    if stall != "long_sb":
        return stall, None
    if poll := _polled_mbarrier(waiting, before(NEARBY)):
        return "mbarrier", poll
    if load := _awaited_load(waiting, before()):
        return stall, load
    if access := _unread_by(waiting, before(NEARBY)):
        return "operands", access
    return stall, None


def waits_of(instructions: Sequence[Instruction]) -> list[Wait]:
    """`instructions` are all of a kernel's, in their order."""
    waits = []
    for index, instruction in enumerate(instructions):
        for name, samples in instruction.counted.stalls.items():
            if samples:
                stall, origin = _trace(name, instructions, index)
                waits.append(Wait(stall, instruction, origin.place if origin else None, samples))
    return waits


def by_stall(waits: Iterable[Wait]) -> dict[str, list[Wait]]:
    """The longest kind first."""
    kinds = defaultdict(list)
    for wait in waits:
        kinds[wait.stall].append(wait)
    return dict(sorted(kinds.items(), key=lambda kind: -sum(wait.samples for wait in kind[1])))


def main_origin(waits: Iterable[Wait]) -> Place | None:
    """The line that causes most of these waits. One of unknown origin counts for its own line."""
    samples: Counter[Place] = Counter()
    for wait in waits:
        if place := wait.origin or wait.instruction.place:
            samples[place] += wait.samples
    return max(samples, key=lambda place: samples[place], default=None)
