"""The worst elements of an output, and the histogram of all."""

from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QTreeWidgetItem

from workbench.core.report import Element
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.state import ChosenElement, State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext

if TYPE_CHECKING:
    from workbench.ui.plots.error_histogram import ErrorHistogram


class ErrorsPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("target")
        store = context.store
        self._context = context
        self._output = 0
        self._worst: tuple[Element, ...] = ()
        self.caption = Caption()
        self.outputs = widgets.combo("Output")
        self.outputs.activated.connect(lambda index: store.update(output=index))
        self.table = widgets.Table("Index", "Reference", "Candidate", "Error", wording.OVER_TOLERANCE)
        self.table.itemClicked.connect(self._choose)
        self.table.itemActivated.connect(self._choose)
        top = widgets.row(self.caption, self.outputs, margins=(0, 2, 8, 0))
        top.setStretch(0, 1)
        self._layout = widgets.column(self.content, top, self.table)
        self._layout.setStretch(1, 1)
        self.filled_by(store, "check", "bench")
        store.watch(lambda s: (s.shown(s.results.check), s.output), self._render)

    @cached_property
    def figure(self) -> "ErrorHistogram":
        from workbench.ui.plots.error_histogram import ErrorHistogram

        figure = ErrorHistogram()
        self._layout.addWidget(figure, 1)
        return figure

    @property
    def has_figure(self) -> bool:
        return not self.is_empty()

    def _render(self, state: State) -> None:
        run = state.results.check
        report = run.result.check if run else None
        self.table.clear()
        if run is None or report is None or not report.outputs:
            unrun = "Run Correctness (F5) lists the worst elements and charts the error of all."
            self.show_hint((run and wording.why_no_elements(run.result)) or unrun)
            return
        self._output = min(state.output, len(report.outputs) - 1)
        output = report.outputs[self._output]
        widgets.fill(self.outputs, [(one.name, place) for place, one in enumerate(report.outputs)], self._output)
        self.outputs.setVisible(len(report.outputs) > 1)
        self._worst = output.worst
        for place, element in enumerate(output.worst):
            item = self.table.add(wording.index(element.index), *wording.element_cells(element), data=place)
            if element.unwritten or not element.over_bound <= 1:
                item.setIcon(0, appearance.icon("error", state.theme, "bad"))
        self.table.fit_columns()
        self.caption.show_text(state, run, f"The worst elements of {output.name}. Choose one to see it in the heatmap.")
        self.figure.draw(output.histogram, state.theme)
        self.show_content()

    def _choose(self, item: QTreeWidgetItem) -> None:
        element = self._worst[item.data(0, Qt.ItemDataRole.UserRole)]
        self._context.reveal_heatmap()
        self._context.store.update(output=self._output, chosen_element=ChosenElement(self._output, element.index))
