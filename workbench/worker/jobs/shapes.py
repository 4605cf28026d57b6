"""Check Shapes: the whole check again at awkward sizes and memory layouts."""

from collections.abc import Iterator

from msgspec.structs import replace

from workbench.core.events import OnEvent, Stage
from workbench.core.request import InputLayout
from workbench.core.result import SMALLEST_CASE, Finding, Result, ShapeCase, Suggestion
from workbench.source import constants
from workbench.worker.check.checker import Check
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.verdict import to_result
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.dimensions import Dimension, dimensions, input_dimensions, resized
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, OutOfMemory, ReferenceFailed, Refusal

Sizes = dict[Dimension, int]

BATCHES = (1, 3, 5)
# Tiny ones, and those just past the usual tile widths.
EXTENTS = (1, 2, 3, 7, 17, 33, 67, 131)
# Fewer for the sizes that the model is built for, since many candidates refuse any other.
CONSTRUCTOR_EXTENTS = (7, 33)
# Last, because a misaligned access ends the CUDA context.
LAYOUTS: tuple[InputLayout, ...] = ("transposed", "padded rows", "misaligned")
REDUCTION_RUNS = 60
_FAILURES = ("incorrect", "runtime_error")


class ShapeCheck:
    """Checks a candidate at each planned size and layout, and reduces the first failure to its smallest case."""

    def __init__(self, problem: Problem, candidate: Candidate, on_event: OnEvent) -> None:
        self._problem = problem
        self._candidate = candidate
        self._on_event = on_event
        shaping = input_dimensions(problem)
        varied = [each for each in shaping if not each.in_constructor]
        for name in candidate.request.vary:
            if not (named := dimensions(problem, [name])):
                raise Fault("not_checked", f"The problem has no integer constant {name} to vary.")
            varied += [each for each in named if str(each) not in map(str, varied)]
        # A batch size alone never leaves a tail, so the sizes that the model is built for have to move too. A candidate
        # that compiles only once it knows them is spared, since its source need not compile for any others.
        if len(varied) < 2 and not candidate.cuda.unreached_calls():
            varied += [each for each in shaping if str(each) not in map(str, varied)]
        self._base = {each: each.value(problem) for each in varied}
        self._failure: Result | None = None
        self.comparisons: list[Comparison] = []  # of the failure that is reported

    def run(self) -> Result:
        plan = list(self._plan())
        cases: list[ShapeCase] = []
        smallest: ShapeCase | None = None
        for index, (values, layout) in enumerate(plan):
            cases.append(self._try(values, layout, index / len(plan), keep=smallest is None))
            if smallest is None and cases[-1].outcome in _FAILURES:
                smallest = self._reduce(values, layout, cases[-1])
                if smallest is not cases[-1]:
                    cases.append(replace(smallest, label=smallest.label + SMALLEST_CASE))
            if devices.lasting_error():
                break

        counts = {outcome: sum(case.outcome == outcome for case in cases) for outcome in ("ok", "unsupported")}
        if smallest and self._failure:
            summary = f"The smallest case that fails is {smallest.label}. {self._failure.summary}"
            return replace(self._failure, summary=summary, shapes=tuple(cases))
        if not counts["ok"]:
            return Result("not_checked", f"No case could be checked. {cases[0].detail}", shapes=tuple(cases))
        refused = f"; it refuses {counts['unsupported']} more as unsupported" if counts["unsupported"] else ""
        if cases[0].outcome == "unsupported":
            refused += f", among them the size that was asked for ({cases[0].label})"
        passes = ", with gradients," if self._candidate.request.backward else ""
        summary = f"Correct{passes} at {counts['ok']} sizes and layouts{refused}."
        if held := self._held(cases):
            summary += f" Not checked at any other value: {', '.join(held)}."
        result = Result("ok", summary, shapes=tuple(cases))
        if self._base:
            return result
        finding = Finding("no_sizes", "No batch or spatial constant was found to vary. Name the constants to vary.")
        return replace(result, findings=(finding,), suggestions=(Suggestion("vary"),))

    def _held(self, cases: list[ShapeCase]) -> list[str]:
        """The problem's integer constants that no passing case changed, each with its value."""
        passed = [case.sizes for case in cases if case.outcome == "ok"]
        every = dimensions(self._problem, constants.constants(self._problem.source.text))
        values = {str(each): each.value(self._problem) for each in every}
        return [f"{name}={own}" for name, own in values.items() if all(s.get(name, own) == own for s in passed)]

    def _plan(self) -> Iterator[tuple[Sizes, InputLayout]]:
        base = self._base
        sizes = [base]
        for each in base:
            extents = CONSTRUCTOR_EXTENTS if each.in_constructor else EXTENTS
            sizes += [base | {each: value} for value in (BATCHES if each.is_batch else extents)]
        for batch, extent in ((1, 1), (1, 5), (3, 13)):
            step = 2 if extent > 1 else 0  # unequal extents show up swapped axes
            sizes.append({each: batch if each.is_batch else extent + step * i for i, each in enumerate(base)})
        for index, values in enumerate(sizes):
            if values not in sizes[:index]:
                yield values, "as given"
        for layout in LAYOUTS:
            yield base, layout

    def _reduce(self, values: Sizes, layout: InputLayout, case: ShapeCase) -> ShapeCase:
        """Lower one size at a time while it still fails, until none can be lowered."""
        tried = [values]
        lowered = True
        while lowered:
            lowered = False
            for each in values:
                for lower in _below(values[each]):
                    if len(tried) > REDUCTION_RUNS or devices.lasting_error():
                        return case
                    if (smaller := values | {each: lower}) in tried:
                        continue
                    tried.append(smaller)
                    if (attempt := self._try(smaller, layout, None, keep=True)).outcome in _FAILURES:
                        values, case, lowered = smaller, attempt, True
                        break
        return case

    def _try(self, values: Sizes, layout: InputLayout, fraction: float | None, keep: bool) -> ShapeCase:
        named = {str(each): value for each, value in values.items()}
        parts = [f"{name}={value}" for name, value in named.items()]
        if layout != "as given":
            parts.append(f"{layout} inputs")
        label = ", ".join(parts) or "the problem's own size"
        self._on_event(Stage(f"Checking {label}", fraction))
        comparisons, overrides = [], {}
        try:
            problem = resized(self._problem, values)
            overrides = problem.override_texts
            verdict = Check(problem, self._candidate, layout).run()
            if verdict.shown.passed:
                return ShapeCase(label, named, "ok", "", overrides, layout)
            failure, comparisons = to_result(verdict, self._candidate.request.check), verdict.shown.comparisons
        except ReferenceFailed as fault:
            return ShapeCase(label, named, "skipped", fault.summary)
        except OutOfMemory:
            return ShapeCase(label, named, "skipped", "Out of memory.")
        except Refusal as fault:
            return ShapeCase(label, named, "unsupported", fault.summary)
        except Fault as fault:
            if fault.status not in _FAILURES:
                raise
            failure = Result(fault.status, fault.summary, diagnostics=fault.diagnostics, findings=fault.findings)
        if keep:
            self._failure, self.comparisons = failure, comparisons
        is_wrong = failure.status == "incorrect"
        return ShapeCase(label, named, "incorrect" if is_wrong else "runtime_error", failure.summary, overrides, layout)


def _below(value: int) -> list[int]:
    """Every small size, then those around each power of two: faults begin where a tile ends."""
    edges = {2**power + step for power in range(3, value.bit_length() + 1) for step in (-1, 0, 1)}
    return sorted(size for size in {*range(1, 8), *edges, value - 1} if 0 < size < value)
