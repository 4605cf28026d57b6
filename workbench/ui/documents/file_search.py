"""Finds a pattern in the open tabs and in a folder's files.

It runs as a process, which reads a `Search` and writes a line of JSON for each file. Only ending a process stops a
regular expression that backtracks without end.
"""

import itertools
import re
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workbench.core.record import Record
from workbench.formats import problems
from workbench.source import documents
from workbench.ui.editor.search import Query, find

MOST_MATCHES = 2000
LIMIT_S = 10  # of processor time
_BEFORE, _AFTER = 18, 120  # characters of a line to show around the start of a match


class OpenText(Record):
    key: int  # `Buffer.key`
    name: str
    path: str | None
    text: str


class Search(Record):
    pattern: str
    regex: bool
    match_case: bool
    whole_word: bool
    folder: str | None
    open_texts: tuple[OpenText, ...]  # searched first, and in the place of their files


class Match(Record):
    line: int  # from 1
    column: int  # from 1, in characters
    length: int
    excerpt: str
    start_in_excerpt: int


class FileMatches(Record):
    name: str
    path: str | None
    key: int | None  # of the tab, if one was searched
    matches: tuple[Match, ...]


class Ending(Record):
    """The last line of the answer."""

    bad_pattern: str = ""
    limit: str = ""  # why the search stopped early


class Line(Record):
    file: FileMatches | None = None
    ending: Ending | None = None


def search(asked: Search) -> Iterator[Line]:
    query = Query("", asked.pattern, asked.regex, asked.match_case, asked.whole_word)
    if bad_pattern := find(query).bad_pattern:
        yield Line(ending=Ending(bad_pattern=bad_pattern))
        return
    left = MOST_MATCHES
    paths = problems.walk(Path(asked.folder)) if asked.folder else iter(())
    on_disk = _read_files(asked, itertools.islice(paths, problems.SCAN_LIMIT))
    for source in itertools.chain(asked.open_texts, on_disk):
        spans = [span for span in find(query._replace(text=source.text)).spans if span[0] < span[1]]
        if spans:
            matches = tuple(_matches(source.text, spans[:left]))
            yield Line(FileMatches(source.name, source.path, source.key or None, matches))
        if (left := left - len(spans)) <= 0:
            yield Line(ending=Ending(limit=f"It stopped at {MOST_MATCHES:,} matches."))
            return
    yield Line(ending=Ending(limit=f"It stopped after {problems.SCAN_LIMIT:,} files." if next(paths, None) else ""))


def _read_files(asked: Search, paths: Iterator[Path]) -> Iterator[OpenText]:
    """Each file's text as a tab would show it. One that no tab could open, such as a binary, is passed over."""
    open_paths = {Path(one.path).resolve() for one in asked.open_texts if one.path}
    for path in paths:
        try:
            if path.is_file() and path.resolve() not in open_paths:
                name = path.relative_to(asked.folder or "").as_posix()
                str(path).encode()  # a name that is not valid Unicode cannot be sent
                yield OpenText(0, name, str(path), documents.read_for_editing(path).source.text)
        except (OSError, UnicodeError, documents.DocumentError):
            continue


def _matches(text: str, spans: list[tuple[int, int]]) -> Iterator[Match]:
    data, line, counted = text.encode("utf-8", "replace"), 1, 0
    for start, end in spans:
        line, counted = line + data.count(b"\n", counted, start), start
        before = data[data.rfind(b"\n", 0, start) + 1 : start].decode()
        after = data[start : start + 4 * _AFTER].partition(b"\n")[0].decode(errors="ignore")[:_AFTER]
        lead = before.lstrip()
        if len(lead) > _BEFORE:
            lead = "…" + re.sub(r"^\w*\W+", "", lead[-_BEFORE:])  # from the start of a word
        yield Match(line, len(before) + 1, len(data[start:end].decode()), (lead + after).replace("\t", " "), len(lead))


if __name__ == "__main__":
    signal.setitimer(signal.ITIMER_VIRTUAL, LIMIT_S)  # its signal ends the process
    for answer in search(msgspec.json.decode(sys.stdin.buffer.read(), type=Search)):
        sys.stdout.buffer.write(msgspec.json.encode(answer) + b"\n")
        sys.stdout.buffer.flush()
