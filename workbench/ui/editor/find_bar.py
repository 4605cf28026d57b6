"""Find and replace, with Python's regular expressions."""

import itertools
import re
from collections.abc import Callable

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QFrame, QGridLayout, QLineEdit, QPushButton
from shiboken6 import isValid

from workbench.ui import widgets
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.scintilla import byte_length

_HIGHLIGHTS = 2000


class FindBar(QFrame):
    def __init__(self, editor: Callable[[], CodeEditor | None]) -> None:
        super().__init__()
        self.setObjectName("findBar")
        self._editor = editor
        self._marked: CodeEditor | None = None
        self.pattern = widgets.field("Find", "Find")
        self.replacement = widgets.field("Replace", r"Replace (\1 is a group)")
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

    def summon(self, replacing: bool) -> None:
        if editor := self._editor():
            selected = editor.text_between(*editor.selections()[0])
            if selected and "\n" not in selected:
                self.pattern.setText(re.escape(selected) if self.regex.isChecked() else selected)
            for widget in (self.replacement, self.replace_button, self.replace_all_button):
                widget.setVisible(replacing)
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
        if editor:
            spans = [span for span, _ in self._matches(editor)]
            editor.set_spans("match", spans[:_HIGHLIGHTS])
            if spans:
                selected = editor.selections()[0]
                self.count.setText(f"{spans.index(selected) + 1 if selected in spans else '?'} of {len(spans):,}")

    def step(self, direction: int) -> None:
        """Select the next match, the previous one, or for 0 the first from the selection's start."""
        if not self.pattern.text() and direction:
            self.summon(False)
        elif editor := self._editor():
            if spans := [span for span, _ in self._matches(editor)]:
                selected = editor.selections()[0]
                if direction < 0:
                    target = next((span for span in reversed(spans) if span[0] < selected[0]), spans[-1])
                else:
                    ahead = (s for s in spans if s[0] >= selected[direction] and not (direction and s == selected))
                    target = next(ahead, spans[0])
                editor.reveal(*target)
            self.refresh()

    def replace_one(self) -> None:
        if editor := self._editor():
            selected = editor.selections()[0]
            chosen = [match for span, match in self._matches(editor) if span == selected]
            if (edits := self._edits(chosen)) is None:
                return
            if edits:
                editor.apply_edits(edits)
                editor.select([(selected[0] + byte_length(edits[0][2]),) * 2])
            self.step(1)

    def replace_all(self) -> None:
        editor = self._editor()
        if editor and (edits := self._edits([match for _, match in self._matches(editor)])):
            editor.apply_edits(edits)
            self.refresh()
            self.count.setText(f"{len(edits):,} replaced")

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.dismiss()
        elif event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif self.replacement.hasFocus():
            self.replace_one()
        else:
            self.step(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)

    def _edits(self, matches: list[re.Match[str]]) -> list[tuple[int, int, str]] | None:
        template = self.replacement.text()
        try:
            edits = [(*m.span(), m.expand(template) if self.regex.isChecked() else template) for m in matches]
        except (re.error, IndexError) as error:
            self._complain(self.replacement, str(error))
            return None
        widgets.set_invalid(self.replacement, False)
        return edits

    def _matches(self, editor: CodeEditor) -> list[tuple[tuple[int, int], re.Match[str]]]:
        """Each match with its span in the editor's positions."""
        source = self.pattern.text()
        if not source:
            self.count.clear()
            return []
        source = source if self.regex.isChecked() else re.escape(source)
        if self.whole_word.isChecked():
            source = rf"(?<!\w)(?:{source})(?!\w)"
        try:
            pattern = re.compile(source, re.MULTILINE | (0 if self.match_case.isChecked() else re.IGNORECASE))
        except (re.error, OverflowError) as error:
            self._complain(self.pattern, str(error))
            return []
        text = editor.text()
        matches = list(pattern.finditer(text))
        edges = [0, *(edge for match in matches for edge in match.span())]
        if not text.isascii():
            edges = [0, *itertools.accumulate(byte_length(text[a:b]) for a, b in itertools.pairwise(edges))]
        widgets.set_invalid(self.pattern, False)
        if not matches:
            self.count.setText("No matches")
        return list(zip(zip(edges[1::2], edges[2::2], strict=True), matches, strict=True))

    def _complain(self, field: QLineEdit, cause: str) -> None:
        widgets.set_invalid(field, True)
        self.count.setText(cause.partition(" at position")[0])
