"""The values that the evaluator has besides plain data, and the record of changes that lets it try both branches."""

import ast
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from workbench.source.embedded.evaluator.traced import HOLE


class Unknown:
    """A value that only running the file would give."""


UNKNOWN = Unknown()
MOST_ITEMS = 20_000  # in one value, at all depths
_UNBOUND = object()


class OutOfSteps(Exception):
    """The evaluator has used up its budget for this file."""


@dataclass(frozen=True)
class Imported:
    """Something imported or built in, by its dotted name."""

    name: str


@dataclass(eq=False)
class Scope:
    parent: "Scope | None" = None
    names: dict[str, Any] = field(default_factory=dict)
    outer: dict[str, "Scope"] = field(default_factory=dict)  # where global and nonlocal names live
    is_class: bool = False
    returned: list[Any] = field(default_factory=list)  # everything that the function may have returned
    may_have_jumped: bool = False  # the current loop met a break or continue under an unknown condition

    def owner(self, name: str) -> "Scope | None":
        scope: Scope | None = self.outer.get(name, self)
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class Closure:
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    scope: Scope
    defaults: dict[str, Any]
    decorators: frozenset[str] = frozenset()


@dataclass(eq=False)
class Object:
    """A class, whose `bases` are the file's own classes that it extends, or an instance, whose base is its class."""

    bases: tuple["Object", ...]
    names: dict[str, Any]
    is_class: bool

    def find(self, name: str) -> Any:
        pending = [self]
        for holder in pending:
            if name in holder.names:
                return holder.names[name]
            pending.extend(base for base in holder.bases if base not in pending)
        return UNKNOWN


@dataclass(frozen=True, eq=False)
class Partial:
    function: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Method:
    """A method of plain data."""

    receiver: Any
    name: str


def is_known(value: Any, budget: int = MOST_ITEMS) -> bool:
    """True for plain data with nothing unknown inside. What is huge or holds itself counts as unknown."""
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, list | tuple | dict):
            budget -= len(item) + 1
            pending.extend(item.items() if isinstance(item, dict) else item)
        if budget < 0 or isinstance(item, Unknown | Imported | Closure | Object | Partial | Method):
            return False
        if isinstance(item, str) and HOLE in item:
            return False
    return True


def extent(value: Any) -> tuple[int, int]:
    """The items and characters in a value. A part counts as often as it occurs. Counting stops past `MOST_ITEMS`."""
    items, characters, pending = 0, 0, [value]
    while pending:
        item = pending.pop()
        if isinstance(item, str | PurePosixPath):
            characters += len(item if isinstance(item, str) else str(item))
        elif isinstance(item, list | tuple | dict):
            if (items := items + len(item)) > MOST_ITEMS:
                break
            pending.extend([*item, *item.values()] if isinstance(item, dict) else item)
    return items, characters


def truth(value: Any) -> bool | None:
    if isinstance(value, list | tuple | dict) and value:
        return True if any(item is not UNKNOWN for item in value) else None
    return bool(value) if is_known(value) else None


def either(first: Any, second: Any) -> Any:
    """The value of something that may be one or the other."""
    if first is second or second is _UNBOUND:
        return first
    if first is _UNBOUND:
        return second
    return first if is_known(first) and is_known(second) and first == second else UNKNOWN


# A change is to one key of a dict, or to a whole list (the key is then None).
Changes = dict[tuple[int, Any], tuple[Any, Any]]


class Journal:
    """Every change to a dict or a list goes through here, so that a branch can be undone."""

    def __init__(self) -> None:
        self._open: list[Changes] = []

    def store(self, holder: Any, key: Any, value: Any) -> None:
        if self._open and (id(holder), key) not in self._open[-1]:
            self._open[-1][id(holder), key] = holder, self._load(holder, key)
        self._put(holder, key, value)

    @contextmanager
    def undone(self) -> Iterator[Changes]:
        """Undo the block's changes at its end, and leave their last values in what was yielded."""
        changes: Changes = {}
        self._open.append(changes)
        try:
            yield changes
        finally:
            self._open.pop()
            for slot, (holder, before) in changes.items():
                changes[slot] = holder, self._load(holder, slot[1])
                self._put(holder, slot[1], before)

    def merge(self, first: Changes, second: Changes) -> None:
        """Apply what two branches agree on. What they differ in becomes unknown."""
        for slot, (holder, _) in (first | second).items():
            unchanged = holder, self._load(holder, slot[1])
            value = either(first.get(slot, unchanged)[1], second.get(slot, unchanged)[1])
            self.store(holder, slot[1], [UNKNOWN] if isinstance(holder, list) and value is UNKNOWN else value)

    @staticmethod
    def _load(holder: Any, key: Any) -> Any:
        return list(holder) if isinstance(holder, list) else holder.get(key, _UNBOUND)

    @staticmethod
    def _put(holder: Any, key: Any, value: Any) -> None:
        if isinstance(holder, list):
            holder[:] = value
        elif value is _UNBOUND:
            holder.pop(key, None)
        else:
            holder[key] = value
