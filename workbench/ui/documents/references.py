"""Holds the file of the user's own problem while the Reference panel edits it."""

import contextlib
from pathlib import Path

from PySide6.QtCore import QObject, QTimer, Signal

from workbench.formats.problems import OpenedProblem
from workbench.source import documents
from workbench.source.documents import DocumentError
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.tabs import Tabs, editable_file
from workbench.ui.model.state import Store


class References(QObject):
    """`current` is the problem's file: its tab if it has one, or else a `Buffer` without a tab.

    It is None for a problem that cannot be edited, such as a shipped one.
    """

    changed = Signal()  # another buffer is current, or it has gained or lost its tab

    def __init__(self, store: Store, tabs: Tabs) -> None:
        super().__init__(tabs)
        self._store, self._tabs = store, tabs
        self.current: Buffer | None = None
        self._has_tab = False
        self._tidier = QTimer(self, singleShot=True, interval=0)  # tabs must not come and go while they are published
        self._tidier.timeout.connect(self._release_unused)
        tabs.changed.connect(self._follow)
        store.watch(lambda state: state.problem, lambda _: self._follow())

    def _follow(self) -> None:
        buffer = self._buffer_of(self._store.state.problem)
        has_tab = buffer in self._tabs.buffers
        if (buffer, has_tab) != (self.current, self._has_tab):
            self.current, self._has_tab = buffer, has_tab
            self.changed.emit()
        if self._tabs.without_tab:
            self._tidier.start()

    def _buffer_of(self, problem: OpenedProblem | None) -> Buffer | None:
        if (path := editable_file(problem)) is None:
            return None
        if buffer := self._tabs.buffer_for(path):
            return buffer if buffer.path else None
        with contextlib.suppress(DocumentError):
            if not (document := documents.read(path)).wrapper:
                return self._tabs.add_without_tab(document, path)
        return None

    def _release_unused(self) -> None:
        """A file that is no tab's problem any more is closed, or gets a tab if it has unsaved changes."""
        tabs = self._tabs
        problems = [self._store.state.problem, *(buffer.problem for buffer in tabs.buffers)]
        in_use: set[Path] = {path.resolve() for problem in problems if (path := editable_file(problem))}
        for buffer in list(tabs.without_tab):
            is_used = buffer.path and buffer.path.resolve() in in_use and tabs.buffer_for(buffer.path) is buffer
            if is_used or buffer is self.current:
                continue
            if buffer.unsaved:
                front = tabs.current
                tabs.activate(buffer)
                tabs.activate(front or buffer)
            else:
                tabs.without_tab.remove(buffer)
                buffer.deleteLater()
