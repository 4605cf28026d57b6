"""Kernels with planted causes of slowness, and what Nsight Compute recorded of them on an H100."""

import csv
import functools
import io
import json
import lzma
import subprocess
from pathlib import Path

from workbench.compiler.base.toolchain import find_tool
from workbench.core.request import Request, Source
from workbench.parsers import ncu_output
from workbench.profiling import kernel_code, report

FOLDER = Path(__file__).parent
PROBLEM, CANDIDATE, TRITON_CANDIDATE = (
    Source(name, (FOLDER / name).read_text()) for name in ("problem.py", "kernels.py", "triton_kernels.py")
)
# The cause to be named first, by kernel. The first five have a mended twin.
CAUSES = {
    "strided_load": "uncoalesced",
    "bank_conflict": "bank_conflict",
    "divergent_branch": "divergence",
    "spill": "spill",
    "float64_literal": "float64",
    "strided_store": "uncoalesced",
    "local_array": "local_array",
    "small_grid": "small_grid",
    "one_load_a_thread": "stall",
    "large_tile": "occupancy",
    "contended_atomic": "atomics",
    "integer_division": "division",
}
MENDED = [f"{kernel}_mended" for kernel in list(CAUSES)[:5]]
_COLUMNS = {
    "samples": "# Samples",
    "executed": "Instructions Executed",
    "thread_executed": "Thread Instructions Executed",
    "sectors": "L2 Theoretical Sectors Global",
    "ideal_sectors": "L2 Theoretical Sectors Global Ideal",
    "wavefronts": "L1 Wavefronts Shared",
    "ideal_wavefronts": "L1 Wavefronts Shared Ideal",
}


def lines_to_blame(kernel, source=CANDIDATE):
    return [number for number, line in enumerate(source.text.split("\n"), 1) if line.endswith(f" slow: {kernel}")]


def request(kernel, action="profile", candidate=CANDIDATE, **fields):
    return Request(action, candidate, PROBLEM, size="full", overrides={"KERNEL": repr(kernel)}, **fields)


@functools.cache
def recordings():
    """By kernel, the pages of its report. `record.py` writes them."""
    return json.loads(lzma.decompress((FOLDER / "h100.json.xz").read_bytes()))


def ncu_line_figures(source_page):
    """What Nsight Compute itself gives each line of the user's file, without the product's parser."""
    figures, header, is_own = {}, [], False
    for row in filter(None, csv.reader(io.StringIO(source_page))):
        if row[0] == "File Path":
            is_own = "include/" not in row[1] and "triton/language" not in row[1]
        elif row[0] == "Line No":
            header = row
        elif row[0].isdecimal() and is_own:
            cells = dict(zip(header, row, strict=True))
            counts = {field: int(cells.get(column, "0").replace("-", "0")) for field, column in _COLUMNS.items()}
            if counts["executed"] or counts["samples"]:
                figures[int(row[0])] = counts
    return figures


def figures_in(saved_report):
    command = [find_tool("ncu"), "--import", saved_report, "--csv", "--page=source", "--print-source=cuda,sass"]
    return ncu_line_figures(subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def line_figures(profile):
    return {cost.line: {field: getattr(cost, field) for field in _COLUMNS} for cost in profile.lines}


def recorded_profile(kernel, changed_metrics=None):
    pages, source = recordings()[kernel], TRITON_CANDIDATE if kernel.startswith("triton") else CANDIDATE

    def locate(file, line):
        return (file, line) if file == source.name else None

    counted = ncu_output.parse_instructions(pages["sass"], pages["source"])
    listing, instructions = kernel_code.with_counters(kernel, "sm_90", (), counted, locate)
    definition = next(n for n, line in enumerate(source.text.split("\n"), 1) if f" {kernel.split()[-1]}(" in line)
    texts = {source.name: source.text}
    code = kernel_code.KernelCode(listing, instructions, texts, (source.name, definition), pages["spill_bytes"])
    return report.from_counters(code, ncu_output.parse_metrics(pages["raw"]) | (changed_metrics or {}))
