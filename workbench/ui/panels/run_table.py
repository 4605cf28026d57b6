"""The stored runs as a table that makes only the rows on screen."""

import functools
import time
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QObject, QPersistentModelIndex, Qt

from workbench.core.actions import JOB_KINDS
from workbench.core.result import Result
from workbench.history import Entry
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.theme import DARK

_HEADERS = ("Run", "Outcome", "Time", "Speed-up", "File", "When", "Size", "Problem")
Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_TEXT, _TIP, _ICON = Qt.ItemDataRole.DisplayRole, Qt.ItemDataRole.ToolTipRole, Qt.ItemDataRole.DecorationRole


def cells(entry: Entry) -> tuple[str, ...]:
    return _cells(entry, time.localtime()[:3])


@functools.lru_cache(maxsize=256)  # the view asks once for each cell
def _cells(entry: Entry, day: tuple[int, ...]) -> tuple[str, ...]:
    median, eager = entry.median_ms, entry.eager_ms
    mark = {"ok": "", "incorrect": " (wrong)"}.get(entry.status, " (unfinished)")
    today = time.localtime(entry.time)[:3] == day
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

    def insert(self, row: int, entries: list[Entry]) -> None:
        if entries:
            self.beginInsertRows(_ROOT, row, row + len(entries) - 1)
            self.entries[row:row] = entries
            self.endInsertRows()

    def rowCount(self, parent: Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self.entries)

    def columnCount(self, parent: Index = _ROOT) -> int:
        return len(_HEADERS)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == _TEXT and orientation == Qt.Orientation.Horizontal:
            return _HEADERS[section]
        if role == _TIP and orientation == Qt.Orientation.Horizontal and _HEADERS[section] == "Speed-up":
            return "Eager PyTorch's time ÷ the candidate's"
        return None

    def data(self, index: Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        entry = self.entries[index.row()]
        if role == _TEXT:
            return cells(entry)[index.column()]
        if role == _TIP:
            kind = JOB_KINDS.get(entry.action)  # the history may hold an action that this version lacks
            return widgets.tooltip(f"{kind.title if kind else entry.action} on {entry.device_name}: {entry.summary}")
        if role == _ICON and index.column() == 1:
            headline = wording.headline(Result(entry.status, "", entry.action))
            return appearance.icon(headline.icon, self.theme, headline.tone)
        return None
