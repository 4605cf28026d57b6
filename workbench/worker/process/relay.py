"""The far end of ssh. It is a supervisor's runner, and carries the worker's streams and exit code as packets.

ssh alone would not do: it keeps no order between output and errors, ends with 255 for a lost link and for a
segfault alike, and leaves the command running when the link goes silent.
"""

import os
import select
import time
from contextlib import suppress
from typing import NoReturn

from workbench.core.packets import Outbox, PacketKind, read_some, take_packets
from workbench.core.protocol import LOG_LIMIT_BYTES, TAIL_BYTES
from workbench.worker.process import supervisor


class _Prints:
    """Of a flood, only what the runner would show crosses the network: the start, the end and the length."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._room = LOG_LIMIT_BYTES
        self._held_bytes = 0
        self._tail = b""

    def add(self, data: bytes) -> None:
        sent, held = data[: self._room], data[self._room :]
        self._outbox.add(PacketKind.PRINTS, sent)
        self._room -= len(sent)
        self._held_bytes += len(held)
        self._tail = (self._tail + held)[-TAIL_BYTES:]

    def release(self) -> None:
        if skipped := self._held_bytes - len(self._tail):
            self._outbox.add(PacketKind.SKIPPED, b"%d" % skipped)
        self._outbox.add(PacketKind.PRINTS, self._tail)
        self._held_bytes, self._tail = 0, b""

    def begin_job(self) -> None:
        self.release()
        self._room = LOG_LIMIT_BYTES


class _Relay:
    """Starts a supervisor, and moves bytes between its pipes and the packets on ssh's input and output."""

    def __init__(self, preload: bool) -> None:
        jobs, self._jobs = os.pipe()
        self._replies, replies = os.pipe()
        self._printed, printed = os.pipe()
        self._supervisor = os.fork()
        if self._supervisor == 0:
            os.setsid()  # a candidate that signals its own group must not end the relay
            for number, descriptor in enumerate((jobs, replies, printed)):
                os.dup2(descriptor, number)
            for descriptor in (jobs, replies, printed, self._jobs, self._replies, self._printed):
                os.close(descriptor)
            supervisor.supervise(preload)
        for descriptor in (jobs, replies, printed):
            os.close(descriptor)
        for descriptor in (0, 1, self._jobs, self._replies, self._printed):
            os.set_blocking(descriptor, False)
        self._open = {0, self._replies, self._printed}
        self._received, self._unsent = bytearray(), bytearray()
        self._outbox = Outbox()
        self._prints = _Prints(self._outbox)
        self._heard = time.monotonic()
        self._ended = False

    def run(self, beat_s: float, silence_s: float) -> None:
        """Until the exit code is sent, or the runner has been silent for too long."""
        beat_sent = 0.0
        while (self._outbox or not self._ended) and time.monotonic() - self._heard < silence_s:
            writing = [1] * bool(self._outbox) + [self._jobs] * bool(self._unsent)
            about_to_end = not self._ended and self._replies not in self._open
            select.select(self._open, writing, [], 0.005 if about_to_end else beat_s)
            if 0 in self._open:
                self._hear_runner()
            if not self._ended:
                self._hear_worker()
            if not self._ended and time.monotonic() - beat_sent >= beat_s:
                beat_sent = time.monotonic()
                self._outbox.beat()
            self._outbox.flush(1)

    def end(self) -> None:
        if 0 in self._open:
            self._dismiss()
        if not self._ended:
            os.waitpid(self._supervisor, 0)

    def _dismiss(self) -> None:
        self._open.discard(0)
        self._unsent.clear()
        os.close(self._jobs)

    def _hear_runner(self) -> None:
        if (data := read_some(0)) == b"":
            self._dismiss()
            return
        if data:
            self._heard = time.monotonic()
            self._received += data
        for kind, body in take_packets(self._received):
            if kind is PacketKind.JOBS:
                self._prints.begin_job()
                self._unsent += body
        try:
            if self._unsent:
                del self._unsent[: os.write(self._jobs, self._unsent)]
        except BlockingIOError:
            pass
        except BrokenPipeError:
            self._unsent.clear()  # the exit code follows

    def _hear_worker(self) -> None:
        ended, status = os.waitpid(self._supervisor, os.WNOHANG)
        # Replies first: all that was printed before a reply is then sent before it.
        replied, printed = read_some(self._replies), read_some(self._printed)
        self._open -= {source for source, data in ((self._replies, replied), (self._printed, printed)) if data == b""}
        self._prints.add(printed or b"")
        if replied or ended:
            self._prints.release()
        self._outbox.add(PacketKind.REPLIES, replied or b"")
        if ended:
            self._ended = True
            self._open -= {self._replies, self._printed}
            self._outbox.add(PacketKind.EXIT, b"%d" % os.waitstatus_to_exitcode(status))


def main(preload: bool, variables: dict[str, str], beat_s: float, silence_s: float) -> NoReturn:
    """A worker that ends because the link failed gets no exit code, so that nobody takes it for a crash."""
    os.environ.update(variables)
    relay = _Relay(preload)
    with suppress(ConnectionError):
        relay.run(beat_s, silence_s)
    relay.end()
    os._exit(0)
