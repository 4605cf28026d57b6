"""Makes a file's Triton functions from its text, without executing any of the user's Python.

Only imports of Triton's language and simple constants are worked out. A kernel that needs any other global is left out.
"""

import ast
import importlib
import math
import operator
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any
from unittest import mock

import triton.language as tl
from triton.compiler.code_generator import CodeGenerator

from workbench.core.request import Source
from workbench.source import triton_text
from workbench.source.triton_text import Definition
from workbench.worker.languages.triton.functions import Functions, in_own_file

_LANGUAGE = ("triton.language.", "triton.experimental.gluon.", "math.")
_HARMLESS = ("triton", "triton.jit", "triton.cdiv", "triton.next_power_of_2")
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
}
_PURE = (tl.constexpr, float, math.log, math.log2, math.sqrt, math.exp)
_LARGEST = 1 << 64


class Unknown(BaseException):
    """The value cannot be had without running the file. Triton would turn an `Exception` into a compiler error."""


def _is_of_the_language(path: str) -> bool:
    return path in _HARMLESS or f"{path}.".startswith(_LANGUAGE)


def _imported(path: str) -> Any:
    if not _is_of_the_language(path) or "._" in path:
        raise Unknown
    with suppress(ImportError):
        return importlib.import_module(path)
    owner, _, name = path.rpartition(".")
    return _attribute(_imported(owner), name)


def _attribute(owner: Any, name: str) -> Any:
    if not isinstance(owner, ModuleType) or name.startswith("_") or not hasattr(owner, name):
        raise Unknown
    return _vetted(getattr(owner, name))


def _vetted(value: Any) -> Any:
    """Refuses the modules and functions that lead out of the kernel language."""
    if isinstance(value, ModuleType):
        safe = _is_of_the_language(value.__name__)
    elif callable(value) and not hasattr(value, "cache_key"):
        module = getattr(value, "__module__", None) or ""
        safe = _is_of_the_language(f"{module}.{getattr(value, '__name__', '')}".replace(".runtime.jit.", "."))
        safe = safe or module == "triton.experimental.gluon._runtime"
    else:
        safe = True
    if not safe:
        raise Unknown
    return value


@contextmanager
def confined() -> Iterator[None]:
    """Triton's front end calls what a kernel names. Inside this, naming anything but the language raises `Unknown`."""
    visit = CodeGenerator.visit_Attribute

    def vetting(generator: Any, node: ast.Attribute) -> Any:
        value = visit(generator, node)
        return _vetted(value) if generator.file_name.endswith(".jit") else value

    with mock.patch.object(CodeGenerator, "visit_Attribute", vetting):
        yield


class TextModule:
    """As much of a file's globals as its text shows. `kernels` has Triton's functions, by name."""

    def __init__(self, source: Source, functions: Functions) -> None:
        self._source = source
        self._tree = triton_text.tree_of(source)
        self._imports = triton_text.imported_names(self._tree)
        self._names: dict[str, Any] = {"__name__": "candidate"}
        self._bound = Counter(self._bound_names())
        self.kernels: dict[str, Any] = {}
        for name, path in self._imports.items():
            with suppress(Unknown):
                self._names[name] = _imported(path)
        for statement in self._tree.body:
            match statement:
                case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                    with suppress(Unknown):
                        self._define(name, self.value_of(value))
        definitions = {each.name: each for each in triton_text.definitions(source) if each.is_jit}
        for name, definition in definitions.items():
            with suppress(Unknown):
                self._define(name, self._function(definition))
                self.kernels[name] = self._names[name]
        functions.made += self.kernels.values()
        while incomplete := [name for name in self.kernels if self._needs_more(definitions[name])]:
            for name in incomplete:
                del self.kernels[name], self._names[name]

    def _bound_names(self) -> Iterator[str]:
        """The module's globals, once for each statement that sets one."""
        waiting: list[ast.AST] = [self._tree]
        while waiting:
            match node := waiting.pop():
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    yield name
                    yield from (name for each in ast.walk(node) if isinstance(each, ast.Global) for name in each.names)
                case ast.Name(id=name, ctx=ast.Store()):
                    yield name
                case _:
                    waiting += ast.iter_child_nodes(node)

    def _define(self, name: str, value: Any) -> None:
        if self._bound[name] != 1:
            raise Unknown
        self._names[name] = value

    def _needs_more(self, definition: Definition) -> bool:
        code = self.kernels[definition.name].fn.__code__
        read = {node.id for node in ast.walk(definition.node) if isinstance(node, ast.Name)} & set(code.co_names)
        missing = read - self._names.keys()
        private = any(name.startswith("_") and name not in read for name in code.co_names)
        elsewhere = any(name in self._bound or name in self._imports or "*" in self._imports for name in missing)
        return private or elsewhere or "getattr" in read

    def _function(self, definition: Definition) -> Any:
        node = definition.node
        if node.args.kwonlyargs or node.args.posonlyargs:
            raise Unknown
        module = compile(ast.Module([node], []), definition.own_file, "exec", dont_inherit=True)
        code = next(each for each in module.co_consts if isinstance(each, CodeType) and each.co_name == node.name)
        function = FunctionType(code, self._names, argdefs=tuple(map(self.value_of, node.args.defaults)))
        function.__annotations__ = {arg.arg: self.value_of(arg.annotation) for arg in node.args.args if arg.annotation}
        decorator = node.decorator_list[-1]
        if not triton_text.is_jit(path := triton_text.dotted_path(decorator, self._imports)):
            raise Unknown
        keywords = decorator.keywords if isinstance(decorator, ast.Call) else []
        settings = {each.arg: self.value_of(each.value) for each in keywords if each.arg in ("noinline", "repr")}
        return _imported(path)(in_own_file(function, definition), **{str(key): settings[key] for key in settings})

    def value_of(self, node: ast.expr) -> Any:
        """Raises `Unknown`."""
        try:
            match node:
                case ast.Constant(value):
                    return value
                case ast.Tuple(items):
                    return tuple(map(self.value_of, items))
                case ast.Name(name) if name in self._names:
                    return self._names[name]
                case ast.Name("float" | "int" | "bool" as name) if name not in self._bound:
                    return {"float": float, "int": int, "bool": bool}[name]
                case ast.Attribute(owner, name):
                    return _attribute(self.value_of(owner), name)
                case ast.UnaryOp(ast.USub(), operand):
                    return -self._number(operand)
                case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                    if not isinstance(op, ast.Pow | ast.LShift) or self._number(right) <= _LARGEST.bit_length():
                        return _OPERATORS[type(op)](self._number(left), self._number(right))
                case ast.Call(function, [argument], []) if any(self.value_of(function) is pure for pure in _PURE):
                    return self.value_of(function)(self.value_of(argument))
        except (ArithmeticError, TypeError, ValueError, RecursionError):
            pass
        raise Unknown

    def _number(self, node: ast.expr) -> Any:
        value = self.value_of(node)
        if not isinstance(value, float) and not (isinstance(value, int) and abs(value) <= _LARGEST):
            raise Unknown
        return value

    def launch_settings(self, name: str) -> dict[str, Any]:
        """The arguments and options that the text shows for a kernel that is launched in one place."""
        sites = [
            node
            for node in triton_text.host_nodes(self._source)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Subscript)
            if isinstance(node.func.value, ast.Name) and node.func.value.id == name
        ]
        if len(sites) != 1:
            return {}
        call = sites[0]
        given = {each.arg: each.value for each in call.keywords if each.arg}
        if not any(isinstance(each, ast.Starred) for each in call.args):
            given |= dict(zip(self.kernels[name].arg_names, call.args, strict=False))
        local = {
            node.arg if isinstance(node, ast.arg) else node.id
            for around in triton_text.definitions(self._source)
            if around.line <= call.lineno <= (around.node.end_lineno or 0)
            for node in ast.walk(around.node)
            if isinstance(node, ast.arg) or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store))
        }
        settings = {}
        for parameter, expression in given.items():
            if not local & triton_text.names_in(ast.walk(expression)):
                with suppress(Unknown):
                    settings[parameter] = self.value_of(expression)
        return settings
