"""Turns the place that a compiler prints into an offset in the text that it compiled."""

import re
import unicodedata

from workbench.parsers.compiler_output import Place
from workbench.source.cxx import lexer, lookup, rewritten_lines
from workbench.source.cxx.lexer import Token
from workbench.source.python_text import Lines

_TAB_STOP = 8
_CONTEXT = 200  # tokens on each side of the caret that may tell equal tokens apart
_MAX_MACRO_LINES = 400


def offset_of(lines: Lines, place: Place, message: str = "") -> int:
    line, start = lines.line(place.line), lines.start(place.line)
    if place.echo is not None and place.caret is not None:
        return _from_caret(lines, place.line, place.echo, place.caret, message)
    if place.column is not None:
        # g++ counts as a terminal would when it can show the line, and in bytes when it cannot.
        index = _from_bytes(line, place.column) if place.echo is None else _from_display(line, place.column)
    else:
        index = len(line) - len(line.lstrip())
    if "'#' is not followed by a macro parameter" in message:  # reported on some token before it
        stray = re.compile(r"#\s*pragma\b").search(lines.text, start)
        if stray and any(first <= start and stray.end() <= last for first, last in lookup.macro_spans(lines.text)):
            return stray.start()
    # Host code that nvcc has rewritten keeps its lines but not its columns.
    named = re.match(r"""'(\w+)' was not declared|identifier "(\w+)" is undefined""", message)
    if named and (found := [t.start for t in lexer.fragment_tokens(line) if t.text == (named[1] or named[2])]):
        index = min(found, key=lambda at: abs(at - index))
    return start + index


def _from_bytes(line: str, column: int) -> int:
    return len(line.encode("utf-8", "replace")[: max(column - 1, 0)].decode(errors="ignore"))


def _from_display(line: str, column: int) -> int:
    width = 0
    for index, character in enumerate(line):
        if character == "\t":
            width += _TAB_STOP - width % _TAB_STOP
        elif unicodedata.category(character) not in ("Mn", "Me", "Cf"):
            width += 2 if unicodedata.east_asian_width(character) in "WF" else 1
        if width >= column:
            return index
    return len(line)


def _from_caret(lines: Lines, line: int, echo: str, caret: int, message: str) -> int:
    """nvcc shows the line with its comments gone, its spaces squeezed and its macros expanded.

    So the token over the caret is looked for in the source, by the tokens around it. A macro call that spans lines is
    one line to nvcc, and the token may come from a macro's definition.
    """
    shown = lexer.fragment_tokens(echo)
    start, end = lines.start(line), lines.end(line)
    if not shown:
        return start
    index = next((index for index, token in enumerate(shown) if caret < token.end), len(shown) - 1)
    token = shown[index]
    inside = min(max(caret - token.start, 0), len(token.text))
    own = lexer.fragment_tokens(lines.text, start, end)
    if [t.text for t in own] == [t.text for t in shown]:
        return own[index].start + inside
    matches = _matches(shown, index, lexer.fragment_tokens(lines.text, *_statement(lines, line)))
    quoted = f'"{token.text}"' in message and token.text.isidentifier()
    if quoted:
        for span in (span for span in lookup.macro_spans(lines.text) if span[0] < start):
            matches += [
                (score - 0.5, at) for score, at in _matches(shown, index, lexer.fragment_tokens(lines.text, *span))
            ]
    if matches:
        score, at = max(matches, key=lambda match: match[0])
        if score >= 2 or (token.text.isidentifier() and (quoted or start <= at < end)):
            return at + inside
    return start + rewritten_lines.same_column(echo, caret, lines.line(line))


def _matches(shown: list[Token], index: int, written: list[Token]) -> list[tuple[float, int]]:
    """Each token that is spelled like `shown[index]`, with the number of neighbours that agree too."""
    found: list[tuple[float, int]] = []
    for at, token in enumerate(written):
        if token.text != shown[index].text:
            continue
        score = 0
        for direction in (-1, 1):
            for distance in range(1, _CONTEXT):
                ours, theirs = index + direction * distance, at + direction * distance
                if not (0 <= ours < len(shown) and 0 <= theirs < len(written)):
                    break
                if shown[ours].text != written[theirs].text:
                    break
                score += 1
        found.append((score, token.start))
    return found


def _statement(lines: Lines, line: int) -> tuple[int, int]:
    """The line, widened to the lines that its unmatched parentheses reach."""

    def balance(number: int) -> int:
        code = lexer.code_only(lines.line(number))
        return code.count("(") - code.count(")")

    first = last = line
    depth = balance(line)
    while depth < 0 and first > max(1, line - _MAX_MACRO_LINES):
        first -= 1
        depth += balance(first)
    while (depth > 0 or lines.line(last).endswith("\\")) and last < min(len(lines), line + _MAX_MACRO_LINES):
        last += 1
        depth += balance(last)
    return lines.start(first), lines.end(last)
