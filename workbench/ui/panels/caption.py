"""The line above a panel's content, which also says when the content is out of date."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from workbench.ui.model import wording
from workbench.ui.model.state import RunResult, State
from workbench.ui.model.theme import Tone


class Caption(QLabel):
    def __init__(self) -> None:
        super().__init__(wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        self.setContentsMargins(10, 5, 10, 1)

    def show_text(self, state: State, run: RunResult, text: str, tone: Tone = "muted") -> None:
        if state.out_of_date(run):
            text, tone = f"Out of date. {text}", "warn"
        self.setText(wording.prose(text))
        if (sheet := f"color: {state.theme.colour(tone)}") != self.styleSheet():
            self.setStyleSheet(sheet)
