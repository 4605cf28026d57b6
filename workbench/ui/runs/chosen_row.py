"""Shows the heatmap of a row of the Workloads table, checking the row again if the worker no longer holds it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import structs

from workbench.core.request import Source
from workbench.core.result import FAILURES
from workbench.core.tiles import Tile, TileQuery
from workbench.ui.model import workload_results, workload_table
from workbench.ui.model.state import CandidateResults, RowKey, RunResult, Store
from workbench.ui.model.workload_table import Row
from workbench.ui.runs.controller import Controller
from workbench.ui.tasks import Tasks
from workbench.ui.widgets import Notices


class ChosenRow:
    """The row that the heatmap shows, and that Explain and the other jobs of one size take."""

    def __init__(
        self,
        store: Store,
        tasks: Tasks,
        controller: Controller,
        notices: Notices,
        heatmap_is_showing: Callable[[], bool],
    ) -> None:
        self._store, self._tasks, self._controller, self._notices = store, tasks, controller, notices
        self._heatmap_is_showing = heatmap_is_showing
        # A run or a click whose row's outputs have not been asked for yet. No other request is ever run unasked.
        self._awaited: Source | None = None
        self._repeated: tuple[int, Row] | None = None  # the candidate and the row that are being checked again
        self.settled = True  # False while the worker is being asked whether it holds the outputs

    def choose(self, key: RowKey) -> None:
        state = self._store.state
        if state.candidate is None or (row := workload_table.find(state, key)) is None:
            return
        changes: dict[str, Any] = {"bench": row.timed} if row.timed else {}
        if key != workload_table.MEAN:
            changes |= {"chosen_row": key, "check": row.mapped}
            self._awaited = row.request.candidate if row.request else None
        self._change(state.candidate.key, replace(state.results, **changes))
        self.fetch_outputs()

    def run_finished(self, run: RunResult) -> None:
        if run.request.workloads.repeat and self._repeated:
            (candidate, row), self._repeated = self._repeated, None
            self._take_repeat(candidate, row, run)
        if run.result.status == "cancelled":
            self._awaited = None
        elif len(run.result.workloads) > 1:
            self._awaited = run.request.candidate
        if self._heatmap_is_showing():
            self.fetch_outputs()

    def fetch_outputs(self) -> None:
        """Once for each choice or run. It may cost a check, so after a run it waits for the heatmap to be in sight."""
        state = self._store.state
        row = workload_table.find(state, state.results.chosen_row)
        if state.job or row is None or row.request is None or row.request.candidate is not self._awaited:
            return
        self._awaited = None
        report = row.mapped.result.check if row.mapped else None
        if report is None:
            self._repeat(row)
            return
        if not report.outputs or not report.outputs[0].shape:  # a number is shown from the report alone
            return
        axes = len(report.outputs[0].shape)
        query = TileQuery(report.token, 0, axes - 2 if axes > 1 else None, axes - 1, rows=(0, 1), columns=(0, 1))

        def answered(tile: Tile | None) -> None:
            self.settled = True
            if tile is None and self._store.state.results.check is row.mapped:
                self._repeat(row)

        self.settled = False
        self._tasks.call(lambda: self._controller.machine.tile(query), answered, lambda _: answered(None))

    def _repeat(self, row: Row) -> None:
        """With the files, the seed and the settings of the row's run, whatever they are now."""
        state = self._store.state
        if state.job or state.candidate is None or row.request is None:
            return
        fields = structs.asdict(row.request) | {"workloads": structs.replace(row.request.workloads, repeat=True)}
        del fields["action"]
        self._repeated = state.candidate.key, row
        self._notices.dismiss("repeat")
        self._controller.run("check", **fields)

    def _take_repeat(self, candidate: int, row: Row, run: RunResult) -> None:
        """A failure stands even if it does not repeat, and one that appears only now becomes the verdict."""
        results, result = self._store.state.results_by_candidate.get(candidate), run.result
        if results is None or result.status == "cancelled":
            return
        choice = structs.replace(run.request.workloads, repeat=False)
        run = RunResult(structs.replace(run.request, workloads=choice), result)
        had_failed, fails = row.outcome.tone == "bad", result.status in FAILURES
        if fails and not had_failed:
            self._notices.post("repeat", f"{row.name} had passed, but failed when it was run again.", tone="bad")
            self._change(candidate, replace(workload_results.after(results, run), chosen_row=results.chosen_row))
        elif had_failed and result.status == "ok":
            cause = "The fault comes and goes, as a race does, or depends on the size that ran before."
            self._notices.post("repeat", f"{row.name} had failed, but passed when it was run again. {cause}")
        elif result.check is None:
            self._notices.post("repeat", f"There is no heatmap of {row.name}. {result.summary}")
        else:
            if row.mapped:
                run = RunResult(run.request, structs.replace(row.mapped.result, check=result.check))
                results = replace(results, rows={**results.rows, row.name: run})
            self._change(candidate, replace(results, check=run) if results.chosen_row == row.key else results)

    def _change(self, candidate: int, results: CandidateResults) -> None:
        state = self._store.state
        output = state.output
        if results.check is not state.results.check and results.check and (report := results.check.result.check):
            output = next((place for place, each in enumerate(report.outputs) if each.wrong), output)
        self._store.update(results_by_candidate={**state.results_by_candidate, candidate: results}, output=output)
