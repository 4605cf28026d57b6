"""Runs statements and functions, and collects the calls of load_inline and load that it meets."""

import ast
import contextlib
import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Literal

from workbench.source.embedded.evaluator import library
from workbench.source.embedded.evaluator.expressions import DATA_ERRORS, Expressions
from workbench.source.embedded.evaluator.traced import Traced
from workbench.source.embedded.evaluator.values import (
    UNKNOWN,
    Closure,
    Imported,
    Method,
    Object,
    OutOfSteps,
    Partial,
    Scope,
    either,
    is_known,
    truth,
)
from workbench.source.python_text import Lines

Builder = Literal["load_inline", "load"]
_Flow = Literal["next", "break", "continue", "return", "raise"]

_MODULE = "torch.utils.cpp_extension"
_BUILDERS: dict[str, Builder] = {f"{_MODULE}.load_inline": "load_inline", f"{_MODULE}.load": "load"}
_COMMON = ("extra_cflags", "extra_cuda_cflags", "extra_sycl_cflags", "extra_ldflags", "extra_include_paths")
_COMMON_MORE = ("build_directory", "verbose", "with_cuda", "with_sycl", "is_python_module")
PARAMETERS: dict[Builder, tuple[str, ...]] = {
    "load_inline": ("name", "cpp_sources", "cuda_sources", "sycl_sources", "functions", *_COMMON, *_COMMON_MORE),
    "load": ("name", "sources", *_COMMON, *_COMMON_MORE),
}
_STEPS = 100_000
_MAX_DEPTH = 12


@dataclass(frozen=True, eq=False)
class Call:
    """One call of load_inline or load, with the arguments that could be worked out."""

    function: Builder
    node: ast.Call
    arguments: dict[Any, Any]  # by name; the key UNKNOWN says that there may be more
    live: bool  # False in a branch that is known not to be taken


def builder_calls(
    tree: ast.Module, lines: Lines, path: str, files: Mapping[str, Traced], arch: str | None
) -> list[Call]:
    """Every call in the file, in the order of the text; one that is reached with several values comes once for each."""
    program = _Program(lines, files, arch)
    program.module.names.update(__name__="candidate", __file__=posixpath.normpath(f"{library.ROOT}/{path}"))
    program.explore(tree)
    live = {call.node for call in program.calls if call.live}
    calls = [call for call in program.calls if call.live or call.node not in live]
    return sorted(calls, key=lambda call: call.node.lineno)


class _Program(Expressions):
    def __init__(self, lines: Lines, files: Mapping[str, Traced], arch: str | None) -> None:
        super().__init__(lines, files, arch)
        self.module = Scope()
        self.calls: list[Call] = []
        self._classes: dict[ast.AST, Object] = {}
        self._functions: dict[ast.AST, Closure] = {}
        self._entered: set[ast.AST] = set()
        self._stack: list[ast.AST] = []
        self._live = True

    def explore(self, tree: ast.Module) -> None:
        """Run the module, then what it defines but never calls: the caller of a model is in another file."""
        self._attempt(partial(self._block, tree.body, self.module), _STEPS)
        for its_class in reversed(list(self._classes.values())):
            self._attempt(partial(self._use_class, its_class), _STEPS // (2 * len(self._classes)))
        # The last ones first, since a function usually comes after those that it calls.
        for function in reversed(list(self._functions.values())):
            if function.node not in self._entered:
                self._attempt(partial(self.call, function, [], {}), _STEPS // max(len(self._functions), 5))
        met = {call.node for call in self.calls}
        nodes = list(ast.walk(tree))
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._import(node, self.module)
        for node in nodes:
            if isinstance(node, ast.Call) and node not in met and (builder := self._names_builder(node.func)):
                self.calls.append(Call(builder, node, {UNKNOWN: UNKNOWN}, live=False))

    def _names_builder(self, node: ast.expr) -> Builder | None:
        path: list[str] = []
        while isinstance(node, ast.Attribute):
            path, node = [node.attr, *path], node.value
        base = self.module.names.get(node.id) if isinstance(node, ast.Name) else None
        if isinstance(base, Imported):
            return _BUILDERS.get(".".join([base.name, *path]))
        return "load_inline" if path[-1:] == ["load_inline"] else None

    def _attempt(self, action: Callable[[], object], steps: int) -> None:
        self.steps = steps
        with contextlib.suppress(OutOfSteps, *DATA_ERRORS):
            action()

    def _use_class(self, its_class: Object) -> None:
        instance = Object((its_class,), {}, is_class=False)
        for name in dict.fromkeys(["__init__", "forward", *its_class.names]):
            method = its_class.find(name)
            if isinstance(method, Closure) and (name in ("__init__", "forward") or method.node not in self._entered):
                # The problem supplies the arguments, so a default says nothing about them.
                self.call(self.attribute(instance, name), [], {UNKNOWN: UNKNOWN})

    def call(self, function: Any, args: list[Any], kwargs: dict[Any, Any], node: ast.Call | None = None) -> Any:
        match function:
            case Partial():
                return self.call(function.function, [*function.args, *args], function.kwargs | kwargs, node)
            case Closure():
                return self._enter(function, args, kwargs)
            case Object(is_class=True):
                instance = Object((function,), {}, is_class=False)
                self.call(self.attribute(instance, "__init__"), args, kwargs)
                return instance
            case Imported(name) if name in _BUILDERS and node is not None:
                given = dict(zip(PARAMETERS[_BUILDERS[name]], args, strict=False)) | kwargs
                # Charged again, because a partial repeats its arguments without evaluating them.
                paid = {key: self.charged(value) for key, value in given.items()}
                copied = {key: value.copy() if isinstance(value, list | dict) else value for key, value in paid.items()}
                self.calls.append(Call(_BUILDERS[name], node, copied, self._live))
            case Imported():
                return self.library.call(function, args, kwargs)
            case Method():
                return self.library.method(function.receiver, function.name, args, kwargs)
        return UNKNOWN

    def _enter(self, function: Closure, args: list[Any], kwargs: dict[Any, Any]) -> Any:
        node, spec = function.node, function.node.args
        if len(self._stack) >= _MAX_DEPTH or self._stack.count(node) > 1:
            return UNKNOWN
        positional = [parameter.arg for parameter in spec.posonlyargs + spec.args]
        names = dict.fromkeys(positional + [parameter.arg for parameter in spec.kwonlyargs], UNKNOWN)
        scope = Scope(function.scope, names | ({} if UNKNOWN in kwargs else function.defaults))
        scope.names.update(zip(positional, args, strict=False))
        scope.names.update({name: value for name, value in kwargs.items() if name in names})
        if spec.vararg:
            scope.names[spec.vararg.arg] = UNKNOWN if UNKNOWN in kwargs else tuple(args[len(positional) :])
        if spec.kwarg:
            scope.names[spec.kwarg.arg] = {name: value for name, value in kwargs.items() if name not in names}
        self._entered.add(node)
        self._stack.append(node)
        try:
            if isinstance(node, ast.Lambda):
                return self.value(node.body, scope)
            if self._block(node.body, scope) == "next":
                scope.returned.append(None)
            return reduce(either, scope.returned or [UNKNOWN])
        finally:
            self._stack.pop()

    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None:
        match target:
            case ast.Name():
                self.journal.store(scope.outer.get(target.id, scope).names, target.id, value)
            case ast.Tuple() | ast.List():
                fits = isinstance(value, list | tuple) and len(value) == len(target.elts)
                for index, element in enumerate(target.elts):
                    self.assign(element, value[index] if fits else UNKNOWN, scope)
            case ast.Starred():
                self.assign(target.value, UNKNOWN, scope)
            case ast.Attribute() if isinstance(owner := self.value(target.value, scope), Object):
                self.journal.store(owner.names, target.attr, value)
            case ast.Subscript():
                holder, key = self.value(target.value, scope), self.value(target.slice, scope)
                if isinstance(holder, dict):
                    self.journal.store(holder, key if isinstance(key, str | int) and is_known(key) else UNKNOWN, value)
                elif isinstance(holder, list):
                    self.journal.store(holder, None, [UNKNOWN])

    def _block(self, body: Sequence[ast.stmt], scope: Scope) -> _Flow:
        for statement in body:
            self.spend()
            if (flow := self._statement(statement, scope)) != "next":
                return flow
        return "next"

    def _statement(self, node: ast.stmt, scope: Scope) -> _Flow:
        match node:
            case ast.Expr():
                self.value(node.value, scope)
            case ast.Assign():
                value = self.value(node.value, scope)
                for target in node.targets:
                    self.assign(target, value, scope)
            case ast.AnnAssign() if node.value:
                self.assign(node.target, self.value(node.value, scope), scope)
            case ast.AugAssign():
                current = self.value(node.target, scope)
                if isinstance(current, list) and isinstance(node.op, ast.Add):
                    self.library.method(current, "extend", [self.value(node.value, scope)], {})
                else:
                    self.assign(node.target, self.value(ast.BinOp(node.target, node.op, node.value), scope), scope)
            case ast.Import() | ast.ImportFrom():
                self._import(node, scope)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                self._functions[node] = self.function(node, scope)
                self.assign(ast.Name(node.name), self._functions[node], scope)
            case ast.ClassDef():
                inner = Scope(scope, is_class=True)
                bases = tuple(base for base in (self.value(b, scope) for b in node.bases) if isinstance(base, Object))
                self._block(node.body, inner)
                self._classes[node] = Object(bases, inner.names, is_class=True)
                self.assign(ast.Name(node.name), self._classes[node], scope)
            case ast.Global():
                scope.outer.update(dict.fromkeys(node.names, self.module))
            case ast.Nonlocal() if scope.parent:
                scope.outer.update({name: scope.parent.owner(name) or scope for name in node.names})
            case ast.Return():
                scope.returned.append(node.value and self.value(node.value, scope))
                return "return"
            case ast.Raise():
                return "raise"
            case ast.Break():
                return "break"
            case ast.Continue():
                return "continue"
            case ast.If():
                verdict = truth(self.value(node.test, scope))
                if verdict is None:
                    return self._one_of(node.body, node.orelse, scope)
                self._dead(node.orelse if verdict else node.body, scope)
                return self._block(node.body if verdict else node.orelse, scope)
            case ast.For():
                return self._loop(node, scope)
            case ast.While():
                self._one_of(node.body, (), scope, in_loop=True)
            case ast.Match():
                for case in node.cases:
                    self._one_of(case.body, (), scope)
            case ast.With():
                for item in node.items:
                    value = self.value(item.context_expr, scope)
                    if item.optional_vars:
                        self.assign(item.optional_vars, value, scope)
                return self._block(node.body, scope)
            case ast.Try() | ast.TryStar():
                return self._try(node, scope)
        return "next"

    def _import(self, node: ast.Import | ast.ImportFrom, scope: Scope) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                top = alias.name.partition(".")[0]
                scope.names[alias.asname or top] = self.symbol(alias.name if alias.asname else top)
            elif alias.name != "*":
                scope.names[alias.asname or alias.name] = self.symbol(f"{node.module}.{alias.name}")
            elif node.module == _MODULE:
                scope.names.update({builder: Imported(name) for name, builder in _BUILDERS.items()})

    def _one_of(
        self, first: Sequence[ast.stmt], second: Sequence[ast.stmt], scope: Scope, in_loop: bool = False
    ) -> _Flow:
        outcomes = []
        for body in (first, second):
            with self.journal.undone() as changes:
                outcomes.append((self._block(body, scope), changes))
        going_on = [outcome for outcome in outcomes if outcome[0] not in ("return", "raise")] or outcomes
        self.journal.merge(going_on[0][1], going_on[-1][1])
        flows = {flow for flow, _ in going_on}
        if len(flows) > 1 and flows & {"break", "continue"} and not in_loop:
            scope.may_have_jumped = True
        return "next" if "next" in flows else going_on[0][0]

    def _dead(self, body: Sequence[ast.stmt], scope: Scope) -> None:
        """Look for calls in code that does not run, and keep none of its effects."""
        live, returned, self._live = self._live, len(scope.returned), False
        try:
            with self.journal.undone():
                self._block(body, scope)
        finally:
            self._live = live
            del scope.returned[returned:]

    def _loop(self, node: ast.For, scope: Scope) -> _Flow:
        group = self.value(node.iter, scope)
        if not isinstance(group, list | tuple | dict):
            self.assign(node.target, UNKNOWN, scope)
            self._one_of(node.body, (), scope, in_loop=True)
            return "next"
        flow: _Flow = "next"
        with self.journal.undone() as changes:
            for item in list(group):
                self.assign(node.target, item, scope)
                flow = self._block(node.body, scope)
                if flow not in ("next", "continue"):
                    break
            else:
                flow = self._block(node.orelse, scope)
        # After a break or continue that may or may not happen, nothing that the loop changed is known.
        self.journal.merge(changes, {} if scope.may_have_jumped else changes)
        scope.may_have_jumped = False
        return "next" if flow == "break" else flow

    def _try(self, node: ast.Try | ast.TryStar, scope: Scope) -> _Flow:
        flow = self._block(node.body, scope)
        for handler in node.handlers:
            if flow == "raise" and handler is node.handlers[0]:
                flow = self._block(handler.body, scope)
            else:
                self._dead(handler.body, scope)
        if flow == "next":
            flow = self._block(node.orelse, scope)
        self._block(node.finalbody, scope)
        return flow
