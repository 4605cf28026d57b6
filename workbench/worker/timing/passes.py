"""Times a forward and a backward pass apart. Each starts with a cold cache, as it does in a model of many layers."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch

from workbench import sampling
from workbench.core.result import PassTimings, Timing
from workbench.worker.models.backward.step import Differentiated, Step
from workbench.worker.models.forward import Forward
from workbench.worker.timing.stopwatch import Calls


@dataclass
class _Pass:
    samples_ms: list[float] = field(default_factory=list)
    peak_memory_bytes: int | None = None


class Passes:
    """One model's two passes, with their samples so far."""

    def __init__(self, model: Differentiated) -> None:
        self.model = replace(model, plan=replace(model.plan, awkward_upstream=False))
        self._forward, self._backward = _Pass(), _Pass()

    @classmethod
    def of(cls, forward: Forward) -> "Passes | None":
        return cls(forward.model) if isinstance(forward.model, Differentiated) else None

    def warm_up(self, inputs: list[Any], measures_memory: bool) -> int | None:
        """One step. Returns its peak memory beyond the inputs; the backward's includes what the forward saved."""
        before = torch.cuda.memory_allocated() if measures_memory else 0
        for each, call in zip((self._forward, self._backward), self._calls([inputs]), strict=True):
            if measures_memory:
                torch.cuda.reset_peak_memory_stats()
            call()
            if measures_memory:
                each.peak_memory_bytes = torch.cuda.max_memory_allocated() - before
        peaks = self._forward.peak_memory_bytes, self._backward.peak_memory_bytes
        return max(peak or 0 for peak in peaks) if measures_memory else None

    def time(self, stopwatch: Callable[[Calls], list[float]], drawn: Iterable[list[Any]]) -> list[float]:
        """The milliseconds of each step's two passes together."""
        times_ms = stopwatch(self._calls(drawn))
        forward_ms, backward_ms = times_ms[::2], times_ms[1::2]
        self._forward.samples_ms += forward_ms
        self._backward.samples_ms += backward_ms
        return [sum(pair) for pair in zip(forward_ms, backward_ms, strict=True)]

    def summaries(self, name: str, count: int) -> tuple[Timing, Timing]:
        """Of the last `count` steps. The earlier ones were to warm up."""
        forward, backward = (
            sampling.summarize(name, each.samples_ms[-count:], each.peak_memory_bytes)
            for each in (self._forward, self._backward)
        )
        return forward, backward

    def _calls(self, drawn: Iterable[list[Any]]) -> Iterator[Callable[[], object]]:
        for inputs in drawn:
            with closing(Step(self.model, inputs)) as step:
                yield step.forward
                yield partial(step.backward, step.upstream())


def pass_timings(summaries: list[tuple[Timing, Timing]]) -> PassTimings | None:
    """From each model's two timings, the candidate's first."""
    if not summaries:
        return None
    forward, backward = zip(*summaries, strict=True)
    return PassTimings(sampling.with_speedups(*forward), sampling.with_speedups(*backward))
