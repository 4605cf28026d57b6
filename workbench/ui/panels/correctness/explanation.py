"""What Explain found about one element, under the heatmap that shows it."""

from html import escape

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel, QWidget

from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.requests import same_check
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext


class ExplanationStrip(QWidget):
    """It takes no room until there is an explanation."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__()
        self._context = context
        self.text = QLabel(wordWrap=True, textFormat=Qt.TextFormat.RichText)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextBrowserInteraction)
        self.text.setAccessibleName("Explanation")
        self.text.linkActivated.connect(lambda link: self.debug() if link == "#debug" else self._go_to_writer())
        layout = widgets.row(self.text, margins=(10, 2, 8, 6))
        layout.setStretch(0, 1)
        self.setLayout(layout)
        context.store.watch(lambda state: state.shown(state.results.check), self._render)

    def debug(self) -> None:
        """Stop in the thread that wrote the explained element, or without one the worst."""
        run = self._context.store.state.results.check
        fields = same_check(run.request) | {"element": run.request.element} if run and run.result.explanation else {}
        self._context.run("debug", **fields)

    def _render(self, state: State) -> None:
        run = state.results.check
        explanation = run.result.explanation if run else None
        self.setVisible(explanation is not None)
        if explanation is None:
            return
        values, *findings = (escape(wording.prose(sentence)) for sentence in explanation.sentences)
        text = findings.pop(0) if explanation.origin else ""
        if explanation.origin and explanation.origin.line:
            text += f" <a href='#writer' style='color:{state.theme.accent}'>Go to line {explanation.origin.line}</a>"
        if explanation.origin and any(writer.thread for writer in explanation.origin.writers):
            text += f" &nbsp;<a href='#debug' style='color:{state.theme.accent}'>Debug this thread</a>"
        text = "<br>".join([text, *findings])  # the writer's lines are the candidate's, and the steps' the reference's
        tone = state.theme.muted if state.out_of_date(run) else state.theme.text
        self.text.setText(f"<span style='color:{tone}'><b>{values}</b> {text}</span>")

    def _go_to_writer(self) -> None:
        if run := self._context.store.state.results.check:
            self._context.navigator.show_writer(run)
