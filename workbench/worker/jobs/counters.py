"""Reads one kernel's hardware counters with Nsight Compute."""

import subprocess

from workbench.compiler.base.toolchain import find_tool
from workbench.core.performance import Counters
from workbench.core.result import Finding
from workbench.parsers import mangled_names, ncu_output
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


def read_counters(kernel: str, problem: Problem, candidate: Candidate) -> Counters | Finding:
    if candidate.device.type != "cuda":
        return _unavailable("Hardware counters are read from a GPU, and this run is on the CPU.")
    if (program := find_tool("ncu")) is None:
        return _unavailable("Nsight Compute is not installed. Get it from NVIDIA, and put its ncu on PATH.")
    name = mangled_names.identifier(kernel)
    report = candidate.path.with_name("counters.ncu-rep")
    # The clocks stay as they are, so that the figures are those of the benchmark.
    options = ["--clock-control", "none", "--launch-count", "1", f"--kernel-name={name}", f"--export={report}"]
    log = run_under([program, *options, *(f"--section={section}" for section in SECTIONS)], problem, candidate)
    print(log, end="")
    report = next(report.parent.glob("counters*.ncu-rep*"), report)  # newer versions compress it, as .ncu-repz
    if not report.exists():
        return _unavailable(ncu_output.explain_failure(log, name, gpus.is_wsl()))
    table = subprocess.run([program, "--import", report, "--csv"], capture_output=True, text=True, errors="replace")
    return Counters(
        name, ncu_output.parse(table.stdout), report=report.read_bytes(), compressed=report.suffix == ".ncu-repz"
    )


def _unavailable(message: str) -> Finding:
    return Finding("counters_unavailable", message)
