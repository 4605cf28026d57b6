"""When there are enough timing samples. It sees only numbers."""

import math
import statistics
from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from workbench.core.durations import ratio
from workbench.core.result import Speedup, Timing

TARGET_WIDTH = 0.005
LEAST_SAMPLES = 20
# The range of n samples misses the median with a chance of 2 in 2^n, which is under 5% from here on.
LEAST_SLOW_SAMPLES = 6
MOST_SAMPLES = 2000
TIME_CAP_S = 1.5
DRIFT = 0.01
RESOLUTION_MS = 1e-6
_Z_95 = 1.96


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the median, from order statistics, so it assumes nothing about the distribution.

    It needs `LEAST_SLOW_SAMPLES`.
    """
    ordered = sorted(samples)
    rank = max(0, math.floor((len(ordered) - _Z_95 * math.sqrt(len(ordered))) / 2) - 1)
    return ordered[rank], ordered[-1 - rank]


def enough(samples: Sequence[float], spent_s: float) -> bool:
    if len(samples) >= MOST_SAMPLES or (spent_s >= TIME_CAP_S and len(samples) >= LEAST_SLOW_SAMPLES):
        return True
    if len(samples) < LEAST_SAMPLES:
        return False
    low, high = median_interval(samples)
    median = statistics.median(samples)
    return max(median - low, high - median) <= TARGET_WIDTH * median


def summarize(name: str, samples_ms: Sequence[float], peak_memory_bytes: int | None = None) -> Timing:
    return Timing(
        name, statistics.median(samples_ms), *median_interval(samples_ms), tuple(samples_ms), peak_memory_bytes
    )


def with_speedups(candidate: Timing, *baselines: Timing) -> tuple[Timing, ...]:
    def speedup(other: Timing) -> Speedup:
        pairs = (
            (other.median_ms, candidate.median_ms),
            (other.low_ms, candidate.high_ms),
            (other.high_ms, candidate.low_ms),
        )
        return Speedup(*(theirs / max(ours, RESOLUTION_MS) for theirs, ours in pairs))

    return candidate, *(replace(other, speedup=speedup(other)) for other in baselines)


def compare(candidate: Timing, baseline: Timing) -> Literal["faster", "slower", "no clear difference"]:
    """Claims a difference only where the intervals are apart, by more than one run differs from the next."""
    if candidate.high_ms * (1 + DRIFT) < baseline.low_ms:
        return "faster"
    return "slower" if candidate.low_ms > baseline.high_ms * (1 + DRIFT) else "no clear difference"


def against(candidate: Timing, baseline: Timing) -> str:
    if (verdict := compare(candidate, baseline)) == "no clear difference":
        return f"{verdict} from {baseline.name}"
    shorter, longer = sorted((candidate.median_ms, baseline.median_ms))
    return f"{ratio(longer / max(shorter, RESOLUTION_MS))} {verdict} than {baseline.name}"


def without_samples(timings: Sequence[Timing]) -> tuple[Timing, ...]:
    """The medians and their intervals alone, for a result that holds many timings."""
    return tuple(replace(timing, samples_ms=()) for timing in timings)
