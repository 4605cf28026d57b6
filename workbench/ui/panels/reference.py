"""The problem: its source, read-only, and its sizes and shapes."""

import ast
import re

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFormLayout, QLineEdit, QPushButton, QScrollArea, QSplitter, QWidget

from workbench.source import constants, published_text
from workbench.ui import widgets
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext

_NO_PROBLEM = "Choose a problem from the Problem menu, or open one from a file."
_FRACTION = re.compile(r"\.|\de")  # such a constant is no length, so the small size keeps it
_COMPUTATION = re.compile(r"^(?:    def forward|def ref_kernel\(|def run\()", re.MULTILINE)
_ROOMY_VALUE = "00000000"
_FIELD_PADDING_PIXELS = 22
_FORM_PADDING_PIXELS = 40  # its margins and its scroll bar
_WIDEST_PIXELS = 190
_ROWS_FOR_MESSAGE = 3
_LINES_ABOVE_MARK = 2


def _long_docstring_line(text: str, function_line: int) -> int | None:
    """Where the docstring of the function on a line starts, if it has several lines. Lines count from 1."""
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):
        return None
    for node in nodes:
        if isinstance(node, ast.FunctionDef) and node.lineno == function_line and ast.get_docstring(node):
            return node.body[0].lineno if node.body[0].lineno != node.body[0].end_lineno else None
    return None


class ReferencePanel(widgets.Panel):
    """The problem's source, with the shapes of its inputs and outputs below."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("reference")
        store = context.store
        self.view = CodeEditor()
        self.view.setAccessibleName("Reference")
        self.flow = widgets.ElidedLabel(muted=True)
        self.notices = widgets.Notices(store)
        self.flow.setObjectName("footer")
        widgets.column(self.content, self.notices, self.view, self.flow).setStretch(1, 1)
        self.view.edit_refused.connect(lambda: self._explain_read_only(context))
        self.content.setFocusProxy(self.view)
        store.watch(lambda state: state.settings, self._restyle)
        store.watch(lambda state: state.problem, self._render)
        store.watch(lambda state: (state.problem, state.results.marks.diagnostics), self._mark)
        store.watch(lambda state: state.shown_tensors, self._render_flow)

    def _explain_read_only(self, context: PanelContext) -> None:
        if (problem := context.store.state.problem) is None or "read-only" in self.notices.bars:
            return
        if (path := problem.path) and path.is_file():
            edit = ("Edit in a Tab", lambda: context.files.open(path))
            self.notices.post("read-only", "The Reference is read-only here.", edit, tone="accent")
        else:
            self.notices.post("read-only", "This problem is read-only. Workloads changes its sizes.", tone="accent")

    def _restyle(self, state: State) -> None:
        self.view.set_look(state.theme, state.settings.font_size - 1, state.settings.word_wrap)

    def _render(self, state: State) -> None:
        if state.problem is None:
            self.show_hint(_NO_PROBLEM)
            return
        text = published_text.reference_of(state.problem.source.text)
        self.notices.dismiss("read-only")
        self.view.load(text, read_only=True)
        forward = text.count("\n", 0, found.start() if (found := _COMPUTATION.search(text)) else 0)
        self.view.go_to(forward + 1)  # so that a key does not scroll back to the top
        if (docstring := _long_docstring_line(text, forward + 1)) and self.view.is_line_shown(docstring):
            self.view.toggle_fold(docstring - 1)  # it would fill the panel, and hide the computation
        self.view.scroll_to(forward)
        self.show_content()

    def _mark(self, state: State) -> None:
        name = state.problem and state.problem.source.name
        marks = tuple(d for d in state.results.marks.diagnostics if d.file == name)
        is_new = marks != self.view.diagnostics
        self.view.show_marks(marks, ())
        if marks and is_new:
            self._bring_into_view(next((d for d in marks if d.severity != "note"), marks[0]).line)

    def _bring_into_view(self, line: int) -> None:
        """The panel is a few lines high, and the step that Explain marks may lie far down `forward`."""
        if line - 1 not in self.view.lines_in_view()[:-_ROWS_FOR_MESSAGE]:
            self.view.go_to(line)
            self.view.scroll_to(max(line - 1 - _LINES_ABOVE_MARK, 0))

    def _render_flow(self, state: State) -> None:
        tensors = state.shown_tensors
        sides = [",  ".join(wording.shape(t.shape) for t in tensors if t.role == role) for role in ("input", "output")]
        self.flow.setText("   →   ".join(sides) if tensors else "")
        self.flow.setVisible(bool(tensors))


class SizesPanel(widgets.Panel):
    """Lets the user override the problem's constants, and lists the tensors that result."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("shapes")
        store = context.store
        self._store = store
        self.fields: dict[str, QLineEdit] = {}
        self.table = widgets.Table("Tensor", "Shape", "Type")
        self.shapes = widgets.Panel("shapes")
        widgets.column(self.shapes.content, self.table)
        self.reset = QPushButton("Reset")
        self.reset.clicked.connect(lambda: self._override({}))
        self.error_label = widgets.label(wrap=True)
        self.error_label.setContentsMargins(10, 4, 8, 4)
        self.error_label.hide()
        self._form_area = QScrollArea(widgetResizable=True)
        self._form_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        left = QWidget()
        widgets.column(left, self._form_area, widgets.row(self.reset, None))
        splitter = QSplitter(handleWidth=1, childrenCollapsible=False)
        splitter.addWidget(left)
        splitter.addWidget(self.shapes)
        splitter.setStretchFactor(1, 1)
        widgets.column(self.content, splitter, self.error_label).setStretch(0, 1)
        store.watch(lambda state: state.problem, self._build_form)
        store.watch(lambda state: (state.sizes_key, state.shown_tensors, state.theme), self._render)

    def _build_form(self, state: State) -> None:
        page = widgets.page()
        form = QFormLayout(page)
        form.setVerticalSpacing(3)
        self.fields = {}
        for name in constants.constants(state.problem.source.text) if state.problem else ():
            field = self.fields[name] = widgets.field(name)
            field.editingFinished.connect(lambda name=name: self._edited(name))
            form.addRow(widgets.label(name), field)
        if not self.fields:
            form.addRow(widgets.label("This problem sets no sizes at module level.", muted=True, wrap=True))
        form.setRowWrapPolicy(QFormLayout.RowWrapPolicy.WrapLongRows)
        self._form_area.setWidget(page)

    def _render(self, state: State) -> None:
        self._store.set_form_error("Sizes", None)
        if state.problem is None:
            self.show_hint(_NO_PROBLEM)
            return
        text, size = state.problem.source.text, state.size
        presets = constants.presets(text)
        derived = size != "full" and size not in presets
        defaults = {**constants.constants(text), **{k: repr(v) for k, v in presets.get(size, {}).items()}}
        for name, field in self.fields.items():
            may_shrink = derived and not _FRACTION.search(defaults[name])
            field.setPlaceholderText(f"up to {defaults[name]}" if may_shrink else defaults[name])
            field.setText(state.problem_overrides.get(name, ""))
            widgets.set_invalid(field, False)
        self._fit_fields()
        self.error_label.hide()
        self.reset.setEnabled(bool(state.problem_overrides))
        self.table.clear()
        tensors = state.shown_tensors
        for tensor in sorted(tensors, key=lambda tensor: ("input", "output", "parameter").index(tensor.role)):
            item = self.table.add(tensor.name, wording.shape(tensor.shape), tensor.dtype.removeprefix("torch."))
            if tensor.role == "parameter":
                item.setForeground(0, QColor(state.theme.muted))
                item.setToolTip(0, "A parameter")
        self.table.fit_columns()
        self.table.resizeColumnToContents(2)
        if tensors:
            self.shapes.show_content()
        else:
            self.shapes.show_hint("The shapes appear once the problem has run at this size.")
        self.show_content()

    def _fit_fields(self) -> None:
        """Make the form as wide as its names and values need. A field cuts a longer text without any sign."""
        advance = self.fontMetrics().horizontalAdvance
        texts = [text for field in self.fields.values() for text in (field.text(), field.placeholderText())]
        width = min(max(map(advance, (_ROOMY_VALUE, *texts))) + _FIELD_PADDING_PIXELS, _WIDEST_PIXELS)
        for field in self.fields.values():
            field.setMinimumWidth(width)
        names = min(max(map(advance, self.fields), default=0), _WIDEST_PIXELS)
        self._form_area.setMinimumWidth(names + width + _FORM_PADDING_PIXELS)

    def _edited(self, name: str) -> None:
        field, overrides = self.fields.get(name), dict(self._store.state.problem_overrides)
        if field is None or not field.isModified():
            return
        overrides.pop(name, None)
        if text := field.text().strip():
            overrides[name] = text
        try:
            constants.parse_overrides(overrides)
        except constants.SizeError as error:
            self.error_label.setText(str(error))
            self.error_label.show()
            self._store.set_form_error("Sizes", str(error))
            widgets.set_invalid(field, True)
        else:
            self._override(overrides)

    def _override(self, overrides: dict[str, str]) -> None:
        state = self._store.state
        if state.problem:
            self._store.update(overrides={**state.overrides, state.problem.key: overrides})
            self._render(self._store.state)
