"""The candidate's two passes where no reference runs beside it: to compile them, or under a tool."""

from dataclasses import replace
from typing import Any

import torch

from workbench.worker.models.backward.parameters import own_places
from workbench.worker.models.backward.plan import is_differentiable, plan_for
from workbench.worker.models.backward.step import Differentiated
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.tensors import map_tensors


def as_requested(candidate: Candidate, problem: Problem, forward: Forward, inputs: list[Any]) -> Forward:
    """`forward`, with the backward pass through every output that has a graph if the request asks for that."""
    if not candidate.request.backward:
        return forward
    assert isinstance(forward.model, torch.nn.Module)
    plan = plan_for(problem, candidate.device, forward.model, inputs)
    return replace(forward, model=Differentiated(forward.model, plan, own_places(forward.model, plan)))


def without_values(forward: Forward, inputs: list[Any]) -> list[Any]:
    """Moves all that gets a gradient to the meta device, for a run that works out only shapes, and returns the inputs.

    Such a run's gradients are on that device, and autograd refuses them for a tensor that is on another.
    """

    def moved(tensor: torch.Tensor) -> torch.Tensor:
        return tensor.to("meta") if is_differentiable(tensor) else tensor

    assert isinstance(forward.model, torch.nn.Module)
    forward.model._apply(moved)
    return list(map_tensors(moved, inputs))
