"""Saves the names of some modules and the data that those lead to, so that later changes can be undone in place."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, Protocol

import numpy as np
import torch

from workbench.worker.runtime.tensors import cloned, copy_into
from workbench.worker.runtime.user_code import namespace_of

_ABSENT: Any = object()
_PLAIN = frozenset({type(None), bool, int, float, str, bytes})
_LARGEST_COPY_BYTES = 64_000_000

Redo = Callable[[], object]


class Saved(Protocol):
    def undo(self) -> list[Redo]:
        """Put the object back as it was. Returns the steps that make the changes again."""


def save(modules: list[ModuleType], earlier: Mapping[int, Saved]) -> dict[int, Saved]:
    """By the id of each object. The tensors that `earlier` holds are copied again only if they have changed."""
    own = {module.__name__ for module in modules}
    found: dict[int, Saved] = {id(module): _Names(module) for module in modules}
    seen = {*found, *(id(vars(each)) for each in modules), id(sys.modules), id(sys.path), id(sys.meta_path)}
    waiting = [value for module in modules for value in _named_values(module)]
    for value in waiting:  # grows while it is read
        if id(value) in seen:
            continue
        seen.add(id(value))
        saved, parts = _read(value, own)
        if saved:
            known = earlier.get(id(value))
            found[id(value)] = known.updated() if isinstance(known, _Tensor) else saved()
        if not _PLAIN.issuperset(map(type, parts)):
            waiting += parts
    return found


def _read(value: Any, own_modules: set[str]) -> tuple[Callable[[], Saved] | None, list[Any]]:
    """How to save an object, and the objects inside it. Those of installed packages' classes are left alone."""
    kind = type(value)
    if issubclass(kind, dict):
        return partial(_Keys, value), list(dict.values(value))
    if issubclass(kind, list | set):
        return partial(_Items, value), list(value)
    if issubclass(kind, tuple):
        return None, list(value)
    if kind in (torch.Tensor, torch.nn.Parameter):
        return partial(_Tensor, value) if _can_be_put_back(value) else None, []
    if kind is np.ndarray:
        can_change = value.flags.writeable and value.nbytes <= _LARGEST_COPY_BYTES
        return partial(_Array, value) if can_change else None, []
    if issubclass(kind, type):
        return (partial(_Names, value), _named_values(value)) if value.__module__ in own_modules else (None, [])
    if kind is FunctionType:
        return None, [value.__defaults__, value.__kwdefaults__] if value.__module__ in own_modules else []
    if kind.__module__ in own_modules or issubclass(kind, SimpleNamespace | Namespace | torch.nn.Module):
        return partial(_Names, value), _named_values(value)
    return None, []


class _Names:
    """The attributes of a module, a class or an instance."""

    def __init__(self, owner: Any) -> None:
        self._owner, self._before = owner, _attributes(owner)

    def undo(self) -> list[Redo]:
        now = _attributes(self._owner)
        # Importing a submodule adds a name to its package, so a name that is new in a module stays.
        names = self._before if isinstance(self._owner, ModuleType) else self._before | now
        return _undo_each(names, self._before, now, self._assign)

    def _assign(self, name: str, value: Any) -> None:
        base: Any = type if isinstance(self._owner, type) else object  # past a frozen dataclass's refusal
        if value is not _ABSENT:
            base.__setattr__(self._owner, name, value)
        elif name in _attributes(self._owner):
            base.__delattr__(self._owner, name)


class _Keys:
    def __init__(self, table: dict[Any, Any]) -> None:
        self._table, self._before = table, dict(dict.items(table))

    def undo(self) -> list[Redo]:
        now = dict(dict.items(self._table))
        return _undo_each(self._before | now, self._before, now, self._assign)

    def _assign(self, key: Any, value: Any) -> None:
        if value is not _ABSENT:
            self._table[key] = value
        elif key in self._table:
            del self._table[key]


class _Items:
    def __init__(self, items: list[Any] | set[Any]) -> None:
        self._items, self._before = items, list(items)

    def undo(self) -> list[Redo]:
        now = list(self._items)
        if list(map(id, now)) == list(map(id, self._before)):
            return []
        self._fill(self._before)
        return [partial(self._fill, now)]

    def _fill(self, values: list[Any]) -> None:
        self._items.clear()
        (self._items.extend if isinstance(self._items, list) else self._items.update)(values)


class _Tensor:
    """torch counts its own writes to a tensor. Writing through `data` leaves that count, which autograd checks."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor, self._version, self._before = tensor, tensor._version, _copy_of(tensor)

    def updated(self) -> "_Tensor":
        if self._tensor._version != self._version:
            self._version, self._before = self._tensor._version, _copy_of(self._tensor)
        return self

    def undo(self) -> list[Redo]:
        if self._tensor._version == self._version:
            return []
        now, self._version = _copy_of(self._tensor), self._tensor._version
        self._fill(self._before)
        return [partial(self._redo, now)]

    def _redo(self, values: torch.Tensor) -> None:
        self._fill(values)
        self._version = -1

    def _fill(self, values: torch.Tensor) -> None:
        with _past_modes():
            if (self._tensor.shape, self._tensor.dtype) == (values.shape, values.dtype):
                copy_into(self._tensor.data, values)
            else:
                self._tensor.data = cloned(values)


class _Array:
    def __init__(self, array: np.ndarray) -> None:
        self._array, self._before = array, array.copy()

    def undo(self) -> list[Redo]:
        now = self._array.copy()
        np.copyto(self._array, self._before)
        return [] if now.tobytes() == self._before.tobytes() else [partial(np.copyto, self._array, now)]


def _undo_each(
    keys: Iterable[Any], before: dict[Any, Any], now: dict[Any, Any], assign: Callable[[Any, Any], None]
) -> list[Redo]:
    changed = [key for key in keys if before.get(key, _ABSENT) is not now.get(key, _ABSENT)]
    for key in changed:
        assign(key, before.get(key, _ABSENT))
    return [partial(assign, key, now.get(key, _ABSENT)) for key in changed]


def _attributes(owner: Any) -> dict[str, Any]:
    if isinstance(owner, type | ModuleType):
        return dict(vars(owner))
    members = (item for base in type(owner).__mro__ if "__slots__" in vars(base) for item in vars(base).items())
    slots = [name for name, member in members if isinstance(member, MemberDescriptorType) and name[:2] != "__"]
    return {name: getattr(owner, name) for name in slots if hasattr(owner, name)} | dict(namespace_of(owner))


def _named_values(owner: Any) -> list[Any]:
    return [value for name, value in _attributes(owner).items() if not name.startswith("__")]


def _can_be_put_back(tensor: torch.Tensor) -> bool:
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_nested or tensor.is_inference():
        return False
    return 0 not in tensor.stride() and tensor.nbytes <= _LARGEST_COPY_BYTES


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    with _past_modes():
        return cloned(tensor.detach())


@contextmanager
def _past_modes() -> Iterator[None]:
    """A check may be watching or changing the operators that run."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield
