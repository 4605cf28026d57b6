"""What a run changes in a candidate's workloads, whose rows outlast a run of only one of them."""

from collections.abc import Mapping
from dataclasses import replace

from msgspec import structs

from workbench.core.request import ALL_WORKLOADS, Request
from workbench.core.result import FAILURES, SMALLEST_CASE, Result, WorkloadRow
from workbench.ui.model.state import CandidateResults, RowKey, RunResult


def after(results: CandidateResults, run: RunResult) -> CandidateResults:
    """As `CandidateResults.after`, with each row of the run in its place, and the heatmap on one of them."""
    if run.request.workloads.repeat:  # only its heatmap is wanted
        return results
    result, updated = run.result, results.after(run)
    if not result.workloads or not result.kind.reports_allclose:
        return replace(updated, chosen_row=_row_of(result, results.chosen_row)) if updated.check is run else updated
    rows = {row.name: row_run(run, row) for row in result.workloads}
    timed = {name: each for name, each in rows.items() if each.result.timings}
    updated = replace(updated, rows={**results.rows, **rows}, timed_rows={**results.timed_rows, **timed})
    if run.request.workloads.names in ((), ALL_WORKLOADS):
        updated = replace(updated, workloads=run)
    if len(rows) == 1:
        if result.status == "ok" and _fails_elsewhere(updated.rows, run.request, results.latest):
            updated = replace(updated, latest=results.latest)  # one row's pass is not the candidate's
        return updated if run.interim else replace(updated, chosen_row=("workload", result.workload))
    if result.timings:
        updated = replace(updated, mean=run)
    elif timed:
        updated = replace(updated, bench=timed.get(result.workload if not run.interim else "", [*timed.values()][-1]))
    if run.interim:
        return updated
    name = _row_to_show(results.chosen_row, rows, result.workload)
    return replace(updated, check=rows[name] if rows[name].result.check else None, chosen_row=("workload", name))


def row_run(run: RunResult, row: WorkloadRow) -> RunResult:
    """One row, as a run of that workload alone."""
    choice = structs.replace(run.request.workloads, names=(row.name,), after=row.after)
    request = structs.replace(run.request, workloads=choice)
    own = row.result or Result(row.status, row.summary, run.result.action)
    return RunResult(request, structs.replace(own, workloads=(row,), workload=row.name), run.interim)


def same_files(one: Request, other: Request) -> bool:
    fields = "candidate", "problem", "local_files", "problem_files"
    return all(getattr(one, name) == getattr(other, name) for name in fields)


def _row_of(result: Result, chosen: RowKey | None) -> RowKey | None:
    """The row whose outputs a job of one size has put in the heatmap."""
    if failures := [case.label for case in result.shapes if case.outcome == "incorrect"]:
        return "case", next((label for label in failures if label.endswith(SMALLEST_CASE)), failures[0])
    if result.workload:
        return "workload", result.workload
    return chosen if result.kind.workloads == "first failing" and chosen and chosen[0] != "workload" else None


def _fails_elsewhere(rows: Mapping[str, RunResult], request: Request, verdict: RunResult | None) -> bool:
    """Whether the verdict that stands is of the same files, and of a workload that has still not passed."""
    if verdict is None or verdict.interim or request.workloads.names in ((), ALL_WORKLOADS):
        return False
    unsettled = (row.name for row in verdict.result.workloads if row.status != "ok")
    return same_files(verdict.request, request) and any(n in rows and rows[n].result.status != "ok" for n in unsettled)


def _row_to_show(chosen: RowKey | None, rows: Mapping[str, RunResult], first: str) -> str:
    """The one that was being looked at, unless it passes and another fails."""
    run = rows.get(chosen[1]) if chosen and chosen[0] == "workload" else None
    all_pass = all(each.result.status == "ok" for each in rows.values())
    if run and run.result.check and (all_pass or run.result.status in FAILURES):
        return run.result.workload
    return first or next(iter(rows))
