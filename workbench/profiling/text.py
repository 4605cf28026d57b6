"""A kernel's profile in plain lines, for a terminal, an agent or a report."""

from collections.abc import Iterator, Mapping

from workbench.core.profile import Bottleneck, KernelProfile, LineCost

HOTTEST_LINES = 5


def _place(item: Bottleneck | LineCost) -> str:
    caller = f" (called from line {item.called_from})" if item.called_from else ""
    return f"{item.file}:{item.line}{caller}"


def lines(profile: KernelProfile, texts: Mapping[str, str]) -> Iterator[str]:
    """`texts` are the user's files, by name."""
    yield profile.heading if profile.measured else f"{profile.heading} From its machine code alone:"
    for number, found in enumerate(profile.bottlenecks, 1):
        place = f"{_place(found)}: " if found.line else ""
        yield f"{number}. {place}{found.title}{found.gain_text and f' ({found.gain_text})'}. {found.evidence}"
        yield f"   {found.advice}"
    if not profile.bottlenecks:
        yield profile.all_clear
    yield from filter(None, (profile.occupancy.sentence if profile.occupancy else "", profile.busiest))
    for cost in profile.lines[:HOTTEST_LINES]:
        if cost.own_share is None or cost.own_share >= 0.01:
            share = "" if cost.own_share is None else f"{cost.own_share:4.0%} "
            code = "".join(texts.get(cost.file, "").split("\n")[cost.line - 1 : cost.line]).strip()[:80]
            yield f"{share}{_place(cost)}: {code}{cost.note and f'  [{cost.note}]'}"
