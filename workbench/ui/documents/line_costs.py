"""Puts the newest profile on the lines of the open tabs."""

from workbench.ui.documents.tabs import Tabs
from workbench.ui.model import marks
from workbench.ui.model.state import CANDIDATE, State, Store


def shade_tabs(store: Store, tabs: Tabs) -> None:
    """After an edit the shares turn grey, and the notes go, since they may no longer hold."""

    def render(state: State) -> None:
        run = state.results.profile if state.shows_costs else None
        costs = run.result.profile.lines if run and run.result.profile else ()
        stale = state.out_of_date(run)
        for buffer in tabs.buffers:
            name, editor = tabs.mark_name(buffer), buffer.editor
            file = run.request.candidate.name if run and name == CANDIDATE else name
            shares, notes = {}, {}
            if run and name is not None and (own := [cost for cost in costs if cost.file == file]):
                moved = marks.line_map(marks.texts_of(run.request).get(name, ""), editor.text())
                placed = {line - 1: cost for cost in own if (line := moved(cost.line))}
                shares = {line: cost.share for line, cost in placed.items() if cost.share}
                notes = {
                    line: (cost.note, "warning" if cost.has_fault else "quiet")
                    for line, cost in placed.items()
                    if cost.note
                }
            for view in buffer.editors:
                view.cost_margin.show(shares, state.theme, stale)
                view.show_cost_notes({} if stale else notes)

    def watched(state: State) -> object:
        run = state.results.profile
        if not (run and run.result.profile and state.shows_costs):
            return None
        return state.shown(run), state.candidate, state.settings, [len(each.editors) for each in tabs.buffers]

    store.watch(watched, render)
