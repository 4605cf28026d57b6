"""Workloads as text: those that a problem spells out, and those that a user types."""

import ast
from collections.abc import Mapping
from functools import lru_cache

from workbench.core.request import Workload
from workbench.source import constants
from workbench.source.constants import SizeError

LONGEST_LINE = 2000
_DTYPES = {"bf16": "bfloat16", "fp16": "float16", "fp32": "float32", "fp64": "float64"}


@lru_cache(maxsize=8)
def written(text: str) -> tuple[Workload, ...] | None:
    """The problem's `WORKLOADS`, read without executing it. None if it computes or imports them."""
    if "WORKLOADS" not in text:
        return ()
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return None
    if sum(isinstance(node, ast.Name) and node.id == "WORKLOADS" for node in ast.walk(tree)) != 1:
        return None
    try:
        table = constants.parse_overrides({"WORKLOADS": constants.assigned_texts(text).get("WORKLOADS", "")})[
            "WORKLOADS"
        ]
    except SizeError:
        return None
    if not isinstance(table, dict) or not all(isinstance(values, dict) for values in table.values()):
        return None
    return tuple(Workload(str(name), {str(k): repr(v) for k, v in values.items()}) for name, values in table.items())


def as_line(values: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={text}" for name, text in values.items())


def from_line(line: str, problem_text: str) -> dict[str, str]:
    """Reads "ROWS=8, DTYPE=bf16", and holds it to the problem's constants. Raises `SizeError`."""
    if len(line) > LONGEST_LINE:
        raise SizeError(f"The values are {len(line):,} characters long, and the limit is {LONGEST_LINE:,}.")
    values: dict[str, str] = {}
    for name, node in _pairs(line):
        if name in values:
            raise SizeError(f"{name} is given twice.")
        if not constants.has_constant(problem_text, name):
            raise SizeError(f"The problem has no constant {name}. Its constants: {', '.join(settable(problem_text))}.")
        text = ast.unparse(node)
        dtype = f"torch.{_DTYPES.get(text, text)}"
        value = _value(dtype) if isinstance(node, ast.Name) else None
        value = value or constants.parse_overrides({name: text})[name]
        _require_same_kind(name, value, _value(constants.assigned_texts(problem_text).get(name, "")))
        values[name] = repr(value)
    return values


def settable(problem_text: str) -> dict[str, str]:
    """The constants that a workload is likely to set: the sizes and dtypes, and those that the problem's own set."""
    own = (name for workload in written(problem_text) or () for name in workload.values)
    texts = constants.assigned_texts(problem_text)
    dtypes = (name for name, text in texts.items() if isinstance(_value(text), constants.TorchValue))
    return {name: texts[name] for name in (*own, *constants.constants(problem_text), *dtypes) if name in texts}


def _pairs(line: str) -> list[tuple[str, ast.expr]]:
    try:
        call = ast.parse(f"values({line}\n)", mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        call = None
    match call:
        case ast.Call(func=ast.Name(), args=[], keywords=[_, *_] as given) if all(each.arg for each in given):
            return [(each.arg or "", each.value) for each in given]
    raise SizeError("Write the values as NAME=VALUE, with commas between them.")


def _value(text: str) -> object:
    """None for a text that is no plain value."""
    try:
        return constants.parse_overrides({"": text})[""]
    except SizeError:
        return None


def _require_same_kind(name: str, value: object, own: object) -> None:
    """A value of another kind than the file's would only fail later, inside the reference. None may stand for any."""
    if value is None:
        return
    if type(own) is int and not isinstance(value, int | float):
        raise SizeError(f"{name} is a number in the problem, and {value!r} is not.")
    if isinstance(own, constants.TorchValue) and not isinstance(value, constants.TorchValue):
        raise SizeError(f"{name} is {own!r} in the problem. Give a value of that kind, such as torch.bfloat16.")
