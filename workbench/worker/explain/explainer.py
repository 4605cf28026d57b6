"""The explain job: chooses an element of a finished check, and gathers what can be shown about it."""

from typing import Any

from msgspec.structs import replace

from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.explanation import STEP_TOOL, Explanation, Origin, Steps
from workbench.core.report import CheckReport
from workbench.core.request import ElementChoice, Source
from workbench.core.result import Diagnostic, Finding, Result
from workbench.diagnostics.crash import on_line
from workbench.worker.check.checker import Verdict
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.kept.reuse import Reuse
from workbench.worker.explain.origin import find_origin
from workbench.worker.explain.steps.search import StepSearch
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.runtime.faults import Fault, is_out_of_memory


class NoSuchElement(Exception):
    """The request names an element that the outputs do not have."""


def explain(verdict: Verdict, result: Result, on_event: OnEvent, reuse: Reuse, with_steps: bool = True) -> Result:
    """`result` with an explanation. Its verdict stays the check's."""
    assert result.check
    candidate = verdict.candidate_model.candidate
    choice = candidate.request.element
    if result.status == "ok" and choice == ElementChoice():
        return result
    try:
        output, index = _chosen(result.check, choice)
    except NoSuchElement as reason:
        return replace(result, findings=(*result.findings, Finding("not_explained", str(reason))))

    shown, reference = verdict.shown, verdict.reference
    comparison = shown.comparisons[output]
    value = comparison.candidate[index].clone()  # the runs below may reuse the output's buffer
    explanation = Explanation(comparison.name, index, float(comparison.truth.values[index]), float(value))
    inputs = input_sets.draw(reference.problem, reference.device, shown.seed, shown.distribution)

    on_event(Stage(f"Finding who wrote {explanation.element}"))
    origin = find_origin(verdict.candidate_model, inputs, shown.seed, comparison.name, index, value, on_event)
    explanation = replace(explanation, origin=origin)
    marks = _writer_marks(candidate, explanation.element, origin)
    result = replace(result, explanation=explanation, diagnostics=(*result.diagnostics, *marks))
    if comparison.passed or verdict.statistical or not with_steps:
        return result
    if verdict.gradients:
        note = Finding("not_explained", "The step that differs is searched for only in a forward pass.", "note")
        return replace(result, findings=(*result.findings, note))

    on_event(Interim(result))  # the writer is known long before the step
    on_event(Stage("Finding the step that differs"))
    if (steps := _find_steps(verdict, comparison, inputs, reuse)) is None:
        return result
    explanation = replace(explanation, steps=steps, reference_line=steps.line)
    marks = _step_marks(reference.problem.source, steps)
    return replace(result, explanation=explanation, diagnostics=(*result.diagnostics, *marks))


def _find_steps(verdict: Verdict, failed: Comparison, inputs: list[Any], reuse: Reuse) -> Steps | None:
    """The steps' heatmaps join the outputs'. None where the search has no room, or a model fails under it."""
    try:
        found = reuse.giving_way(lambda: StepSearch(verdict, failed, inputs).run())
    except Exception as error:
        if isinstance(error, Fault) or is_out_of_memory(error):
            return None
        raise
    if found:
        verdict.shown.comparisons.extend(found.comparisons)
    return found.steps if found else None


def _step_marks(problem: Source, steps: Steps) -> list[Diagnostic]:
    notes = {}
    if steps.agrees:
        notes[steps.agrees.line] = "note", f"Your values agree up to `{steps.agrees.name}` here."
    if steps.agrees or steps.differs.report:
        notes[steps.differs.line] = "warning", f"Your value for `{steps.differs.name}` differs here."
    for mistake in steps.mistakes[:3]:
        notes[mistake.line] = "warning", f"Your output equals the reference {mistake.words}."
    marks = (
        replace(on_line(problem, line, text), severity=severity, tool=STEP_TOOL)
        for line, (severity, text) in notes.items()
    )
    return list(marks)


def _chosen(report: CheckReport, choice: ElementChoice) -> tuple[int, tuple[int, ...]]:
    """The output's number and the element's index."""
    numbers = [number for number, output in enumerate(report.outputs) if output.worst]
    if not numbers:
        raise NoSuchElement("There is no element to explain, since no values were compared.")
    if choice.output is not None:
        if choice.output not in numbers:
            raise NoSuchElement(f"There is no output {choice.output}. Choose from {', '.join(map(str, numbers))}.")
        numbers = [choice.output]
    numbers.sort(key=lambda number: -report.outputs[number].over_bound)
    if choice.index is None:
        return numbers[0], report.outputs[numbers[0]].worst[0].index
    for number in numbers:
        shape = report.outputs[number].shape
        if len(shape) == len(choice.index) and all(
            0 <= at < size for at, size in zip(choice.index, shape, strict=True)
        ):
            return number, choice.index
    worst = report.outputs[numbers[0]]
    raise NoSuchElement(f"{worst.name} has the shape {list(worst.shape)}, so it has no element {list(choice.index)}.")


def _writer_marks(candidate: Candidate, element: str, origin: Origin) -> list[Diagnostic]:
    """A note on each line that wrote the element, the last writer's first."""
    sources = {source.name: source for source in (candidate.request.candidate, *candidate.request.local_files)}
    marks: dict[tuple[str, int], Diagnostic] = {}
    for writer in reversed(origin.writers):
        if writer.file in sources and writer.line:
            who = f"Block {writer.block}, thread {writer.thread}" if writer.thread else writer.kernel
            mark = on_line(sources[writer.file], writer.line, f"{who} wrote {element} here.")
            marks.setdefault((writer.file, writer.line), replace(mark, severity="note", tool="explain"))
    return list(marks.values())
