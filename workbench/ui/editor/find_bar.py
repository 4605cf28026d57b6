"""Find and replace, with Python's regular expressions."""

import re
from collections.abc import Callable
from functools import partial

from PySide6.QtCore import Qt
from PySide6.QtGui import QHideEvent, QKeyEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QPushButton
from shiboken6 import isValid

from workbench.ui import widgets
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.scintilla import byte_length
from workbench.ui.editor.search import MOST_MATCHES, Found, Query
from workbench.ui.editor.searcher import Searcher

_HIGHLIGHTS = 2000


class FindBar(QFrame):
    """The bar that finds and replaces in a text view: whichever tab is in front, or a panel's."""

    def __init__(self, editor: Callable[[], CodeEditor | None]) -> None:
        super().__init__()
        self.setObjectName("findBar")
        self._editor = editor
        self._marked: CodeEditor | None = None
        self.searcher = Searcher(self)
        self._replacing = False
        self._replaced = ("", "", "")  # after Replace All: the text, the pattern, and what to say while both stay
        self.pattern = widgets.field("Find", "Find")
        self.replacement = widgets.field("Replace", "Replace ($1 is a group)")
        self.match_case = widgets.tool_button("Aa", "Match case", checkable=True)
        self.whole_word = widgets.tool_button("Word", "Whole words only", checkable=True)
        self.regex = widgets.tool_button(".*", "Regular expression", checkable=True)
        self.count = widgets.label(muted=True)
        self.count.setMinimumWidth(90)
        self.replace_button, self.replace_all_button = QPushButton("Replace"), QPushButton("Replace All")
        previous = widgets.tool_button("", "Previous (Shift+F3)", "up")
        following = widgets.tool_button("", "Next (F3)", "down")
        close = widgets.tool_button("", "Close (Esc)", "close")
        switches = (self.match_case, self.whole_word, self.regex)
        grid = QGridLayout(self)
        grid.setContentsMargins(8, 5, 6, 5)
        grid.setSpacing(4)
        grid.addWidget(self.pattern, 0, 0)
        grid.addLayout(widgets.row(*switches, self.count, previous, following, close, margins=(0, 0, 0, 0)), 0, 1)
        grid.addWidget(self.replacement, 1, 0)
        grid.addLayout(widgets.row(self.replace_button, self.replace_all_button, None, margins=(0, 0, 0, 0)), 1, 1)
        grid.setColumnStretch(0, 1)
        self.setTabOrder(self.pattern, self.replacement)
        self.pattern.textEdited.connect(lambda: self.step(0))
        for switch in switches:
            switch.toggled.connect(lambda: self.step(0))
        previous.clicked.connect(lambda: self.step(-1))
        following.clicked.connect(lambda: self.step(1))
        close.clicked.connect(self.dismiss)
        self.replace_button.clicked.connect(self.replace_one)
        self.replace_all_button.clicked.connect(self.replace_all)
        self.hide()

    def present(self, replacing: bool) -> None:
        if editor := self._editor():
            selected = editor.text_between(*editor.selections()[0])
            if selected and "\n" not in selected:
                self.pattern.setText(re.escape(selected) if self.regex.isChecked() else selected)
            for widget in (self.replacement, self.replace_button, self.replace_all_button):
                widget.setVisible(replacing and not editor.is_read_only())
            self.show()
            self.pattern.setFocus()
            self.pattern.selectAll()
            self.refresh()

    def dismiss(self) -> None:
        self.hide()
        self.refresh()
        if editor := self._editor():
            editor.setFocus()

    def refresh(self) -> None:
        editor = None if self.isHidden() else self._editor()
        if self._marked is not editor and self._marked is not None and isValid(self._marked):
            self._marked.set_spans("match", ())
        self._marked = editor
        if editor and not (self._replacing and self.searcher.busy):
            self._search(editor, partial(self._mark, editor))

    def step(self, direction: int) -> None:
        """Select the next match, the previous one, or for 0 the first from the selection's start."""

        def go(editor: CodeEditor, found: Found) -> None:
            if spans := found.spans:
                selected = editor.selections()[0]
                if direction < 0:
                    target = next((span for span in reversed(spans) if span[0] < selected[0]), spans[-1])
                else:
                    ahead = (s for s in spans if s[0] >= selected[direction] and not (direction and s == selected))
                    target = next(ahead, spans[0])
                editor.reveal(*target)
            self.refresh()

        if not self.pattern.text() and direction:
            self.present(False)
        elif editor := self._editor():
            self._search(editor, partial(go, editor))

    def replace_one(self) -> None:
        def replace(editor: CodeEditor, start: int, found: Found) -> None:
            if found.edits:
                editor.apply_edits(found.edits)
                end = start + byte_length(found.edits[0][2])
                editor.select([(end, end)])
            self.step(1)

        if editor := self._editor():
            selected = editor.selections()[0]
            self._search(editor, partial(replace, editor, selected[0]), self.replacement.text(), selected)

    def replace_all(self) -> None:
        def replace(editor: CodeEditor, found: Found) -> None:
            if found.edits:
                editor.apply_edits(found.edits)
                editor.set_spans("match", ())
                self._replaced = editor.text(), self.pattern.text(), f"{found.replaced:,} replaced"
                self.count.setText(self._replaced[2])

        if editor := self._editor():
            self._search(editor, partial(replace, editor), self.replacement.text())

    def hideEvent(self, event: QHideEvent) -> None:
        self.searcher.stop()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.dismiss()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif self.replacement.hasFocus():
            self.replace_one()
        else:
            self.step(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)

    def _search(
        self,
        editor: CodeEditor,
        then: Callable[[Found], None],
        replacement: str | None = None,
        only: tuple[int, int] | None = None,
    ) -> None:
        """Calls `then` now or later, unless the text or the tab has changed by then."""
        regex, case, word = (switch.isChecked() for switch in (self.regex, self.match_case, self.whole_word))
        query = Query(editor.text(), self.pattern.text(), regex, case, word, replacement, only)

        def answered(found: Found) -> None:
            if self._editor() is not editor or editor.text() != query.text:
                return
            widgets.set_invalid(self.pattern, bool(found.bad_pattern))
            widgets.set_invalid(self.replacement, bool(found.bad_replacement))
            if found.bad_replacement:
                self.count.setText(found.bad_replacement)
            else:
                then(found)

        self._replacing = replacement is not None
        if query.pattern:
            self.searcher.ask(query, answered)
        else:
            self.searcher.stop()
            answered(Found([], []))

    def _mark(self, editor: CodeEditor, found: Found) -> None:
        spans, selected = found.spans, editor.selections()[0]
        number = spans.index(selected) if selected in spans else None
        first = max((number or 0) - _HIGHLIGHTS // 2, 0)
        editor.set_spans("match", spans[first : first + _HIGHLIGHTS])
        if self._replaced[:2] == (editor.text(), self.pattern.text()):
            self.count.setText(self._replaced[2])
        elif spans:
            more = "+" if len(spans) == MOST_MATCHES else ""
            self.count.setText(f"{'?' if number is None else number + 1} of {len(spans):,}{more}")
        else:
            self.count.setText(found.bad_pattern or ("No matches" if self.pattern.text() else ""))
