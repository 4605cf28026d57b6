"""Shows what restoring the indentation would change, and where it had to guess."""

from PySide6.QtGui import QColor
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QVBoxLayout, QWidget

from workbench.source.indentation.repair import Repair
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.theme import Theme


def _with_visible_indent(line: str) -> str:
    return "·" * (len(line) - len(line.lstrip())) + line.lstrip()


class RepairDialog(QDialog):
    def __init__(self, parent: QWidget, text: str, repair: Repair, theme: Theme) -> None:
        super().__init__(parent)
        self.setWindowTitle("Restore Indentation")
        self.resize(min(1150, parent.window().width() - 60), min(680, parent.window().height() - 60))
        self.table = widgets.Table("Line", "", "Now", "Restored")
        self.table.setFont(appearance.code_font())
        pairs = list(zip(text.split("\n"), repair.text.split("\n"), strict=True))
        changed = {number for number, (old, new) in enumerate(pairs, 1) if old != new} | set(repair.guessed_lines)
        for number, (old, new) in enumerate(pairs, 1):
            if not changed & {number - 1, number, number + 1}:
                continue
            guessed = number in repair.guessed_lines
            note = "guess" if guessed else ""
            row = self.table.add(str(number), note, _with_visible_indent(old), _with_visible_indent(new))
            row.setForeground(0, QColor(theme.muted))
            if number in changed:
                row.setBackground(2, QColor(theme.tint("bad", 0.08)))
                row.setBackground(3, QColor(theme.tint("good", 0.08)))
            if guessed:
                for column in range(4):
                    row.setBackground(column, QColor(theme.tint("warn", 0.25)))
                row.setIcon(1, appearance.icon("warning", theme, "warn"))
        self.table.fit_columns()
        self.table.setColumnWidth(2, self.width() * 2 // 5)
        guesses = ", ".join(map(str, repair.guessed_lines))
        summary = f"{wording.counted(len(changed), 'line')} change, in their leading spaces only. "
        summary += (
            f"Another depth would be valid Python too on: {guesses}." if guesses else "Nothing had to be guessed."
        )
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.accept_button = buttons.addButton("Accept", QDialogButtonBox.ButtonRole.AcceptRole)
        self.accept_button.setDefault(True)
        buttons.accepted.connect(self.accept)
        buttons.rejected.connect(self.reject)
        self.finished.connect(self.deleteLater)
        layout = QVBoxLayout(self)
        for widget in (widgets.label(summary, wrap=True), self.table, buttons):
            layout.addWidget(widget)
