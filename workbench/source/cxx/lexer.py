"""C++ tokens and preprocessor directives, with their offsets. Nothing is expanded, and any text is accepted."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

_COMMENT = r"//(?:\\\r?\n|[^\n])*|/\*(?s:.*?)\*/"
_FENCE = r"[^\s()\\]{0,16}"
_RAW_STRING = rf'R"(?P<fence>{_FENCE})\((?s:.*?)\)(?P=fence)"'
# A quote after a backslash opens nothing, so a line of them is not searched for a partner again and again.
_QUOTED = r'(?<!\\)"(?:\\\r?\n|\\.|[^"\\\n])*+"'
_CHARACTER = r"(?<!\\)'(?:\\.|[^'\\\n])++'"
_LITERAL = rf"(?:u8|[uUL])?(?:{_RAW_STRING}|{_QUOTED}|{_CHARACTER})"
_NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*"
_NAME = r"(?u:[\w$\x80-\xff]+)"  # the compiler's texts have one character for each byte of UTF-8
_CONTINUATION = r"\\[ \t]*\r?\n"
_BEFORE_HASH = r"[ \t\f\v]*+(?:/\*(?s:.*?)\*/[ \t\f\v]*)*+"
_DIRECTIVE = rf"""^{_BEFORE_HASH}\#(?:{_CONTINUATION}|{_COMMENT}|{_QUOTED}|'"'|[^\n])*"""
_CODE = rf"(?P<skip>{_COMMENT}|{_CONTINUATION})|{_LITERAL}|{_NUMBER}|{_NAME}|::|->|\#\#|\S"

_TOKEN = re.compile(_CODE, re.ASCII)
_TOKEN_OR_DIRECTIVE = re.compile(rf"(?P<directive>{_DIRECTIVE})|{_CODE}", re.MULTILINE | re.ASCII)
# A fragment may be cut in the middle of a comment.
_TOKEN_IN_FRAGMENT = re.compile(rf"(?P<comment>{_COMMENT}|/\*(?s:.*))|{_CODE}", re.ASCII)
_LAYOUT = re.compile(rf"(?P<kept>{_LITERAL}|{_NUMBER}|\w+)|(?P<marker>\n\#(?:line)? \d+[^\n]*\n)|{_COMMENT}", re.ASCII)

# After these, `.` ends an ellipsis, and `->` may start a return type or be part of `i-->N`, so no member need follow.
_NO_OBJECT = {".", "-", "}", ")", "const", "noexcept", "mutable", "constexpr", "&"}


class Token(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)

    @property
    def is_name(self) -> bool:
        return self.text.isidentifier()


class Directive(NamedTuple):
    keyword: str  # "include", "define", "if", ...
    tokens: list[Token]  # those after the keyword
    start: int
    end: int


class Lexed(NamedTuple):
    """A file's live code. Comments are left out, and so is all that is dead under `#if 0` but its conditionals."""

    tokens: list[Token]
    directives: list[Directive]


def lex(text: str) -> Lexed:
    """Split a whole file into code and directives."""
    text = str(text)  # a subclass may be slow to slice
    masked = _masked(text)
    lexed = Lexed([], [])
    dead_depth = 0  # the conditionals that are open, from the outermost `#if 0` on
    for found in _TOKEN_OR_DIRECTIVE.finditer(masked):
        start, end = found.span()
        if found.lastgroup == "directive":
            directive = _directive(text, masked, start, end)
            dead_depth = _dead_depth_after(directive, dead_depth)
            if not dead_depth or directive.keyword.startswith(("if", "el", "endif")):
                lexed.directives.append(directive)
        elif found.lastgroup != "skip" and not dead_depth:
            lexed.tokens.append(Token(text[start:end], start))
    return lexed


def _masked(text: str) -> str:
    return _mask_open_raw_strings(_mask_open_comments(text))


def _mask_open_comments(text: str) -> str:
    """Hide each `/*` that nothing closes. It then reads as code, without a search to the end of the text for each."""
    tail = text.rfind("*/") + 1
    return text[:tail] + text[tail:].replace("/*", "/@")


def _mask_open_raw_strings(text: str) -> str:
    """The same for each `R"(` that nothing closes."""
    if 'R"' not in text:
        return text
    closers = re.finditer(r'\)([^\s()\\"]{0,16})"', text)
    last_closer = {found[1]: found.start() for found in closers}
    opener = re.compile(rf'R(?="({_FENCE})\()')
    return opener.sub(lambda found: "R" if last_closer.get(found[1], -1) > found.start() else "_", text)


def _directive(text: str, masked: str, start: int, end: int) -> Directive:
    after_hash = next(found.end() for found in re.finditer(r"(?s)/\*.*?\*/|#", masked[start:end]) if found[0] == "#")
    matches = _TOKEN.finditer(masked, start + after_hash, end)
    own = [Token(text[found.start() : found.end()], found.start()) for found in matches if found.lastgroup != "skip"]
    return Directive(own[0].text if own else "", own[1:], start, end)


def _dead_depth_after(directive: Directive, depth: int) -> int:
    keyword = directive.keyword
    if depth == 0:
        return int(keyword == "if" and [token.text for token in directive.tokens] == ["0"])
    if keyword.startswith("if"):
        return depth + 1
    if keyword == "endif" or (depth == 1 and keyword.startswith("el")):
        return depth - 1
    return depth


def fragment_tokens(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    """The tokens of a line or a range, those of directives and dead code included.

    Stray backslashes are left out, since a single line of a macro ends in one.
    """
    matches = _TOKEN_IN_FRAGMENT.finditer(text, start, len(text) if end is None else end)
    return [
        Token(found[0], found.start())
        for found in matches
        if found.lastgroup not in ("comment", "skip") and found[0] != "\\"
    ]


def code_only(text: str) -> str:
    """A fragment with its comments and the insides of its literals blanked, so that offsets hold."""

    def blank(found: re.Match[str]) -> str:
        written = text[found.start() : found.end()]
        if found.lastgroup == "comment":
            return blanked(written)
        if len(written) > 1 and written.endswith(('"', "'")):
            inside = written.index(written[-1]) + 1
            return written[:inside] + blanked(written[inside:-1]) + written[-1]
        return written

    return _TOKEN_IN_FRAGMENT.sub(blank, _mask_open_raw_strings(text))


def blanked(text: str) -> str:
    """Spaces in place of everything but the line ends."""
    return "\n".join([" " * len(line) for line in text.split("\n")])


def on_one_line(tokens: Sequence[Token]) -> str:
    """The tokens as written, with one space for each gap, except just inside parentheses."""
    pieces = [token.text for token in tokens[:1]]
    for before, token in itertools.pairwise(tokens):
        is_spaced = before.end < token.start and before.text != "(" and token.text != ")"
        pieces.append(f" {token.text}" if is_spaced else token.text)
    return "".join(pieces)


def included_name(directive: Directive) -> tuple[str, bool] | None:
    """The header that an #include names, and whether it is in quotes."""
    written = "".join(token.text for token in directive.tokens)
    found = re.match(r'<([^>]+)>|"([^"]+)"', written) if directive.keyword == "include" else None
    return (found[1] or found[2], bool(found[2])) if found else None


def words(tokens: Sequence[Token]) -> set[str]:
    """The names in some code, less members reached by `.` or `->`. `a::b` counts as `a`, `b` and `a::b`.

    The string of a `_Pragma` is code too.
    """
    texts = ["", "", *(token.text for token in tokens)]
    found = set()
    for scope, before, text in zip(texts, texts[1:], texts[2:], strict=False):
        if scope == "_Pragma":
            found.update(re.findall(r"\b[A-Za-z_]\w*", text))
        elif text.isidentifier() and (before not in (".", "->") or scope in _NO_OBJECT):
            found.add(text)
            if before == "::" and scope.isidentifier():
                found.add(f"{scope}::{text}")
    return found


def without_layout(text: str) -> str:
    """The same for any two texts that differ only in comments, blank space and line markers."""
    literals = []

    def plain(found: re.Match[str]) -> str:
        if found["kept"] is None:
            return "\n" if found["marker"] else " "
        if found[0].endswith(('"', "'")):
            literals.append(text[found.start() : found.end()])
        return text[found.start() : found.end()]

    lines = _LAYOUT.sub(plain, _masked(text)).replace("\\\n", "").split("\n")
    return "\n".join([*(" ".join(line.split()) for line in lines if line.strip()), *literals])
