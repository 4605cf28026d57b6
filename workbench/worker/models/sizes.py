"""Loads the problem at the size that a request asks for."""

from typing import Any

import torch

from workbench.core.request import Request
from workbench.source import constants
from workbench.worker.models.problem import Problem
from workbench.worker.models.small_size import small_problem
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.workspace import Workspace


def load_problem(request: Request, space: Workspace, device: torch.device) -> tuple[Problem, str]:
    """The problem at the requested size, and that size's name."""
    assert request.problem
    presets = constants.presets(request.problem.text)
    size, always_small = request.size, request.kind.default_size == "small"
    if size == "auto":
        size = "small" if always_small or device.type == "cpu" else "full"
    known: dict[str, dict[str, Any]] = {"full": {}, "small": {}, **presets}
    if size not in known:
        raise Fault("not_checked", f"The problem has no size {size}. Its sizes: {', '.join(known)}.")
    try:
        overrides = constants.parse_overrides(request.overrides)
    except constants.SizeError as error:
        raise Fault("not_checked", str(error)) from None
    problem = Problem(request.problem, space.problem, known[size] | overrides)
    if size == "small" and size not in presets:
        # Derived without the user's values, as a preset is, so that setting one constant moves no other.
        derived = small_problem(problem.as_written(), always_small).overrides
        problem = problem.resized(derived | overrides)
    return problem, size
