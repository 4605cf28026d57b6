"""Runs the calls' jobs on the engine in the order in which they came, with progress and cancellation."""

import threading
import time
from collections.abc import Awaitable, Callable

import anyio
import anyio.to_thread

from workbench.core.events import Event, Log, Stage
from workbench.core.request import Request
from workbench.core.result import Result
from workbench.engine import Engine

POLL_S = 0.1
HEARTBEAT_S = 2.0  # clients give up on a call that stays silent
KEPT_LOG_CHARACTERS = 20_000
WAITING = "Waiting for an earlier call"

Report = Callable[[float, None, str], Awaitable[None]]  # progress, total, message


class _Call:
    """The progress of one tool call: written by the job's thread, and read by the event loop."""

    def __init__(self) -> None:
        self.cancel = threading.Event()
        self.stage = WAITING
        self.log = ""

    def hear(self, event: Event) -> None:
        if isinstance(event, Stage):
            self.stage = event.text
        elif isinstance(event, Log):
            self.log = (self.log + event.text)[-KEPT_LOG_CHARACTERS:]

    async def report_progress(self, report: Report) -> None:
        """Report until cancelled, and then stop the job. Progress is in seconds, as it must rise and has no total."""
        started = time.monotonic()
        told, told_s = "", 0.0
        try:
            while True:
                await anyio.sleep(POLL_S)
                elapsed_s = time.monotonic() - started
                if self.stage != told or elapsed_s - told_s >= HEARTBEAT_S:
                    told, told_s = self.stage, elapsed_s
                    await report(round(elapsed_s, 2), None, told)
        finally:
            self.cancel.set()


class CallQueue:
    """Lets one call at a time use the engine."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._lock = anyio.Lock()

    async def run(self, request: Request, report: Report) -> tuple[Result, str]:
        """Return the result and the end of the log. When cancelled, it raises only after the worker has gone."""
        call = _Call()
        async with anyio.create_task_group() as group:
            group.start_soon(call.report_progress, report)
            async with self._lock:
                result = await anyio.to_thread.run_sync(self._run, request, call)
            group.cancel_scope.cancel()
        return result, call.log

    def _run(self, request: Request, call: _Call) -> Result:
        result = self._engine.run(request, call.hear, call.cancel)
        # Not before the first job: a client starts its servers whether or not it will use them.
        if not call.cancel.is_set():
            self._engine.warm(request.device)
        return result
