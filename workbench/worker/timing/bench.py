"""Times the candidate and its baselines in turns, on inputs that none of them has seen."""

import itertools
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from msgspec.structs import replace

from workbench import sampling
from workbench.core.durations import duration
from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.performance import Timeline
from workbench.core.result import Finding, Result, Timing
from workbench.worker.check.checker import SEED_STEP, Verdict
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.forward import Forward
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import gpus
from workbench.worker.runtime.faults import OutOfMemory, ReferenceFailed, describe
from workbench.worker.runtime.tensors import tensors_in
from workbench.worker.timing import timeline
from workbench.worker.timing.graphs import Graphed
from workbench.worker.timing.passes import Passes, pass_timings
from workbench.worker.timing.roofline import roofline
from workbench.worker.timing.stopwatch import exclusive, stopwatch_for

# A turn is a few calls back to back, so that launches overlap with the GPU's work as they do in a real program.
TURN_MS = 25.0
MOST_CALLS_A_TURN = 20
INPUT_BYTES_A_TURN = 2 << 30
LAUNCH_BOUND_MS = 0.02
REPORT_EVERY_S = 0.25
LIBRARY = "sota.py"


@dataclass
class _TimedModel:
    """The candidate or a baseline, with its samples so far."""

    name: str
    forward: Forward
    graph: Graphed | None = None
    samples_ms: list[float] = field(default_factory=list)
    spent_s: float = 0.0
    peak_memory_bytes: int | None = None

    def __post_init__(self) -> None:
        self.passes = Passes.of(self.forward)  # with a backward pass, each sample is the sum of the two

    @property
    def settled(self) -> bool:
        return sampling.enough(self.samples_ms, self.spent_s)

    def prepared(self, inputs: list[Any]) -> Callable[[], object]:
        if self.passes:
            return self.passes.model.bare_call(inputs)
        return self.graph.prepared(inputs) if self.graph else self.forward.bind(inputs)


class Bench:
    """Times the models of a finished check. They take turns, so that all see the same clocks and temperature."""

    def __init__(self, verdict: Verdict, checked: Result, on_event: OnEvent) -> None:
        self._reference = verdict.reference
        self._candidate = verdict.candidate_model.candidate
        self._checked = checked
        self._on_event = on_event
        self._device = self._candidate.device
        if verdict.slicing or self._reference.may_narrow_to_fit:
            devices.release_cache(self._device)
        self._time = stopwatch_for(self._device)
        self._input_bytes_a_turn = min(INPUT_BYTES_A_TURN, devices.free_bytes(self._device) // 4)
        self._seeds = itertools.count(self._candidate.request.check.seed % SEED_STEP + 10 * SEED_STEP)
        self._allow_tf32 = self._candidate.request.check.precision != "fp32"
        verdict.candidate_model.set_tf32(self._allow_tf32)
        self._models = [
            _TimedModel("candidate", verdict.candidate_model.forward),
            _TimedModel("eager", self._reference.forward(self._allow_tf32)),
        ]
        self._findings: dict[str, Finding] = {}
        self._measured = Result("ok", "")

    def report(self, checked: Result) -> Result:
        """The check's result with all that has been measured."""
        measured = self._measured
        candidate, *baselines = measured.timings
        taken = duration(candidate.median_ms)
        if passes := measured.passes:
            forward, backward = (
                duration(each[0].median_ms, candidate.median_ms) for each in (passes.forward, passes.backward)
            )
            taken += f" ({forward} forward, {backward} backward)"
        if checked.status == "ok":
            summary = f"Correct, and takes {taken}: {', '.join(sampling.against(candidate, b) for b in baselines)}."
        else:
            summary = f"{checked.summary} Its {taken} is the time of a wrong kernel."
        return replace(
            checked,
            summary=summary,
            findings=(*checked.findings, *self._findings.values()),
            timings=measured.timings,
            graph_timings=measured.graph_timings,
            roofline=measured.roofline,
            passes=measured.passes,
        )

    def run(self, compile_modes: Sequence[str]) -> None:
        """The first figures go out at once. After each baseline has compiled, all are timed afresh, together."""
        self._add_library()
        self._measure(self._models, self._show)
        with exclusive(self._device, self._on_event, self._warn), suppress(OutOfMemory, torch.OutOfMemoryError):
            floor = roofline(self._reference, self._checked.tensors, self._allow_tf32)
            self._measured = replace(self._measured, roofline=floor)
        for mode in compile_modes:
            self._on_event(Interim(self.report(self._checked)))
            self._on_event(Stage(f"Compiling the baseline with torch.compile ({mode})", after_first_result=True))
            if self._compile(mode):
                self._measure(self._models, self._show)
        if self._device.type == "cuda" and self._measured.timings[0].median_ms < LAUNCH_BOUND_MS:
            message = "At this size the time is mostly the cost of launching. Time a larger size to judge the kernel."
            self._warn(Finding("launch_bound", message))

    def run_graphs(self) -> None:
        """Comes last, because a capture that fails may leave torch unfit for more."""
        if self._device.type != "cuda":
            self._warn(Finding("graph_unavailable", "CUDA graphs need a GPU."))
            return
        if self._measured.passes:
            self._warn(Finding("graph_unavailable", "A backward pass is not timed as a CUDA graph."))
            return
        self._on_event(Stage("Capturing CUDA graphs"))
        graphed = []
        # The other modes of torch.compile replay a graph of their own already.
        for timed in (each for each in self._models if each.name in ("candidate", "eager", "compile")):
            inputs = self._draw(), self._draw()
            try:
                graphed.append(_TimedModel(timed.name, timed.forward, Graphed(timed.forward, *inputs)))
            except RuntimeError as error:
                self._warn(Finding("graph_unavailable", f"{timed.name} cannot run as a CUDA graph. {describe(error)}"))
                return
        timings = self._measure(graphed, lambda timings: None)
        self._measured = replace(self._measured, graph_timings=timings)

    def timelines(self) -> tuple[Timeline, ...]:
        self._on_event(Stage("Recording timelines"))
        found = []
        with exclusive(self._device, self._on_event, self._warn), self._candidate.extensions.tracing() as call_lines:
            for timed in self._models[:2]:
                inputs = self._draw()
                with timed.forward.conditions():
                    spans = timeline.record(timed.prepared(inputs), self._device)
                if timed.name == "candidate":
                    spans = timeline.placed(spans, self._candidate, call_lines)
                found.append(Timeline(timed.name, tuple(spans)))
        return tuple(found)

    def _warn(self, *findings: Finding) -> None:
        self._findings |= {finding.code: finding for finding in findings}

    def _show(self, timings: tuple[Timing, ...]) -> None:
        apart = [each.passes.summaries(each.name, len(each.samples_ms)) for each in self._models if each.passes]
        self._measured = replace(self._measured, timings=timings, passes=pass_timings(apart))
        self._on_event(Interim(self.report(self._checked)))

    def _draw(self) -> list[Any]:
        return input_sets.draw(self._reference.problem, self._device, next(self._seeds))

    def _add_library(self) -> None:
        """The baseline that the problem names. One that does not run here costs only its own bar."""
        problem = self._reference.problem
        if problem.harness is None or not problem.harness.has_baseline:
            return
        try:
            with problem.running():
                baseline = problem.harness.baseline(self._reference.model)
            if isinstance(baseline, str):
                cause = baseline
            elif self._reference.gradients:
                cause = "It is timed only without the backward pass."
            else:
                timed = _TimedModel(LIBRARY, Forward(baseline, problem.running, self._allow_tf32))
                timed.forward.run(self._draw())
                self._models.append(timed)
                return
        except (ReferenceFailed, OutOfMemory) as error:
            cause = error.cause if isinstance(error, ReferenceFailed) else "Out of memory."
        self._warn(Finding("library_not_timed", f"The problem's baseline, {LIBRARY}, was not timed. {cause}", "note"))

    def _compile(self, mode: str) -> bool:
        name = "compile" if mode == "default" else f"compile {mode}"
        try:
            with self._reference.problem.running():
                if not any(timed.name.startswith("compile") for timed in self._models):
                    torch.compiler.reset()  # earlier jobs' graphs count against its limit on recompiling
                model = torch.compile(self._reference.model, mode=mode, dynamic=False)
            planned = self._reference.as_planned(model)
            timed = _TimedModel(name, Forward(planned, self._reference.problem.running, self._allow_tf32))
            timed.forward.run(self._draw())
        except (ReferenceFailed, OutOfMemory) as error:
            cause = error.cause if isinstance(error, ReferenceFailed) else "Out of memory."
            self._warn(Finding("baseline_failed", f"torch.compile ({mode}) was not timed. {cause}"))
            return False
        self._models.append(timed)
        return True

    def _measure(self, models: list[_TimedModel], show: Callable[[tuple[Timing, ...]], None]) -> tuple[Timing, ...]:
        with exclusive(self._device, self._on_event, self._warn):
            self._on_event(Stage("Timing"))
            calls_a_turn = [self._warm_up(timed) for timed in models]
            shown_at = time.monotonic()
            while True:
                for timed, calls in zip(models, calls_a_turn, strict=True):
                    # A settled model keeps taking turns, so that all see the same clocks, until its time is used up.
                    if timed.spent_s < sampling.TIME_CAP_S or not timed.settled:
                        started = time.monotonic()
                        timed.samples_ms += self._turn(timed, calls)
                        timed.spent_s += time.monotonic() - started
                done = all(timed.settled for timed in models)
                have_intervals = all(len(timed.samples_ms) >= sampling.LEAST_SLOW_SAMPLES for timed in models)
                if done or (have_intervals and time.monotonic() - shown_at > REPORT_EVERY_S):
                    if self._device.type == "cuda":
                        self._warn(*gpus.disturbances(devices.uuid_of(self._device)))
                    timings = [sampling.summarize(e.name, e.samples_ms, e.peak_memory_bytes) for e in models]
                    show(result := sampling.with_speedups(*timings))
                    shown_at = time.monotonic()
                    if done:
                        return result

    def _turn(self, timed: _TimedModel, count: int) -> list[float]:
        drawn = [self._draw() for _ in range(count)]
        with timed.forward.conditions():
            return timed.passes.time(self._time, drawn) if timed.passes else self._time(map(timed.prepared, drawn))

    def _warm_up(self, timed: _TimedModel) -> int:
        """Returns how many calls make its turn."""
        timed.samples_ms, timed.spent_s = [], 0.0
        inputs = self._draw()
        input_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(inputs).values())
        measures_memory = self._device.type == "cuda" and not timed.graph
        with timed.forward.conditions():
            if timed.passes:
                timed.peak_memory_bytes = timed.passes.warm_up(inputs, measures_memory)
            elif measures_memory:
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
                timed.prepared(inputs)()
                timed.peak_memory_bytes = torch.cuda.max_memory_allocated() - before
            else:
                timed.prepared(inputs)()
        del inputs
        fits_twice = 2 * input_bytes <= self._input_bytes_a_turn
        estimate_ms = max(1e-4, min(self._turn(timed, 2) if fits_twice else self._turn(timed, 1)))
        count = max(
            1, int(min(MOST_CALLS_A_TURN, TURN_MS / estimate_ms, self._input_bytes_a_turn / max(1, input_bytes)))
        )
        if estimate_ms < TURN_MS:
            self._turn(timed, count)
        return count
