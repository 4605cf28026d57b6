"""The list of diagnostics. A click goes to the place."""

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QRect, QSize, Qt, QTimer
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QHeaderView, QStyledItemDelegate, QStyleOptionViewItem, QTreeWidget, QTreeWidgetItem

from workbench.core.result import Diagnostic
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.state import CANDIDATE, State
from workbench.ui.model.theme import SEVERITY_TONES
from workbench.ui.panels.context import PanelContext

_SHOWN = 200
_ROWS = 5  # of one message; its tooltip has the rest


class _Wrapping(QStyledItemDelegate):
    """Makes a row as tall as its wrapped text, which QTreeWidget does not do by itself."""

    def __init__(self, table: QTreeWidget) -> None:
        super().__init__(table)
        self._table = table

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        table = self._table
        spanned = table.isFirstColumnSpanned(index.row(), index.parent())
        room = QRect(0, 0, (table.viewport().width() if spanned else table.columnWidth(0)) - 44, 0)
        metrics = table.fontMetrics()
        height = metrics.boundingRect(room, Qt.TextFlag.TextWordWrap, index.data()).height()
        return QSize(room.width(), min(height, _ROWS * metrics.height()) + 9)


def _empty_hint(state: State) -> str:
    """What to say when there are no diagnostics, which depends on how much has been checked."""
    if not state.results.marks.texts:
        return "Errors and warnings appear here after Compile (F7)."
    latest = state.results.latest
    if latest and latest.result.status in ("ok", "incorrect") and not state.out_of_date(latest):
        return "No errors or warnings."
    return "No errors found while typing. Compile (F7) also checks what only a full build can."


class DiagnosticsPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("list")
        store = context.store
        self._navigator, self._rewrites = context.navigator, context.rewrites
        self._diagnostics: tuple[Diagnostic, ...] = ()
        self.table = widgets.Table("Message", "Place", "From")
        self.table.setHeaderHidden(True)
        self.table.setUniformRowHeights(False)
        self.table.setWordWrap(True)
        self.table.setItemDelegateForColumn(0, _Wrapping(self.table))
        self.table.setVerticalScrollMode(QTreeWidget.ScrollMode.ScrollPerPixel)
        header = self.table.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        header.sectionResized.connect(self.table.scheduleDelayedItemsLayout)
        self.table.itemClicked.connect(self._choose)
        self.table.itemActivated.connect(self._choose)
        widgets.column(self.content, self.table)
        store.watch(
            lambda state: (
                state.results.marks.diagnostics,
                state.theme,
                state.fixes,
                state.rebound,
                _empty_hint(state),
            ),
            self._render,
        )

    def _render(self, state: State) -> None:
        self._diagnostics = diagnostics = state.results.marks.diagnostics
        self.setWindowTitle(f"Diagnostics ({len(diagnostics)})" if diagnostics else "Diagnostics")
        self.table.clear()
        if not diagnostics or state.candidate is None:
            self.show_hint(wording.with_keys(_empty_hint(state), state.rebound))
            return
        for number, one in enumerate(diagnostics[:_SHOWN]):
            file = "line " if one.file == CANDIDATE else one.file.rpartition("/")[2] + ":"
            item = self.table.add(wording.prose(one.message), f"{file}{one.line}:{one.column}", one.tool, data=number)
            item.setIcon(0, appearance.icon(one.severity, state.theme, SEVERITY_TONES[one.severity]))
            for column in (1, 2):
                item.setForeground(column, QColor(state.theme.muted))
            for title in state.fixes.get(one, ()):
                fix = self.table.add(f"Fix: {title}", data=number)
                fix.setData(1, Qt.ItemDataRole.UserRole, title)
                fix.setFirstColumnSpanned(True)
                fix.setIcon(0, appearance.icon("fix", state.theme, "accent"))
                fix.setForeground(0, QColor(state.theme.accent))
                link = self.table.font()
                link.setUnderline(True)
                fix.setFont(0, link)
            if one.hint:
                hint = self.table.add(wording.prose(one.hint), data=number)
                hint.setFirstColumnSpanned(True)
                hint.setIcon(0, appearance.icon("note", state.theme))
                hint.setForeground(0, QColor(state.theme.muted))
        if len(diagnostics) > _SHOWN:
            self.table.add(f"and {len(diagnostics) - _SHOWN:,} more; the log has them all", data=_SHOWN)
        self.show_content()

    def _choose(self, item: QTreeWidgetItem) -> None:
        diagnostic = self._diagnostics[item.data(0, Qt.ItemDataRole.UserRole)]
        # Either may list the diagnostics anew, which must wait until the table has finished with its click.
        if title := item.data(1, Qt.ItemDataRole.UserRole):
            QTimer.singleShot(0, self, lambda: self._rewrites.apply_fix(diagnostic, title))
        else:
            QTimer.singleShot(0, self, lambda: self._navigator.show(diagnostic))
