"""Formats the CUDA and C++ of a file with clang-format, and leaves the Python alone."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from workbench.ui.editor import colouring

# Nothing that reorders, adds or splits a token.
_STYLE = (
    "{BasedOnStyle: Google, IndentWidth: 4, ColumnLimit: 100, SortIncludes: false, SortUsingDeclarations: false,"
    " ReflowComments: false, BreakStringLiterals: false, FixNamespaceComments: false, DerivePointerAlignment: false,"
    " IncludeBlocks: Preserve}"
)
_LIMIT_S = 30
_CODE = re.compile(r"#\s*include\b|__global__|__device__|\b(?:torch|at)::")
_PLACEHOLDER = re.compile(r"%\(\w+\)|@\w+@|\$\{?\w")
_MID_LINE_DIRECTIVE = re.compile(r"[;{})][ \t]*#\s*pragma\b")
_F_STRING_PART = re.compile(r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}")
_ESCAPE = re.compile(r"\\(.)", re.DOTALL)
_SIMPLE_ESCAPES = {"\\": "\\", '"': '"', "'": "'", "\n": ""}


class FormatError(Exception):
    """The message is for the user."""


class Formatted(NamedTuple):
    edits: list[tuple[int, int, str]]  # in character offsets
    skipped: list[str]  # a sentence for each source that was left as it is


def find_clang_format() -> str | None:
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    names = ("clang-format", *(f"clang-format-{version}" for version in range(24, 10, -1)))
    return next(filter(None, (shutil.which(name, path=folders) for name in names)), None)


def format_cuda(text: str, cuda_file: bool) -> Formatted:
    tool = find_clang_format()
    if tool is None:
        raise FormatError(
            f"Format CUDA needs clang-format. Install it with: {sys.executable} -m pip install clang-format"
        )
    if cuda_file:
        return Formatted([(0, len(text), _run(tool, text))], [])
    result = Formatted([], [])
    sources = [(start, end) for start, end in _cuda_strings(text) if _CODE.search(text, start, end)]
    if not sources:
        raise FormatError("There is no CUDA or C++ in a triple-quoted string here.")
    for start, end in sources:
        try:
            result.edits.append((start, end, _format_string(tool, text, start, end)))
        except FormatError as error:
            line = text.count("\n", 0, start) + 1
            result.skipped.append(f"The source at line {line} was left as it is: {error}")
    return result


def has_flat_cuda(text: str) -> bool:
    """Whether a Python text holds C++ with blocks, and no line of that is indented by more than one space."""
    sources = (text[start:end] for start, end in _cuda_strings(text) if _CODE.search(text, start, end))
    return any("{\n" in source and not re.search(r"^(?:\t|  )", source, re.MULTILINE) for source in sources)


def _cuda_strings(text: str) -> Iterator[tuple[int, int]]:
    offset, opened = 0, None
    for line, _, coloured in colouring.colour_lines(text.encode("utf-8", "replace"), colouring.start(False)):
        for span in coloured.cuda_spans:
            start, end = (offset + len(line[:edge].decode()) for edge in span)
            opened = start if opened is None else opened
            if span[1] < len(line):
                yield opened, end
                opened = None
        offset += len(line.decode())


def _format_string(tool: str, text: str, start: int, end: int) -> str:
    quote, body = text[start - 3 : start], text[start:end]
    prefix = re.split(r"[^a-z]", text[max(start - 5, 0) : start - 3].lower())[-1]
    if _MID_LINE_DIRECTIVE.search(body):
        raise FormatError("a #pragma stands in mid-line. Compile, and take the fix for that first.")
    if _PLACEHOLDER.search(body) or ("f" not in prefix and "{{" in body and ".format(" in text):
        raise FormatError("it is a template, and a space could break its placeholders.")
    fields: list[str] = []

    def hide(part: re.Match[str]) -> str:
        if part[0] in ("{{", "}}"):
            return part[0][0]
        fields.append(part[0])
        return f"_F{len(fields) - 1}F_"

    def unescape(escape: re.Match[str]) -> str:
        if escape[1] not in _SIMPLE_ESCAPES:
            raise FormatError(f"Python reads its \\{escape[1]} first. Make it a raw string, r{quote}…{quote}.")
        return _SIMPLE_ESCAPES[escape[1]]

    code = _F_STRING_PART.sub(hide, body) if "f" in prefix else body
    code = code if "r" in prefix else _ESCAPE.sub(unescape, code)
    # The ends keep their line breaks, because the string may be joined to another.
    head = "\n" if code.lstrip(" \t").startswith("\n") else code[: len(code) - len(code.lstrip())]
    code = head + _run(tool, code.strip() + "\n").strip() + code[len(code.rstrip()) :]
    if "r" not in prefix:
        code = code.replace("\\", "\\\\").replace(quote, "\\" + quote)
        code = code[:-1] + "\\" + code[-1] if code.endswith(quote[0]) else code
    if "f" in prefix:
        code = re.sub(r"_F(\d+)F_", lambda name: fields[int(name[1])], code.replace("{", "{{").replace("}", "}}"))
    return code


def _run(tool: str, code: str) -> str:
    command = [tool, f"--style={_STYLE}", "--assume-filename=source.cu"]
    try:
        ended = subprocess.run(
            command, input=code, capture_output=True, encoding="utf-8", timeout=_LIMIT_S, check=False
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FormatError(f"clang-format did not finish ({error}).") from error
    if ended.returncode:
        raise FormatError(f"clang-format failed: {ended.stderr.strip()}")
    if re.sub(r"\\\n|\s", "", ended.stdout) != re.sub(r"\\\n|\s", "", code):
        raise FormatError("clang-format would change more than white space.")
    return ended.stdout
