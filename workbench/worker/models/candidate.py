"""Loads a candidate file, and turns whatever its code raises into a fault on its own lines."""

import ast
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

import torch

from workbench.compiler.base import architectures
from workbench.core.events import OnEvent
from workbench.core.request import Request
from workbench.core.result import Finding
from workbench.diagnostics.crash import on_line
from workbench.diagnostics.python_errors import runtime_hint
from workbench.source import functions, sol_solution
from workbench.worker.languages.base import Language, Setting
from workbench.worker.languages.cuda import Cuda
from workbench.worker.languages.table import other_languages
from workbench.worker.languages.triton_launches import TritonLaunches
from workbench.worker.models.borrowing import Loan, is_only_the_reference, own_copy
from workbench.worker.models.calling.adapter import Adapter
from workbench.worker.models.calling.convention import Convention
from workbench.worker.models.calling.entries import Entry, NoEntry
from workbench.worker.models.calling.registrations import Registrations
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
        self._entry: Entry | None = None
        self._entry_name = request.candidate.entry
        self._registrations = Registrations(is_problem=False)
        self._is_formats_function = False
        self._convention: Convention | None = None  # of the last model that was made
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
        harness = problem.harness if problem else None
        lender = None if harness else problem  # another format's own harness runs an answer as a file by itself
        self._loan = Loan(lender, source.text) if lender else None
        lent = self._loan.values if self._loan else {}
        if lent:
            message = f"The candidate uses {', '.join(lent)} from the problem, so its file does not run alone."
            self.findings.append(Finding("borrowed_constants", message))
        lent_constants = {name: lent[name] for name in problem.constants() if name in lent} if problem else {}
        self._copies = CopiedConstants(source.text, lender, lent_constants)
        tree = self._copies.tree()
        with self.running(), self._registrations.recording():
            self._names = vars(execute(tree, self.path, lent))
        called = harness.function_name(source.text) if harness else None
        self._is_formats_function = called is not None
        self._entry_name = self._entry_name or called or self._namesake(problem)
        self._entry = self._named_entry(self._entry_name) if self._entry_name else self._default_entry()
        is_same_entry = problem and source.entry and source.digest == problem.source.digest
        if problem and (is_same_entry or is_only_the_reference(self._entry.value, problem, self.path)):
            message = "The candidate has no model of its own: the problem's Model would be checked against itself."
            hint = "Add `class ModelNew`. It may extend Model, and then overrides `forward` or `__init__`."
            if self._entry_name or problem.source.entry:
                message = "The candidate is the reference, which would be checked against itself."
                hint = "Write a function of your own, and choose that one as the candidate."
            raise Fault("compile_error", message, (on_line(source, self._entry_line(), message, hint),))
        self.loaded = True

    def _namesake(self, problem: Problem | None) -> str | None:
        """A file with no model answers a function with its own of that name, if it has no other to choose."""
        if spec := sol_solution.spec_in(self.request.candidate.text):
            return spec.function
        function = functions.obvious(self.request.candidate.text) if problem and problem.source.entry else None
        return function.name if problem and function and function.name == problem.source.entry else None

    def _named_entry(self, name: str) -> Entry:
        source = self.request.candidate
        try:
            return Entry.named(name, self._names)
        except NoEntry as reason:
            message, hint = f"The candidate {reason}.", functions.how_to_choose(source)
            mark = on_line(source, self._entry_line(), message, hint)
            raise Fault("compile_error", f"{message} {hint}".strip(), (mark,)) from None

    def _default_entry(self) -> Entry:
        source, names = self.request.candidate, self._names
        model_class = names.get("ModelNew", names.get("Model"))
        classes = [name for name, value in names.items() if isinstance(value, type)]
        # If ModelNew is misspelt beside a pasted copy of Model, the reference would be checked against itself.
        near_names = [name for name in classes if re.fullmatch(r"(?i)model_?new|new_?model", name)]
        misspelt = [] if "ModelNew" in names else near_names
        if misspelt or not callable(model_class):
            message = f"The candidate defines no class ModelNew{f', only {misspelt[0]}' if misspelt else ''}."
            hint = "Add `class ModelNew(nn.Module)`, with the same constructor and forward as the problem's Model."
            choices = "" if misspelt else functions.how_to_choose(source)
            raise Fault("compile_error", f"{message} {choices}".strip(), (on_line(source, 1, message, hint),))
        return Entry.of_model(model_class)

    def construct(self, problem: Problem, seed: int) -> torch.nn.Module:
        """A new instance of the model, which may not yet take the problem's inputs as they are."""
        assert self._entry
        if problem.harness and self._is_formats_function:
            return problem.harness.model_of(self._entry.value, self.request.candidate.text)
        if self._loan:
            self._loan.follow(problem)
        self._copies.follow(self._names, problem)
        init_inputs = own_copy(problem.init_inputs(seed))
        devices.seed(self.device, seed, "weights")
        kept = problem.kept_draws.for_candidate() if problem.kept_draws else nullcontext()
        with self.running():
            with kept, LargeDraws(self.device) if problem.drew_on_gpu else nullcontext():
                model = self._entry.build(init_inputs)
            return problem.placed(model, self.device)

    def model(self, problem: Problem, seed: int, inputs_of: Problem | None = None) -> torch.nn.Module:
        """A new instance of the model that takes the flat list of inputs: the problem's, or those of another size."""
        assert self._entry
        if self._is_formats_function:
            return self.construct(inputs_of or problem, seed)
        model, caller = self.construct(problem, seed), inputs_of or problem
        self._convention = caller.convention(self.device)
        adapter = Adapter.for_candidate(
            self._convention,
            self._entry.parameters,
            model,
            None if self._entry.is_constructor else lambda: problem.model(self.device, seed),
            lambda: caller.answer(self.device),
        )
        return adapter.install(model)

    def forward(self, problem: Problem, seed: int, inputs_of: Problem | None = None) -> Forward:
        """A new instance of the model, ready to call."""
        return Forward(self.model(problem, seed, inputs_of), self.running)

    def run_first_at(self, earlier: Problem, problem: Problem) -> None:
        """One call at another size than the `problem` that it was loaded for, to fill whatever its file keeps.

        A file that took its sizes from the problem as it was loaded need not work at any other.
        """
        before = earlier.constants()
        moved = {name for name, value in problem.constants().items() if before.get(name) != value}
        if problem.harness is None and moved & self._names.keys():
            return
        seed = self.request.check.seed
        self.forward(earlier, seed).run(earlier.inputs(self.device, seed))

    @property
    def built_cuda(self) -> bool:
        return any(attempt.cuda for attempt in self.builder.attempts)

    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        """The user's file, line and column for a line of a compiled file."""
        return next(filter(None, (language.place(file, line) for language in self.languages)), None)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Whatever goes wrong inside, or in the GPU work that it leaves behind, is the candidate's fault."""
        self._registrations.activate()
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
            hint = self._how_it_is_called(error) or runtime_hint(type(error).__name__, str(error))
            diagnostics = (on_line(source, self._entry_line(), message, hint),)
        mark = diagnostics[0]
        place = f"line {mark.line}" if mark.file == source.name else f"line {mark.line} of {mark.file}"
        if isinstance(error, SyntaxError) and mark.file != source.name:
            return Fault("compile_error", f"Python cannot read {place}: {mark.message}", diagnostics)
        summary = f"The candidate failed at {place}. {message}"
        if isinstance(error, faults.GradientRefused):
            advice = "A backward returns one value for each argument of its forward: a gradient of that shape, or None."
            return Fault("runtime_error", summary, diagnostics, (Finding("wrong_gradient_form", advice, "error"),))
        lasting = devices.lasting_error()
        if lasting in devices.ADDRESS_ERRORS:
            advice = "A kernel used an address that it may not use. Sanitize lists every bad access."
            return Fault("runtime_error", summary, diagnostics, (Finding("illegal_address", advice, "error"),))
        from_cuda = lasting or "CUDA error" in str(error)
        is_a_typo = isinstance(error, NameError | AttributeError | TypeError | ImportError)
        return (Fault if from_cuda or is_a_typo else Refusal)("runtime_error", summary, diagnostics)

    def _how_it_is_called(self, error: BaseException) -> str | None:
        """For a function that does not take the problem's arguments."""
        if not (self._entry_name and self._convention and isinstance(error, TypeError) and "argument" in str(error)):
            return None
        call = self._convention.call_of(self._entry_name)
        return f"It is called as {call}. It may also take an output buffer, under a name such as `out`."

    def _entry_line(self) -> int:
        if self._entry_name:
            function = functions.find(self.request.candidate.text, self._entry_name)
            return function.line if function else 1
        classes = [node for node in ast.parse(self.request.candidate.text).body if isinstance(node, ast.ClassDef)]
        lines = {node.name: node.lineno for node in classes}
        return lines.get("ModelNew", lines.get("Model", 1))
