"""The program that cuda-gdb runs: one forward pass, in which one thread of one launch traps as it starts."""

import sys
from pathlib import Path
from typing import Any

import msgspec
import torch

from workbench.compiler.line_tables import NoLines
from workbench.core.explanation import Writer
from workbench.core.record import Record
from workbench.core.request import Request
from workbench.parsers.mangled_names import short_name
from workbench.source import constants
from workbench.worker.explain import ptx_probes
from workbench.worker.explain.cuda_driver import DriverError
from workbench.worker.explain.substitutes import KernelLaunch, Launches, Substitute, assemble
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.workspace import as_the_problem, workspace

TASK_FILE = "task.json"
TENSORS_FILE = "tensors.pt"  # the inputs, and the model's state


class Task(Record):
    request: Request
    model_seed: int
    trial_seed: int  # for the random numbers that the forward pass draws
    writer: Writer


class _Trap:
    """Swaps the writer's launch for one of a debuggable build, with a trap for the writer's thread."""

    def __init__(self, writer: Writer, arch: str) -> None:
        self._writer = writer
        self._arch = arch
        self._launches = 0

    def before(self, launch: KernelLaunch) -> Substitute | None:
        writer = self._writer
        assert writer.block and writer.thread
        if short_name(launch.symbol) != writer.kernel:
            return None
        self._launches += 1
        if self._launches != writer.launch:
            return None
        try:
            ptx, symbol = launch.ptx()
            edited = ptx_probes.with_breakpoint(ptx, symbol, writer.block, writer.thread)
            image = assemble(edited, symbol, launch, self._arch, debuggable=True)
            substitute = Substitute(launch, image, symbol, ptx_probes.variables(ptx))
            substitute.take_over()
        except (NoLines, DriverError, ValueError) as reason:
            print(f"{writer.kernel} could not be built for debugging: {reason}.")
            return None
        return substitute

    def after(self) -> None:
        pass


def prepare(folder: Path, task: Task, inputs: list[Any], state: dict[str, Any]) -> None:
    """Write what `main` reads when it is started in that folder."""
    (folder / TASK_FILE).write_bytes(msgspec.json.encode(task))
    with as_the_problem():  # an input may be an instance of a class in one of its modules
        torch.save((inputs, state), folder / TENSORS_FILE)


def main() -> None:
    folder = Path.cwd()
    task = msgspec.json.decode((folder / TASK_FILE).read_bytes(), type=Task)
    request = task.request
    assert request.problem
    with workspace(request, folder) as space:
        try:
            device = devices.choose(request)
            candidate = Candidate(request, space, device, lambda event: None)
            with candidate.installed():
                problem = Problem(request.problem, space.problem, constants.parse_overrides(request.overrides))
                with as_the_problem():
                    inputs, state = torch.load(folder / TENSORS_FILE, weights_only=False)
                candidate.load(problem)
                model = candidate.model(problem, task.model_seed)
                model.load_state_dict(state, strict=False)
                launches = Launches(candidate, lambda event: None, debuggable=True)
                devices.seed(device, task.trial_seed, "forward")
                with launches.watched_by(_Trap(task.writer, launches.arch)):
                    Forward(model, candidate.running).run(inputs)
        except Fault as fault:
            sys.exit(fault.summary)
