"""The small size of a problem that has no preset of that name.

A problem whose inputs and weights are few is small as it is. Any other first gets a small batch and small spatial
sizes. Only if that is not enough are the sizes that the model is built for halved, since kernels often fix those.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.overrides import TorchFunctionMode

from workbench.source import constants
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.dimensions import Dimension, dimensions, free_dimensions, resized
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, OutOfMemory
from workbench.worker.runtime.tensors import tensors_in

ALREADY_SMALL = 4_000_000  # elements, in the largest input or output
SMALL_INPUT = 2**18  # what the largest input of any other problem is brought down to
SMALL_WEIGHTS = 2**23  # elements, in all
SMALL_BATCH = 2
SMALL_EXTENTS = (32, 128)  # the second is for a model that pools too often for the first
SMALLEST_HALF = 8
_LONG_SIDE = 4096
_LEAST_GAIN = 0.9  # a halving that saves less is not worth a change to the model

META = torch.device("meta")
_FACTORIES = (torch.rand, torch.randn, torch.randint, torch.empty, torch.zeros, torch.ones, torch.full)


class Bulk(NamedTuple):
    largest_input: int
    weights: int

    @property
    def excess(self) -> float:
        """1 for a problem that is within both limits."""
        return max(1, self.largest_input / SMALL_INPUT) * max(1, self.weights / SMALL_WEIGHTS)


def small_problem(problem: Problem, always_shrink: bool = False, keep_remainders: bool = False) -> Problem:
    """At the smallest of the sizes tried at which the reference still runs. If it runs at none, as it is.

    `always_shrink` is for jobs that run a model many times or very slowly: even a small problem gets small inputs.
    With `keep_remainders`, a size that leaves a tail after its tiles still leaves one.
    """
    if not _constants(problem):
        return problem
    if _is_small(problem):
        return with_small_inputs(problem, keep_remainders) if always_shrink else problem
    fewer_inputs = with_small_inputs(problem, keep_remainders)
    halved = _halved(fewer_inputs)
    return halved if halved is not fewer_inputs and _runs(halved, devices.CPU) else fewer_inputs


def with_small_inputs(problem: Problem, keep_remainders: bool = False) -> Problem:
    """With a small batch and small spatial sizes, and the same arguments for the model's constructor."""
    free = free_dimensions(problem)
    for extent in (*SMALL_EXTENTS, math.inf):
        limits = {each: SMALL_BATCH if each.is_batch else extent for each in free}
        if keep_remainders:
            limits = {each: limit + each.value(problem) % limit for each, limit in limits.items()}
        lowered = {each: int(limit) for each, limit in limits.items() if limit < each.value(problem)}
        with suppress(Fault, OutOfMemory):
            if lowered and is_valid(small := resized(problem, lowered)):
                return small
    return problem


def _constants(problem: Problem) -> list[Dimension]:
    return dimensions(problem, constants.constants(problem.source.text))


class _TooLarge(BaseException):
    """Not an Exception, so that neither the problem's own handlers nor `Problem.running` take it for a failure."""


class _Budget(TorchFunctionMode):
    """Stops a problem's code before it makes a tensor of more than `limit` elements."""

    def __init__(self, limit: int) -> None:
        super().__init__()
        self._limit = limit

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES:
            shapes = [each for each in (*args, (kwargs or {}).get("size")) if isinstance(each, tuple | list)]
            if math.prod(each for each in (shapes[0] if shapes else args) if type(each) is int) > self._limit:
                raise _TooLarge
        return func(*args, **(kwargs or {}))


def _is_small(problem: Problem) -> bool:
    """Measured on real tensors: arithmetic on the meta device imports torch's compiler, which takes seconds."""
    try:
        with _Budget(SMALL_WEIGHTS):
            size = bulk(problem, devices.CPU)
    except (_TooLarge, OutOfMemory):
        return False
    except Fault:
        return True  # the job itself meets the same fault, and reports it
    if size.largest_input > ALREADY_SMALL or size.weights > SMALL_WEIGHTS:
        return False
    # Thin inputs can have a huge product. Only a long side allows that, so most problems need not be asked.
    longest = max(each.value(problem) for each in _constants(problem))
    return longest <= _LONG_SIDE or _largest_output(problem) <= ALREADY_SMALL


def _largest_output(problem: Problem) -> int:
    """0 if shapes alone do not tell."""
    with suppress(Fault, OutOfMemory):
        return max((tensor.numel() for tensor in tensors_in(_forward(problem, META)).values()), default=0)
    return 0


def _model(problem: Problem, device: torch.device) -> torch.nn.Module:
    with device:
        return problem.model(device, 0)


def bulk(problem: Problem, device: torch.device) -> Bulk:
    inputs = tensors_in(input_sets.draw(problem, device, 0)).values()
    model = _model(problem, device)
    weights = sum(tensor.numel() for tensor in (*model.parameters(), *model.buffers()))
    return Bulk(max((tensor.numel() for tensor in inputs), default=0), weights)


def _forward(problem: Problem, device: torch.device) -> Any:
    return Forward(_model(problem, device), problem.running).run(input_sets.draw(problem, device, 0))


def _runs(problem: Problem, device: torch.device) -> bool:
    try:
        _forward(problem, device)
    except (Fault, OutOfMemory):
        return False
    return True


def is_valid(problem: Problem) -> bool:
    """Shapes alone cost nothing. A model that reads its values has to run, if it is small enough for that."""
    if _runs(problem, META):
        return True
    try:
        with _Budget(8 * SMALL_WEIGHTS):
            return _runs(problem, devices.CPU)
    except _TooLarge:
        return False


def halvings(problem: Problem) -> Iterator[dict[Dimension, int]]:
    """The largest constants first. Equal ones move together before they move alone, since they may have to be equal."""
    values = {each: each.value(problem) for each in _constants(problem)}
    for value in sorted({value for value in values.values() if value >= 2 * SMALLEST_HALF}, reverse=True):
        equal = [each for each in values if values[each] == value]
        for group in [equal, *([each] for each in equal if len(equal) > 1)]:
            yield dict.fromkeys(group, value // 2)


def _halved(problem: Problem) -> Problem:
    """Halve one size after another until the problem is within the limits, or no halving helps."""
    with suppress(Fault, OutOfMemory):
        excess = bulk(problem, META).excess
        while excess > 1 and (step := _next_halving(problem, excess)):
            problem, excess = step
    return problem


def _next_halving(problem: Problem, excess: float) -> tuple[Problem, float] | None:
    for values in halvings(problem):
        with suppress(Fault, OutOfMemory):
            smaller = resized(problem, values)
            left = bulk(smaller, META).excess
            if left <= max(1, excess * _LEAST_GAIN) and is_valid(smaller):
                return smaller, left
    return None
