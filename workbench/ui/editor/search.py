"""Finds a pattern in a text. It needs only the standard library, so that it starts quickly as a process of its own.

Nothing can interrupt a regular expression that backtracks without end, short of ending its process.
"""

import itertools
import json
import re
import signal
import sys
from typing import NamedTuple

MOST_MATCHES = 20_000
_SEPARATE_EDITS = 1000  # more are applied as one


class Query(NamedTuple):
    text: str
    pattern: str
    regex: bool = False
    match_case: bool = False
    whole_word: bool = False
    replacement: str | None = None
    only: tuple[int, int] | None = None  # the span of the one match to replace


class Found(NamedTuple):
    spans: list[tuple[int, int]]  # in UTF-8 bytes, up to `MOST_MATCHES`
    edits: list[tuple[int, int, str]]  # in characters
    replaced: int = 0
    bad_pattern: str = ""
    bad_replacement: str = ""


def find(query: Query) -> Found:
    text, source = query.text, query.pattern if query.regex else re.escape(query.pattern)
    try:
        pattern = re.compile(source, re.MULTILINE | (0 if query.match_case else re.IGNORECASE))
        if query.whole_word:
            bare = re.sub(r"^\(\?[aimsux]+\)", "", source)  # such flags may stand only at the start
            pattern = re.compile(rf"(?<!\w)(?:{bare})(?!\w)", pattern.flags)
    except (re.error, OverflowError, RecursionError) as error:
        return Found([], [], bad_pattern=str(error).partition(" at position")[0])
    matches = list(itertools.islice(pattern.finditer(text), MOST_MATCHES))
    edges = [0, *(edge for match in matches for edge in match.span())]
    if not text.isascii():
        lengths = (len(text[a:b].encode("utf-8", "replace")) for a, b in itertools.pairwise(edges))
        edges = [0, *itertools.accumulate(lengths)]
    spans = list(zip(edges[1::2], edges[2::2], strict=True))
    if query.replacement is None:
        return Found(spans, [])
    template = _with_groups(query.replacement) if query.regex else query.replacement.replace("\\", "\\\\")
    if query.only:
        matches = [match for span, match in zip(spans, matches, strict=True) if span == tuple(query.only)]
    try:
        if len(matches) > _SEPARATE_EDITS:
            whole, count = pattern.subn(template, text)
            return Found(spans, [(0, len(text), whole)], count)
        return Found(spans, [(*match.span(), match.expand(template)) for match in matches], len(matches))
    except (re.error, IndexError) as error:
        return Found(spans, [], bad_replacement=str(error).partition(" at position")[0])


def _with_groups(replacement: str) -> str:
    """$1 is a group as well as \\1, and $$ is a dollar sign."""
    return re.sub(r"\$(\$|\d\d?)", lambda mark: "$" if mark[1] == "$" else rf"\g<{mark[1]}>", replacement)


if __name__ == "__main__":
    signal.setitimer(signal.ITIMER_VIRTUAL, float(sys.argv[1]))  # its signal ends the process
    json.dump(find(Query(*json.load(sys.stdin))), sys.stdout)
