"""Evaluates expressions."""

import ast
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from workbench.source.embedded import literals
from workbench.source.embedded.evaluator import library, traced
from workbench.source.embedded.evaluator.traced import NOWHERE, Traced
from workbench.source.embedded.evaluator.values import (
    MOST_ITEMS,
    UNKNOWN,
    Closure,
    Imported,
    Journal,
    Method,
    Object,
    OutOfSteps,
    Partial,
    Scope,
    either,
    extent,
    is_known,
    truth,
)
from workbench.source.python_text import Lines

# What an operation on plain data raises when the candidate's own code would, or when an operand is unknown.
DATA_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, StopIteration, RuntimeError)

_CHARACTERS_PER_STEP = 500
_ITEMS_PER_STEP = 10
_LONGEST_PATH = 4096  # the list of its parents grows with the square


def text_of(lines: Lines, node: ast.Constant | ast.JoinedStr, fields: list[str] | None = None) -> Traced:
    """A string expression's value, given the text of each field. Without them, every field is a hole."""
    decoded = literals.decode(lines, node)
    parts = node.values if isinstance(node, ast.JoinedStr) else [node]
    written = "".join(str(part.value) for part in parts if isinstance(part, ast.Constant))
    # They differ for f"{x=}", and inside an f-string's field on Python 3.11.
    source = traced.traced(written, decoded.origins) if decoded.text == written else traced.at(written, NOWHERE)
    values, braces, pieces, done = iter(fields or ()), iter(decoded.fields), [], 0
    for part in parts:
        if isinstance(part, ast.Constant):
            pieces.append(traced.cut(source, done, done + len(str(part.value))))
            done += len(pieces[-1])
        else:
            pieces.append(traced.at(next(values, traced.HOLE), next(braces, NOWHERE)))
    return traced.concatenate(pieces)


class Expressions(ABC):
    """Evaluates Python's expressions without running them. `program` adds statements and calls."""

    def __init__(self, lines: Lines, files: Mapping[str, Traced], arch: str | None) -> None:
        self.lines = lines
        self.journal = Journal()
        self.library = library.Library(files, self.journal, arch)
        self.steps = 0
        self._constants: dict[ast.Constant, Traced] = {}

    @abstractmethod
    def call(self, function: Any, args: list[Any], kwargs: dict[Any, Any], node: ast.Call | None = None) -> Any: ...

    @abstractmethod
    def assign(self, target: ast.expr, value: Any, scope: Scope) -> None: ...

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise OutOfSteps

    def value(self, node: ast.expr, scope: Scope) -> Any:
        self.spend()
        try:
            result = self._value(node, scope)
        except DATA_ERRORS:
            result = UNKNOWN
        return self.charged(result)

    def charged(self, value: Any) -> Any:
        """Pay for all that a value holds, since whatever uses it may copy that. One that is too large is unknown."""
        items, characters = extent(value)
        self.spend(
            min(items, MOST_ITEMS) // _ITEMS_PER_STEP + min(characters, traced.MAX_LENGTH) // _CHARACTERS_PER_STEP
        )
        is_long_path = isinstance(value, PurePosixPath) and characters > _LONGEST_PATH
        return UNKNOWN if items > MOST_ITEMS or characters > traced.MAX_LENGTH or is_long_path else value

    def function(self, node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda, scope: Scope) -> Closure:
        spec = node.args
        given = [
            *zip(reversed(spec.posonlyargs + spec.args), reversed(spec.defaults), strict=False),
            *zip(spec.kwonlyargs, spec.kw_defaults, strict=True),
        ]
        defaults = {name.arg: self.value(default, scope) for name, default in given if default is not None}
        decorators = frozenset(d.id for d in getattr(node, "decorator_list", ()) if isinstance(d, ast.Name))
        return Closure(node, scope.parent if scope.is_class and scope.parent else scope, defaults, decorators)

    def attribute(self, owner: Any, name: str) -> Any:
        if isinstance(owner, Imported):
            return self.symbol(f"{owner.name}.{name}")
        if isinstance(owner, Object):
            return self._member(owner, name)
        if isinstance(owner, PurePosixPath) and name in library.PATH_ATTRIBUTES:
            return getattr(owner, name)
        if isinstance(owner, PurePosixPath) and name == "parents":
            return list(owner.parents)
        return UNKNOWN if owner is UNKNOWN else Method(owner, name)

    def symbol(self, name: str) -> Any:
        return self.library.environment if name == "os.environ" else Imported(name)

    def _member(self, owner: Object, name: str) -> Any:
        its_class = owner if owner.is_class else owner.bases[0]
        member = its_class if name == "__class__" else owner.find(name)
        if not isinstance(member, Closure) or "staticmethod" in member.decorators:
            return member
        if "classmethod" in member.decorators:
            return Partial(member, (its_class,), {})
        if owner.is_class or name in owner.names:
            return member
        return self.call(member, [owner], {}) if "property" in member.decorators else Partial(member, (owner,), {})

    def _value(self, node: ast.expr, scope: Scope) -> Any:
        match node:
            case ast.Constant(value=str()):
                if node not in self._constants:
                    self._constants[node] = text_of(self.lines, node)
                return self._constants[node]
            case ast.Constant():
                return UNKNOWN if isinstance(node.value, bytes) else node.value
            case ast.JoinedStr():
                fields = [self._field(part, scope) for part in node.values if isinstance(part, ast.FormattedValue)]
                return text_of(self.lines, node, fields)
            case ast.Name():
                owner = scope.owner(node.id)
                return Imported(node.id) if owner is None else owner.names[node.id]
            case ast.Attribute():
                return self.attribute(self.value(node.value, scope), node.attr)
            case ast.List() | ast.Set():
                return self._items(node.elts, scope)
            case ast.Tuple():
                return tuple(self._items(node.elts, scope))
            case ast.Dict():
                keys = [key and self.value(key, scope) for key in node.keys]
                return self._table([key is None for key in node.keys], keys, node.values, scope)
            case ast.Subscript():
                return self._subscript(self.value(node.value, scope), self.value(node.slice, scope))
            case ast.Slice():
                bounds = [part and self.value(part, scope) for part in (node.lower, node.upper, node.step)]
                return slice(*bounds) if is_known(bounds) else UNKNOWN
            case ast.BinOp():
                return self._chain(node, scope)
            case ast.UnaryOp(op=ast.Not()):
                verdict = truth(self.value(node.operand, scope))
                return UNKNOWN if verdict is None else not verdict
            case ast.UnaryOp():
                operand = self.value(node.operand, scope)
                return library.operate(node.op, operand) if isinstance(operand, int | float) else UNKNOWN
            case ast.Compare():
                values = [self.value(operand, scope) for operand in (node.left, *node.comparators)]
                results = [library.operate(op, *values[index : index + 2]) for index, op in enumerate(node.ops)]
                return all(results) if is_known(results) else UNKNOWN
            case ast.BoolOp():
                return self._logic(node, scope)
            case ast.IfExp():
                verdict = truth(self.value(node.test, scope))
                if verdict is None:
                    return either(self.value(node.body, scope), self.value(node.orelse, scope))
                return self.value(node.body if verdict else node.orelse, scope)
            case ast.NamedExpr():
                result = self.value(node.value, scope)
                self.assign(node.target, result, scope)
                return result
            case ast.Lambda():
                return self.function(node, scope)
            case ast.ListComp() | ast.GeneratorExp():
                return [self.value(node.elt, inner) for inner in self._rounds(node.generators, Scope(scope))]
            case ast.DictComp():
                rounds = self._rounds(node.generators, Scope(scope))
                return {self.value(node.key, inner): self.value(node.value, inner) for inner in rounds}
            case ast.Call():
                function, args = self.value(node.func, scope), self._items(node.args, scope)
                names = [keyword.arg for keyword in node.keywords]
                kwargs = self._table([name is None for name in names], names, [k.value for k in node.keywords], scope)
                if any(isinstance(arg, ast.Starred) for arg in node.args) and any(arg is UNKNOWN for arg in args):
                    kwargs[UNKNOWN] = UNKNOWN
                return self.call(function, args, kwargs, node)
        return UNKNOWN

    def _field(self, node: ast.FormattedValue, scope: Scope) -> str:
        value = self.value(node.value, scope)
        spec = ""
        for part in node.format_spec.values if isinstance(node.format_spec, ast.JoinedStr) else ():
            spec += self._field(part, scope) if isinstance(part, ast.FormattedValue) else ast.literal_eval(part)
        conversion = chr(node.conversion) if node.conversion > 0 else None
        return traced.render(str(value) if isinstance(value, PurePosixPath) else value, conversion, spec)

    def _items(self, nodes: list[ast.expr], scope: Scope) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            if isinstance(node, ast.Starred):
                group = self.value(node.value, scope)
                items += library.items_of(group) if isinstance(group, list | tuple | dict) else [UNKNOWN]
            else:
                items.append(self.value(node, scope))
        return items

    def _table(self, spread: list[bool], keys: list[Any], nodes: list[ast.expr], scope: Scope) -> dict[Any, Any]:
        """A dict. The key `UNKNOWN` says that it may have other keys too."""
        table: dict[Any, Any] = {}
        for is_spread, key, node in zip(spread, keys, nodes, strict=True):
            value = self.value(node, scope)
            if is_spread:
                table.update(value if isinstance(value, dict) else {UNKNOWN: UNKNOWN})
            else:
                table[key if is_known(key) else UNKNOWN] = value
        return table

    def _subscript(self, group: Any, index: Any) -> Any:
        if not is_known(index) or not (isinstance(group, dict | tuple) or is_known(group)):
            return UNKNOWN
        if isinstance(group, Traced) and isinstance(index, slice):
            return traced.traced(group[index], group.origins[index])
        return group[index]

    def _chain(self, node: ast.BinOp, scope: Scope) -> Any:
        """Goes along a + b + c + ... in a loop: such a chain can be deeper than the stack."""
        links = [node]
        while isinstance(links[-1].left, ast.BinOp):
            links.append(links[-1].left)
        result = self.value(links[-1].left, scope)
        for link in reversed(links):
            result = library.operate(link.op, result, self.value(link.right, scope))
        return result

    def _logic(self, node: ast.BoolOp, scope: Scope) -> Any:
        certain = True
        for operand in node.values:
            result = self.value(operand, scope)
            verdict = truth(result)
            if verdict == isinstance(node.op, ast.Or):
                break
            certain = certain and (verdict is not None or operand is node.values[-1])
        return result if certain else UNKNOWN

    def _rounds(self, generators: list[ast.comprehension], scope: Scope) -> Iterator[Scope]:
        if not generators:
            yield scope
            return
        for item in library.items_of(self.value(generators[0].iter, scope)):
            self.spend()
            self.assign(generators[0].target, item, scope)
            verdicts = [truth(self.value(test, scope)) for test in generators[0].ifs]
            if None in verdicts:
                raise ValueError("a filter is not known")
            if all(verdicts):
                yield from self._rounds(generators[1:], scope)
