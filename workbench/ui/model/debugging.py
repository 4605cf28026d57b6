"""The window's side of a debugging session, and which values stand beside which lines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.core.debugging import Breakpoint, DebugState, Variable
from workbench.core.request import Request

LINES_WITH_VALUES = 60  # above the line that the thread is on
VALUE_WIDTH = 24
_FUNCTION_START = re.compile(r"\b__(?:global|device)__\b")
_NO_VALUE = ("<optimized out>", "<unavailable>", "")


@dataclass(frozen=True)
class Debugging:
    """Its files and lines are those of `request`, whatever has been edited since."""

    request: Request
    thread: DebugState
    breakpoints: frozenset[Breakpoint] = frozenset()
    moving: bool = False

    @property
    def can_move(self) -> bool:
        return self.thread.active and not self.moving


def values_by_line(text: str, line: int, variables: Sequence[Variable]) -> dict[int, str]:
    """Each variable's value, on the nearest line of this function, up to `line`, that names it. Lines count from 1."""
    values = {each.name: each.value for each in reversed(variables) if each.value not in _NO_VALUE}
    lines = text.split("\n")
    notes = {}
    for number in range(min(line, len(lines)), max(0, line - LINES_WITH_VALUES), -1):
        code = lines[number - 1].partition("//")[0]
        names = [name for name in dict.fromkeys(re.findall(r"(?<![\w.])[A-Za-z_]\w*", code)) if name in values]
        # An address says little beside the code, and is in the list of variables.
        shown = [(name, value) for name in names if not (value := values.pop(name)).startswith("0x")]
        if shown:
            notes[number] = ", ".join(f"{name} = {_shortened(value)}" for name, value in shown)
        if _FUNCTION_START.search(code):
            break
    return notes


def _shortened(value: str) -> str:
    return value if len(value) <= VALUE_WIDTH else f"{value[: VALUE_WIDTH - 1]}…"
