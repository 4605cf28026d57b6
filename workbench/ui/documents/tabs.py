"""The open tabs. It tells the store which of them is the candidate, and puts the store's marks on them."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from PySide6.QtCore import QEvent, QObject, Qt, QTimer, Signal
from PySide6.QtGui import QMouseEvent
from PySide6.QtWidgets import QTabWidget, QWidget

from workbench.core.request import Source
from workbench.formats.problems import OpenedProblem
from workbench.source import documents
from workbench.source.documents import Document
from workbench.ui.documents.buffer import Buffer, is_library_header
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.find_bar import FindBar
from workbench.ui.model.state import CANDIDATE, Candidate, CandidateResults, State, Store
from workbench.ui.widgets import Notices, Panel, column, menu_text, tooltip

_PUBLISH_MS = 200  # longer than the gap between two keys, so that the panels' work never delays one


class Tabs(QWidget):
    """The editor area: one `Buffer` a tab, with the find bar and the window's notices.

    The candidate is the Python tab that was last in front. While a source or header is in front, it is a tab that uses
    that file, so that no result is shown beside a file that had no part in it. A source that no tab uses is the
    candidate itself, and is compiled on its own.
    """

    added = Signal(object)  # the Buffer
    changed = Signal()  # something that a restored session would show
    caret_moved = Signal()
    close_requested = Signal(object)

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self.candidate: Buffer | None = None
        self.notices = Notices(store)
        self.tab_widget = QTabWidget(documentMode=True, tabsClosable=True, movable=True)
        self.tab_widget.tabBar().setElideMode(Qt.TextElideMode.ElideNone)
        self.tab_widget.tabBar().setExpanding(False)
        self.tab_widget.tabBar().installEventFilter(self)
        self.find_bar = FindBar(lambda: self.current.editor if self.current else None)
        self.panel = Panel("compile")
        column(self.panel.content, self.tab_widget, self.find_bar).setStretch(0, 1)
        column(self, self.notices, self.panel).setStretch(1, 1)
        self._publisher = QTimer(self, singleShot=True, interval=_PUBLISH_MS)
        self._publisher.timeout.connect(self.publish)
        self.tab_widget.currentChanged.connect(self._switched)
        self.tab_widget.tabCloseRequested.connect(
            lambda index: self.close_requested.emit(self.tab_widget.widget(index))
        )
        self.caret_moved.connect(self._publish_caret)
        self._switched()
        store.watch(lambda state: state.settings, self._restyle)
        store.watch(lambda state: (state.results.marks, state.candidate), self._mark)

    @property
    def buffers(self) -> list[Buffer]:
        return [
            page
            for index in range(self.tab_widget.count())
            if isinstance(page := self.tab_widget.widget(index), Buffer)
        ]

    @property
    def current(self) -> Buffer | None:
        page = self.tab_widget.currentWidget()
        return page if isinstance(page, Buffer) else None

    def add(self, document: Document, path: Path | None, problem: OpenedProblem | None) -> Buffer:
        buffer = Buffer(self._store, document, path, problem)
        state, editor = self._store.state, buffer.editor
        editor.set_look(state.theme, state.settings.font_size, state.settings.word_wrap)
        editor.edited.connect(self._publisher.start)
        editor.modified_changed.connect(self._retitle)
        editor.modified_changed.connect(self._publisher.start)
        editor.caret_moved.connect(self.caret_moved)
        self._store.update(results_by_candidate={**state.results_by_candidate, buffer.key: CandidateResults()})
        self.tab_widget.addTab(buffer, menu_text(buffer.name))
        self.added.emit(buffer)
        self.activate(buffer)
        return buffer

    def activate(self, buffer: Buffer) -> None:
        self.tab_widget.setCurrentWidget(buffer)
        self.publish()
        buffer.setFocus()

    def remove(self, buffer: Buffer) -> None:
        if self.candidate is buffer:
            self.candidate = None
        self.tab_widget.removeTab(self.tab_widget.indexOf(buffer))
        self._switched()
        self._store.update(
            results_by_candidate={
                key: d for key, d in self._store.state.results_by_candidate.items() if key != buffer.key
            }
        )
        buffer.deleteLater()

    def buffer_for(self, path: Path) -> Buffer | None:
        return next((b for b in self.buffers if b.home and b.home.resolve() == path.resolve()), None)

    def set_problem(self, problem: OpenedProblem | None) -> None:
        """Judge the candidate against another problem."""
        if self.candidate:
            self.candidate.problem, self.candidate.is_starter = problem, False
            self.candidate.notices.dismiss("fit")
        self._store.update(problem=self.with_unsaved_edits(problem))
        self.publish()

    def with_unsaved_edits(self, problem: OpenedProblem | None) -> OpenedProblem | None:
        """A problem whose file is open in a tab is run as it stands there, like any other file."""
        for buffer in self.buffers:
            # The digests differ where the problem's text is made from the file and is not the file's own.
            edited = problem and buffer.unsaved and buffer.saved_digest == problem.source.digest
            if problem and problem.path and edited and self.buffer_for(problem.path) is buffer:
                return replace(problem, source=Source(problem.source.name, buffer.editor.text()))
        return problem

    def step_tab(self, direction: int) -> None:
        if buffers := self.buffers:
            self.activate(buffers[(self.tab_widget.currentIndex() + direction) % len(buffers)])

    def mark_name(self, buffer: Buffer) -> str | None:
        """The file name that the candidate's diagnostics use for a tab, or None if they cannot refer to it."""
        if buffer is self.candidate:
            return CANDIDATE
        if buffer.editor.cuda_file and buffer.path and self.candidate and self.candidate.home:
            return os.path.relpath(buffer.path, self.candidate.home.parent)
        return None

    def with_editor(self, act: Callable[[CodeEditor], object]) -> None:
        if self.current:
            act(self.current.editor)

    def publish(self) -> None:
        """Bring the store up to date with the editors."""
        self._publisher.stop()
        self._retitle()
        buffers = self.buffers
        in_front = self.current.source if self.current else None
        if chosen := self.candidate:
            neighbours = tuple(Source(name, b.editor.text()) for b in buffers if (name := self._local_name(b)))
            candidate = Candidate(
                chosen.key,
                in_front if in_front and chosen is self.current else chosen.source,
                chosen.home,
                neighbours,
                chosen.stored_files,
            )
            self._store.update(candidate=candidate, problem=self.with_unsaved_edits(chosen.problem), in_front=in_front)
        else:
            self._store.update(candidate=None, in_front=in_front)
        self.find_bar.refresh()
        self.changed.emit()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """The middle button closes a tab."""
        released = event.type() == QEvent.Type.MouseButtonRelease
        if released and isinstance(event, QMouseEvent) and event.button() == Qt.MouseButton.MiddleButton:
            if page := self.tab_widget.widget(self.tab_widget.tabBar().tabAt(event.position().toPoint())):
                self.close_requested.emit(page)
            return True
        return False

    def _local_name(self, buffer: Buffer) -> str | None:
        """The name under which a tab's text takes the place of a local file: a source, or an edited Python module."""
        candidate = self.candidate
        if candidate and candidate.home and buffer is not candidate and buffer.path and buffer.unsaved:
            return os.path.relpath(buffer.path, candidate.home.parent)
        return self.mark_name(buffer)

    def _user_of(self, source: Buffer) -> Buffer | None:
        """The candidate that uses a source or header: the present one if it does, or else another tab."""
        for buffer in (self.candidate, *reversed(self.buffers)):
            if buffer and buffer.home and source.path and not buffer.editor.cuda_file:
                name = os.path.relpath(source.path.resolve(), buffer.home.parent.resolve())
                if any(file.name == name for file in documents.local_files(buffer.home, buffer.editor.text())):
                    return buffer
        return None

    def _publish_caret(self) -> None:
        name = self.mark_name(self.current) if self.current else None
        caret = (name, self.current.editor.caret_place()[0]) if self.current and name is not None else None
        if caret != self._store.state.caret:
            self._store.update(caret=caret)

    def _retitle(self) -> None:
        buffers = self.buffers
        for index, buffer in enumerate(buffers):
            self._title(index, buffer, buffers)

    def _title(self, index: int, buffer: Buffer, buffers: list[Buffer]) -> None:
        title = buffer.name
        if sum(other.name == title for other in buffers) > 1:
            place = buffer.home.parent.name if buffer.home else buffer.problem and buffer.problem.name
            title += f" · {place}" if place else ""
        title = menu_text(title) + (" ●" if buffer.unsaved else "")
        if title != self.tab_widget.tabText(index):
            self.tab_widget.setTabText(index, title)
        self.tab_widget.setTabToolTip(index, tooltip(str(buffer.path or "A copy that no file holds yet")))

    def _switched(self) -> None:
        current = self.current
        if current is None or not current.editor.cuda_file:
            self.candidate = current
        elif not is_library_header(current.path):  # a look into one leaves the results in sight
            self.candidate = self._user_of(current) or (current if current.source.is_cxx_source else None)
        if current:
            self.panel.show_content()
        else:
            self.panel.show_hint("Choose a problem to start from its kernel, open a file (Ctrl+O), or drop one here.")
        self.publish()
        self.caret_moved.emit()

    def _restyle(self, state: State) -> None:
        for buffer in self.buffers:
            buffer.editor.set_look(state.theme, state.settings.font_size, state.settings.word_wrap)

    def _mark(self, state: State) -> None:
        marks = state.results.marks
        for buffer in self.buffers:
            name = self.mark_name(buffer)
            if name is None:
                if buffer.editor.cuda_file:
                    buffer.editor.show_marks((), ())
                continue
            diagnostics = [d for d in marks.diagnostics if d.file == name]
            kernels = [k for k in marks.kernels if k.file == name]
            # Marks placed for an older text are skipped. The controller is about to move them to this one.
            if not (diagnostics or kernels) or marks.texts.get(name) in (None, buffer.editor.text()):
                buffer.editor.show_marks(diagnostics, kernels)
