"""Whether a report has all that the rules read. A counter that is absent reads as 0, which would pass for no fault."""

from collections.abc import Mapping, Sequence

from workbench.parsers import sass
from workbench.parsers.ncu_output import Counted
from workbench.profiling.occupancy import Launch
from workbench.profiling.utilisation import FLOAT64, ISSUE, L1, L2, SPECIAL, Utilisation, is_reported

# Not device memory, for which an integrated GPU has no counters.
_ALWAYS_NEEDED = {ISSUE, L1, L2}
_UNITS_OF_KIND = {"float64": (FLOAT64, SPECIAL), "special functions": (SPECIAL,)}  # conversions take the latter


def is_complete(instructions: Sequence[Counted], metrics: Mapping[str, float]) -> bool:
    """A GPU that is shared or virtual may withhold counters, and another version of the tool may rename them."""
    try:
        Launch.measured(metrics)
        units = Utilisation.of(metrics)
    except KeyError:
        return False
    ran = [(opcode, each) for each in instructions if each.executed and (opcode := sass.decode(each.text))]
    needed = _ALWAYS_NEEDED | {unit for opcode, _ in ran for unit in _UNITS_OF_KIND.get(opcode.kind, ())}

    def certain(*bases: str) -> list[Counted]:
        """An access under a predicate counts as executed even if no thread makes it."""
        return [each for opcode, each in ran if opcode.base in bases and not opcode.predicate]

    to_global, to_shared, to_local = certain("LDG", "STG"), certain("LDS", "STS"), certain("LDL", "STL")
    return (
        units.busy[ISSUE] > 0
        and all(is_reported(unit, metrics) for unit in needed)
        and any(each.samples and each.stalls for each in instructions)
        and any(each.thread_executed for _, each in ran)
        and (not to_global or any(each.sectors and each.ideal_sectors for each in to_global))
        and (not to_shared or any(each.wavefronts and each.ideal_wavefronts for each in to_shared))
        and (not to_local or any(each.local_sectors for each in to_local))
    )
