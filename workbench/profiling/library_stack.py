"""Tells the local memory that CUDA's own functions use from that of the user's arrays.

A sine or cosine keeps a table there to reduce a huge argument, which it seldom has to. `printf` and `assert` pass their
arguments through it.
"""

import re
from collections.abc import Iterator, Sequence

from workbench.profiling.kernel_code import Instruction, KernelCode, by_line

TRIGONOMETRY = re.compile(r"\b(sin|cos|tan|sincos)f?\s*\(")
_PRINTING = re.compile(r"\b(printf|assert|device_print|device_assert)\s*\(")
_FIXED_ADDRESS = re.compile(r"\[R1[+\]]")  # R1 is the stack pointer


def of_arrays(code: KernelCode, accesses: Sequence[Instruction]) -> list[Instruction]:
    """Those of these accesses to local memory that are the user's own."""
    reducing = set(_reducing_doubles(code))
    own = []
    for place, some in by_line(each for each in accesses if each.row not in reducing).items():
        text = code.source_line(place)
        if _PRINTING.search(text):
            continue
        if TRIGONOMETRY.search(text):
            paths = [_slow_path(code, each) for each in code.instructions if each.place == place and _ends_path(each)]
            indexed = (each for each in some if not _FIXED_ADDRESS.search(each.opcode.operands))
            some = [each for each in indexed if not any(each.row in path for path in paths)]
        own += some
    return own


def _reducing_doubles(code: KernelCode) -> Iterator[int]:
    """The rows of the subroutine that a float64 sine calls. They have the line of the kernel's end."""
    starts = [(row, name) for name, row in code.labels.items() if name.startswith("$")]
    for (start, name), (end, _) in zip(starts, [*starts[1:], (len(code.listing.lines), "")], strict=False):
        if "trig_reduction_slowpath" in name:
            yield from range(start, end)


def _ends_path(instruction: Instruction) -> bool:
    """A float's reduction is inlined, and ends by converting 64 bits of the remainder."""
    return instruction.opcode.name == "I2F.F64.S64"


def _slow_path(code: KernelCode, end: Instruction) -> range:
    """The rows that the nearest branch around `end` skips. All rows, if the listing does not show that branch."""
    earlier = (each for each in reversed(code.instructions) if each.row < end.row and each.opcode.predicate)
    skipped = (range(each.row, code.target_of(each) or 0) for each in earlier)
    return next((rows for rows in skipped if end.row in rows), range(len(code.listing.lines)))
