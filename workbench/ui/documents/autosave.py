"""Keeps the open tabs and the settings on disk, and brings the tabs back."""

from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import QObject, QTimer

from workbench.core.request import Source
from workbench.formats import problems
from workbench.source import documents
from workbench.source.documents import Document, DocumentError
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.editor_groups import EditorGroups
from workbench.ui.documents.tab_group import buffer_of
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model.session import Arrangement, Session, SessionFile, Tab
from workbench.ui.model.settings import save_settings
from workbench.ui.model.state import State, Store
from workbench.ui.tasks import Task, Tasks

_SAVE_MS = 700  # a kill loses less than a second of typing


class Autosave(QObject):
    """Writes the session, unsaved text included, shortly after each change, and restores it at the next launch."""

    def __init__(self, store: Store, tabs: Tabs, tasks: Tasks, arrangement: Callable[[], Arrangement]) -> None:
        super().__init__(tabs)
        self._store, self._tabs, self._tasks, self._arrangement = store, tabs, tasks, arrangement
        self._file = SessionFile()
        self._writing: Task | None = None
        self._written: Session | None = None
        self._saved_settings = store.state.settings
        self._timer = QTimer(self, singleShot=True, interval=_SAVE_MS)
        self._timer.timeout.connect(self._save_in_background)
        tabs.changed.connect(self.schedule)
        tabs.added.connect(lambda buffer: buffer.editor.edited.connect(self.schedule))
        store.watch(lambda s: (s.options, s.overrides, s.added_workloads, s.with_backward), lambda _: self.schedule())

    def watch_settings(self) -> None:
        self._store.watch(lambda state: state.settings, self._save_settings)

    def schedule(self) -> None:
        if not self._timer.isActive():  # restarting it would let steady typing put the write off for ever
            self._timer.start()

    def restore(self) -> Session | None:
        """Open the tabs of every window that has ended, and return the last one's session."""
        sessions, errors = self._file.adopt()
        shown, reopened = None, []
        for session in sessions:
            for index, tab in enumerate(session.tabs):
                try:
                    buffer = self._reopen(tab) if tab.unsaved or session is sessions[-1] else None
                except DocumentError as error:
                    errors.append(f"{tab.name} was not reopened. {error}")
                else:
                    shown = buffer if buffer and index == session.current else shown
                    reopened += [(tab, buffer)] if buffer else []
        for tab in (tab for session in sessions for tab in session.references):
            self._reopen_reference(tab)
        self._regroup(reopened)
        if shown:
            self._tabs.activate(shown)
        if errors:
            self._tabs.notices.post("session", "\n".join(errors))
        workloads = {key: added for session in sessions for key, added in session.workloads.items()}
        return replace(sessions[-1], workloads=workloads) if sessions else None

    def _reopen_reference(self, tab: Tab) -> None:
        """Its unsaved text goes into the file that the Reference panel has open, or else into a tab."""
        buffer = self._tabs.buffer_for(Path(tab.path)) if tab.path else None
        if buffer is None or buffer.unsaved or tab.text is None:
            self._reopen(tab)
            return
        buffer.editor.set_text(tab.text)
        buffer.saved_digest = tab.saved_digest
        buffer.check_disk(force=True)
        self._tabs.publish()

    def _regroup(self, reopened: list[tuple[Tab, Buffer]]) -> None:
        """Split the editor as it was. The tabs have all been opened in the left group."""
        groups = self._tabs.groups
        for tab, buffer in reopened:
            if tab.split:
                groups.split(buffer)
        for tab, buffer in reopened:
            if tab.on_right and not tab.split:
                groups.move_page(buffer, groups.right)
        # A file with two tabs goes first, so that it stays in front only where no other file was.
        for tab, buffer in sorted(reopened, key=lambda pair: not pair[0].split):
            for group in groups.groups:
                if tab.in_sight and (page := group.page_of(buffer)):
                    groups.show_page(page)

    def save_now(self) -> bool:
        """Write the session and wait for it. False if that failed, in which case closing would lose unsaved text."""
        self._timer.stop()
        if self._writing:
            self._writing.wait()
        try:
            self._file.write(self._snapshot())
        except (OSError, ValueError, DocumentError):
            return False
        return True

    def release(self) -> None:
        self._timer.stop()
        self._file.release()

    def _snapshot(self) -> Session:
        state, buffers = self._store.state, self._tabs.buffers
        arrangement = self._arrangement()
        return Session(
            tabs=tuple(_tab_of(buffer, self._tabs.groups) for buffer in buffers),
            references=tuple(_tab_of(each, self._tabs.groups) for each in self._tabs.without_tab if each.unsaved),
            current=buffers.index(self._tabs.current) if self._tabs.current else -1,
            folder=str(state.folder) if state.folder else None,
            geometry=arrangement.geometry,
            layout=arrangement.layout,
            front_pages=arrangement.front_pages,
            # A statistical verdict is weaker, so it is chosen anew each time.
            check=replace(state.options.check, random="same"),
            size=state.options.size,
            with_backward=tuple(sorted(state.with_backward)),
            overrides={key: values for key, values in state.overrides.items() if values},
            workloads={key: added for key, added in state.added_workloads.items() if added},
        )

    def _save_in_background(self) -> None:
        if self._writing:
            self._timer.start()
            return
        session = self._snapshot()
        if session == self._written or self._tasks.closed:
            return

        def done(_: None) -> None:
            self._writing, self._written = None, session
            self._tabs.notices.dismiss("autosave")

        def failed(error: Exception) -> None:
            self._writing = None
            if "autosave" not in self._tabs.notices.bars:
                self._tabs.notices.post("autosave", f"Unsaved text would not survive a crash, so save often. {error}")

        self._writing = self._tasks.call(lambda: self._file.write(session), done, failed)

    def _reopen(self, tab: Tab) -> Buffer | None:
        path = Path(tab.path) if tab.path else None
        try:
            problem = problems.find(tab.problem) if tab.problem else None
        except DocumentError:
            problem = None
        if path and self._tabs.buffer_for(path) in self._tabs.buffers:
            path = None  # two windows had it open: the second text comes back as a copy
            if not tab.unsaved:
                return None
        if tab.text is None:
            if path is None:
                return None
            buffer = self._tabs.add(documents.read_for_editing(path), None, problem)
            buffer.path = path
        else:
            buffer = self._tabs.add(Document(Source(tab.name, tab.text), tab.encoding, tab.newline), path, problem)
            buffer.saved_digest = tab.saved_digest
            buffer.not_on_disk = tab.unsaved
            buffer.is_starter = tab.starter
            buffer.stored_files, buffer.stored_layout = tab.stored_files, tab.stored_layout
            buffer.wrapper_path = Path(tab.wrapper_path) if tab.wrapper_path else None
        buffer.entry, buffer.entry_is_guess = tab.entry, False
        buffer.check_disk(force=True)
        buffer.editor.go_to(tab.line, tab.column)
        self._tabs.publish()
        return buffer

    def _save_settings(self, state: State) -> None:
        if state.settings != self._saved_settings:
            self._saved_settings = state.settings
            try:
                save_settings(state.settings)
            except (OSError, ValueError, DocumentError) as error:
                self._tabs.notices.post("settings", f"The settings were not saved. {error}")


def _tab_of(buffer: Buffer, groups: EditorGroups) -> Tab:
    line, column = buffer.editor.caret_place()
    return Tab(
        name=buffer.name,
        path=str(buffer.path) if buffer.path else None,
        wrapper_path=str(buffer.wrapper_path) if buffer.wrapper_path else None,
        problem=buffer.problem.key if buffer.problem else None,
        text=buffer.editor.text() if buffer.unsaved or buffer.path is None else None,
        unsaved=buffer.unsaved,
        saved_digest=buffer.saved_digest,
        encoding=buffer.encoding,
        newline=buffer.newline,
        line=line,
        column=column,
        starter=buffer.is_starter,
        entry=buffer.entry,
        stored_files=buffer.stored_files,
        stored_layout=buffer.stored_layout,
        on_right=groups.group_of(buffer) is groups.right,
        split=len(buffer.editors) > 1,
        in_sight=any(group.front and buffer_of(group.front) is buffer for group in groups.groups),
    )
