"""One line of a batch's results, and the summary of them all."""

import statistics
from collections import Counter
from collections.abc import Sequence

from workbench.batch.jobs import Job, Judgement, Settings
from workbench.core.published import FormatVerdict
from workbench.core.record import Record
from workbench.core.result import Build, Diagnostic, Finding, Status
from workbench.core.sent import SentFile

FORMAT = 1
SPEEDUPS = (0.0, 0.5, 1.0, 1.5, 2.0)
MOST_DIAGNOSTICS = 10


class WorkloadOutcome(Record):
    name: str
    status: Status
    reduced: dict[str, str]  # the constants that were lowered for it to run on the device
    candidate_ms: float | None
    speedup: float | None
    format_verdict: FormatVerdict | None = None


class Row(Record):
    """With several workloads, the times and the speed-up are geometric means."""

    id: str
    problem: str
    status: Status
    summary: str
    compiled: bool
    correct: bool
    kernelbench_correct: bool  # by one trial of allclose, which is not KernelBench's own verdict
    kernel_ran: bool | None  # None if the candidate gave no answer
    candidate_ms: float | None
    eager_ms: float | None
    speedup: float | None
    diagnostics: tuple[Diagnostic, ...]
    findings: tuple[Finding, ...]
    builds: tuple[Build, ...]
    place: str
    device_name: str
    size: str
    elapsed_s: float
    attempts: int
    digest: str
    settings: Settings
    source: str = ""
    format: int = FORMAT
    format_verdict: FormatVerdict | None = None  # for a problem in someone else's format
    sent: tuple[SentFile, ...] = ()
    workloads: tuple[WorkloadOutcome, ...] = ()


class Summary(Record):
    """Every rate is a share of all the candidates."""

    candidates: int
    statuses: dict[str, int]
    compiled: int
    correct: int
    kernelbench_correct: int
    only_kernelbench_correct: int  # passed by allclose and failed by the check
    only_correct: int
    correct_without_kernel: int
    compile_rate: float
    correct_rate: float
    kernelbench_correct_rate: float
    fast_p: dict[str, float]  # by p: correct, ran a kernel of its own, and over p times as fast as eager
    geometric_mean_speedup: float | None
    format_correct: int | None = None  # passed by their format's own check; None if no row has such a verdict


def row_of(job: Job, settings: Settings, judgement: Judgement) -> Row:
    result = judgement.result
    correct = result.status == "ok"
    times = {timing.name: timing for timing in result.timings if correct}
    own, eager = times.get("candidate"), times.get("eager")
    errors_first = sorted(result.diagnostics, key=lambda diagnostic: diagnostic.severity != "error")
    return Row(
        id=job.id,
        problem=job.problem.with_entry(job.problem.name.removesuffix(".py")) if job.problem else "",
        status=result.status,
        summary=result.summary,
        compiled=judgement.compiled,
        correct=correct,
        kernelbench_correct=bool(result.allclose_passed),
        kernel_ran=result.kernel_ran,
        candidate_ms=own.median_ms if own else None,
        eager_ms=eager.median_ms if eager else None,
        speedup=eager.speedup.ratio if eager and eager.speedup else None,
        diagnostics=tuple(errors_first[:MOST_DIAGNOSTICS]),
        findings=result.findings,
        builds=result.builds,
        place=judgement.place,
        device_name=result.device_name,
        size=result.size,
        sent=result.sent,
        elapsed_s=round(result.elapsed_s, 3),
        attempts=judgement.attempts,
        digest=job.digest,
        settings=settings,
        source=job.source,
        format_verdict=result.format_verdict,
        workloads=tuple(
            WorkloadOutcome(w.name, w.status, w.reduced, w.median_ms, w.speedup, w.format_verdict)
            for w in result.workloads
        ),
    )


def summarize(rows: Sequence[Row]) -> Summary:
    compiled = sum(row.compiled for row in rows)
    correct = sum(row.correct for row in rows)
    theirs = sum(row.kernelbench_correct for row in rows)
    speedups = [row.speedup for row in rows if row.correct and row.kernel_ran and row.speedup]
    verdicts = [row.format_verdict for row in rows if row.format_verdict]
    total = max(1, len(rows))
    timed = any(row.settings.timing for row in rows)
    return Summary(
        candidates=len(rows),
        statuses=dict(Counter(row.status for row in rows).most_common()),
        compiled=compiled,
        correct=correct,
        kernelbench_correct=theirs,
        only_kernelbench_correct=sum(row.kernelbench_correct and not row.correct for row in rows),
        only_correct=sum(row.correct and not row.kernelbench_correct for row in rows),
        correct_without_kernel=sum(row.correct and not row.kernel_ran for row in rows),
        compile_rate=compiled / total,
        correct_rate=correct / total,
        kernelbench_correct_rate=theirs / total,
        fast_p={f"{p:g}": sum(speedup > p for speedup in speedups) / total for p in SPEEDUPS if timed},
        geometric_mean_speedup=statistics.geometric_mean(speedups) if speedups else None,
        format_correct=sum(verdict.passed for verdict in verdicts) if verdicts else None,
    )
