"""Parses PTX, SASS and Triton's IR into listings whose lines know where in the source they came from."""

import re
from collections.abc import Callable
from typing import Literal

from workbench.core.performance import AssemblyLine, Listing
from workbench.parsers.mangled_names import short_name

# Maps a line of a compiled file to the user's file and line, or None if it is not the user's.
Locate = Callable[[str, int], tuple[str, int] | None]

TRITON_STAGES: tuple[Literal["ttir", "ttgir"], ...] = ("ttir", "ttgir")

_PTX_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"(.*?)"', re.MULTILINE)
_PTX_START = re.compile(r"\s*(?:\.(?:visible|weak)\s+)?\.(?:entry|func)\s+(?:\(.*?\)\s*)?([\w$]+)")
_PTX_PLACE = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)\s+(\d+)")
_PTX_CALLER = re.compile(r"@\[ (\S+):(\d+):\d+")  # older Tritons name the calls that led here only in a comment
_IR_ALIAS = re.compile(r"^(#loc\d*) = loc\((.*)\)$", re.MULTILINE)
_IR_PLACE = re.compile(r'(#loc\d*)|"([^"]*)":(\d{1,9}):\d+')
_IR_LOCATION = re.compile(r' loc\(((?:"[^"]*"|[^()"]|\((?:"[^"]*"|[^()"])*\))*)\)')
_SASS_START = re.compile(r"\s*\.section\s+\.text\.([^,\s]+)")
_SASS_PLACE = re.compile(r'"(.*?)", line (\d+)')
_SASS_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(.*?)\s*;")
_TARGET = re.compile(r"^\s*\.target\s+(sm_\w+)|EF_CUDA_SM(\d+)", re.MULTILINE)


def parse_ptx(text: str, locate: Locate) -> list[Listing]:
    """`text` may hold several modules, each of which numbers its files anew."""
    modules = re.split(r"^(?=\.version )", text, flags=re.MULTILINE)
    return [listing for module in modules for listing in _parse_ptx_module(module, locate)]


def _arch(text: str) -> str:
    match = _TARGET.search(text)
    return (match[1] or f"sm_{match[2]}") if match else ""


def _parse_ptx_module(text: str, locate: Locate) -> list[Listing]:
    files = dict(_PTX_FILE.findall(text))
    listings = []
    name, depth = None, 0
    lines: list[AssemblyLine] = []
    origin: tuple[str, int] | None = None
    # Code that is inlined from a header belongs to the user's line that calls it, however deep the calls go.
    known: dict[tuple[str, ...], tuple[str, int] | None] = {}
    for raw in text.splitlines():
        line = raw.strip()
        if name is None:
            if not (start := _PTX_START.match(raw)):
                continue
            name, lines, origin, depth = start[1], [], None, 0
        if line.startswith(".loc") and (places := _PTX_PLACE.findall(line)):
            found = (locate(files.get(place[0], ""), int(place[1])) or known.get(place) for place in places[::-1])
            own = locate(files.get(places[0][0], ""), int(places[0][1]))
            callers = (locate(file, int(number)) for file, number in _PTX_CALLER.findall(line))
            origin = known[places[0]] = own or next(filter(None, callers), None) or next(filter(None, found), None)
        elif line and not line.startswith("//"):
            flush = not depth or line.endswith(":") or (depth == 1 and line == "}")
            lines.append(AssemblyLine(("" if flush else "    ") + re.sub(r"\s+", " ", line), *(origin or ())))
            depth += line.count("{") - line.count("}")
            if not depth and line.endswith(("}", ";")):  # the end of its body, or of a mere declaration
                if line.endswith("}"):
                    listings.append(Listing(short_name(name), "ptx", _arch(text), tuple(lines)))
                name = None
    return listings


def parse_sass(text: str, locate: Locate) -> list[Listing]:
    """The output of `nvdisasm --print-code --print-line-info-inline` for one cubin."""
    kernels: dict[str, list[AssemblyLine]] = {}
    lines: list[AssemblyLine] = []
    origin: tuple[str, int] | None = None
    chain: list[tuple[str, str]] = []  # the places of the next instruction, innermost first
    for line in text.splitlines():
        if start := _SASS_START.match(line):
            lines, origin = kernels.setdefault(start[1], []), None
        elif line.lstrip().startswith("//## File"):
            chain += _SASS_PLACE.findall(line)
        elif instruction := _SASS_INSTRUCTION.match(line):
            if chain:
                origin = next(filter(None, (locate(file, int(number)) for file, number in chain)), None)
                chain = []
            lines.append(AssemblyLine(f"{instruction[1]}  {instruction[2]}", *(origin or ())))
        elif re.fullmatch(r"(\.L_|\$)[\w$]+:", line.strip()):
            lines.append(AssemblyLine(line.strip()))
    return [Listing(short_name(name), "sass", _arch(text), tuple(lines)) for name, lines in kernels.items()]


def parse_triton_ir(text: str, locate: Locate) -> tuple[AssemblyLine, ...]:
    """A module of Triton's IR, without its locations. An operation belongs to the innermost line that is the user's."""
    origins: dict[str, tuple[str, int] | None] = {}

    def origin_of(location: str) -> tuple[str, int] | None:
        places = _IR_PLACE.findall(location)  # a callee comes before its caller
        found = (origins.get(alias) if alias else locate(file, int(line)) for alias, file, line in places)
        return next(filter(None, found), None)

    for alias, location in _IR_ALIAS.findall(text):  # each is defined after those that it names
        origins[alias] = origin_of(location)
    lines = []
    for line in text.splitlines():
        if line.strip() and not _IR_ALIAS.match(line):
            locations = _IR_LOCATION.findall(line)
            origin = origin_of(locations[-1]) if locations else None
            lines.append(AssemblyLine(_IR_LOCATION.sub("", line).rstrip(), *(origin or ())))
    return tuple(lines)
