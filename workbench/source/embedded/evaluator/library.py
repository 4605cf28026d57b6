"""The only functions that the evaluator runs: pure ones, on plain data. One that raises yields `Unknown`."""

import ast
import itertools
import math
import operator
import os
import posixpath
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from workbench.source.embedded.evaluator import traced
from workbench.source.embedded.evaluator.traced import HOLE, NOWHERE, Traced
from workbench.source.embedded.evaluator.values import UNKNOWN, Imported, Journal, Object, Partial, Unknown, is_known

# The candidate's folder, which has no real path yet. Its parents are marked, so that a path that leaves it shows.
OUTSIDE = "\ufdd1"
ROOT = f"/{OUTSIDE}" * 8 + "/\ufdd2"
MAX_ITEMS = 4096


@dataclass(frozen=True)
class Template:
    text: str


@dataclass(frozen=True)
class OpenFile:
    text: str


def items_of(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | dict | str | range) or (isinstance(value, str) and HOLE in value):
        raise TypeError("not known to be iterable")
    items = list(itertools.islice(value, MAX_ITEMS + 1))
    if len(items) > MAX_ITEMS:
        raise OverflowError("too many items")
    return items


def as_text(value: Any) -> str:
    return traced.render(str(value) if isinstance(value, PurePosixPath) else value)


def _absolute(path: Any) -> str:
    return posixpath.normpath(posixpath.join(ROOT, path))


_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow, ast.LShift: operator.lshift,
    ast.RShift: operator.rshift, ast.BitOr: operator.or_, ast.BitAnd: operator.and_, ast.BitXor: operator.xor,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt,
    ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not, ast.USub: operator.neg,
    ast.UAdd: operator.pos, ast.Invert: operator.invert,
    ast.In: lambda item, group: item in group, ast.NotIn: lambda item, group: item not in group,
}  # fmt: skip

# These need every argument to be known.
_STRICT: dict[str, Callable[..., Any]] = {
    "int": int, "float": float, "bool": bool, "len": len, "min": min, "max": max, "abs": abs, "sorted": sorted,
    "hex": hex, "repr": lambda value: traced.render(value, "r"), "divmod": divmod, "any": any, "all": all,
    "range": lambda *args: items_of(range(*args)),
    "math.ceil": math.ceil, "math.floor": math.floor, "math.sqrt": math.sqrt, "math.log2": math.log2,
    "os.path.join": posixpath.join, "os.path.dirname": posixpath.dirname, "os.path.basename": posixpath.basename,
    "os.path.normpath": posixpath.normpath, "os.path.splitext": posixpath.splitext, "os.fspath": os.fspath,
    "os.path.abspath": _absolute, "os.path.realpath": _absolute, "os.getcwd": lambda: ROOT,
    "pathlib.Path": PurePosixPath, "pathlib.Path.cwd": lambda: PurePosixPath(ROOT),
    # The question is always what the file builds where it is meant to run.
    "torch.cuda.is_available": lambda: True,
}  # fmt: skip

# These carry unknown parts through.
_LENIENT: dict[str, Callable[..., Any]] = {
    "str": as_text,
    "list": lambda value=(): items_of(value),
    "tuple": lambda value=(): tuple(items_of(value)),
    "dict": dict,
    "reversed": lambda value: items_of(value)[::-1],
    "enumerate": lambda value, start=0: list(enumerate(items_of(value), start)),
    "zip": lambda *values, strict=False: list(zip(*map(items_of, values), strict=strict)),
    "textwrap.dedent": traced.dedent,
    "textwrap.indent": traced.indent,
    "string.Template": Template,
    "functools.partial": lambda function, /, *args, **kwargs: Partial(function, args, kwargs),
}

_TRIMMING = ("strip", "lstrip", "rstrip", "removeprefix", "removesuffix")
_PLAIN_METHODS = ("upper", "lower", "title", "capitalize", "startswith", "endswith", "find", "rfind", "index", "count")
_PATH_METHODS = ("joinpath", "with_name", "with_suffix", "as_posix")
PATH_ATTRIBUTES = ("parent", "name", "stem", "suffix")


def operate(op: ast.AST, *values: Any) -> Any:
    left, right = values[0], values[-1]
    if isinstance(op, ast.Add) and all(isinstance(value, str | Unknown) for value in values):
        return UNKNOWN if left is right is UNKNOWN else traced.concatenate(map(as_text, values))
    if isinstance(op, ast.Add) and isinstance(left, list | tuple) and type(left) is type(right):
        return type(left)(items_of([*left, *right]))
    if isinstance(op, ast.Mod) and isinstance(left, str):
        return traced.percent(left, right)
    if not is_known(values):
        return UNKNOWN
    if isinstance(op, ast.Mult) and isinstance(right, str | list | tuple):
        left, right = right, left
    if isinstance(op, ast.Mult) and isinstance(left, str | list | tuple):
        if len(left) * right > (traced.MAX_LENGTH if isinstance(left, str) else MAX_ITEMS):
            return UNKNOWN
        return (
            traced.traced(left * right, traced.at(left, NOWHERE).origins * right)
            if isinstance(left, str)
            else left * right
        )
    if isinstance(op, ast.Pow | ast.LShift) and abs(right) > 256:
        return UNKNOWN
    result = _OPERATORS[type(op)](*values)
    return UNKNOWN if isinstance(result, int) and result.bit_length() > 512 else result


class Library:
    """Imitates the built-in and library functions that candidates use to put their sources together."""

    def __init__(self, files: Mapping[str, Traced], journal: Journal, arch: str | None) -> None:
        target = re.fullmatch(r"sm_(\d+)(\d)[a-z]?", arch or "")
        self._capability = (int(target[1]), int(target[2])) if target else None
        self._files = files
        self._journal = journal
        self.environment: dict[str, Any] = dict(os.environ)

    def call(self, function: Imported, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if function.name in _LENIENT:
            return _LENIENT[function.name](*args, **kwargs)
        if function.name == "torch.cuda.get_device_capability" and self._capability:
            return self._capability
        if function.name == "torch.cuda.get_device_properties" and self._capability:
            return Object((Object((), {}, True),), dict(zip(("major", "minor"), self._capability, strict=True)), False)
        if function.name == "os.getenv":
            return self.method(self.environment, "get", [*args, *kwargs.values()], {})
        if not is_known([args, kwargs]):
            return UNKNOWN
        if function.name == "open":
            return OpenFile(self._read(args[0]))
        if function.name in ("os.path.exists", "os.path.isfile"):
            return self._exists(args[0])
        return _STRICT[function.name](*args, **kwargs) if function.name in _STRICT else UNKNOWN

    def method(self, receiver: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if isinstance(receiver, str):
            return _string_method(receiver, name, args, kwargs)
        if isinstance(receiver, list):
            return self._list_method(receiver, name, args)
        if isinstance(receiver, dict):
            return self._dict_method(receiver, name, args, kwargs)
        if isinstance(receiver, PurePosixPath):
            return self._path_method(receiver, name, args)
        if isinstance(receiver, Template) and name in ("substitute", "safe_substitute"):
            return traced.fill_template(receiver.text, dict(*args, **kwargs), strict=name == "substitute")
        if isinstance(receiver, OpenFile) and name == "read" and not args:
            return receiver.text
        return UNKNOWN

    def _read(self, path: Any) -> Traced:
        return self._files[posixpath.relpath(_absolute(path), ROOT)]

    def _exists(self, path: Any) -> Any:
        return True if posixpath.relpath(_absolute(path), ROOT) in self._files else UNKNOWN

    def _path_method(self, path: PurePosixPath, name: str, args: list[Any]) -> Any:
        if name in ("resolve", "absolute"):
            return PurePosixPath(_absolute(path))
        if name == "read_text":
            return self._read(path)
        if name == "open":
            return OpenFile(self._read(path))
        if name in ("exists", "is_file"):
            return self._exists(path)
        return getattr(path, name)(*args) if name in _PATH_METHODS and is_known(args) else UNKNOWN

    def _list_method(self, items: list[Any], name: str, args: list[Any]) -> Any:
        if name == "copy":
            return list(items)
        if name in ("index", "count"):
            return getattr(items, name)(*args) if is_known([items, args]) else UNKNOWN
        changed, result = list(items), UNKNOWN
        if name == "extend" and not isinstance(args[0], list | tuple):
            changed.append(UNKNOWN)
        elif name in ("append", "extend") or (name == "insert" and is_known(args[0])):
            getattr(changed, name)(*args)
        elif name in ("pop", "remove", "clear", "reverse") and is_known([items, args]):
            result = getattr(changed, name)(*args)
        else:
            changed = [UNKNOWN]
        self._journal.store(items, None, changed if len(changed) <= MAX_ITEMS else [UNKNOWN])
        return result

    def _dict_method(self, table: dict[Any, Any], name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name in ("keys", "values", "items"):
            return list(getattr(table, name)())
        if name == "copy":
            return dict(table)
        if name in ("get", "setdefault") and is_known(args[0]) and UNKNOWN not in table:
            value = table.get(*args)
            if name == "setdefault":
                self._journal.store(table, args[0], value)
            return value
        if name == "update" and all(isinstance(value, dict) for value in args):
            for key, value in dict(*args, **kwargs).items():
                self._journal.store(table, key, value)
        elif name != "get" and table is not self.environment:
            self._journal.store(table, UNKNOWN, UNKNOWN)  # marks a dict whose keys are no longer all known
        return UNKNOWN


def _string_method(text: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    if name == "format":
        return traced.format_fields(text, args, kwargs)
    if name == "format_map":
        return traced.format_fields(text, (), args[0])
    if name == "join":
        return traced.join(text, map(as_text, items_of(args[0])))
    if name == "replace":
        return traced.replace(text, args[0], as_text(args[1]), *args[2:])
    if not is_known([args, kwargs]):
        return UNKNOWN
    if name in _TRIMMING:
        result = getattr(text, name)(*args)
        return traced.cut(text, len(text) - len(result)) if name == "removeprefix" else traced.pieces(text, [result])[0]
    if HOLE in text:
        return UNKNOWN
    if name in ("split", "rsplit", "splitlines", "partition", "rpartition"):
        gap = len(args[0] or "") if args and name.endswith("split") else 0
        return traced.pieces(text, items_of(getattr(text, name)(*args, **kwargs)), gap)
    return getattr(text, name)(*args) if name in _PLAIN_METHODS else UNKNOWN
