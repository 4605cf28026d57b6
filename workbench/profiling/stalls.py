"""Nsight Compute's reasons why a warp waits, in plain words."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.profiling.kernel_code import Instruction

_SLOW_UNITS = {"tensor core": "tensor cores", "special functions": "special function unit"}


class Stall(NamedTuple):
    note: str
    advice: str = ""  # only for those that the code around a line can mend


STALLS = {
    "long_sb": Stall(
        "waits for global memory",
        "Have more bytes in flight: load 16 bytes at once, start several loads before using any, or fetch the next "
        "tile while working on this one.",
    ),
    "short_sb": Stall(
        "waits for shared memory or a special function",
        "Start such loads earlier, or work on several independent values at once.",
    ),
    "barrier": Stall(
        "waits at a barrier",
        "The wait shows just after the barrier. Give the warps equal work before it, use fewer barriers with two "
        "buffers, or use smaller blocks, so that another can run meanwhile.",
    ),
    "lg": Stall("queues for global memory", "Use fewer and wider loads and stores."),
    "mio": Stall(
        "queues for shared memory or a special function",
        "Use fewer and wider accesses to shared memory and fewer shuffles, and keep reused values in registers.",
    ),
    "tex": Stall("queues for the texture or float64 unit"),
    "math": Stall("waits for a busy arithmetic unit"),
    "wait": Stall("waits for the instruction before", "Work on several independent values at once."),
    "gmma": Stall("waits for the tensor cores", "Do other work between starting a `wgmma` and waiting for it."),
    "membar": Stall("waits at a memory fence", "Use fewer fences, or ones of a smaller scope."),
    "drain": Stall("waits for its stores before it ends"),
    "branch_resolving": Stall("waits for a branch"),
    "no_inst": Stall("waits for instructions to be fetched", "Unroll less, so that the loop fits in the cache."),
    "imc": Stall("waits for constants"),
    "dispatch": Stall("waits for the dispatcher"),
    "sleep": Stall("sleeps"),
    "not_selected": Stall("waits its turn to issue"),
    "selected": Stall("issues instructions"),
}


def is_unit_at_work(stall: str, instruction: Instruction) -> bool:
    """A slow unit takes its instructions at a fixed pace, which shows as a wait that no reordering removes."""
    kind = instruction.opcode.kind
    return kind in _SLOW_UNITS and (stall in ("wait", "math") or (stall, kind) == ("barrier", "tensor core"))


def note(stall: str, instructions: Sequence[Instruction]) -> str:
    """For a line whose main stall this is."""
    longest = max(instructions, key=lambda each: each.counted.stalls.get(stall, 0))
    if is_unit_at_work(stall, longest):
        return f"waits for the {_SLOW_UNITS[longest.opcode.kind]}"
    return STALLS[stall].note if stall in STALLS else f"stalls on {stall}"
