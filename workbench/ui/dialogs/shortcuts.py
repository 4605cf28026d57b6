"""Help → Keyboard Shortcuts: every command with its keys, which can be changed here."""

from collections.abc import Mapping

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QKeySequenceEdit, QPushButton, QVBoxLayout, QWidget

from workbench.ui import widgets
from workbench.ui.model.state import State, Store
from workbench.ui.shell.keymap import Keymap, why_unusable

_USUAL = "Choose a command, then press its new keys in the field below. Two in a row make a chord."
_NAMED_HOLDERS = 3


class ShortcutsDialog(QDialog):
    def __init__(self, parent: QWidget, store: Store, keymap: Keymap, titles: Mapping[str, str]) -> None:
        """`titles` has each command's title by its name."""
        super().__init__(parent)
        self.setWindowTitle("Keyboard Shortcuts")
        self.resize(800, 600)
        self._keymap, self._titles = keymap, titles
        self.search = widgets.field("Search", "Search commands and keys")
        self.table = widgets.Table("Command", "Keys", "")
        self.recorder = QKeySequenceEdit(maximumSequenceLength=2)
        self.recorder.setAccessibleName("New keys")
        self.message = widgets.label(_USUAL, muted=True, wrap=True)
        self.assign, self.remove, self.reset = QPushButton("Assign"), QPushButton("Remove"), QPushButton("Reset")
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        self.reset_all = buttons.addButton("Reset All", QDialogButtonBox.ButtonRole.ResetRole)
        layout = QVBoxLayout(self)
        for widget in (self.search, self.table, self.message):
            layout.addWidget(widget)
        layout.addLayout(widgets.row(self.recorder, self.assign, self.remove, self.reset, margins=(0, 0, 0, 6)))
        layout.addWidget(buttons)
        self.table.setUniformRowHeights(False)  # that height would be taken before the style sheet applies
        for name, title in sorted(titles.items(), key=lambda pair: pair[1].partition(":")[0]):
            self.table.add(title, "", "", data=name)
        self.search.textChanged.connect(self._filter)
        self.table.currentItemChanged.connect(self._clear_recorder)
        self.table.itemActivated.connect(lambda: self.recorder.setFocus())
        self.recorder.keySequenceChanged.connect(self._explain)
        self.assign.clicked.connect(lambda: keymap.assign(self._chosen(), [self.recorder.keySequence()]))
        self.remove.clicked.connect(lambda: keymap.assign(self._chosen(), []))
        self.reset.clicked.connect(lambda: keymap.reset(self._chosen()))
        self.reset_all.clicked.connect(lambda: keymap.reset_all())
        buttons.rejected.connect(self.reject)
        store.watch(lambda state: (state.settings.keys, state.theme), self._render)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        """Enter goes on to the recorder, and never presses a button that happens to be the default."""
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.recorder.setFocus()
        else:
            super().keyPressEvent(event)

    def _chosen(self) -> str:
        row = self.table.currentItem()
        return row.data(0, Qt.ItemDataRole.UserRole) if row and not row.isHidden() else ""

    def _render(self, state: State) -> None:
        for row in self.table.rows():
            name = row.data(0, Qt.ItemDataRole.UserRole)
            bindings = self._keymap.actions[name].shortcuts()
            row.setText(1, "  or  ".join(keys.toString(QKeySequence.SequenceFormat.NativeText) for keys in bindings))
            row.setText(2, "changed" if self._keymap.is_changed(name) else "")
            row.setForeground(2, QColor(state.theme.accent))
        self.table.ensurePolished()
        for column in (0, 1):
            self.table.resizeColumnToContents(column)
        self.reset_all.setEnabled(bool(state.settings.keys))
        self._clear_recorder()

    def _filter(self) -> None:
        words = self.search.text().lower().split()
        for row in self.table.rows():
            row.setHidden(not all(word in f"{row.text(0)} {row.text(1)}".lower() for word in words))
        if first := next((row for row in self.table.rows() if not row.isHidden()), None):
            self.table.setCurrentItem(first)
        self._clear_recorder()

    def _clear_recorder(self) -> None:
        self.recorder.clear()
        self._explain()

    def _explain(self) -> None:
        name, keys = self._chosen(), self.recorder.keySequence()
        self.recorder.setEnabled(bool(name))
        self.remove.setEnabled(bool(name and self._keymap.actions[name].shortcuts()))
        self.reset.setEnabled(bool(name) and self._keymap.is_changed(name))
        cause = why_unusable(keys)
        self.assign.setEnabled(bool(name) and not cause)
        if keys.isEmpty():
            self.message.setText(_USUAL)
        elif cause:
            self.message.setText(f"{keys.toString()} cannot be used: {cause}.")
        elif losers := [self._titles[other] for other in self._keymap.holders(keys) if other != name]:
            more = f" and {len(losers) - _NAMED_HOLDERS} more" if len(losers) > _NAMED_HOLDERS else ""
            self.message.setText(f"Assign takes {keys.toString()} from {', '.join(losers[:_NAMED_HOLDERS])}{more}.")
        else:
            self.message.setText(f"{keys.toString()} is free.")
