"""Sees the reference as steps: the calls of torch's functions that its own lines make."""

import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode

from workbench.worker.models.reference import Reference
from workbench.worker.runtime.tensors import is_fp8, sample, tensors_in

# These give the same values in other memory or another type.
_COPIES = ("to", "float", "double", "half", "bfloat16", "type", "type_as", "clone", "contiguous", "reshape", "flatten")


@dataclass
class Call:
    """One call, numbered among all that the problem's lines make. The numbers are the same in every run."""

    number: int
    line: int
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def name(self) -> str:
        return str(getattr(self.function, "__name__", "call")).strip("_")

    def tensors(self) -> list[torch.Tensor]:
        """Its dense tensor arguments, in order."""
        return [each for each in tensors_in([self.args, self.kwargs]).values() if each.layout == torch.strided]

    def run(self) -> Any:
        return self.function(*self.args, **self.kwargs)

    def value(self, result: Any) -> torch.Tensor | None:
        """The tensor that it made, or for an assignment to an index the one that it changed."""
        made = tensors_in(self.args[0] if self.name == "setitem" else result).values()
        return next((each for each in made if each.layout == torch.strided and each.numel()), None)


class StepMode(TorchFunctionMode):
    """Hands each call that the problem makes to `on_call`, whose result takes the place of the call's."""

    def __init__(self, reference: Reference, on_call: Callable[[Call], Any]) -> None:
        super().__init__()
        self._path = str(reference.problem.path)
        self._on_call = on_call
        self._count = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        frame = sys._getframe().f_back
        while frame and frame.f_code.co_filename != self._path:
            frame = frame.f_back
        # Reading an attribute, such as a shape, is no step, and torch's layers do more of it in some types than others.
        if frame is None or getattr(func, "__name__", "") in ("__get__", "dim", "size", "is_floating_point"):
            return func(*args, **(kwargs or {}))
        self._count += 1
        return self._on_call(Call(self._count, frame.f_lineno, func, tuple(args), dict(kwargs or {})))


@dataclass(eq=False)
class Step:
    """A call that computes something."""

    number: int
    line: int
    name: str
    shape: torch.Size
    parents: list["Step"]  # the steps whose values it reads
    sample: torch.Tensor | None  # of its true values, if they are floating-point numbers
    # The lines that slice or transpose its arguments. They compute nothing, but a candidate can get them wrong.
    view_lines: frozenset[int] = frozenset()
    label: str = ""  # its name, with a number if its line makes several such calls
    error: float = 0.0  # the worst that the cheaper arithmetics have in that sample
    epsilon: float = 0.0  # of its type

    def with_ancestors(self) -> set["Step"]:
        found, waiting = set[Step](), [self]
        while waiting:
            if (step := waiting.pop()) not in found:
                found.add(step)
                waiting += step.parents
        return found


_ViewKey = tuple[StorageWeakRef, int, tuple[int, ...], tuple[int, ...]]


def _memory(tensor: torch.Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def _view_key(tensor: torch.Tensor) -> _ViewKey:
    return _memory(tensor), int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride()


def _rearranges(source: torch.Tensor, view: torch.Tensor) -> bool:
    """Whether a view has other elements than its source, or has them in another order."""

    def long_axes(tensor: torch.Tensor) -> list[tuple[int, int]]:
        return [axis for axis in zip(tensor.shape, tensor.stride(), strict=True) if axis[0] > 1]

    both_contiguous = source.is_contiguous() and view.is_contiguous()
    return source.numel() != view.numel() or not (both_contiguous or long_axes(source) == long_axes(view))


@dataclass
class Tracer:
    """Collects the steps of a run, and which of them wrote each tensor's memory last."""

    steps: dict[int, Step] = field(default_factory=dict)
    _writers: dict[StorageWeakRef, Step] = field(default_factory=dict)
    _view_lines: dict[_ViewKey, frozenset[int]] = field(default_factory=dict)

    def writer(self, tensor: torch.Tensor) -> Step | None:
        return self._writers.get(_memory(tensor))

    def view_lines(self, tensor: torch.Tensor) -> frozenset[int]:
        """The lines that have sliced or transposed a tensor since a step made it."""
        return self._view_lines.get(_view_key(tensor), frozenset())

    def trace(self, call: Call) -> Any:
        given = call.tensors()
        parents = list(dict.fromkeys(filter(None, map(self.writer, given))))
        versions = {_memory(each): each._version for each in given}
        view_lines = frozenset[int]().union(*map(self.view_lines, given))
        result = call.run()
        if (value := call.value(result)) is None:
            return result
        made = [each for each in (value, *tensors_in(result).values()) if each.layout == torch.strided]
        if versions.get(_memory(value)) == value._version:  # a view
            view_lines |= {call.line} if _rearranges(given[0], value) else set()
            self._view_lines |= dict.fromkeys(map(_view_key, made), view_lines)
        elif call.name in _COPIES and is_real(value):
            self._view_lines[_view_key(value)] = view_lines
            self._writers |= {_memory(value): parent for parent in parents[:1]}
        else:
            values = sample(value.detach()).double() if is_real(value) else None
            step = Step(call.number, call.line, call.name, value.shape, parents, values, view_lines)
            self.steps[call.number] = step
            self._view_lines |= dict.fromkeys(map(_view_key, made), frozenset[int]())
            self._writers |= dict.fromkeys(map(_memory, made), step)
        return result

    def label_steps(self) -> None:
        """After the run. A line in a loop, or one that calls a Sequential, makes the same call several times."""
        alike = defaultdict(list)
        for step in self.steps.values():
            alike[step.line, step.name].append(step)
        for steps in alike.values():
            for number, step in enumerate(steps, 1):
                step.label = step.name if len(steps) == 1 else f"{step.name} #{number}"

    def measure(self, call: Call) -> Any:
        """For a later run in a cheaper arithmetic."""
        result = call.run()
        step, value = self.steps.get(call.number), call.value(result)
        if step and step.sample is not None and value is not None and value.shape == step.shape and is_real(value):
            errors = (sample(value.detach()) - step.sample).abs().nan_to_num(0, 0)
            step.error = max(step.error, float(errors.max()))
            step.epsilon = torch.finfo(value.dtype).eps
        return result


def is_real(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and not is_fp8(tensor.dtype) and tensor.layout == torch.strided
