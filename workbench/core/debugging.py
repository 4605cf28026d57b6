"""One GPU thread under cuda-gdb. The debugger lives in the worker until it next runs a model."""

from typing import Literal

from workbench.core.explanation import Coordinates
from workbench.core.record import Record

Breakpoint = tuple[str, int]  # one of the user's files, and a line
Move = Literal["step", "step_into", "continue", "stop"]


class Variable(Record):
    name: str
    value: str  # as the debugger prints it


class DebugState(Record):
    """Where the thread stands, or why it cannot be followed any further."""

    token: str  # names the session in a `DebugCommand`
    message: str
    active: bool = False  # the thread is stopped, and can be moved on
    block: Coordinates | None = None
    thread: Coordinates | None = None
    function: str = ""
    file: str | None = None
    line: int | None = None  # the next to run
    variables: tuple[Variable, ...] = ()


class DebugCommand(Record):
    token: str
    move: Move
    breakpoints: tuple[Breakpoint, ...] = ()  # all of them; they stop this thread alone
