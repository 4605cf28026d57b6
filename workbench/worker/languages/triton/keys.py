"""Says when a Triton function is still the same, for the cache of builds and for the times of autotuning.

Triton's own hash leaves out a global dtype, a helper's default arguments and the constants of an imported module. An
edit to one of those would be answered with the old build.
"""

import ast
import hashlib
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import triton.language as tl
from triton.runtime.jit import JITCallable


def source_key(jit: Any) -> str:
    """Changes with a function, its callees, and the values that they read from outside."""
    own = jit.cache_key
    values = sorted((name, repr(value)) for (name, _), (value, _) in jit.used_global_vals.items())
    return hashlib.sha256(f"{own}{values}{list(_outside_values(jit, set()))}".encode()).hexdigest()


def launch_key(source: Any) -> str:
    """`source_key` of a kernel, and of the functions that its launch passes to it."""
    passed = (value for value in source.constants.values() if isinstance(value, JITCallable))
    return "".join(map(source_key, (source.fn, *passed)))


def _outside_values(value: Any, seen: set[int]) -> Iterator[str]:
    """A constant as text, or of a Triton function of the user's, its text and all the constants that it reaches."""
    if isinstance(value, tl.constexpr):
        value = value.value
    if isinstance(value, bool | int | float | str | tl.dtype):
        yield repr(value)
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _outside_values(item, seen)
    elif isinstance(value, JITCallable) and id(value) not in seen and not _is_tritons(value.fn.__module__):
        seen.add(id(value))
        yield value.src
        yield from _outside_values(value.fn.__defaults__, seen)
        scope, tree = value.get_capture_scope(), value.parse()
        for node in ast.walk(tree):
            if not (isinstance(node, ast.Name) and node.id in value.fn.__code__.co_varnames):
                yield from _outside_values(_named_by(node, scope), seen)


def _is_tritons(module: str | None) -> bool:
    return f"{module}.".startswith("triton.")


def _named_by(node: ast.AST, scope: Mapping[str, Any]) -> Any:
    match node:
        case ast.Name(id=name):
            return scope.get(name)
        case ast.Attribute(value=owner, attr=name) if isinstance(module := _named_by(owner, scope), ModuleType):
            return vars(module).get(name)
    return None


def described(value: Any) -> str:
    """A launch's argument, in words that are the same in the next run. A grid is often a function."""
    if hasattr(value, "base") and hasattr(value, "block_shape"):  # a descriptor, whose block a configuration sets
        return described(value.base)
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return f"{value.dtype}{tuple(value.shape)}"
    if isinstance(value, tuple | list):
        return str([described(item) for item in value])
    if isinstance(value, FunctionType):
        return described(value.__code__)
    if isinstance(value, CodeType):  # without its address and its line numbers
        return described((value.co_code.hex(), value.co_names, value.co_consts))
    return source_key(value) if isinstance(value, JITCallable) else repr(value)
