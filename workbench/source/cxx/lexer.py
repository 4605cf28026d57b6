"""C++ tokens and preprocessor directives, with their offsets. Nothing is expanded."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

_COMMENT = r"//(?:\\\r?\n|[^\n])*|/\*(?s:.*?)\*/"
_RAW_STRING = r'R"(?P<fence>[^\s()\\]{0,16})\((?s:.*?)\)(?P=fence)"'
_STRING = rf"""(?:u8|[uUL])?(?:{_RAW_STRING}|"(?:\\\r?\n|\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+')"""
_NUMBER = r"\.?\d(?:[eEpP][+-]|'\w|[\w.])*"
_DIRECTIVE = rf"""^[ \t]*(?:/\*.*?\*/[ \t]*)?\#(?:\\[ \t]*\r?\n|{_COMMENT}|"(?:\\.|[^"\\\n])*"|'"'|[^\n])*"""
_CODE = re.compile(rf"(?P<skip>{_COMMENT}|\\[ \t]*\r?\n)|{_STRING}|{_NUMBER}|[\w$\x80-\xff]+|::|->|\#\#|\S", re.ASCII)
_TOKEN = re.compile(rf"(?P<directive>{_DIRECTIVE})|{_CODE.pattern}", re.MULTILINE | re.ASCII)
_LAYOUT = re.compile(rf"(?P<kept>{_STRING}|{_NUMBER}|\w+)|(?P<marker>\n\#(?:line)? \d+[^\n]*\n)|{_COMMENT}", re.ASCII)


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


def _directive(text: str, start: int, end: int) -> Directive:
    after_hash = next(found.end() for found in re.finditer(r"/\*.*?\*/|#", text[start:end]) if found[0] == "#")
    found = _CODE.finditer(text, start + after_hash, end)
    tokens = [Token(one[0], one.start()) for one in found if one.lastgroup != "skip"]
    return Directive(tokens[0].text if tokens else "", tokens[1:], start, end)


def lex(text: str) -> tuple[list[Token], list[Directive]]:
    """Split text into code and directives. Comments, and the code under `#if 0`, are left out."""
    tokens: list[Token] = []
    directives: list[Directive] = []
    dead_depth = 0
    for found in _TOKEN.finditer(text):
        if found.lastgroup == "directive":
            directive = _directive(text, *found.span())
            if dead_depth:
                dead_depth += directive.keyword.startswith("if")
                dead_depth -= directive.keyword == "endif" or (dead_depth == 1 and directive.keyword.startswith("el"))
            elif directive.keyword == "if" and [token.text for token in directive.tokens] == ["0"]:
                dead_depth = 1
            if not dead_depth or directive.keyword.startswith(("if", "el", "endif")):
                directives.append(directive)
        elif found.lastgroup != "skip" and not dead_depth:
            tokens.append(Token(found[0], found.start()))
    return tokens, directives


def included_name(directive: Directive) -> tuple[str, bool] | None:
    """The header that an #include names, and whether it is in quotes."""
    written = "".join(token.text for token in directive.tokens)
    found = re.match(r'<([^>]+)>|"([^"]+)"', written) if directive.keyword == "include" else None
    return (found[1] or found[2], bool(found[2])) if found else None


def words(tokens: Sequence[Token]) -> set[str]:
    """The names in some code, less members reached by `.` or `->`. `a::b` counts as `a`, `b` and `a::b`."""
    texts = ["", "", *(token.text for token in tokens)]
    found = set()
    for scope, before, text in zip(texts, texts[1:], texts[2:], strict=False):
        if text.isidentifier() and (before not in (".", "->") or scope in (".", ")")):
            found.add(text)
            if before == "::" and scope.isidentifier():
                found.add(f"{scope}::{text}")
    return found


def reach(start: Iterable[str], uses: dict[str, set[str]]) -> set[str]:
    """`start`, and all that it leads to through `uses`."""
    found = set(start)
    fresh = found & uses.keys()
    while fresh:
        added = set(itertools.chain.from_iterable(uses[name] for name in fresh)) - found
        found |= added
        fresh = added & uses.keys()
    return found


def without_layout(text: str) -> str:
    """The same for any two texts that differ only in comments, blank space and line markers."""
    literals = []

    def plain(found: re.Match[str]) -> str:
        if found["kept"] is None:
            return "\n" if found["marker"] else " "
        if found[0].endswith(('"', "'")):
            literals.append(found[0])
        return found[0]

    lines = _LAYOUT.sub(plain, text).replace("\\\n", "").split("\n")
    return "\n".join([*(" ".join(line.split()) for line in lines if line.strip()), *literals])
