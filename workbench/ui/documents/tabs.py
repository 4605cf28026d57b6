"""The open tabs. It tells the store which of them is the candidate, and puts the store's marks on them."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs
from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QApplication, QWidget

from workbench.core.request import Source
from workbench.formats.problems import OpenedProblem
from workbench.source.documents import Document
from workbench.ui.documents import project_tabs
from workbench.ui.documents.buffer import Buffer, is_library_header
from workbench.ui.documents.editor_groups import EditorGroups
from workbench.ui.documents.tab_group import Page, SecondView, buffer_of, editor_of
from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.find_bar import FindBar
from workbench.ui.model import entries
from workbench.ui.model.state import CANDIDATE, Candidate, CandidateResults, State, Store
from workbench.ui.model.tab_titles import Named, shortened, titles
from workbench.ui.model.wording import with_keys
from workbench.ui.widgets import Notices, Panel, column, menu_text, tooltip

_PUBLISH_MS = 200  # longer than the gap between two keys, so that the panels' work never delays one


def editable_file(problem: OpenedProblem | None) -> Path | None:
    """The file of a problem that is the user's own Python file, and not shipped or made from a folder's files."""
    path = problem.path if problem else None
    return path if path and path.is_absolute() and path.suffix == ".py" else None


class Tabs(QWidget):
    """The editor area: one `Buffer` a tab, with the find bar and the window's notices.

    The candidate is the Python tab that was last in front. While a source, a helper or a data file is in front, it is
    a tab that uses that file, so that no result is shown beside a file that had no part in it. A source that no tab
    uses is the candidate itself, and is compiled on its own.
    """

    added = Signal(object)  # the Buffer
    editor_added = Signal(object)  # the CodeEditor of a new Buffer, or of its second view
    changed = Signal()  # something that a restored session would show
    caret_moved = Signal()
    close_requested = Signal(object)

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self.candidate: Buffer | None = None
        self.without_tab: list[Buffer] = []  # problems' files, which the Reference panel edits
        self.notices = Notices(store)
        self.groups = EditorGroups()
        self.find_bar = FindBar(lambda: self.current.editor if self.current else None)
        self.panel = Panel("compile")
        column(self.panel.content, self.groups, self.find_bar).setStretch(0, 1)
        column(self, self.notices, self.panel).setStretch(1, 1)
        self._publisher = QTimer(self, singleShot=True, interval=_PUBLISH_MS)
        self._publisher.timeout.connect(self.publish)
        self.groups.switched.connect(self._switched)
        self.groups.close_clicked.connect(self.close_page)
        self.groups.view_added.connect(self._add_view)
        self.caret_moved.connect(self._publish_caret)
        self._switched()
        store.watch(lambda state: state.settings, self._restyle)
        store.watch(lambda state: (state.results.marks, state.candidate), self._mark)

    @property
    def buffers(self) -> list[Buffer]:
        return [page for page in self.groups.pages if isinstance(page, Buffer)]

    @property
    def open_files(self) -> list[Buffer]:
        return [*self.buffers, *self.without_tab]

    @property
    def current(self) -> Buffer | None:
        page = self.groups.active.front
        return buffer_of(page) if page else None

    def titles(self, short: bool = False) -> dict[Buffer, str]:
        named = {
            buffer: Named(
                shortened(buffer.name) if short else buffer.name,
                buffer.home.parent if buffer.home else None,
                buffer.problem.name if buffer.problem else None,
            )
            for buffer in self.buffers
        }
        return dict(zip(named, titles(list(named.values())), strict=True))

    def add(
        self,
        document: Document,
        path: Path | None,
        problem: OpenedProblem | None,
        stored_for: tuple[int, str] | None = None,
    ) -> Buffer:
        buffer = self._new_buffer(document, path, problem)
        buffer.stored_for = stored_for
        self._give_tab(buffer)
        self.activate(buffer)
        return buffer

    def add_without_tab(self, document: Document, path: Path) -> Buffer:
        """It gets a tab when it is activated."""
        buffer = self._new_buffer(document, path, None)
        buffer.setParent(self)
        buffer.hide()
        self.without_tab.append(buffer)
        return buffer

    def _new_buffer(self, document: Document, path: Path | None, problem: OpenedProblem | None) -> Buffer:
        buffer = Buffer(self._store, document, path, problem)
        editor = buffer.editor
        editor.edited.connect(self._publisher.start)
        editor.modified_changed.connect(self._retitle)
        editor.modified_changed.connect(self._publisher.start)
        return buffer

    def _give_tab(self, buffer: Buffer) -> None:
        state, editor = self._store.state, buffer.editor
        editor.set_look(state.theme, state.settings.font_size, state.settings.word_wrap)
        editor.caret_moved.connect(self.caret_moved)
        self._store.update(results_by_candidate={**state.results_by_candidate, buffer.key: CandidateResults()})
        self.groups.add(buffer)
        self.added.emit(buffer)
        self.editor_added.emit(editor)

    def _add_view(self, view: SecondView) -> None:
        """The first view already reports the edits that are made in either, and filters what is pasted."""
        state, editor = self._store.state, view.editor
        editor.set_look(state.theme, state.settings.font_size, state.settings.word_wrap)
        editor.caret_moved.connect(self.caret_moved)
        editor.mark_clicked.connect(view.buffer.editors[0].mark_clicked)
        self.editor_added.emit(editor)
        QTimer.singleShot(0, self, lambda: self._mark(self._store.state))

    def activate(self, buffer: Buffer) -> None:
        if buffer in self.without_tab:
            self.without_tab.remove(buffer)
            buffer.problem = self.candidate.problem if self.candidate else self._store.state.problem
            self._give_tab(buffer)
        self.groups.show_buffer(buffer)
        self.publish()
        buffer.editor.setFocus()

    def close_page(self, page: Page) -> None:
        """Close one tab. The file itself closes, after asking about unsaved changes, with its last tab."""
        if len(buffer_of(page).editors) > 1:
            self.groups.close_one_view(page)
        else:
            self.close_requested.emit(buffer_of(page))

    def remove(self, buffer: Buffer) -> None:
        if self.candidate is buffer:
            self.candidate = None
        had_focus = buffer.isAncestorOf(QApplication.focusWidget() or self)
        self.groups.remove(buffer)
        if had_focus:
            self.with_editor(CodeEditor.setFocus)
        self._store.update(
            results_by_candidate={
                key: d for key, d in self._store.state.results_by_candidate.items() if key != buffer.key
            }
        )
        buffer.deleteLater()

    def buffer_for(self, path: Path) -> Buffer | None:
        return next((b for b in self.open_files if b.home and b.home.resolve() == path.resolve()), None)

    def holds_problem(self, buffer: Buffer) -> bool:
        """Whether a tab is the file of its own problem."""
        path = editable_file(buffer.problem)
        return bool(path and buffer.path and path.resolve() == buffer.path.resolve())

    def set_entry(self, buffer: Buffer, entry: str | None) -> None:
        """Make one of a tab's functions the candidate. None means its ModelNew."""
        buffer.entry, buffer.entry_is_guess = entry, False
        self._switched()

    def set_problem(self, problem: OpenedProblem | None) -> None:
        """Judge the candidate against another problem."""
        if self.candidate:
            self.candidate.problem, self.candidate.is_starter = problem, False
            self.candidate.notices.dismiss("fit")
        self._store.update(problem=self.with_unsaved_edits(problem))
        self.publish()

    def with_unsaved_edits(self, problem: OpenedProblem | None) -> OpenedProblem | None:
        """A problem whose file or helper is open is run as it stands there, like any other file."""
        edited = self._with_unsaved_text(problem)
        return problem and edited and project_tabs.with_unsaved_files(edited, edited is not problem, self.buffers)

    def _with_unsaved_text(self, problem: OpenedProblem | None) -> OpenedProblem | None:
        buffer = self.buffer_for(path) if (path := editable_file(problem)) else None
        if problem and buffer and buffer.path and buffer.unsaved:
            return replace(problem, source=structs.replace(problem.source, text=buffer.editor.text()))
        return problem

    def step_tab(self, direction: int) -> None:
        if front := self.groups.active.front:
            pages = self.groups.pages
            self.groups.show_page(pages[(pages.index(front) + direction) % len(pages)])
            self.with_editor(CodeEditor.setFocus)

    def mark_name(self, buffer: Buffer) -> str | None:
        """The file name that the candidate's diagnostics use for a tab, or None if they cannot refer to it."""
        if buffer is self.candidate:
            return CANDIDATE
        if self.candidate is None:
            return None
        return project_tabs.name_for(buffer, self.candidate, self._store.state)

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
            source = in_front if in_front and chosen is self.current else chosen.source
            self._settle_entry(chosen, source.text)
            neighbours = tuple(Source(name, b.editor.text()) for b in buffers if (name := self._local_name(b)))
            candidate = Candidate(
                chosen.key,
                structs.replace(source, entry=chosen.entry),
                chosen.home,
                neighbours,
                chosen.stored_files,
                chosen.stored_layout,
            )
            self._store.update(candidate=candidate, problem=self.with_unsaved_edits(chosen.problem), in_front=in_front)
        else:
            self._store.update(candidate=None, in_front=in_front)
        if (home_folder := self._home_folder()) != self._store.state.home_folder:
            self._store.update(home_folder=home_folder)
        if self.current:
            self.current.notices.review()
        self.find_bar.refresh()
        self.changed.emit()

    def _settle_entry(self, buffer: Buffer, text: str) -> None:
        """The user's choice of function stands while the text names it."""
        is_chosen = buffer.entry and not buffer.entry_is_guess and entries.is_still_named(buffer.entry, text)
        if not is_chosen and not buffer.editor.cuda_file:
            buffer.entry = entries.guessed_candidate(text, buffer.entry, buffer.problem, self.holds_problem(buffer))
            buffer.entry_is_guess = True

    def _home_folder(self) -> Path | None:
        """The candidate's folder. It stays while a file inside it is in front, so that a tree does not jump about."""
        held = self._store.state.home_folder
        homes = [b.home for b in (self.candidate, *self.buffers) if b and b.home and not is_library_header(b.home)]
        if held and homes and homes[0].is_relative_to(held):
            return held
        return homes[0].parent if homes else None

    def _local_name(self, buffer: Buffer) -> str | None:
        """The name under which a tab's text takes the place of a local file: a source, or an edited Python module."""
        candidate, name = self.candidate, self.mark_name(buffer)
        if name is None and candidate and candidate.home and buffer.path and buffer.unsaved:
            return os.path.relpath(buffer.path, candidate.home.parent)
        return name

    def _user_of(self, source: Buffer) -> Buffer | None:
        """The candidate that uses a file, or has it as its problem: the present one, or else another tab."""
        tabs = [*filter(None, [self.candidate]), *reversed(self.buffers)]
        if source.path and source.entry is None and not entries.has_model_new(source.editor.text()):
            for tab in tabs:
                if tab is not source and (path := editable_file(tab.problem)) and self.buffer_for(path) is source:
                    return tab
        return project_tabs.user_of(source, list(dict.fromkeys(tabs)), self._store.state)

    def _publish_caret(self) -> None:
        name = self.mark_name(self.current) if self.current else None
        caret = (name, self.current.editor.caret_place()[0]) if self.current and name is not None else None
        if caret != self._store.state.caret:
            self._store.update(caret=caret)

    def _retitle(self) -> None:
        names = self.titles(short=True)
        for group in self.groups.groups:
            for index, buffer in enumerate(map(buffer_of, group.pages)):
                title = menu_text(names[buffer]) + (" ●" if buffer.unsaved else "")
                if title != group.tabText(index):
                    group.setTabText(index, title)
                group.setTabToolTip(index, tooltip(str(buffer.path or f"{buffer.name}, a copy that no file holds yet")))

    def _switched(self) -> None:
        current = self.current
        if current is None or not current.editor.cuda_file:
            self.candidate = (current and self._user_of(current)) or current
        elif not is_library_header(current.path):  # a look into one leaves the results in sight
            self.candidate = self._user_of(current) or (current if current.source.is_cxx_source else None)
        if current:
            self.panel.show_content()
        else:
            hint = "Choose a problem to start from its kernel, open a file (Ctrl+O), or drop one here."
            self.panel.show_hint(with_keys(hint, self._store.state.rebound))
        self.publish()
        self.caret_moved.emit()

    def _restyle(self, state: State) -> None:
        for editor in map(editor_of, self.groups.pages):
            editor.set_look(state.theme, state.settings.font_size, state.settings.word_wrap)

    def _mark(self, state: State) -> None:
        marks = state.results.marks
        for page in self.groups.pages:
            name, editor = self.mark_name(buffer_of(page)), editor_of(page)
            if name is None:
                if editor.cuda_file:
                    editor.show_marks((), ())
                continue
            names = {name}
            if state.problem and name == CANDIDATE and self.holds_problem(buffer_of(page)):
                names.add(state.problem.source.name)  # the Reference panel shows the same text, with the same marks
            diagnostics = [d for d in marks.diagnostics if d.file in names]
            kernels = [k for k in marks.kernels if k.file == name]
            # Marks placed for an older text are skipped. The controller is about to move them to this one.
            if not (diagnostics or kernels) or marks.texts.get(name) in (None, editor.text()):
                editor.show_marks(diagnostics, kernels)
