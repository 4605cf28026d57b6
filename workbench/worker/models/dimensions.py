"""Which of a problem's constants are batch and spatial sizes, found by changing each and watching what follows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from workbench.core.request import Request
from workbench.core.result import Suggestion
from workbench.source import constants
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.faults import Fault, OutOfMemory, ReferenceFailed
from workbench.worker.runtime.tensors import map_tensors, tensors_in

SWEEP_POINTS = 6


@dataclass(frozen=True)
class Dimension:
    """An integer constant, or one element of a tuple of them."""

    constant: str
    position: int | None = None
    is_batch: bool = False
    in_constructor: bool = False  # the model is built for this size

    def __str__(self) -> str:
        return self.constant if self.position is None else f"{self.constant}[{self.position}]"

    def value(self, problem: Problem) -> int:
        value = problem.names[self.constant]
        return int(value if self.position is None else value[self.position])


def resized(problem: Problem, values: Mapping[Dimension, int]) -> Problem:
    overrides: dict[str, Any] = {}
    for dimension, value in values.items():
        name = dimension.constant
        if dimension.position is None:
            overrides[name] = value
        else:
            items = list(overrides.get(name, problem.names[name]))
            items[dimension.position] = value
            overrides[name] = type(problem.names[name])(items)
    return problem.resized(overrides)


def dimensions(problem: Problem, names: Iterable[str]) -> list[Dimension]:
    found = []
    for name in names:
        value = problem.names.get(name)
        if type(value) is int:
            found.append(Dimension(name))
        elif isinstance(value, tuple | list):
            found += [Dimension(name, position) for position, item in enumerate(value) if type(item) is int]
    return found


def free_dimensions(problem: Problem) -> list[Dimension]:
    """Those that change the inputs' shapes and leave the constructor's arguments alone."""
    return [each for each in input_dimensions(problem) if not each.in_constructor]


def input_dimensions(problem: Problem) -> list[Dimension]:
    """Those that change the inputs' shapes."""
    try:
        arguments, shapes = _arguments_and_shapes(problem)
    except (ReferenceFailed, OutOfMemory):
        return []
    found = []
    for dimension in dimensions(problem, constants.constants(problem.source.text)):
        try:
            new_arguments, new_shapes = _arguments_and_shapes(
                resized(problem, {dimension: 2 * dimension.value(problem)})
            )
        except (ReferenceFailed, OutOfMemory):
            continue
        if new_shapes != shapes:
            leads = any(len(old) > 2 and old[0] != new[0] for old, new in zip(shapes, new_shapes, strict=False))
            found.append(Dimension(dimension.constant, dimension.position, leads, new_arguments != arguments))
    return found


def _arguments_and_shapes(problem: Problem) -> tuple[str, list[torch.Size]]:
    arguments = repr(map_tensors(lambda tensor: tensor.shape, problem.init_inputs(0)))
    with problem.running(), torch.device("meta"):
        return arguments, [tensor.shape for tensor in tensors_in(problem.names["get_inputs"]()).values()]


def smaller_sizes(problem: Problem) -> tuple[Suggestion, ...]:
    """What to try after running out of memory."""
    preset = Suggestion("size", "small")
    free = [each for each in free_dimensions(problem) if each.position is None and each.value(problem) > 1]
    if not free:
        return (preset,)
    pick = max(free, key=lambda each: (each.is_batch, each.value(problem)))
    return Suggestion("overrides", f"{pick}={max(1, pick.value(problem) // 4)}"), preset


def swept_values(problem: Problem, request: Request) -> tuple[Dimension, list[int]]:
    """By default the batch size, at its own value and halvings of it."""
    if request.sweep:
        if not (choices := dimensions(problem, [request.sweep])):
            raise Fault("not_checked", f"The problem has no integer constant {request.sweep} to sweep.")
    elif not (choices := sorted(free_dimensions(problem), key=lambda each: not each.is_batch)):
        message = "No batch or spatial constant was found to sweep. Name the constant to sweep."
        raise Fault("not_checked", message, suggestions=(Suggestion("sweep"),))
    own = choices[0].value(problem)
    return choices[0], sorted(set(request.sweep_values or (max(1, own >> step) for step in range(SWEEP_POINTS))))
