"""Finds where a line was written when the way from the literal to the compiled text is not known."""

import difflib
import heapq
from collections.abc import Sequence

from workbench.source.cxx import lexer, rewritten_lines
from workbench.source.embedded.evaluator import traced
from workbench.source.embedded.evaluator.traced import NOWHERE, Traced

_MIN_LIKENESS = 0.55
_REACH = 150  # lines on each side that vote
_SHORTLIST = 60


def origin(text: str, offset: int, strings: Sequence[Traced]) -> int:
    """The origin of `text[offset]`: on the line most like its own, among neighbours most like its own.

    Of equally good lines, that of the earliest string wins. Returns NOWHERE when nothing is like it.
    """
    lines = text.split("\n")
    row, column = text.count("\n", 0, offset), offset - text.rfind("\n", 0, offset) - 1
    ours, wanted = [_squeeze(line) for line in lines], set(_words(lines[row]))
    pool = [string.split("\n") for string in strings]
    squeezed = [[_squeeze(line) for line in string] for string in pool]
    near = []
    for which, string in enumerate(pool):
        for at, line in enumerate(string):
            if shared := len(wanted & (words := set(_words(line)))):
                near.append((shared / len(wanted | words), -which, -at))
    best, best_score = None, 0.0
    for _, which, at in heapq.nlargest(_SHORTLIST, near):
        which, at = -which, -at
        likeness = _likeness(lines[row], pool[which][at])
        support = _support(ours, row, squeezed[which], at)
        if likeness + support >= _MIN_LIKENESS and likeness + support > best_score:
            best, best_score = (which, at), likeness + support
    if best is None:
        return NOWHERE
    which, at = best
    start = sum(len(line) + 1 for line in pool[which][:at])
    written = traced.cut(strings[which], start, start + len(pool[which][at]))
    return written.origins[min(rewritten_lines.same_column(lines[row], column, written), len(written) - 1)]


def _squeeze(line: str) -> str:
    return "".join(line.split())


def _words(line: str) -> list[str]:
    return [token.text for token in lexer.fragment_tokens(line)]


def _likeness(line: str, other: str) -> float:
    return difflib.SequenceMatcher(None, _words(line)[:500], _words(other)[:500], autojunk=False).ratio()


def _support(ours: list[str], row: int, theirs: list[str], at: int) -> float:
    """Up to 0.5 for lines that are equal at the same distance; near ones count most."""
    votes = total = 0.0
    for step in range(-min(row, _REACH), min(len(ours) - row, _REACH)):
        if step and ours[row + step]:
            total += 1 / abs(step)
            if 0 <= at + step < len(theirs) and ours[row + step] == theirs[at + step]:
                votes += 1 / abs(step)
    return 0.5 * votes / total if total else 0.0
