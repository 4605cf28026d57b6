"""Owns worker processes: start, deadline, cancel, replace."""

import codecs
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from workbench.core.events import Log
from workbench.core.protocol import Done, Job, Reply, decode_reply, frame, take_frame

LOG_LIMIT_BYTES = 256 * 1024  # of one job's own output; a flood must not drown the window
TAIL_BYTES = 32 * 1024
POLL_S = 0.02
GRACE_S = 10.0


class Interrupted(Exception):
    """The worker is gone, and the job with it."""

    def __init__(self, reason: Literal["cancelled", "timeout", "died"], exit_code: int = 0, output: str = "") -> None:
        super().__init__(reason)
        self.reason = reason
        self.exit_code = exit_code
        self.output = output


class _Output:
    """What one job prints: passed on up to a limit, with the end kept for a post-mortem."""

    def __init__(self, on_reply: Callable[[Reply], None]) -> None:
        self._on_reply = on_reply
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._total = 0
        self.tail = b""

    def add(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        room = LOG_LIMIT_BYTES - self._total
        self._total += len(data)
        if room > 0 and data:
            self._on_reply(Log(self._decoder.decode(data[:room])))

    def finish(self) -> None:
        if (unseen := self._total - LOG_LIMIT_BYTES) > 0:
            end = self.tail[-min(unseen, 2048) :].decode(errors="replace")
            self._on_reply(Log(f"\n[{unseen:,} more bytes of output. They end with:]\n{end}"))


class Worker:
    """One process. Closing its input is the order to end: it takes all its descendants along."""

    def __init__(self, preload: bool) -> None:
        # -P keeps the working directory off the path, where a user's torch.py or random.py would shadow the real one.
        start = "import sys; sys.path.append(sys.argv[1]); from workbench.worker.supervisor import main; main()"
        command = [sys.executable, "-P", "-u", "-c", start, str(Path(__file__).resolve().parent.parent)]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [*command, *(["--preload"] if preload else [])],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._jobs, self._replies, self._prints = self._process.stdin, self._process.stdout, self._process.stderr
        for stream in (self._jobs, self._replies, self._prints):
            os.set_blocking(stream.fileno(), False)
        self.retired = False

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, job: Job, on_reply: Callable[[Reply], None], stop: Callable[[], bool], limit_s: float) -> Done:
        output = _Output(on_reply)
        try:
            return self._converse(job, on_reply, output, stop, time.monotonic() + limit_s)
        except Interrupted as interruption:
            last_words = self.end()
            if interruption.reason == "died":
                output.add(last_words)
            text = (output.tail if interruption.reason == "died" else last_words).decode(errors="replace")
            raise Interrupted(interruption.reason, self._process.returncode, text) from None
        except BaseException:
            self.end()
            raise
        finally:
            output.finish()

    def _converse(
        self, job: Job, on_reply: Callable[[Reply], None], output: _Output, stop: Callable[[], bool], deadline: float
    ) -> Done:
        unsent = memoryview(frame(job))
        received = bytearray()
        poller = select.poll()
        poller.register(self._jobs, select.POLLOUT)
        poller.register(self._replies, select.POLLIN)
        poller.register(self._prints, select.POLLIN)
        while True:
            if stop():
                raise Interrupted("cancelled")
            if time.monotonic() > deadline:
                raise Interrupted("timeout")
            poller.poll(POLL_S * 1000)
            try:
                if unsent:
                    unsent = unsent[self._jobs.write(unsent) or 0 :]
                    if not unsent:
                        poller.unregister(self._jobs)
                # Replies first: all that was printed before a reply is then read before the reply is handled.
                data = self._replies.read(1 << 20)
                output.add(self._prints.read(1 << 20) or b"")
                if data == b"":
                    raise Interrupted("died")
                received += data or b""
                while (body := take_frame(received)) is not None:
                    reply: Reply = decode_reply(body)
                    if isinstance(reply, Done):
                        self.retired |= reply.retire
                        return reply
                    on_reply(reply)
            except (BrokenPipeError, msgspec.DecodeError):
                raise Interrupted("died") from None

    def dismiss(self) -> None:
        """Give the order to end, without waiting."""
        with suppress(OSError):
            self._jobs.close()

    def end(self) -> bytes:
        """Wait until the process and its descendants are gone, and return what they printed last."""
        self.dismiss()
        last_words = b""
        deadline = time.monotonic() + GRACE_S
        while not self._prints.closed:
            ended = not self.alive
            data = self._prints.read(1 << 20)
            last_words = (last_words + (data or b""))[-TAIL_BYTES:]
            if ended or time.monotonic() > deadline:
                break
            if not data:
                time.sleep(0.005)
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._prints.close()
        return last_words


class Runner:
    """Runs one job at a time on a worker, which it replaces when that dies or retires."""

    def __init__(self, parent: "Runner | None" = None) -> None:
        """Closing `parent` also stops this runner's job."""
        self._parent = parent
        self._busy = threading.Lock()
        self._closed = False
        self._keep_warm = False
        self._worker: Worker | None = None
        self._spare: Worker | None = None

    def warm(self) -> None:
        """From now on keep a worker and a spare with torch loaded, so that neither a job nor a crash waits for it."""
        self._keep_warm = True
        if self._busy.acquire(blocking=False):
            try:
                self._restock()
            finally:
                self._busy.release()

    def ask(self, job: Job, on_reply: Callable[[Reply], None], cancel: threading.Event | None, limit_s: float) -> Done:
        """Raises `Interrupted`."""

        def stop() -> bool:
            closed = self._closed or (self._parent is not None and self._parent._closed)
            return closed or (cancel is not None and cancel.is_set())

        while not self._busy.acquire(timeout=POLL_S):
            if stop():
                raise Interrupted("cancelled")
        try:
            if stop():
                raise Interrupted("cancelled")
            return self._fit_worker().exchange(job, on_reply, stop, limit_s)
        finally:
            self._restock()
            self._busy.release()

    def ask_current(self, job: Job, limit_s: float) -> Done | None:
        """Ask the worker that ran the last job, retired or not. None if it is gone or stays busy."""
        if not self._busy.acquire(timeout=0.5):
            return None
        try:
            if self._worker is None or not self._worker.alive:
                return None
            return self._worker.exchange(job, lambda reply: None, lambda: self._closed, limit_s)
        except Interrupted:
            return None
        finally:
            self._busy.release()

    def close(self) -> None:
        self._closed = True
        with self._busy:
            workers = [worker for worker in (self._worker, self._spare) if worker]
            for worker in workers:
                worker.dismiss()
            for worker in workers:
                worker.end()
            self._worker = self._spare = None

    def _fit_worker(self) -> Worker:
        while self._worker is None or self._worker.retired or not self._worker.alive:
            if self._worker:
                self._worker.end()
            if self._spare is None:
                self._worker = Worker(preload=self._keep_warm)
                break
            self._worker, self._spare = self._spare, None
        return self._worker

    def _restock(self) -> None:
        """Called between jobs, so that a starting spare does not take the processor from the job."""
        if self._closed or not self._keep_warm:
            return
        if self._worker is None or not self._worker.alive:
            self._fit_worker()
        if self._spare is None:
            self._spare = Worker(preload=True)
