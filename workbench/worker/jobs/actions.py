"""What each action does with a problem and a candidate that have loaded."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from workbench import sampling
from workbench.core.actions import Action
from workbench.core.durations import duration
from workbench.core.events import Event, Interim, OnEvent, Stage
from workbench.core.result import Finding, Result, Suggestion, SweepPoint, failed_by_findings
from workbench.worker.check.checker import Check, Verdict
from workbench.worker.check.comparison import Comparison
from workbench.worker.check.kept.reuse import Reuse
from workbench.worker.check.verdict import to_result
from workbench.worker.explain import debug_job
from workbench.worker.explain.debugger import Debugger
from workbench.worker.explain.explainer import explain
from workbench.worker.jobs.assembly import compile_and_disassemble
from workbench.worker.jobs.compiling import compile_all
from workbench.worker.jobs.profile import with_kernel_profile
from workbench.worker.jobs.sanitize import sanitize
from workbench.worker.jobs.shapes import ShapeCheck
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.conduct import Conduct
from workbench.worker.models.dimensions import resized, swept_values
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.faults import Fault, ReferenceFailed, Refusal, is_out_of_memory
from workbench.worker.timing.bench import Bench

# The actions that build the candidate without judging it. `Actions.run` has the others.
BUILD_ACTIONS: dict[Action, Callable[[Candidate, Problem | None], Result]] = {
    "compile": compile_all,
    "assembly": compile_and_disassemble,
}
_CUT_SHORT = Finding("out_of_memory", "The job ran out of memory after this failure, so it went no further.")


class Actions:
    """The actions that run the candidate's model, for one job."""

    def __init__(
        self,
        problem: Problem,
        candidate: Candidate,
        on_event: OnEvent,
        on_allclose: Callable[[bool], None],
        reuse: Reuse,
    ) -> None:
        self._reuse = reuse
        self._failure: Result | None = None  # of a check, for a job that then runs out of memory
        self._on_allclose = on_allclose
        self._problem = problem
        self._candidate = candidate
        self._conduct = Conduct(candidate)
        self._request = candidate.request
        self._on_gpu = candidate.device.type == "cuda"
        self._on_event = on_event
        self.comparisons: list[Comparison] = []  # what the result's heatmap shows
        self.debugger: Debugger | None = None  # it outlives the job
        self.capture_failed = False  # of a CUDA graph

    def run(self) -> Result:
        actions: dict[Action, Callable[[], Result]] = {
            "check": lambda: self._check(self._problem)[2],
            "explain": self._explain,
            "debug": self._debug,
            "replay": self._replay,
            "bench": self._check_and_time,
            "shapes": self._shapes,
            "sanitize": lambda: sanitize(self._problem, self._candidate, self._on_event),
            "profile": self._profile,
            "sweep": self._sweep,
        }
        try:
            result = self._reuse.giving_way(actions[self._request.action])
        except Exception as error:
            if not is_out_of_memory(error) or not self._failure:
                raise
            return self._failure  # or else a smaller size would be tried, at which the candidate may be right
        if result.status == "ok" and self._failure:  # it was run again with more memory, and a race may pass by luck
            self.comparisons = []
            return self._failure
        return result

    def _reported(self, verdict: Verdict) -> Result:
        self.comparisons = verdict.shown.comparisons
        if not (shown := verdict.shown).passed:
            summary = f"Incorrect on {shown.label} (seed {shown.seed})."
            self._failure = Result("incorrect", summary, findings=(*shown.faults, _CUT_SHORT))
        result = to_result(verdict, self._request.check)
        if not shown.passed:
            self._failure = replace(result, findings=(*result.findings, _CUT_SHORT))
        problem, forward = verdict.reference.problem, verdict.candidate_model.forward
        notes = self._conduct.findings(problem, forward)
        result = self._noting_backward(replace(result, findings=(*result.findings, *notes)), problem, forward)
        # Here too, since timing and a sweep go by this status before the engine sees it.
        return failed_by_findings(result)

    def _noting_backward(self, result: Result, problem: Problem, forward: Forward) -> Result:
        if result.status != "ok" or not (note := self._conduct.unchecked_backward(problem, forward)):
            return result
        suggestions = (*result.suggestions, Suggestion("backward"))
        return replace(result, findings=(*result.findings, note), suggestions=suggestions)

    def _check(self, problem: Problem, on_event: OnEvent | None = None) -> tuple[Check, Verdict, Result]:
        self.comparisons = []
        self._reuse.start_check(self._candidate.device)
        started = time.monotonic()
        check = Check(problem, self._candidate, self._request.workloads.input_layout, self._reuse)
        check.ask_the_format(on_event or self._on_event)
        verdict = check.run(on_event or self._on_event, self._on_allclose)
        result = self._reported(verdict)
        assert result.check
        peak = self._reuse.peak_bytes(self._candidate.device)
        seconds = time.monotonic() - started
        report = replace(result.check, seconds=seconds, peak_memory_bytes=peak, reused_trials=self._reuse.reused)
        return check, verdict, replace(result, check=report)

    def _explain(self) -> Result:
        check, verdict, result = self._check(self._problem)
        return explain(check.rewind(verdict), result, self._on_event, self._reuse)

    def _debug(self) -> Result:
        debug_job.require_debugger(self._candidate)
        problem, lowered = debug_job.smallest_failing(self._problem, self._candidate, self._on_event)
        check, verdict, result = self._check(problem)
        verdict = check.rewind(verdict)
        if lowered:
            sizes = ", ".join(f"{name}={value}" for name, value in lowered.items())
            result = replace(result, summary=f"At {sizes}: {result.summary}")
        result = explain(verdict, result, self._on_event, self._reuse, with_steps=False)
        self.debugger, state = debug_job.start_debugger(verdict, result, self._on_event)
        return replace(result, debug=state)

    def _replay(self) -> Result:
        seed = self._request.check.seed
        forward = self._candidate.forward(self._problem, seed)
        inputs = input_sets.draw(self._problem, self._candidate.device, seed)
        result = Result("not_checked", "The candidate was only run, and not judged.")
        self._on_event(Interim(result))
        forward.run(inputs)
        return result

    def _check_and_time(self) -> Result:
        check, verdict, result = self._check(self._problem)
        if result.status != "ok" and not self._request.time_if_wrong:
            return result
        return self._time(check, verdict, result, self._on_event)[1]

    def _bench(self, problem: Problem, on_event: OnEvent) -> tuple[Bench, Result]:
        return self._time(*self._check(problem, on_event), on_event)

    def _time(self, check: Check, verdict: Verdict, result: Result, on_event: OnEvent) -> tuple[Bench, Result]:
        if verdict.shown.passed:
            self.comparisons = verdict.shown.comparisons = []  # the trial after timing takes their place
        bench = Bench(verdict, result, on_event)
        usual = ("default",) if self._on_gpu and self._request.kind.times_torch_compile else ()
        bench.run(usual if self._request.compile_modes is None else self._request.compile_modes)
        if result.status == "ok":
            on_event(Stage("Checking again after timing"))
            first, result = result.check, self._reported(check.again(verdict))
            assert first and result.check
            report = replace(result.check, seconds=first.seconds, peak_memory_bytes=first.peak_memory_bytes)
            result = replace(result, check=replace(report, reused_trials=self._reuse.reused))
        if self._request.cuda_graph:
            try:
                bench.run_graphs()
            finally:
                self.capture_failed |= not bench.report(result).graph_timings
        return bench, bench.report(result)

    def _shapes(self) -> Result:
        shapes = ShapeCheck(self._problem, self._candidate, self._on_event)
        result = shapes.run()
        self.comparisons = shapes.comparisons
        if result.status != "ok" or result.shapes[0].outcome != "ok":
            return result
        forward = self._candidate.forward(self._problem, self._request.check.seed)
        return self._noting_backward(result, self._problem, forward)

    def _profile(self) -> Result:
        bench, result = self._bench(self._problem, self._on_event)
        result = replace(result, timelines=bench.timelines())
        if result.status == "ok" and result.roofline:
            time_ms = result.timings[0].median_ms
            summary = f"Correct, and takes {duration(time_ms)}: {result.roofline.sentence(time_ms)}."
            result = replace(result, summary=summary)
        return with_kernel_profile(result, self._problem, self._candidate, self._on_event)

    def _sweep(self) -> Result:
        dimension, values = swept_values(self._problem, self._request)
        points: list[SweepPoint] = []
        failure: Result | None = None
        for index, value in enumerate(values):
            where, self._failure = f"{dimension}={value}", None
            self._on_event(Stage(f"Timing {where}", index / len(values)))
            overrides = {}
            try:
                problem = resized(self._problem, {dimension: value})
                overrides = problem.override_texts
                result = self._bench(problem, self._only_waiting)[1]
            except (Refusal, ReferenceFailed) as fault:
                result = Result("not_checked", fault.summary)
            except Fault as fault:
                raise Fault(fault.status, f"At {where}: {fault.summary}", fault.diagnostics, fault.findings) from None
            except Exception as error:
                if not is_out_of_memory(error):
                    raise
                result = self._failure or Result("not_checked", "Out of memory.")
            timings = sampling.without_samples(result.graph_timings or result.timings)
            points.append(SweepPoint(str(dimension), value, result.status, result.summary, timings, overrides))
            if result.status == "incorrect" and not failure:
                failure = Result(
                    "incorrect",
                    f"At {where}: {result.summary}",
                    findings=result.findings,
                    suggestions=result.suggestions,
                )
            self._on_event(Interim(replace(failure or Result("ok", result.summary), sweep=tuple(points))))
        if not (timed := [point.value for point in points if point.timings]):
            failure = Result("not_checked", f"No size could be timed. {points[0].summary}")
        summary = f"Correct at {len(timed)} sizes, {dimension} from {min(timed, default=0)} to {max(timed, default=0)}."
        if untimed := [point for point in points if not point.timings]:
            summary += f" {len(untimed)} could not be timed. At {dimension}={untimed[0].value}: {untimed[0].summary}"
        return replace(failure or Result("ok", summary), sweep=tuple(points))

    def _only_waiting(self, event: Event) -> None:
        """A sweep has stages of its own, but a wait for the device must still show."""
        if isinstance(event, Stage) and event.waiting:
            self._on_event(event)
