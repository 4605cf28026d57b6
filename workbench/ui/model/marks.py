"""Keeps diagnostics on their lines while the text changes under them."""

import difflib
import itertools
import operator
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import replace

from workbench.core.explanation import STEP_TOOL
from workbench.core.request import Request
from workbench.core.result import Result
from workbench.core.sent import all_sources
from workbench.ui.model.state import CANDIDATE, Marks

_LINTED_TOOLS = ("nvcc", "ptxas", "g++", "python", "pyflakes", "triton")
_DIFF_LIMIT_LINES = 300  # beyond this a diff would hold up typing


def _common_lines(these: Iterable[str], those: Iterable[str], most: int) -> int:
    """How many lines are equal from the start."""
    return min(next(itertools.compress(itertools.count(), map(operator.ne, these, those)), most), most)


def line_map(old: str, new: str) -> Callable[[int], int | None]:
    """Map a line of `old`, counted from 1, to its place in `new`, or to None if it was edited."""
    if old == new:
        return lambda line: line
    before, after = old.split("\n"), new.split("\n")
    shortest = min(len(before), len(after))
    head = _common_lines(before, after, shortest)
    tail = _common_lines(reversed(before), reversed(after), shortest - head)
    blocks = [(0, 0, head), (len(before) - tail, len(after) - tail, tail)]
    middles = before[head : len(before) - tail], after[head : len(after) - tail]
    if max(map(len, middles)) <= _DIFF_LIMIT_LINES:
        matches = difflib.SequenceMatcher(None, *middles, autojunk=False).get_matching_blocks()
        blocks += [(head + a, head + b, size) for a, b, size in matches]
    return lambda line: next((line - a + b for a, b, size in blocks if a < line <= a + size), None)


def texts_of(request: Request) -> dict[str, str]:
    others = (file for file in all_sources(request) if file not in (request.candidate, request.problem))
    return {**{file.name: file.text for file in others}, CANDIDATE: request.candidate.text}


def marks_of(request: Request, result: Result) -> Marks:
    """A step's mark stays in the reference, even if the two files have one name."""
    own = request.candidate.name
    return Marks(
        texts_of(request),
        tuple(replace(d, file=CANDIDATE) if d.file == own and d.tool != STEP_TOOL else d for d in result.diagnostics),
        tuple(replace(k, file=CANDIDATE) if k.file == own else k for k in result.kernels),
    )


def follow(marks: Marks, texts: Mapping[str, str]) -> Marks:
    """Move the marks to where their lines now are, and drop those whose line was edited.

    Explain's marks in the reference speak of the whole candidate, so any edit drops them.
    """
    changed = {name: texts[name] for name, text in marks.texts.items() if texts.get(name, text) != text}
    if not changed or not (marks.diagnostics or marks.kernels):
        return marks
    maps = {name: line_map(marks.texts[name], text) for name, text in changed.items()}

    def moved(file: str, line: int) -> int | None:
        return maps[file](line) if file in maps else line

    diagnostics = (d for d in marks.diagnostics if d.tool != STEP_TOOL)
    return Marks(
        {**marks.texts, **changed},
        tuple(replace(d, line=line) for d in diagnostics if (line := moved(d.file, d.line)) is not None),
        tuple(replace(k, line=line) for k in marks.kernels if (line := moved(k.file, k.line)) is not None),
    )


def with_lint(current: Marks, linted: Marks) -> Marks:
    """Replace the marks that lint can find. It links and runs nothing, so the linker's and sanitizers' stay."""
    current = follow(current, linted.texts)
    taken = {(d.file, d.line) for d in linted.diagnostics}
    kept = tuple(d for d in current.diagnostics if d.tool not in _LINTED_TOOLS and (d.file, d.line) not in taken)
    failed = any(d.severity == "error" for d in linted.diagnostics)
    return Marks(linted.texts, linted.diagnostics + kept, current.kernels if failed else linted.kernels)


def with_device_code(current: Marks, linted: Marks) -> Marks:
    """Replace nvcc's marks ahead of the rest of a lint. Kernel templates keep theirs, since they wait for g++."""
    current = follow(current, linted.texts)
    measured = {(k.file, k.line) for k in linted.kernels}
    return Marks(
        linted.texts,
        linted.diagnostics + tuple(d for d in current.diagnostics if d.tool not in ("nvcc", "ptxas")),
        linted.kernels + tuple(k for k in current.kernels if (k.file, k.line) not in measured),
    )


def with_run(current: Marks, request: Request, result: Result) -> Marks:
    """A run's marks replace the others, unless it ended before it could learn anything.

    Undefined names stay, since a run finds only those that it reaches.
    """
    if result.status in ("cancelled", "not_checked") and not (result.diagnostics or result.builds):
        return current
    new = marks_of(request, result)
    current = follow(current, new.texts)
    taken = {(d.file, d.line) for d in new.diagnostics}
    undefined = tuple(d for d in current.diagnostics if d.tool == "pyflakes" and (d.file, d.line) not in taken)
    return Marks(new.texts, new.diagnostics + undefined, new.kernels or current.kernels)
