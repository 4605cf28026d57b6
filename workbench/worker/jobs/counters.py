"""Reads one launch's hardware counters with Nsight Compute."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workbench.compiler.base.toolchain import find_tool
from workbench.core.performance import Counters
from workbench.core.result import Finding
from workbench.parsers import ncu_output
from workbench.worker.jobs.under_tool import run_under
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import gpus

SECTIONS = (
    "SpeedOfLight",
    "ComputeWorkloadAnalysis",
    "MemoryWorkloadAnalysis",
    "SchedulerStats",
    "WarpStateStats",
    "LaunchStats",
    "Occupancy",
    "SourceCounters",
)
PAGES = {
    "details": (),
    "raw": ("--page=raw", "--print-units=base"),
    "sass": ("--page=source", "--print-source=sass"),
    "source": ("--page=source", "--print-source=cuda,sass"),
}


@dataclass(frozen=True)
class Reading:
    """All that one report holds."""

    counters: Counters
    metrics: dict[str, float]
    instructions: list[ncu_output.Counted]


def read_counters(name: str, skipped: int, problem: Problem, candidate: Candidate) -> Reading | Finding:
    """Measure the launch of the kernel `name` that follows `skipped` others of it in one forward pass."""
    if (program := find_tool("ncu")) is None:
        return unavailable("Nsight Compute is not installed. Get it from NVIDIA, and put its ncu on PATH.")
    report = candidate.path.with_name("counters.ncu-rep")
    sources = _with_compiled_sources(candidate, report.with_name("compiled"))
    options = [
        "--clock-control=none",  # so that the figures are those of the benchmark
        "--profile-from-start=off",  # which leaves out the first pass, with its autotuning
        f"--kernel-name={name}",
        f"--launch-skip={skipped}",
        "--launch-count=1",
        "--import-source=yes",  # the scratch folder is gone when the user opens the report
        f"--source-folders={sources}",
        f"--export={report}",
        *(f"--section={section}" for section in SECTIONS),
    ]
    log = run_under([program, *options], problem, candidate)
    print(log, end="")
    report = next(report.parent.glob("counters*.ncu-rep*"), report)  # newer versions compress it, as .ncu-repz
    if ncu_output.failed(log) or not report.exists():
        return unavailable(ncu_output.explain_failure(log, name, gpus.is_wsl()))
    pages = export_pages(program, report)
    metrics = ncu_output.parse_metrics(pages["raw"])
    instructions = ncu_output.parse_instructions(pages["sass"], pages["source"])
    table = pages["details"]
    saved = report.read_bytes(), report.suffix == ".ncu-repz"
    counters = Counters(name, ncu_output.parse(table), None, *saved, ncu_output.parse_advice(table))
    return Reading(counters, metrics, instructions)


def _with_compiled_sources(candidate: Candidate, folder: Path) -> Path:
    """Write out the generated source, which its build has removed. Several would share one name, so then write none."""
    folder.mkdir(exist_ok=True)
    units = [unit for attempt in candidate.builder.attempts for unit in attempt.transcript.units]
    if len(device_units := [unit for unit in units if unit.name.endswith(".cu")]) == 1:
        (folder / device_units[0].name).write_text(device_units[0].text, encoding="utf-8")
    return folder


def export_pages(program: Path, report: Path) -> dict[str, str]:
    """Each of `PAGES` as CSV."""

    def export(options: tuple[str, ...]) -> str:
        command = [str(program), "--import", str(report), "--csv", *options]
        plain_numbers = os.environ | {"LC_ALL": "C"}
        return subprocess.run(command, env=plain_numbers, capture_output=True, text=True, errors="replace").stdout

    with ThreadPoolExecutor() as pool:
        return dict(zip(PAGES, pool.map(export, PAGES.values()), strict=True))


def unavailable(message: str) -> Finding:
    return Finding("counters_unavailable", message, "note")
