"""Just enough reading of C++ and CUDA to find a token, a function or a macro in text that may not compile."""

import difflib
import re
from collections.abc import Iterator
from typing import NamedTuple

_COMMENT = r"//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)"
_TOKEN = re.compile(
    rf"""(?P<comment>{_COMMENT})|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){{1,4}}'"""
    r"|\.?\d(?:[eEpP][-+]|['\w.])*|\w+|::|[^\s\\]",
    re.DOTALL,
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.MULTILINE)
_AFTER_PARAMETERS = re.compile(r"\s*(?:(?:const|noexcept)\s*)*(?:->[^;{}]*)?([;{])")
_NOT_A_TYPE = re.compile(r"[=?]|\b(?:return|else|new|throw|case)\b|[.,(+!|/-]\s*$")


class Token(NamedTuple):
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


class Function(NamedTuple):
    start: int  # of its return type, or of what comes before that
    name_start: int
    end: int  # past its signature
    signature: str  # on one line, without comments
    defined: bool
    nested: bool  # inside braces: a namespace, a class or an extern block


def tokens(text: str, start: int = 0, end: int | None = None) -> list[Token]:
    found = _TOKEN.finditer(text, start, len(text) if end is None else end)
    return [Token(match[0], match.start()) for match in found if not match["comment"]]


def code_only(text: str) -> str:
    """The text with comments and the insides of strings blanked, so that offsets hold."""

    def blank(match: re.Match[str]) -> str:
        if match["comment"]:
            return re.sub(r"[^\n]", " ", match[0])
        return (
            match[0][0] + " " * (len(match[0]) - 2) + match[0][-1]
            if match[0][1:] and match[0][0] in "\"'"
            else match[0]
        )

    return _TOKEN.sub(blank, text)


def closing(code: str, opening: int) -> int | None:
    """The offset past the parenthesis that closes the one at `opening`."""
    depth = 0
    for match in re.compile(r"[()]").finditer(code, opening):
        depth += 1 if match[0] == "(" else -1
        if depth == 0:
            return match.end()
    return None


def functions(text: str, name: str) -> list[Function]:
    """The declarations and definitions of a function."""
    if name not in text:
        return []
    code = _DIRECTIVE.sub(lambda match: ";" * len(match[0]), code_only(text))
    found = []
    for match in re.finditer(rf"\b{re.escape(name)}\s*(?:<[^;(){{}}<]*>\s*)?\(", code):
        end = closing(code, match.end() - 1)
        after = _AFTER_PARAMETERS.match(code, end) if end else None
        start = max(code.rfind(stop, 0, match.start()) for stop in ";{}") + 1
        head = code[start : match.start()]
        bare = re.sub(r"<.*>|\(.*\)", "", head, flags=re.DOTALL)
        if after and bare.strip(": \n\t") and not _NOT_A_TYPE.search(bare) and not re.fullmatch(r"\s*(\w+::)+", bare):
            start += len(head) - len(head.lstrip())
            end = start + len(code[start : after.start(1)].rstrip())
            signature = " ".join(_TOKEN.sub(lambda m: " " if m["comment"] else m[0], text[start:end]).split())
            signature = signature.replace("( ", "(").replace(" )", ")")
            nested = code.count("{", 0, start) > code.count("}", 0, start)
            found.append(Function(start, match.start(), end, signature, after[1] == "{", nested))
    return found


def macro_definitions(text: str) -> Iterator[tuple[int, int]]:
    for match in _DIRECTIVE.finditer(text):
        if re.match(r"\s*#\s*define\b", match[0]):
            yield match.span()


def assembly_strings(text: str) -> Iterator[list[Token]]:
    """The instruction strings of each asm statement."""
    code = code_only(text)
    for match in re.finditer(r"\b(?:asm|__asm|__asm__)\b[\s\w\\]*\(", code):
        end = closing(code, match.end() - 1) or len(code)
        operands = code.find(":", match.end(), end)
        if strings := [t for t in tokens(text, match.end(), operands if operands > 0 else end) if t.text[0] == '"']:
            yield strings


def same_column(line: str, column: int, other: str) -> int:
    """The place in `other` that corresponds to `line[column]`, where one is a rewriting of the other."""
    ours, theirs = tokens(line), tokens(other)
    if not ours or not theirs:
        return 0
    index = next((index for index, token in enumerate(ours) if column < token.end), len(ours) - 1)
    long = len(ours) * len(theirs) > 250_000
    matcher = difflib.SequenceMatcher(None, [t.text for t in ours], [t.text for t in theirs], autojunk=long)
    tag, low, _, their_low, their_high = next(op for op in matcher.get_opcodes() if op[1] <= index < op[2])
    if tag == "equal":
        return theirs[their_low + index - low].start + max(column - ours[index].start, 0)
    # What is only on our side came out of a macro or a field: point at the nearest name.
    changed = theirs[their_low:their_high] or reversed(theirs[: their_low + 1])
    return next((t.start for t in changed if t.text.isidentifier()), theirs[min(their_low, len(theirs) - 1)].start)
