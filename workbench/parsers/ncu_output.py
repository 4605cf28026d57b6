"""Parses what Nsight Compute prints."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace

from workbench.core.performance import Advice, Counter

_STALL = re.compile(r"stall_(\w+)")
# Errors that only introduce another, or follow from it.
_NO_CAUSE = re.compile(r".*:$|An error (was reported|occurred)|Failed to (prepare|profile)|The application returned")


@dataclass(frozen=True)
class Counted:
    """One instruction of the source page. `executed` counts warps, and `thread_executed` their active threads."""

    text: str
    samples: int = 0
    stalls: Mapping[str, int] = field(default_factory=dict)
    executed: int = 0
    thread_executed: int = 0
    sectors: int = 0
    ideal_sectors: int = 0
    local_sectors: int = 0
    wavefronts: int = 0
    ideal_wavefronts: int = 0
    places: tuple[tuple[str, int], ...] = ()  # in the compiled files: its own line, and those that inline it


def _rows(table: str) -> Iterator[list[str]]:
    return (row for row in csv.reader(io.StringIO(table)) if row and not row[0].startswith("=="))


def _records(table: str) -> list[dict[str, str]]:
    header, *rows = list(_rows(table)) or [[]]
    return [dict(zip(header, row, strict=False)) for row in rows]


def parse(table: str) -> tuple[Counter, ...]:
    """The metrics of `ncu --import REPORT --csv`."""
    return tuple(
        Counter(row.get("Section Name", ""), name, row.get("Metric Value", ""), row.get("Metric Unit", ""))
        for row in _records(table)
        if (name := row.get("Metric Name"))
    )


def parse_advice(table: str) -> tuple[Advice, ...]:
    """What the rules in the same table suggest, without the remarks that only inform."""
    return tuple(
        Advice(row.get("Rule Name", ""), " ".join(row.get("Rule Description", "").split()))
        for row in _records(table)
        if row.get("Rule Type") in ("OPT", "WRN")
    )


def parse_metrics(table: str) -> dict[str, float]:
    """The numbers of `--page raw --print-units base --csv`, by metric. Its second row holds the units."""
    metrics = {}
    for row in _records(table)[1:2]:
        for name, value in row.items():
            with suppress(ValueError):
                if math.isfinite(number := float(value.replace(",", ""))):
                    metrics[name] = number
    return metrics


def parse_instructions(sass_page: str, source_page: str = "") -> list[Counted]:
    """A kernel's instructions in order, from `--page source --csv` with `--print-source` sass and cuda,sass."""
    places = _places(source_page)
    header: list[str] = []
    found = {}  # by address, since ncu prints some kernels twice
    for row in _rows(sass_page):
        if row[0] == "Address":
            header = row
        elif row[0].startswith("0x"):
            counted = _counted(dict(zip(header, row, strict=False)))
            found[row[0]] = replace(counted, places=tuple(sorted(places[row[0]])))
    return list(found.values())


def _places(source_page: str) -> dict[str, set[tuple[str, int]]]:
    """By address. The page holds the user's source, which may be anything, so only the start of each row is read."""
    places: dict[str, set[tuple[str, int]]] = defaultdict(set)
    file, line = "", 0
    for row in source_page.split("\n"):
        if found := re.match(r'"File (?:Path|Name)","(.*)"', row):
            file = found[1]
        elif found := re.match(r'"(\d+)",', row):
            line = int(found[1])
        elif found := re.match(r'"","","(0x\w+)"', row):
            places[found[1]].add((file, line))
    return places


def _counted(row: Mapping[str, str]) -> Counted:
    def count(column: str) -> int:
        digits = row.get(column, "").replace(",", "")
        return int(digits) if digits.isdecimal() else 0

    stalls = {stall[1]: count(column) for column in row if (stall := _STALL.fullmatch(column)) and count(column)}
    if "GMMA" in row.get("Source", "") and (rest := count("# Samples") - sum(stalls.values())) > 0:
        stalls["gmma"] = rest  # the page has no column for it
    return Counted(
        " ".join(row.get("Source", "").split()),
        count("# Samples"),
        stalls,
        count("Instructions Executed"),
        count("Thread Instructions Executed"),
        count("L2 Theoretical Sectors Global"),
        count("L2 Theoretical Sectors Global Ideal"),
        count("L2 Theoretical Sectors Local"),
        count("L1 Wavefronts Shared"),
        count("L1 Wavefronts Shared Ideal"),
    )


def failed(log: str) -> bool:
    """A run that fails between two passes still writes a report, in which the counters that it missed are absent."""
    return bool(re.search(r"^==ERROR==", log, re.MULTILINE))


def explain_failure(log: str, kernel: str, under_wsl: bool = False) -> str:
    """Why a kernel that the timeline has seen was not measured."""
    allow = (
        "In Windows, open the NVIDIA Control Panel, turn on Desktop > Enable Developer Settings, and under Manage GPU "
        "Performance Counters allow access to all users."
        if under_wsl
        else "Run as root, or put `options nvidia NVreg_RestrictProfilingToAdminUsers=0` in "
        "/etc/modprobe.d/nvidia.conf and restart."
    )
    in_use = (
        "Another tool, such as a second Nsight Compute or DCGM, is probably using this GPU's counters. Profile again "
        "when it has ended."
    )
    if "resource was unavailable or the user" in log:  # some versions give one message for both causes
        return f"{in_use} If there is none, you lack the permission. {allow}"
    if "ERR_NVGPUCTRPERM" in log:
        return f"You may not read this GPU's counters. {allow}"
    if re.search("driver resource was unavailable|ResourceUnavailable", log):
        return in_use
    if "InterprocessLockFailed" in log:
        return (
            "Nsight Compute cannot take its lock file, nsight-compute-lock in the temporary folder, which may be "
            "another user's. Have it removed, or set TMPDIR to a folder of your own."
        )
    if errors := re.findall(r"^==ERROR== (.*\S)", log, re.MULTILINE):
        cause = next((error for error in errors if not _NO_CAUSE.match(error)), errors[-1])
        return (
            f"Nsight Compute failed: {cause.rstrip('.:')}. Its output is in the log. If another profiler was running "
            "on this GPU, profile again when it has ended."
        )
    if "No kernels were profiled" in log:
        return (
            f"When the candidate ran again under Nsight Compute, it did not reach that launch of {kernel}. "
            "Its output is in the log."
        )
    return "Nsight Compute wrote no report. Its output is in the log."
