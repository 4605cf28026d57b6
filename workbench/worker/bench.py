"""Times the candidate and its baselines in turns, on inputs that none of them has seen."""

import itertools
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from msgspec.structs import replace

from workbench.core import sampling
from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.result import Finding, Result, Timing
from workbench.worker import inputs as input_sets
from workbench.worker.check import SEED_STEP, Verdict
from workbench.worker.faults import OutOfMemory, ReferenceFailed
from workbench.worker.isolation import tf32
from workbench.worker.stopwatch import GpuStopwatch, exclusive, time_on_cpu
from workbench.worker.tensors import tensors_in

# A turn is a few calls back to back, so that launches overlap with the GPU's work as they do in a real program.
TURN_MS = 25.0
MOST_CALLS_A_TURN = 20
INPUT_BYTES_A_TURN = 2 << 30
LAUNCH_BOUND_MS = 0.02


@dataclass
class _Entrant:
    name: str
    model: Callable[..., Any]
    blame: Callable[[], AbstractContextManager[None]]
    samples_ms: list[float] = field(default_factory=list)
    spent_s: float = 0.0
    peak_memory_bytes: int | None = None


class Bench:
    def __init__(self, verdict: Verdict, on_event: OnEvent) -> None:
        self._reference = verdict.reference
        self._candidate = verdict.contestant.candidate
        self._on_event = on_event
        self._device = self._candidate.device
        self._time = GpuStopwatch(self._device) if self._device.type == "cuda" else time_on_cpu
        self._seeds = itertools.count(self._candidate.request.check.seed % SEED_STEP + 10 * SEED_STEP)
        self._allow_tf32 = verdict.contestant.allow_tf32 = self._candidate.request.check.precision != "fp32"
        self._entrants = [
            _Entrant("candidate", verdict.contestant.model, self._candidate.running),
            _Entrant("eager", self._reference.model, self._reference.problem.running),
        ]
        self.findings: list[Finding] = []

    def run(self, checked: Result) -> tuple[Timing, ...]:
        """The first figures go out at once. A baseline that has compiled joins a new race of all."""
        modes = self._candidate.request.compile_modes
        timings = self._race()
        for mode in (("default",) if self._device.type == "cuda" else ()) if modes is None else modes:
            self._on_event(Interim(with_timings(checked, timings)))
            self._on_event(Stage(f"Compiling the baseline with torch.compile ({mode})"))
            if self._compile(mode):
                timings = self._race()
        if self._device.type == "cuda" and timings[0].median_ms < LAUNCH_BOUND_MS:
            message = "At this size the time is mostly the cost of launching. Time a larger size to judge the kernel."
            self.findings.append(Finding("launch_bound", message))
        return timings

    @contextmanager
    def _as(self, entrant: _Entrant) -> Iterator[None]:
        with tf32(self._allow_tf32), torch.no_grad(), entrant.blame():
            yield

    def _draw(self) -> list[Any]:
        return input_sets.draw(self._reference.problem, self._device, next(self._seeds))

    def _compile(self, mode: str) -> bool:
        name = "compile" if mode == "default" else f"compile {mode}"
        try:
            with self._reference.problem.running():
                if len(self._entrants) == 2:
                    torch.compiler.reset()  # earlier jobs' graphs count against its limit on recompiling
                model = torch.compile(self._reference.model, mode=mode, dynamic=False)
            entrant = _Entrant(name, model, self._reference.problem.running)
            inputs = self._draw()
            with self._as(entrant):
                model(*inputs)
        except (ReferenceFailed, OutOfMemory) as error:
            cause = str(error).partition(". ")[2] or "Out of memory."
            self.findings.append(Finding("baseline_failed", f"torch.compile ({mode}) was not timed. {cause}"))
            return False
        self._entrants.append(entrant)
        return True

    def _race(self) -> tuple[Timing, ...]:
        with exclusive(self._device, self._on_event):
            self._on_event(Stage("Timing"))
            calls_a_turn = [self._warm_up(entrant) for entrant in self._entrants]
            while not all(sampling.enough(entrant.samples_ms, entrant.spent_s) for entrant in self._entrants):
                for entrant, calls in zip(self._entrants, calls_a_turn, strict=True):
                    # One that has settled keeps its turn, so that all see the same clocks; one that is slow does not.
                    if entrant.spent_s < sampling.TIME_CAP_S or not sampling.enough(
                        entrant.samples_ms, entrant.spent_s
                    ):
                        started = time.monotonic()
                        entrant.samples_ms += self._turn(entrant, calls)
                        entrant.spent_s += time.monotonic() - started
        return tuple(sampling.summarize(each.name, each.samples_ms, each.peak_memory_bytes) for each in self._entrants)

    def _turn(self, entrant: _Entrant, count: int) -> list[float]:
        calls = [partial(entrant.model, *self._draw()) for _ in range(count)]
        with self._as(entrant):
            return self._time(calls)

    def _warm_up(self, entrant: _Entrant) -> int:
        """Returns how many calls make its turn."""
        entrant.samples_ms, entrant.spent_s = [], 0.0
        inputs = self._draw()
        input_bytes = sum(tensor.numel() * tensor.element_size() for tensor in tensors_in(inputs).values())
        with self._as(entrant):
            if self._device.type == "cuda":
                torch.cuda.reset_peak_memory_stats()
                before = torch.cuda.memory_allocated()
            entrant.model(*inputs)
            if self._device.type == "cuda":
                entrant.peak_memory_bytes = torch.cuda.max_memory_allocated() - before
        estimate_ms = min(self._turn(entrant, 2))
        count = max(1, int(min(MOST_CALLS_A_TURN, TURN_MS / estimate_ms, INPUT_BYTES_A_TURN / max(1, input_bytes))))
        if estimate_ms < TURN_MS:
            self._turn(entrant, count)
        return count


def with_timings(checked: Result, timings: tuple[Timing, ...]) -> Result:
    candidate, *baselines = timings
    time_taken = f"{candidate.median_ms:.4g} ms"
    if checked.status == "ok":
        summary = f"Correct, and takes {time_taken}: {', '.join(sampling.against(candidate, b) for b in baselines)}."
    else:
        summary = f"{checked.summary} Its {time_taken} is the time of a wrong kernel."
    return replace(checked, summary=summary, timings=timings)
