"""Brings forward the panel that says most about a run, as it starts and as it ends."""

from workbench.ui.model.state import CANDIDATE, RunResult, Store
from workbench.ui.shell.docks import Docks
from workbench.ui.shell.navigator import Navigator
from workbench.ui.shell.panel_table import Panels


class PanelFocus:
    """Chooses the panels to show for a run: its own at the start, and at the end those that explain a failure."""

    def __init__(self, store: Store, docks: Docks, navigator: Navigator) -> None:
        self._store, self._docks, self._navigator = store, docks, navigator
        self._verdict_covers_heatmap = False  # and this class, not the user, put it there

    def run_started(self, action: str) -> None:
        raised = [spec.key for spec in Panels.specs if spec.raised_by == action]
        if raised and not any(map(self._docks.is_showing, raised)):
            self._docks.bring_forward(raised[0])
        for spec in Panels.specs:
            if spec.opened_by == action:
                self._docks.reveal(spec.key)

    def run_finished(self, run: RunResult) -> None:
        result, state, docks = run.result, self._store.state, self._docks
        if state.results.latest is not run or result.status == "cancelled":
            return
        errors = [d for d in state.results.marks.diagnostics if d.severity == "error"]
        if errors or (result.diagnostics and result.kind.shows_diagnostics):
            docks.bring_forward(Panels.diagnostics.key)
            if errors and errors[0].file == CANDIDATE and not state.out_of_date(run):
                self._navigator.show(errors[0], take_focus=False)
        elif result.status in ("crashed", "timeout", "runtime_error"):
            docks.bring_forward(Panels.log.key)
        if any(spec.opened_by == result.action and spec.shown_run(state.results) is run for spec in Panels.specs):
            return
        if result.check and result.check.outputs:
            opened_panel_in_front = any(spec.opened_by and docks.is_showing(spec.key) for spec in Panels.specs)
            if self._verdict_covers_heatmap or (result.status == "incorrect" and opened_panel_in_front):
                docks.bring_forward(Panels.heatmap.key)
            self._verdict_covers_heatmap = False
        elif result.status != "ok" and not errors:
            self._verdict_covers_heatmap |= docks.is_showing(Panels.heatmap.key)
            docks.bring_forward(Panels.verdict.key)
