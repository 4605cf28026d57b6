"""Blocking calls on background threads, with their answers delivered on the window's thread."""

import queue
import sys
import threading
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from PySide6.QtCore import QObject, QThread, QTimer, Signal, Slot

from workbench.core.events import Event, OnEvent

T = TypeVar("T")
_DELIVERY_MS = 40  # events arrive in batches, so that a flood of output cannot starve the keyboard


class Task(QThread):
    """One blocking call on its own thread. Setting `cancel` asks it to stop."""

    def __init__(
        self,
        owner: "Tasks",
        work: Callable[[OnEvent, threading.Event], Any],
        on_done: Callable[[Any], None],
        on_events: Callable[[list[Event]], None] | None,
        on_error: Callable[[Exception], None] | None,
    ) -> None:
        super().__init__(owner)
        self.cancel = threading.Event()
        self._owner, self._work = owner, work
        self._on_done, self._on_events, self._on_error = on_done, on_events, on_error
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._value: Any = None
        self._error: Exception | None = None
        self._timer = QTimer(self, interval=_DELIVERY_MS)
        self._timer.timeout.connect(self._deliver)
        if on_events:
            self._timer.start()
        self.finished.connect(self._finish)

    def run(self) -> None:
        try:
            self._value = self._work(self._events.put, self.cancel)
        except Exception as error:
            self._error = error

    @Slot()
    def _deliver(self) -> None:
        batch = [self._events.get() for _ in range(self._events.qsize())]
        if batch and self._on_events and not self._owner.closed:
            self._on_events(batch)

    @Slot()
    def _finish(self) -> None:
        self.wait()
        self._timer.stop()
        self._deliver()
        self._owner.running.discard(self)
        self.deleteLater()
        if self._owner.closed:
            return
        if self._error is None:
            self._on_done(self._value)
        elif self._on_error:
            self._on_error(self._error)
        else:
            self._owner.failed.emit("".join(traceback.format_exception(self._error)))


class Tasks(QObject):
    """Owns every background thread of one window."""

    failed = Signal(str)  # the traceback of an exception in a task that has no `on_error`

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        sys.setswitchinterval(0.0001)  # a key waits this long for a busy thread, each time that it enters Python
        self.running: set[Task] = set()
        self.closed = False

    def stream(
        self,
        work: Callable[[OnEvent, threading.Event], T],
        on_done: Callable[[T], None],
        on_events: Callable[[list[Event]], None] | None = None,
        on_error: Callable[[Exception], None] | None = None,
    ) -> Task:
        """Run `work` on a thread, giving it a way to send events and its cancel flag."""
        task = Task(self, work, on_done, on_events, on_error)
        if not self.closed:
            self.running.add(task)
            task.start()
        return task

    def call(
        self, work: Callable[[], T], on_done: Callable[[T], None], on_error: Callable[[Exception], None] | None = None
    ) -> Task:
        """Run `work` on a thread, for work that sends no events and cannot be cancelled."""
        return self.stream(lambda _on_event, _cancel: work(), on_done, None, on_error)

    def cancel(self) -> None:
        """Ask every task to stop. No answer is delivered from here on."""
        self.closed = True
        for task in self.running:
            task.cancel.set()

    def join(self) -> None:
        for task in self.running:
            task.wait()
