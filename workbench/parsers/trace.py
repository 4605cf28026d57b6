"""Turns torch.profiler's trace into the spans of a timeline."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from workbench.core.performance import Span
from workbench.core.profile import OccupancyLimit

WARP = 32
REGISTERS = 64 * 1024  # in a multiprocessor, on every architecture that CUDA 12 and 13 support
REGISTER_GRAIN = 256  # registers go to a warp in multiples of this
SCHEDULERS = 4  # each has a quarter of the register file
_MAX_RESIDENT_BLOCKS = {
    (7, 5): 16,
    (8, 6): 16,
    (8, 7): 16,
    (8, 8): 16,
    (8, 9): 24,
    (10, 1): 24,
    (11, 0): 24,
    (12, 0): 24,
    (12, 1): 24,
}


@dataclass(frozen=True)
class Multiprocessor:
    """The limits of one streaming multiprocessor, and how many of them the GPU has."""

    capability: tuple[int, int]
    threads: int
    registers: int
    shared_bytes: int
    count: int

    def block_limits(self, threads: int, registers: int, shared_bytes: int) -> dict[OccupancyLimit, int]:
        """How many blocks each resource lets it hold."""
        warps = math.ceil(threads / WARP)
        registers_per_warp = math.ceil(max(1, registers) * WARP / REGISTER_GRAIN) * REGISTER_GRAIN
        reserved_bytes = 1024 if self.capability >= (8, 0) else 0
        shared_grain = 128 if self.capability >= (8, 0) else 256
        shared_per_block = math.ceil((shared_bytes + reserved_bytes) / shared_grain) * shared_grain
        return {
            "block size": min(_MAX_RESIDENT_BLOCKS.get(self.capability, 32), self.threads // WARP // warps),
            "registers": self.registers // SCHEDULERS // registers_per_warp * SCHEDULERS // warps,
            "shared memory": self.shared_bytes // max(1, shared_per_block),
        }

    def occupancy(self, blocks: int, threads: int, registers: int, shared_bytes: int) -> float:
        """The share of its warps that a launch can keep resident, which a small grid limits too."""
        resident = min(*self.block_limits(threads, registers, shared_bytes).values(), math.ceil(blocks / self.count))
        return resident * math.ceil(threads / WARP) * WARP / self.threads


def gpu_spans(events: Iterable[Mapping[str, Any]], multiprocessor: Multiprocessor) -> list[Span]:
    spans = []
    for event, start_ms in _in_order(events, ("kernel", "gpu_memcpy", "gpu_memset")):
        facts = event.get("args", {})
        grid, block = tuple(facts.get("grid", ())), tuple(facts.get("block", ()))
        registers, shared_bytes = facts.get("registers per thread"), facts.get("shared memory")
        occupancy = None
        if block and registers is not None:
            occupancy = multiprocessor.occupancy(math.prod(grid), math.prod(block), registers, shared_bytes or 0)
        timing = start_ms, event["dur"] / 1e3, facts.get("stream", 0)
        spans.append(Span(event["name"], *timing, grid, block, registers, shared_bytes, occupancy))
    return spans


def cpu_spans(events: Iterable[Mapping[str, Any]]) -> list[Span]:
    """The outermost operators and annotations."""
    spans: list[Span] = []
    for event, start_ms in _in_order(events, ("cpu_op", "user_annotation")):
        if not spans or start_ms >= spans[-1].start_ms + spans[-1].duration_ms:
            spans.append(Span(event["name"], start_ms, event["dur"] / 1e3))
    return spans


def _in_order(events: Iterable[Mapping[str, Any]], kinds: tuple[str, ...]) -> list[tuple[Mapping[str, Any], float]]:
    chosen = sorted((event for event in events if event.get("cat") in kinds), key=lambda e: (e["ts"], -e["dur"]))
    return [(event, (event["ts"] - chosen[0]["ts"]) / 1e3) for event in chosen]
