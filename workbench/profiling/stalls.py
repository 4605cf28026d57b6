"""The reasons why a warp waits, in plain words: Nsight Compute's, and the two that `waits` tells apart from them."""

from collections.abc import Sequence
from typing import NamedTuple

from workbench.profiling.kernel_code import Place
from workbench.profiling.waits import Wait, by_stall, main_origin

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
    "mbarrier": Stall(
        "waits at an mbarrier",
        "These warps are idle until others, or a copy, hand something over. Speed up that side, move work from it to "
        "these warps, or add a buffer between them.",
    ),
    "operands": Stall(
        "waits for a load or store to read its registers",
        "Accesses queue up, and hold their registers meanwhile. Use fewer and wider ones, or constant offsets from one "
        "address.",
    ),
    "short_sb": Stall(
        "waits for shared memory or a special function",
        "Start such loads earlier, or work on several independent values at once.",
    ),
    "barrier": Stall(
        "waits at a barrier",
        "Give the warps equal work before it, use fewer barriers with two buffers, or use smaller blocks, so that "
        "another can run meanwhile.",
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


def is_unit_at_work(wait: Wait) -> bool:
    """A slow unit takes its instructions at a fixed pace, which shows as a wait that no reordering removes."""
    stall, kind = wait.stall, wait.instruction.opcode.kind
    return kind in _SLOW_UNITS and (stall in ("wait", "math") or (stall, kind) == ("barrier", "tensor core"))


def note(place: Place, waits: Sequence[Wait]) -> str:
    """The main wait of a line, with the line that causes it if that is another in the same file."""
    if not waits:
        return ""
    stall, main = next(iter(by_stall(waits).items()))
    longest = max(main, key=lambda wait: wait.samples)
    if is_unit_at_work(longest):
        return f"waits for the {_SLOW_UNITS[longest.instruction.opcode.kind]}"
    text = STALLS[stall].note if stall in STALLS else f"stalls on {stall}"
    file, line = main_origin(wait for wait in main if wait.origin) or place
    return f"{text} (line {line})" if longest.origin and file == place[0] and line != place[1] else text
