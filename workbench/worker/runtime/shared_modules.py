"""Keeps the candidate's changes to a module that both sides import from reaching the reference."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

_ABSENT: Any = object()


class SharedModules:
    """What the names of the problem's modules, and of their classes, stood for when its code last ran.

    A candidate that replaces `helpers.norm` with its own version would otherwise be compared with itself.
    """

    def __init__(self) -> None:
        self._bindings: list[tuple[Any, dict[str, Any]]] = []
        self._patches: list[tuple[Any, str, Any]] = []

    def undo_patches(self) -> None:
        """Before the problem's code runs."""
        self._patches = []
        for owner, before in self._bindings:
            now = dict(vars(owner))
            # A name that is new in a module hides nothing; one that is new in a class may hide an inherited method.
            for name in before.keys() | now.keys() if isinstance(owner, type) else before:
                if before.get(name, _ABSENT) is not now.get(name, _ABSENT):
                    self._patches.append((owner, name, now.get(name, _ABSENT)))
                    _assign(owner, name, before.get(name, _ABSENT))

    def redo_patches(self, modules: Iterable[ModuleType]) -> None:
        """After it has run, with the modules that it now has."""
        self._bindings = [(owner, dict(vars(owner))) for module in modules for owner in _with_classes(module)]
        for patch in self._patches:
            _assign(*patch)


def _with_classes(module: ModuleType) -> Iterator[Any]:
    yield module
    classes = (value for value in list(vars(module).values()) if isinstance(value, type))
    yield from (each for each in classes if each.__module__ == module.__name__)


def _assign(owner: Any, name: str, value: Any) -> None:
    if value is not _ABSENT:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)
