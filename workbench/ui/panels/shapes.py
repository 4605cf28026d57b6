"""The sizes and layouts that Check Shapes tried."""

from collections import Counter

from workbench.ui import appearance, widgets
from workbench.ui.model.state import State
from workbench.ui.model.theme import Tone
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext

_CASE_LOOKS: dict[str, tuple[str, str, Tone]] = {
    "incorrect": ("incorrect", "error", "bad"),
    "runtime_error": ("runtime error", "error", "bad"),
    "unsupported": ("unsupported", "warning", "warn"),
    "ok": ("passed", "passed", "good"),
    "skipped": ("skipped", "note", "muted"),
}


class ShapesPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("shapes")
        store = context.store
        self.caption = Caption()
        self.table = widgets.Table("Result", "Case", "Detail")
        widgets.column(self.content, self.caption, self.table)
        self.filled_by(store, "shapes")
        store.watch(lambda state: state.shown(state.results.shapes), self._render)

    def _render(self, state: State) -> None:
        run = state.results.shapes
        self.table.clear()
        if run is None:
            self.show_hint("Check Shapes (F9) tries odd and tiny sizes, and strided and misaligned inputs.")
            return
        cases = sorted(run.result.shapes, key=lambda case: list(_CASE_LOOKS).index(case.outcome))
        for case in cases:
            word, icon, tone = _CASE_LOOKS[case.outcome]
            item = self.table.add(word, case.label, case.detail)
            item.setToolTip(1, widgets.tooltip(f"{case.label}\n" + " ".join(f"{k}={v}" for k, v in case.sizes.items())))
            item.setIcon(0, appearance.icon(icon, state.theme, tone))
        self.table.fit_columns()
        self.table.resizeColumnToContents(2)
        counts = Counter(_CASE_LOOKS[case.outcome][0] for case in cases)
        self.caption.show_text(state, run, ", ".join(f"{count} {word}" for word, count in counts.items()))
        self.show_content()
