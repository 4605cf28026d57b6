"""Runs compilers: in the C locale, with their temporary files in the cache, and stoppable together."""

import contextlib
import os
import re
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from workbench.compiler.base.errors import DiskFull, ToolMissing

_DISK_FULL = "No space left on device|Disk quota exceeded|File size limit exceeded|File too large"
_OUT_OF_MEMORY = (
    "Killed signal terminated program|died due to signal 9|virtual memory exhausted|out of memory allocating"
)


class ToolResult(NamedTuple):
    """How a tool ended, and all that it printed."""

    ok: bool
    log: str


def _raise_machine_fault(log: str) -> None:
    # Indented lines quote the user's source, which may say anything.
    if re.search(rf"^\S.*(?:{_DISK_FULL})", log, re.MULTILINE):
        raise DiskFull
    if re.search(rf"^\S.*(?:{_OUT_OF_MEMORY})", log, re.MULTILINE):
        raise ToolMissing("The compiler ran out of memory. Close other programs and try again.")


def _kill_tree(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(process.pid)
        parent.suspend()
        for member in (*parent.children(recursive=True), parent):
            with contextlib.suppress(psutil.Error):
                member.kill()


class ToolRunner:
    """Runs the compilers of one build, from any thread, and can kill them all at once."""

    def __init__(self) -> None:
        self.stopped = threading.Event()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._subsets: list[ToolRunner] = []
        self._guard = threading.Lock()

    def subset(self) -> "ToolRunner":
        """A runner that can be closed alone, and is closed with this one."""
        subset = ToolRunner()
        with self._guard:
            if self.stopped.is_set():
                subset.close()
            self._subsets.append(subset)
        return subset

    def run(
        self,
        command: Sequence[str | Path],
        folder: Path,
        on_line: Callable[[str], None] | None = None,
        environment: Mapping[str, str] | None = None,
    ) -> ToolResult:
        """Raises InterruptedError once stopped, and ToolMissing when the machine, not the source, is at fault."""
        with self._guard:
            if self.stopped.is_set():
                raise InterruptedError
            try:
                process = subprocess.Popen(
                    command,
                    cwd=folder,
                    env={**os.environ, "LC_ALL": "C", "TMPDIR": ".", **(environment or {})},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                )
            except (FileNotFoundError, PermissionError) as error:
                raise ToolMissing(f"{command[0]} could not be started: {error.strerror}.") from error
            self._running.add(process)
        lines = []
        with process:
            try:
                for line in process.stdout or ():
                    lines.append(line.decode(errors="replace"))
                    if on_line:
                        on_line(lines[-1])
            except BaseException:
                _kill_tree(process)
                raise
            finally:
                with self._guard:
                    self._running.discard(process)
        if self.stopped.is_set():
            raise InterruptedError
        result = ToolResult(process.returncode == 0, "".join(lines))
        if not result.ok:
            _raise_machine_fault(result.log)
        return result

    def close(self) -> None:
        """Kill what runs, and start no more."""
        with self._guard:
            self.stopped.set()
            for process in self._running:
                _kill_tree(process)
            for subset in self._subsets:
                subset.close()
