"""A problem file, executed at one size."""

import ast
import inspect
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from workbench.core.request import Source
from workbench.source import constants
from workbench.worker.models.large_draws import LargeDraws
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import faults, workspace
from workbench.worker.runtime.faults import Fault, ReferenceFailed


def execute(tree: ast.Module, path: Path, lent: Mapping[str, Any]) -> ModuleType:
    """Run a user's file as a module, so that its `__main__` block does not."""
    module = ModuleType(path.stem)
    space = workspace.current()
    vars(module).update(lent, **(space.module_names(path) if space else {"__file__": str(path)}))
    sys.modules[path.stem] = module  # dataclasses, pickle and torch.compile look it up
    exec(compile(tree, str(path), "exec", dont_inherit=True), vars(module))
    return module


class Problem:
    """The problem file, executed with some of its constants replaced. All of its code runs inside `running`."""

    def __init__(self, source: Source, path: Path, overrides: Mapping[str, Any]) -> None:
        self.source = source
        self.path = path
        self.overrides = dict(overrides)
        self.draws_on_gpu = True  # whether its largest weights may come from the GPU's generator
        self.drew_on_gpu = False  # whether any did; the candidate's must then come from there too
        try:
            tree = constants.overridden(source.text, overrides)
        except constants.SizeError as error:
            raise Fault("not_checked", str(error)) from None
        with self.running():
            self._module = execute(tree, path, {})
        self.names: dict[str, Any] = vars(self._module)
        if missing := [name for name in ("Model", "get_inputs") if not callable(self.names.get(name))]:
            advice = "A problem defines Model, get_inputs and get_init_inputs."
            if "ModelNew" in self.names:
                advice = "It defines ModelNew: are problem and candidate the wrong way round? The problem comes first."
            raise Fault("not_checked", f"The problem {source.name} has no {' and no '.join(missing)}. {advice}")

    def resized(self, overrides: Mapping[str, Any]) -> "Problem":
        return Problem(self.source, self.path, self.overrides | dict(overrides))

    def as_written(self) -> "Problem":
        """At the sizes in its file."""
        if not self.overrides:
            return self
        try:
            return Problem(self.source, self.path, {})
        except (Fault, faults.OutOfMemory):
            return self  # it loads only with its overrides
        finally:
            sys.modules[self.path.stem] = self._module

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever is raised inside is the reference's fault."""
        try:
            with workspace.as_the_problem():
                yield
        except Fault:
            raise
        except (Exception, SystemExit) as error:
            if faults.is_out_of_memory(error):
                raise faults.OutOfMemory("the reference") from None
            raise ReferenceFailed(faults.describe(error), faults.locate(error, self.source, self.path)) from None

    def init_inputs(self, seed: int) -> list[Any]:
        devices.seed(devices.CPU, seed, "constructor arguments")
        with self.running():
            return list(self.names.get("get_init_inputs", list)())

    def model(self, device: torch.device, seed: int) -> torch.nn.Module:
        """Built on the CPU and then moved, as KernelBench does: one seed then gives both models the same weights."""
        arguments = self.init_inputs(seed)
        devices.seed(device, seed, "weights")
        draws = LargeDraws(device)
        with self.running():
            with draws if self.draws_on_gpu and device.type == "cuda" else nullcontext():
                model: torch.nn.Module = self.names["Model"](*arguments)
            self.drew_on_gpu = draws.used
            return model.to(device)

    def input_range(self) -> tuple[float, float] | None:
        """`INPUT_RANGE = (low, high)`: where floating-point inputs are valid."""
        match self.names.get("INPUT_RANGE"):
            case None:
                return None
            case (int() | float() as low, int() | float() as high) if low < high:
                return low, high
            case other:
                raise Fault("not_checked", f"INPUT_RANGE must be (low, high), with low below high, not {other!r}.")

    def scratch_inputs(self) -> set[int]:
        """`SCRATCH_INPUTS = ("workspace", 2)`: the inputs, by name or position, whose final values do not matter."""
        marked = self.names.get("SCRATCH_INPUTS", ())
        if isinstance(marked, str | int):
            marked = (marked,)
        if not marked:
            return set()
        parameters = list(inspect.signature(self.names["Model"].forward).parameters)[1:]
        if not isinstance(marked, tuple | list | set) or not all(type(e) is int or e in parameters for e in marked):
            message = f"SCRATCH_INPUTS must list positions or names of forward's inputs ({', '.join(parameters)})"
            raise Fault("not_checked", f"{message}, not {marked!r}.")
        return {entry if isinstance(entry, int) else parameters.index(entry) for entry in marked}

    def constants(self) -> dict[str, Any]:
        def plain(value: Any) -> bool:
            if isinstance(value, tuple | list):
                return all(map(plain, value))
            return isinstance(value, int | float | str | torch.dtype)

        return {name: value for name, value in self.names.items() if plain(value) and not name.startswith("__")}
