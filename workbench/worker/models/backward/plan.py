"""Which gradients a job takes, and what it calls them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from workbench.core.report import gradient_name
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.tensors import tensors_in


@dataclass(frozen=True)
class GradientPlan:
    """Both models follow one plan, so their gradients have the same names and the same upstream gradients."""

    inputs: Mapping[str, str]  # the name of each input's gradient, by its place, such as "input[0]"
    parameters: Mapping[str, str]  # the same by the parameter's name
    updated_inputs: Collection[str] = ()  # these are outputs too
    writable_inputs: Collection[str] = ()  # those, and scratch space
    # The outputs that get an upstream gradient, with its type. None stands for all that have a graph.
    outputs: Mapping[str, torch.dtype] | None = None
    seed: int = 0  # of the upstream gradients
    # Upstream gradients as `loss.backward()` may hand them over: 1 for a scalar, and otherwise not contiguous.
    awkward_upstream: bool = False


def is_differentiable(tensor: torch.Tensor) -> bool:
    """8-bit floats are quantized values, and have no gradient."""
    is_real = tensor.is_floating_point() or tensor.is_complex()
    return is_real and tensor.element_size() > 1 and tensor.layout == torch.strided


def plan_for(
    problem: Problem,
    device: torch.device,
    model: torch.nn.Module,
    inputs: list[Any],
    updated: Collection[str] = (),
    writable: Collection[str] | None = None,
) -> GradientPlan:
    """Every floating-point input that the problem does not exempt, and every parameter that is not frozen.

    Where no check has learnt which inputs are `writable`, all are.
    """
    names, exempt = problem.convention(device).names, problem.inputs_without_gradient(device)
    replaceable = set(map(id, pytree.tree_leaves(inputs)))
    called = {}
    for position, value in enumerate(inputs):
        place = f"input[{position}]"
        for path, tensor in tensors_in(value, place).items():
            if position not in exempt and id(tensor) in replaceable and is_differentiable(tensor):
                called[path] = (names[position] or place) + path.removeprefix(place)
    parameters = {
        name: gradient_name(f"self.{name}" if name in called.values() else name)
        for name, parameter in model.named_parameters()
        if parameter.requires_grad and is_differentiable(parameter)
    }
    gradients = {path: gradient_name(name) for path, name in called.items()}
    return GradientPlan(gradients, parameters, updated, list(tensors_in(inputs)) if writable is None else writable)
