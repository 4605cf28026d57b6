"""When there are enough timing samples. It sees only numbers."""

import math
import statistics
from collections.abc import Sequence

from workbench.core.result import Timing

TARGET_WIDTH = 0.005
LEAST_SAMPLES = 20
LEAST_SLOW_SAMPLES = 3
MOST_SAMPLES = 2000
TIME_CAP_S = 1.5
_Z_95 = 1.96


def median_interval(samples: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of the median, from order statistics, so it assumes nothing about the distribution."""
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


def against(candidate: Timing, baseline: Timing) -> str:
    """Claims a difference only where the two intervals are apart."""
    if candidate.high_ms < baseline.low_ms:
        return f"{baseline.median_ms / candidate.median_ms:.2f}× faster than {baseline.name}"
    if candidate.low_ms > baseline.high_ms:
        return f"{candidate.median_ms / baseline.median_ms:.2f}× slower than {baseline.name}"
    return f"no clear difference from {baseline.name}"
