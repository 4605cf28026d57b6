"""A worker's supervisor on this machine, and the three pipes to it."""

import os
import select
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from workbench.core.packets import Packet, PacketKind
from workbench.core.protocol import ENDING_LIMIT_S, TAIL_BYTES


class Pipes:
    """The connection to one worker on this machine."""

    fault = None  # pipes do not fail as a network does

    def __init__(self, preload: bool, variables: Mapping[str, str]) -> None:
        # -P keeps the working directory off the path, where a user's torch.py or random.py would shadow the real one.
        start = "import sys; sys.path.append(sys.argv[1]); from workbench.worker.process.supervisor import main; main()"
        command = [sys.executable, "-P", "-u", "-c", start, str(Path(__file__).resolve().parents[2])]
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            [*command, *(["--preload"] if preload else [])],
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            bufsize=0,
            start_new_session=True,
            env={**os.environ, **variables},
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._jobs, self._replies, self._prints = self._process.stdin, self._process.stdout, self._process.stderr
        for stream in (self._jobs, self._replies, self._prints):
            os.set_blocking(stream.fileno(), False)
        self._unsent = memoryview(b"")

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    @property
    def exit_code(self) -> int:
        return self._process.returncode

    def send(self, data: bytes) -> None:
        """Queue the data. The calls of `receive` that follow write it."""
        self._unsent = memoryview(data)

    def receive(self, wait_s: float) -> list[Packet]:
        poller = select.poll()
        poller.register(self._replies, select.POLLIN)
        poller.register(self._prints, select.POLLIN)
        if self._unsent:
            poller.register(self._jobs, select.POLLOUT)
        poller.poll(wait_s * 1000)
        try:
            if self._unsent:
                self._unsent = self._unsent[self._jobs.write(self._unsent) or 0 :]
        except BrokenPipeError:
            return [(PacketKind.EXIT, b"")]
        # Replies first: all that was printed before a reply is then read before the reply is handled.
        replied = self._replies.read(1 << 20)
        printed = self._prints.read(1 << 20)
        return [
            (PacketKind.PRINTS, printed or b""),
            (PacketKind.EXIT if replied == b"" else PacketKind.REPLIES, replied or b""),
        ]

    def dismiss(self) -> None:
        """Give the order to end, without waiting."""
        with suppress(OSError):
            self._jobs.close()

    def end(self) -> bytes:
        """Wait until the process and its descendants are gone, and return what they printed last."""
        self.dismiss()
        final_output = b""
        deadline = time.monotonic() + ENDING_LIMIT_S
        while not self._prints.closed:
            ended = not self.alive
            data = self._prints.read(1 << 20)
            final_output = (final_output + (data or b""))[-TAIL_BYTES:]
            if ended or time.monotonic() > deadline:
                break
            if not data:
                time.sleep(0.005)
        self._process.kill()
        self._process.wait()
        self._replies.close()
        self._prints.close()
        return final_output
