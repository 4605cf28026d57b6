"""Parses what Nsight Compute prints."""

import csv
import re

from workbench.core.performance import Counter


def parse(table: str) -> tuple[Counter, ...]:
    """The metrics of `ncu --import REPORT --csv`. Rows of advice have no metric, and are left out."""
    rows = csv.DictReader(line for line in table.splitlines(keepends=True) if not line.startswith("=="))
    return tuple(
        Counter(row.get("Section Name") or "", name, row.get("Metric Value") or "", row.get("Metric Unit") or "")
        for row in rows
        if (name := row.get("Metric Name"))
    )


def explain_failure(log: str, kernel: str, under_wsl: bool = False) -> str:
    if "ERR_NVGPUCTRPERM" in log and under_wsl:
        return (
            "You may not read this GPU's counters. In Windows, open the NVIDIA Control Panel, turn on Desktop > Enable "
            "Developer Settings, and under Manage GPU Performance Counters allow access to all users."
        )
    if "ERR_NVGPUCTRPERM" in log:
        return (
            "You may not read this GPU's counters. Run as root, or put `options nvidia "
            "NVreg_RestrictProfilingToAdminUsers=0` in /etc/modprobe.d/nvidia.conf and restart."
        )
    if errors := re.findall(r"^==ERROR== (.*)", log, re.MULTILINE):
        return f"Nsight Compute failed: {errors[0]}"
    if "No kernels were profiled" in log:
        return f"The candidate launched no kernel named {kernel}."
    return "Nsight Compute wrote no report. Its output is in the log."
