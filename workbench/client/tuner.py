"""Tune: builds every variant of a candidate in parallel, then checks and times each."""

import math
import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing

from msgspec.structs import replace

from workbench import sampling
from workbench.client.runner import Interrupted, Runner
from workbench.core.durations import duration
from workbench.core.events import Event, Interim, Log, OnEvent, Stage
from workbench.core.host import host_fault
from workbench.core.protocol import CountCores
from workbench.core.request import Request
from workbench.core.result import Result, Variant
from workbench.diagnostics.crash import host_failed, on_line
from workbench.source import tunables

MOST_BUILDERS = 8

RunOn = Callable[[Runner, Request, OnEvent, threading.Event | None], Result]


def tune(request: Request, main: Runner, run_on: RunOn, on_event: OnEvent, cancel: threading.Event | None) -> Result:
    source = request.candidate
    try:
        choices = tunables.combinations(source.text)
    except tunables.TuneError as error:
        marks = (on_line(source, error.line, str(error)),) if error.line else ()
        return Result("not_checked", str(error), diagnostics=marks)
    request = replace(request, workloads=replace(request.workloads, only_one=True))
    requests = [
        replace(request, candidate=replace(source, text=tunables.applied(source.text, each))) for each in choices
    ]

    def relay(event: Event) -> None:
        if isinstance(event, Log) or (isinstance(event, Stage) and event.waiting):
            on_event(event)

    try:
        cores = _cores(main, cancel, request.timeout_s)
    except Interrupted as end:
        if end.fault:
            return host_failed(Result("not_checked", ""), end.fault)
        cores = 1  # the first build meets the same end, and reports it
    builds = _build_all(requests, cores, main, run_on, on_event, cancel)
    variants: list[Variant] = []
    results: list[Result] = []
    for index, (values, variant, result) in enumerate(zip(choices, requests, builds, strict=True)):
        if result.status != "compile_error" and not host_fault(result):
            on_event(Stage(f"Timing {tunables.label(values)}", index / len(choices)))
            benchmark = replace(variant, action="bench", compile_modes=(), time_if_wrong=False)
            result = run_on(main, benchmark, relay, cancel)
        if result.status == "cancelled" or host_fault(result):
            return replace(result, timings=(), passes=None, variants=_ranked(variants))
        timing = (result.graph_timings or result.timings)[0] if result.status == "ok" else None
        variants.append(Variant(values, result.status, result.summary, timing, is_current=index == 0))
        results.append(result)
        on_event(Interim(_tune_result(variants, results[0])))
    return _tune_result(variants, results[0])


def _cores(main: Runner, cancel: threading.Event | None, limit_s: float) -> int:
    if main.host is None:
        return len(os.sched_getaffinity(0))
    return main.ask(CountCores(), lambda reply: None, cancel, limit_s).cores or 1


def _build_all(
    requests: list[Request], cores: int, main: Runner, run_on: RunOn, on_event: OnEvent, cancel: threading.Event | None
) -> list[Result]:
    count = min(len(requests), cores, MOST_BUILDERS)
    idle: queue.SimpleQueue[Runner] = queue.SimpleQueue()
    unreachable: list[Result] = []  # once the host is out of reach, no other variant waits to learn the same

    def build(request: Request) -> Result:
        if unreachable:
            return unreachable[0]
        runner = idle.get()
        try:
            result = run_on(runner, replace(request, action="compile"), lambda event: None, cancel)
        finally:
            idle.put(runner)
        if host_fault(result):
            unreachable.append(result)
        return result

    with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        idle.put(main)
        for _ in range(count - 1):
            idle.put(stack.enter_context(closing(main.helper())))
        futures = [pool.submit(build, request) for request in requests]
        on_event(Stage(f"Building {len(requests)} variants", 0.0))
        for done, _ in enumerate(as_completed(futures), 1):
            on_event(Stage(f"Built {done} of {len(requests)} variants", done / len(requests)))
    builds = [future.result() for future in futures]
    return [unreachable[0]] * len(builds) if unreachable else builds


def _ranked(variants: list[Variant]) -> tuple[Variant, ...]:
    return tuple(sorted(variants, key=lambda variant: variant.timing.median_ms if variant.timing else math.inf))


def _tune_result(variants: list[Variant], current: Result) -> Result:
    """`current` is the result of the file as it is, which the diagnostics and the floor are true of."""
    ranked = _ranked(variants)
    best, own = ranked[0], variants[0]
    result = replace(
        current, variants=ranked, check=None, timings=(), graph_timings=(), findings=(), suggestions=(), passes=None
    )
    if best.timing is None:
        summary = f"No variant could be timed. {current.summary}"
        return replace(result, summary=summary, suggestions=current.suggestions)
    summary = (
        f"The best of {len(variants)} variants is {tunables.label(best.values)}, at {duration(best.timing.median_ms)}"
    )
    if best is own:
        summary += ", which the file already has"
    elif own.timing:
        summary += f": {sampling.against(best.timing, replace(own.timing, name='the current values'))}"
    failed = sum(variant.timing is None for variant in variants)
    return replace(result, status="ok", summary=summary + (f". {failed} failed." if failed else "."))
