"""Works out how deep each statement is nested when the indentation no longer says.

A block's start is known; its end is not. Every way of ending blocks is given a cost, high where Python would refuse
it and low where it is merely unusual, and a beam search finds the cheapest.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple

from workbench.source.indentation.logical_lines import Statement

_INVALID = 1000.0
_BEAM = 24
_MAX_DEPTH = 20
_JUMPS = ("return", "raise", "break", "continue")
_FOLLOWS = {
    "elif": ("if", "elif"),
    "else": ("if", "elif", "for", "while", "except"),
    "except": ("try", "except"),
    "finally": ("try", "except", "else"),
}
# How readily a statement stays in a block when nothing else speaks for or against.
_HOLD = {"for": 0.3, "while": 0.6, "with": 0.3, "try": 1.0, "def": 3.0, "class": 3.0, "match": 3.0, "case": 0.5}
_NAME = re.compile(r"(?<![\w.])(?:self\.)?[^\W\d]\w*")


@dataclass(frozen=True)
class _Facts:
    kind: str  # the first word; for a decorator, that of what it decorates
    opens: bool
    indented: bool
    member: bool  # a method, or its decorator
    gap: float  # how far blank lines and comments set it apart from the statement before
    assigns: frozenset[str]
    uses: frozenset[str]


class _Block(NamedTuple):
    header: int
    first_header: int  # of the `if` or `try` that this clause belongs to


_Stack = tuple[_Block, ...]


class _Path(NamedTuple):
    cost: float
    before: "_Path | None"
    kept: _Stack  # the blocks around the statement
    choices: int  # the number of depths that were valid for it
    continues: _Block | None


def nest(statements: list[Statement], lines: list[str]) -> list[tuple[int, bool]]:
    """Each statement's depth, and whether it is a guess."""
    search = _Search(statements, lines)
    beam: dict[_Stack, _Path] = {(): _Path(0.0, None, (), 1, None)}
    for index in range(len(statements)):
        options = []
        for stack, path in beam.items():
            costs = [search.cost(index, stack, depth) for depth in range(len(stack) + 1)]
            choices = sum(cost < _INVALID for cost in costs)
            for depth, cost in enumerate(costs):
                continues = stack[depth] if search.facts[index].kind in _FOLLOWS and depth < len(stack) else None
                step = _Path(path.cost + cost, path, stack[:depth], choices, continues)
                opened = _Block(index, continues.first_header if continues else index)
                opens = search.facts[index].opens and depth < _MAX_DEPTH
                options.append(((*step.kept, opened) if opens else step.kept, step))
        options.sort(key=lambda option: option[1].cost)
        beam = {}
        for stack, step in options:
            if len(beam) < _BEAM and step.cost < options[0][1].cost + _INVALID / 2:
                beam.setdefault(stack, step)
    last = min(beam.items(), key=lambda item: item[1].cost + _INVALID * search.has_open_try(item[0]))[1]
    result: list[tuple[int, bool]] = []
    continued = set()
    while last.before is not None:
        if last.choices == 1:  # else the block that it continues is itself a guess
            continued.add(last.continues)
        # A statement before a later `else` or `except` has to be in the block that it continues.
        held = (
            bool(last.kept)
            and last.kept[-1] in continued
            and len(last.kept) >= search.open_after(last.before, len(result))
        )
        result.append((len(last.kept), last.choices != 1 and not held))
        last = last.before
    return result[::-1]


class _Search:
    def __init__(self, statements: list[Statement], lines: list[str]) -> None:
        self.facts = [_facts(statements, index, lines) for index in range(len(statements))]
        self._margin_known = any(facts.indented for facts in self.facts)
        self._codes = [statement.code for statement in statements]
        # For each statement: where each name that it uses was first assigned in its function.
        self._born: list[list[tuple[str, int]]] = []
        first: dict[str, int] = {}
        for index, facts in enumerate(self.facts):
            if facts.member or (self._margin_known and not facts.indented and facts.kind in ("def", "class")):
                first = {}
            self._born.append([(name, first[name]) for name in facts.uses if name in first])
            first.update({name: index for name in facts.assigns if name not in first})

    def open_after(self, path: _Path, later: int) -> int:
        """The number of open blocks after the statement that `later + 1` others follow."""
        return len(path.kept) + self.facts[len(self.facts) - later - 2].opens

    def has_open_try(self, blocks: _Stack) -> bool:
        return any(self.facts[block.header].kind == "try" for block in blocks)

    def cost(self, index: int, stack: _Stack, depth: int) -> float:
        facts, kept, closed = self.facts[index], stack[:depth], stack[depth:]
        if not self._is_valid(index, kept, closed):
            return _INVALID + len(closed)
        if facts.kind in _FOLLOWS:
            return 0.4 * sum(self.facts[block.header].kind in ("if", "elif") for block in closed[1:]) + 3 * (
                facts.kind == "else" and self.facts[closed[0].header].kind in ("for", "while", "except")
            )
        if index and self.facts[index - 1].opens:
            return 0.0
        cost = sum(max(self._hold(index, block), 0) for block in closed if not self._has_ended(index, block, stack))
        return cost + (max(-self._hold(index, kept[-1]), 0) if kept else 0)

    def _has_ended(self, index: int, block: _Block, stack: _Stack) -> bool:
        return self.facts[index].member or (block == stack[-1] and self.facts[index - 1].kind in _JUMPS)

    def _is_valid(self, index: int, kept: _Stack, closed: _Stack) -> bool:
        facts = self.facts[index]
        kinds = [self.facts[block.header].kind for block in kept]
        if self._margin_known and facts.indented != bool(kept):
            return False
        if index and (self.facts[index - 1].opens or self._codes[index - 1].startswith("@")):
            return not closed
        if facts.kind in _FOLLOWS:
            return (
                bool(closed)
                and self.facts[closed[0].header].kind in _FOLLOWS[facts.kind]
                and not self.has_open_try(closed[1:])
            )
        if self.has_open_try(closed) or (index and self.facts[index - 1].kind in _JUMPS and not closed and kept):
            return False
        if facts.member:
            return kinds[-1:] == ["class"]
        if (facts.kind == "case") != (kinds[-1:] == ["match"]):
            return False
        scope = next((kind for kind in reversed(kinds) if kind in ("def", "class")), None)
        if facts.kind == "return" or (any(name.startswith("self") for name in facts.uses) and facts.kind != "def"):
            return scope == "def"
        if facts.kind in ("break", "continue"):
            return "for" in kinds or "while" in kinds
        # Once its methods have begun, a class has little else: the rest belongs to the last method.
        return not (
            kinds[-1:] == ["class"]
            and closed
            and self.facts[closed[0].header].member
            and facts.kind not in ("def", "class")
            and self.facts[index - 1].kind not in _JUMPS
        )

    def _hold(self, index: int, block: _Block) -> float:
        """Above zero, the statement seems to belong in the block; below, after it."""
        facts, header = self.facts[index], self.facts[block.header]
        hold = _HOLD.get(header.kind, -0.5) - facts.gap
        if header.kind in ("def", "class"):
            hold += facts.gap if facts.gap < 3 else 0  # one blank line does not end a function
            called = re.match(r"(?:async )?\w+ (\w+)", self._codes[block.header])
            outside = facts.kind in ("def", "class") or (called is not None and called[1] in facts.uses)
            return hold - (4.0 if outside and (header.indented or not self._margin_known) and not header.member else 0)
        if facts.kind == "return" and self._ends_function(index):
            mirrors = header.kind in ("else", "except") and self.facts[block.header - 1].kind in ("return", "raise")
            return 3.0 if mirrors else hold if header.kind == "with" else -4.0
        # A name that only this block defines would be unbound, or stale, outside it.
        if any(born >= block.header and not name.startswith("self.") for name, born in self._born[index]):
            hold += 0.7 if header.kind == "with" else 2.5
        if header.kind in ("if", "elif", "else") and self._is_like_the_last(index, block):
            hold += 0.8
        before = {name for facts in self.facts[block.first_header : block.header] for name in facts.assigns}
        here = {name for facts in self.facts[block.header : index] for name in facts.assigns}
        if facts.assigns & (before - here):
            hold += 2.5  # the branches of one `if` tend to set the same names
        if header.kind == "if" and (awaited := self._awaited(block)) - here and facts.assigns & awaited:
            hold += 2.0
        return hold - 0.3 * (facts.kind == header.kind)

    def _is_like_the_last(self, index: int, block: _Block) -> bool:
        """Two calls of one function in a row, or two steps on one variable, are usually in one block."""
        heads = {re.split(r"[(=]", code)[0] for code in self._codes[index - 1 : index + 1]}
        is_call = not self.facts[index].assigns and not self.facts[index].opens
        return len(heads) == 1 and (is_call or block.header != block.first_header)

    def _awaited(self, block: _Block) -> set[str]:
        """In `if x is None:`, the block goes on until it has set x."""
        return set(re.findall(r"([\w.]+) is None", self._codes[block.header]))

    def _ends_function(self, index: int) -> bool:
        following = self.facts[index + 1 : index + 2]
        return (
            not following or following[0].kind in ("def", "class") or (self._margin_known and not following[0].indented)
        )


def _facts(statements: list[Statement], index: int, lines: list[str]) -> _Facts:
    statement, end = statements[index], index
    while statements[end].code.startswith("@") and end + 1 < len(statements):
        end += 1
    start = index
    while start and statements[start - 1].code.startswith("@"):
        start -= 1
    subject = statements[end].code.removeprefix("async ")
    word = re.match(r"\w*", subject)
    kind = word[0] if word and (statement.opens or word[0] not in ("match", "case")) else ""
    decorators = [other.code for other in statements[start:end]]
    member = re.match(r"def \w+\(\s*(?:self|cls)\b", subject) is not None or "@staticmethod" in decorators
    between = lines[statements[index - 1].last_line + 1 : statement.line] if index else []
    gap = 1.5 * min(sum(not line.strip() for line in between), 3) + 0.3 * any(line.strip() for line in between)
    assigns, uses = _names(statement.code, kind)
    return _Facts(kind, statement.opens, bool(statement.indent), member, gap, assigns, uses)


def _names(code: str, kind: str) -> tuple[frozenset[str], frozenset[str]]:
    if kind == "def":
        return frozenset(_NAME.findall(code)), frozenset()
    if kind in ("import", "from"):
        return frozenset(re.findall(r"(\w+)\s*(?:,|$)", code)), frozenset()
    target = re.match(r"for (.*?) in |([\w., ()]+?)(?::[^=]+)?=(?!=)", code)
    if target and (target[1] or not re.search(r"\w\(|^(?:if|elif|while|return|assert)\b", target[2])):
        return frozenset(_NAME.findall(target[1] or target[2])), frozenset(_NAME.findall(code[target.end() :]))
    return frozenset(re.findall(r"\bas (\w+)", code)), frozenset(_NAME.findall(code))
