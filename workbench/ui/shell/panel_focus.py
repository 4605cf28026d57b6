"""Brings forward the page that says most about a run, as it starts and as it ends."""

from workbench.core.profile import KernelProfile
from workbench.ui.model.state import CANDIDATE, RunResult, State, Store
from workbench.ui.shell.docks import Docks
from workbench.ui.shell.navigator import Navigator
from workbench.ui.shell.panel_table import CORRECTNESS, Panels


def _runs_workloads(state: State) -> bool:
    latest = state.results.latest
    return bool(state.job and latest and latest.interim and len(latest.result.workloads) > 1)


class PanelFocus:
    """Chooses the pages to show for a run: its own at the start, and at the end its result or why it failed."""

    def __init__(self, store: Store, docks: Docks, navigator: Navigator) -> None:
        self._store, self._docks, self._navigator = store, docks, navigator
        self._verdict_covers_heatmap = False  # and this class, not the user, put it there
        store.watch(_runs_workloads, self._show_workloads)

    def run_started(self, action: str) -> None:
        self._raise_pages_of(action)
        for spec in Panels.specs:
            if spec.opened_by == action:
                self._docks.reveal(spec.key)

    def run_finished(self, run: RunResult) -> None:
        result, state, docks = run.result, self._store.state, self._docks
        if state.results.latest is not run or result.status == "cancelled":
            return
        if result.timings:
            self._raise_pages_of(result.action)
        errors = [d for d in state.results.marks.diagnostics if d.severity == "error"]
        if errors or (result.diagnostics and result.kind.shows_diagnostics):
            docks.reveal(Panels.diagnostics.key)
            if errors and errors[0].file == CANDIDATE and not state.out_of_date(run):
                self._navigator.show(errors[0], take_focus=False)
        elif result.status in ("crashed", "timeout", "runtime_error"):
            docks.bring_forward(Panels.log.key)
        if result.profile and not errors and not state.out_of_date(run):
            self._show_worst_line(run, result.profile)
        for spec in Panels.specs:
            if spec.opened_by == result.action and spec.shown_run(state.results) is run:
                docks.reveal(spec.key)
                docks.fit_height(spec.key)
                return
        self._navigator.show_writer(run)
        if len(result.workloads) > 1 and not result.explanation and not docks.is_showing(Panels.heatmap.key):
            return  # the table is in front, and says more than one row's heatmap
        if result.check and result.check.outputs:
            if self._verdict_covers_heatmap or result.explanation:
                docks.reveal(Panels.heatmap.key)
            docks.reveal_panel(CORRECTNESS)
            self._verdict_covers_heatmap = False
        elif result.status != "ok" and not errors:
            self._verdict_covers_heatmap |= Panels.heatmap.key in docks.front_pages()
            docks.reveal(Panels.verdict.key)

    def _show_workloads(self, state: State) -> None:
        """The table fills in as the run goes, unless the user is following one row's heatmap from edit to edit."""
        follows_a_row = state.results.chosen_row and self._docks.is_showing(Panels.heatmap.key)
        if _runs_workloads(state) and not follows_a_row:
            self._docks.reveal(Panels.shapes.key)

    def _show_worst_line(self, run: RunResult, profile: KernelProfile) -> None:
        """The shading is of no use while the kernel is out of sight."""
        places = [(found.file, found.line) for found in profile.bottlenecks]
        places += [(cost.file, cost.line) for cost in profile.lines]
        if line := next((line for file, line in places if file == run.request.candidate.name), None):
            self._navigator.show_line_of_run(run.request, run.request.candidate.name, line)

    def _raise_pages_of(self, action: str) -> None:
        """Of several pages that show the action's result, prefer the one that the user last chose."""
        if raised := [spec.key for spec in Panels.specs if spec.raised_by == action]:
            key = next((key for key in raised if key in self._docks.front_pages()), raised[0])
            self._docks.reveal(key)
            self._docks.fit_height(key)
