"""The line under the Workloads table, in which the user adds a workload or changes one."""

import itertools

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QLineEdit, QPushButton, QWidget

from workbench.core.request import DEFAULT_WORKLOAD, Workload
from workbench.source import workload_text
from workbench.source.constants import SizeError
from workbench.ui import widgets
from workbench.ui.model import workload_table
from workbench.ui.model.state import State, Store

_LONGEST_NAME = 60
_CONSTANTS_SUGGESTED = 4


class WorkloadForm(QWidget):
    """A name and the values. It keeps what was typed until the workload is valid."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._edited: str | None = None  # the name of the workload that is being changed
        self.name = widgets.field("Name of the workload", "Name")
        self.name.setMaxLength(_LONGEST_NAME)
        self.name.setFixedWidth(self.fontMetrics().horizontalAdvance("n" * 13))
        self.values = widgets.field("Values of the workload")
        self.save, self.cancel = QPushButton("Add"), QPushButton("Cancel")
        self.error_label = widgets.label(wrap=True)
        self.error_label.setContentsMargins(10, 4, 8, 0)
        widgets.column(self, self.error_label, widgets.row(self.name, self.values, self.save, self.cancel))
        for signal in (self.save.clicked, self.name.returnPressed, self.values.returnPressed):
            signal.connect(self._submit)
        self.cancel.clicked.connect(self._clear)
        store.watch(lambda state: state.problem and state.problem.key, lambda _: self._clear())
        store.watch(lambda state: (state.problem, state.theme), self._render)

    def edit(self, workload: Workload) -> None:
        self._fill(workload.name, workload)
        self._edited = workload.name
        self.save.setText("Save")

    def copy(self, workload: Workload) -> None:
        self._fill("", workload)

    def remove(self, name: str) -> None:
        if self._edited == name:
            self._clear()
        self._store.set_workloads(tuple(each for each in self._store.state.problem_workloads if each.name != name))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self._clear()
        else:
            super().keyPressEvent(event)

    def _fill(self, name: str, workload: Workload) -> None:
        self._clear()
        self.name.setText(name)
        self.values.setText(workload_text.as_line(workload.values))
        self.values.setFocus()
        self.cancel.show()

    def _clear(self) -> None:
        self._edited = None
        self.name.clear()
        self.values.clear()
        self.save.setText("Add")
        self.cancel.hide()
        self._complain(None, "")

    def _render(self, state: State) -> None:
        constants = workload_text.settable(state.problem.source.text) if state.problem else {}
        example = workload_text.as_line(dict(itertools.islice(constants.items(), _CONSTANTS_SUGGESTED)))
        self.values.setPlaceholderText(example or "NAME=VALUE, …")
        self.values.setToolTip(
            widgets.tooltip(f"Constants that you leave out stay as they are. {', '.join(constants)}")
        )
        self.error_label.setStyleSheet(f"color: {state.theme.colour('bad')}")

    def _submit(self) -> None:
        state = self._store.state
        if state.problem is None:
            return
        try:
            values = workload_text.from_line(self.values.text(), state.problem.source.text)
        except SizeError as error:
            self._complain(self.values, str(error))
            return
        taken = {DEFAULT_WORKLOAD, *(row.name for row in workload_table.listed(state))} - {self._edited}
        numbered = (f"mine {number}" for number in itertools.count(1))
        name = self.name.text().strip("* ") or next(each for each in numbered if each not in taken)
        if name in taken:
            self._complain(self.name, f"There is already a workload named {name}.")
            return
        new, added = Workload(name, values), state.problem_workloads
        changed = tuple(new if each.name == self._edited else each for each in added)
        self._store.set_workloads(changed if new in changed else (*added, new))
        self._clear()

    def _complain(self, field: QLineEdit | None, message: str) -> None:
        for each in (self.name, self.values):
            widgets.set_invalid(each, each is field)
        self.error_label.setText(message)
        self.error_label.setVisible(bool(message))
