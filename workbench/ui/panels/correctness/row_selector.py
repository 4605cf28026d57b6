"""Names the workload that the heatmap shows, and switches to another."""

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox

from workbench.ui import widgets
from workbench.ui.model import workload_table
from workbench.ui.model.state import RowKey, State
from workbench.ui.panels.context import PanelContext

_WIDEST_PIXELS = 150


class RowSelector(QComboBox):
    """It takes no room unless a row of the Workloads table is chosen."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        self.setAccessibleName("Workload")
        self.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.view().setMinimumWidth(2 * _WIDEST_PIXELS)
        self.setMaximumWidth(_WIDEST_PIXELS)
        self._chosen_row = context.chosen_row
        self._keys: list[RowKey] = []
        self.activated.connect(lambda index: context.chosen_row.choose(self._keys[index]))
        context.store.watch(lambda state: (state.results.check, state.results.chosen_row), self._render)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        QTimer.singleShot(0, self, self._chosen_row.fetch_outputs)

    def _render(self, state: State) -> None:
        chosen = workload_table.find(state, state.results.chosen_row)
        self.setVisible(chosen is not None)
        if chosen is None:
            return
        rows = [row for row in workload_table.workload_rows(state) if row.request]
        rows += [] if chosen.key in [row.key for row in rows] else [chosen]
        self._keys = [row.key for row in rows]
        labels = (row.name + " (reduced)" * row.is_reduced for row in rows)
        texts = [("✗ " if row.outcome.tone == "bad" else "") + label for row, label in zip(rows, labels, strict=True)]
        widgets.fill(self, [(text, place) for place, text in enumerate(texts)], self._keys.index(chosen.key))
        self.setToolTip(widgets.tooltip(f"{chosen.name}\n{chosen.values}".strip()))
