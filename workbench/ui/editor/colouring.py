"""Colours and folds one line at a time: Python, and the CUDA or C++ inside its strings.

A line's result depends only on its bytes and on the context that the line before it left, so an edit restyles
no more than what is on screen.
"""

import builtins
import enum
import functools
import keyword
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from workbench.ui.editor import cuda_words


class Style(enum.IntEnum):
    PLAIN = 0
    KEYWORD = 1
    TYPE = 2
    FUNCTION = 3
    STRING = 4
    NUMBER = 5
    COMMENT = 6
    BUILTIN = 7


class Context(NamedTuple):
    """What is open at the end of a line."""

    cuda: bool = False
    quote: bytes = b""  # the triple quote of the open Python string
    block_comment: bool = False
    docstring_due: bool = True
    depth: int = 0  # braces open in CUDA
    formatted: bool = False  # the open string is an f-string

    def pack(self) -> int:
        flags = self.cuda | self.block_comment << 1 | self.docstring_due << 2
        return flags | _QUOTES.index(self.quote) << 3 | self.formatted << 5 | self.depth << 6

    @staticmethod
    def unpack(bits: int) -> "Context":
        return Context(
            bool(bits & 1), _QUOTES[bits >> 3 & 3], bool(bits & 2), bool(bits & 4), bits >> 6, bool(bits & 32)
        )


class ColouredLine(NamedTuple):
    styles: bytes  # a `Style` for each byte
    after: Context
    fold_level: int
    opens_fold: bool
    cuda_spans: tuple[tuple[int, int], ...]  # where the line is CUDA, in a triple-quoted string or a CUDA file


_QUOTES = (b"", b'"""', b"'''")
_STRING_LEVEL = 200  # deeper than any indentation
_MAX_DEPTH = 500
_WORD = rb"(?P<word>[A-Za-z_\x80-\xff][\w\x80-\xff]*)(?P<call>(?=\s*(?:\(|<<<)))?"
_NUMBER = rb"(?P<number>\.?\d(?:[eEpP][+-]|[\w.])*)"
_PYTHON = re.compile(
    rb"(?P<comment>#.*)|[rRbBfFuU]{0,2}(?:(?P<triple>\"\"\"|''')|(?P<string>\"(?:\\.|[^\"\\\n])*\"?|'(?:\\.|[^'\\\n])*'?))"
    rb"|(?P<decorator>^\s*@[\w.]+)|" + _NUMBER + b"|" + _WORD
)
_CUDA = re.compile(
    rb"(?P<comment>//.*)|(?P<block>/\*)|(?P<directive>#\s*[a-z]+)(?P<header>\s*<[\w./+-]+>)?"
    rb"|(?P<string>\\\".*?\\\"|\"(?:\\.|[^\"\\\n])*\"|'(?:\\{1,2}.|[^'\\\n])')|(?P<launch><<<|>>>)|(?P<brace>[{}])|"
    + _NUMBER
    + b"|"
    + _WORD
)
_CLOSERS = {quote: re.compile(rb"(?:\\.|[^\\])*?(" + quote + b")", re.DOTALL) for quote in _QUOTES[1:]}
_LOOKS_LIKE_CPP = re.compile(rb"#include\s*<|\b(?:torch|at|c10)::|__global__|\);(?:\\n)?[\"']$")


def _table(*groups: tuple[Style, Iterable[str]]) -> dict[bytes, Style]:
    return {word.encode(): style for style, words in groups for word in words}


_PYTHON_WORDS = _table(
    (Style.TYPE, [name for name in dir(builtins) if isinstance(getattr(builtins, name), type)]),
    (Style.KEYWORD, keyword.kwlist),
    (Style.NUMBER, ("True", "False", "None")),
    (Style.BUILTIN, ("self", "cls")),
)
_CUDA_WORDS = _table(
    (Style.BUILTIN, cuda_words.BUILTINS), (Style.TYPE, cuda_words.TYPES), (Style.KEYWORD, cuda_words.KEYWORDS)
)


def start(cuda_file: bool) -> Context:
    return Context(cuda=cuda_file)


def colour_lines(text: bytes, context: Context) -> Iterator[tuple[bytes, Context, ColouredLine]]:
    """Yield each line with its end, the context before it, and its result."""
    for line in text.splitlines(keepends=True):
        coloured = colour_line(line, context)
        yield line, context, coloured
        context = coloured.after


def context_after(part: bytes, before: Context) -> Context:
    """The context in mid-line. It changes only at a triple quote, as far as the language goes."""
    return colour_line.__wrapped__(part, before).after if b'"""' in part or b"'''" in part else before


@functools.lru_cache(maxsize=20_000)
def colour_line(line: bytes, before: Context) -> ColouredLine:
    styles = bytearray(len(line))
    context, position, code_end = before, 0, len(line)
    spans = []
    while position < len(line):
        if context.quote:
            closer = _CLOSERS[context.quote].match(line, position)
            end = closer.start(1) if closer else len(line)
            if context.cuda:
                spans.append((position, end))
                context = _colour_cuda(line, position, end, context, styles)
            else:
                _paint(styles, position, end, Style.STRING)
            position = closer.end() if closer else end
            if closer:
                _paint(styles, end, position, Style.STRING)
                context = Context(docstring_due=False)
        elif context.cuda:
            spans.append((position, len(line)))
            context, position = _colour_cuda(line, position, len(line), context, styles), len(line)
        else:
            context, position, code_end = _colour_python(line, position, context, styles)

    if before.quote or before.cuda:
        return ColouredLine(
            bytes(styles), context, _STRING_LEVEL + before.depth, context.depth > before.depth, tuple(spans)
        )
    code = line[:code_end].rstrip()
    if code and not context.quote:
        context = context._replace(docstring_due=code.endswith(b":"))
    spaced = line.expandtabs(4)
    indent = min(len(spaced) - len(spaced.lstrip()), _STRING_LEVEL - 1)
    opens = bool(context.quote) or code.endswith((b":", b"(", b"[", b"{"))
    return ColouredLine(bytes(styles), context, indent, opens, tuple(spans))


def _paint(styles: bytearray, begin: int, end: int, style: Style) -> None:
    styles[begin:end] = bytes((style,)) * (end - begin)


def _colour_python(line: bytes, position: int, context: Context, styles: bytearray) -> tuple[Context, int, int]:
    """Go to the end of the line or into a triple quote. Also return where the line's comment starts."""
    previous = b""
    for token in _PYTHON.finditer(line, position):
        begin, end = token.span()
        if word := token["word"]:
            called = Style.FUNCTION if token["call"] is not None else Style.PLAIN
            attribute = line[begin - 1 : begin] == b"."
            style = Style.TYPE if previous == b"class" else called if attribute else _PYTHON_WORDS.get(word, called)
            _paint(styles, begin, end, style)
            previous = word
        elif token["comment"]:
            _paint(styles, begin, end, Style.COMMENT)
            return context, len(line), begin
        elif token["triple"]:
            _paint(styles, begin, end, Style.STRING)
            docstring = context.docstring_due and not line[:begin].strip()
            formatted = b"f" in token[0].lower()
            return Context(not docstring, token["triple"], docstring_due=False, formatted=formatted), end, len(line)
        elif string := token["string"]:
            _paint(styles, begin, end, Style.STRING)
            if len(string) > 2 and _LOOKS_LIKE_CPP.search(string):
                _paint(styles, token.start("string") + 1, end - 1, Style.PLAIN)
                _colour_cuda(line, token.start("string") + 1, end - 1, Context(cuda=True), styles)
        else:
            _paint(styles, begin, end, Style.NUMBER if token["number"] else Style.BUILTIN)
    return context, len(line), len(line)


def _colour_cuda(line: bytes, position: int, stop: int, context: Context, styles: bytearray) -> Context:
    in_comment, depth = context.block_comment, context.depth
    while position < stop:
        if in_comment:
            close = line.find(b"*/", position, stop)
            end = stop if close < 0 else close + 2
            _paint(styles, position, end, Style.COMMENT)
            in_comment, position = close < 0, end
            continue
        token = _CUDA.search(line, position, stop)
        if token is None:
            break
        begin, position = token.span()
        if word := token["word"]:
            called = Style.FUNCTION if token["call"] is not None else Style.PLAIN
            _paint(styles, begin, position, _CUDA_WORDS.get(word, called))
        elif token["brace"]:
            depth = min(depth + 1, _MAX_DEPTH) if token["brace"] == b"{" else max(depth - 1, 0)
        elif token["comment"] or token["block"]:
            _paint(styles, begin, position, Style.COMMENT)
            in_comment = bool(token["block"])
        elif token["directive"]:
            _paint(styles, begin, position, Style.STRING)
            _paint(styles, begin, token.end("directive"), Style.KEYWORD)
        else:
            style = Style.NUMBER if token["number"] else Style.STRING if token["string"] else Style.BUILTIN
            _paint(styles, begin, position, style)
    return context._replace(block_comment=in_comment, depth=depth)
