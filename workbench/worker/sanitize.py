"""Runs the candidate under compute-sanitizer, and puts what it finds on the source lines."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from workbench.compiler.toolchain import find_tool
from workbench.core import sanitizer_log, sizes
from workbench.core.diagnose import place
from workbench.core.events import Log, OnEvent, Stage
from workbench.core.request import Request, SanitizerTool
from workbench.core.result import Diagnostic, Finding, Result
from workbench.worker import compiling
from workbench.worker import device as devices
from workbench.worker import inputs as input_sets
from workbench.worker.candidate import Candidate
from workbench.worker.faults import Fault
from workbench.worker.problem import Problem
from workbench.worker.tensors import tensors_in
from workbench.worker.workspace import Workspace

MISSING = (
    "compute-sanitizer is not installed. It comes with NVIDIA's CUDA Toolkit (the package cuda-sanitizer); "
    "put it on PATH or set CUDA_HOME."
)
FINISHED = "The candidate ran to its end."
PRINT_LIMIT = 200
LOG_LIMIT = 8000


def sanitize(problem: Problem, candidate: Candidate, space: Workspace, on_event: OnEvent) -> Result:
    if candidate.device.type != "cuda":
        raise Fault("not_checked", "Sanitize watches CUDA kernels as they run, so it needs an NVIDIA GPU.")
    if (program := find_tool("compute-sanitizer")) is None:
        raise Fault("not_checked", MISSING)
    # Build here, so that the tools find everything in the cache and their lines can be mapped.
    compiling.reach_lazy_builds(candidate, problem)
    compiling.build_unreached(candidate)

    tools = candidate.request.sanitizer_tools
    overrides = {name: repr(value) for name, value in problem.overrides.items()}
    order = space.root / "sanitize.json"
    order.write_bytes(
        msgspec.json.encode(replace(candidate.request, device=str(candidate.device), overrides=overrides))
    )
    on_event(Stage(f"Running {', '.join(tools)}"))
    with ThreadPoolExecutor() as pool:
        logs = dict(zip(tools, pool.map(lambda tool: _run_tool(program, tool, order), tools), strict=True))

    diagnostics: list[Diagnostic] = []
    findings: list[Finding] = []
    for tool, log in logs.items():
        on_event(Log(f"--- {tool} ---\n{log[:LOG_LIMIT]}\n"))
        reports = sanitizer_log.parse(log)
        diagnostics += [mark for report in reports for mark in _marks(candidate, tool, report)]
        findings += [Finding(tool, report.message, report.severity) for report in reports[:1]]
    diagnostics = list({(mark.tool, mark.file, mark.line): mark for mark in reversed(diagnostics)}.values())[::-1]

    if findings:
        line = f" at line {diagnostics[0].line}" if diagnostics else ""
        summary = f"{findings[0].code} found a fault{line}: {findings[0].message}"
        return Result("runtime_error", summary, diagnostics=tuple(diagnostics), findings=tuple(findings))
    for tool, log in logs.items():
        if FINISHED not in log or not sanitizer_log.completed(log):
            return Result(
                "not_checked", f"{tool} did not see the candidate to its end: {sanitizer_log.last_words(log)}"
            )
    return Result("ok", f"No fault found by {', '.join(tools)}.")


def _run_tool(program: Path, tool: SanitizerTool, order: Path) -> str:
    start = "import sys; sys.path.append(sys.argv[1]); from workbench.worker.sanitize import run_once; run_once()"
    options = ["--tool", tool, "--print-limit", str(PRINT_LIMIT), "--show-backtrace", "device"]
    options += ["--target-processes", "application-only"]
    if tool == "memcheck":  # torch makes calls that are meant to fail, and a refused launch is reported anyway
        options += ["--report-api-errors", "no"]
    done = subprocess.run(
        [program, *options, sys.executable, "-P", "-c", start, str(Path(__file__).parents[2]), order],
        # With torch's pool of memory, a write past the end of a tensor lands in another and looks legal.
        env=os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    return done.stdout.decode(errors="replace")


def _marks(candidate: Candidate, tool: SanitizerTool, report: sanitizer_log.Report) -> list[Diagnostic]:
    """A mark for each access in the report, on the innermost frame that is the user's."""
    request = candidate.request
    transcripts = [attempt.transcript for attempt in candidate.builder.attempts]
    marks = []
    for access in report.accesses:
        places = (place(request.candidate, request.local_files, transcripts, *frame) for frame in access)
        if found := next(filter(None, places), None):
            marks.append(Diagnostic(report.severity, *found, report.message, sanitizer_log.HINTS[tool], tool))
    return marks


def run_once() -> None:
    """The program that compute-sanitizer watches: one forward pass."""
    order = Path(sys.argv[2])
    request = msgspec.json.decode(order.read_bytes(), type=Request)
    assert request.problem
    space, seed = Workspace(order.parent), request.check.seed
    try:
        device = devices.choose(request)
        problem = Problem(request.problem, space.problem, sizes.parse_overrides(request.overrides))
        candidate = Candidate(request, space, device, lambda event: None)
        with candidate.builder.installed():
            candidate.load(problem)
            model = candidate.model(problem, seed)
            inputs = input_sets.draw(problem, device, seed)
            with torch.no_grad(), candidate.running():
                outputs = model(*inputs)
        for tensor in tensors_in(outputs).values():
            tensor.cpu()  # initcheck sees an unwritten element only when it is read
    except Fault as fault:
        print(fault.summary)
    else:
        print(FINISHED)
