"""Constants that the user has marked with values to try: `constexpr int TILE = 64;  // tune: 32, 64, 128`."""

import itertools
import math
import re
from collections.abc import Mapping

from workbench.core.record import Record

MAX_VARIANTS = 64

_MARK = re.compile(r"(?://|#)[ \t]*tune:(?P<choices>.*)$", re.MULTILINE)
_DEFINE = re.compile(r"\s*#\s*define\s+(?P<name>\w+)\s+(?P<value>\S.*?)\s*$")
_ASSIGNMENT = re.compile(r"[^=]*?(?P<name>\w+)\s*=\s*(?P<value>[^;,=\s][^;,=]*?)\s*;?\s*$")


class TuneError(ValueError):
    """The marks cannot be followed. The message is for the user."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class Tunable(Record):
    """One marked constant, with its value in the file and the values to try."""

    name: str  # with ":LINE" after it if two marked constants share a name
    line: int
    start: int  # the character offsets of its value
    end: int
    value: str
    choices: tuple[str, ...]


def find(text: str) -> list[Tunable]:
    """Raises TuneError for a mark that cannot be followed."""
    found: list[Tunable] = []
    for mark in _MARK.finditer(text):
        start = text.rfind("\n", 0, mark.start()) + 1
        line = text.count("\n", 0, start) + 1
        code = text[start : mark.start()]
        if code.lstrip().startswith(("//", "# ")) and not _DEFINE.match(code):
            continue  # commented out
        if not (constant := _DEFINE.match(code) or _ASSIGNMENT.match(code)):
            raise TuneError(
                "A `// tune:` comment must follow one constant on its line, such as `int TILE = 64;`.", line
            )
        choices = tuple(dict.fromkeys(filter(None, map(str.strip, mark["choices"].split(",")))))
        if not choices:
            raise TuneError("List the values to try, such as `// tune: 64, 128, 256`.", line)
        name = constant["name"]
        name = f"{name}:{line}" if any(other.name == name for other in found) else name
        span = start + constant.start("value"), start + constant.end("value")
        found.append(Tunable(name, line, *span, constant["value"], choices))
    return found


def combinations(text: str) -> list[dict[str, str]]:
    """Every choice of values, the file's own first."""
    tunables = find(text)
    if not tunables:
        raise TuneError("Nothing is marked for tuning. Put `// tune: 64, 128, 256` after a constant.")
    if (count := math.prod(len(each.choices) for each in tunables)) > MAX_VARIANTS:
        message = f"The marks make {count} variants, and the limit is {MAX_VARIANTS}. Tune fewer constants at once."
        raise TuneError(message, tunables[-1].line)
    rows = [tuple(each.value for each in tunables), *itertools.product(*(each.choices for each in tunables))]
    return [{each.name: value for each, value in zip(tunables, row, strict=True)} for row in dict.fromkeys(rows)]


def applied(text: str, values: Mapping[str, str]) -> str:
    """The text with these values in place of the marked constants' own."""
    for each in reversed(find(text)):
        text = text[: each.start] + values.get(each.name, each.value) + text[each.end :]
    return text


def label(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in values.items())
