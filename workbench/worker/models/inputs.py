"""Inputs for a trial. They always come from the problem's own `get_inputs`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from workbench.worker.models.problem import Problem
from workbench.worker.runtime.tensors import comparable, identical, is_packed, map_tensors, tensors_in


@dataclass(frozen=True)
class Distribution:
    """How a trial changes the random numbers that `get_inputs` draws."""

    signed: bool = False
    scale: float = 1.0
    offset: float = 0.0  # in standard deviations

    @property
    def label(self) -> str:
        if self.offset:
            return "offset inputs"
        scaled = f" × {self.scale:g}" if self.scale != 1 else ""
        return f"{'signed' if self.signed else 'plain'} inputs{scaled}"


PLAIN = Distribution()
_UNIFORM_DEVIATION = 12**-0.5


class _Redrawn(TorchFunctionMode):
    """Changes the random numbers as `get_inputs` draws them.

    What it then builds from them keeps its structure: a symmetric matrix stays symmetric, probabilities sum to one.
    """

    def __init__(self, distribution: Distribution) -> None:
        super().__init__()
        self._distribution = distribution
        self.draws = 0

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        uniform = func in (torch.rand, torch.rand_like)
        if uniform or func in (torch.randn, torch.randn_like):
            self.draws += 1
            values = result.detach()
            if uniform and self._distribution.signed:
                values.mul_(2).sub_(1)
            if offset := self._distribution.offset:
                values.add_(offset * (_UNIFORM_DEVIATION if uniform else 1))
            else:
                values.mul_(self._distribution.scale)
        return result


def draw(problem: Problem, device: torch.device, seed: int, distribution: Distribution = PLAIN) -> list[Any]:
    if distribution == PLAIN:
        return problem.inputs(device, seed)
    with _Redrawn(distribution) as redrawn:
        inputs = problem.inputs(device, seed)
    if not redrawn.draws:
        # A tensor that is the same under another seed, such as a mask, is not random, and is left alone.
        # If no tensor is random, all are varied.
        others = tensors_in(problem.inputs(device, seed + 1)).values()
        drawn = {
            id(t) for t, other in zip(tensors_in(inputs).values(), others, strict=False) if not identical(t, other)
        }
        return list(map_tensors(lambda t: _varied(t, distribution) if id(t) in drawn or not drawn else t, inputs))
    if all(_is_real(tensor) for tensor in tensors_in(inputs).values()):
        return inputs
    # Indices and masks may be made from uniform numbers, and must stay in their range.
    plain = problem.inputs(device, seed)
    return list(pytree.tree_map(lambda new, old: new if _is_real(new) else old, inputs, plain))


def within(inputs: list[Any], limits: tuple[float, float] | None) -> bool:
    if limits is None:
        return True
    reals = [comparable(tensor) for tensor in tensors_in(inputs).values() if _is_real(tensor) and tensor.numel()]
    return all(limits[0] <= tensor.min().item() and tensor.max().item() <= limits[1] for tensor in reals)


def _is_real(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_floating_point() and not is_packed(value.dtype)


def _varied(tensor: torch.Tensor, distribution: Distribution) -> torch.Tensor:
    """For inputs that were drawn some other way."""
    if not _is_real(tensor) or tensor.layout != torch.strided:
        return tensor
    values = comparable(tensor) * distribution.scale
    if distribution.signed:
        values = torch.where(torch.rand_like(values) < 0.5, -values, values)
    if distribution.offset and values.numel() > 1:
        values += distribution.offset * values.std()
    return values.to(tensor.dtype).requires_grad_(tensor.requires_grad)
