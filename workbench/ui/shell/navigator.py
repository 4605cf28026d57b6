"""Takes the user to a place in the code."""

from collections.abc import Callable

from PySide6.QtWidgets import QToolTip

from workbench.core.request import Request
from workbench.core.result import Diagnostic
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.files import Files
from workbench.ui.documents.tabs import Tabs
from workbench.ui.editor.definitions import definition
from workbench.ui.model import marks
from workbench.ui.model.state import CANDIDATE, RunResult, Store


class Navigator:
    """Moves the caret to diagnostics, definitions and lines, opening the file first where necessary."""

    def __init__(self, store: Store, tabs: Tabs, files: Files, show_in_reference: Callable[[int, int], None]) -> None:
        self._store, self._tabs, self._files = store, tabs, files
        self._show_in_reference = show_in_reference
        self._back_stack: list[tuple[Buffer, int, int]] = []

    def show(self, diagnostic: Diagnostic, take_focus: bool = True) -> None:
        problem, buffer = self._store.state.problem, self._tabs.candidate
        if problem and diagnostic.file == problem.source.name:
            self._show_in_reference(diagnostic.line, diagnostic.column)
            return
        if buffer and diagnostic.file != CANDIDATE:
            buffer = self._files.open_used_file(buffer, diagnostic.file)
        if buffer:
            if take_focus:
                self._tabs.activate(buffer)
            else:
                self._tabs.groups.show_buffer(buffer)
            buffer.editor.go_to(diagnostic.line, diagnostic.column)

    def show_line_of_run(self, request: Request, file: str, line: int) -> None:
        """Go to a line of the text that was run, wherever edits have moved it since. The keyboard focus stays put."""
        if file == request.candidate.name:
            file = CANDIDATE
        candidate = self._store.state.candidate
        judged = marks.texts_of(request).get(file, "")
        if candidate and (now := marks.line_map(judged, candidate.texts.get(file, judged))(line)):
            self.show(Diagnostic("note", file, now, 1, ""), take_focus=False)

    def show_writer(self, run: RunResult) -> None:
        """Go to the line that wrote the run's explained element, if it has one."""
        origin = run.result.explanation and run.result.explanation.origin
        if origin and origin.file and origin.line:
            self.show_line_of_run(run.request, origin.file, origin.line)

    def go_to(self, line: int, column: int) -> None:
        if buffer := self._tabs.current:
            buffer.editor.go_to(line, column)
            buffer.editor.setFocus()

    def go_to_definition(self) -> None:
        """Look in this tab, and then in the open sources and headers."""
        if (here := self._tabs.current) is None or not (name := here.editor.word_at_caret()).isidentifier():
            return
        line, _ = here.editor.caret_place()
        for buffer in (here, *(other for other in self._tabs.buffers if self._tabs.mark_name(other))):
            editor = buffer.editor
            if place := definition(editor.text(), name, editor.cuda_file, line if buffer is here else None):
                self.remember_place()
                self._tabs.activate(buffer)
                editor.go_to(*place)
                return
        QToolTip.showText(here.editor.point_of(here.editor.caret()), f"No open file defines {name}.", here.editor)

    def remember_place(self) -> None:
        """Note the caret's place, for Go Back."""
        if here := self._tabs.current:
            self._back_stack.append((here, *here.editor.caret_place()))

    def go_back(self) -> None:
        while self._back_stack:
            buffer, line, column = self._back_stack.pop()
            if buffer in self._tabs.buffers:
                self._tabs.activate(buffer)
                buffer.editor.go_to(line, column)
                return

    def step_diagnostic(self, direction: int) -> None:
        self._tabs.publish()
        ordered = sorted(self._store.state.results.marks.diagnostics, key=_place, reverse=direction < 0)
        if ordered and (current := self._tabs.current):
            here = (self._tabs.mark_name(current) or CANDIDATE, *current.editor.caret_place())
            beyond = (d for d in ordered if (_place(d) > here if direction > 0 else _place(d) < here))
            self.show(next(beyond, ordered[0]))


def _place(diagnostic: Diagnostic) -> tuple[str, int, int]:
    return diagnostic.file, diagnostic.line, diagnostic.column
