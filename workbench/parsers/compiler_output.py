"""Parses what nvcc, ptxas, g++, the linker and the loader print. It knows nothing of the user's files."""

import re
from dataclasses import dataclass, field, replace

from workbench.core.result import Severity

_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
_SEVERITY = r"(?P<severity>(?:catastrophic |fatal |internal |internal compiler )?error|warning|note|remark)"
_NVCC = re.compile(
    rf"(?:(?P<file>\S.*?)\((?P<line>\d{{1,9}})\)|At end of source): {_SEVERITY}(?: #[\w-]+)?: (?P<text>.*)", re.I
)
_NVCC_CHAIN = re.compile(
    r" at line (?P<line>\d{1,9})(?: of (?P<file>.*?))?\s*$|^ +(?P<old>\S.*)?\((?P<at>\d{1,9})\): here"
)
_GCC_PLACE = r"(?P<file>[^\s:][^:]*):(?P<line>\d{1,9})(?::(?P<column>\d{1,9}))?"
_GCC = re.compile(rf"{_GCC_PLACE}: {_SEVERITY}: (?P<text>.*)")
_GCC_INCLUDE = re.compile(rf"(?P<first>In file included)? +from {_GCC_PLACE}[,:]")
_GCC_REQUIRED = re.compile(rf"{_GCC_PLACE}:   +(?:recursively )?(?:required |in ).*")
_GCC_CONTEXT = re.compile(r"[^\s:][^:]*: (?:In |At (?:global scope|top level)).*")
_GCC_ECHO = re.compile(r" *(?P<line>\d{1,9}) \| (?P<text>.*)")
_PTXAS = re.compile(r"ptxas(?: .*, line \d+;)? *(?P<severity>error|fatal|warning|info) *: (?P<text>.*)")
_DRIVER = re.compile(
    r"(?P<tool>nvcc|nvlink|<command-line>|\S*(?:\+\+|gcc|cc1plus)(?:-\d+)?):? +"
    r"(?P<severity>fatal error|fatal|error|warning) *: (?P<text>.*)"
)
_LINKER = re.compile(
    r"(?:undefined reference to|multiple definition of) [`'].*?'|undefined symbol: [\w.@]+|cannot find -l[\w.+-]+"
    r"|\S+: cannot open shared object file|does not define module export function.*"
)
_NOISE = re.compile(r"Ptx assembly aborted")


@dataclass(frozen=True)
class Place:
    """A line of a compiled file, as a tool names it."""

    file: str
    line: int
    column: int | None = None  # g++'s
    echo: str | None = None  # the line as the tool showed it; nvcc shows it after preprocessing
    caret: int | None = None  # nvcc's, as an index into `echo`


@dataclass
class Message:
    """One error or warning in a tool's own words, with the notes that follow it."""

    tool: str
    severity: Severity
    text: str
    place: Place | None = None
    # How the compiler came to the place, nearest first: macro expansions, instantiations, includes.
    chain: list[Place] = field(default_factory=list)
    notes: list["Message"] = field(default_factory=list)


def parse(log: str) -> list[Message]:
    parser = _Parser()
    lines = _COLOUR.sub("", log).replace("\u2018", "'").replace("\u2019", "'").replace("\r\n", "\n").split("\n")
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        parser.feed(line, following)
    return parser.messages


def _severity(word: str) -> Severity:
    word = word.lower()
    if word in ("note", "remark", "info"):
        return "note"
    return "warning" if word == "warning" else "error"


def _gcc_place(match: re.Match[str]) -> Place:
    return Place(match["file"], int(match["line"]), int(match["column"]) if match["column"] else None)


class _Parser:
    """Takes a log line by line, since a message may run over several."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self._open: Message | None = None  # the message or note that indented lines belong to
        self._required: list[Place] = []
        self._pending_includes: list[Place] = []
        self._includes: dict[str, list[Place]] = {}  # g++ prints a header's chain once

    def feed(self, line: str, following: str) -> None:
        if match := _GCC_INCLUDE.fullmatch(line):
            self._pending_includes = [*([] if match["first"] else self._pending_includes), _gcc_place(match)]
        elif self._open and line[:1].isspace():
            self._continue(self._open, line, following)
        elif match := _GCC.fullmatch(line):
            self._gcc(match)
        elif match := _NVCC.fullmatch(line):
            place = Place(match["file"], int(match["line"])) if match["file"] else None
            self._add(Message("nvcc", _severity(match["severity"]), match["text"].strip(), place))
        elif match := _GCC_REQUIRED.fullmatch(line):
            self._required.append(_gcc_place(match))
            self._open = None
        elif _GCC_CONTEXT.fullmatch(line):
            self._required, self._open = [], None
        elif match := _GCC_ECHO.fullmatch(line):
            if self._open:  # a line number of five digits leaves no space before it
                self._continue(self._open, line, following)
        elif line:
            self._open = None
            self._unplaced(line)

    def _gcc(self, match: re.Match[str]) -> None:
        place = _gcc_place(match)
        if self._pending_includes:
            self._includes[place.file], self._pending_includes = self._pending_includes, []
        chain = [*self._required, *self._includes.get(place.file, [])]
        self._add(Message("g++", _severity(match["severity"]), match["text"].strip(), place, chain))

    def _add(self, message: Message) -> None:
        self._open = message
        if message.severity != "note":
            self.messages.append(message)
        elif self.messages and self.messages[-1].tool == message.tool:
            self.messages[-1].notes.append(message)

    def _continue(self, message: Message, line: str, following: str) -> None:
        place = message.place
        if message.tool == "g++":
            if place and (match := _GCC_ECHO.fullmatch(line)) and int(match["line"]) == place.line:
                message.place = replace(place, echo=match["text"])
        elif following.strip() == "^" and place and place.echo is None:
            message.place = replace(place, echo=line[2:], caret=max(following.index("^") - 2, 0))
        elif match := _NVCC_CHAIN.search(line):
            # A step that names no file is in the file of the message.
            file = match["file"] or match["old"] or (place.file if place else "")
            message.chain.append(Place(file, int(match["line"] or match["at"])))
        elif place and place.echo is None and line.strip() not in ("", "^", "detected during:"):
            message.text += f"; {line.strip()}"

    def _unplaced(self, line: str) -> None:
        if match := _PTXAS.fullmatch(line):
            slow = "Potential Performance Loss" in line
            if (match["severity"] != "info" or slow) and not _NOISE.search(line):
                self.messages.append(
                    Message("ptxas", "warning" if slow else _severity(match["severity"]), match["text"])
                )
        elif match := _DRIVER.fullmatch(line):
            tool = {"nvcc": "nvcc", "nvlink": "linker"}.get(match["tool"], "g++")
            self.messages.append(Message(tool, _severity(match["severity"]), match["text"]))
        elif len(line) < 10_000 and (match := _LINKER.search(line)):
            self.messages.append(Message("linker", "error", match[0].replace("`", "'")))
        elif match := re.fullmatch(r"\S*\bld(?:\.\w+)?: (?!warning|.*in function)(.*)", line):
            self.messages.append(Message("linker", "error", match[1]))
