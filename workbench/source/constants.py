"""A file's module-level constants: reading them from the text, and overriding them."""

import ast
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_TORCH_VALUES = re.compile(
    r"bool|half|float|double|short|int|long|cfloat|cdouble|bfloat16|float(16|32|64)|u?int(8|16|32|64)"
    r"|complex(32|64|128)|float[48]_e\dm\d\w*|channels_last(_3d)?|contiguous_format"
)


class SizeError(ValueError):
    """A size or an override that the problem does not have."""


@dataclass(frozen=True)
class TorchValue:
    """A dtype or a memory format, for a process that does not import torch. The problem gets the real one."""

    name: str

    def __repr__(self) -> str:
        return f"torch.{self.name}"


def constants(text: str) -> dict[str, str]:
    """The numbers and tuples of numbers that a problem sets at module level, each as its source text."""
    return {name: ast.unparse(value) for name, value in _assignments(text) if _is_size(value)}


def assigned_texts(text: str) -> dict[str, str]:
    """The source text of the value that each module-level name is last given."""
    return {name: ast.unparse(value) for name, value in _assignments(text)}


def literal(text: str, name: str) -> Any:
    """The value of a module-level literal, or None."""
    try:
        return ast.literal_eval(dict(_assignments(text))[name])
    except (KeyError, ValueError, TypeError):
        return None


def presets(text: str) -> dict[str, dict[str, Any]]:
    """The problem's `PRESETS`: named sets of overrides."""
    found = literal(text, "PRESETS")
    if not isinstance(found, dict):
        return {}
    return {str(name): values for name, values in found.items() if isinstance(values, dict)}


def parse_overrides(overrides: Mapping[str, str]) -> dict[str, Any]:
    values = {}
    for name, text in overrides.items():
        try:
            values[name] = ast.literal_eval(_NamedValues().visit(ast.parse(text.strip(), mode="eval")))
        except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
            advice = "Give a value such as 64, (8, 8) or torch.bfloat16."
            raise SizeError(f"{name}={text} is not a Python literal. {advice}") from None
    return values


class _NamedValues(ast.NodeTransformer):
    """Makes constants of the values that `repr` writes as names."""

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        value: Any = TorchValue(node.attr)
        return (
            ast.Constant(value) if ast.unparse(node.value) == "torch" and _TORCH_VALUES.fullmatch(node.attr) else node
        )

    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(getattr(math, node.id)) if node.id in ("inf", "nan") else node


class _SelfContained(ast.NodeTransformer):
    """Spells those values so that they need none of the file's imports."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        spelt = {"torch": "__import__('torch')", "inf": "float('inf')", "nan": "float('nan')"}
        return ast.parse(spelt.get(node.id, node.id), mode="eval").body


def _as_code(value: Any) -> str:
    return ast.unparse(_SelfContained().visit(ast.parse(repr(value), mode="eval")))


def overridden(text: str, values: Mapping[str, Any]) -> ast.Module:
    """The module with each value assigned right after the file's own assignment, so derived constants follow."""
    tree = ast.parse(text)
    body: list[ast.stmt] = []
    unused = set(values)
    for statement in tree.body:
        body.append(statement)
        for name in _bound_names(statement):
            if name in values:
                unused.discard(name)
                assignment = ast.parse(f"{name} = {_as_code(values[name])}").body[0]
                body.append(ast.increment_lineno(assignment, statement.lineno - 1))
    if unused:
        known = ", ".join(constants(text)) or "none"
        raise SizeError(f"The problem has no constant {min(unused)}. Its constants: {known}.")
    tree.body = body
    return tree


def following(text: str, changes: Mapping[str, tuple[Any, Any]]) -> ast.Module:
    """The module in which each name goes from its old value to its new one wherever the file sets it to the old."""
    tree = ast.parse(text)
    body: list[ast.stmt] = []
    for statement in tree.body:
        body.append(statement)
        for name in filter(changes.__contains__, _bound_names(statement)):
            old, new = changes[name]
            # Texts are compared, since the name may hold anything, such as a tensor, and 1 == 1.0 == True.
            change = ast.parse(f"if f'{{{name}!r}}' == {repr(old)!r}: {name} = {_as_code(new)}").body[0]
            body.append(ast.increment_lineno(change, statement.lineno - 1))
    tree.body = body
    return tree


def assigned_names(text: str) -> set[str]:
    """The names that `overridden` and `following` can set."""
    return {name for statement in ast.parse(text).body for name in _bound_names(statement)}


def read_on_import(text: str) -> set[str]:
    """The names that are read as the file is executed: everywhere but in the bodies of its functions."""
    names = set()
    pending: list[ast.AST] = [ast.parse(text)]
    for node in pending:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, ast.FunctionDef):
            pending += [node.args, *node.decorator_list]
        else:
            pending += ast.iter_child_nodes(node)
    return names


def has_constant(text: str, name: str) -> bool:
    """Whether `overridden` can set it."""
    return name in assigned_names(text)


def _targets(statement: ast.stmt) -> list[ast.expr]:
    if isinstance(statement, ast.Assign):
        return statement.targets
    return [statement.target] if isinstance(statement, ast.AnnAssign) and statement.value else []


def _bound_names(statement: ast.stmt) -> list[str]:
    nodes = (node for target in _targets(statement) for node in ast.walk(target))
    return [node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]


def _assignments(text: str) -> Iterator[tuple[str, ast.expr]]:
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError):
        return
    for statement in body:
        if isinstance(statement, ast.Assign | ast.AnnAssign) and statement.value:
            for target in _targets(statement):
                yield from _pairs(target, statement.value)


def _pairs(target: ast.expr, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List) and isinstance(value, ast.Tuple | ast.List):
        for inner_target, inner_value in zip(target.elts, value.elts, strict=False):
            yield from _pairs(inner_target, inner_value)


def _is_size(node: ast.expr) -> bool:
    """Whether this is arithmetic on numbers alone. A value that names another constant is derived, so not a size."""
    match node:
        case ast.Constant(value=int() | float()):
            return True
        case ast.UnaryOp(operand=operand):
            return _is_size(operand)
        case ast.BinOp(left=left, right=right):
            return _is_size(left) and _is_size(right)
        case ast.Tuple(elts=items) | ast.List(elts=items):
            return bool(items) and all(map(_is_size, items))
    return False
