"""Reads single instructions of SASS and PTX, and sorts them into kinds."""

import functools
import re
from collections import Counter
from dataclasses import dataclass

from workbench.core.performance import Listing

_INSTRUCTION = re.compile(
    r"\s*(?:(?P<offset>[0-9a-f]{4,})  )?\s*(?:(?P<predicate>@!?[\w%]+)\s+)?"
    r"(?P<name>[A-Za-z][\w.:]*\w)(?:\s+(?P<operands>.*?))?\s*;?"
)
# The first pattern that matches the start of an instruction's name decides. SASS is in capitals, and PTX is not.
_KINDS = {
    "tensor core": r"[HIDBQO]G?MMA|UTC\w*MMA|WARPGROUP|w?g?mma|tcgen05",
    "float64": r"D(ADD|MUL|FMA|SETP|MNMX)|(F2F|I2F|F2I|FRND)\S*\.F64|(?!ld|st|mov)[a-z]\S*\.f64",
    "local memory": r"LDL|STL|(ld|st)\.local",
    "constants": r"U?LDC|ld\.(param|const)",
    "shared memory": r"LDS|STS|ATOMS|STAS|(ld|st|atom|red)\S*\.shared|(ld|st)matrix",
    "global memory": r"LD|ST|ATOM|RED(?!UX)|UTMA|UBLK|TEX|TLD|ld|st|atom|red\.|cp\.|tex",
    "shuffles": r"SHFL|VOTE|REDUX|MATCH|shfl|vote|redux|match",
    "barriers": r"BAR|SYNCS|DEPBAR|MEMBAR|FENCE|WARPSYNC|UCGABAR|m?bar|membar|fence",
    "branches": r"BRA|BRX|JMP|CALL|RET|EXIT|BSSY|BSYNC|BREAK|bra|call|ret|exit",
    "special functions": r"MUFU|ex2|lg2|sin|cos|tanh|rcp|r?sqrt",
    "conversions": r"F2F|I2F|F2I|I2I|FRND|cvt\.",
    "moves": r"U?MOV|IMAD\.MOV|U?PRMT|U?SEL|C?S2U?R|R2UR|mov|prmt|selp|cvta",
    "float16": r"H(ADD|MUL|FMA|SET|MNMX)|[a-z]\S*\.b?f16",
    "float32": r"F(ADD|MUL|FMA|SET|MNMX|SEL|CHK)|[a-z]\S*\.f32",
    "integer": r"U?(I[A-Z]|LEA|LOP|SHF|SGXT|PLOP|POPC|FLO|BREV|BMSK)|VI[A-Z]|[a-z]\S*\.([sub]\d+|pred)",
}


@dataclass(frozen=True)
class Opcode:
    """One instruction, such as `@P0 LDG.E.128 R4, desc[UR4][R2.64]`, in its parts."""

    name: str  # with its modifiers: "LDG.E.128"
    operands: str = ""
    predicate: str = ""

    @property
    def base(self) -> str:
        return self.name.partition(".")[0]

    @property
    def kind(self) -> str:
        return _kind(self.name)

    @property
    def access_bytes(self) -> int:
        """What a SASS load or store moves for one thread."""
        bits = re.search(r"\.[US]?(8|16|64|128|256)\b", self.name)
        return int(bits[1]) // 8 if bits else 4


@functools.cache
def _kind(name: str) -> str:
    return next((kind for kind, pattern in _KINDS.items() if re.match(pattern, name)), "other")


def decode(text: str) -> Opcode | None:
    """None for a line of a listing that is no instruction, such as a label or a directive."""
    found = _INSTRUCTION.fullmatch(text)
    return found and Opcode(found["name"], found["operands"] or "", found["predicate"] or "")


def instruction_mix(listing: Listing) -> list[tuple[str, int]]:
    """How many instructions there are of each kind, the commonest first: those executed, if the listing knows."""
    counts: Counter[str] = Counter()
    for line in listing.lines:
        if (opcode := decode(line.text)) and opcode.base != "NOP":
            counts[opcode.kind] += 1 if line.executed is None else line.executed
    return (+counts).most_common()
