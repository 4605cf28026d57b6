"""Parses the output of compute-sanitizer."""

import re
from dataclasses import dataclass
from typing import Literal

from workbench.core.explanation import Coordinates
from workbench.core.request import SanitizerTool

Frame = tuple[str, int]  # file and line

HINTS: dict[SanitizerTool, str] = {
    "memcheck": "Check the index against the tensor's size, and that vector accesses are aligned.",
    "racecheck": "Put __syncthreads() between the two accesses, also before shared memory is reused.",
    "synccheck": "Every thread that a barrier or a warp mask names must reach it: none may return or branch past it.",
    "initcheck": "torch::empty leaves memory unset. Write every element before it is read, or use torch::zeros.",
}

_PREFIX = "========="
_SUMMARY = re.compile(r"(ERROR|RACECHECK) SUMMARY: ")
_PLACE = re.compile(r" in (?!.* in )(.+):(\d+)(?: \[\d+ hazards?\])?$")
_RACE = re.compile(r"((?i:error|warning)): Race reported between (\w+) access")
_DEADLOCK = re.compile(r"(?:(?i:error|warning): )?Deadlock detected in (.+?) called by (.+?), \(active mask")
_SEVERITY = re.compile(r"^(?i:error|warning): (?=Potential )")
_WHO = re.compile(r"by thread \((\d+),(\d+),(\d+)\) in block \((\d+),(\d+),(\d+)\)")
_ASSERT = re.compile(
    r"^(.+?):(\d+): .*block: \[(\d+),(\d+),(\d+)\], thread: \[(\d+),(\d+),(\d+)\] (Assertion `.*` failed\.)",
    re.MULTILINE,
)
_FAULT = re.compile(
    r"Invalid |Uninitialized |Barrier error|Out-of-range |Misaligned |Illegal |Malloc/Free |Stack overflow"
    r"|Trace/breakpoint|Host API memory access error|Warpgroup MMA|Cluster target|Potential |Warp |Tensor Memory "
)


@dataclass(frozen=True)
class Fault:
    """One bad access, race or barrier that the sanitizer found."""

    severity: Literal["error", "warning"]
    message: str
    accesses: tuple[tuple[Frame, ...], ...]  # a race has several; each is a stack, innermost first
    block: Coordinates | None = None
    thread: Coordinates | None = None


def parse(log: str) -> list[Fault]:
    """The faults, each once, in the order in which they first appear."""
    blocks: list[list[str]] = []
    for line in log.splitlines():
        if line.startswith(_PREFIX) and (text := line.removeprefix(_PREFIX).rstrip()):
            if not text.startswith("  "):
                blocks.append([])
            if blocks:
                blocks[-1].append(text.strip())
    faults: dict[object, Fault] = {}
    for fault in filter(None, map(_fault, blocks)):
        faults.setdefault((fault.message.partition(".")[0], fault.accesses), fault)
    return list(faults.values())


def failed_asserts(log: str) -> list[Fault]:
    """The driver reports these itself, among the program's output."""
    return [
        Fault("error", found[9], (((found[1], int(found[2])),),), _coordinates(found, 3), _coordinates(found, 6))
        for found in _ASSERT.finditer(log)
    ]


def completed(log: str) -> bool:
    """Whether the tool watched the program and counted no error."""
    return re.search(rf"^{_PREFIX} {_SUMMARY.pattern}0 ", log, re.MULTILINE) is not None


def failure_reason(log: str) -> str:
    """The line that best says why the tool did not finish: its first error, or else its last line."""
    lines = [text for line in log.splitlines() if (text := line.removeprefix(_PREFIX).strip())]
    said = [line for line in lines if not _SUMMARY.match(line) and line != "COMPUTE-SANITIZER"]
    complaints = [line for line in said if line.lower().startswith("error: ") and "Target application" not in line]
    if complaints:
        return complaints[0]
    return said[-1] if said else "it printed nothing."


def _frames(lines: list[str]) -> list[Frame]:
    return [(match[1], int(match[2])) for line in lines if (match := _PLACE.search(line))]


def _fault(block: list[str]) -> Fault | None:
    head, *details = block
    if race := _RACE.match(head):
        others = {match[1].lower() for line in details if (match := re.match(r"and (\w+) access", line))}
        message = f"A race on shared memory between a {race[2].lower()} and a {' or '.join(sorted(others))}."
        return Fault("error" if race[1].lower() == "error" else "warning", message, tuple((f,) for f in _frames(block)))
    if deadlock := _DEADLOCK.match(head):
        message = f"A deadlock: the {deadlock[2]} never leave their {deadlock[1]}."
        return Fault("error", message, (tuple(_frames(block)),))
    head = _SEVERITY.sub("", head).removesuffix(" :")
    if not _FAULT.match(head):
        return None
    causes = [
        line for line in details if re.match(r"(Address|Access (at|to)) .* is |and is |Uninitialized access", line)
    ]
    message = ". ".join([head.rstrip("."), *([" ".join(causes)] if causes else [])])
    message = re.sub(r"( at)? 0x[0-9a-f]+", "", re.sub(r"Access to (?=0x)", "Address ", message)) + "."
    who = _WHO.search("\n".join(details))
    block_index, thread = (_coordinates(who, 4), _coordinates(who, 1)) if who else (None, None)
    return Fault("error", message, (tuple(_frames(details)),), block_index, thread)


def _coordinates(found: re.Match[str], first_group: int) -> Coordinates:
    return int(found[first_group]), int(found[first_group + 1]), int(found[first_group + 2])
