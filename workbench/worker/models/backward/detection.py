"""Finds out whether a candidate has a backward of its own, for a job that does not judge it."""

import sys
from collections.abc import Iterator
from contextlib import closing, nullcontext, suppress

import torch

from workbench.worker.models import inputs as input_sets
from workbench.worker.models.backward import graph
from workbench.worker.models.backward.plan import plan_for
from workbench.worker.models.backward.step import Differentiated, Step
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, OutOfMemory
from workbench.worker.runtime.tensors import tensors_in


def has_own_backward(candidate: Candidate, problem: Problem, forward: Forward) -> bool:
    """Runs one more forward pass, as in training, and reads its graph. No backward pass is run."""
    if not _could_have_one(candidate) or not isinstance(forward.model, torch.nn.Module):
        return False
    # torch.compile would build everything anew for training, and hide the candidate's functions in one of its own.
    eager = torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()
    with suppress(OutOfMemory, torch.OutOfMemoryError), eager:
        inputs = input_sets.draw(problem, candidate.device, candidate.request.check.seed)
        trained = Differentiated(forward.model, plan_for(problem, candidate.device, forward.model, inputs), {})
        try:
            with forward.conditions(), closing(Step(trained, inputs)) as step:
                step.forward()
                return any(map(graph.is_own, graph.nodes(tensors_in([step.outputs(), step.inputs]).values())))
        except Fault:
            if devices.lasting_error():
                raise
    return False


def _could_have_one(candidate: Candidate) -> bool:
    """Spares the usual candidate the extra pass."""
    sources = candidate.request.candidate, *candidate.request.local_files
    if candidate.extensions.operator_called or any("AutogradContext" in source.text for source in sources):
        return True
    return any(map(graph.own_backward, _subclasses(torch.autograd.Function)))


def _subclasses(base: type[torch.autograd.Function]) -> Iterator[type[torch.autograd.Function]]:
    for each in base.__subclasses__():
        yield each
        yield from _subclasses(each)
