"""Talks to the jedi process. While it is busy, a new question replaces the one that was waiting."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

from PySide6.QtCore import QObject, QProcess, QTimer, Signal

Kind = Literal["complete", "signature", "hover", "references"]
_LIMIT_MS = 120_000


class PythonClient(QObject):
    """Asks `python_server` one question at a time, starting it on first use and ending it if it hangs."""

    unavailable = Signal(str)

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._process = QProcess(self)
        self._process.setStandardErrorFile(QProcess.nullDevice())
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(self._ended)
        self._watchdog = QTimer(self, singleShot=True, interval=_LIMIT_MS)
        self._watchdog.timeout.connect(self._process.kill)
        self._asked: Callable[[Any], None] | None = None
        self._waiting: tuple[dict[str, object], Callable[[Any], None]] | None = None
        self._closed = False

    @property
    def busy(self) -> bool:
        return self._asked is not None

    def ask(self, kind: Kind, text: str, line: int, column: int, on_answer: Callable[[Any], None]) -> None:
        """`line` counts from 1 and `column` from 0."""
        self._waiting = {"kind": kind, "text": text, "line": line, "column": column}, on_answer
        self._send()

    def warm_up(self) -> None:
        """Have jedi read torch now, which takes it seconds, and not at the first `torch.`."""
        self._start("--warm")

    def close(self) -> None:
        self._closed = True
        self._process.kill()
        self._process.waitForFinished()

    def _start(self, *options: str) -> None:
        if self._process.state() == QProcess.ProcessState.NotRunning and not self._closed:
            self._process.start(sys.executable, ["-P", str(Path(__file__).with_name("python_server.py")), *options])

    def _send(self) -> None:
        if self._asked or self._waiting is None or self._closed:
            return
        self._start()
        question, self._asked = self._waiting
        self._waiting = None
        self._process.write(json.dumps(question).encode() + b"\n")
        self._watchdog.start()

    def _read(self) -> None:
        while self._process.canReadLine() and not self._closed:
            reply = json.loads(bytes(self._process.readLine().data()))
            on_answer, self._asked = self._asked, None
            self._watchdog.stop()
            if "missing" in reply:
                self.close()
                self.unavailable.emit(
                    f"Python completion needs the package {reply['missing']}, which is not installed."
                )
            elif on_answer and self._waiting is None:
                on_answer(reply["answer"])
            self._send()

    def _ended(self) -> None:
        self._watchdog.stop()
        self._asked = self._waiting = None
