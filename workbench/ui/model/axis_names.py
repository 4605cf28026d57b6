"""Works out what a problem would call the axes of an output, from its text and its inputs' shapes.

A wrong name is worse than none, so an axis that could be either of two things stays unnamed.
"""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Sequence

from workbench.source import constants

Shape = tuple[int, ...]
Names = tuple[str | None, ...]

_MAKERS = ("rand", "randn", "randint", "zeros", "ones", "empty", "full")
_SPATIAL_LAYER = re.compile(r"(?i)(?:conv(?:_?transpose)?|pool|batch_?norm|instance_?norm)([123])d")
_SPATIAL_NAMES: dict[int, Names] = {1: ("N", "C", "L"), 2: ("N", "C", "H", "W"), 3: ("N", "C", "D", "H", "W")}
_REORDERS = ("permute", "transpose", "movedim", "swapaxes", "rearrange", "T", "mT", "t")
_BATCH_NAMES = ("batch_size", "batch", "B", "N")


@functools.lru_cache(maxsize=16)
def axis_names(problem_text: str, input_shapes: tuple[Shape, ...], output_shape: Shape) -> Names:
    """One name or None for each axis of the output."""
    unnamed = (None,) * len(output_shape)
    try:
        tree = ast.parse(problem_text)
    except (SyntaxError, ValueError, RecursionError):
        return unnamed
    called = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    in_order = called.isdisjoint(_REORDERS)
    keeps_batch = bool(input_shapes) and input_shapes[0][:1] == output_shape[:1]
    spatial_ranks = {int(match[1]) for name in called if (match := _SPATIAL_LAYER.search(name))}
    if in_order and keeps_batch and spatial_ranks == {len(output_shape) - 2}:
        return _SPATIAL_NAMES[len(output_shape) - 2]
    written = _input_axes(tree)
    if list(map(len, written)) != list(map(len, input_shapes)):
        return unnamed
    inputs = list(zip(written, input_shapes, strict=True))
    names = _by_length(inputs, output_shape, constants.constants(problem_text), in_order)
    if in_order and keeps_batch and names and written[0][0] in _BATCH_NAMES:
        names[0] = written[0][0]
    return tuple(name if names.count(name) == 1 else None for name in names)


def _by_length(
    inputs: Sequence[tuple[Names, Shape]], output_shape: Shape, sizes: dict[str, str], in_order: bool
) -> list[str | None]:
    """Give each axis the name of the input axis that is as long, if no other size of the problem is."""
    by_length: dict[int, set[str | None]] = defaultdict(set)
    for names, shape in inputs:
        for name, length in zip(names, shape, strict=True):
            by_length[length].add(name)
    of_inputs = {name for names, _ in inputs for name in names}
    other_values = {value for name, value in sizes.items() if name not in of_inputs}
    same_shape = {names for names, shape in inputs if shape == output_shape}
    if in_order and len(same_shape) == 1:
        found = list(same_shape.pop())
    else:
        found = [next(iter(by_length[n])) if len(by_length[n]) == 1 and n > 1 else None for n in output_shape]
    return [None if sizes.get(name or "") in other_values else name for name in found]


def _input_axes(tree: ast.Module) -> list[Names]:
    """For each tensor that `get_inputs` makes, in the order of the text, the constant that gives each axis."""
    calls = [
        (node, node.func.attr)
        for function in tree.body
        if isinstance(function, ast.FunctionDef) and function.name == "get_inputs"
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _MAKERS
    ]
    axes = []
    for call, maker in sorted(calls, key=lambda pair: (pair[0].lineno, pair[0].col_offset)):
        grouped = [argument.elts for argument in call.args if isinstance(argument, ast.Tuple | ast.List)]
        lengths = grouped[0] if grouped else [] if maker in ("randint", "full") else call.args
        axes.append(tuple(length.id if isinstance(length, ast.Name) else None for length in lengths))
    return axes
