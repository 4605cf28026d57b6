"""How busy each unit of the GPU was, and from that, what relieving one of them would gain."""

from collections.abc import Mapping
from dataclasses import dataclass

DRAM, L2, L1, ISSUE = "device memory", "L2 cache", "L1 and shared memory", "instruction issue"
TENSOR, FLOAT64, SPECIAL = "tensor cores", "float64 unit", "special function unit"
MEMORY = DRAM, L2, L1
ATTAINABLE = 0.9  # of a unit's peak rate; a plain copy gets about this much of the device memory's
SATURATED = 0.7  # with a unit this busy, warps wait because of that unit
MOSTLY_STORES = 0.6  # with this part of its sectors written, reusing loads does little for a kernel

_WHILE_ELAPSED = {DRAM: ("gpu__dram_throughput",), L2: ("lts__throughput",)}
_WHILE_ACTIVE = {
    L1: ("l1tex__throughput",),
    ISSUE: ("smsp__issue_active",),
    TENSOR: ("sm__pipe_tensor_cycles_active", "sm__pipe_tensor_cycles_active_v2"),
    FLOAT64: ("sm__pipe_fp64_cycles_active", "sm__inst_executed_pipe_fp64"),
    SPECIAL: ("sm__inst_executed_pipe_xu",),
}
_LESS_WORK = {
    DRAM: "move fewer bytes: read each value once, fuse it with the kernels beside it, or use a smaller type",
    L2: "reuse more within a block, with a tile in shared memory or a larger one",
    L1: "load less often: give each thread several outputs, so that it reuses values from registers, and load 16 "
    "bytes at once",
    ISSUE: "run fewer instructions: do less arithmetic for each element, or give products to the tensor cores",
    TENSOR: "do fewer products, or do them in a narrower type",
    FLOAT64: "do less of the arithmetic in float64",
    SPECIAL: "use fewer exponentials, reciprocals, roots and conversions",
}


def _shares(unit: str, metrics: Mapping[str, float]) -> list[float]:
    """Of the unit's peak rate, by each of its metrics that the report has."""
    period = "elapsed" if unit in _WHILE_ELAPSED else "active"
    names = (f"{name}.avg.pct_of_peak_sustained_{period}" for name in (_WHILE_ELAPSED | _WHILE_ACTIVE)[unit])
    return [metrics[name] / 100 for name in names if name in metrics]


def is_reported(unit: str, metrics: Mapping[str, float]) -> bool:
    return bool(_shares(unit, metrics))


@dataclass(frozen=True)
class Utilisation:
    """`busy` has each unit's share of its peak rate, from 0 to 1, over the kernel's whole time."""

    busy: Mapping[str, float]
    active: float  # the share of that time in which the average multiprocessor had a warp
    cycles: float  # that time, summed over the multiprocessors
    dram_bytes: float
    l1_hit_rate: float

    @classmethod
    def of(cls, metrics: Mapping[str, float]) -> "Utilisation":
        elapsed = max(metrics["gpc__cycles_elapsed.max"], 1)
        active = min(metrics["sm__cycles_active.avg"] / elapsed, 1)
        busy = {unit: max(_shares(unit, metrics), default=0) for unit in _WHILE_ELAPSED}
        busy |= {unit: active * max(_shares(unit, metrics), default=0) for unit in _WHILE_ACTIVE}
        dram_bytes = metrics.get("dram__bytes.sum.per_second", 0) * metrics["gpu__time_duration.sum"] / 1e9
        cycles = elapsed * metrics["device__attribute_multiprocessor_count"]
        return cls(busy, active, cycles, dram_bytes, metrics.get("l1tex__t_sector_hit_rate.pct", 0) / 100)

    def most(self, *units: str) -> float:
        return max(self.busy[unit] for unit in units or self.busy)

    def headroom(self, relief: Mapping[str, float] | None = None) -> float:
        """The most time that can be saved before a unit is saturated, if each in `relief` loses that part."""
        left = (busy * (1 - (relief or {}).get(unit, 0)) for unit, busy in self.busy.items())
        return max(1 - max(left) / ATTAINABLE, 0)

    def gain(self, relief: Mapping[str, float], waiting: float = 0.0) -> float:
        """An estimate of the time saved if each unit in `relief` loses that part of its work.

        Units work side by side, so the time freed on one counts only as far as that unit is busy. `waiting` is the
        share of the warps' time that the fault is seen to cost, for a fault that hurts by its latency.
        """
        load = {unit: min(self.busy[unit] / ATTAINABLE, 1) for unit in relief}
        freed = max(part * load[unit] * load[unit] for unit, part in relief.items())
        return min(max(freed, waiting), self.headroom(relief))

    def sentence(self) -> str:
        first, *others = sorted(self.busy, key=lambda unit: -self.busy[unit])[:3]
        rest = ", ".join(f"{unit} {self.busy[unit]:.0%}" for unit in others)
        return f"Busiest, against its peak rate: {first} {self.busy[first]:.0%}, then {rest}."

    def bound(self, stored_part: float) -> str:
        """What is left to try once there is no fault. A kernel can be free of faults and still do needless work.

        `stored_part` is the share of its global sectors that are written.
        """
        if self.most() < SATURATED:
            return "Yet no unit is near its peak rate, so the time goes to many small waits. See the hottest lines."
        unit = max(self.busy, key=lambda unit: self.busy[unit])
        if unit == L2 and self.busy[DRAM] >= SATURATED:  # all that goes to device memory passes through it
            unit = DRAM
        if unit in (L2, DRAM) and stored_part >= MOSTLY_STORES:
            return (
                f"The kernel is bound by {unit}, and {stored_part:.0%} of its sectors are stores. To go faster, write "
                "each value once, in whole sectors and in the order of memory, and load in long runs between them."
            )
        return f"The kernel is bound by {unit}. To go faster, {_LESS_WORK[unit]}."
