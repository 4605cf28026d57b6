"""A problem file, executed at one size."""

import ast
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from workbench.core.request import Source
from workbench.source import constants, functions
from workbench.worker.formats.table import harness_for
from workbench.worker.models.calling import convention as conventions
from workbench.worker.models.calling.adapter import Adapter, Answer
from workbench.worker.models.calling.convention import Arguments, Convention
from workbench.worker.models.calling.entries import Entry, NoEntry
from workbench.worker.models.calling.parameters import arguments
from workbench.worker.models.calling.registrations import Registrations
from workbench.worker.models.kept_draws import KeptDraws
from workbench.worker.models.large_draws import LargeDraws
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import faults, workspace
from workbench.worker.runtime.faults import Fault, ReferenceFailed
from workbench.worker.runtime.imports import import_as
from workbench.worker.runtime.tensors import map_tensors


def execute(tree: ast.Module, path: Path, lent: Mapping[str, Any]) -> ModuleType:
    """Run a user's file as a module, so that its `__main__` block does not."""
    module = ModuleType(path.stem)
    space = workspace.current()
    vars(module).update(lent, **(space.module_names(path) if space else {"__file__": str(path)}))
    sys.modules[path.stem] = module  # dataclasses, pickle and torch.compile look it up
    code = compile(tree, str(path), "exec", dont_inherit=True)
    if space and (name := space.name_in_package(path)) and name not in sys.modules:
        import_as(name, module, code)
    else:
        exec(code, vars(module))
    return module


class Problem:
    """The problem file, executed with some of its constants replaced. All of its code runs inside `running`."""

    def __init__(self, source: Source, path: Path, overrides: Mapping[str, Any]) -> None:
        self.source = source
        self.path = path
        self.overrides = dict(overrides)
        self.draws_on_gpu = True  # whether its largest weights may come from the GPU's generator
        self.drew_on_gpu = False  # whether any did; the candidate's must then come from there too
        self.kept_draws: KeptDraws | None = None  # of the CPU's generator, for both models' weights
        try:
            tree = constants.overridden(source.text, overrides)
        except constants.SizeError as error:
            raise Fault("not_checked", str(error)) from None
        self._registrations = Registrations(is_problem=True)
        with self.running(), self._registrations.recording():
            self._module = execute(tree, path, {})
        self.names: dict[str, Any] = vars(self._module)
        self.harness = harness_for(source.text, self.names, path.parent)  # of a problem in someone else's format
        if self.harness:
            self.names = self.names | self.harness.definitions()
        self.entry = self._find_entry()
        self._conventions: dict[str, Convention] = {}  # by the type of the device
        self._answers: dict[str, Answer] = {}

    def _find_entry(self) -> Entry:
        source = self.source
        needed = ("get_inputs",) if source.entry else ("Model", "get_inputs")
        if missing := [name for name in needed if not callable(self.names.get(name))]:
            advice = "A problem defines Model, get_inputs and get_init_inputs."
            if source.entry:
                advice = f"Add `def get_inputs()`, which returns the arguments of {source.entry}."
            elif "ModelNew" in self.names:
                advice = "It defines ModelNew: are problem and candidate the wrong way round? The problem comes first."
            elif "Model" in missing:
                advice = functions.how_to_choose(source) or advice
            raise Fault("not_checked", f"The problem {source.name} has no {' and no '.join(missing)}. {advice}")
        try:
            return Entry.named(source.entry, self.names) if source.entry else Entry.of_model(self.names["Model"])
        except NoEntry as reason:
            message = f"The problem {source.name} {reason}. {functions.how_to_choose(source)}"
            raise Fault("not_checked", message.strip()) from None

    def resized(self, overrides: Mapping[str, Any]) -> "Problem":
        return Problem(self.source, self.path, self.overrides | dict(overrides))

    @property
    def override_texts(self) -> dict[str, str]:
        """As a request gives them."""
        return {name: repr(value) for name, value in self.overrides.items()}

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
        self._registrations.activate()
        try:
            with workspace.as_the_problem():
                yield
        except Fault:
            raise
        except (Exception, SystemExit) as error:
            if faults.is_out_of_memory(error):
                raise faults.OutOfMemory("the reference") from None
            raise ReferenceFailed(faults.describe(error), faults.locate(error, self.source, self.path)) from None

    def init_inputs(self, seed: int) -> Any:
        devices.seed(devices.CPU, seed, "constructor arguments")
        with self.running():
            made = self.names.get("get_init_inputs", list)()
            return made if isinstance(made, Mapping) else list(made)

    def inputs(self, device: torch.device, seed: int) -> list[Any]:
        """What `get_inputs` makes, as the flat list that both models take."""
        convention = self.convention(device)
        return convention.flat(self._arguments(device, seed))

    def convention(self, device: torch.device) -> Convention:
        """Which of the inputs are keywords, and which are output buffers."""

        def run_reference(given: Arguments) -> None:
            model = self._construct(device, 0)
            with torch.no_grad(), self.running():
                model(*given[0], **given[1])

        if device.type not in self._conventions:
            self._conventions[device.type] = conventions.learn(
                lambda: self._arguments(device, 0), self.entry.parameters, self._scratch_inputs, run_reference
            )
        return self._conventions[device.type]

    def answer(self, device: torch.device) -> Answer:
        """The form of the reference's outputs, which takes a run of it."""
        if device.type not in self._answers:
            adapter = Adapter.for_reference(self.convention(device))
            model, inputs = self._construct(device, 0), self.inputs(device, 0)
            with torch.no_grad(), self.running():
                self._answers[device.type] = Answer.of(*adapter.call(model, adapter.arrange(model, inputs)))
        return self._answers[device.type]

    def _arguments(self, device: torch.device, seed: int) -> Arguments:
        def on(where: torch.device) -> Any:
            devices.seed(device, seed, "inputs")
            with where:
                return self.names["get_inputs"]()

        with self.running():
            try:
                made = on(device)  # thousands of times faster than drawing on the CPU and copying
            except Exception as error:
                if device.type == "cpu" or isinstance(error, Fault) or faults.is_out_of_memory(error):
                    raise
                made = on(devices.CPU)
            given = arguments(made, self.entry.parameters)
            moved: Arguments = map_tensors(lambda t: t.detach().to(device).requires_grad_(t.requires_grad), given)
            return moved

    def model(self, device: torch.device, seed: int) -> torch.nn.Module:
        """The reference, ready for the list that `inputs` gives."""
        adapter = Adapter.for_reference(self.convention(device))
        return adapter.install(self._construct(device, seed))

    def _construct(self, device: torch.device, seed: int) -> torch.nn.Module:
        """Built on the CPU and then moved, as KernelBench does: one seed then gives both models the same weights."""
        init_inputs = self.init_inputs(seed)
        devices.seed(device, seed, "weights")
        draws = LargeDraws(device)
        kept = self.kept_draws.for_reference((self.source, seed)) if self.kept_draws else nullcontext()
        with self.running():
            with kept, draws if self.draws_on_gpu and device.type == "cuda" else nullcontext():
                model = self.entry.build(init_inputs)
            self.drew_on_gpu = draws.used
            return self.placed(model, device)

    def placed(self, model: torch.nn.Module, device: torch.device) -> torch.nn.Module:
        """`MODEL_DTYPE = torch.bfloat16` converts the floating-point weights of both models."""
        dtype = self.names.get("MODEL_DTYPE")
        if not isinstance(dtype, torch.dtype | None):
            raise Fault("not_checked", f"MODEL_DTYPE must be a dtype such as torch.bfloat16, not {dtype!r:.100}.")
        if self.harness and self.harness.in_eval_mode:
            model.eval()
        return model.to(device) if dtype is None else model.to(device, dtype)

    def input_range(self) -> tuple[float, float] | None:
        """`INPUT_RANGE = (low, high)`: where floating-point inputs are valid."""
        match self.names.get("INPUT_RANGE"):
            case None:
                return None
            case (int() | float() as low, int() | float() as high) if low < high:
                return low, high
            case other:
                raise Fault("not_checked", f"INPUT_RANGE must be (low, high), with low below high, not {other!r}.")

    def scratch_inputs(self, device: torch.device) -> set[int]:
        """`SCRATCH_INPUTS = ("workspace", 2)`: the inputs, by name or position, whose final values do not matter."""
        return self._scratch_inputs(self.convention(device))

    def inputs_without_gradient(self, device: torch.device) -> set[int]:
        """`NO_GRADIENT = ("cos", "sin")`: the floating-point inputs, by name or position, that are constants."""
        return self._marked_inputs("NO_GRADIENT", self.convention(device))

    def _scratch_inputs(self, convention: Convention) -> set[int]:
        return self._marked_inputs("SCRATCH_INPUTS", convention)

    def _marked_inputs(self, constant: str, convention: Convention) -> set[int]:
        marked = self.names.get(constant, ())
        if isinstance(marked, str | int):
            marked = (marked,)
        if not marked:
            return set()
        parameters = convention.reference.named
        if not isinstance(marked, tuple | list | set) or not all(type(e) is int or e in parameters for e in marked):
            message = f"{constant} must list positions or names of forward's inputs ({', '.join(parameters)})"
            raise Fault("not_checked", f"{message}, not {marked!r}.")
        return {at for at, name in enumerate(convention.names) if at in marked or name in marked}

    def constants(self) -> dict[str, Any]:
        def plain(value: Any) -> bool:
            if isinstance(value, tuple | list):
                return all(map(plain, value))
            return isinstance(value, int | float | str | torch.dtype)

        return {name: value for name, value in self.names.items() if plain(value) and not name.startswith("__")}
