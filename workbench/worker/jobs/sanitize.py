"""Runs the candidate under compute-sanitizer, and puts what it finds on the source lines."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from workbench.compiler import health
from workbench.compiler.base.toolchain import find_tool
from workbench.core.events import Log, OnEvent, Stage
from workbench.core.request import SanitizerTool
from workbench.core.result import Diagnostic, Finding, Result
from workbench.parsers import sanitizer_log
from workbench.worker.jobs import compiling
from workbench.worker.jobs.under_tool import FINISHED, run_under
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.faults import Fault

PADDING_BYTES = 16 * 1024
PRINT_LIMIT = 200
LOG_LIMIT = 8000


def sanitize(problem: Problem, candidate: Candidate, on_event: OnEvent) -> Result:
    if candidate.device.type != "cuda":
        raise Fault("not_checked", "Sanitize watches CUDA kernels as they run, so it needs an NVIDIA GPU.")
    if (program := find_tool("compute-sanitizer")) is None:
        remedy = health.remedy_for("compute-sanitizer")
        raise Fault("not_checked", f"compute-sanitizer is not installed. Get it with: {remedy}")
    # Build here, so that the tools find everything in the cache and their lines can be mapped.
    compiling.ModelRehearsal(candidate, problem).construct()
    compiling.build_the_rest(candidate, problem)

    tools = candidate.request.sanitizer_tools
    on_event(Stage(f"Running {', '.join(tools)}"))
    with ThreadPoolExecutor() as pool:
        logs = dict(zip(tools, pool.map(lambda tool: _run_tool(program, tool, problem, candidate), tools), strict=True))

    diagnostics: list[Diagnostic] = []
    findings: list[Finding] = []
    for tool, log in logs.items():
        on_event(Log(f"--- {tool} ---\n{log[:LOG_LIMIT]}\n"))
        reports = sanitizer_log.parse(log)
        diagnostics += [mark for report in reports for mark in _marks(candidate, tool, report)]
        findings += [Finding(tool, report.message, report.severity) for report in reports[:1]]
    diagnostics = _first_on_each_line(diagnostics)

    if findings:
        line = f" at line {diagnostics[0].line}" if diagnostics else ""
        summary = f"{findings[0].code} found a fault{line}: {findings[0].message}"
        return Result("runtime_error", summary, diagnostics=tuple(diagnostics), findings=tuple(findings))
    for tool, log in logs.items():
        if FINISHED not in log or not sanitizer_log.completed(log):
            return Result(
                "not_checked", f"{tool} did not see the candidate to its end: {sanitizer_log.failure_reason(log)}"
            )
    where = " in the forward or the backward pass" if candidate.request.backward else ""
    return Result("ok", f"No fault found by {', '.join(tools)}{where}.")


def _first_on_each_line(marks: list[Diagnostic]) -> list[Diagnostic]:
    """One mark for each tool and line, since a faulty line is usually reported for many threads."""
    first: dict[tuple[str, str, int], Diagnostic] = {}
    for mark in marks:
        first.setdefault((mark.tool, mark.file, mark.line), mark)
    return list(first.values())


def _run_tool(program: Path, tool: SanitizerTool, problem: Problem, candidate: Candidate) -> str:
    options = ["--tool", tool, "--print-limit", str(PRINT_LIMIT), "--show-backtrace", "device"]
    options += ["--target-processes", "application-only"]
    if tool == "memcheck":
        # torch makes calls that are meant to fail, and a refused launch is reported anyway.
        options += ["--report-api-errors", "no"]
        # Allocations are adjacent, so without a gap the element past one tensor is the first of the next.
        options += ["--padding", str(PADDING_BYTES)]
    # With torch's pool of memory, a write past the end of a tensor lands in another and looks legal.
    return run_under([program, *options], problem, candidate, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})


def _marks(candidate: Candidate, tool: SanitizerTool, report: sanitizer_log.Fault) -> list[Diagnostic]:
    """A mark for each access in the report, on the innermost frame that is the user's."""
    marks = []
    for access in report.accesses:
        places = (candidate.place(*frame) for frame in access)
        if found := next(filter(None, places), None):
            marks.append(Diagnostic(report.severity, *found, report.message, sanitizer_log.HINTS[tool], tool))
    return marks
