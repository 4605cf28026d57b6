"""The rows of the Workloads table: the problem's and the user's, then those of Check Shapes and of a sweep."""

import math
from dataclasses import dataclass, replace

from msgspec import structs

from workbench.core.published import FormatVerdict
from workbench.core.request import DEFAULT_WORKLOAD, InputLayout, Request, Workload, WorkloadChoice
from workbench.core.result import Result, ShapeCase, Timing, WorkloadRow, fallbacks
from workbench.source import workload_text
from workbench.ui.model import wording
from workbench.ui.model.state import RowKey, RunResult, State
from workbench.ui.model.wording import Headline
from workbench.ui.model.workload_results import same_files

NOT_RUN = Headline("Not run", "", "muted")
RUNNING = Headline("Running", "busy", "accent")
MEAN: RowKey = ("mean", "")
_CASES = {
    "incorrect": Headline("Incorrect", "error", "bad"),
    "runtime_error": Headline("Runtime error", "error", "bad"),
    "unsupported": Headline("Unsupported", "warning", "warn"),
    "ok": Headline("Passed", "passed", "good"),
    "skipped": Headline("Skipped", "note", "muted"),
}


@dataclass(frozen=True)
class Row:
    """One line of the table."""

    key: RowKey
    name: str
    values: str
    outcome: Headline = NOT_RUN
    detail: str = ""
    timings: tuple[Timing, ...] = ()
    is_stale: bool = False
    workload: Workload | None = None  # None for a row that Check Shapes or a sweep made
    is_added: bool = False
    is_reduced: bool = False
    request: Request | None = None  # checks this row again, as it was run; None if it has no heatmap
    mapped: RunResult | None = None  # the run whose outputs the worker may still hold
    timed: RunResult | None = None
    format_verdict: FormatVerdict | None = None
    after: str = ""  # the workload after which it failed, having passed by itself

    def alone(self, state: State) -> WorkloadChoice:
        """For a run of only this workload, which must still meet what made it fail."""
        return WorkloadChoice((self.name,), state.problem_workloads, after=self.after)


def listed(state: State) -> list[WorkloadRow]:
    """The workloads that the next run will cover, as far as the problem's text and the last run tell."""
    if state.problem is None:
        return []
    source, last = state.problem.source, state.results.workloads
    written = workload_text.written(source.text)
    ran = last.request.problem if last else None
    if last and ran and (ran == source or (written is None and ran.name == source.name)):
        own = [WorkloadRow(row.name, values=row.values) for row in last.result.workloads if not row.added]
    else:
        own = [WorkloadRow(each.name, values=each.values) for each in written or ()]
    added = [WorkloadRow(each.name, values=each.values, added=True) for each in state.problem_workloads]
    if written == ():
        own = [WorkloadRow(DEFAULT_WORKLOAD)] if added else []
    return own + added


def workload_rows(state: State) -> list[Row]:
    bypassed = {row.name for row in fallbacks([run.result.workloads[0] for run in state.results.rows.values()])}
    rows, busy = [_workload_row(state, each, each.name in bypassed) for each in listed(state)], running(state)
    rows = [replace(row, outcome=RUNNING) if row.name == busy else row for row in rows]
    return rows + _mean(state, rows)


def running(state: State) -> str | None:
    """The workload that the job has reached. One that is still being timed has a result already."""
    latest = state.results.latest
    if not (state.job and latest and latest.interim and latest.result.workloads):
        return None
    rows = latest.result.workloads
    reached = math.floor(round((state.job.stage.fraction or 0) * len(rows), 6))
    return rows[min(reached, len(rows) - 1)].name


def case_rows(state: State) -> list[Row]:
    """What Check Shapes tried, failures first."""
    if (run := state.results.shapes) is None:
        return []
    cases = sorted(run.result.shapes, key=lambda case: list(_CASES).index(case.outcome))
    is_stale = state.out_of_date(run)
    return [_case_row(run, case, is_stale) for case in cases]


def sweep_rows(state: State) -> list[Row]:
    if (run := state.results.sweep) is None:
        return []
    rows = []
    for point in run.result.sweep:
        label, outcome = f"{point.constant}={point.value}", wording.headline(Result(point.status, ""))
        request = _at_size(run.request, point.overrides) if point.status in ("ok", "incorrect") else None
        timings = point.timings if point.status == "ok" else ()
        row = Row(("sweep", label), label, "", outcome, point.summary, timings, state.out_of_date(run))
        rows.append(replace(row, request=request))
    return rows


def find(state: State, key: RowKey | None) -> Row | None:
    if key is None:
        return None
    rows = {"case": case_rows, "sweep": sweep_rows}.get(key[0], workload_rows)(state)
    return next((row for row in rows if row.key == key), None)


def _workload_row(state: State, listing: WorkloadRow, is_fallback: bool) -> Row:
    name, results = listing.name, state.results
    values = listing.constants or "as in the problem"
    row = Row(("workload", name), name, values, workload=Workload(name, listing.values), is_added=listing.added)
    run = results.rows.get(name)
    if run is None or not _is_of(run, listing, state) or run.result.workloads[0].result is None:
        return row
    ran = run.result.workloads[0]
    outcome, detail = wording.headline(run.result, is_fallback), ran.summary
    if ran.reduced:
        detail = f"Reduced to {workload_text.as_line(ran.reduced)} for this device. {detail}"
    if is_fallback:
        detail = f"No kernel of the candidate's own ran here. {detail}"
    timed = results.timed_rows.get(name)
    if timed and not (ran.status == "ok" and _same_conditions(timed, run)):
        timed = None
    return replace(
        row,
        values=ran.constants or values,
        outcome=outcome,
        is_reduced=bool(ran.reduced),
        detail=detail,
        timings=timed.result.timings if timed else (),
        is_stale=state.out_of_date(run),
        request=run.request if run.result.check else None,
        mapped=run if run.result.check else None,
        timed=timed,
        format_verdict=ran.format_verdict,
        after=ran.after,
    )


def _is_of(run: RunResult, listing: WorkloadRow, state: State) -> bool:
    """Whether a result is of this workload, and not of another problem's or of the values before an edit."""
    problem, now = run.request.problem, state.problem and state.problem.source
    return bool(problem and now and problem.name == now.name) and run.result.workloads[0].values == listing.values


def _same_conditions(one: RunResult, other: RunResult) -> bool:
    def conditions(run: RunResult) -> tuple[object, ...]:
        row, request = run.result.workloads[0], run.request
        return row.values_run, run.result.device_name, request.check.precision, request.backward

    return same_files(one.request, other.request) and conditions(one) == conditions(other)


def _mean(state: State, rows: list[Row]) -> list[Row]:
    """Only while the table holds just the workloads that it was taken over, and every one passes."""
    run = state.results.mean
    if run is None or [row.name for row in run.result.workloads] != [row.name for row in rows]:
        return []
    counted = [(row, ran) for row, ran in zip(rows, run.result.workloads, strict=True) if ran.result and ran.timed]
    if not all(row.outcome.icon == "passed" for row in rows):
        return []
    if not all(ran.result and row.timings == ran.result.timings for row, ran in counted):
        return []
    reduced = sum(bool(ran.reduced) for _, ran in counted)
    values = f"of {len(counted)} timed" + (f", {reduced} reduced" if reduced else "")
    mean = Row(MEAN, "Geometric mean", values, Headline("", "", "text"), run.result.summary, run.result.timings)
    return [replace(mean, is_stale=state.out_of_date(run), timed=run)]


def _case_row(run: RunResult, case: ShapeCase, is_stale: bool) -> Row:
    request = _at_size(run.request, case.overrides, case.layout) if case.outcome in ("ok", "incorrect") else None
    row = Row(("case", case.label), case.label, "", _CASES[case.outcome], case.detail, is_stale=is_stale)
    return replace(row, request=request)


def _at_size(request: Request, overrides: dict[str, str], layout: InputLayout = "as given") -> Request:
    choice = WorkloadChoice(input_layout=layout)
    return structs.replace(request, action="check", size="full", overrides=overrides, workloads=choice)
