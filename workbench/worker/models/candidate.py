"""Loads a candidate file, and turns whatever its code raises into a fault on its own lines."""

import ast
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from workbench.compiler.base import architectures
from workbench.core.events import OnEvent
from workbench.core.request import Request
from workbench.core.result import Finding
from workbench.diagnostics.crash import on_line
from workbench.diagnostics.python_errors import runtime_hint
from workbench.worker.languages.base import Language, Setting
from workbench.worker.languages.cuda import Cuda
from workbench.worker.languages.table import other_languages
from workbench.worker.languages.triton_launches import TritonLaunches
from workbench.worker.models.borrowing import Loan, is_only_the_reference
from workbench.worker.models.copied_constants import CopiedConstants
from workbench.worker.models.forward import Forward
from workbench.worker.models.large_draws import LargeDraws
from workbench.worker.models.problem import Problem, execute
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import faults
from workbench.worker.runtime.faults import Fault, NeedsGpu, Refusal
from workbench.worker.runtime.isolation import Isolation
from workbench.worker.runtime.workspace import Workspace

_NO_CUDA = ("no NVIDIA driver", "not compiled with CUDA", "No CUDA GPUs are available", "0 active drivers")


class Candidate:
    """The candidate file of one job. All of its code, from the first import on, runs inside `running`."""

    def __init__(self, request: Request, space: Workspace, device: torch.device, on_event: OnEvent) -> None:
        self.request = request
        self.device = device
        self.space = space
        self.path = space.candidate
        self.findings: list[Finding] = []
        self.loaded = False
        self.triton = TritonLaunches()
        self.isolation = Isolation()
        self._model_class: Callable[..., torch.nn.Module] | None = None
        self._loan: Loan | None = None
        self._names: dict[str, Any] = {}
        self._copies = CopiedConstants(request.candidate.text, None, {})
        setting = Setting(request, space, device, architectures.target(request, devices.arch_of(device)), on_event)
        self.cuda = Cuda(setting)
        self.languages: tuple[Language, ...] = (self.cuda, *other_languages(setting))
        self.builder, self.extensions = self.cuda.builder, self.cuda.calls

    @contextmanager
    def installed(self) -> Iterator[None]:
        """Every language watches its compiler. A job does all of its work on the candidate inside this."""
        with ExitStack() as stack:
            for language in self.languages:
                stack.enter_context(language.installed())
            yield

    def load(self, problem: Problem | None) -> None:
        source = self.request.candidate
        self._loan = Loan(problem, source.text) if problem else None
        lent = self._loan.values if self._loan else {}
        if lent:
            message = f"The candidate uses {', '.join(lent)} from the problem, so its file does not run alone."
            self.findings.append(Finding("borrowed_constants", message))
        lent_constants = {name: lent[name] for name in problem.constants() if name in lent} if problem else {}
        self._copies = CopiedConstants(source.text, problem, lent_constants)
        tree = self._copies.tree()
        with self.running():
            self._names = names = vars(execute(tree, self.path, lent))
        self._model_class = names.get("ModelNew", names.get("Model"))
        classes = [name for name, value in names.items() if isinstance(value, type)]
        # If ModelNew is misspelt beside a pasted copy of Model, the reference would be checked against itself.
        near_names = [name for name in classes if re.fullmatch(r"(?i)model_?new|new_?model", name)]
        misspelt = [] if "ModelNew" in names else near_names
        if misspelt or not callable(self._model_class):
            message = f"The candidate defines no class ModelNew{f', only {misspelt[0]}' if misspelt else ''}."
            hint = "Add `class ModelNew(nn.Module)`, with the same constructor and forward as the problem's Model."
            raise Fault("compile_error", message, (on_line(source, 1, message, hint),))
        if problem and is_only_the_reference(self._model_class, problem, self.path):
            message = "The candidate has no model of its own: the problem's Model would be checked against itself."
            hint = "Add `class ModelNew`. It may extend Model, and then overrides `forward` or `__init__`."
            raise Fault("compile_error", message, (on_line(source, self._class_line(), message, hint),))
        self.loaded = True

    def model(self, problem: Problem, seed: int) -> torch.nn.Module:
        assert self._model_class
        if self._loan:
            self._loan.follow(problem)
        self._copies.follow(self._names, problem)
        arguments = problem.init_inputs(seed)
        devices.seed(self.device, seed, "weights")
        with self.running():
            with LargeDraws(self.device) if problem.drew_on_gpu else nullcontext():
                model = self._model_class(*arguments)
            return model.to(self.device)

    def forward(self, problem: Problem, seed: int) -> Forward:
        """A new instance of the model, ready to call."""
        return Forward(self.model(problem, seed), self.running)

    @property
    def built_cuda(self) -> bool:
        return any(attempt.cuda for attempt in self.builder.attempts)

    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        """The user's file, line and column for a line of a compiled file."""
        return next(filter(None, (language.place(file, line) for language in self.languages)), None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever goes wrong inside, or in the GPU work that it leaves behind, is the candidate's fault."""
        try:
            with ExitStack() as stack:
                for language in self.languages:
                    stack.enter_context(language.running())
                with self.isolation.candidate(), self.triton.watching():
                    yield
            if self.device.type == "cuda":
                devices.raise_pending_error()
                devices.synchronize(self.device)
        except (Fault, NeedsGpu):
            raise
        except BaseException as error:
            raise self._blame(error) from None

    def _blame(self, error: BaseException) -> Exception:
        source = self.request.candidate
        for language in self.languages:
            if ending := language.blame(error):
                return ending
        if faults.is_out_of_memory(error):
            return faults.OutOfMemory("the candidate")
        if self.device.type == "cpu" and any(words in str(error) for words in _NO_CUDA):
            return NeedsGpu()
        if not self.request.kind.expects_errors:
            faults.print_traceback(error, source, self.path)
        diagnostics = faults.locate(error, source, self.path)
        if isinstance(error, SystemExit):
            return Fault("crashed", f"The candidate called exit({error.code!r}), which ends its process.", diagnostics)
        message = faults.describe(error)
        if not diagnostics:
            hint = runtime_hint(type(error).__name__, str(error))
            diagnostics = (on_line(source, self._class_line(), message, hint),)
        summary = f"The candidate failed at line {diagnostics[0].line}. {message}"
        lasting = devices.lasting_error()
        if lasting in devices.ADDRESS_ERRORS:
            advice = "A kernel used an address that it may not use. Sanitize lists every bad access."
            return Fault("runtime_error", summary, diagnostics, (Finding("illegal_address", advice, "error"),))
        from_cuda = lasting or "CUDA error" in str(error)
        is_a_typo = isinstance(error, NameError | AttributeError | TypeError | ImportError)
        return (Fault if from_cuda or is_a_typo else Refusal)("runtime_error", summary, diagnostics)

    def _class_line(self) -> int:
        classes = [node for node in ast.parse(self.request.candidate.text).body if isinstance(node, ast.ClassDef)]
        lines = {node.name: node.lineno for node in classes}
        return lines.get("ModelNew", lines.get("Model", 1))
