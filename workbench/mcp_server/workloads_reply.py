"""A run's workloads for a model: a short line for each, since the rest of the reply details the first that fails."""

from collections.abc import Sequence
from typing import Any

from workbench.core.result import WorkloadRow

MAX_ROWS = 24
MAX_CHARACTERS = 160


def describe(rows: Sequence[WorkloadRow], with_outcomes: bool = True) -> tuple[list[str], list[dict[str, Any]]]:
    """In the problem's order. Of too many, those that passed are left out first."""
    kept = {row.name for row in sorted(rows, key=lambda row: (row.status == "ok", row.result is None))[:MAX_ROWS]}
    listed = [_entry(row, with_outcomes) for row in rows if row.name in kept]
    lines = list(map(_line, listed))
    if more := len(rows) - len(listed):
        lines.append(f"… and {more} more workloads.")
    return lines, listed


def _entry(row: WorkloadRow, with_outcome: bool) -> dict[str, Any]:
    entry: dict[str, Any] = {"name": row.name, "values": row.constants[:MAX_CHARACTERS]}
    if not with_outcome:
        return entry
    entry["status"] = row.status
    if row.reduced:
        entry["reduced"] = True
    if row.format_verdict:
        entry["format_passed"] = row.format_verdict.passed
    if row.status != "ok":
        entry["summary"] = row.summary[:MAX_CHARACTERS]
    if row.median_ms and row.speedup:
        entry |= {"median_ms": float(f"{row.median_ms:.4g}"), "speedup": round(row.speedup, 3)}
    return entry


def _line(entry: dict[str, Any]) -> str:
    line = f"workload {entry['name']}" + (f" ({entry['values']})" if entry["values"] else "")
    if "status" in entry:
        line += f": {entry['status']}" + (" at a reduced size" if "reduced" in entry else "")
    if "format_passed" in entry:
        line += f", {'passes' if entry['format_passed'] else 'fails'} its format's own check"
    if "speedup" in entry:
        line += f", {entry['median_ms']:g} ms, speed-up {entry['speedup']:.2f}× over eager"
    return line + (f". {entry['summary']}" if "summary" in entry else "")
