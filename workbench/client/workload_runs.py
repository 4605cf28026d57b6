"""Runs a problem's workloads as one job each, so that a crash in one loses no other, and any one can be repeated."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from workbench.client import workload_totals
from workbench.core.events import Event, Interim, OnEvent, Stage
from workbench.core.host import host_fault
from workbench.core.request import ALL_WORKLOADS, Request
from workbench.core.result import FAILURES, Finding, Result, WorkloadRow

RunJob = Callable[[Request, OnEvent], Result]


def run_workloads(request: Request, run_job: RunJob, on_event: OnEvent) -> Result:
    """Runs any request. The worker answers one that covers workloads with their list, having run none."""

    def relay(event: Event) -> None:
        on_event(Interim(workload_totals.of_one(request.action, event.result)) if isinstance(event, Interim) else event)

    answer = run_job(request, relay)
    if not request.kind.reads_candidate:
        return answer
    if answer.workload or not answer.workloads:
        return workload_totals.of_one(request.action, answer)
    return _Rows(request, answer, run_job, on_event).run()


class _Rows:
    """One request's workloads, and what has come of each so far."""

    def __init__(self, request: Request, listing: Result, run_job: RunJob, on_event: OnEvent) -> None:
        self._request = request
        self._run_job = run_job
        self._on_event = on_event
        # Whoever asks to time only workloads that are marked as check-only wants them timed.
        times_all = not any(row.timed for row in listing.workloads)
        self._rows = [replace(row, timed=row.timed or times_all) for row in listing.workloads]

    def run(self) -> Result:
        kind = self._request.kind
        follows_one = kind.workloads == "first failing"
        if follows_one and len(self._rows) == 1:
            self._run_row(0, self._request)
            return self._total(self._rows)
        self._on_event(Interim(self._total(self._rows, finished=False)))
        for index, row in enumerate(self._rows):
            only_checked = follows_one or (kind.measures_time and not row.timed)
            result = self._run_row(index, replace(self._request, action="check") if only_checked else self._request)
            if _ends_the_run(result):
                return self._total(self._rows)
            self._on_event(Interim(self._total(self._rows, finished=False)))
        if len(self._rows) > 1 and all(row.status == "ok" for row in self._rows):
            self._check_two_in_one_load()
        return self._follow_one() if follows_one else self._total(self._rows)

    def _check_two_in_one_load(self) -> None:
        """Each row loads the file afresh, which hides a buffer or a plan that it keeps from its first call.

        So the smallest workload is run, and then the next larger one is checked, as one program would call them.
        """
        first, *others = sorted(self._rows, key=_input_elements)
        second = next((row for row in others if _input_elements(row) > _input_elements(first)), others[0])

        def relay(event: Event) -> None:
            if isinstance(event, Stage):
                self._on_event(Stage(f"{second.name} after {first.name}: {event.text}", 1.0, event.waiting))
            elif not isinstance(event, Interim):
                self._on_event(event)

        choice = replace(self._request.workloads, names=(second.name,), only_one=True, after=first.name)
        result = self._run_job(replace(self._request, action="check", workloads=choice), relay)
        if result.status != "ok":
            result = _noting_order(replace(result, action=self._request.action), first.name)
            self._rows[self._rows.index(second)] = replace(workload_totals.filled(second, result), after=first.name)

    def _follow_one(self) -> Result:
        """Explain or debug the workload that the result shows. A failure stands even if it does not repeat."""
        checked = workload_totals.shown(self._rows)
        index = self._rows.index(checked)
        again = self._run_row(index, self._request)
        if checked.status in FAILURES and again.status not in (*FAILURES, "cancelled"):
            summary = f"{checked.summary} Run again, it gave: {again.summary}"
            self._rows[index] = replace(checked, summary=summary)
        return self._total(self._rows)

    def _run_row(self, index: int, request: Request) -> Result:
        row, count = self._rows[index], len(self._rows)
        place = f"{row.name} ({index + 1} of {count})" if count > 1 else row.name

        def relay(event: Event) -> None:
            if isinstance(event, Stage):
                fraction = (index + (event.fraction or 0)) / count
                has_answer = event.after_first_result and index == count - 1
                event = replace(event, text=f"{place}: {event.text}", fraction=fraction, after_first_result=has_answer)
            elif isinstance(event, Interim):
                rows = [*self._rows[:index], workload_totals.filled(row, event.result), *self._rows[index + 1 :]]
                event = Interim(self._total(rows, finished=False))
            self._on_event(event)

        after = row.after or request.workloads.after
        choice = replace(request.workloads, names=(row.name,), only_one=True, after=after)
        result = replace(self._run_job(replace(request, workloads=choice), relay), action=request.action)
        if after and result.status != "ok":
            result = _noting_order(result, after)
        self._rows[index] = replace(workload_totals.filled(row, result), after=after if result.status != "ok" else "")
        return result

    def _total(self, rows: list[WorkloadRow], finished: bool = True) -> Result:
        are_chosen = self._request.workloads.names not in ((), ALL_WORKLOADS)
        return workload_totals.total(self._request.action, rows, finished, are_chosen)


def _input_elements(row: WorkloadRow) -> int:
    return sum(math.prod(each.shape) for each in (row.result.tensors if row.result else ()) if each.role == "input")


def _noting_order(result: Result, earlier: str) -> Result:
    if result.status not in FAILURES:
        return result
    message = (
        f"It fails after a call at the workload {earlier}, with the same load of its file. Look for a buffer, a plan "
        "or a graph that is kept from the first call, and key it by the shapes and dtypes."
    )
    findings = *result.findings, Finding("stale_between_workloads", message, "error")
    return replace(result, summary=f"After a call at {earlier}: {result.summary}", findings=findings)


def _ends_the_run(result: Result) -> bool:
    """Whether the later workloads would only meet the same end, or each wait out the time limit."""
    if result.status in ("cancelled", "timeout") or host_fault(result):
        return True
    needs_gpu = any(finding.code == "needs_gpu" for finding in result.findings)
    return needs_gpu or (result.status == "compile_error" and not result.loaded)
