"""The stored runs as a table that makes only the rows on screen."""

import time
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QPersistentModelIndex, Qt

from workbench.core.result import Result
from workbench.history import Entry
from workbench.ui import appearance, widgets, wording
from workbench.ui.theme import DARK

_HEADERS = ("Run", "Outcome", "Time", "Against eager", "File", "When", "Size", "Problem")
Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()


def cells(entry: Entry) -> tuple[str, ...]:
    median, eager = entry.median_ms, entry.eager_ms
    mark = "" if entry.status == "ok" else " (wrong)" if entry.status == "incorrect" else " (unfinished)"
    today = time.localtime(entry.time)[:3] == time.localtime()[:3]
    return (
        str(entry.id),
        wording.headline(Result(entry.status, "", entry.action)).text,
        wording.duration(median) + mark if median else "",
        wording.ratio(eager / median) if median and eager and not mark else "",
        entry.candidate,
        time.strftime("%H:%M:%S" if today else "%Y-%m-%d %H:%M", time.localtime(entry.time)),
        entry.size,
        entry.problem,
    )


class RunTable(QAbstractTableModel):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.entries: list[Entry] = []  # newest first
        self.theme = DARK

    def replace(self, entries: list[Entry]) -> None:
        self.beginResetModel()
        self.entries = entries
        self.endResetModel()

    def prepend(self, entries: list[Entry]) -> None:
        self.beginInsertRows(_ROOT, 0, len(entries) - 1)
        self.entries = entries + self.entries
        self.endInsertRows()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.entries)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(_HEADERS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        return (
            _HEADERS[section]
            if role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
            else None
        )

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        entry = self.entries[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return cells(entry)[index.column()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return widgets.tooltip(f"{wording.ACTION_TITLES.get(entry.action)} on {entry.device_name}: {entry.summary}")
        if role == Qt.ItemDataRole.DecorationRole and index.column() == 1:
            headline = wording.headline(Result(entry.status, "", entry.action))
            return appearance.icon(headline.icon, self.theme, headline.tone)
        return None
