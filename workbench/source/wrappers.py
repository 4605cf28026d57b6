"""Finds the code inside a chat reply, a JSON tool call or a notebook."""

import contextlib
import json
import re
from collections.abc import Iterator
from typing import NamedTuple

from workbench.source import notebooks
from workbench.source.python_text import parse_or_none

CHAT_REPLY = "chat reply"
TOOL_CALL = "tool call"
NOTEBOOK = "notebook"

CODE_KEY = "kernel_code"
_OPENING_FENCE = re.compile(r"(?P<indent>[ \t]*)(?P<fence>`{3,}|~{3,})[ \t]*(?P<language>[\w+#-]*)[^`]*")
_PYTHON_STATEMENT = re.compile(r"^(?:import \w|from [\w.]+ import |class \w+[(:]|def \w+\()", re.MULTILINE)
_TOP_LEVEL_NAME = re.compile(r"^(?:(?:def|class) (\w+)|(\w+)(?:: *\w+)? *=|(?:from|import) .*?(\w+)$)", re.MULTILINE)


class _Block(NamedTuple):
    language: str
    code: str


def unwrap(text: str) -> tuple[str, str | None]:
    """Return the code and the kind of wrapper that it came in, or the text itself and None."""
    plain = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    if notebooks.looks_like_notebook(plain):
        with contextlib.suppress(notebooks.NotebookError):
            return notebooks.code_of(plain), NOTEBOOK
    if (code := _tool_call_code(plain)) is not None:
        return unwrap(code)[0].replace("\r\n", "\n"), TOOL_CALL
    if (code := _chat_code(plain)) is not None:
        return code, CHAT_REPLY
    return text, None


def broken_tool_call(text: str) -> str | None:
    """Say what is wrong with a text that looks like a tool call but did not unwrap."""
    start = _json_start(text)
    if start is None:
        return f"it has no {CODE_KEY}" if re.fullmatch(r'\s*\{\s*".*\}\s*', text, re.DOTALL) else None
    try:
        json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        return f"its JSON is broken at line {error.lineno}, column {error.colno} ({error.msg.removesuffix(' at')})"
    except (RecursionError, ValueError):
        return "its JSON cannot be read"
    return f"its {CODE_KEY} is not a string"


def _json_start(text: str) -> int | None:
    """Where the JSON of a tool call begins. Header lines may come before it, but Python may not."""
    key = text.find(CODE_KEY)
    opening = re.search(r'\{\s*"|\[\s*\{\s*"', text[: key + 1]) if key >= 0 else None
    if opening is None:
        return None
    header = text[: opening.start()]
    if _PYTHON_STATEMENT.search(header) or header.rstrip().endswith(("=", "(")):
        return None
    return opening.start()


def _tool_call_code(text: str) -> str | None:
    start = _json_start(text)
    if start is None:
        return None
    try:
        return next(_code_values(json.JSONDecoder(strict=False).raw_decode(text, start)[0]), None)
    except (RecursionError, ValueError):
        return None


def _code_values(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(value.get(CODE_KEY), str):
            yield value[CODE_KEY]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _code_values(item)
    elif isinstance(value, str) and (code := _tool_call_code(value)) is not None:
        yield code  # some APIs send the arguments as JSON inside a string


def _chat_code(text: str) -> str | None:
    fence = re.search(r"^[ \t]*(?:```|~~~)", text, re.MULTILINE)
    if fence is None:
        return None
    before = text[: fence.start()]
    in_docstring = before.count('"""') % 2 or before.count("'''") % 2
    if in_docstring or parse_or_none(text) is not None:
        return None
    blocks = [block for block in _blocks(text) if block.code.strip()]
    python = [
        block.code
        for block in blocks
        if block.language.startswith("py") or (not block.language and _PYTHON_STATEMENT.search(block.code))
    ]
    if not python and _PYTHON_STATEMENT.search(before):
        return before if parse_or_none(before) is not None else None  # copied from inside the block to past its end
    if not python:
        return max((block.code for block in blocks), key=len, default=None)
    for pattern in (r"class\s+ModelNew\b", r"class\s+Model\b"):
        if found := [index for index, code in enumerate(python) if re.search(pattern, code)]:
            return _with_its_parts(python[found[-1]], python[: found[-1]])
    return max(python, key=len)


def _with_its_parts(code: str, earlier: list[str]) -> str:
    """A reply may give the program in steps: put back the earlier blocks that define what the last one uses."""
    for block in reversed(earlier):
        missing = set(re.findall(r"(?<![\w.])\w+", code)) - _defined(code) - {"Model", "ModelNew"}
        if missing & _defined(block) and not re.search(r"class\s+Model(?:New)?\b", block):
            code = f"{block}\n{code}"
    return code


def _defined(code: str) -> set[str]:
    return {name for names in _TOP_LEVEL_NAME.findall(code) for name in names if name}


def _blocks(text: str) -> Iterator[_Block]:
    lines = iter(text.removesuffix("\n").split("\n"))
    for line in lines:
        if not (opening := _OPENING_FENCE.fullmatch(line)):
            continue
        body = []
        for inner in lines:  # a reply that was cut short has no closing fence
            if inner.strip().startswith(opening["fence"]) and not inner.strip().strip(opening["fence"][0]):
                break
            body.append(inner.removeprefix(opening["indent"]) + "\n")
        yield _Block(opening["language"].lower(), "".join(body))
