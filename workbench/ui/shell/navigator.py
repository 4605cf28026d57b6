"""Takes the user to a place in the code."""

from PySide6.QtWidgets import QToolTip

from workbench.core.request import Request
from workbench.core.result import Diagnostic
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.files import Files
from workbench.ui.documents.tabs import Workspace
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.definitions import definition
from workbench.ui.model import marks
from workbench.ui.model.state import CANDIDATE, Store
from workbench.ui.shell.docks import Docks


class Navigator:
    def __init__(self, store: Store, workspace: Workspace, files: Files, docks: Docks, reference: CodeEditor) -> None:
        self._store, self._workspace, self._files = store, workspace, files
        self._docks, self._reference = docks, reference
        self._trail: list[tuple[Buffer, int, int]] = []

    def show(self, diagnostic: Diagnostic, take_focus: bool = True) -> None:
        problem, buffer = self._store.state.problem, self._workspace.candidate
        if problem and diagnostic.file == problem.source.name:
            self._docks.reveal("reference")
            self._reference.go_to(diagnostic.line, diagnostic.column)
            return
        if diagnostic.file != CANDIDATE:
            buffer = self._files.open(buffer.home.parent / diagnostic.file) if buffer and buffer.home else None
        if buffer:
            if take_focus:
                self._workspace.bring_up(buffer)
            else:
                self._workspace.tabs.setCurrentWidget(buffer)
            buffer.editor.go_to(diagnostic.line, diagnostic.column)

    def show_judged(self, request: Request, file: str, line: int, take_focus: bool) -> None:
        """Go to where a line of the text that was run stands now."""
        file, candidate = CANDIDATE if file == request.candidate.name else file, self._store.state.candidate
        judged = marks.texts_of(request).get(file, "")
        if candidate and (now := marks.line_map(judged, candidate.texts.get(file, judged))(line)):
            self.show(Diagnostic("note", file, now, 1, ""), take_focus)

    def go_to(self, line: int, column: int) -> None:
        if buffer := self._workspace.current:
            buffer.editor.go_to(line, column)
            buffer.setFocus()

    def go_to_definition(self) -> None:
        """Look in this tab, and then in the open sources and headers."""
        if (here := self._workspace.current) is None or not (name := here.editor.word_at_caret()).isidentifier():
            return
        line, column = here.editor.caret_place()
        for buffer in (here, *(other for other in self._workspace.buffers if self._workspace.mark_name(other))):
            editor = buffer.editor
            if place := definition(editor.text(), name, editor.cuda_file, line if buffer is here else None):
                self._trail.append((here, line, column))
                self._workspace.bring_up(buffer)
                editor.go_to(*place)
                return
        QToolTip.showText(here.editor.point_of(here.editor.caret()), f"No open file defines {name}.", here.editor)

    def go_back(self) -> None:
        while self._trail:
            buffer, line, column = self._trail.pop()
            if buffer in self._workspace.buffers:
                self._workspace.bring_up(buffer)
                buffer.editor.go_to(line, column)
                return

    def step_diagnostic(self, direction: int) -> None:
        self._workspace.publish()
        ordered = sorted(self._store.state.dossier.marks.diagnostics, key=_place, reverse=direction < 0)
        if ordered and (current := self._workspace.current):
            here = (self._workspace.mark_name(current) or CANDIDATE, *current.editor.caret_place())
            beyond = (d for d in ordered if (_place(d) > here if direction > 0 else _place(d) < here))
            self.show(next(beyond, ordered[0]))


def _place(diagnostic: Diagnostic) -> tuple[str, int, int]:
    return diagnostic.file, diagnostic.line, diagnostic.column
