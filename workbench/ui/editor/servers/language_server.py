"""The Language Server Protocol's framing and requests, over a child process's pipes. Nothing here blocks."""

import itertools
import json
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import QObject, QProcess, QTimer, Signal

_HEADER = re.compile(rb"(?:.*\r\n)*?Content-Length: *(\d+)\r\n(?:.+\r\n)*?\r\n")
_SILENCE_LIMIT_MS = 600_000  # generous, since builds may leave it little of the processor


class Reply(NamedTuple):
    result: Any = None
    error: str = ""


class LanguageServer(QObject):
    """One server process. What is sent before it has answered `initialize` waits until it has."""

    notified = Signal(str, object)  # the method and its parameters
    ended = Signal(int)  # the exit code

    def __init__(self, parent: QObject, command: Sequence[str], capabilities: dict[str, Any]) -> None:
        super().__init__(parent)
        self._numbers = itertools.count(1)
        self._asked: dict[int, Callable[[Reply | None], None]] = {}
        self._held: list[dict[str, Any]] | None = None
        self._received = bytearray()
        self._process = QProcess(self)
        self._process.setStandardErrorFile(QProcess.nullDevice())
        self._process.readyReadStandardOutput.connect(self._read)
        self._process.finished.connect(self._finished)
        self._watchdog = QTimer(self, singleShot=True, interval=_SILENCE_LIMIT_MS)
        self._watchdog.timeout.connect(self._process.kill)
        self._process.start(command[0], command[1:])
        self.request("initialize", {"processId": None, "rootUri": None, "capabilities": capabilities}, self._started)
        self._held = []

    @property
    def process_id(self) -> int:
        return self._process.processId()

    def request(self, method: str, parameters: dict[str, Any], on_reply: Callable[[Reply | None], None]) -> int:
        """`on_reply` gets None if the server ends first. The number that is returned is for `cancel`."""
        number = next(self._numbers)
        self._asked[number] = on_reply
        self._send({"id": number, "method": method, "params": parameters})
        if not self._watchdog.isActive():
            self._watchdog.start()
        return number

    def cancel(self, number: int) -> None:
        """The request's `on_reply` will not be called."""
        if self._asked.pop(number, None):
            self.notify("$/cancelRequest", {"id": number})

    def notify(self, method: str, parameters: dict[str, Any]) -> None:
        self._send({"method": method, "params": parameters})

    def close(self) -> None:
        """End the process at once. No reply or signal follows."""
        self._watchdog.stop()
        self._process.blockSignals(True)
        self._process.kill()
        self._process.waitForFinished()

    def _started(self, reply: Reply | None) -> None:
        held, self._held = self._held or [], None
        if reply:
            self.notify("initialized", {})
            for message in held:
                self._send(message)

    def _send(self, message: dict[str, Any]) -> None:
        if self._held is not None:
            self._held.append(message)
            return
        body = json.dumps({"jsonrpc": "2.0", **message}).encode()
        self._process.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))

    def _read(self) -> None:
        self._received += self._process.readAllStandardOutput().data()
        while (header := _HEADER.match(self._received)) and len(self._received) >= header.end() + int(header[1]):
            start, end = header.end(), header.end() + int(header[1])
            body, self._received = self._received[start:end], self._received[end:]
            self._dispatch(json.loads(body))

    def _dispatch(self, message: dict[str, Any]) -> None:
        on_reply = None if "method" in message else self._asked.pop(message["id"], None)
        if self._asked:
            self._watchdog.start()
        else:
            self._watchdog.stop()
        if on_reply:
            on_reply(Reply(message.get("result"), message.get("error", {}).get("message", "")))
        elif "method" in message and "id" in message:
            self._send({"id": message["id"], "result": None})  # this client offers the server nothing
        elif "method" in message:
            self.notified.emit(message["method"], message.get("params"))

    def _finished(self, exit_code: int) -> None:
        self._watchdog.stop()
        unanswered, self._asked = self._asked, {}
        self.ended.emit(exit_code)
        for on_reply in unanswered.values():
            on_reply(None)
