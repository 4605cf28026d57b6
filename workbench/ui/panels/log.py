"""What the compilers and the candidate print, as they print it."""

import re

from PySide6.QtGui import QTextCursor, QTextOption
from PySide6.QtWidgets import QPlainTextEdit

from workbench.ui import appearance, widgets
from workbench.ui.panels.context import PanelContext

_LINES = 5000
_BATCH_CHARACTERS = 20_000  # laying out more at once would hold up typing
_LINE_CHARACTERS = 2000
_COLOUR_CODES = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
_LONG_LINE = re.compile(rf"([^\n]{{{_LINE_CHARACTERS}}})")


class LogPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("log")
        self.view = QPlainTextEdit(readOnly=True, undoRedoEnabled=False, maximumBlockCount=_LINES)
        self.view.setAccessibleName("Log")
        self.view.setWordWrapMode(QTextOption.WrapMode.WrapAtWordBoundaryOrAnywhere)
        context.store.watch(
            lambda state: state.settings.font_family, lambda _: self.view.setFont(appearance.code_font())
        )
        widgets.column(self.content, self.view)
        self.show_hint("The compilers' output, and whatever your code prints, streams in here.")

    def begin(self, title: str) -> None:
        self.view.clear()
        self.append(f"── {title}\n")

    def end(self, summary: str) -> None:
        self.append(("\n" if self.view.document().lastBlock().text() else "") + f"── {summary}\n")

    def append(self, text: str) -> None:
        if len(text) > _BATCH_CHARACTERS:
            half = _BATCH_CHARACTERS // 2
            text = f"{text[:half]}\n── {len(text) - 2 * half:,} characters left out\n{text[-half:]}"
        text = _LONG_LINE.sub("\\1\n", _COLOUR_CODES.sub("", text))
        if self.view.document().lastBlock().length() > _LINE_CHARACTERS:
            text = "\n" + text
        bar = self.view.verticalScrollBar()
        following = bar.value() >= bar.maximum() - 1
        cursor = QTextCursor(self.view.document())
        cursor.movePosition(QTextCursor.MoveOperation.End)
        cursor.insertText(text)
        if following:
            bar.setValue(bar.maximum())
        self.show_content()
