"""Runs Find's searches: here if they are sure to be quick, and otherwise in a process that can be ended."""

import json
import sys
from collections.abc import Callable

from PySide6.QtCore import QObject, QProcess

from workbench.ui.editor import search
from workbench.ui.editor.search import Found, Query

_LIMIT_S = 2.0  # of processor time
_QUICK_CHARACTERS = 500_000


class Searcher(QObject):
    """Answers the find bar's queries without letting a slow regular expression freeze the window."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._process = QProcess(self)
        self._process.setStandardErrorFile(QProcess.nullDevice())
        self._process.finished.connect(self._ended)
        self._asked: tuple[Query, list[Callable[[Found], None]]] | None = None
        self._last: tuple[Query, Found] | None = None

    @property
    def busy(self) -> bool:
        return self._asked is not None

    def ask(self, query: Query, then: Callable[[Found], None]) -> None:
        """A different query takes the place of one that is still running."""
        if self._asked and self._asked[0] == query:
            self._asked[1].append(then)
            return
        self.stop()
        if self._last and self._last[0] == query:
            then(self._last[1])
        elif not query.regex and len(query.text) <= _QUICK_CHARACTERS:
            self._last = query, search.find(query)
            then(self._last[1])
        else:
            self._asked = query, [then]
            self._process.start(sys.executable, ["-I", "-S", search.__file__, str(_LIMIT_S)])
            self._process.write(json.dumps(query).encode())
            self._process.closeWriteChannel()

    def stop(self) -> None:
        if self._asked:
            self._asked = None
            self._process.kill()
            self._process.waitForFinished()

    def _ended(self, code: int, status: QProcess.ExitStatus) -> None:
        if self._asked is None:
            return
        query, waiting = self._asked
        self._asked = None
        if status == QProcess.ExitStatus.NormalExit and code == 0:
            spans, *rest = json.loads(bytes(self._process.readAllStandardOutput().data()))
            found = Found(list(map(tuple, spans)), *rest)
        else:
            found = Found([], [], bad_pattern=f"Too slow: stopped after {_LIMIT_S:g} s")
        self._last = query, found
        for then in waiting:
            then(found)
