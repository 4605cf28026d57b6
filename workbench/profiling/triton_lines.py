"""Corrects the lines that Triton records for its instructions."""

import re
from dataclasses import replace

from workbench.profiling.kernel_code import Instruction, KernelCode

_LIBRARY_FILE = re.compile(r"triton/language/\w+\.py$")
# Those of Triton's functions that are themselves written in Triton. The others are charged to their caller already.
_LIBRARY_CALL = re.compile(
    r"\.(sum|xor_sum|(arg)?(max|min)|softmax|sigmoid|cum(sum|prod)|sort|topk|flip|cdiv|rand\w*)\("
)
_MOST_LINES_LATE = 9


def corrected(code: KernelCode) -> KernelCode:
    return _with_callers(replace(code, instructions=[_on_its_load(code, each) for each in code.instructions]))


def _on_its_load(code: KernelCode, instruction: Instruction) -> Instruction:
    """Triton 3.8 writes a load as several lines of inline PTX, each of which is counted as a further line of Python."""
    if instruction.opcode.base == "LDG" and instruction.place:
        file, line = instruction.place
        for number in range(line, max(line - _MOST_LINES_LATE, 0), -1):
            if "tl.load(" in code.source_line((file, number)):
                return replace(instruction, place=(file, number))
    return instruction


def _with_callers(code: KernelCode) -> KernelCode:
    """Code from Triton's own library has no caller. It goes to the call that is nearest to the instruction before."""
    placed = [each.place for each in code.instructions if each.place]
    if not placed:
        return code
    file, previous = placed[0]
    numbers = [line for name, line in placed if name == file]
    lines = enumerate(code.texts.get(file, "").split("\n"), 1)
    calls = [number for number, text in lines if min(numbers) <= number <= max(numbers) and _LIBRARY_CALL.search(text)]
    instructions = []
    for each in code.instructions:
        if each.place and each.place[0] == file:
            previous = each.place[1]
        elif calls and not each.place and any(_LIBRARY_FILE.search(name) for name, _ in each.counted.places):
            nearest = min((abs(call - previous), call < previous, call) for call in calls)[-1]
            each = replace(each, place=(file, nearest))
        instructions.append(each)
    return replace(code, instructions=instructions)
