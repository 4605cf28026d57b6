"""One call of the candidate in a process of its own, for a tool that must start the program that it watches."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import torch
from msgspec.structs import replace

from workbench.core.request import Request
from workbench.source import constants
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.backward.alone import as_requested
from workbench.worker.models.backward.step import Differentiated
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.tensors import tensors_in
from workbench.worker.runtime.workspace import Workspace

FINISHED = "The candidate ran to its end."
_START = "import sys; sys.path.append(sys.argv[1]); from workbench.worker.jobs.under_tool import main; main()"


def run_under(
    tool: Sequence[str | Path],
    problem: Problem,
    candidate: Candidate,
    environment: Mapping[str, str] | None = None,
    limit_s: float | None = None,
    line_info: bool = False,
) -> str:
    """Returns all that the tool and the candidate printed. Raises `subprocess.TimeoutExpired` after `limit_s`.

    With `line_info` the candidate is built and run as for Sanitize, whatever the job is.
    """
    overrides = problem.override_texts
    request = replace(candidate.request, device=str(candidate.device), overrides=overrides)
    request = replace(request, action="sanitize") if line_info else request
    done = subprocess.run(
        [*tool, sys.executable, "-P", "-c", _START, Path(__file__).parents[3], candidate.space.top],
        input=msgspec.json.encode(request),
        cwd=candidate.path.parent,
        env=os.environ | dict(environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
        timeout=limit_s,
    )
    return done.stdout.decode(errors="replace")


def main() -> None:
    request = msgspec.json.decode(sys.stdin.buffer.read(), type=Request)
    space = Workspace(request, Path(sys.argv[2]))
    with space.entered():
        _run_once(request, space)


def _run_once(request: Request, space: Workspace) -> None:
    assert request.problem
    seed = request.check.seed
    try:
        device = devices.choose(request)
        candidate = Candidate(request, space, device, lambda event: None)
        with candidate.installed():
            problem = Problem(request.problem, space.problem, constants.parse_overrides(request.overrides))
            candidate.load(problem)
            inputs = input_sets.draw(problem, device, seed)
            forward = as_requested(candidate, problem, candidate.forward(problem, seed), inputs)
            outputs = forward.run(inputs)
            if isinstance(forward.model, Differentiated) and not forward.model.outputs_with_graph:
                raise Fault("not_checked", "No output of the candidate has a backward pass.")
            if request.kind.under_profiler:
                del outputs
                inputs = input_sets.draw(problem, device, seed)
                with forward.conditions():
                    call = forward.model.bare_call(inputs) if isinstance(forward.model, Differentiated) else None
                    with torch.cuda.profiler.profile():
                        outputs = (call or forward.bind(inputs))()
                        devices.synchronize(device)
        if request.kind.under_sanitizer:
            for tensor in tensors_in(outputs).values():
                tensor.cpu()  # initcheck sees an unwritten element only when it is read
    except Fault as fault:
        print(fault.summary)
    else:
        print(FINISHED)
