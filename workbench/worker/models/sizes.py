"""Loads the problem at the size, or the workload, that a request asks for."""

from typing import Any

import torch
from msgspec.structs import replace

from workbench.core.request import Request
from workbench.core.result import Finding, Result, WorkloadRow
from workbench.source import constants
from workbench.worker.models import workloads
from workbench.worker.models.problem import Problem
from workbench.worker.models.small_size import small_problem
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.workspace import Workspace


class Sizing:
    """Works out the one size at which a job runs. It keeps what it has learnt, even if the problem then fails."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self.size = ""
        self._rows: list[WorkloadRow] = []  # those that the request covers
        self.row: WorkloadRow | None = None  # the one that this job runs
        self.earlier: Problem | None = None  # at the workload that the candidate is to run first
        self._lowered: dict[str, str] = {}
        self._left_out = 0  # workloads that a given size has taken the place of

    def load(self, space: Workspace, device: torch.device) -> Problem | None:
        """None if the request is for workloads that the client has to run one by one."""
        request = self._request
        assert request.problem
        presets = constants.presets(request.problem.text)
        size, always_small = request.size, request.kind.default_size == "small"
        if size == "auto":
            size = "small" if always_small or device.type == "cpu" else "full"
        known: dict[str, dict[str, Any]] = {"full": {}, "small": {}, **presets}
        if size not in known:
            raise Fault("not_checked", f"The problem has no size {size}. Its sizes: {', '.join(known)}.")
        try:
            overrides = constants.parse_overrides(request.overrides)
        except constants.SizeError as error:
            raise Fault("not_checked", str(error)) from None
        problem = Problem(request.problem, space.problem, known[size] | overrides)
        self.size = size
        if rows := self._covered(problem):
            if request.kind.workloads != "one" and not request.workloads.only_one:
                return None
            if size == "small" and size in presets:  # that preset is for the file's own constants
                problem = Problem(request.problem, space.problem, overrides)
            for row in workloads.listed(problem, request.workloads.added) if request.workloads.after else ():
                if row.name == request.workloads.after:
                    self.earlier = self._for_device(workloads.at_workload(problem, row, overrides), row, overrides)
            return self._at_workload(problem, rows, overrides)
        if size == "small" and size not in presets:
            # Derived without the user's values, as a preset is, so that setting one constant moves no other.
            derived = small_problem(problem.as_written(), always_small).overrides
            problem = problem.resized(derived | overrides)
        return problem

    def report(self, result: Result, reduced: dict[str, str]) -> Result:
        """Adds the size and the workloads. `reduced` holds the constants that were lowered to fit in memory."""
        run = {self.row.name: replace(self.row, reduced=self._lowered | reduced)} if self.row else {}
        rows, name = [run.get(row.name, row) for row in self._rows], next(iter(run), "")
        result = replace(result, size=self.size, reduced=reduced, workloads=tuple(rows), workload=name)
        if not self._left_out or not self._request.kind.runs_candidate:
            return result
        message = f"A size was given, so no workload was run. The problem has {self._left_out}."
        findings = *result.findings, Finding("workloads_not_run", message, "note")
        summary = f"{result.summary} {message}" if result.status == "ok" else result.summary
        return replace(result, summary=summary, findings=findings)

    def _covered(self, problem: Problem) -> list[WorkloadRow]:
        request = self._request
        every = workloads.listed(problem, request.workloads.added)
        sets_a_size = any(name in row.values for row in every for name in request.overrides)
        if request.workloads.names or (request.size == "auto" and not sets_a_size):
            covered = workloads.chosen(every, request.workloads)
        else:
            covered, self._left_out = [], len(every)
        self._rows = covered if request.kind.reads_candidate else every
        return covered

    def _at_workload(self, problem: Problem, rows: list[WorkloadRow], overrides: dict[str, Any]) -> Problem:
        kind = self._request.kind
        self.row = row = next((each for each in rows if each.timed and kind.measures_time), rows[0])
        full = workloads.at_workload(problem, row, overrides)
        self.row = replace(
            row, overridden={n: t for n, t in full.override_texts.items() if n in overrides or n not in row.values}
        )
        if self.size != "small":
            return full
        small = self._for_device(full, row, overrides)
        self._lowered = workloads.lowered(full, small)
        self.size = "small" if self._lowered else "full"
        return small

    def _for_device(self, full: Problem, row: WorkloadRow, overrides: dict[str, Any]) -> Problem:
        if self.size != "small":
            return full
        # The sanitizer runs one pass, and a fault may well need the workload's own size.
        kind = self._request.kind
        return workloads.made_small(full, row, overrides, kind.default_size == "small" and not kind.under_sanitizer)
