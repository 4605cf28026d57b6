"""Turns the state into requests for the engine, and the engine's answers into state."""

import threading
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from msgspec import structs
from PySide6.QtCore import QObject, QTimer, Signal

from workbench.core.events import Event, Interim, Log, OnEvent, Stage
from workbench.core.host import host_fault
from workbench.core.request import Action, Request, Source
from workbench.core.result import Result
from workbench.engine import Engine
from workbench.source.documents import DocumentError
from workbench.ui.model import marks, workload_results
from workbench.ui.model.requests import device_unknown, request_for
from workbench.ui.model.state import Candidate, CandidateResults, Job, RunResult, State, Store
from workbench.ui.runs.helper_lint import with_helper
from workbench.ui.runs.machine import Machine
from workbench.ui.tasks import Task, Tasks

_LINT_PAUSE_MS = 150  # on top of the tabs' own pause
_DESCRIBE_PAUSE_MS = 200
_REMEMBERED_SIZES = 64
_LINTED = ("ok", "compile_error", "not_checked")


class Controller(QObject):
    """Runs the user's jobs one at a time, lints the text as it changes, and puts the results in the store."""

    started = Signal(str)  # the action
    logged = Signal(str)
    writer_found = Signal(object)  # the interim RunResult of an Explain that goes on to look for the step
    finished = Signal(object)  # the RunResult

    def __init__(self, parent: QObject, store: Store, engine: Engine, tasks: Tasks) -> None:
        super().__init__(parent)
        self._store, self._tasks = store, tasks
        self.machine = Machine(self, store, engine, tasks)
        self.machine.logged.connect(self.logged)
        self._job: Task | None = None
        self._lint: Task | None = None
        self._lint_pending = self._lint_superseded = False
        self._lint_was_skipped = False  # for a run, which does not look for undefined names
        self._describing: Task | None = None
        self._lint_timer = QTimer(self, singleShot=True, interval=_LINT_PAUSE_MS)
        self._lint_timer.timeout.connect(self._start_lint)
        self._describe_timer = QTimer(self, singleShot=True, interval=_DESCRIBE_PAUSE_MS)
        self._describe_timer.timeout.connect(self._describe)
        store.watch(lambda state: (state.candidate, state.settings.live_diagnostics), self._text_changed)
        store.watch(lambda state: (state.host, state.connection), self._text_changed)
        store.watch(
            lambda state: (state.sizes_key, state.environment, state.connection), lambda _: self._describe_timer.start()
        )

    def warm_up(self) -> None:
        self.machine.start()

    def run(self, action: Action, **fields: Any) -> None:
        """Start an action, unless one is running. `fields` replace those of the request, such as `counters_for`."""
        state, candidate = self._store.state, self._store.state.candidate
        if state.job or candidate is None:
            return
        self._lint_was_skipped = self._lint is not None or self._lint_timer.isActive()
        self._supersede_lint()
        self._lint_timer.stop()
        self._lint_pending = False
        asked: list[Request] = []
        engine = self.machine.engine

        def work(on_event: OnEvent, cancel: threading.Event) -> RunResult:
            asked.append(structs.replace(request_for(action, state, candidate), **fields))
            return RunResult(asked[0], engine.run(asked[0], on_event, cancel))

        def failed(error: Exception) -> None:
            summary = str(error)
            if not isinstance(error, DocumentError):
                self.logged.emit("".join(traceback.format_exception(error)))
                summary = f"The workbench itself failed: {error}. The log has the details."
            request = Request(action, candidate.source)
            if problem := state.problem:
                request = structs.replace(request, problem=problem.source, problem_files=problem.project.files)
            self._finish(state, candidate, RunResult(request, Result("not_checked", summary, action)))

        self._store.update(job=Job(action, time.monotonic(), Stage("Starting")))
        self.started.emit(action)
        self._job = self._tasks.stream(
            work,
            lambda run: self._finish(state, candidate, run),
            lambda events: self._on_events(candidate, asked[0], events),
            failed,
        )

    def cancel(self) -> None:
        if self._job and (job := self._store.state.job):
            self._job.cancel.set()
            self._store.update(job=replace(job, cancelling=True))

    def _on_events(self, candidate: Candidate, request: Request, events: list[Event]) -> None:
        if text := "".join(event.text for event in events if isinstance(event, Log)):
            self.logged.emit(text)
        newest = {type(event): event for event in events}
        if isinstance(stage := newest.get(Stage), Stage) and (job := self._store.state.job):
            self._store.update(job=replace(job, stage=stage))
        if isinstance(interim := newest.get(Interim), Interim):
            self._take_interim(candidate, RunResult(request, interim.result, interim=True))

    def _take_interim(self, candidate: Candidate, run: RunResult) -> None:
        """Marks wait for the run's end, except that of an element's writer, which a click is waiting for."""

        def with_this_run(results: CandidateResults) -> CandidateResults:
            if run.result.explanation:
                results = replace(results, marks=marks.with_run(results.marks, run.request, run.result))
            return workload_results.after(results, run)

        self._store.update(results_by_candidate=self._results_with(candidate.key, with_this_run))
        if run.result.explanation and self._store.state.results.latest is run:
            self.writer_found.emit(run)

    def _finish(self, asked_in: State, candidate: Candidate, run: RunResult) -> None:
        self._job = None
        result = run.result

        def with_this_run(results: CandidateResults) -> CandidateResults:
            if not run.request.workloads.repeat:
                results = replace(results, marks=marks.with_run(results.marks, run.request, result))
            return workload_results.after(results, run)

        if run.request.overrides == asked_in.problem_overrides:  # and not those of a row
            self._remember_tensors(asked_in, result)
        wrong = [place for place, output in enumerate(result.check.outputs) if output.wrong] if result.check else []
        shown = self._store.state.output
        self.machine.update_connection(result)
        self._store.update(
            job=None,
            results_by_candidate=self._results_with(candidate.key, with_this_run),
            output=wrong[0] if wrong and shown not in wrong else shown,
        )
        self.finished.emit(run)
        self._describe_timer.start()
        if self._lint_was_skipped or not result.builds or self._store.state.out_of_date(run):
            self._text_changed(self._store.state)

    def _results_with(
        self, key: int, change: Callable[[CandidateResults], CandidateResults]
    ) -> dict[int, CandidateResults]:
        """Every candidate's results, with `change` applied to one. A tab that was closed meanwhile has none."""
        state = self._store.state
        results_by_candidate = dict(state.results_by_candidate)
        if key in results_by_candidate:
            results = change(results_by_candidate[key])
            if state.candidate and state.candidate.key == key:
                results = replace(results, marks=marks.follow(results.marks, state.candidate.texts))
            results_by_candidate[key] = results
        return results_by_candidate

    def _supersede_lint(self) -> None:
        """Discard the answer of the lint that is running.

        It is cancelled only on this computer. Cancelling ends its worker, which on a host would cost a login for each
        pause in the typing.
        """
        self._lint_superseded = True
        if self._lint and self.machine.engine.host is None:
            self._lint.cancel.set()

    def _text_changed(self, state: State) -> None:
        self._supersede_lint()
        if state.candidate is None:
            return
        self._store.update(results_by_candidate=self._results_with(state.candidate.key, lambda results: results))
        if state.settings.live_diagnostics:
            self._lint_timer.start()

    def _start_lint(self) -> None:
        state, candidate = self._store.state, self._store.state.candidate
        self._lint_pending = self._lint is not None
        if candidate is None or self._lint_pending or not state.settings.live_diagnostics:
            return
        if not candidate.source.text.strip() or state.connection:
            return
        self._lint_superseded, engine = False, self.machine.engine
        asked: list[Request] = []

        def work(on_event: OnEvent, cancel: threading.Event) -> RunResult:
            asked.append(request := request_for("lint", state, candidate))
            result, in_front = engine.run(request, on_event, cancel), state.caret[0] if state.caret else None
            return RunResult(request, with_helper(result, request, in_front, engine, cancel))

        def heard(events: list[Event]) -> None:
            for event in events:
                if isinstance(event, Interim) and not self._lint_superseded:
                    self._take_lint(candidate, RunResult(asked[0], event.result, interim=True))

        def done(run: RunResult | None) -> None:
            self._lint = None
            result = run.result if run and engine is self.machine.engine else None
            if result and host_fault(result):
                self.machine.update_connection(result)
            elif run and not self._lint_superseded and run.result.status in _LINTED:
                self._take_lint(candidate, run)
            if self._lint_pending:
                self._start_lint()

        def failed(error: Exception) -> None:
            if not isinstance(error, DocumentError):  # files over the limit, which the next run reports
                self.logged.emit("".join(traceback.format_exception(error)))
            done(None)

        self._lint = self._tasks.stream(work, done, heard, failed)

    def _take_lint(self, candidate: Candidate, run: RunResult) -> None:
        state, linted = self._store.state, marks.marks_of(run.request, run.result)
        latest = state.results.latest
        new = (marks.with_device_code if run.interim else marks.with_lint)(state.results.marks, linted)
        if latest and not state.out_of_date(latest):
            # A full run of this same text found more than lint can, so after an undo its marks return.
            new = marks.with_run(new, latest.request, latest.result)
        self._store.update(
            results_by_candidate=self._results_with(candidate.key, lambda results: replace(results, marks=new))
        )

    def _describe(self) -> None:
        """Ask for the problem's shapes. That executes the problem, so only a shipped one is asked about."""
        state = self._store.state
        problem = state.problem
        if problem is None or problem.path or state.environment is None or state.sizes_key in state.tensors:
            return
        if state.job or self._describing or state.connection:
            return
        engine = self.machine.engine
        request = request_for("describe", state, Candidate(0, Source("candidate.py", "")))

        def done(result: Result | None) -> None:
            self._describing = None
            if result:
                self._remember_tensors(state, result)
            if self._store.state.sizes_key != state.sizes_key:
                self._describe_timer.start()

        self._describing = self._tasks.stream(
            lambda _, cancel: engine.run(request, lambda _: None, cancel), done, None, lambda _: done(None)
        )

    def _remember_tensors(self, asked_in: State, result: Result) -> None:
        if result.tensors and not (result.reduced or result.workloads) and not device_unknown(asked_in):
            known = list(self._store.state.tensors.items())[-_REMEMBERED_SIZES:]
            key = asked_in.sizes_key_at(asked_in.size_for(result.action))
            self._store.update(tensors={**dict(known), key: result.tensors})
