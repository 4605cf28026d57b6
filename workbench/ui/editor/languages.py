"""Separates a tab's Python from the CUDA in its strings, so that each can be read by its own rules.

It works on text that does not parse, and is quick enough to run between two keys.
"""

import functools
import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.source.cxx.lexer import blanked

FIELD = "_F_"  # stands for the value of an f-string's field, which is not known

_COMMENT_OR_STRING = re.compile(
    r"#[^\n]*"
    r'|"""(?P<double>(?:[^"\\]++|\\.|"(?!""))*+)(?:"""|\\?\Z)'
    r"|'''(?P<single>(?:[^'\\]++|\\.|'(?!''))*+)(?:'''|\\?\Z)"
    r'|"(?P<short_double>(?:[^"\\\n]++|\\.)*+)"?'
    r"|'(?P<short_single>(?:[^'\\\n]++|\\.)*+)'?",
    re.DOTALL,
)
_PREFIX = re.compile(r"(?<!\w)[rRbBfFuU]{1,2}$")
_LOOKS_LIKE_CXX = re.compile(r"#include\s*<|\b(?:torch|at|c10)::\w+[\s&]|__global__|\);(?:\\n|\s)*$")
_FORMAT_MARK = re.compile(r"\{\{|\}\}|\{[^{}]*\}")
_ESCAPE = re.compile(r"""\\[\\"']""")


class Languages(NamedTuple):
    """Two copies of a text, each with the other language blanked, so that offsets, lines and columns hold."""

    python: str
    cuda: str


class _String(NamedTuple):
    """The body of one Python string literal."""

    start: int
    end: int
    prefix: str
    triple: bool


@functools.lru_cache(maxsize=4)
def separate(text: str, cuda_file: bool) -> Languages:
    if cuda_file:
        return Languages(blanked(text), text)
    python, cuda, done = [], [], 0
    uses_format = ".format(" in text
    for run in _cxx_strings(text):
        for string in run:
            outside, inside = text[done : string.start], text[string.start : string.end]
            python += [outside, blanked(inside)]
            cuda += [_in_place_of_python(outside, done > 0 and string is run[0]), _as_cxx(inside, string, uses_format)]
            done = string.end
    python.append(text[done:])
    cuda.append(_in_place_of_python(text[done:], done > 0))
    return Languages("".join(python), "".join(cuda))


def _cxx_strings(text: str) -> Iterator[list[_String]]:
    """Each run of adjacent literals that is C++: triple-quoted and no docstring, or else with the look of C++."""
    for run in _adjacent_strings(text):
        joined = "".join(text[string.start : string.end] for string in run)
        if any(string.triple for string in run) or _LOOKS_LIKE_CXX.search(joined):
            yield run


def _adjacent_strings(text: str) -> Iterator[list[_String]]:
    """The literals that Python joins into one string, less docstrings."""
    run: list[_String] = []
    done, last_code = 0, ":"  # the last character that is neither blank nor a comment; a file opens like a block
    for found in _COMMENT_OR_STRING.finditer(text):
        between, done = text[done : found.start()], found.end()
        prefix = _PREFIX.search(between, max(len(between) - 2, 0)) if found.lastgroup else None
        between = between[: prefix.start()] if prefix else between
        if code := between.strip(" \t\n\\"):
            last_code = code[-1]
            if run:
                yield run
            run = []
        if found.lastgroup:
            triple = not found.lastgroup.startswith("short")
            starts_line = between.rstrip(" \t").endswith("\n") or (not between.strip() and found.start() <= 2)
            if not (triple and starts_line and last_code == ":"):
                run.append(_String(*found.span(found.lastgroup), prefix[0].lower() if prefix else "", triple))
            last_code = '"'
    if run:
        yield run


def _in_place_of_python(python: str, closes_string: bool) -> str:
    """Blanks, with a semicolon for a closing quote, so that no declaration runs on into the next string."""
    return ";" + blanked(python[1:]) if closes_string and python[:1] not in ("", "\n") else blanked(python)


def _as_cxx(body: str, string: _String, uses_format: bool) -> str:
    """What Python makes of a literal's body, as nearly as can be said with the same number of characters."""
    if "f" in string.prefix or (uses_format and "{{" in body and not re.search(r"(?<!\{)\{\n", body)):
        body = _FORMAT_MARK.sub(_as_formatted, body)
    if "r" not in string.prefix:
        body = _ESCAPE.sub(lambda escape: f" {escape[0][1]}", body)
    return body if string.triple else body.replace("\\n", "  ").replace("\\\n", " \n")


def _as_formatted(mark: re.Match[str]) -> str:
    """A doubled brace becomes one. A field becomes nothing, a type or a value, by what stands around it."""
    if mark[0] in ("{{", "}}"):
        return "{ " if mark[0] == "{{" else " }"
    before = mark.string[mark.string.rfind("\n", 0, mark.start()) + 1 : mark.start()]
    after = mark.string[mark.end() : mark.end() + 80].partition("\n")[0]
    if "\n" in mark[0] or len(mark[0]) < len(FIELD) or not (before + after).strip():
        return blanked(mark[0])
    is_type = not before[-1:].isidentifier() and re.match(r"(?:[*&]+ +| +)[A-Za-z_]", after)
    return ("int" if is_type else FIELD).ljust(len(mark[0]))
