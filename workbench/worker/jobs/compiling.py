"""Compile: has each language build all of its kernels, and says so when one is out of reach."""

from contextlib import nullcontext, suppress

from workbench.core.result import Result
from workbench.source import constants
from workbench.worker.languages.base import Compiled
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.backward.alone import as_requested, without_values
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.models.shapes_only import ShapesOnly
from workbench.worker.models.small_size import with_small_inputs
from workbench.worker.runtime.faults import Fault, NeedsGpu


class ModelRehearsal:
    """Runs the model for the builds that it makes. An error at run time is the check's to report."""

    def __init__(self, candidate: Candidate, problem: Problem) -> None:
        self._candidate = candidate
        self._problem = problem

    def construct(self) -> str | None:
        return self._run(None)

    def call(self) -> str | None:
        preset = constants.presets(self._problem.source.text).get("small")
        return self._run(self._problem.resized(preset) if preset else with_small_inputs(self._problem))

    def trace(self) -> str | None:
        candidate = self._candidate
        # An extension for the CPU would follow the null pointer of a tensor that has no values.
        builds = bool(candidate.builder.attempts or candidate.cuda.unreached_calls())  # perhaps in a helper
        may_call_cpp = (builds or "cpp_extension" in candidate.request.candidate.text) and not has_cuda(candidate)
        shapes_only = candidate.device.type == "cpu" and not may_call_cpp
        with ShapesOnly() if shapes_only else nullcontext():
            return self._run(self._problem, shapes_only)

    def _run(self, inputs_of: Problem | None, shapes_only: bool = False) -> str | None:
        try:
            if inputs_of is None:
                self._candidate.construct(self._problem, 0)
            else:
                forward = self._candidate.forward(self._problem, 0, inputs_of)
                inputs = input_sets.draw(inputs_of, self._candidate.device, 0)
                if shapes_only and self._candidate.request.backward:
                    inputs = without_values(forward, inputs)
                as_requested(self._candidate, inputs_of, forward, inputs).run(inputs)
        except NeedsGpu:
            return "The model needs a GPU to go further."
        except Fault as fault:
            if fault.status != "runtime_error":
                raise
            return fault.summary
        return None


def compile_all(candidate: Candidate, problem: Problem | None) -> Result:
    with suppress(NeedsGpu):
        candidate.load(problem)
    outcomes = build_the_rest(candidate, problem)
    marks = tuple(mark for outcome in outcomes for mark in outcome.marks)
    if missed := [outcome.missed for outcome in outcomes if outcome.missed]:
        advice = [] if problem else ["Give the problem, so that the model can be built and run."]
        return Result("not_checked", " ".join(missed + advice), diagnostics=marks)
    built = " and ".join(outcome.built for outcome in outcomes if outcome.built)
    if not built:
        return Result("ok", "The file loads. It builds no extension.", diagnostics=marks)
    return Result("ok", "Compiled." if built == "1 extension" else f"Compiled {built}.", diagnostics=marks)


def build_the_rest(candidate: Candidate, problem: Problem | None) -> list[Compiled]:
    """Build what loading the candidate did not."""
    rehearsal = ModelRehearsal(candidate, problem) if problem and candidate.loaded else None
    return [language.compile(rehearsal) for language in candidate.languages]


def has_cuda(candidate: Candidate) -> bool:
    files = candidate.request.candidate, *candidate.request.local_files
    unbuilt = bool(candidate.cuda.unreached_calls()) and any("__global__" in file.text for file in files)
    return candidate.built_cuda or unbuilt
