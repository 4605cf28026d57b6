"""The faults that SASS shows by itself: local memory, accidental float64 and narrow loads."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from workbench.core.profile import Bottleneck
from workbench.parsers.trace import WARP
from workbench.profiling import library_stack
from workbench.profiling.kernel_code import Instruction, KernelCode, Place, Suspect, at, by_line, worst_line
from workbench.profiling.occupancy import MORE_BLOCKS, Launch

ASSUMED_ITERATIONS = 8  # of a loop, to rank what is in one above what is not
LOW_OCCUPANCY = 0.25

_DOUBLE_LITERAL = re.compile(
    r"(?<![\w.])(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)(?![\w.])|\bM_[A-Z\d_]+\b"
)
_MEANS_DOUBLE = re.compile(r"\bdouble\d?\b|2double|double2|float64|fp64")  # a `double_buffer` does not
_COMMENT = re.compile(r"//.*|/\*.*?\*/")
_OPERATORS = tuple("+-*/=")
_ADDRESS = re.compile(r"\[(R\d+)(?:\.\w+)?(?:\+(-?0x[0-9a-f]+))?\]$")

Weight = Callable[[Instruction], float]


def suspects(code: KernelCode, launch: Launch | None) -> Iterator[Suspect]:
    """Each is weighed by how many of the kernel's instructions it concerns, with loops counted several times."""
    weight = _loop_weight(code)
    found = (local_memory(code, weight), accidental_float64(code, weight), narrow_loads(code, weight))
    yield from filter(None, found)
    if launch and launch.threads <= WARP // 2:
        yield Suspect(small_block(code, launch), weight=sum(map(weight, code.instructions)))
    if launch and launch.blocks <= launch.multiprocessors // 2:
        yield Suspect(small_grid(code, launch), weight=sum(map(weight, code.instructions)))
    elif launch and launch.allowed < LOW_OCCUPANCY and not code.of_kind("tensor core"):
        # Tensor cores hide latency with pipelines, and are meant to have few warps.
        yield Suspect(low_occupancy(code, launch))


def _loop_weight(code: KernelCode) -> Weight:
    loops: dict[int, int] = {}  # the last row of each, by its first
    for branch in code.of_kind("branches"):
        if (target := code.target_of(branch)) is not None and target < branch.row:
            loops[target] = branch.row
    return lambda each: ASSUMED_ITERATIONS ** min(sum(first <= each.row <= last for first, last in loops.items()), 3)


def small_grid(code: KernelCode, launch: Launch) -> Bottleneck:
    evidence = f"Only {launch.blocks} of the GPU's {launch.multiprocessors} multiprocessors can get a block."
    return at(code.place, Bottleneck("small_grid", "Too few blocks", evidence, MORE_BLOCKS))


def small_block(code: KernelCode, launch: Launch) -> Bottleneck:
    evidence = f"A block fills {launch.threads} of a warp's {WARP} lanes, and the others stay idle."
    advice = "Use blocks of 128 or 256 threads: put several items in a block, or let its threads share one."
    return at(code.place, Bottleneck("small_block", "Blocks smaller than a warp", evidence, advice))


def low_occupancy(code: KernelCode, launch: Launch) -> Bottleneck:
    evidence = f"At {launch.allowed:.0%}, few warps are there to work while others wait."
    return at(code.place, Bottleneck("occupancy", "Low occupancy", evidence, launch.remedy()))


def local_memory(code: KernelCode, weight: Weight) -> Suspect | None:
    accesses = [each for each in code.of_kind("local memory") if weight(each)]
    if not code.spill_bytes:
        accesses = library_stack.of_arrays(code, accesses)
    if not accesses:
        return None
    if code.spill_bytes:
        word = "spills"
        bottleneck = Bottleneck(
            "spill",
            "Registers spill to local memory",
            f"The kernel needs more registers than it may have, so {_traffic(accesses)} go through memory.",
            "Allow more registers (`__launch_bounds__`, `-maxrregcount`, or more warps in Triton), or keep fewer "
            "values alive with a smaller tile or less unrolling.",
        )
    else:
        word = "local memory"
        bottleneck = Bottleneck(
            "local_array",
            "An array lives in local memory",
            f"Registers cannot be indexed at run time, so {_traffic(accesses)} go through memory.",
            "Make every index a constant, with loops of a fixed length and `#pragma unroll`, or use shared memory.",
        )
    notes = {place: f"{word}: {_traffic(some)}" for place, some in by_line(accesses).items() if place}
    return Suspect(at(worst_line(accesses, weight) or code.place, bottleneck), notes, sum(map(weight, accesses)))


def _traffic(accesses: Sequence[Instruction]) -> str:
    stores = sum(each.opcode.base == "STL" for each in accesses)
    counts = (stores, "store"), (len(accesses) - stores, "load")
    return " and ".join(f"{count} {noun}{'s' * (count > 1)}" for count, noun in counts if count)


def accidental_float64(code: KernelCode, weight: Weight) -> Suspect | None:
    """Lines that never mention the wider type, and widen a float and have a double literal or narrow it again.

    One that widens only an integer, as `1.0 / n` does, needs both signs.
    """
    instructions: list[Instruction] = []
    literals = {}
    for place, some in by_line(each for each in code.of_kind("float64") if weight(each)).items():
        text = _statement(code, place)
        widens = any(each.opcode.name.startswith("F2F.F64.") for each in some)
        narrows = any(re.match(r"F2F\.B?F(16|32)\.F64", each.opcode.name) for each in some)
        literal = _DOUBLE_LITERAL.search(text)
        from_integer = any(each.opcode.name.startswith("I2F.F64") for each in some)
        from_integer &= not library_stack.TRIGONOMETRY.search(text)  # the slow path of a sine does that too
        suspicious = (literal or narrows) if widens else (from_integer and literal and narrows)
        if place and suspicious and not _means_double(text, code.texts.get(place[0], "")):
            instructions += some
            literals[place] = literal[0] if literal else ""
    if (worst := worst_line(instructions, weight)) is None:
        return None
    if number := literals[worst]:
        evidence = f"`{number}` is a double, so the line computes in float64."
        advice = f"Write `{f'float({number})' if number.startswith('M_') else f'{number}f'}`."
    else:
        evidence = "The line converts floats to float64, computes in that, and converts back."
        advice = "Look for a constant, an argument or a function that is a double, and make it a float."
    notes = {place: f"float64: {number} is a double" if number else "float64" for place, number in literals.items()}
    bottleneck = Bottleneck("float64", "Accidental float64", evidence, advice)
    return Suspect(at(worst, bottleneck), notes, sum(map(weight, instructions)))


def _statement(code: KernelCode, place: Place | None) -> str:
    """The line without its comments, with the lines beside it to which an operator joins it."""
    if place is None:
        return ""
    file, first = place

    def text(line: int) -> str:
        return _COMMENT.sub("", code.source_line((file, line))).strip()

    def continues(line: int) -> bool:
        this, following = text(line), text(line + 1)
        return this.endswith(_OPERATORS) or (following.startswith(_OPERATORS) and not this.endswith((";", "{", "}")))

    last = first
    while first > 1 and continues(first - 1):
        first -= 1
    while continues(last):
        last += 1
    return " ".join(map(text, range(first, last + 1)))


def _means_double(line: str, file: str) -> bool:
    """Whether a line names the type, or a variable of it. A parameter or a constant is often an accident."""
    variables = re.findall(r"(?<!constexpr )\bdouble\d?\s+(\w+)\s*[=\[;]", file)
    return bool(_MEANS_DOUBLE.search(line) or set(variables).intersection(re.findall(r"\w+", line)))


def narrow_loads(code: KernelCode, weight: Weight) -> Suspect | None:
    runs = [run for run in adjacent_loads(code) if weight(run[0])]
    loads = [each for run in runs for each in run]
    if (worst := worst_line(loads, weight)) is None:
        return None
    longest = max((run for run in runs if any(each.place == worst for each in run)), key=len)
    width = longest[0].opcode.access_bytes
    evidence = f"A thread reads {len(longest) * width} adjacent bytes with {len(longest)} loads of {width}."
    advice = "If the address is aligned, load 16 bytes at once: a `float4`, or in Triton a block that is contiguous."
    notes = {
        place: f"narrow loads: {some[0].opcode.access_bytes} bytes each"
        for place, some in by_line(loads).items()
        if place
    }
    bottleneck = Bottleneck("narrow_loads", "Narrow loads", evidence, advice)
    return Suspect(at(worst, bottleneck), notes, sum(map(weight, loads)) / 2)


def adjacent_loads(code: KernelCode) -> Iterator[list[Instruction]]:
    """Runs of four or more global loads, of at most four bytes each, that lie side by side behind one pointer."""
    version: dict[str, int] = {}  # of each register: the row that last wrote it
    groups: dict[tuple[object, ...], dict[int, Instruction]] = defaultdict(dict)
    for each in code.instructions:
        opcode = each.opcode
        if opcode.base == "LDG" and opcode.access_bytes <= 4 and (address := _ADDRESS.search(opcode.operands)):
            pointer = address[1], version.get(address[1]), opcode.access_bytes, opcode.predicate
            groups[pointer][int(address[2] or "0", 16)] = each
        version[opcode.operands.partition(",")[0]] = each.row
    for loads in groups.values():
        for offset, first in loads.items():
            width = first.opcode.access_bytes
            if offset - width not in loads:
                run = []
                while offset in loads:
                    run.append(loads[offset])
                    offset += width
                if len(run) >= 4:
                    yield run
