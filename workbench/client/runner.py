"""Owns worker processes, here or on a host: start, deadline, cancel, replace."""

import codecs
import threading
import time
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Literal

import msgspec

from workbench.client.pipes import Pipes
from workbench.core.events import Log
from workbench.core.host import Host, HostFault
from workbench.core.packets import PacketKind
from workbench.core.protocol import (
    LOG_LIMIT_BYTES,
    TAIL_BYTES,
    WARM_DEVICE_VARIABLE,
    Done,
    Job,
    PostMortem,
    Reply,
    decode_reply,
    frame,
    take_frame,
    take_post_mortem,
)

if TYPE_CHECKING:
    from workbench.client.ssh.link import Link

POLL_S = 0.02


class Interrupted(Exception):
    """The worker ended before its job did. With a `fault`, the cause is that its host is out of reach."""

    def __init__(
        self,
        reason: Literal["cancelled", "timeout", "died"],
        exit_code: int = 0,
        output: str = "",
        fault: HostFault | None = None,
        post_mortem: PostMortem | None = None,
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.exit_code = exit_code
        self.output = output
        self.fault = fault
        self.post_mortem = post_mortem


class _Output:
    """What one job prints: passed on up to a limit, with the end kept for a post-mortem."""

    def __init__(self, on_reply: Callable[[Reply], None]) -> None:
        self._on_reply = on_reply
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._total = 0
        self.tail = b""
        self.post_mortem: PostMortem | None = None

    def add(self, data: bytes) -> None:
        found, data = take_post_mortem(data)
        self.post_mortem = found or self.post_mortem
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        room = LOG_LIMIT_BYTES - self._total
        self._total += len(data)
        if room > 0 and data:
            self._on_reply(Log(self._decoder.decode(data[:room])))

    def skip(self, count: int) -> None:
        self._total += count

    def finish(self) -> None:
        if (unseen := self._total - LOG_LIMIT_BYTES) > 0:
            end = self.tail[-min(unseen, 2048) :].decode(errors="replace")
            self._on_reply(Log(f"\n[{unseen:,} more bytes of output. They end with:]\n{end}"))


def _open_line(host: Host | None, preload: bool, variables: Mapping[str, str]) -> "Link | Pipes":
    if host is None:
        return Pipes(preload, variables)
    from workbench.client.ssh.link import Link  # here, since it would add a twentieth of a second to every launch

    return Link(host, preload, variables)


class Worker:
    """One process. Closing its input is the order to end: it takes all its descendants along."""

    def __init__(self, preload: bool, host: Host | None = None, variables: Mapping[str, str] | None = None) -> None:
        self._line = _open_line(host, preload, variables or {})
        self.retired = False
        self.warmed_on = (variables or {}).get(WARM_DEVICE_VARIABLE, "cpu")

    @property
    def alive(self) -> bool:
        return self._line.alive

    @property
    def fault(self) -> HostFault | None:
        return self._line.fault

    def exchange(self, job: Job, on_reply: Callable[[Reply], None], stop: Callable[[], bool], limit_s: float) -> Done:
        output = _Output(on_reply)
        try:
            return self._send_and_wait(job, on_reply, output, stop, time.monotonic() + limit_s)
        except Interrupted as interruption:
            final_output = self.end()
            if interruption.reason == "died":
                output.add(final_output)
            found, final_output = take_post_mortem(final_output)
            text = (output.tail if interruption.reason == "died" else final_output).decode(errors="replace")
            fault = None if interruption.reason == "cancelled" else self.fault
            raise Interrupted(
                interruption.reason, self._line.exit_code, text, fault, found or output.post_mortem
            ) from None
        except BaseException:
            self.end()
            raise
        finally:
            output.finish()

    def _send_and_wait(
        self, job: Job, on_reply: Callable[[Reply], None], output: _Output, stop: Callable[[], bool], deadline: float
    ) -> Done:
        self._line.send(frame(job))
        received = bytearray()
        while True:
            if stop():
                raise Interrupted("cancelled")
            if time.monotonic() > deadline:
                raise Interrupted("timeout")
            for kind, data in self._line.receive(POLL_S):
                match kind:
                    case PacketKind.PRINTS:
                        output.add(data)
                    case PacketKind.SKIPPED:
                        output.skip(int(data))
                    case PacketKind.REPLIES:
                        received += data
                    case PacketKind.EXIT:
                        raise Interrupted("died")
            while (body := take_frame(received)) is not None:
                try:
                    reply: Reply = decode_reply(body)
                except msgspec.DecodeError:
                    raise Interrupted("died") from None
                if isinstance(reply, Done):
                    self.retired |= reply.retire
                    return reply
                on_reply(reply)

    def dismiss(self) -> None:
        """Give the order to end, without waiting."""
        self._line.dismiss()

    def end(self) -> bytes:
        """Wait until the process and its descendants are gone, and return what they printed last."""
        return self._line.end()


class Runner:
    """Runs one job at a time on a worker, which it replaces when that dies or retires."""

    def __init__(
        self, parent: "Runner | None" = None, host: Host | None = None, variables: Mapping[str, str] | None = None
    ) -> None:
        """Closing `parent` also stops this runner's job. `variables` are added to the workers' environment."""
        self.host = host
        self._variables = dict(variables or {})
        self._parent = parent
        self._busy = threading.Lock()
        self._closed = False
        self._keep_warm = False
        self._worker: Worker | None = None
        self._spare: Worker | None = None

    def helper(self, variables: Mapping[str, str] | None = None) -> "Runner":
        """Another runner with the same kind of worker, whose job stops when this one closes."""
        return Runner(self, self.host, self._variables | dict(variables or {}))

    def warm(self, device: str = "auto") -> None:
        """From now on keep a worker and a spare with torch loaded, so that neither a job nor a crash waits for it."""
        self._keep_warm = True
        self._variables[WARM_DEVICE_VARIABLE] = "cuda:0" if device in ("auto", "cuda") else device
        if self._busy.acquire(blocking=False):
            try:
                self._start_spares()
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
            while (done := self._usable_worker().exchange(job, on_reply, stop, limit_s)).declined:
                pass  # that worker has retired, and a new one has loaded nothing that could be out of date
            return done
        finally:
            try:
                if self._worker and self._worker.fault:
                    # The spare's link is no better, and hosts lock out those who keep failing to log in.
                    self._end_workers()
                else:
                    self._start_spares()
            finally:
                self._busy.release()

    def ask_current(self, job: Job, limit_s: float) -> Done | None:
        """Ask the worker that ran the last job, retired or not. None if it is gone or stays busy.

        Raises `Interrupted` if the link to it has dropped.
        """
        if not self._busy.acquire(timeout=0.5):
            return None
        try:
            if self._worker and self._worker.fault:
                raise Interrupted("died", fault=self._worker.fault)
            if self._worker is None or not self._worker.alive:
                return None
            return self._worker.exchange(job, lambda reply: None, lambda: self._closed, limit_s)
        except Interrupted as end:
            if end.fault:
                self._end_workers()
                raise
            return None
        finally:
            self._busy.release()

    def close(self) -> None:
        self._closed = True
        with self._busy:
            self._end_workers()

    def _end_workers(self) -> None:
        workers = [worker for worker in (self._worker, self._spare) if worker]
        for worker in workers:
            worker.dismiss()
        for worker in workers:
            worker.end()
        self._worker = self._spare = None

    def _usable_worker(self) -> Worker:
        while self._worker is None or self._worker.retired or not self._worker.alive:
            if self._worker:
                self._worker.end()
            if self._spare is None:
                self._worker = Worker(self._keep_warm, self.host, self._variables)
                break
            self._worker, self._spare = self._spare, None
        return self._worker

    def _start_spares(self) -> None:
        """Called between jobs, so that a starting spare does not take the processor from the job."""
        if self._closed or not self._keep_warm:
            return
        if self._spare and self._holds_another_gpu(self._spare):
            self._spare.end()
            self._spare = None
        if self._worker and self._holds_another_gpu(self._worker):
            self._worker.retired = True  # it still serves its heatmap, until the next job
        if self._worker is None or not self._worker.alive:
            self._usable_worker()
        if self._spare is None:
            self._spare = Worker(True, self.host, self._variables)

    def _holds_another_gpu(self, worker: Worker) -> bool:
        """A CUDA context takes hundreds of megabytes, and only the end of its process frees them."""
        wanted = self._variables.get(WARM_DEVICE_VARIABLE, "cpu")
        return "cpu" not in (wanted, worker.warmed_on) and wanted != worker.warmed_on
