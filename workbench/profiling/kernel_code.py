"""One kernel's instructions, each with its line of the user's and, where they were read, its counters."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from workbench.core.performance import AssemblyLine, Listing
from workbench.core.profile import Bottleneck
from workbench.parsers import sass
from workbench.parsers.ncu_output import Counted

Place = tuple[str, int]  # a file of the user's, and a line of it

_NOT_COUNTED = Counted("")


@dataclass(frozen=True, eq=False)
class Instruction:
    opcode: sass.Opcode
    place: Place | None
    row: int  # in the listing
    counted: Counted = _NOT_COUNTED
    callers: frozenset[Place] = frozenset()  # the user's lines through which `place` was inlined


@dataclass(frozen=True)
class KernelCode:
    listing: Listing
    instructions: Sequence[Instruction]
    texts: Mapping[str, str]  # the user's files, by name
    place: Place | None = None  # where the kernel is defined
    spill_bytes: int = 0

    def source_line(self, place: Place | None) -> str:
        return "".join(self._lines.get(place[0], ())[place[1] - 1 : place[1]]) if place else ""

    @cached_property
    def _lines(self) -> dict[str, list[str]]:
        return {name: text.split("\n") for name, text in self.texts.items()}

    @cached_property
    def labels(self) -> dict[str, int]:
        """The row of each, in order. A subroutine's begins with `$`."""
        return {line.text[:-1]: row for row, line in enumerate(self.listing.lines) if line.text.endswith(":")}

    def target_of(self, branch: Instruction) -> int | None:
        """The row that a direct branch goes to. None for any other instruction, and in a listing without labels."""
        label = re.search(r"\.L_\w+", branch.opcode.operands) if branch.opcode.base == "BRA" else None
        return self.labels.get(label[0]) if label else None

    def of_kind(self, *kinds: str) -> list[Instruction]:
        return [each for each in self.instructions if each.opcode.kind in kinds]

    def total(self, amount: Callable[[Counted], float]) -> float:
        return sum(amount(each.counted) for each in self.instructions)


@dataclass(frozen=True)
class Suspect:
    """A possible bottleneck, before the ranking, with a short note for each line that shares in it."""

    bottleneck: Bottleneck
    notes: Mapping[Place, str] = field(default_factory=dict)
    weight: float = 0.0  # ranks those that have no estimate of their gain


def by_line(instructions: Iterable[Instruction]) -> dict[Place | None, list[Instruction]]:
    lines = defaultdict(list)
    for instruction in instructions:
        lines[instruction.place].append(instruction)
    return dict(lines)


def worst_line(instructions: Iterable[Instruction], cost: Callable[[Instruction], float]) -> Place | None:
    """The user's line on which these instructions cost most."""
    costs: dict[Place, float] = defaultdict(float)
    for instruction in instructions:
        if instruction.place:
            costs[instruction.place] += cost(instruction)
    return max(costs, key=lambda place: costs[place], default=None)


def stalls_of(instructions: Iterable[Instruction]) -> Counter[str]:
    stalls: Counter[str] = Counter()
    for instruction in instructions:
        stalls.update(instruction.counted.stalls)
    return stalls


def at(place: Place | None, bottleneck: Bottleneck) -> Bottleneck:
    return replace(bottleneck, file=place[0], line=place[1]) if place else bottleneck


def instructions_of(listing: Listing) -> list[Instruction]:
    return [
        Instruction(opcode, (line.file, line.line) if line.file and line.line else None, row)
        for row, line in enumerate(listing.lines)
        if (opcode := sass.decode(line.text))
    ]


def with_counters(
    kernel: str,
    arch: str,
    listings: Iterable[Listing],
    counted: Sequence[Counted],
    locate: Callable[[str, int], Place | None],
) -> tuple[Listing, list[Instruction]]:
    """Put Nsight Compute's counts on the listing that has the very instructions which it ran.

    A listing has labels, and knows which of an instruction's lines is the innermost. If none matches, as for a
    library's kernel, the report's own serve, each on the first of its lines, since a function precedes its callers.
    """
    ran = [opcode.name if (opcode := sass.decode(each.text)) else "" for each in counted]
    for listing in listings:
        instructions = instructions_of(listing)
        if [each.opcode.name for each in instructions] == ran:
            break
    else:
        places = (next(filter(None, (locate(*place) for place in each.places)), None) for each in counted)
        rows = enumerate(zip(counted, places, strict=True))
        lines = (AssemblyLine(f"{16 * row:04x}  {each.text}", *(place or ())) for row, (each, place) in rows)
        listing = Listing(kernel, "sass", arch, tuple(lines))
        instructions = instructions_of(listing)
        counted = [counted[each.row] for each in instructions]
    annotated, joined = list(listing.lines), []
    for each, counts in zip(instructions, counted, strict=True):
        annotated[each.row] = replace(annotated[each.row], samples=counts.samples, executed=counts.executed)
        located = {locate(*place) for place in counts.places}
        callers = frozenset(place for place in located if place and place != each.place)
        joined.append(Instruction(each.opcode, each.place, each.row, counts, callers))
    return replace(listing, lines=tuple(annotated)), joined
