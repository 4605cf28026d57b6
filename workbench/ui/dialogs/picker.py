"""A list to type into, over the top of the window: commands, files, symbols, lines, snippets."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QColor, QKeyEvent
from PySide6.QtWidgets import QApplication, QFrame, QHeaderView, QTreeWidgetItem, QVBoxLayout, QWidget
from shiboken6 import isValid

from workbench.ui import widgets

_ROWS = 12
_MOST_ITEMS = 300
_LIST_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)


class Item(NamedTuple):
    """One row of the picker, and what choosing it does."""

    title: str
    note: str
    choose: Callable[[], object]


def matching(items: Sequence[Item], query: str) -> list[Item]:
    """The items whose title has every word of the query, and after them those that have its letters in order."""
    words = query.lower().split()

    def rank(item: Item) -> int | None:
        title = item.title.lower()
        if all(word in title for word in words):
            return 0 if not words or title.rpartition(": ")[2].startswith(words[0]) else 1
        letters = iter(title)
        return 2 if all(letter in letters for letter in "".join(words)) else None

    ranked = [(place, item) for item in items if (place := rank(item)) is not None]
    return [item for _, item in sorted(ranked, key=lambda pair: pair[0])]


class Picker(QFrame):
    """A search field above a list. `CommandPalette` and the quick fixes supply its items."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("picker")
        self.field = widgets.field("Search")
        self.table = widgets.Table("", "")
        self.table.setHeaderHidden(True)
        self.table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.table.header().setStretchLastSection(False)
        self.table.header().setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(6, 6, 6, 6)
        layout.addWidget(self.field)
        layout.addWidget(self.table)
        self._source: Callable[[str], list[Item]] = lambda _: []
        self._items: list[Item] = []
        self._returns_to: QWidget | None = None
        self.field.installEventFilter(self)
        self.field.textChanged.connect(self._list)
        self.table.itemClicked.connect(self._choose)
        self.hide()

    def present(self, prompt: str, source: Callable[[str], list[Item]]) -> None:
        if self.isHidden():
            self._returns_to = QApplication.focusWidget()
        self._source = source
        self.field.setPlaceholderText(prompt)
        self.field.clear()
        self._list()
        self.show()
        self.raise_()
        self.field.setFocus()

    def offer(self, prompt: str, items: Sequence[Item]) -> None:
        self.present(prompt, lambda query: matching(items, query))

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.FocusOut:
            self.hide()
        if not (isinstance(event, QKeyEvent) and event.type() == QEvent.Type.KeyPress):
            return False
        if event.key() in _LIST_KEYS:
            QApplication.sendEvent(self.table, event)
        elif event.key() == Qt.Key.Key_Escape:
            self._leave()
        elif event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            if row := self.table.currentItem():
                self._choose(row)
        else:
            return False
        return True

    def _list(self) -> None:
        self._items = self._source(self.field.text())[:_MOST_ITEMS]
        self.table.clear()
        muted = QColor(self.palette().placeholderText().color())
        for item in self._items:
            row = self.table.add(item.title, item.note)
            row.setForeground(1, muted)
            row.setTextAlignment(1, Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        if self._items:
            self.table.setCurrentItem(self.table.rows()[0])
        self.table.setVisible(bool(self._items))
        self.table.setColumnWidth(1, min(self.table.sizeHintForColumn(1), 360))
        window = self.window()
        width = min(680, window.width() - 20)
        rows = self.table.sizeHintForRow(0) * min(len(self._items), _ROWS) + 8 if self._items else 0
        self.setGeometry((window.width() - width) // 2, 30, width, self.field.sizeHint().height() + 14 + rows)

    def _leave(self) -> None:
        if self._returns_to is not None and isValid(self._returns_to):
            QWidget.setFocus(self._returns_to)  # Scintilla has a setFocus of its own
        self.hide()

    def _choose(self, row: QTreeWidgetItem) -> None:
        item = self._items[self.table.indexOfTopLevelItem(row)]
        self._leave()
        item.choose()
