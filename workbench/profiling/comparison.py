"""How the findings of two profiles differ."""

from workbench.core.profile import Bottleneck, KernelProfile


def _key(bottleneck: Bottleneck) -> tuple[str, str]:
    """Lines move and factors change between versions, so findings are matched by their cause."""
    return bottleneck.cause, bottleneck.stall


def paired(old: KernelProfile | None, new: KernelProfile | None) -> list[tuple[Bottleneck | None, Bottleneck | None]]:
    """Each finding of either profile, beside the same one of the other."""
    before, after = ({_key(each): each for each in profile.bottlenecks} if profile else {} for profile in (old, new))
    return [(before.get(key), after.get(key)) for key in before | after]


def sentence(old: KernelProfile, new: KernelProfile) -> str:
    if old.measured != new.measured:
        return "Only one of the runs read counters, so their findings cannot be compared."
    pairs = paired(old, new)
    groups = {
        "No longer among the findings": [a for a, b in pairs if a and not b],
        "Still there": [b for a, b in pairs if a and b],
        "New": [b for a, b in pairs if b and not a],
    }
    parts = [f"{label}: {'; '.join(each.title for each in some)}." for label, some in groups.items() if some]
    parts = parts or ["Neither profile has a finding."]
    if old.kernel != new.kernel:
        parts.insert(0, f"The first profile is of {old.kernel}, and the second of {new.kernel}.")
    return " ".join(parts)
