"""Ranks what is suspected of a kernel, and sums its costs by line."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from workbench.core.profile import Bottleneck, KernelProfile, LineCost, Occupancy
from workbench.profiling import machine_code, stalls, triton_lines
from workbench.profiling.counted_faults import CountedFaults
from workbench.profiling.kernel_code import Instruction, KernelCode, Place, Suspect, stalls_of
from workbench.profiling.occupancy import Launch
from workbench.profiling.utilisation import Utilisation
from workbench.profiling.waits import Wait, waits_of

MOST_BOTTLENECKS = 3
LEAST_GAIN = 0.05  # for a finding
LEAST_NOTED_GAIN = 0.01  # for a note on a hot line
DOMINANT_GAIN = 0.3  # a fault this large explains the symptoms beside it
_SYMPTOMS = ("stall", "integer_work", "special_functions", "imbalance")
HOT_SHARE = 0.05
MOST_HOT_LINES = 5


def from_counters(code: KernelCode, metrics: Mapping[str, float]) -> KernelProfile:
    code, launch, units = triton_lines.corrected(code), Launch.measured(metrics), Utilisation.of(metrics)
    waits = waits_of(code.instructions)
    suspects = sorted(CountedFaults(code, waits, launch, units).suspects(), key=_gain, reverse=True)
    if suspects and suspects[0].bottleneck.cause not in _SYMPTOMS and _gain(suspects[0]) >= DOMINANT_GAIN:
        suspects = [suspect for suspect in suspects if suspect.bottleneck.cause not in _SYMPTOMS]
    shown = [suspect for suspect in suspects if _gain(suspect) >= LEAST_GAIN][:MOST_BOTTLENECKS]
    minor = [suspect for suspect in suspects if suspect not in shown and _gain(suspect) >= LEAST_NOTED_GAIN]

    total = max(code.total(lambda each: each.samples), 1)
    reached: dict[Place, list[Instruction]] = defaultdict(list)
    for each in code.instructions:
        if each.counted.executed or each.counted.samples:
            for place in filter(None, (each.place, *each.callers)):
                reached[place].append(each)
    own = {
        place: sum(each.counted.samples for each in some if each.place == place) / total
        for place, some in reached.items()
    }
    costs = []
    for rank, place in enumerate(sorted(reached, key=lambda place: (-own[place], place))):
        is_hot = rank < MOST_HOT_LINES and own[place] >= HOT_SHARE
        faults = _notes(shown + minor if is_hot else shown, place)
        cost = replace(_line_cost(place, reached[place], total, faults), own_share=own[place])
        costs.append(_as_hot_line(cost, code, waits) if is_hot else cost)
    bottlenecks = [
        replace(found, called_from=_caller(code, found.file, found.line))
        for found in (suspect.bottleneck for suspect in shown)
    ]
    profile = _profile(code, True, bottlenecks, costs, launch.occupancy())
    return replace(profile, busiest=units.sentence(), bound=units.bound(_stored_part(code)))


def _caller(code: KernelCode, file: str | None, line: int | None) -> int | None:
    """For a line of an inlined function, the costliest call in the same file."""
    samples: Counter[int] = Counter()
    for each in code.instructions:
        if each.place == (file, line):
            samples.update({call: each.counted.samples for its_file, call in each.callers if its_file == file})
    return max(samples, key=lambda call: (samples[call], call), default=None)


def _as_hot_line(cost: LineCost, code: KernelCode, waits: Sequence[Wait]) -> LineCost:
    place = cost.file, cost.line
    here = [wait for wait in waits if wait.instruction.place == place]
    return replace(cost, note=cost.note or stalls.note(place, here), called_from=_caller(code, *place))


def _stored_part(code: KernelCode) -> float:
    """Of the sectors of global memory that the kernel asks for."""
    stores = [each for each in code.of_kind("global memory") if each.opcode.base.startswith("ST")]
    return sum(each.counted.sectors for each in stores) / max(code.total(lambda each: each.sectors), 1)


def from_machine_code(code: KernelCode, launch: Launch | None, occupancy: Occupancy | None = None) -> KernelProfile:
    """`occupancy` stands in for that of the launch, where there was none."""
    suspects = sorted(machine_code.suspects(triton_lines.corrected(code), launch), key=lambda suspect: -suspect.weight)
    places = dict.fromkeys(place for suspect in suspects for place in suspect.notes)
    costs = [LineCost(*place, "; ".join(_notes(suspects, place)), has_fault=True) for place in places]
    bottlenecks = [suspect.bottleneck for suspect in suspects[:MOST_BOTTLENECKS]]
    return _profile(code, False, bottlenecks, costs, launch.occupancy() if launch else occupancy)


def _gain(suspect: Suspect) -> float:
    return suspect.bottleneck.gain or 0.0


def _notes(suspects: Sequence[Suspect], place: Place) -> list[str]:
    return [suspect.notes[place] for suspect in suspects if place in suspect.notes]


def _line_cost(place: Place, instructions: Sequence[Instruction], total: float, faults: list[str]) -> LineCost:
    counts = [each.counted for each in instructions]
    samples = sum(each.samples for each in counts)
    stall, stall_samples = next(iter(stalls_of(instructions).most_common()), ("", 0))
    return LineCost(
        *place,
        note="; ".join(faults),
        has_fault=bool(faults),
        share=samples / total,
        samples=samples,
        stall=stall,
        stall_samples=stall_samples,
        executed=sum(each.executed for each in counts),
        thread_executed=sum(each.thread_executed for each in counts),
        sectors=sum(each.sectors for each in counts),
        ideal_sectors=sum(each.ideal_sectors for each in counts),
        wavefronts=sum(each.wavefronts for each in counts),
        ideal_wavefronts=sum(each.ideal_wavefronts for each in counts),
    )


def _profile(
    code: KernelCode,
    measured: bool,
    bottlenecks: Sequence[Bottleneck],
    costs: Sequence[LineCost],
    occupancy: Occupancy | None,
) -> KernelProfile:
    file, line = code.place or (None, None)
    return KernelProfile(
        code.listing.kernel,
        measured,
        tuple(bottlenecks),
        tuple(costs),
        occupancy,
        file=file,
        line=line,
        listing=code.listing,
    )
