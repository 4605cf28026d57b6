"""Why one kernel is slow, line by line."""

from typing import Literal

from workbench.core.performance import Listing
from workbench.core.record import Record

Cause = Literal[
    "uncoalesced",
    "bank_conflict",
    "divergence",
    "spill",
    "local_array",
    "float64",
    "narrow_loads",
    "atomics",
    "division",
    "integer_work",
    "special_functions",
    "occupancy",
    "small_grid",
    "small_block",
    "imbalance",
    "stall",
]
OccupancyLimit = Literal["registers", "shared memory", "block size", "barriers", "grid"]


class Bottleneck(Record):
    """One cause of slowness, with the line that has most of it."""

    cause: Cause
    title: str
    evidence: str
    advice: str
    gain: float | None = None  # 0 to 1: an estimate of the kernel's time that mending it saves. None without counters
    file: str | None = None
    line: int | None = None
    stall: str = ""  # if the cause is "stall": Nsight Compute's name for the wait, or "mbarrier" or "operands"
    called_from: int | None = None  # if its line is in an inlined function: the costliest call, in the same file

    @property
    def gain_text(self) -> str:
        return "" if self.gain is None else f"may save {self.gain:.0%}"


class LineCost(Record):
    """What one line of the user's costs. The counts are Nsight Compute's, and include the functions that it inlines."""

    file: str
    line: int
    note: str = ""  # only on a hot line, or one with a fault
    has_fault: bool = False
    share: float | None = None  # 0 to 1: its part of the kernel's samples. None without counters
    own_share: float | None = None  # the same without the user's functions that it inlines
    samples: int = 0  # how often a warp was found at it
    stall: str = ""  # Nsight Compute's name for what warps there waited for most
    stall_samples: int = 0
    executed: int = 0  # instructions, counted once for a warp
    thread_executed: int = 0  # and once for each active thread
    sectors: int = 0  # of global memory
    ideal_sectors: int = 0
    wavefronts: int = 0  # of shared memory
    ideal_wavefronts: int = 0
    called_from: int | None = None  # for a hot line in an inlined function: the costliest call, in the same file


class Occupancy(Record):
    """The share of a multiprocessor's warps that are resident, from 0 to 1."""

    allowed: float
    limited_by: OccupancyLimit | None  # None when nothing does
    sentence: str
    achieved: float | None = None


class KernelProfile(Record):
    """The findings on one kernel: from its hardware counters if `measured`, and otherwise from its machine code."""

    kernel: str
    measured: bool
    bottlenecks: tuple[Bottleneck, ...] = ()  # at most three, the largest gain first
    lines: tuple[LineCost, ...] = ()  # by their own share, the hottest first
    occupancy: Occupancy | None = None
    busiest: str = ""  # a sentence on the units of the GPU that work hardest
    time_ms: float | None = None  # of all its launches in one call of the candidate; None if none was recorded
    share_of_pass: float | None = None
    file: str | None = None
    line: int | None = None
    listing: Listing | None = None  # its SASS, with each instruction's samples
    bound: str = ""  # sentences on the unit that sets its speed, and how to give that less work

    @property
    def heading(self) -> str:
        if self.time_ms is None or self.share_of_pass is None:
            return f"No launch of `{self.kernel}` on a GPU was recorded."
        return f"`{self.kernel}` takes {self.share_of_pass:.0%} of the candidate's time on the GPU."

    @property
    def all_clear(self) -> str:
        """What to say when there is no bottleneck."""
        if self.measured:
            return f"The counters show no single fault. {self.bound}".strip()
        return (
            "The machine code shows no spill, local array, accidental float64 or narrow loads. It cannot show "
            "uncoalesced accesses, bank conflicts or divergence."
        )
