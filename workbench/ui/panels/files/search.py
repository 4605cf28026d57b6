"""Find in Files: the matches in the open tabs and the folder, by file."""

import re
import sys
from pathlib import Path

import msgspec
from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QProcess, QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QHideEvent, QPainter, QShowEvent
from PySide6.QtWidgets import QStyledItemDelegate, QStyleOptionViewItem, QTreeWidgetItem, QWidget

from workbench.ui import widgets
from workbench.ui.documents import file_search
from workbench.ui.documents.file_search import Ending, FileMatches, Line, Match, OpenText, Search
from workbench.ui.model import wording
from workbench.ui.panels.context import PanelContext

_PAUSE_MS = 250
_MATCH_ROLE = Qt.ItemDataRole.UserRole + 1
_TEXT_INSET_PIXELS = 7  # the style's margin and the style sheet's padding


class _MatchShading(QStyledItemDelegate):
    """Shades the match within its line."""

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        super().paint(painter, option, index)
        if span := index.data(_MATCH_ROLE):
            (start, length), text, advance = span, index.data(), option.fontMetrics.horizontalAdvance
            area = option.rect.adjusted(_TEXT_INSET_PIXELS + advance(text[:start]), 2, 0, -2)
            area.setWidth(min(advance(text[start : start + length]), max(area.width(), 0)))
            colour = option.palette.accent().color()
            colour.setAlpha(70)
            painter.fillRect(area, colour)


class SearchPanel(QWidget):
    """Searches as the pattern is typed, and lists the matches as they come in."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        self._context = context
        self._found: list[FileMatches] = []
        self._ending: Ending | None = None
        self._interrupted = False
        self.pattern = widgets.field("Find in files", "Find in files")
        self.match_case = widgets.tool_button("Aa", "Match case", checkable=True)
        self.whole_word = widgets.tool_button("Word", "Whole words only", checkable=True)
        self.regex = widgets.tool_button(".*", "Regular expression", checkable=True)
        self.status = widgets.label(muted=True, wrap=True)
        self.status.setContentsMargins(10, 0, 8, 4)
        self.tree = widgets.Table("Match")
        self.tree.setAccessibleName("Matches")
        self.tree.setHeaderHidden(True)
        self.tree.setRootIsDecorated(True)
        self.tree.setIndentation(14)
        self.tree.setItemDelegate(_MatchShading(self.tree))
        switches = (self.match_case, self.whole_word, self.regex)
        form = widgets.row(self.pattern, *switches, spacing=1)
        widgets.column(self, form, self.status, self.tree).setStretch(2, 1)
        self.setFocusProxy(self.pattern)
        self._process = QProcess(self)
        self._process.setStandardErrorFile(QProcess.nullDevice())
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(self._ended)
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self._timer.timeout.connect(self.start)
        self.pattern.textEdited.connect(lambda: self._timer.start())
        self.pattern.returnPressed.connect(self.start)
        for switch in switches:
            switch.toggled.connect(lambda: self.start())
        self.tree.itemClicked.connect(self._choose)
        self.tree.itemActivated.connect(self._choose)
        context.store.watch(lambda state: state.tree_root, lambda _: self.start())

    @property
    def busy(self) -> bool:
        return self._timer.isActive() or self._process.state() != QProcess.ProcessState.NotRunning

    def look_for(self, selected: str) -> None:
        """Take the editor's selection as the pattern, if it is within a line."""
        if selected and "\n" not in selected:
            self.pattern.setText(re.escape(selected) if self.regex.isChecked() else selected)
            self.start()
        self.pattern.setFocus()
        self.pattern.selectAll()

    def start(self) -> None:
        self._stop()
        self._found, self._ending, self._interrupted = [], None, not self.isVisible()
        self.tree.clear()
        widgets.set_invalid(self.pattern, False)
        root, tabs = self._context.store.state.tree_root, self._context.tabs
        if not self.pattern.text() or self._interrupted:
            self.status.setText(f"In the open tabs and {root.name}." if root else "In the open tabs.")
            return
        open_texts = tuple(
            OpenText(buffer.key, title, str(buffer.home) if buffer.home else None, buffer.editor.text())
            for buffer, title in tabs.titles().items()
        )
        regex, case, word = (switch.isChecked() for switch in (self.regex, self.match_case, self.whole_word))
        asked = Search(self.pattern.text(), regex, case, word, str(root) if root else None, open_texts)
        self.status.setText("Searching…")
        self._process.start(sys.executable, ["-P", "-m", file_search.__name__])
        self._process.write(msgspec.json.encode(asked))
        self._process.closeWriteChannel()

    def showEvent(self, event: QShowEvent) -> None:
        if self._interrupted:
            self.start()

    def hideEvent(self, event: QHideEvent) -> None:
        self._interrupted = self.busy
        self._stop()

    def _stop(self) -> None:
        self._timer.stop()
        with QSignalBlocker(self._process):
            self._process.close()  # which kills it, and drops what it has written

    def _read(self) -> None:
        while self._process.canReadLine():
            line = msgspec.json.decode(bytes(self._process.readLine().data()), type=Line)
            self._ending = line.ending
            if line.file:
                self._list(line.file)

    def _list(self, file: FileMatches) -> None:
        group = self.tree.add(f"{file.name}  ({len(file.matches)})")
        for number, match in enumerate(file.matches):
            row = QTreeWidgetItem(group, [match.excerpt])
            row.setData(0, Qt.ItemDataRole.UserRole, (len(self._found), number))
            row.setToolTip(0, widgets.tooltip(f"Line {match.line}: {match.excerpt}"))
            row.setData(0, _MATCH_ROLE, (match.start_in_excerpt, match.length))
        self._found.append(file)
        group.setExpanded(True)

    def _ended(self) -> None:
        self._read()
        ending = self._ending or Ending(limit=f"It did not finish: a search gets {file_search.LIMIT_S} s.")
        count = sum(len(file.matches) for file in self._found)
        summary = f"{wording.counted(count, 'result')} in {wording.counted(len(self._found), 'file')}."
        widgets.set_invalid(self.pattern, bool(ending.bad_pattern))
        self.status.setText(ending.bad_pattern or f"{summary if count else 'No results.'} {ending.limit}".strip())

    def _choose(self, item: QTreeWidgetItem) -> None:
        if place := item.data(0, Qt.ItemDataRole.UserRole):
            file = self._found[place[0]]
            QTimer.singleShot(0, self, lambda: self._open(file, file.matches[place[1]]))  # opening may list anew

    def _open(self, file: FileMatches, match: Match) -> None:
        tabs = self._context.tabs
        if buffer := next((one for one in tabs.buffers if one.key == file.key), None):
            tabs.activate(buffer)
        elif file.path:
            buffer = self._context.files.open(Path(file.path))
        if buffer:
            line, first = match.line - 1, match.column - 1
            editor = buffer.editor
            editor.reveal(editor.position_of(line, first), editor.position_of(line, first + match.length))
