"""Parses the registers and memory that `ptxas -v` reports for each kernel."""

import re
from typing import NamedTuple

_ENTRY = re.compile(r"Compiling entry function '([^']+)' for '([^']+)'")


class Usage(NamedTuple):
    """What one kernel uses when it is built for one architecture."""

    symbol: str
    arch: str
    registers: int
    shared_bytes: int
    spill_bytes: int
    stack_bytes: int


def parse(log: str) -> list[Usage]:
    _, *parts = _ENTRY.split(log)
    found = {}
    for symbol, arch, report in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        used = re.search(r"Used (\d{1,9}) registers.*", report)
        # Device functions that were not inlined have properties of their own in the same report.
        own = re.search(rf"Function properties for {re.escape(symbol)}\s*\n(.*)", report)
        if used:
            frame = own[1] if own else ""
            sizes = _bytes(used[0], "smem"), _bytes(frame, "spill stores"), _bytes(frame, "stack frame")
            found[symbol, arch] = Usage(symbol, arch, int(used[1]), *sizes)
    return list(found.values())


def _bytes(line: str, what: str) -> int:
    match = re.search(rf"(\d{{1,18}}) bytes {what}", line)
    return int(match[1]) if match else 0
