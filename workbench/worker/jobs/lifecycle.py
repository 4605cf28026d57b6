"""Runs a request that needs torch, and turns every way in which it can end into a result."""

import gc
import itertools
import os
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import torch
from msgspec.structs import replace

from workbench.core.debugging import DebugCommand, DebugState
from workbench.core.events import Interim, Log, Stage
from workbench.core.protocol import KEEP_VARIABLE, Checkpoint, Done, Reply
from workbench.core.request import Request
from workbench.core.result import Finding, Result, Suggestion
from workbench.core.sent import all_sources
from workbench.core.tiles import Tile, TileQuery
from workbench.diagnostics.crash import with_post_mortem
from workbench.source import constants
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.held_outputs import HeldOutputs
from workbench.worker.check.kept.reuse import Reuse
from workbench.worker.check.kept.store import Store
from workbench.worker.explain.debugger import Debugger
from workbench.worker.explain.witness import Witness
from workbench.worker.jobs import compiling, left_out
from workbench.worker.jobs.actions import BUILD_ACTIONS, Actions
from workbench.worker.jobs.fault_line import find_fault
from workbench.worker.jobs.profile import with_unrun_profile
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.dimensions import smaller_sizes
from workbench.worker.models.outputs import flatten
from workbench.worker.models.problem import Problem
from workbench.worker.models.reduced_size import reduced_sizes
from workbench.worker.models.reference import Reference
from workbench.worker.models.sizes import Sizing
from workbench.worker.models.workloads import lowered
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import persisting_l2
from workbench.worker.runtime.faults import CannotTime, Fault, NeedsGpu, OutOfMemory, is_out_of_memory
from workbench.worker.runtime.isolation import kept_process
from workbench.worker.runtime.residue import Residue
from workbench.worker.runtime.workspace import Workspace, workspace

# A loaded extension cannot be unloaded, so a worker only grows.
JOBS_PER_WORKER = 100
LEAK_LIMIT_BYTES = 512 << 20


class JobRunner:
    """Runs a worker's jobs one after another, keeps the last heatmap, and decides when the worker must retire."""

    def __init__(self, scratch: Path, send: Callable[[Reply], None]) -> None:
        self._scratch = scratch
        self._send = send
        self._count = 0
        self._outputs = HeldOutputs()
        self._kept = Store()
        self._keeps = os.environ.get(KEEP_VARIABLE) != "0"
        self._residue = Residue()
        self._debugger: Debugger | None = None
        gc.collect()
        gc.freeze()  # torch's own objects would make each later collection take a tenth of a second

    def run(self, request: Request, builds_all: bool = False) -> Done:
        if self._residue.is_outdated():
            return Done(retire=True, declined=True)
        leaky = False
        if request.kind.runs_candidate:  # other jobs need no memory, so the heatmap stays
            self._outputs.make_room(request)
            leaky = _holds_gpu_memory(self._kept)
            if self._debugger:
                self._debugger.close()
        self._count += 1
        with (
            self._residue.watching(source.text for source in all_sources(request) if not source.is_binary),
            workspace(request, self._scratch) as space,
            kept_process(),
            warnings.catch_warnings(),
            Witness(request, self._scratch) as witness,
        ):
            job = _Job(request, space, self._send, witness, Reuse(self._kept, request) if self._keeps else Reuse())
            result = job.run(builds_all)
        self._debugger = job.debugger or self._debugger
        _end_leftover_processes(self._debugger.processes if self._debugger else set())
        if result.check:
            self._outputs.add(result.check.token, job.comparisons)
        if left := self._residue.found:
            named = ", ".join(list(dict.fromkeys(left))[:8])
            self._send(Log(f"The next run gets a new process, because this one left behind: {named}.\n"))
        broken = bool(devices.lasting_error())
        retire = broken or leaky or bool(left) or job.taints_process or self._count >= JOBS_PER_WORKER
        needs_all_built = job.needs_all_built
        del job
        if retire:
            self._kept.drop()
        if result.loaded or result.status != "compile_error":  # else it made no tensors, and should not wait
            gc.collect()
        if not broken:
            torch.cuda.empty_cache()  # the GPU is the user's between jobs
        return Done(result=result, retire=retire, needs_all_built=needs_all_built)

    def make_way(self) -> bool:
        """Call it now and then between jobs, for as long as it says that memory is still held for later checks."""
        return self._kept.make_way()

    def debug(self, command: DebugCommand) -> DebugState | None:
        return self._debugger.obey(command) if self._debugger and self._debugger.token == command.token else None

    def tile(self, query: TileQuery) -> Tile | None:
        return self._outputs.tile(query)


def _holds_gpu_memory(kept: Store) -> bool:
    """Whether earlier jobs left tensors that cannot be freed, such as the statics of an extension."""
    if not torch.cuda.is_initialized():
        return False
    limit = LEAK_LIMIT_BYTES + kept.bytes_on(torch.device("cuda", torch.cuda.current_device()))
    if torch.cuda.memory_allocated() < limit:
        return False
    gc.collect()
    return torch.cuda.memory_allocated() >= limit


def _end_leftover_processes(spared: set[psutil.Process]) -> None:
    for child in set(psutil.Process().children(recursive=True)) - spared:
        with suppress(psutil.Error):
            if "compile_worker" not in " ".join(child.cmdline()):  # torch.compile keeps a pool
                child.kill()


def _listed(constants: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in constants.items())


class _Job:
    """One request, from loading its files to its result."""

    def __init__(
        self, request: Request, space: Workspace, send: Callable[[Reply], None], witness: Witness, reuse: Reuse
    ) -> None:
        self._reuse = reuse
        self._request = request
        self._space = space
        self._send = send
        self._witness = witness
        self._deadline = time.monotonic() + request.timeout_s
        self._device: torch.device | None = None
        self._sizing = Sizing(request)
        self._reduced: dict[str, str] = {}
        self._short_of_memory = ""  # who first ran out of it
        self._actions: Actions | None = None
        self._allclose_passed: bool | None = None
        self._problem: Problem | None = None
        self._candidate: Candidate | None = None
        self._builds_all = False
        self.needs_all_built = False
        self.comparisons: list[Comparison] = []

    @property
    def debugger(self) -> Debugger | None:
        return self._actions.debugger if self._actions else None

    @property
    def taints_process(self) -> bool:
        # A failed capture leaves torch's generator in mid-capture.
        on_gpu = self._device is not None and self._device.type == "cuda"
        capture_failed = self._actions is not None and self._actions.capture_failed
        if on_gpu and (self._request.kind.retires_worker or capture_failed):
            return True
        return self._candidate is not None and self._candidate.builder.taints_process

    def run(self, builds_all: bool = False) -> Result:
        self._builds_all = builds_all
        try:
            self._device = devices.choose(self._request)
            with devices.memory_limit(self._device), persisting_l2.kept_settings(self._device), ExitStack() as stack:
                result = self._act(self._device, stack)
        except Fault as fault:
            result = Result(
                fault.status,
                fault.summary,
                diagnostics=fault.diagnostics,
                findings=fault.findings,
                suggestions=fault.suggestions,
            )
        except NeedsGpu:
            result = self._needs_gpu()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            result = self._out_of_memory(str(error) if isinstance(error, OutOfMemory) else "the check")
        return self._with_build_info(self._noting_reduction(self._noting_size(self._with_post_mortem(result))))

    def _noting_size(self, result: Result) -> Result:
        """A kernel that is written for fixed sizes fails at a size that the user neither chose nor wrote."""
        request, problem = self._request, self._problem
        if problem is None or request.size != "auto" or result.status not in ("incorrect", "runtime_error", "crashed"):
            return result
        asked = request.overrides.keys() | (self._sizing.row.values if self._sizing.row else ())
        moved = [f"{name}={value}" for name, value in problem.overrides.items() if name not in asked]
        if self._sizing.size != "small" or not moved or "small" in constants.presets(problem.source.text):
            return result
        message = f"This is the small size, with {', '.join(moved)}. A kernel that fixes these needs the full size."
        findings = *result.findings, Finding("small_size", message, "note")
        return replace(result, findings=findings, suggestions=(*result.suggestions, Suggestion("size", "full")))

    def _with_post_mortem(self, result: Result) -> Result:
        if result.status != "runtime_error" or self._device is None or self._device.type != "cuda":
            return result
        if not devices.lasting_error():
            return with_post_mortem(result, self._request, self._witness.refused_launch)
        if not (self._problem and self._candidate and self._request.kind.replays):
            return result
        self._relay(Interim(result))
        self._send(Stage("Finding the line of the fault", after_first_result=True))
        left_s = self._deadline - time.monotonic()
        found = find_fault(self._problem, self._candidate, self._witness.notes, left_s)
        return with_post_mortem(result, self._request, found)

    def _watch_compilers(self, device: torch.device, stack: ExitStack) -> Candidate:
        self._candidate = candidate = Candidate(self._request, self._space, device, self._send)
        candidate.builder.on_library = self._witness.see
        stack.enter_context(candidate.installed())
        if device.type == "cuda" and (purpose := left_out.purpose_of(self._request)):
            stack.enter_context(left_out.allowed(candidate.builder, purpose, self._builds_all, self._send))
        return candidate

    def _act(self, device: torch.device, stack: ExitStack) -> Result:
        request = self._request
        if request.layout and request.layout.shared and request.kind.reads_candidate:
            self._watch_compilers(device, stack)  # the problem's imports may be the first to reach the kernels
        if request.problem:
            self._send(Stage("Loading the problem"))
            self._problem = self._reuse.giving_way(lambda: self._sizing.load(self._space, device))
            if self._problem is None:
                return Result("not_checked", "The workloads were listed, and none was run.")
            self._send(Checkpoint(self._with_build_info(Result("ok", ""))))
        elif request.kind.needs_problem:
            raise Fault("not_checked", f"There is no problem to {request.action} against. Choose one first.")
        if not request.kind.reads_candidate:
            return self._reuse.giving_way(lambda: self._describe(device))

        self._send(Stage("Loading the candidate"))
        candidate = self._candidate or self._watch_compilers(device, stack)
        with self._witness.explaining_refusals(device):
            if not request.kind.runs_candidate:
                return self._reuse.giving_way(lambda: BUILD_ACTIONS[request.action](candidate, self._problem))
            assert self._problem
            try:
                return self._settled(self._load_and_judge(self._problem, candidate, device), candidate)
            except NeedsGpu:
                if not request.kind.under_profiler:
                    raise
                compiling.build_the_rest(candidate, self._problem)
                return with_unrun_profile(self._needs_gpu(), candidate)
            except CannotTime as fault:
                result = Result(fault.status, fault.summary)
                return with_unrun_profile(result, candidate) if request.kind.under_profiler else result

    def _settled(self, result: Result, candidate: Candidate) -> Result:
        if left_out.stands(result, candidate.builder, self._send):
            return result
        self.needs_all_built = True
        return Result("not_checked", "The kernels that did not run have to be built first.")

    def _load_and_judge(self, problem: Problem, candidate: Candidate, device: torch.device) -> Result:
        try:
            self._reuse.giving_way(lambda: candidate.load(problem))
            self._send(Checkpoint(self._with_build_info(Result("ok", ""))))
            if device.type == "cpu" and candidate.built_cuda:
                raise NeedsGpu
            if earlier := self._sizing.earlier:
                with suppress(OutOfMemory):  # its own row was lowered to fit
                    self._reuse.giving_way(lambda: candidate.run_first_at(earlier, problem))
            result = self._judge_within_memory(problem, candidate, device)
        except NeedsGpu:
            candidate.cuda.build_unreached()
            raise
        # A candidate that keeps its CUDA behind `if x.is_cuda` has only run its fallback.
        if device.type == "cpu" and not candidate.extensions.seen and compiling.has_cuda(candidate):
            candidate.cuda.build_unreached()
            raise NeedsGpu
        return result

    def _judge_within_memory(self, problem: Problem, candidate: Candidate, device: torch.device) -> Result:
        """Unless the user chose the size, one that does not fit gives way to the largest that does."""
        may_reduce = self._request.size == "auto" and not self._request.overrides
        asked_size = self._sizing.size
        for sized in itertools.chain([problem], reduced_sizes(problem, device) if may_reduce else ()):
            if sized is not problem:
                self._sizing.size, self._reduced = "reduced", lowered(problem, sized)
                self._send(Stage(f"Out of memory; trying {_listed(self._reduced)}"))
            try:
                self._actions = Actions(sized, candidate, self._relay, self._keep_allclose, self._reuse)
                result = self._actions.run()
                self.comparisons = self._actions.comparisons
                return result
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                where = str(error) if isinstance(error, OutOfMemory) else "the check"
                self._short_of_memory = self._short_of_memory or where
            self._actions = self._allclose_passed = None
            gc.collect()  # the error's traceback held that attempt's tensors
        self._sizing.size, self._reduced = asked_size, {}
        raise OutOfMemory(self._short_of_memory)

    def _noting_reduction(self, result: Result) -> Result:
        if not self._reduced:
            return result
        cause = f"The problem does not fit in the memory of {self._device}"
        if self._short_of_memory == "the candidate":
            cause = f"The candidate ran out of memory on {self._device} at the problem's size"
        message = f"{cause}, so it ran with {_listed(self._reduced)}."
        findings = *result.findings, Finding("size_reduced", message)
        return replace(result, summary=f"{result.summary} {message}", findings=findings)

    def _keep_allclose(self, passed: bool) -> None:
        """The runner is told at once, so that it is still reported if a later trial ends this process."""
        self._allclose_passed = passed
        self._send(Checkpoint(self._with_build_info(Result("ok", ""))))

    def _relay(self, event: Reply) -> None:
        self._send(Interim(self._with_build_info(event.result)) if isinstance(event, Interim) else event)

    def _describe(self, device: torch.device) -> Result:
        assert self._problem
        for where in (torch.device("meta"), device):  # shapes alone cost nothing, where the model allows it
            with suppress(*([Fault] if where.type == "meta" else [])):
                reference = Reference(self._problem, where, 0)
                inputs = input_sets.draw(self._problem, where, 0)
                returned = reference.forward().run(inputs)
                with self._problem.running():
                    tensors = reference.describe(inputs, flatten(returned))
                break
        return Result("ok", "The problem runs at this size.", tensors=tensors)

    def _out_of_memory(self, where: str) -> Result:
        suggestions = smaller_sizes(self._problem) if self._problem else ()
        choices = [f"the {each.value} size" if each.about == "size" else each.value for each in suggestions]
        summary = f"Out of memory on {self._device} in {where}. Try {', or '.join(choices) or 'a smaller size'}."
        return Result("not_checked", summary, suggestions=suggestions)

    def _needs_gpu(self) -> Result:
        why = "the chosen device is the CPU" if torch.cuda.is_available() else "this machine has no GPU"
        if reason := devices.why_no_gpu():
            why = f"this machine cannot use its own: {reason}"
        built = "compiles, but " if self._candidate and self._candidate.built_cuda else ""
        summary = f"The candidate {built}needs an NVIDIA GPU to run, and {why}."
        return Result(
            "not_checked", summary, findings=(Finding("needs_gpu", summary, "note"),) if self._sizing.row else ()
        )

    def _with_build_info(self, result: Result) -> Result:
        """Adds what is known whatever the outcome: where it ran, and what was built."""
        if self._device:
            name = devices.name_of(self._device)
            result = self._sizing.report(replace(result, device=str(self._device), device_name=name), self._reduced)
        if not (candidate := self._candidate):
            return result
        findings: tuple[Finding, ...] = (*result.findings, *candidate.findings)
        result = replace(result, findings=findings, loaded=candidate.loaded)
        if self._request.kind.reports_allclose:
            is_premature = self._allclose_passed and candidate.builder.is_partial  # the rest may not compile
            result = replace(result, allclose_passed=None if is_premature else self._allclose_passed)
        for language in candidate.languages:
            result = language.report(result)
        return result
