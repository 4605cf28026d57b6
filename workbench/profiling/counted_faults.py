"""The faults that hardware counters show, each with an estimate of what mending it would gain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace as replace_fields

from msgspec.structs import replace

from workbench.core.profile import Bottleneck
from workbench.parsers.trace import WARP
from workbench.profiling import machine_code, stalls, waits
from workbench.profiling.kernel_code import Instruction, KernelCode, Suspect, at, by_line, worst_line
from workbench.profiling.occupancy import Launch
from workbench.profiling.utilisation import DRAM, FLOAT64, ISSUE, L1, L2, MEMORY, SATURATED, SPECIAL, Utilisation

SECTOR_BYTES = 32
NOTED_FACTOR = 1.5  # an access that takes less than this many times the ideal is only misaligned
# Waiting and general overhead are symptoms, which a mend seldom removes whole. This keeps a named cause above them.
SYMPTOM_DISCOUNT = 0.5
FEASIBLE_REGISTERS = 0.7  # a kernel seldom does with fewer than this part of its registers


def _executed(instruction: Instruction) -> float:
    return instruction.counted.executed


def _factor(value: float) -> str:
    return f"{value:.1f}".removesuffix(".0")


def _with_gain(suspect: Suspect, gain: float) -> Suspect:
    return replace_fields(suspect, bottleneck=replace(suspect.bottleneck, gain=gain))


class CountedFaults:
    """Each rule is a method, which returns what it suspects or None."""

    def __init__(self, code: KernelCode, code_waits: Sequence[waits.Wait], launch: Launch, units: Utilisation) -> None:
        self._code, self._launch, self._units = code, launch, units
        self._executed = max(code.total(lambda each: each.executed), 1)
        self._samples = max(code.total(lambda each: each.samples), 1)
        self._sectors = max(code.total(lambda each: each.sectors + each.local_sectors), 1)
        self._stalls = waits.by_stall(code_waits)

    def suspects(self) -> Iterator[Suspect]:
        rules: tuple[Callable[[], Suspect | None], ...] = (
            self._uncoalesced,
            self._bank_conflict,
            self._divergence,
            self._local_memory,
            self._float64,
            self._atomics,
            self._division,
            self._integer_work,
            self._special_functions,
            self._small_block,
            self._too_few_warps,
            self._imbalance,
        )
        yield from filter(None, (rule() for rule in rules))
        yield from self._waits()

    def _share_executed(self, instructions: Sequence[Instruction]) -> float:
        return sum(map(_executed, instructions)) / self._executed

    def _waiting(self, *reasons: str) -> float:
        return sum(wait.samples for reason in reasons for wait in self._stalls.get(reason, ())) / self._samples

    def _uncoalesced(self) -> Suspect | None:
        def excess(each: Instruction) -> float:
            return each.counted.sectors - each.counted.ideal_sectors

        def factor(some: Sequence[Instruction]) -> float:
            return sum(each.counted.sectors for each in some) / max(sum(each.counted.ideal_sectors for each in some), 1)

        def kind(some: Sequence[Instruction]) -> str:
            access = "load" if max(some, key=excess).opcode.base.startswith("LD") else "store"
            return f"{'misaligned' if factor(some) < NOTED_FACTOR else 'uncoalesced'} {access}"

        lines = by_line(faulty := [each for each in self._code.instructions if excess(each) > 0])
        if not faulty:
            return None
        part = sum(map(excess, faulty)) / self._sectors
        # Caches often absorb the excess, so each level is relieved only of what reached it.
        loaded = sum(excess(each) for each in faulty if each.opcode.base.startswith("LD"))
        absorbed = min(loaded, self._units.l1_hit_rate * self._sectors)
        needed_bytes = self._sectors * (1 - part) * SECTOR_BYTES
        relief = {
            L1: part,
            L2: (part * self._sectors - absorbed) / max(self._sectors - absorbed, 1),
            DRAM: part * max(1 - needed_bytes / max(self._units.dram_bytes, 1), 0),
        }
        worst = lines[place := worst_line(faulty, excess)]
        advice = (
            "Let neighbouring threads use neighbouring addresses: have the thread's index run along the last "
            "dimension, or pass a tile through shared memory."
        )
        if factor(worst) < NOTED_FACTOR:
            advice = "Start each warp's access on a 32-byte boundary, for example by padding the rows."
        elif any(run[0] in worst for run in machine_code.adjacent_loads(self._code)):
            advice += " Each thread reads adjacent elements, so loads of 16 bytes would also help."
        bottleneck = Bottleneck(
            "uncoalesced",
            f"{kind(worst).capitalize()}, {_factor(factor(worst))}× the sectors needed",
            f"{part:.0%} of the 32-byte sectors that the kernel asks for would not be needed.",
            advice,
            self._units.gain(relief, part * self._waiting("lg")),
        )
        notes = {
            line: f"{kind(some)}: {_factor(factor(some))}× the sectors"
            for line, some in lines.items()
            if line and (factor(some) >= NOTED_FACTOR or line == place)
        }
        return Suspect(at(place, bottleneck), notes)

    def _bank_conflict(self) -> Suspect | None:
        def excess(each: Instruction) -> float:
            return each.counted.wavefronts - each.counted.ideal_wavefronts

        def ways(some: Sequence[Instruction]) -> str:
            ideal = max(sum(each.counted.ideal_wavefronts for each in some), 1)
            return f"{_factor(sum(each.counted.wavefronts for each in some) / ideal)}-way"

        lines = by_line(faulty := [each for each in self._code.instructions if excess(each) > 0])
        if not faulty:
            return None
        repeats = sum(map(excess, faulty))
        # Shared memory serves one wavefront a cycle.
        part = min(repeats / self._units.cycles / max(self._units.busy[L1], 1e-9), 1)
        place = worst_line(faulty, excess)
        bottleneck = Bottleneck(
            "bank_conflict",
            f"{ways(lines[place])} bank conflict",
            f"{repeats / self._code.total(lambda each: each.wavefronts):.0%} of the passes through shared memory are "
            "repeats, because threads of a warp meet in one bank.",
            "Pad each row by the width of one access, as in `tile[32][33]`, or swizzle the column with the row.",
            self._units.gain({L1: part}),
        )
        notes = {line: f"{ways(some)} bank conflict" for line, some in lines.items() if line}
        return Suspect(at(place, bottleneck), notes)

    def _divergence(self) -> Suspect | None:
        """Idle lanes are charged to the branch that switched them off."""

        def lanes(each: Instruction) -> float:
            return each.counted.thread_executed / each.counted.executed

        def splits(each: Instruction) -> bool:
            return each.opcode.base == "BRX" or (bool(each.opcode.predicate) and each.opcode.base in ("BRA", "EXIT"))

        ran = [each for each in self._code.instructions if each.counted.executed]
        idle: dict[Instruction, float] = {}  # in instructions of a full warp
        behind: dict[Instruction, float] = {}
        open_branches: list[Instruction] = []
        unexplained: list[Instruction] = []  # in a loop whose threads leave at different times; its branch comes last
        for each in ran:
            while open_branches and lanes(open_branches[-1]) <= lanes(each) * 1.05:
                open_branches.pop()
            if lanes(each) < lanes(ran[0]) * 0.95:
                unexplained.append(each)
            if culprit := open_branches[-1] if open_branches else each if splits(each) else None:
                for one in unexplained:
                    idle[culprit] = idle.get(culprit, 0) + one.counted.executed * (1 - lanes(one) / lanes(ran[0]))
                    behind[culprit] = behind.get(culprit, 0) + one.counted.executed
                unexplained = []
            if splits(each):
                open_branches.append(each)
        if not idle:
            return None

        def active(branches: Sequence[Instruction]) -> str:
            share = 1 - sum(idle[each] for each in branches) / sum(behind[each] for each in branches)
            return f"{share * lanes(ran[0]):.0f} of {WARP} threads"

        part, lines = sum(idle.values()) / self._executed, by_line(idle)
        place = worst_line(idle, lambda each: idle[each])
        bottleneck = Bottleneck(
            "divergence",
            f"Divergent branch, {active(lines[place])} active",
            f"A warp runs each side of a branch in turn, so {part:.0%} of the kernel's issue slots go to idle threads.",
            "Let whole warps take the same side: group the work by its case, or give each thread one item of each.",
            self._units.gain({ISSUE: part}),
        )
        notes = {
            line: f"divergent: {active(some)} active"
            for line, some in lines.items()
            if line and sum(idle[each] for each in some) >= 0.01 * self._executed
        }
        return Suspect(at(place, bottleneck), notes)

    def _local_memory(self) -> Suspect | None:
        if (suspect := machine_code.local_memory(self._code, _executed)) is None:
            return None
        accesses = self._code.of_kind("local memory")
        part = sum(each.counted.local_sectors for each in accesses) / self._sectors
        relief = dict.fromkeys(MEMORY, part) | {ISSUE: self._share_executed(accesses)}
        return _with_gain(suspect, self._units.gain(relief, part * self._waiting("lg", "long_sb")))

    def _float64(self) -> Suspect | None:
        doubles = [each for each in self._code.of_kind("float64") if each.counted.executed]
        if not doubles:
            return None
        suspect = machine_code.accidental_float64(self._code, _executed)
        if suspect and 2 * suspect.weight >= sum(map(_executed, doubles)):
            doubles = [each for each in doubles if each.place in suspect.notes]
        elif any(not each.opcode.base.startswith("D") for each in doubles):  # it converts
            evidence = f"{self._share_executed(doubles):.0%} of the instructions compute in float64 or convert to it."
            advice = "Keep float64 for the few sums that need it, and add up short runs in float32 first."
            bottleneck = Bottleneck("float64", "Arithmetic in float64", evidence, advice)
            notes = {place: "float64" for place in by_line(doubles) if place}
            suspect = Suspect(at(worst_line(doubles, _executed), bottleneck), notes)
        else:
            return None  # its data is float64
        # Conversions share the special function unit.
        converting = sum(each.counted.executed for each in doubles if not each.opcode.base.startswith("D"))
        special = sum(map(_executed, self._code.of_kind("special functions"))) + converting
        part = sum(map(_executed, doubles)) / sum(map(_executed, self._code.of_kind("float64")))
        return _with_gain(suspect, self._units.gain({FLOAT64: part, SPECIAL: converting / max(special, 1)}))

    def _atomics(self) -> Suspect | None:
        """A warp's atomics on one address run one after another."""
        atomics = [each for each in self._code.of_kind("global memory") if each.opcode.base.startswith(("ATOM", "RED"))]
        crowded = [each for each in atomics if each.counted.thread_executed > 8 * each.counted.sectors > 0]
        if not crowded:
            return None
        threads = sum(each.counted.thread_executed for each in crowded)
        # Even on many addresses, the GPU completes about one such update a cycle for each multiprocessor.
        gain = min(threads / self._units.cycles + self._waiting("lg", "drain"), self._units.headroom({L1: 1, L2: 1}))
        bottleneck = Bottleneck(
            "atomics",
            "Atomics on one address",
            "The threads of a warp update the same address, one after another.",
            "Reduce within the warp or the block first, and let one thread do the atomic.",
            gain,
        )
        notes = {place: "atomics on one address" for place in by_line(crowded) if place}
        return Suspect(at(worst_line(crowded, _executed), bottleneck), notes)

    def _division(self) -> Suspect | None:
        """A division by a variable starts from the reciprocal of its divisor, converted with rounding up."""
        starts = [each for each in self._code.instructions if each.opcode.base == "I2F" and ".RP" in each.opcode.name]
        places = {each.place for each in starts if each.counted.executed}
        work = [each for each in self._code.instructions if each.place in places and "memory" not in each.opcode.kind]
        if not work:
            return None
        part = self._share_executed(work)
        bottleneck = Bottleneck(
            "division",
            "Integer division",
            f"Lines that divide by a variable, or take its remainder, make {part:.0%} of the instructions.",
            "Take indices from a grid of several dimensions, make the divisor a constant, or divide once outside the "
            "loop. 32 bits cost far less than 64.",
            self._units.gain({ISSUE: part, SPECIAL: part}),
        )
        # A 64-bit division that is called as a subroutine has the line of the kernel's end, and not its caller's.
        callers = {each.place for each in starts if "64" not in each.opcode.name} & places or places
        place = worst_line((each for each in work if each.place in callers), _executed)
        return Suspect(at(place, bottleneck), {line: "integer division" for line in callers if line})

    def _integer_work(self) -> Suspect | None:
        work = self._code.of_kind("integer", "moves")
        if (part := self._share_executed(work)) < 0.3:
            return None
        bottleneck = Bottleneck(
            "integer_work",
            "Much index arithmetic",
            f"{part:.0%} of the instructions are integer arithmetic or moves, and this line has most of them.",
            "Make sizes and strides constants, move addresses and bounds checks out of the inner loop, use 32-bit "
            "indices, or give each thread more elements.",
            SYMPTOM_DISCOUNT * self._units.gain({ISSUE: part}),
        )
        return Suspect(at(worst_line(work, _executed), bottleneck))

    def _special_functions(self) -> Suspect | None:
        work = [each for each in self._code.of_kind("special functions") if each.counted.executed]
        if not work:
            return None
        bottleneck = Bottleneck(
            "special_functions",
            "Many special functions",
            f"The unit for exponentials, reciprocals and roots is {self._units.busy[SPECIAL]:.0%} busy.",
            "Use fewer: share one reciprocal among several values, use `tanh.approx` for a sigmoid, or compute some "
            "with a polynomial.",
            SYMPTOM_DISCOUNT * self._units.gain({SPECIAL: 1}),
        )
        return Suspect(at(worst_line(work, _executed), bottleneck))

    def _small_block(self) -> Suspect | None:
        """Lanes that are idle from the start, which `_divergence` can charge to no branch."""
        if self._launch.threads >= WARP:
            return None
        part = 1 - self._launch.threads / WARP
        gain = min(part, self._units.headroom(dict.fromkeys((ISSUE, L1, FLOAT64, SPECIAL), part)))
        return Suspect(replace(machine_code.small_block(self._code, self._launch), gain=gain))

    def _too_few_warps(self) -> Suspect | None:
        launch, units = self._launch, self._units
        if launch.blocks < launch.multiprocessors:
            gain = min(1 - launch.blocks / launch.multiprocessors, units.headroom())
            return Suspect(replace(machine_code.small_grid(self._code, launch), gain=gain))
        if launch.allowed > 0.5 or units.most() >= SATURATED:
            return None
        if launch.registers_for_one_more < FEASIBLE_REGISTERS * launch.registers:
            return None
        gain = (1 - launch.allowed) * units.headroom()
        if launch.limited_by == "registers" or self._code.of_kind("tensor core"):
            gain = SYMPTOM_DISCOUNT * min(gain, 1 / (launch.resident_blocks + 1))  # one more block is all there is
        return Suspect(replace(machine_code.low_occupancy(self._code, launch), gain=gain))

    def _imbalance(self) -> Suspect | None:
        launch, units = self._launch, self._units
        waves = launch.blocks / (launch.multiprocessors * max(min(launch.limits.values()), 1))
        # Every launch has a few thousand cycles of start and end, which no balance removes.
        idle = 1 - units.active - 6000 * launch.multiprocessors / units.cycles
        if launch.blocks < launch.multiprocessors or idle <= 0 or units.most() >= SATURATED:
            return None
        bottleneck = Bottleneck(
            "imbalance",
            "Multiprocessors run out of work",
            f"On average one is empty for {1 - units.active:.0%} of the time. The grid makes {waves:.1f} waves.",
            "Use more and smaller blocks, or a number that fills the last wave, and give them equal work.",
            SYMPTOM_DISCOUNT * min(idle, units.headroom()),
        )
        return Suspect(at(self._code.place, bottleneck))

    def _waits(self) -> Iterator[Suspect]:
        if self._units.most() < SATURATED:
            yield from filter(None, map(self._wait, self._stalls))

    def _wait(self, reason: str) -> Suspect | None:
        waiting = [wait for wait in self._stalls[reason] if not stalls.is_unit_at_work(wait)]
        if not (waiting and (stall := stalls.STALLS.get(reason)) and stall.advice):
            return None
        place, share = waits.main_origin(waiting), sum(wait.samples for wait in waiting) / self._samples
        evidence = f"This wait takes {share:.0%} of the warps' time."
        shown = waits.main_origin(wait._replace(origin=None) for wait in waiting if wait.origin == place)
        if place and shown and shown != place:
            evidence += f" {'The value is first used' if reason == 'long_sb' else 'It shows'} at line {shown[1]}."
        gain = SYMPTOM_DISCOUNT * share * self._units.headroom()
        title = stall.note.replace("waits", "Waiting", 1).replace("queues", "Queueing", 1)
        return Suspect(at(place, Bottleneck("stall", title, evidence, stall.advice, gain, stall=reason)))
