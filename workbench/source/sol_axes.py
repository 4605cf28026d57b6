"""Works out the axes and shapes of a SOL-ExecBench problem at one workload. Nothing is executed."""

import ast
import operator
from collections.abc import Callable, Mapping
from typing import Any

from workbench.core.published import SolProblem

_OPERATORS: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, exponent: round(float(base) ** exponent, 9),  # a float overflows, where an int would hang
}


class AxisError(ValueError):
    """An axis that has no whole value."""


def axes(problem: SolProblem, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Every axis, together with the scalars in `arguments`."""
    values = {**problem.fixed_axes, **arguments}
    for name, expression in problem.derived_axes.items():
        try:
            value = _value(ast.parse(expression.strip(), mode="eval").body, values)
            if value != int(value) or value < 0:
                raise ValueError(f"it is {value}")
        except (SyntaxError, ValueError, TypeError, ArithmeticError, RecursionError) as error:
            raise AxisError(f"the axis {name} = {expression} is not a size ({error})") from None
        values[name] = int(value)
    return values


def shapes(problem: SolProblem, arguments: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Of every input and output. A scalar's is empty."""
    values = axes(problem, arguments)
    found = {}
    for name, tensor in (problem.inputs | problem.outputs).items():
        if unknown := [axis for axis in tensor.shape or () if axis not in values and not axis.isdecimal()]:
            raise AxisError(f"the shape of {name} has the unknown axis {unknown[0]}")
        found[name] = tuple(values[axis] if axis in values else int(axis) for axis in tensor.shape or ())
    return found


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return number
        case ast.Name(id=name) if name in values:
            return values[name]
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            return -_value(operand, values) if isinstance(sign, ast.USub) else _value(operand, values)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _OPERATORS[type(op)](_value(left, values), _value(right, values))
    raise ValueError(f"{ast.unparse(node)} is neither arithmetic nor an earlier axis")
