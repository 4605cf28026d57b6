"""New Problem: from a function and a few sizes and dtypes to a problem's file and a first candidate."""

import itertools
import os
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QFormLayout,
    QLineEdit,
    QPushButton,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from workbench.core.request import Source
from workbench.diagnostics.python_errors import syntax_error
from workbench.source import documents, functions
from workbench.source.documents import DocumentError
from workbench.source.functions import Function
from workbench.ui import widgets
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.model import new_problem
from workbench.ui.model.new_problem import KIND_TITLES, Argument, Draft, DraftError
from workbench.ui.model.state import Store

_READ_AFTER_MS = 250
_NO_MARGINS = (0, 0, 0, 0)
_LANGUAGES = {"cuda": "A new one in CUDA", "triton": "A new one in Triton", "cpp": "A new one in C++, for the CPU"}
_PLACEHOLDERS = {"indices": "ROWS < WIDTH", "value": "0.5, True or WIDTH", "default": ""}


class _ArgumentRow(QWidget):
    """What one parameter is given: a kind, and a shape or a value."""

    edited = Signal()

    def __init__(self, argument: Argument) -> None:
        super().__init__()
        self._argument = argument
        kinds = ("value", "default") if argument.for_constructor else KIND_TITLES
        choices = [(KIND_TITLES[kind], kind) for kind in KIND_TITLES if kind in kinds]
        self.kind = widgets.combo(f"What {argument.name} is")
        widgets.fill(self.kind, choices if argument.has_default else choices[:-1], argument.kind)
        self.kind.setMinimumWidth(self.fontMetrics().horizontalAdvance("Tensor, 0 to 1") + 44)
        self.field = widgets.field(f"Shape or value of {argument.name}")
        self.field.setText(argument.text)
        self.setLayout(widgets.row(self.kind, self.field, margins=_NO_MARGINS))
        self.kind.currentIndexChanged.connect(self._changed)
        self.field.textChanged.connect(self._changed)
        self._changed()

    @property
    def argument(self) -> Argument:
        return replace(self._argument, kind=self.kind.currentData(), text=self.field.text())

    def _changed(self) -> None:
        kind = self.kind.currentData()
        self.field.setEnabled(kind != "default")
        self.field.setPlaceholderText(_PLACEHOLDERS.get(kind, "ROWS, WIDTH"))
        self.edited.emit()


class NewProblemDialog(QDialog):
    """The function's code on the left, and what it is called with on the right. It stays filled in if it is closed."""

    # The problem's key; and a language for a new candidate, or else the name of a function of the file it started from.
    created = Signal(str, str, str)

    def __init__(self, parent: QWidget, store: Store) -> None:
        super().__init__(parent)
        self.setWindowTitle("New Problem")
        self._store = store
        self._origin: Source | None = None
        self._folder = Path()
        self._function: Function | None = None
        self._guessed: list[Argument] = []
        self.rows: dict[str, _ArgumentRow] = {}  # by the name in the form
        self.sizes: dict[str, QLineEdit] = {}
        self._typed_sizes: dict[str, str] = {}
        self.function = widgets.combo("The function that is the reference")
        self.function.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.code = CodeEditor()
        self.code.setAccessibleName("The reference's code")
        self.dtypes = {name: QCheckBox(name) for name in new_problem.DTYPES}
        self.dtypes["float32"].setChecked(True)
        self.candidate = widgets.combo("The first candidate")
        self.candidate.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.path = widgets.field("Save as")
        self.error_label = widgets.label(wrap=True)
        self._reader = QTimer(self, singleShot=True, interval=_READ_AFTER_MS)
        self._arguments_form, self._sizes_form = QFormLayout(), QFormLayout()
        self._lay_out()
        self._reader.timeout.connect(self._read_code)
        self.code.edited.connect(self._reader.start)
        self.function.activated.connect(self._choose_function)

    def _lay_out(self) -> None:
        browse = QPushButton("Browse…", autoDefault=False)
        browse.clicked.connect(self._browse)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Cancel)
        self.create_button = buttons.addButton("Create and Check", QDialogButtonBox.ButtonRole.AcceptRole)
        buttons.accepted.connect(self._create)
        buttons.rejected.connect(self.reject)
        left, top = QWidget(), QFormLayout()
        top.addRow("&Reference", self.function)
        hint = widgets.label("Plain PyTorch. Edit it, or paste your own. It is copied into the problem.", muted=True)
        widgets.column(left, top, self.code, hint).setSpacing(6)
        page = QWidget()
        described = widgets.column(
            page,
            widgets.label("Arguments, each with its shape or value", muted=True),
            self._arguments_form,
            widgets.label("Sizes: the first numbers go together, then the second…", muted=True),
            self._sizes_form,
            widgets.label("Dtypes: each is run at every size", muted=True),
            widgets.row(*self.dtypes.values(), None, margins=_NO_MARGINS, spacing=14),
        )
        described.setContentsMargins(10, 8, 10, 8)
        described.setSpacing(8)
        for heading in (4, 2):
            described.insertSpacing(heading, 8)
        described.addStretch()
        right = QScrollArea(widgetResizable=True)
        right.setWidget(page)
        halves = widgets.row(left, right, margins=_NO_MARGINS, spacing=12)
        halves.setStretch(0, 11)
        halves.setStretch(1, 8)
        bottom, path_row = QFormLayout(), QWidget()
        path_row.setLayout(widgets.row(self.path, browse, margins=_NO_MARGINS))
        path_row.setFocusProxy(self.path)
        bottom.addRow("First &candidate", self.candidate)
        bottom.addRow("&Save as", path_row)
        last = widgets.row(self.error_label, buttons, margins=_NO_MARGINS)
        last.setStretch(0, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(16, 16, 16, 12)
        layout.setSpacing(10)
        layout.addLayout(halves, 1)
        layout.addLayout(bottom)
        layout.addLayout(last)
        self.create_button.setDefault(True)  # only a button that is in the dialog can be its default
        self.resize(1040, 560)

    def present(self, origin: Source | None, folder: Path) -> None:
        """Start from the functions of a file, or without one from an example."""
        state = self._store.state
        self.code.set_look(state.theme, state.settings.font_size - 1, wrap=True)
        if self.function.count() == 0 or (origin, folder) != (self._origin, self._folder):
            self._origin, self._folder = origin, folder
            self.path.setModified(False)
            found = self._origin_functions()
            self._start_from((origin and origin.entry) or (found[0].name if found else None))
        self.show()
        self.raise_()
        self.activateWindow()
        self.function.setFocus()

    def _origin_functions(self) -> list[Function]:
        """Likely references first: those that are no helpers, and do not launch a kernel."""
        text = self._origin.text if self._origin else ""
        return sorted(
            functions.functions_in(text), key=lambda each: (functions.launches_kernel(text, each.name), each.is_helper)
        )

    def _start_from(self, name: str | None) -> None:
        self.code.load(new_problem.excerpt(self._origin.text, name) if self._origin and name else new_problem.EXAMPLE)
        self._read_code(name)

    def _choose_function(self) -> None:
        name = self.function.currentData()
        is_edited = self.code.is_modified() and functions.find(self.code.text(), name)
        if is_edited or self._origin is None:
            self._read_code(name)
        else:
            self._start_from(name)

    def _read_code(self, wanted: str | None = None) -> None:
        self._reader.stop()
        code = self.code.text()
        error = syntax_error(Source("", code))
        self.code.show_marks([error] if error else [], ())
        self._show_error("")
        if error:
            return
        found = functions.functions_in(code)
        named = functions.find(code, wanted or (self._function and self._function.name) or None)
        self._function = function = named or functions.obvious(code) or (found[-1] if found else None)
        choices = {each.name: each.header for each in (*self._origin_functions(), *found)}
        widgets.fill(self.function, [(header, name) for name, header in choices.items()], function and function.name)
        self._show_arguments(new_problem.guessed_arguments(code, function) if function else [])
        self._show_sizes()
        self._show_candidates()
        if function and not self.path.isModified():
            self.path.setText(str(self._free_path(function.name.lower().strip("_"))))

    def _free_path(self, stem: str) -> Path:
        names = (f"{stem}_problem{f'_{number}' if number > 1 else ''}.py" for number in range(1, 1000))
        return next((path for name in names if not os.path.lexists(path := self._folder / name)), self._folder)

    def _show_arguments(self, guessed: list[Argument]) -> None:
        """What was typed for a parameter stays while the parameter does."""
        if guessed == self._guessed:
            return
        typed = dict(zip(self._guessed, (row.argument for row in self.rows.values()), strict=True))
        self._guessed, self.rows = guessed, {}
        _clear(self._arguments_form)
        for argument in guessed:
            title = f"__init__: {argument.name}" if argument.for_constructor else argument.name
            row = self.rows[title] = _ArgumentRow(typed.get(argument, argument))
            row.edited.connect(self._show_sizes)
            self._arguments_form.addRow(widgets.label(title), row)

    def _show_sizes(self) -> None:
        self._show_error("")
        names = new_problem.size_names(self.code.text(), [row.argument for row in self.rows.values()])
        if names != list(self.sizes):
            self._typed_sizes |= {name: field.text() for name, field in self.sizes.items()}
            self.sizes = {name: widgets.field(f"Sizes of {name}", "1024, 37") for name in names}
            _clear(self._sizes_form)
            for name, field in self.sizes.items():
                field.setText(self._typed_sizes.get(name, new_problem.first_sizes(name, self._store.state.on_gpu)))
                self._sizes_form.addRow(widgets.label(name), field)
        arguments = [widget for row in self.rows.values() for widget in (row.kind, row.field)]
        order = [self.code.input_widget, *arguments, *self.sizes.values(), *self.dtypes.values(), self.candidate]
        for first, second in itertools.pairwise(order):
            self.setTabOrder(first, second)

    def _show_candidates(self) -> None:
        origin, reference = self._origin, self._function
        others = [each for each in self._origin_functions() if not reference or each.name != reference.name]
        likely = new_problem.likely_candidate(origin.text, reference, others) if origin and reference else None
        choices = [(f"{each.header} in {origin.name}", ("", each.name)) for each in others if origin]
        choices += [(title, (language, "")) for language, title in _LANGUAGES.items()]
        usual = ("", likely.name) if likely else ("cuda" if self._store.state.on_gpu else "cpp", "")
        if [title for title, _ in choices] != [self.candidate.itemText(at) for at in range(self.candidate.count())]:
            widgets.fill(self.candidate, [(title, " ".join(value)) for title, value in choices], " ".join(usual))

    def _browse(self) -> None:
        options = QFileDialog.Option.DontConfirmOverwrite  # a file that exists is refused later
        if name := QFileDialog.getSaveFileName(self, "Save the Problem As", self.path.text(), "*.py", "", options)[0]:
            self.path.setText(name)
            self.path.setModified(True)

    def _show_error(self, text: str, field: QWidget | None = None) -> None:
        self.error_label.setText(text)
        for each in (self.path, *self.sizes.values(), *(row.field for row in self.rows.values())):
            widgets.set_invalid(each, each is field)
        if field:
            field.setFocus()

    def _create(self) -> None:
        self._read_code()
        if error := syntax_error(Source("", self.code.text())):
            self._show_error(f"Python cannot read line {error.line}: {error.message}", self.code)
            return
        if self._function is None:
            self._show_error("The code has no function that takes arguments. Write or paste one.", self.code)
            return
        path = self._folder / os.path.expanduser(self.path.text().strip())
        if path.suffix != ".py" or os.path.lexists(path):
            reason = "exists, and is left as it is" if path.suffix == ".py" else "does not end in .py"
            self._show_error(f"{path.name} {reason}. Choose another name.", self.path)
            return
        draft = Draft(
            self.code.text(),
            self._function,
            [row.argument for row in self.rows.values()],
            {name: field.text() for name, field in self.sizes.items()},
            [name for name, box in self.dtypes.items() if box.isChecked()],
        )
        try:
            documents.write(path, new_problem.problem_text(draft, path.name))
        except DraftError as mistake:
            fields = [*self.sizes.items(), *((row.argument, row.field) for row in self.rows.values())]
            self._show_error(str(mistake), next((field for about, field in fields if about == mistake.field), None))
        except DocumentError as failure:
            self._show_error(str(failure), self.path)
        else:
            language, _, own = self.candidate.currentData().partition(" ")
            self.function.clear()  # so that the next problem starts afresh
            self.accept()
            self.created.emit(f"{path}:{draft.function.name}", language, own)


def _clear(form: QFormLayout) -> None:
    while form.rowCount():
        form.removeRow(0)
