"""The formats that the worker can run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from workbench.core.published import GpuModeTask, ShapesProblem, SolProblem
from workbench.source.published_text import published_in
from workbench.worker.formats.base import Harness
from workbench.worker.formats.gpu_mode import GpuMode
from workbench.worker.formats.shape_sweep import ShapeSweep
from workbench.worker.formats.sol_execbench import SolExecBench


def harness_for(text: str, names: Mapping[str, Any], folder: Path) -> Harness | None:
    """None for a problem in the workbench's own format. The harness keeps the names as they are now."""
    match published_in(text):
        case GpuModeTask() as task:
            return GpuMode(task, dict(names), folder)
        case SolProblem() as problem:
            return SolExecBench(problem, dict(names), folder)
        case ShapesProblem() as problem:
            return ShapeSweep(problem, dict(names), folder)
    return None
