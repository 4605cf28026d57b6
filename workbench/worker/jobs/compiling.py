"""Compile: reaches every build in the candidate, and says so when one is out of reach."""

from contextlib import suppress

from workbench.core.result import Diagnostic, Result
from workbench.source import constants
from workbench.source.embedded.static_calls import StaticCall
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.models.small_size import with_small_inputs
from workbench.worker.runtime.faults import Fault, NeedsGpu


def compile_all(candidate: Candidate, problem: Problem | None) -> Result:
    """Running the file gives the exact arguments; what it does not reach is built from the text."""
    with suppress(NeedsGpu):
        candidate.load(problem)
        if problem and candidate.unreached_calls():
            reach_lazy_builds(candidate, problem)
    unresolved = build_unreached(candidate)
    if unresolved:
        advice = "" if problem else " Give the problem, so that the model can be built and run."
        message = "This build was not reached, and its arguments cannot be worked out from the text"
        name = candidate.request.candidate.name
        marks = tuple(Diagnostic("warning", name, c.line, 1, f"{message}: {c.unresolved}") for c in unresolved)
        summary = f"The build at line {unresolved[0].line} was not compiled: the file never reached it.{advice}"
        return Result("not_checked", summary, diagnostics=marks)
    count = len(candidate.builder.attempts)
    if not count:
        return Result("ok", "The file loads. It builds no extension.")
    return Result("ok", "Compiled." if count == 1 else f"Compiled {count} extensions.")


def reach_lazy_builds(candidate: Candidate, problem: Problem) -> None:
    try:
        forward = candidate.forward(problem, 0)
        if any(call.unresolved for call in candidate.unreached_calls()):
            preset = constants.presets(problem.source.text).get("small")
            small = problem.resized(preset) if preset else with_small_inputs(problem)
            forward.run(input_sets.draw(small, candidate.device, 0))
    except Fault as fault:
        # An error at run time is the check's to report; the builds made before it still count.
        if fault.status != "runtime_error":
            raise


def build_unreached(candidate: Candidate) -> list[StaticCall]:
    """Returns the calls that could not be built."""
    calls = candidate.unreached_calls()
    for call in calls:
        if not call.unresolved:
            candidate.builder.build_unreached(call.function, (), call.kwargs, call.line)
    return [call for call in calls if call.unresolved]


def has_cuda(candidate: Candidate) -> bool:
    files = candidate.request.candidate, *candidate.request.local_files
    unbuilt = bool(candidate.unreached_calls()) and any("__global__" in file.text for file in files)
    return candidate.built_cuda or unbuilt
