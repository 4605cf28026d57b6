"""Asks clangd about the C++ in the tabs. It starts at the first question, and its diagnostics are never shown."""

import hashlib
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from PySide6.QtCore import QObject, QUrl

from workbench.ui.editor.code_editor import CodeEditor
from workbench.ui.editor.servers.cxx_unit import Place, Project, Unit, assemble
from workbench.ui.editor.servers.language_server import LanguageServer, Reply
from workbench.ui.tasks import Tasks

_NOT_INSTALLED = 127  # the exit code of workbench.compiler.clangd
_MOST_STARTS = 3
_MOST_DOCUMENTS = 2  # one with torch's headers takes hundreds of megabytes
_CAPABILITIES = {
    "textDocument": {
        "hover": {"contentFormat": ["markdown"]},
        "signatureHelp": {"signatureInformation": {"parameterInformation": {"labelOffsetSupport": True}}},
    }
}


class Answer(NamedTuple):
    """clangd's reply, with the document that its positions refer to."""

    result: Any
    error: str
    unit: Unit
    uri: str

    def place(self, uri: str, position: dict[str, int]) -> Place | None:
        if Path(QUrl(uri).toLocalFile()) == Path(QUrl(self.uri).toLocalFile()):
            return self.unit.place(position["line"], position["character"])
        return Place(Path(QUrl(uri).toLocalFile()), position["line"], position["character"])


@dataclass
class _Document:
    text: str
    version: int = 1
    parsed: bool = False  # its headers have been read, so answers are quick


class ClangdClient(QObject):
    """The window's one clangd. Whenever it cannot answer, the asker gets None and falls back on what the text shows."""

    def __init__(self, parent: QObject, tasks: Tasks, project_of: Callable[[CodeEditor], Project]) -> None:
        super().__init__(parent)
        self._tasks, self._project_of = tasks, project_of
        self.server: LanguageServer | None = None
        self._enabled = True
        self._starts = 0
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._documents: dict[str, _Document] = {}  # by URI, the most recently used last
        self._newest: dict[str, object] = {}  # by method: only the newest question is answered
        self._sent: dict[str, int] = {}  # by method

    @property
    def available(self) -> bool:
        """Whether it is worth asking. Only the first question finds out that clangd is not installed."""
        return self._enabled and (self.server is not None or self._starts < _MOST_STARTS)

    @property
    def ready(self) -> bool:
        """Whether the headers of the last question's document have been read."""
        return bool(self._documents) and next(reversed(self._documents.values())).parsed

    def set_enabled(self, enabled: bool) -> None:
        self._enabled, self._starts = enabled, 0
        if not enabled:
            self._stop()

    def close(self) -> None:
        self.set_enabled(False)

    def ask(
        self,
        method: str,
        editor: CodeEditor,
        position: int,
        on_answer: Callable[[Answer | None], None],
        wait: bool = False,
        **parameters: Any,
    ) -> None:
        """Ask `textDocument/<method>` about a position. A newer question of the same method takes its place.

        While clangd reads a document's headers, which takes seconds, the answer is None unless the asker will `wait`.
        """
        if not self.available:
            on_answer(None)
            return
        project, line = self._project_of(editor), editor.line_at(position)
        place = Place(project.asked.key, line, len(editor.text_between(editor.line_span(line)[0], position)))
        self._newest[method] = question = object()
        if self.server and method in self._sent:
            self.server.cancel(self._sent.pop(method))

        def send(unit: Unit) -> None:
            if self._newest[method] is not question:
                return
            if not self.available:
                on_answer(None)
                return
            server, uri = self._synchronise(unit)
            if not (wait or self.ready):
                on_answer(None)
                return

            def replied(reply: Reply | None) -> None:
                on_answer(Answer(reply.result, reply.error, unit, uri) if reply else None)

            at = dict(zip(("line", "character"), unit.position(place), strict=True))
            asked = {"textDocument": {"uri": uri}, "position": at, **parameters}
            self._sent[method] = server.request(f"textDocument/{method}", asked, replied)

        self._tasks.call(lambda: assemble(project), send)

    def _synchronise(self, unit: Unit) -> tuple[LanguageServer, str]:
        """Give clangd the unit's text, in the document that has the same includes."""
        if self.server is None or self._folder is None:
            self._starts += 1
            self._folder = tempfile.TemporaryDirectory(prefix="kernel-workbench-clangd-", ignore_cleanup_errors=True)
            command = [sys.executable, "-P", "-m", "workbench.compiler.clangd", self._folder.name]
            self.server = LanguageServer(self, command, _CAPABILITIES)
            self.server.notified.connect(self._notified)
            self.server.ended.connect(self._ended)
        name = hashlib.sha256(unit.includes.encode("utf-8", "replace")).hexdigest()[:16]
        uri = (Path(self._folder.name).resolve() / f"{name}.cu").as_uri()
        document = self._documents.pop(uri, None)
        if document is None:
            if len(self._documents) == _MOST_DOCUMENTS:
                del self._documents[oldest := next(iter(self._documents))]
                self.server.notify("textDocument/didClose", {"textDocument": {"uri": oldest}})
            document = _Document(unit.text)
            opened = {"uri": uri, "languageId": "cuda-cpp", "version": document.version, "text": unit.text}
            self.server.notify("textDocument/didOpen", {"textDocument": opened})
        elif document.text != unit.text:
            document.text, document.version = unit.text, document.version + 1
            change: dict[str, Any] = {
                "textDocument": {"uri": uri, "version": document.version},
                "contentChanges": [{"text": unit.text}],
            }
            # Never True: clangd would then parse each text that was typed while it read the headers, one by one.
            if document.parsed:
                change["wantDiagnostics"] = False
            self.server.notify("textDocument/didChange", change)
        self._documents[uri] = document
        return self.server, uri

    def _notified(self, method: str, parameters: Any) -> None:
        """The first diagnostics for a document show that it has been parsed. What they say is not used."""
        if method == "textDocument/publishDiagnostics" and "version" in parameters:
            name = parameters["uri"].rpartition("/")[2]
            for uri, document in self._documents.items():
                document.parsed |= uri.endswith(name)

    def _ended(self, exit_code: int) -> None:
        if exit_code == _NOT_INSTALLED:
            self._starts = _MOST_STARTS
        self._stop()

    def _stop(self) -> None:
        if self.server:
            self.server.close()
            self.server.deleteLater()
        if self._folder:
            self._folder.cleanup()
        self.server = self._folder = None
        self._documents.clear()
        self._sent.clear()
