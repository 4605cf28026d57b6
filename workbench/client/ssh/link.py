"""The near end of ssh. To the runner it is what `Pipes` is for a worker on this machine."""

import os
import queue
import select
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Mapping
from contextlib import suppress

from workbench.client.ssh import command, handshake
from workbench.core.host import Host, HostFault
from workbench.core.packets import Outbox, Packet, PacketKind, read_some, take_packets
from workbench.core.protocol import ENDING_LIMIT_S, TAIL_BYTES

CONNECT_LIMIT_S = 30.0
BEAT_S = 1.0
SILENCE_S = 30.0  # after which each end takes the other for gone
PARTING_SILENCE_S = 3.0  # the same, once we only wait for last words: Cancel must not wait out a dead link


class Link:
    """The connection to one worker on a host.

    A thread of its own keeps the heartbeat going between jobs. Only that thread touches the ssh process and its pipes.
    """

    def __init__(self, host: Host, preload: bool, variables: Mapping[str, str]) -> None:
        self._host = host
        self._script = handshake.script(host, preload, dict(variables), BEAT_S, SILENCE_S)
        self._arrived: queue.SimpleQueue[Packet] = queue.SimpleQueue()
        self._jobs: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()  # interrupts the thread's poll
        self._dismissed: float | None = None
        self._ssh_errors = b""  # the end of ssh's own messages
        self.alive = True
        self.exit_code = 0
        self.fault: HostFault | None = None
        self._thread = threading.Thread(target=self._run, name=f"ssh {host.label}", daemon=True)
        self._thread.start()

    def send(self, data: bytes) -> None:
        self._jobs.put(data)
        self._wake()

    def receive(self, wait_s: float) -> list[Packet]:
        try:
            return [self._arrived.get(timeout=wait_s)]
        except queue.Empty:
            return [] if self.alive or not self._arrived.empty() else [(PacketKind.EXIT, b"")]

    def dismiss(self) -> None:
        if self._dismissed is None:
            self._dismissed = time.monotonic()
            self._wake()

    def end(self) -> bytes:
        self.dismiss()
        self._thread.join()
        self._wakeup_reader.close()
        self._wakeup_writer.close()
        rest = [self._arrived.get() for _ in range(self._arrived.qsize())]
        return b"".join(data for kind, data in rest if kind is PacketKind.PRINTS)[-TAIL_BYTES:]

    def _wake(self) -> None:
        with suppress(OSError):
            self._wakeup_writer.send(b".", socket.MSG_DONTWAIT)

    def _run(self) -> None:
        try:
            process = command.start(self._host)
        except OSError as error:
            self.fault, self.alive = command.not_started(error), False
            return
        with process:
            assert process.stdin and process.stdout and process.stderr
            self._process, self._input = process, process.stdin
            self._output, self._errors = process.stdout.fileno(), process.stderr.fileno()
            self._open = {self._output, self._errors}
            self._received = bytearray()
            for descriptor in (self._input.fileno(), *self._open):
                os.set_blocking(descriptor, False)
            try:
                self.fault = self._connect() or self._forward_packets()
            except Exception as error:  # whatever went wrong, it was not the candidate
                self.fault = command.dropped(self._host, repr(error))
            finally:
                self.alive = False
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)  # with any ProxyCommand

    def _connect(self) -> HostFault | None:
        started = time.monotonic()
        with suppress(BrokenPipeError):  # an empty pipe has room for it
            self._input.write(self._script)
        while True:
            ended = self._listen(0.05)
            if (found := handshake.take_handshake(self._received)) is not None:
                return handshake.install_fault(self._host, found)
            del self._received[:-TAIL_BYTES]
            if ended:
                said = self._ssh_errors or self._received
                return command.explain(self._host, self._process.returncode, said.decode(errors="replace"))
            if self._dismissed is not None or time.monotonic() - started > CONNECT_LIMIT_S:
                return command.unanswered(self._host, time.monotonic() - started)

    def _forward_packets(self) -> HostFault | None:
        outbox, self._ssh_errors = Outbox(), b""
        heard = beat_sent = time.monotonic()
        ended = False
        while True:
            now = time.monotonic()
            for kind, data in take_packets(self._received):
                heard = now
                if kind is PacketKind.EXIT:
                    self._record_exit(int(data))
                    return None
                if kind is not PacketKind.BEAT:
                    self._arrived.put((kind, data))
            if ended:
                return command.dropped(self._host, self._ssh_errors.decode(errors="replace"))
            if now - heard > (SILENCE_S if self._dismissed is None else PARTING_SILENCE_S):
                return command.dropped(self._host, "", now - heard)
            if self._dismissed is not None:
                self._input.close()
                if now - self._dismissed > ENDING_LIMIT_S:
                    return None
            else:
                while not self._jobs.empty():
                    outbox.add(PacketKind.JOBS, self._jobs.get())
                if now - beat_sent >= BEAT_S:
                    beat_sent = now
                    outbox.beat()
                try:
                    outbox.flush(self._input.fileno())
                except BrokenPipeError:
                    outbox = Outbox()  # ssh is ending, and will say why
            ended = self._listen(BEAT_S / 2, writing=bool(outbox) and not self._input.closed)

    def _record_exit(self, exit_code: int) -> None:
        self.exit_code, self.alive = exit_code, False
        self._input.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1.0)

    def _listen(self, wait_s: float, writing: bool = False) -> bool:
        """Wait for something to do, and take what has come. True once ssh has ended and nothing more will."""
        poller = select.poll()
        for descriptor in (*self._open, self._wakeup_reader.fileno()):
            poller.register(descriptor, select.POLLIN)
        if writing:
            poller.register(self._input, select.POLLOUT)
        # Only the exit code tells that ssh has ended: a shared connection's master may hold its pipes open.
        ended = self._process.poll() is not None
        poller.poll(0 if ended else 1000 * (wait_s if self._output in self._open else 0.01))
        with suppress(BlockingIOError):
            self._wakeup_reader.recv(4096, socket.MSG_DONTWAIT)
        output, errors = read_some(self._output), read_some(self._errors)
        self._open -= {source for source, data in ((self._output, output), (self._errors, errors)) if data == b""}
        self._received += output or b""
        self._ssh_errors = (self._ssh_errors + (errors or b""))[-TAIL_BYTES:]
        return ended
