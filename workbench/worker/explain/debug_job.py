"""The debug job: finds a small size that still fails, and stops in the thread that writes the wrong element."""

from msgspec.structs import replace

from workbench.compiler import health, line_tables
from workbench.compiler.base.toolchain import find_tool
from workbench.core.debugging import DebugState
from workbench.core.events import OnEvent, Stage
from workbench.core.explanation import Writer
from workbench.core.request import ElementChoice
from workbench.core.result import Result
from workbench.parsers.mangled_names import short_name
from workbench.worker.check.checker import SEED_STEP, Check, Verdict
from workbench.worker.explain import ptx_probes
from workbench.worker.explain.debuggee import Task
from workbench.worker.explain.debugger import Debugger
from workbench.worker.explain.source_lines import SourceLines
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.dimensions import free_dimensions, resized
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault

SHRINKING_CHECKS = 24


def require_debugger(candidate: Candidate) -> None:
    if candidate.device.type != "cuda":
        raise Fault("not_checked", "The debugger follows a thread of a CUDA kernel, so it needs an NVIDIA GPU.")
    if find_tool("cuda-gdb") is None:
        raise Fault("not_checked", f"cuda-gdb is not installed. {health.remedy_for('cuda-gdb')}.")


def smallest_failing(problem: Problem, candidate: Candidate, on_event: OnEvent) -> tuple[Problem, dict[str, int]]:
    """Lower each batch and spatial size as far as the failure stays. Returns the sizes that were lowered too.

    A debuggable kernel is slow, and every warp that passes a breakpoint is stopped and asked who it is.
    """
    lowered: dict[str, int] = {}
    checks = 0
    for dimension in sorted(free_dimensions(problem), key=lambda each: not each.is_batch):
        own = dimension.value(problem)
        # Halvings keep what a kernel may assume of a size, such as that a tile divides it, better than any other steps.
        for value in sorted({own >> step for step in range(1, own.bit_length())}):
            if (checks := checks + 1) > SHRINKING_CHECKS:
                return problem, lowered
            on_event(Stage(f"Checking {dimension}={value}"))
            try:
                smaller = resized(problem, {dimension: value})
                fails = _is_wrong(Check(smaller, candidate).run(), candidate.request.element)
            except Fault as fault:
                if devices.lasting_error():
                    message = f"At {dimension}={value}: {fault.summary}"
                    raise Fault(fault.status, message, fault.diagnostics, fault.findings) from None
                continue
            if fails:
                problem, lowered[str(dimension)] = smaller, value
                break
    return problem, lowered


def _is_wrong(verdict: Verdict, choice: ElementChoice) -> bool:
    """A chosen element must still exist and be wrong itself."""
    comparisons = verdict.shown.comparisons
    for comparison in comparisons if choice.output is None else comparisons[choice.output : choice.output + 1]:
        if choice.index is None and not comparison.passed:
            return True
        if choice.index is not None and len(choice.index) == comparison.candidate.dim():
            scores = comparison.scores(tuple(slice(at, at + 1) for at in choice.index))
            if bool((scores > 1).any()):
                return True
    return False


def start_debugger(verdict: Verdict, result: Result, on_event: OnEvent) -> tuple[Debugger | None, DebugState]:
    """`result` is the explained one. Without a debugger, the state says why there is none."""
    origin = result.explanation and result.explanation.origin
    writer = next((each for each in reversed(origin.writers) if each.thread), None) if origin else None
    if writer is None:
        return None, DebugState("", "No thread was seen to write a wrong element, so there is none to follow.")
    if verdict.gradients:
        return None, DebugState("", "The debugger follows only a forward pass, and this element is wrong in training.")
    candidate = verdict.candidate_model.candidate
    on_event(Stage("Building for the debugger"))
    try:
        found = _source_of(writer, candidate, on_event)
    except line_tables.NoLines as reason:
        return None, DebugState("", f"{writer.kernel} could not be built for debugging: {reason}.")
    if found is None:
        return None, DebugState("", f"{writer.kernel} is not CUDA C++, so it has no variables that cuda-gdb can show.")

    problem, shown = verdict.reference.problem, verdict.shown
    overrides = problem.override_texts
    request = replace(candidate.request, device=str(candidate.device), overrides=overrides)
    program = find_tool("cuda-gdb")
    assert program
    on_event(Stage("Starting cuda-gdb"))
    debugger = Debugger(program, Task(request, request.check.seed % SEED_STEP, shown.seed, writer), *found)
    inputs = input_sets.draw(problem, candidate.device, shown.seed, shown.distribution)
    return debugger, debugger.start(inputs, verdict.candidate_model.model.state_dict())


def _source_of(
    writer: Writer, candidate: Candidate, on_event: OnEvent
) -> tuple[SourceLines, set[ptx_probes.Place]] | None:
    """The lines of the extension that holds the writer's kernel. The debuggee finds this build in the cache."""
    for library in candidate.builder.libraries:
        if library.recipe.cuda:
            for module in line_tables.device_code(library.recipe, library.architectures, "ptx", on_event, True):
                ptx = module.decode("latin-1")
                if writer.kernel in map(short_name, ptx_probes.kernels(ptx)):
                    return SourceLines.of(candidate, library.path), ptx_probes.places(ptx)
    return None
