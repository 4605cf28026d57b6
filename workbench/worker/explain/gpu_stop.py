"""Says on which lines a kernel hung or faulted, from a core dump of the GPU.

The dump holds addresses. Triton's code carries a line table; an extension is built again with one, and that is
trusted only if it gives the same instructions.
"""

import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.compiler import line_tables
from workbench.compiler.base.toolchain import find_tool
from workbench.core.performance import AssemblyLine
from workbench.core.protocol import PostMortem
from workbench.parsers import assembly, gpu_core_dump
from workbench.parsers.elf import Elf, NotElf
from workbench.parsers.gpu_core_dump import Fault, Kernel, Thread
from workbench.parsers.mangled_names import demangle, short_name
from workbench.worker.explain.job_notes import JobNotes
from workbench.worker.explain.source_lines import SourceLines

INSTRUCTION_BYTES = 16
MOST_GROUPS = 6
NAME_LIMIT = 80
_WARP_ASSERT = 12
# By CUDBGException_t.
_EXCEPTIONS = {
    **dict.fromkeys((1, 10, 14), "used an illegal address"),
    **dict.fromkeys((2, 3, 9), "overflowed its stack"),
    4: "met an illegal instruction",
    **dict.fromkeys((5, 17), "used an address outside its shared or local memory"),
    **dict.fromkeys((6, 11), "used a misaligned address"),
    7: "used an address in the wrong kind of memory",
    8: "jumped to an invalid address",
    _WARP_ASSERT: "failed an assert",
    18: "used the shared memory of a block that had ended",
}

Line = tuple[str, int]


@dataclass(frozen=True)
class _Code:
    """One kernel's instructions by their addresses. There are none if its lines could not be found."""

    name: str
    instructions: dict[int, AssemblyLine]

    def line(self, address: int, callers: tuple[int, ...] = ()) -> Line | None:
        found = (self.instructions.get(at) for at in (address, *(at - INSTRUCTION_BYTES for at in callers)))
        return next(((each.file, each.line) for each in found if each and each.file and each.line), None)

    def opcode(self, address: int) -> str:
        found = self.instructions.get(address)
        return re.sub(r"^\w+\s+(?:@\S+\s+)?", "", found.text).partition(" ")[0] if found else ""


def explain_dump(dump: bytes, notes: JobNotes) -> PostMortem | None:
    """None if the GPU was idle, or busy with a library's kernel."""
    try:
        kernels = gpu_core_dump.parse(dump)
    except NotElf:
        return None
    if faulted := next((kernel for kernel in kernels if kernel.faults), None):
        return _faulted(faulted, _code(faulted, notes))
    for kernel in kernels:
        if kernel.threads and (found := _standing(kernel, _code(kernel, notes))):
            return found
    return None


def _faulted(kernel: Kernel, code: _Code) -> PostMortem:
    fault = min(kernel.faults, key=lambda fault: [(each.block[::-1], each.thread[::-1]) for each in fault.threads])
    line = _fault_line(fault, code)
    what = _EXCEPTIONS.get(fault.exception, f"raised the exception {fault.exception}")
    message = f"In {code.name}, {_who(fault.threads)} {what}{f' at line {line[1]}' if line else ''}."
    return PostMortem(message, ((*line, message),) if line else ())


def _fault_line(fault: Fault, code: _Code) -> Line | None:
    if fault.exception == _WARP_ASSERT and fault.threads:
        return code.line(fault.threads[0].address - INSTRUCTION_BYTES, fault.threads[0].callers)
    # Without the hardware's word, the threads have gone on past the instruction, perhaps by many lines.
    return None if fault.address is None else code.line(fault.address)


def _who(threads: tuple[Thread, ...]) -> str:
    """The hardware blames a warp, so the thread is known only if it was the warp's one active thread."""
    if not threads:
        return "a thread"
    if len(threads) == 1:
        return f"block {threads[0].block}, thread {threads[0].thread}"
    return f"one of the threads {threads[0].thread} to {threads[-1].thread} of block {threads[0].block}"


def _standing(kernel: Kernel, code: _Code) -> PostMortem | None:
    groups: dict[tuple[str, Line], list[Thread]] = defaultdict(list)
    states = {place: _state(code, *place) for place in {(each.address, each.callers) for each in kernel.threads}}
    for thread in kernel.threads:
        if state := states[thread.address, thread.callers]:
            groups[state].append(thread)
    if not groups:
        return None
    # The threads that run come first, since they are what the others wait for.
    ranked = sorted(groups.items(), key=lambda group: (group[0][0] != "running", -len(group[1]), group[0][1]))
    clauses = [(line, _clause(doing, line, threads)) for (doing, line), threads in ranked[:MOST_GROUPS]]
    more = sum(len(threads) for _, threads in ranked[MOST_GROUPS:])
    listed = "; ".join([*(clause for _, clause in clauses), *([f"{more:,} more are elsewhere"] if more else [])])
    marks = tuple((*line, f"In {code.name}, {clause}.") for line, clause in clauses)
    return PostMortem(f"In {code.name}, {listed}.", marks)


def _state(code: _Code, address: int, callers: tuple[int, ...]) -> tuple[str, Line] | None:
    """A thread at a block's barrier has moved on to the next instruction. One that waits for its warp has not."""
    before = address - INSTRUCTION_BYTES
    doing = "running"
    if code.opcode(before).startswith(("BAR.SYNC", "BAR.RED")):
        doing, address = "waiting at the barrier", before
    elif code.opcode(address).startswith(("BSYNC", "WARPSYNC")):
        doing = "waiting for the rest of the warp"
    line = code.line(address, callers)
    return (doing, line) if line else None


def _clause(doing: str, line: Line, threads: list[Thread]) -> str:
    if len(threads) == 1:
        return f"block {threads[0].block}, thread {threads[0].thread} is {doing} on line {line[1]}"
    return f"{len(threads):,} threads are {doing} on line {line[1]}"


def _code(kernel: Kernel, notes: JobNotes) -> _Code:
    try:
        image = Elf(kernel.image)
    except NotElf:
        return _Code("a kernel", {})
    function = next((each for each in image.functions() if each.address == kernel.address), None)
    if function is None:
        return _Code("a kernel", {})
    name = short_name(function.symbol)
    name = name if len(name) <= NAME_LIMIT else name.partition("<")[0]
    for cubin, lines in _cubins_with_lines(kernel.image, notes):
        rebuilt = Elf(cubin)
        for same in (each for each in rebuilt.functions() if demangle(each.symbol) == demangle(function.symbol)):
            if _opcodes(rebuilt.content(same.section)) == _opcodes(image.content(function.section)):
                listed = _disassembled(cubin, same.symbol, lines)
                if any(each.line for each in listed.values()):
                    return _Code(name, {kernel.address + offset: each for offset, each in listed.items()})
    return _Code(name, {})


def _cubins_with_lines(image: bytes, notes: JobNotes) -> Iterator[tuple[bytes, SourceLines]]:
    if Elf(image).named(".debug_line"):
        yield image, notes.lines(None)
    for library in notes.libraries:
        if library.recipe.cuda:
            try:
                cubins = line_tables.device_code(library.recipe, library.architectures, "elf", lambda event: None)
            except line_tables.NoLines as reason:
                print(f"The lines of {library.recipe.name} are not known: {reason}.")
            else:
                yield from ((cubin, notes.lines(library)) for cubin in cubins)


def _opcodes(code: bytes) -> tuple[bytes, bytes]:
    """The first two bytes of each instruction. The loader fills in addresses further on."""
    return code[::INSTRUCTION_BYTES], code[1::INSTRUCTION_BYTES]


def _disassembled(cubin: bytes, symbol: str, lines: SourceLines) -> dict[int, AssemblyLine]:
    """By offset in the kernel."""
    if (nvdisasm := find_tool("nvdisasm")) is None:
        print("nvdisasm is not installed. Get it with `pip install nvidia-cuda-nvdisasm`.")
        return {}
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "kernel.cubin").write_bytes(cubin)
        command = [str(nvdisasm), "--print-code", "--print-line-info-inline", str(path)]
        text = subprocess.run(command, capture_output=True, text=True, errors="replace").stdout
    own = re.search(
        rf"^\s*\.section\s+\.text\.{re.escape(symbol)},.*?(?=^\s*\.section\s|\Z)", text, re.MULTILINE | re.DOTALL
    )
    listings = assembly.parse_sass(own[0] if own else "", lambda file, line: lines.innermost([(file, line)]))
    numbered = ((re.match(r"([0-9a-f]+) ", each.text), each) for listing in listings for each in listing.lines)
    return {int(offset[1], 16): each for offset, each in numbered if offset}
