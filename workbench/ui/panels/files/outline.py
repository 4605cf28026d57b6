"""The kernels and functions of the tab in front."""

import re

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QColor, QShowEvent
from PySide6.QtWidgets import QTreeWidgetItem

from workbench.core.request import Source
from workbench.ui import appearance, widgets
from workbench.ui.documents.buffer import is_cuda_name
from workbench.ui.editor import outline
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext

_PAUSE_MS = 400
_ICONS = {"kernel": "chip", "class": "class", "struct": "class"}


class OutlinePanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("list")
        store = context.store
        self._store, self._tasks = store, context.tasks
        self._navigator = context.navigator
        self._symbols: list[outline.Symbol] = []
        self._listed: object = None
        self.table = widgets.Table("Name", "Kind")
        self.table.setHeaderHidden(True)
        self.table.itemClicked.connect(self._choose)
        self.table.itemActivated.connect(self._choose)
        widgets.column(self.content, self.table)
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._timer.timeout.connect(self._read)
        store.watch(lambda state: (state.in_front, state.theme, state.results.marks.kernels), self._schedule)

    def showEvent(self, event: QShowEvent) -> None:
        self._read()

    def _schedule(self, _: State) -> None:
        if self.isVisible():
            self._timer.start()

    def _read(self) -> None:
        source = self._store.state.in_front or Source("", "")
        self._tasks.call(
            lambda: outline.symbols(source.text, is_cuda_name(source.name)),
            lambda symbols: self._render(symbols) if source == (self._store.state.in_front or source) else None,
        )

    def _render(self, symbols: list[outline.Symbol]) -> None:
        self._symbols, theme = symbols, self._store.state.theme
        notes = [self._note(symbol) for symbol in self._symbols]
        if self._listed == (listed := ([(s.name, s.depth) for s in self._symbols], notes, theme)):
            return
        self._listed = listed
        self.table.clear()
        for number, symbol in enumerate(self._symbols):
            item = self.table.add("    " * symbol.depth + symbol.name, notes[number], data=number)
            tone = "accent" if symbol.kind == "kernel" else "muted"
            item.setIcon(0, appearance.icon(_ICONS.get(symbol.kind, "function"), theme, tone))  # type: ignore[arg-type]
            item.setForeground(1, QColor(theme.muted))
        self.table.fit_columns()
        if self._symbols:
            self.show_content()
        else:
            self.show_hint("The kernels, functions and classes of the open file are listed here.")

    def _note(self, symbol: outline.Symbol) -> str:
        kernels = [k for k in self._store.state.results.marks.kernels if re.search(rf"\b{symbol.name}\b", k.name)]
        return f"kernel · {wording.resources(kernels)}" if kernels and symbol.kind == "kernel" else symbol.kind

    def _choose(self, item: QTreeWidgetItem) -> None:
        symbol = self._symbols[item.data(0, Qt.ItemDataRole.UserRole)]
        self._navigator.go_to(symbol.line, symbol.column)
