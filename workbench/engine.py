"""The one way in: every front end runs its jobs through an `Engine`."""

import math
import re
import threading
import time
from collections.abc import Mapping
from typing import Self, get_args

from msgspec.structs import replace

from workbench import sampling
from workbench.client import hang_replay
from workbench.client.runner import Interrupted, Runner
from workbench.client.tuner import tune
from workbench.client.workload_runs import run_workloads
from workbench.client.workload_totals import of_one
from workbench.core import sent
from workbench.core.actions import Action
from workbench.core.debugging import DebugCommand, DebugState
from workbench.core.environment import CacheUsage, Environment
from workbench.core.events import Event, Interim, Log, OnEvent, Stage
from workbench.core.host import parse_host
from workbench.core.protocol import (
    KEEP_VARIABLE,
    LEFT_OUT_EXIT_CODE,
    Checkpoint,
    Debug,
    Done,
    FetchTile,
    InspectCache,
    InspectEnvironment,
    Job,
    Prepare,
    Reply,
    Run,
)
from workbench.core.request import Request
from workbench.core.result import Change, Finding, Result, failed_by_findings
from workbench.core.tiles import Tile, TileQuery
from workbench.core.validation import RequestError, validated
from workbench.diagnostics import crash
from workbench.diagnostics.python_errors import unreadable
from workbench.history import History, HistoryError
from workbench.paths import data_dir

QUERY_LIMIT_S = 120.0
PARSED_HERE_CHARACTERS = 6000


class EngineError(RuntimeError):
    """The workbench itself failed to answer a query."""


class HostUnavailableError(EngineError):
    """A query did not reach the host, or its answer did not come back."""


def _ignore(event: Event) -> None:
    pass


class Engine:
    """Runs requests in worker processes, here or on a host, and stores the results if it has a history.

    Safe to call from several threads. Processes start when they are first needed, and end with `close`.
    """

    def __init__(
        self, history: History | None = None, host: str | None = None, variables: Mapping[str, str] | None = None
    ) -> None:
        """With a `history`, every run is stored in it. With a `host`, the workers run there, through ssh.
        `variables`, such as CUDA_VISIBLE_DEVICES, are added to the workers' environment.

        Raises `HostError` if `host` is not of the form [USER@]HOST[:PORT][:FOLDER]. Nothing connects yet.
        """
        self.history = history
        self._is_warm = False
        self.host = None if host is None else parse_host(host)
        self._jobs = Runner(None, self.host, variables)
        # Processes of their own, so that neither ever holds up a job.
        self._lints = Runner(None, self.host, variables)
        self._headers = Runner(None, self.host, variables)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def warm(self, device: str = "auto") -> None:
        """Keep a worker and a spare ready for jobs on `device`. Returns at once."""
        self._is_warm = True
        self._jobs.warm(device)

    def run(self, request: Request, on_event: OnEvent = _ignore, cancel: threading.Event | None = None) -> Result:
        """Block until the job ends. Whatever the user's files do comes back as a result.

        A request with a field of the wrong type gives a "not_checked" result that names the field, and is not stored.
        """
        started = time.monotonic()
        try:
            request = validated(request)
        except RequestError as error:
            refused = Result("not_checked", str(error), findings=(Finding("invalid_request", str(error), "note"),))
            return replace(refused, action=request.action) if request.action in get_args(Action) else refused

        def stamped(result: Result) -> Result:
            if self.host and result.device_name:  # two machines' times are not to be compared, whatever their cards
                result = replace(result, device_name=f"{result.device_name} on {self.host.label}")
            elapsed_s = time.monotonic() - started
            return replace(result, action=request.action, source_hash=request.candidate.digest, elapsed_s=elapsed_s)

        def relay(event: Event) -> None:
            on_event(Interim(stamped(failed_by_findings(event.result))) if isinstance(event, Interim) else event)

        if not request.kind.text_only and (listed := sent.log_text(request)):
            on_event(Log(listed))
        # Parsing holds the interpreter's lock, and with it a window's keyboard. The worker makes the same check.
        is_long = len(request.candidate.text) > PARSED_HERE_CHARACTERS
        left_to_worker = self._is_warm and is_long and not request.kind.runs_variants
        if not left_to_worker and (refusal := unreadable(request)):
            result = refusal
        elif request.kind.runs_variants:
            result = of_one(request.action, tune(request, self._jobs, _run_on, relay, cancel))
        else:
            runner = self._lints if request.kind.text_only else self._jobs
            result = run_workloads(request, lambda job, hear: _run_on(runner, job, hear, cancel), relay)
        result = _with_sent_files(_with_saved_report(stamped(result)), request)
        if self.history is None or not request.kind.stored or request.workloads.repeat:
            return result
        return _stored(self.history, request, result)

    def tile(self, query: TileQuery) -> Tile | None:
        """None when the outputs are gone, because another job has run since, and while one is running."""
        try:
            done = self._jobs.ask_current(FetchTile(query), QUERY_LIMIT_S)
        except Interrupted as end:
            raise _unanswered(end) from None
        if done and done.failure:
            raise EngineError(done.failure)
        return done.tile if done else None

    def debug(self, command: DebugCommand) -> DebugState:
        """Move the thread that a "debug" job has stopped in. The next job that runs a model ends the session."""
        try:
            done = self._jobs.ask_current(Debug(command), QUERY_LIMIT_S)
        except Interrupted as end:
            raise _unanswered(end) from None
        if done and done.failure:
            raise EngineError(done.failure)
        return (done and done.debug) or DebugState(command.token, "Debugging has ended.")

    def environment(self) -> Environment:
        environment = _query(self._jobs, InspectEnvironment()).environment
        assert environment
        return environment

    def prepare(self, on_event: OnEvent = _ignore, cancel: threading.Event | None = None) -> None:
        """Precompile headers ahead of the first build. A failure is logged: the build that needs them reports it."""

        def relay(reply: Reply) -> None:
            if isinstance(reply, Stage | Log):
                on_event(reply)

        try:
            done = self._headers.ask(Prepare(), relay, cancel, math.inf)
        except Interrupted as end:
            if end.fault:
                on_event(Log(f"Headers were not precompiled: {end.fault.message}\n"))
            return
        if done.failure:
            on_event(Log(f"Headers were not precompiled: {done.failure}\n"))

    def cache(self, clear: bool = False) -> CacheUsage:
        usage = _query(self._lints, InspectCache(clear)).cache
        assert usage
        return usage

    def close(self) -> None:
        for runner in (self._jobs, self._lints, self._headers):
            runner.close()


def run(request: Request, on_event: OnEvent = _ignore, cancel: threading.Event | None = None) -> Result:
    """Run one job in a worker of its own."""
    with Engine(variables={} if request.kind.runs_variants else {KEEP_VARIABLE: "0"}) as engine:
        return engine.run(request, on_event, cancel)


def _run_on(
    runner: Runner, request: Request, on_event: OnEvent, cancel: threading.Event | None, builds_all: bool = False
) -> Result:
    known = Result("cancelled", "Cancelled.")
    stage = f"Starting the worker on {runner.host.label}" if runner.host else "Starting the worker"
    heard_at = time.monotonic()

    def hear(reply: Reply) -> None:
        nonlocal known, stage, heard_at
        heard_at = time.monotonic()
        if isinstance(reply, Checkpoint | Interim):
            known = reply.result
        if isinstance(reply, Stage):
            stage = reply.text
        if isinstance(reply, Stage | Log | Interim):
            on_event(reply)

    on_event(Stage(stage))
    try:
        done = runner.ask(Run(request, builds_all), hear, cancel, request.timeout_s)
    except Interrupted as end:
        known = replace(known, check=None)  # its tensors ended with the process
        if end.fault:
            return crash.host_failed(known, end.fault)
        used_left_out = end.reason == "died" and end.exit_code == LEFT_OUT_EXIT_CODE
        if used_left_out and request.kind.leaves_out_kernels and not builds_all:
            on_event(Log("A kernel that earlier checks did not use is needed, so this check starts again.\n"))
            return _run_on(runner, request, on_event, cancel, builds_all=True)
        if end.reason == "timeout":
            ended = crash.timed_out(known, request, stage, end.output)
        elif end.reason == "died":
            ended = crash.crashed(known, request, stage, end.exit_code, end.output)
        else:
            ended = replace(known, status="cancelled", summary="Cancelled.")
        found = end.post_mortem
        # A slow build may have used up most of the time limit, so only Cancel needs a silence to count as a hang.
        was_silent = time.monotonic() - heard_at >= hang_replay.STUCK_S
        is_stuck = end.reason == "timeout" or (end.reason == "cancelled" and was_silent)
        if is_stuck and crash.waited_for_kernel(known, end.output) and request.kind.replays:
            found = hang_replay.find_hang(runner, request, on_event, cancel if end.reason == "timeout" else None)
        return crash.with_post_mortem(ended, request, found)
    if done.result is None:
        return Result("not_checked", f"The workbench failed, not your kernel: {done.failure}")
    if done.needs_all_built:
        on_event(Log("The kernels that did not run could change the verdict, so this check starts again.\n"))
        return _run_on(runner, request, on_event, cancel, builds_all=True)
    return failed_by_findings(done.result)


def _stored(history: History, request: Request, result: Result) -> Result:
    try:
        if result.status == "ok" and result.timings and (last := history.last_timing(request, result)):
            number, timing = last
            result = replace(
                result, change=Change(sampling.compare(result.timings[0], timing), number, timing.median_ms)
            )
        return replace(result, run_id=history.add(request, result))
    except HistoryError as error:
        return _with_finding(result, "history_unavailable", f"This run was not stored. {error}")


def _with_sent_files(result: Result, request: Request) -> Result:
    withheld = sent.withheld_text(request)
    notes = (Finding("files_withheld", withheld, "note"),) if withheld else ()
    return replace(result, sent=sent.sent_files(request), findings=(*result.findings, *notes))


def _with_saved_report(result: Result) -> Result:
    """Nsight Compute's report arrives as bytes, and is of use as a file."""
    if result.counters is None:
        return result
    counters = replace(result.counters, report=b"")
    name = re.sub(r"\W", "_", counters.kernel[:80])  # another machine may have written it
    suffix = "ncu-repz" if counters.compressed else "ncu-rep"
    path = data_dir() / "reports" / f"{name}-{time.strftime('%Y%m%d-%H%M%S')}.{suffix}"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(result.counters.report)
    except OSError as error:
        message = f"Nsight Compute's report was not saved: {error}."
        return _with_finding(replace(result, counters=counters), "report_not_saved", message)
    return replace(result, counters=replace(counters, report_path=str(path)))


def _with_finding(result: Result, code: str, message: str) -> Result:
    return replace(result, findings=(*result.findings, Finding(code, message)))


def _unanswered(end: Interrupted) -> EngineError:
    if end.fault:
        return HostUnavailableError(end.fault.message)
    return EngineError(f"The worker gave no answer ({end.reason}). {end.output[-500:]}".strip())


def _query(runner: Runner, job: Job) -> Done:
    try:
        done = runner.ask(job, lambda reply: None, None, QUERY_LIMIT_S)
    except Interrupted as end:
        raise _unanswered(end) from None
    if done.failure:
        raise EngineError(done.failure)
    return done
