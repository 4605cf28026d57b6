"""Time against one of the problem's sizes."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QPushButton, QWidget

from workbench.source import constants
from workbench.ui import widgets
from workbench.ui.model.state import State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext

if TYPE_CHECKING:
    from workbench.ui.plots.lines import SweepCurves

_HINT = (
    "Sweep times the candidate and the reference at several values of one size. "
    "With none given, it takes the size, its half, its quarter and so on."
)


class SweepPanel(QWidget):
    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        store = context.store
        self.constant = widgets.combo("The size to sweep")
        self.values = widgets.field("Values", "such as 8, 32, 128")
        self.start = QPushButton("Sweep")
        self.error_label = widgets.label("The values must be whole numbers from 1 up, such as 8, 32, 128.", wrap=True)
        self.error_label.setContentsMargins(10, 0, 8, 4)
        self.error_label.hide()
        self.caption = Caption()
        self._panel = widgets.Panel("chart")
        self._layout = widgets.column(self._panel.content, self.caption)
        widgets.column(
            self, widgets.row(self.constant, self.values, self.start), self.error_label, self._panel
        ).setStretch(2, 1)
        for signal in (self.start.clicked, self.values.returnPressed):
            signal.connect(lambda: context.run("sweep"))
        self._panel.filled_by(store, "sweep")
        store.watch(lambda state: state.problem, self._list_constants)
        store.watch(lambda state: state.job is None, lambda state: self.start.setEnabled(state.job is None))
        store.watch(lambda state: state.shown(state.results.sweep), self._render)

    @cached_property
    def figure(self) -> "SweepCurves":
        from workbench.ui.plots.lines import SweepCurves

        self._layout.addWidget(figure := SweepCurves(), 1)
        return figure

    @property
    def has_figure(self) -> bool:
        return not self._panel.is_empty()

    def request_fields(self) -> dict[str, Any] | None:
        """The request's fields, or None if the values cannot be read."""
        words = self.values.text().replace(",", " ").split()
        readable = all(word.isdecimal() and len(word) < 16 and int(word) > 0 for word in words)
        widgets.set_invalid(self.values, not readable)
        self.error_label.setVisible(not readable)
        return {"sweep": self.constant.currentData(), "sweep_values": tuple(map(int, words))} if readable else None

    def _list_constants(self, state: State) -> None:
        sizes = constants.constants(state.problem.source.text) if state.problem else {}
        whole = [(name, name) for name, value in sizes.items() if value.isdecimal() or "*" in value]
        widgets.fill(self.constant, [("the batch size", None), *whole], None)

    def _render(self, state: State) -> None:
        if (run := state.results.sweep) is None:
            self._panel.show_hint(_HINT)
            return
        points = run.result.sweep
        failures = [f"{p.constant}={p.value}: {p.summary}" for p in points if p.status != "ok"]
        if not any(point.timings for point in points):
            self._panel.show_hint("\n".join(failures[:3]) or _HINT)
            return
        more = f" And {len(failures) - 1} more." if len(failures) > 1 else ""
        text = failures[0] + more if failures else "Each size was checked, then timed."
        self.caption.show_text(state, run, text, "bad" if failures else "muted")
        self.caption.setToolTip(widgets.tooltip("\n".join(failures)))
        self.figure.draw(points, state.theme)
        self._panel.show_content()
