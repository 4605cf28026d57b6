"""Finds the line and the thread of a fault on the GPU, by meeting it again in a process that is being watched.

The worker itself does not have the driver dump on a fault: with that switched on, the synchronisation after a faulty
kernel returns success.
"""

import subprocess
import tempfile
from pathlib import Path

from workbench.compiler.base.toolchain import find_tool
from workbench.core.protocol import PostMortem
from workbench.parsers import sanitizer_log
from workbench.worker.explain.evidence import dump_variables
from workbench.worker.explain.gpu_stop import explain_dump
from workbench.worker.explain.job_notes import JobNotes
from workbench.worker.jobs.under_tool import run_under
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem

LIMIT_S = 45.0
LEAST_S = 8.0  # with less left of the job's time, there is no point in starting


def find_fault(problem: Problem, candidate: Candidate, notes: JobNotes, left_s: float) -> PostMortem | None:
    """None if the problem's own inputs do not bring the fault about again, or not in time."""
    if left_s < LEAST_S:
        return None
    limit_s = min(LIMIT_S, left_s - LEAST_S / 2)
    try:
        if sanitizer := find_tool("compute-sanitizer"):
            return _with_sanitizer(sanitizer, problem, candidate, limit_s)
        return _with_core_dump(problem, candidate, notes, limit_s)
    except subprocess.TimeoutExpired:
        return None


def _with_sanitizer(sanitizer: Path, problem: Problem, candidate: Candidate, limit_s: float) -> PostMortem | None:
    """It names the very thread. Memory is laid out as in any run, so that it finds this fault and no lesser one."""
    options = ["--print-limit", "1", "--show-backtrace", "device", "--report-api-errors", "no"]
    options += ["--target-processes", "application-only"]
    log = run_under([sanitizer, *options], problem, candidate, limit_s=limit_s, line_info=True)
    for fault in (*sanitizer_log.failed_asserts(log), *sanitizer_log.parse(log)):
        if place := next(
            filter(None, (candidate.place(*frame) for access in fault.accesses for frame in access)), None
        ):
            who = f"Block {fault.block}, thread {fault.thread}" if fault.thread else "A thread"
            message = f"{who} faulted at line {place[1]}: {fault.message}"
            return PostMortem(message, ((place[0], place[1], message),))
    return None


def _with_core_dump(problem: Problem, candidate: Candidate, notes: JobNotes, limit_s: float) -> PostMortem | None:
    """It needs no tool, and names the warp at best."""
    with tempfile.TemporaryDirectory() as folder:
        dump = Path(folder) / "gpu.core"
        variables = dump_variables(dump) | {"CUDA_ENABLE_COREDUMP_ON_EXCEPTION": "1"}
        run_under([], problem, candidate, variables, limit_s, line_info=True)
        return explain_dump(dump.read_bytes(), notes) if dump.exists() else None
