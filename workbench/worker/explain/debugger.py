"""Follows one GPU thread under cuda-gdb: where it stands, its variables, and the moves that take it on."""

import os
import shlex
import shutil
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from workbench.core.debugging import Breakpoint, DebugCommand, DebugState, Variable
from workbench.parsers.gdb_mi import quoted
from workbench.worker.explain import debuggee
from workbench.worker.explain.gdb import Gdb, GdbGone, GdbRefused
from workbench.worker.explain.ptx_probes import Place
from workbench.worker.explain.source_lines import SourceLines

START_LIMIT_S = 180.0
MOVE_LIMIT_S = 60.0
VALUE_LIMIT = 200  # characters
_OUTPUT_FILE = "output"
_START = "import sys; sys.path.append(sys.argv[1]); from workbench.worker.explain.debuggee import main; main()"
_SETTINGS = (
    "confirm off",
    "print elements 16",
    "print thread-events off",
    "auto-load off",
    "breakpoint pending off",
    "auto-solib-add off",  # reading the symbols of torch's libraries is most of the start
)
_MOVES = {"step": "-exec-next", "step_into": "-exec-step", "continue": "-exec-continue"}


def _is_trap(stop: dict[str, Any]) -> bool:
    return stop.get("reason") == "breakpoint-hit" or stop.get("signal-name") == "SIGTRAP"


class Debugger:
    """One session. Whatever happens to cuda-gdb ends the session with a message, and nothing else."""

    def __init__(self, program: Path, task: debuggee.Task, lines: SourceLines, code_lines: set[Place]) -> None:
        """`code_lines` are those that have instructions, as the compiler names them."""
        self.token = uuid.uuid4().hex
        self._task = task
        self._writer = task.writer
        self._lines = lines
        self._compiled = {own: place for place in sorted(code_lines) if (own := lines.innermost([place]))}
        self._breakpoints: dict[Breakpoint, str] = {}  # with gdb's number for each
        self._folder = Path(tempfile.mkdtemp(prefix="debug-"))
        self._gdb: Gdb | None = Gdb([program], self._folder, os.environ | {"SHELL": "/bin/sh"})

    @property
    def processes(self) -> set[psutil.Process]:
        return self._gdb.processes if self._gdb else set()

    def start(self, inputs: list[Any], state: dict[str, Any]) -> DebugState:
        debuggee.prepare(self._folder, self._task, inputs, state)
        return self._guarded(self._run_to_trap)

    def obey(self, command: DebugCommand) -> DebugState:
        if command.move == "stop":
            return self._ended("Debugging has been stopped.")

        def move(gdb: Gdb) -> DebugState:
            self._set_breakpoints(gdb, set(command.breakpoints))
            deadline = time.monotonic() + MOVE_LIMIT_S
            stop = gdb.resume(_MOVES[command.move], MOVE_LIMIT_S)
            while command.move == "continue" and _is_trap(stop) and not self._is_in_focus(gdb, stop):
                if time.monotonic() > deadline:
                    raise GdbGone(f"The thread did not reach a breakpoint within {MOVE_LIMIT_S:g} s.")
                stop = gdb.resume(_MOVES["continue"], MOVE_LIMIT_S)  # that stop was another thread's
            return self._state(gdb, stop)

        return self._guarded(move)

    def close(self) -> None:
        if self._gdb:
            self._gdb.close()
        self._gdb = None
        shutil.rmtree(self._folder, ignore_errors=True)

    def _guarded(self, act: Callable[[Gdb], DebugState]) -> DebugState:
        if self._gdb is None:
            return self._ended("Debugging has ended.")
        try:
            return act(self._gdb)
        except GdbGone as end:
            return self._ended(str(end))
        except GdbRefused as refusal:
            return self._ended(f"cuda-gdb could not go on: {refusal}")

    def _ended(self, message: str) -> DebugState:
        self.close()
        return DebugState(self.token, message)

    def _run_to_trap(self, gdb: Gdb) -> DebugState:
        for setting in _SETTINGS:
            with suppress(GdbRefused):
                gdb.ask(f"-gdb-set {setting}")
        gdb.ask(f"-file-exec-and-symbols {quoted(sys.executable)}")
        arguments = shlex.join(["-P", "-u", "-c", _START, str(Path(__file__).parents[3])])
        gdb.ask(f"-interpreter-exec console {quoted(f'set args {arguments} </dev/null >{_OUTPUT_FILE} 2>&1')}")
        stop = gdb.resume("-exec-run", START_LIMIT_S)
        if not self._is_in_focus(gdb, stop):
            printed = (self._folder / _OUTPUT_FILE).read_text(errors="replace").strip()
            print(printed)
            reason = printed.rpartition("\n")[2] or stop.get("signal-meaning", "")
            return self._ended(f"The thread was not reached. {reason}".strip())
        return self._state(gdb, stop)

    def _set_breakpoints(self, gdb: Gdb, wanted: set[Breakpoint]) -> None:
        for gone in self._breakpoints.keys() - wanted:
            gdb.ask(f"-break-delete {self._breakpoints.pop(gone)}")
        for file, line in wanted - self._breakpoints.keys():
            # As in any debugger, a line without code stands for the next that has some.
            following = min((own for own in self._compiled if own[0] == file and own[1] >= line), default=None)
            if following is None:
                continue
            source, number = self._compiled[following]
            where = f"--source {quoted(Path(source).name)} --line {number}"
            with suppress(GdbRefused):
                made = gdb.ask(f"-break-insert -c {quoted(self._identity())} {where}")
                self._breakpoints[file, line] = made["bkpt"]["number"]

    def _identity(self) -> str:
        """An expression that holds in the followed thread alone."""
        assert self._writer.block and self._writer.thread
        return " && ".join(
            f"{name}.{axis} == {value}"
            for name, values in (("blockIdx", self._writer.block), ("threadIdx", self._writer.thread))
            for axis, value in zip("xyz", values, strict=True)
        )

    def _is_in_focus(self, gdb: Gdb, stop: dict[str, Any]) -> bool:
        """When a thread ends, cuda-gdb moves on to another one, or to the host."""
        if stop.get("reason", "").startswith("exited"):
            return False
        try:
            return gdb.ask(f"-data-evaluate-expression {quoted(self._identity())}")["value"] in ("true", "1")
        except GdbRefused:
            return False

    def _state(self, gdb: Gdb, stop: dict[str, Any]) -> DebugState:
        signal = stop.get("signal-meaning") if stop.get("signal-name") != "SIGTRAP" else None
        if not self._is_in_focus(gdb, stop):
            return self._ended(
                f"Another thread has stopped the program: {signal}." if signal else "The thread has ended."
            )
        # After a step into a library's header, the user's own frame is the one to show.
        frames = gdb.ask("-stack-list-frames")["stack"]
        places = [self._lines.innermost([(frame.get("file", ""), int(frame.get("line", 0)))]) for frame in frames]
        level, place = next(((level, place) for level, place in enumerate(places) if place), (0, None))
        gdb.ask(f"-stack-select-frame {level}")
        listed = gdb.ask("-stack-list-variables --all-values")["variables"]
        variables = tuple(Variable(each["name"], each.get("value", "")[:VALUE_LIMIT]) for each in listed)
        block, thread, function = self._writer.block, self._writer.thread, frames[level].get("func", "")
        where = f"before line {place[1]}" if place else "outside your files"
        message = f"Block {block}, thread {thread} is in {function}, {where}.{f' {signal}.' if signal else ''}"
        file, line = place or (None, None)
        return DebugState(self.token, message, True, block, thread, function, file, line, variables)
