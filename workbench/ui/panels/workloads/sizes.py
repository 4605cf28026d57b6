"""The problem's constants, which the user may override, and the tensors that result."""

import re

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor
from PySide6.QtWidgets import QFormLayout, QLineEdit, QPushButton, QScrollArea, QSplitter, QWidget

from workbench.source import constants
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext
from workbench.ui.panels.reference import NO_PROBLEM

_FRACTION = re.compile(r"\.|\de")  # such a constant is no length, so the small size keeps it
_ROOMY_VALUE = "00000000"
_FIELD_PADDING_PIXELS = 22
_FORM_PADDING_PIXELS = 40  # its margins and its scroll bar
_WIDEST_PIXELS = 190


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
            self.show_hint(NO_PROBLEM)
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
