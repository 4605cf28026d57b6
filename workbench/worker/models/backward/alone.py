"""The candidate's two passes where no reference runs beside it: to compile them, or under a tool."""

from dataclasses import replace
from typing import Any

import torch

from workbench.worker.models.backward.parameters import own_places
from workbench.worker.models.backward.plan import plan_for
from workbench.worker.models.backward.step import Differentiated
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem


def as_requested(candidate: Candidate, problem: Problem, forward: Forward, inputs: list[Any]) -> Forward:
    """`forward`, with the backward pass through every output that has a graph if the request asks for that."""
    if not candidate.request.backward:
        return forward
    assert isinstance(forward.model, torch.nn.Module)
    plan = plan_for(problem, candidate.device, forward.model, inputs)
    return replace(forward, model=Differentiated(forward.model, plan, own_places(forward.model, plan)))
