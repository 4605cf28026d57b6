"""Simple mistakes, each as a change to the reference that can be run and compared with the candidate's output."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from workbench.worker.explain.steps.reference_steps import Call, Step, is_real
from workbench.worker.runtime.tensors import map_tensors

Change = Callable[[Call], Any]


class DoesNotApply(Exception):
    """The change makes no sense for these arguments."""


@dataclass(frozen=True)
class Mistake:
    step: Step
    words: str  # they follow "the reference"
    change: Change  # for one run


def simple_mistakes(
    suspects: Sequence[Step], every_step: Collection[Step], model: nn.Module, parameters: dict[int, list[str]]
) -> Iterator[Mistake]:
    """The likeliest first. `parameters` names those that each step reads, by its number."""
    for line in dict.fromkeys(step.line for step in suspects):
        steps = [step for step in suspects if step.line == line]
        is_whole_line = len(steps) == sum(step.line == line for step in every_step)
        if is_whole_line and len(steps) > 1:
            yield Mistake(steps[0], f"without line {line}", _left_out(steps[0], steps[-1], 0))
        for step in steps:
            what = f"line {line}" if is_whole_line and len(steps) == 1 else f"`{step.label}` on line {line}"
            for operand in range(max(1, len(step.parents)) + (step.name in ("add", "mul"))):
                yield Mistake(step, f"without {what}", _left_out(step, step, operand))
    for step in suspects:
        for name in parameters.get(step.number, ()):
            original = model.get_parameter(name)
            for words, value in _wrong_values(original.detach()):
                yield Mistake(step, f"with `{name}` {words} on line {step.line}", _with_tensor(step, original, value))
    for second in suspects:
        for first in (parent for parent in second.parents if parent in suspects):
            places = f"lines {first.line} and {second.line}"
            if first.line == second.line:
                places = f"`{first.label}` and `{second.label}` on line {first.line}"
            yield Mistake(first, f"with {places} swapped", _swapped(first, second))


def with_value(step: Step, value: torch.Tensor) -> Change:
    """The step gives this value, and all else follows from it."""

    def change(call: Call) -> Any:
        result = call.run()
        if call.number == step.number and (own := call.value(result)) is not None:
            own.copy_(value.reshape(own.shape))
        return result

    return change


def _wrong_values(parameter: torch.Tensor) -> Iterator[tuple[str, torch.Tensor]]:
    if sum(size > 1 for size in parameter.shape) <= 1:  # a scale or a bias
        yield "ignored", torch.zeros_like(parameter)
        yield "ignored", torch.ones_like(parameter)
        return
    if parameter.shape[0] == parameter.shape[1] > 1:
        yield "transposed", parameter.transpose(0, 1)
    if parameter.dim() > 3 and parameter.shape[-1] == parameter.shape[-2] > 1:
        yield "transposed in its last two axes", parameter.mT
    if parameter.dim() > 2:
        yield "flipped", parameter.flip(list(range(2, parameter.dim())))


def _left_out(first: Step, last: Step, operand: int) -> Change:
    """`last` gives what `first` was given."""
    given: list[torch.Tensor] = []

    def change(call: Call) -> Any:
        if call.number == first.number:
            fitting = [each for each in call.tensors() if each.shape == last.shape and is_real(each)]
            if operand >= len(fitting):
                raise DoesNotApply
            given.append(fitting[operand].clone())
        return with_value(last, given[0])(call) if given else call.run()

    return change


def _with_tensor(step: Step, original: torch.Tensor, value: torch.Tensor) -> Change:
    return lambda call: (_given(call, original, value) if call.number == step.number else call).run()


def _swapped(first: Step, second: Step) -> Change:
    held: list[Any] = []

    def change(call: Call) -> Any:
        if call.number == first.number:
            if (operand := next((each for each in call.tensors() if not isinstance(each, nn.Parameter)), None)) is None:
                raise DoesNotApply
            before = operand.clone()
            result = call.run()
            held.extend((call, operand, before, call.value(result)))
            return result
        if call.number != second.number or not held:
            return call.run()
        earlier, operand, before, between = held
        if not any(each is between for each in call.tensors()):
            raise DoesNotApply
        value = earlier.value(_given(earlier, operand, call.value(_given(call, between, before).run())).run())
        if value is None or value.shape != second.shape:
            raise DoesNotApply
        return with_value(second, value)(call)

    return change


def _given(call: Call, old: torch.Tensor, new: torch.Tensor | None) -> Call:
    args, kwargs = map_tensors(lambda each: new if each is old else each, (call.args, call.kwargs))
    return replace(call, args=args, kwargs=kwargs)
