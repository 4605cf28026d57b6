"""Chooses the launch to look into from a timeline."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.performance import Span
from workbench.parsers.mangled_names import identifier, short_name


@dataclass(frozen=True)
class ChosenLaunch:
    span: Span
    skipped: int  # earlier launches with the same identifier, which other instances of a template share
    time_ms: float  # of all launches of its kernel
    share_of_pass: float


def is_named(kernel: str, wanted: str) -> bool:
    """Whether a user who asks for `wanted` means this kernel. Without template arguments, any instance will do."""
    return wanted == kernel or short_name(wanted) in (short_name(kernel), identifier(kernel))


def choose(spans: Sequence[Span], wanted: str | None) -> ChosenLaunch | None:
    """The longest launch of the kernel that costs most: among those named `wanted`, or else among the user's own."""
    launches = [span for span in spans if span.grid]
    if wanted:
        eligible = [span for span in launches if is_named(span.name, wanted)]
    else:
        eligible = [span for span in launches if span.file] or launches
    totals: dict[str, float] = defaultdict(float)
    for span in eligible:
        totals[span.name] += span.duration_ms
    if not eligible:
        return None
    span = max(eligible, key=lambda span: (totals[span.name], span.duration_ms))
    skipped = sum(identifier(other.name) == identifier(span.name) for other in launches[: launches.index(span)])
    whole_ms = sum(other.duration_ms for other in spans)
    return ChosenLaunch(span, skipped, totals[span.name], totals[span.name] / whole_ms if whole_ms else 1.0)
