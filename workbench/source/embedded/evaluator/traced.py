"""Strings that remember where each of their characters was written."""

import re
import string
import textwrap
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

# Stands for a part of a string that cannot be known from the text. Unicode reserves it for a program's own use.
HOLE = "\ufdd0"
NOWHERE = -1
MAX_LENGTH = 8_000_000
MAX_PIECES = 100_000  # that a string is made from; each takes hundreds of bytes, however short

_FORMAT_FIELD = re.compile(r"\{\{|\}\}|\{(?:[^{}]|\{[^{}]*\})*\}")
_PERCENT_FIELD = re.compile(r"%(?:\((?P<key>[^)]*)\))?(?P<spec>[-#0 +]*\d{0,3}(?:\.\d{1,3})?[hlL]?(?P<kind>.))?", re.S)


class Traced(str):
    """A string that knows, for each character, where the user wrote it."""

    origins: "array[int]"


def traced(text: str, origins: "array[int]") -> Traced:
    result = Traced(text)
    result.origins = origins
    return result


def at(text: str, origin: int) -> Traced:
    """The text with its own origins if it has any, and else with one origin for all of it."""
    return text if isinstance(text, Traced) else traced(text, array("i", [origin]) * len(text))


def cut(text: str, start: int | None, stop: int | None = None) -> Traced:
    return traced(text[start:stop], at(text, NOWHERE).origins[start:stop])


def concatenate(parts: Iterable[str]) -> Traced:
    kept, origins = [], array("i")
    for part in parts:
        kept.append(part)
        origins.extend(at(part, NOWHERE).origins)
        if len(origins) > MAX_LENGTH or len(kept) > MAX_PIECES:
            raise OverflowError("the string is too long")
    return traced("".join(kept), origins)


def join(separator: str, parts: Iterable[str]) -> Traced:
    return concatenate([piece for part in parts for piece in (separator, part)][1:])


def substitute(text: str, pattern: re.Pattern[str], value: Callable[[re.Match[str]], str], count: int = -1) -> Traced:
    """Like `re.sub`. A value with no origin of its own takes that of the text it replaces."""
    source = at(text, NOWHERE)

    def parts() -> Iterable[str]:
        done = 0
        for index, match in enumerate(pattern.finditer(text)):
            if index == count:
                break
            yield cut(source, done, match.start())
            yield at(value(match), source.origins[match.start()] if match[0] else NOWHERE)
            done = match.end()
        yield cut(source, done)

    return concatenate(parts())


def replace(text: str, old: str, new: str, count: int = -1) -> Traced:
    if HOLE in old:
        raise ValueError("what is replaced is not known")
    return substitute(text, re.compile(re.escape(old)), lambda _: new, count)


def pieces(text: str, parts: Sequence[str], gap: int = 0) -> list[Traced]:
    """Trace substrings that occur in order, at least `gap` apart: what strip, split and their kin return."""
    if len(parts) > MAX_PIECES:
        raise OverflowError("the string has too many pieces")
    source, result, position = at(text, NOWHERE), [], 0
    for part in parts:
        position = text.index(part, position)
        result.append(cut(source, position, position + len(part)))
        position += len(part) + gap
    return result


def reindented(text: str, changed: str) -> Traced:
    """Trace a text of which only the starts of lines have changed."""
    lines = []
    for old, new in zip(pieces(text, text.split("\n"), 1), changed.split("\n"), strict=True):
        kept = min(len(old), len(new))
        lines.append(concatenate([new[: len(new) - kept], cut(old, len(old) - kept)]))
    breaks = [cut(text, match.start(), match.end()) for match in re.finditer("\n", text)]
    return concatenate(piece for pair in zip(lines, [*breaks, ""], strict=True) for piece in pair)


def dedent(text: str) -> Traced:
    return reindented(text, textwrap.dedent(text))


def indent(text: str, prefix: str) -> Traced:
    if len(prefix) * len(text.splitlines()) > MAX_LENGTH:
        raise OverflowError("the string is too long")
    return reindented(text, textwrap.indent(text, prefix))


def render(value: Any, conversion: str | None = None, spec: str = "") -> str:
    """One field's text. Only scalars are formatted: any other value is a hole."""
    if not isinstance(value, str | int | float | None) or HOLE in spec or re.search(r"\d{4}", spec):
        return HOLE
    if isinstance(value, str) and not spec and conversion in (None, "s"):
        return value
    if isinstance(value, str) and HOLE in value:
        return HOLE
    return format(string.Formatter().convert_field(value, conversion), spec)


def format_fields(text: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Traced:
    unnumbered = iter(args)

    def value(match: re.Match[str]) -> str:
        if match[0] in ("{{", "}}"):
            return match[0][0]
        _, name, spec, conversion = next(iter(string.Formatter().parse(match[0])))
        if not name:
            return render(next(unnumbered), conversion, spec or "")
        if not name.isdigit() and not name.isidentifier():
            return HOLE
        return render(args[int(name)] if name.isdigit() else kwargs[name], conversion, spec or "")

    for _ in string.Formatter().parse(text):  # raises for a lone brace, as str.format does
        pass
    return substitute(text, _FORMAT_FIELD, value)


def percent(text: str, values: Any) -> Traced:
    unnamed = iter(values if isinstance(values, tuple) else (values,))

    def value(match: re.Match[str]) -> str:
        if match["kind"] == "%":
            return "%"
        item = next(unnamed) if match["key"] is None else values[match["key"]]
        if match["spec"] == "s" or HOLE in render(item):
            return render(item)
        return str(f"%{match['spec']}" % item)

    return substitute(text, _PERCENT_FIELD, value)


def fill_template(text: str, values: Mapping[str, Any], strict: bool) -> Traced:
    def value(match: re.Match[str]) -> str:
        name = match["named"] or match["braced"]
        if match["escaped"]:
            return "$"
        return render(values[name]) if strict or name in values else cut(text, match.start(), match.end())

    return substitute(text, string.Template.pattern, value)
