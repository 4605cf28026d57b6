"""Brings forward the panel that says most about a run, as it starts and as it ends."""

from workbench.ui.model.state import CANDIDATE, RunResult, Store
from workbench.ui.shell.docks import ON_DEMAND, Docks
from workbench.ui.shell.navigator import Navigator


class PanelFocus:
    def __init__(self, store: Store, docks: Docks, navigator: Navigator) -> None:
        self._store, self._docks, self._navigator = store, docks, navigator
        self._turned_to_explain = False  # we, not the user, put the verdict in front of the heatmap

    def run_started(self, action: str) -> None:
        if action == "bench" and not self._docks.is_showing("samples"):
            self._docks.bring_forward("timings")
        elif action in ON_DEMAND:
            self._docks.reveal(action)

    def run_finished(self, run: RunResult) -> None:
        result, state, docks = run.result, self._store.state, self._docks
        if state.results.latest is not run or result.status == "cancelled":
            return
        errors = [d for d in state.results.marks.diagnostics if d.severity == "error"]
        if errors or (result.diagnostics and result.kind.shows_diagnostics):
            docks.bring_forward("diagnostics")
            if errors and errors[0].file == CANDIDATE and not state.out_of_date(run):
                self._navigator.show(errors[0], take_focus=False)
        elif result.status in ("crashed", "timeout", "runtime_error"):
            docks.bring_forward("log")
        if result.action in ON_DEMAND and getattr(state.results, result.action) is run:
            return
        if result.check and result.check.outputs:
            if self._turned_to_explain or (result.status == "incorrect" and any(map(docks.is_showing, ON_DEMAND))):
                docks.bring_forward("heatmap")
            self._turned_to_explain = False
        elif result.status != "ok" and not errors:
            self._turned_to_explain |= docks.is_showing("heatmap")
            docks.bring_forward("verdict")
