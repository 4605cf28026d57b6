"""A cuda-gdb process, driven through its machine interface."""

import select
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from workbench.parsers import gdb_mi

ANSWER_LIMIT_S = 30.0


class GdbGone(Exception):
    """The debugger has ended or no longer answers. The text says which, as a sentence."""


class GdbRefused(Exception):
    """The debugger answered a command with an error."""


class Gdb:
    def __init__(self, command: Sequence[str | Path], folder: Path, environment: Mapping[str, str]) -> None:
        self._process = subprocess.Popen(
            [*command, "--interpreter=mi", "--nx", "--quiet"],
            cwd=folder,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
        self._unread = b""
        self._last_words = ""
        self._family: set[psutil.Process] = set()

    @property
    def processes(self) -> set[psutil.Process]:
        """The debugger and what it has started. They are remembered, since its death would hide them."""
        with suppress(psutil.Error):
            if self._process.poll() is None:
                own = psutil.Process(self._process.pid)
                self._family |= {own, *own.children(recursive=True)}
        return self._family

    def ask(self, command: str) -> dict[str, Any]:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the read below reports it
            self._process.stdin.write(f"{command}\n".encode())
        answer = self._await("^", ANSWER_LIMIT_S)
        if answer.name == "error":
            raise GdbRefused(answer.fields.get("msg", ""))
        return answer.fields

    def resume(self, command: str, limit_s: float) -> dict[str, Any]:
        """Give a command that lets the program run, and return what is said of its next stop."""
        self.ask(command)
        stop = self._await("*stopped", limit_s).fields
        _ = self.processes
        return stop

    def close(self) -> None:
        for process in self.processes:
            with suppress(psutil.Error):
                process.kill()
        with self._process:  # closes the pipes and waits
            pass

    def _await(self, wanted: str, limit_s: float) -> gdb_mi.Message:
        assert self._process.stdout
        deadline = time.monotonic() + limit_s
        while True:
            while b"\n" not in self._unread:
                if not select.select([self._process.stdout], [], [], max(0, deadline - time.monotonic()))[0]:
                    raise GdbGone(f"cuda-gdb did not stop or answer within {limit_s:g} s.")
                if not (data := self._process.stdout.read(1 << 16)):
                    raise GdbGone(f"cuda-gdb has ended. {self._last_words}".strip())
                self._unread += data
            line, _, self._unread = self._unread.partition(b"\n")
            message = gdb_mi.parse(line.decode(errors="replace"))
            if (message.kind + message.name).startswith(wanted) and message.kind == wanted[0]:
                return message
            if message.kind == "^" and message.name == "error":  # a command that had seemed to start
                raise GdbRefused(message.fields.get("msg", ""))
            if message.kind in ("", "&") and message.name.strip() not in ("", "(gdb)"):
                self._last_words = message.name.strip()[:300]
