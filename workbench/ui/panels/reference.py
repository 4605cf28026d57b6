"""The problem: its source, which is edited here if it is the user's own, and its shapes."""

import ast
import re

from PySide6.QtWidgets import QFrame
from shiboken6 import isValid

from workbench.core.report import is_gradient
from workbench.core.request import Source
from workbench.core.result import Diagnostic
from workbench.diagnostics.python_errors import syntax_error
from workbench.diagnostics.undefined_names import undefined_names
from workbench.source import functions, published_text
from workbench.ui import widgets
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.function_choice import function_button, show_function
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.find_bar import FindBar
from workbench.ui.model import entries, wording
from workbench.ui.model.state import State
from workbench.ui.panels.context import PanelContext

NO_PROBLEM = "Choose a problem from the Problem menu, or open one from a file."
_COMPUTATION = re.compile(r"^(?:    def forward|def ref_kernel\(|def run\()", re.MULTILINE)
_FOOTER_PADDING_PIXELS = 8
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


def _mistakes_in(source: Source) -> tuple[Diagnostic, ...]:
    return (error,) if (error := syntax_error(source)) else undefined_names(source)


class ReferencePanel(widgets.Panel):
    """The problem's source, with the shapes of its inputs and outputs below.

    The user's own file is edited here: the view then shares its text and its undo history with the file's `Buffer`.
    """

    def __init__(self, context: PanelContext) -> None:
        super().__init__("reference")
        self._context = context
        self._store = store = context.store
        self._buffer: Buffer | None = None
        self._shown: tuple[object, ...] = ()
        self._typing_marks: tuple[Source | None, tuple[Diagnostic, ...]] = (None, ())
        self._read_only_text = CodeEditor()
        self._read_only_text.setParent(self)
        self._read_only_text.hide()
        self.view = CodeEditor()
        self.view.setAccessibleName("Reference")
        self.find_bar = FindBar(lambda: self.view)
        self.notices = widgets.Notices(store)
        self.flow = widgets.ElidedLabel(muted=True)
        self.function = function_button("The function of the problem's file that is the reference")
        self.save = widgets.tool_button("Save", "Save the problem's file", "save")
        self.in_tab = widgets.tool_button("", "Open the problem's file in a tab, which has more room", "open")
        for button in (self.save, self.function, self.in_tab):
            button.setObjectName("pageButton")
        self._footer = QFrame()
        self._footer.setObjectName("footer")
        self._footer.setLayout(
            widgets.row(self.flow, self.save, self.function, self.in_tab, margins=(10, 1, 4, 0), spacing=2)
        )
        self._footer.setMinimumHeight(self.fontMetrics().height() + _FOOTER_PADDING_PIXELS)
        self._column = widgets.column(self.content, self.notices, self.view, self.find_bar, self._footer)
        self._column.setStretchFactor(self.view, 1)
        self.content.setFocusProxy(self.view)
        self.add_hint_button("New Problem…", lambda: context.files.new_problem_requested.emit(None))
        self.view.edit_refused.connect(self._explain_read_only)
        self.view.modified_changed.connect(self._render_footer)
        self.function.clicked.connect(lambda: context.function_choice.choose_reference())
        self.save.clicked.connect(lambda: context.files.save_asked_for(self._buffer))
        self.in_tab.clicked.connect(lambda: self._buffer and context.tabs.activate(self._buffer))
        context.references.changed.connect(self._render)
        context.tabs.changed.connect(self._render_footer)
        store.watch(lambda state: state.settings, self._restyle)
        store.watch(lambda state: state.problem, lambda _: self._render())
        store.watch(lambda state: (state.problem, state.settings.live_diagnostics), self._look_for_mistakes)
        store.watch(lambda state: (state.problem, state.results.marks.diagnostics), lambda _: self._mark())
        store.watch(lambda state: state.shown_tensors, self._render_flow)

    def _explain_read_only(self) -> None:
        if "read-only" not in self.notices.bars:
            self.notices.post("read-only", "This problem is read-only. Workloads changes its sizes.", tone="accent")

    def _restyle(self, state: State) -> None:
        self.view.set_look(state.theme, state.settings.font_size - 1, state.settings.word_wrap)

    def _render(self) -> None:
        """The user's own typing changes the problem too, and must leave the caret where it is."""
        problem, buffer = self._store.state.problem, self._context.references.current
        self._hold_notices_of(buffer)
        shown = (buffer, problem.source.entry if buffer else problem.source) if problem else ()
        if shown != self._shown:
            self._shown, self._buffer = shown, buffer
            self.notices.dismiss("read-only")
            if problem and buffer is None:
                self._read_only_text.load(published_text.reference_of(problem.source.text), read_only=True)
            self.view.share_text_of(buffer.editors[0] if buffer else self._read_only_text)
            self._restyle(self._store.state)
            self._show_computation(problem.source.entry if problem else None)
            self._mark()
        self._render_footer()
        if problem:
            self.show_content()
        else:
            self.show_hint(NO_PROBLEM)

    def _hold_notices_of(self, buffer: Buffer | None) -> None:
        """A file without a tab says here that it has changed on disk."""
        wanted = buffer if buffer in self._context.tabs.without_tab else None
        if (last := self._buffer) and last is not wanted and isValid(last) and last.notices.parent() is self.content:
            last.take_back_notices()
        if wanted and wanted.notices.parent() is not self.content:
            self._column.insertWidget(0, wanted.notices)
            wanted.notices.setVisible(bool(wanted.notices.bars))

    def _show_computation(self, entry: str | None) -> None:
        text = self.view.text()
        function = functions.find(text, entry) if entry else None
        forward = text.count("\n", 0, found.start() if (found := _COMPUTATION.search(text)) else 0)
        if function:
            definition = functions.called(text, function).definition
            forward = (definition.lineno if definition else function.line) - 1
        self.view.go_to(forward + 1)  # so that a key does not scroll back to the top
        if (docstring := _long_docstring_line(text, forward + 1)) and self.view.is_line_shown(docstring):
            self.view.toggle_fold(docstring - 1)  # it would fill the panel, and hide the computation
        self.view.scroll_to(forward)

    def _render_footer(self) -> None:
        problem, buffer = self._store.state.problem, self._context.references.current
        unsaved = bool(buffer and buffer.unsaved)
        has_choice = bool(problem and problem.path and (problem.source.entry or entries.lacks_reference(problem)))
        self.setWindowTitle("Reference ●" if unsaved else "Reference")
        show_function(self.function, problem.source.entry if problem else None)
        self.function.setVisible(has_choice)
        self.save.setVisible(unsaved)
        self.in_tab.setVisible(buffer is not None)
        self._footer.setVisible(has_choice or buffer is not None or bool(self.flow.text()))

    def _look_for_mistakes(self, state: State) -> None:
        """Those that show without running the file."""
        if state.problem is None or self._buffer is None or not state.settings.live_diagnostics:
            self._typing_marks = None, ()
            return
        source = state.problem.source

        def found(marks: tuple[Diagnostic, ...]) -> None:
            if (problem := self._store.state.problem) and problem.source == source:
                self._typing_marks = source, marks
                self._mark()

        self._context.tasks.call(lambda: _mistakes_in(source), found)

    def _mark(self) -> None:
        """A run's marks stay while the problem is the one that it ran."""
        state, candidate = self._store.state, self._context.tabs.candidate
        if state.problem is None or (self._buffer is not None and self._buffer is candidate):
            return  # the tab puts its marks on the text that both show
        source, run = state.problem.source, state.results.declined or state.results.latest
        is_edited = self._buffer is not None and run is not None and run.request.problem != source
        of_run = () if is_edited else tuple(d for d in state.results.marks.diagnostics if d.file == source.name)
        lines = {mark.line for mark in of_run}
        typed = [d for d in self._typing_marks[1] if self._typing_marks[0] == source and d.line not in lines]
        is_new = not set(of_run) <= set(self.view.diagnostics)
        self.view.show_marks((*of_run, *typed), ())
        if is_new:
            self._bring_into_view(next((d for d in of_run if d.severity != "note"), of_run[0]).line)

    def _bring_into_view(self, line: int) -> None:
        """The panel is a few lines high, and the step that Explain marks may lie far down `forward`."""
        if line - 1 not in self.view.lines_in_view()[:-_ROWS_FOR_MESSAGE]:
            self.view.go_to(line)
            self.view.scroll_to(max(line - 1 - _LINES_ABOVE_MARK, 0))

    def _render_flow(self, state: State) -> None:
        tensors = [tensor for tensor in state.shown_tensors if not is_gradient(tensor.name)]
        sides = [",  ".join(wording.shape(t.shape) for t in tensors if t.role == role) for role in ("input", "output")]
        self.flow.setText("   →   ".join(sides) if tensors else "")
        self._render_footer()
