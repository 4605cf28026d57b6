"""Help → Environment: what the chosen machine has, and how to mend what it lacks."""

from html import escape

from PySide6.QtWidgets import QApplication, QDialog, QDialogButtonBox, QVBoxLayout, QWidget

from workbench.core.environment import CacheUsage, Environment
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.theme import Theme, Tone
from workbench.ui.runs.machine import Machine
from workbench.ui.tasks import Tasks

_STATES: dict[str, tuple[str, Tone]] = {
    "ok": ("✓ found", "good"),
    "missing": ("✗ missing", "bad"),
    "optional": ("– absent", "warn"),
}


class EnvironmentDialog(QDialog):
    def __init__(self, parent: QWidget, machine: Machine, tasks: Tasks) -> None:
        super().__init__(parent)
        self._machine, self._tasks = machine, tasks
        self._engine = machine.engine  # of the machine that the dialog describes
        self.resize(820, 520)
        self.view = widgets.browser("Environment")
        self.cache = widgets.label(muted=True, wrap=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        copy = buttons.addButton("Copy", QDialogButtonBox.ButtonRole.ActionRole)
        self.clear = buttons.addButton("Clear the Build Cache", QDialogButtonBox.ButtonRole.ActionRole)
        copy.clicked.connect(lambda: QApplication.clipboard().setText(self.view.toPlainText()))
        self.clear.clicked.connect(lambda: self._ask_cache(clear=True))
        buttons.rejected.connect(self.reject)
        buttons.button(QDialogButtonBox.StandardButton.Close).setDefault(True)
        layout = QVBoxLayout(self)
        for widget in (self.view, self.cache, buttons):
            layout.addWidget(widget)

    def present(self, theme: Theme, known: Environment | None) -> None:
        self._engine = self._machine.engine
        self.setWindowTitle(f"Environment of {self._engine.host.label}" if self._engine.host else "Environment")
        if known:
            self._render(theme, known)
        else:
            self.view.setPlainText("Asking the worker…")
        self._tasks.call(
            self._engine.environment,
            lambda environment: self._render(theme, environment),
            lambda error: self.view.setPlainText(f"The worker did not start: {error}"),
        )
        self._ask_cache(clear=False)
        self.show()
        self.raise_()

    def _ask_cache(self, clear: bool) -> None:
        self.cache.setText("Build cache: looking…")
        self._tasks.call(
            lambda: self._engine.cache(clear), self._render_cache, lambda e: self.cache.setText(f"Build cache: {e}")
        )

    def _render_cache(self, usage: CacheUsage) -> None:
        used = f"{wording.size(usage.size_bytes)} of {wording.size(usage.limit_bytes)}"
        self.cache.setText(f"Build cache: {used}, in {usage.path}")

    def _render(self, theme: Theme, environment: Environment) -> None:
        rows = []
        for component in environment.components:
            word, tone = _STATES[component.state]
            remedy = (
                f"<br><span style='color:{theme.accent}'>{escape(wording.prose(component.remedy))}</span>"
                if component.remedy
                else ""
            )
            rows.append(
                f"<tr><td><nobr><b>{escape(component.name)}</b></nobr></td>"
                f"<td style='color:{theme.colour(tone)}'><nobr>{word}</nobr></td>"
                f"<td>{escape(component.detail)}{remedy}</td></tr>"
            )
        self.view.setHtml(f"<table cellpadding='5'>{''.join(rows)}</table>")
