"""How many warps a launch keeps resident on a multiprocessor, and what stops it from keeping more."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from workbench.core.performance import Span
from workbench.core.profile import Occupancy, OccupancyLimit
from workbench.parsers.trace import REGISTER_GRAIN, REGISTERS, SCHEDULERS, WARP, Multiprocessor

MORE_BLOCKS = "Split the work into more blocks: less for each thread, or a reduction in two steps."
_MOST_WARPS = {75: 32, 86: 48, 87: 48, 89: 48, 110: 48, 120: 48, 121: 48}  # by architecture; the others hold 64
_NCU_LIMITS: dict[OccupancyLimit, str] = {
    "registers": "registers",
    "shared memory": "shared_mem",
    "barriers": "barriers",
}


@dataclass(frozen=True)
class Launch:
    """A launch on its GPU. `limits` says how many blocks each resource lets a multiprocessor hold."""

    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    multiprocessors: int
    most_warps: int
    limits: Mapping[OccupancyLimit, int]
    achieved: float | None = None

    @classmethod
    def planned(cls, card: Multiprocessor, span: Span) -> "Launch":
        blocks, threads = math.prod(span.grid), math.prod(span.block)
        registers, shared_bytes = span.registers or 0, span.shared_bytes or 0
        limits = card.block_limits(threads, registers, shared_bytes)
        return cls(blocks, threads, registers, shared_bytes, card.count, card.threads // WARP, limits)

    @classmethod
    def measured(cls, metrics: Mapping[str, float]) -> "Launch":
        def limit(name: str) -> int:
            return int(metrics.get(f"launch__occupancy_limit_{name}", 1 << 16))

        limits: dict[OccupancyLimit, int] = {"block size": min(limit("warps"), limit("blocks"))}
        limits |= {title: limit(name) for title, name in _NCU_LIMITS.items()}
        return cls(
            int(metrics["launch__grid_size"]),
            int(metrics["launch__block_size"]),
            int(metrics["launch__registers_per_thread"]),
            int(metrics["launch__shared_mem_per_block_static"] + metrics["launch__shared_mem_per_block_dynamic"]),
            int(metrics["device__attribute_multiprocessor_count"]),
            int(metrics["device__attribute_max_warps_per_multiprocessor"]),
            limits,
            metrics["sm__warps_active.avg.pct_of_peak_sustained_active"] / 100,
        )

    @property
    def _warps(self) -> int:
        return math.ceil(self.threads / WARP)

    @property
    def resident_blocks(self) -> int:
        return min(*self.limits.values(), math.ceil(self.blocks / self.multiprocessors))

    @property
    def allowed(self) -> float:
        return self.resident_blocks * self._warps / self.most_warps

    @property
    def limited_by(self) -> OccupancyLimit | None:
        return None if self.allowed >= 1 else self._binding_limits[0]

    def occupancy(self) -> Occupancy:
        achieved = "" if self.achieved is None else f" ({self.achieved:.0%} achieved)"
        limit = f", limited by {self._limit_in_words()}" if self.limited_by else ""
        sentence = f"Occupancy is {self.allowed:.0%}{achieved}{limit}."
        return Occupancy(self.allowed, self.limited_by, sentence, self.achieved)

    @property
    def _binding_limits(self) -> list[OccupancyLimit]:
        return [name for name, blocks in self.limits.items() if blocks == self.resident_blocks] or ["grid"]

    @property
    def registers_for_one_more(self) -> int:
        """The most registers that a thread may have if another block is to fit."""
        warps_per_scheduler = math.ceil((self.resident_blocks + 1) * self._warps / SCHEDULERS)
        return REGISTERS // SCHEDULERS // warps_per_scheduler // REGISTER_GRAIN * REGISTER_GRAIN // WARP

    def _limit_in_words(self) -> str:
        words = {
            "registers": f"its {self.registers} registers a thread",
            "shared memory": f"its {self.shared_bytes / 1024:.3g} KiB of shared memory a block",
            "block size": f"its blocks of {self.threads} threads",
            "barriers": "its named barriers",
            "grid": f"a grid of {self.blocks:,} for {self.multiprocessors} multiprocessors",
        }
        return " and ".join(words[name] for name in self._binding_limits)

    def remedy(self) -> str:
        """What to change so that one more block fits."""
        more = self.resident_blocks + 1
        remedies = {
            "registers": f"{more} blocks need {self.registers_for_one_more} registers a thread or fewer: keep fewer "
            f"values alive, or ask for it with `__launch_bounds__({self.threads}, {more})` and watch for spills.",
            "shared memory": "Use smaller tiles or fewer stages, or give each block more threads.",
            "block size": "Use blocks of 128 or 256 threads.",
            "barriers": "Use fewer named barriers, or give each block more threads.",
            "grid": MORE_BLOCKS,
        }
        return " ".join(remedies[name] for name in self._binding_limits)


def by_registers(registers: int, arch: str) -> Occupancy:
    """The most that a kernel can reach, where its launch is not known."""
    most_warps = _MOST_WARPS.get(int("0" + "".join(filter(str.isdecimal, arch))), 64)
    per_warp = math.ceil(max(registers, 1) * WARP / REGISTER_GRAIN) * REGISTER_GRAIN
    allowed = min(REGISTERS // SCHEDULERS // per_warp * SCHEDULERS / most_warps, 1)
    if allowed == 1:
        return Occupancy(1, None, f"Its {registers} registers a thread do not limit its occupancy on {arch}.")
    return Occupancy(
        allowed, "registers", f"Its {registers} registers a thread allow {allowed:.0%} occupancy on {arch}."
    )
