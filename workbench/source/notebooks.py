"""Turns a Jupyter notebook into one Python file. What only IPython could run becomes a comment."""

import json
import posixpath
import re
from collections.abc import Iterator
from typing import Any

SUFFIX = ".ipynb"
MAX_BYTES = 50_000_000  # with its outputs, which are mostly pictures

_LOOKS_LIKE_ONE = re.compile(r'\s*\{\s*"(?:cells|metadata|nbformat\w*|worksheets)"\s*:')
_CELL_MAGIC = re.compile(r"\s*%%(\w+)[ \t]*(.*)\n?")
_MEASURES_ITS_BODY = {"time", "capture", "prun"}
_IPYTHON_LINE = re.compile(
    r"(?P<indent>[ \t]*)(?:(?P<target>[\w.]+(?: *, *[\w.]+)*) *= *(?=[!%]))?"
    r"(?P<command>[!%?].*|[\w.*]+\?\??[ \t]*|(?:pip3?|conda|apt|apt-get) +(?:install|uninstall|update)\b.*)"
)
_TOKEN = re.compile(r"""\\.|\\$|\"\"\"|'''|["'#()\[\]{}]""")
_DEFINES_MODEL = re.compile(r"^class\s+Model(?:New)?\b", re.MULTILINE)
_DEFINES_CANDIDATE = re.compile(r"^class\s+ModelNew\b", re.MULTILINE)
_FUTURE_IMPORT = re.compile(r"^from __future__ import [\w, ]+\n", re.MULTILINE)


class NotebookError(Exception):
    """The message completes "It cannot be read as a notebook: "."""


def looks_like_notebook(text: str) -> bool:
    return bool(_LOOKS_LIKE_ONE.match(text)) and '"cell_type"' in text


def code_of(text: str) -> str:
    """The code cells in order, each under a comment with its number among all the cells."""
    cells = dict(_code_cells(text))
    parts = {number: _as_python(source) for number, source in cells.items()}
    plain = "".join(parts[number] for number, source in cells.items() if not _written_file(source))
    # A notebook may write the model to a file only to run that file with a shell command.
    if not _DEFINES_MODEL.search(plain) and not re.search(r"\bimport\b.*\bModelNew\b", plain):
        written = {number: found for number, source in cells.items() if (found := _written_file(source))}
        models = [
            n for n, (name, _, body) in written.items() if name.endswith(".py") and _DEFINES_CANDIDATE.search(body)
        ]
        parts |= {number: written[number][2] for number in models[-1:]}
    code = "\n\n".join(f"# Cell {number}\n{part.strip(chr(10))}\n" for number, part in parts.items())
    needed = list(
        dict.fromkeys(_FUTURE_IMPORT.findall(plain))
    )  # each cell may have its own, but a file only at its top
    for statement in needed:
        code = code.replace(statement, "")
    if any(map(_written_file, cells.values())):
        needed.append("from pathlib import Path\n")
    if any(re.search(r"^\s*%(?:set_)?env\b", source, re.MULTILINE) for source in cells.values()):
        needed.append("import os\n")
    if re.search(r"(?<![\w.])display\(", plain):
        needed.append("display = print  # IPython provides this name\n")
    return "".join([*needed, "\n" * bool(needed), code])


def _code_cells(text: str) -> Iterator[tuple[int, str]]:
    try:
        notebook = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        reason = error.msg.removesuffix(" at")
        raise NotebookError(f"its JSON is broken at line {error.lineno}, column {error.colno} ({reason})") from None
    except (RecursionError, ValueError):
        raise NotebookError("its JSON cannot be read") from None
    cells = _at(notebook, "worksheets", 0, "cells") or _at(notebook, "cells")  # the first is format 3's
    if not isinstance(cells, list):
        raise NotebookError("it has no list of cells")
    language = _at(notebook, "metadata", "kernelspec", "language") or _at(notebook, "metadata", "language_info", "name")
    if isinstance(language, str) and "python" not in language.lower():
        raise NotebookError(f"its language is {language[:40]!r}, not Python")
    for number, cell in enumerate(cells, 1):
        if not isinstance(_at(cell, "cell_type"), str):
            raise NotebookError(f"cell {number} has no cell_type")
        tags = _at(cell, "metadata", "tags")
        if cell["cell_type"] != "code" or (isinstance(tags, list) and "skip-execution" in tags):
            continue
        source = cell.get("source", cell.get("input"))
        lines = source if isinstance(source, list) else [source]
        if not all(isinstance(line, str) for line in lines):
            raise NotebookError(f"the source of cell {number} is not text")
        if (code := "".join(lines).replace("\r\n", "\n").replace("\r", "\n")).strip():
            yield number, code.removesuffix("\n") + "\n"


def _at(value: Any, *keys: str | int) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def _written_file(cell: str) -> tuple[str, bool, str] | None:
    """For a `%%writefile` cell: the file's name, whether the cell is appended to it, and the cell's body."""
    magic = _CELL_MAGIC.match(cell)
    if magic is None or magic[1] not in ("writefile", "file"):
        return None
    flag = re.match(r"(?:-a|--append)\s+", magic[2])
    name = magic[2][flag.end() if flag else 0 :].strip().strip("\"'")
    return (name, bool(flag), cell[magic.end() :]) if name else None


def _as_python(cell: str) -> str:
    if written := _written_file(cell):
        return _writing(*written)
    magic = _CELL_MAGIC.match(cell)
    if magic and magic[1] in _MEASURES_ITS_BODY:
        return f"# {magic[0].strip()}\n{_as_python(cell[magic.end() :])}"
    if magic:
        return "".join(f"# {line}".rstrip() + "\n" for line in cell.strip().split("\n"))
    lines = cell.split("\n")
    margin = re.match(r"\n*( *)", cell)  # IPython takes a cell that is indented as a whole
    return "\n".join(_without_magics([line.removeprefix(margin[1] if margin else "") for line in lines]))


def _writing(name: str, appends: bool, body: str) -> str:
    """The statements that write the file, with its lines as they were, so that errors can be placed on them."""
    quotes = next((each for each in ('"""', "'''") if each not in body), None)
    escaped = body.replace("\\", "\\\\").replace('"', '\\"')
    literal = f"r{quotes}{body}{quotes}" if quotes else f'"""{escaped}"""'
    path = f"Path({json.dumps(name, ensure_ascii=False)})"
    folder = f"{path}.parent.mkdir(parents=True, exist_ok=True)\n" if posixpath.dirname(name) else ""
    if appends:
        return f'{folder}with {path}.open("a", encoding="utf-8") as _file:\n    _file.write({literal})\n'
    return f'{folder}{path}.write_text({literal}, encoding="utf-8")\n'


def _without_magics(lines: list[str]) -> Iterator[str]:
    """Only the start of a statement can be one: in a string or in brackets, `%` and `!` are ordinary."""
    statement, in_command = _Statement(), False
    for line in lines:
        found = None if statement.is_open else _IPYTHON_LINE.fullmatch(line)
        if in_command or found:
            yield _in_place_of(found) if found and not in_command else f"# {line}"
            in_command = line.endswith("\\")
        else:
            statement.read(line)
            yield line


def _in_place_of(found: re.Match[str]) -> str:
    indent, target, command = found["indent"], found["target"], found["command"]
    assigned = f"{target} = " if target else ""
    if not command.endswith("\\"):
        if timed := re.fullmatch(r"%time +(.+)", command):
            return f"{indent}{assigned}{timed[1]}"
        if variable := re.fullmatch(r"%(?:set_)?env +(\w+)(?: *= *| +)([^${]*)", command):
            return f"{indent}os.environ[{variable[1]!r}] = {variable[2].strip()!r}"
        if script := re.fullmatch(r"%run +(?:-i +)?(?:\./)?([A-Za-z_]\w*)\.py *", command) if not indent else None:
            return f"from {script[1]} import *  # {command}"
    if target and "," not in target:
        return f"{indent}{assigned}[]  # {command}"
    return f"{indent}pass  # {assigned}{command}" if indent else f"# {assigned}{command}"


class _Statement:
    """Follows Python's strings and brackets from line to line."""

    def __init__(self) -> None:
        self._quotes, self._depth, self._continued = "", 0, False

    @property
    def is_open(self) -> bool:
        return bool(self._quotes or self._depth or self._continued)

    def read(self, line: str) -> None:
        self._continued = False
        for token in _TOKEN.findall(line):
            if token.startswith("\\"):
                self._continued = token == "\\"
            elif self._quotes:
                self._quotes = "" if token.startswith(self._quotes) else self._quotes
            elif token == "#":
                break
            elif token[0] in "\"'":
                self._quotes = token
            else:
                self._depth = max(self._depth + (1 if token in "([{" else -1), 0)
        if len(self._quotes) == 1 and not self._continued:
            self._quotes = ""
