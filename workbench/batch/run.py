"""Runs a batch, or the part of it that its results file still lacks."""

import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from workbench.batch.jobs import DEFAULT_TIMEOUT_S, BatchError, Job, Outcome, Pool, Say, Settings
from workbench.batch.ledger import Ledger
from workbench.batch.rows import Row, Summary, row_of, summarize
from workbench.core import documents
from workbench.core.record import Record
from workbench.core.result import Result


class Report(Record):
    summary: Summary  # of the candidates that have a result, from this run or an earlier one
    resumed: int  # results that were there already
    unfinished: int
    results_path: str
    summary_path: str


def run_batch(
    jobs: Sequence[Job],
    settings: Settings,
    out: Path,
    pool: Pool,
    *,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    again: Collection[str] = (),
    on_start: Callable[[list[Row]], None] = lambda resumed: None,
    on_row: Callable[[Row], None] = lambda row: None,
    say: Say = lambda text: None,
    cancel: threading.Event | None = None,
) -> Report:
    """A result in `out` stands, unless its files have changed or its status is in `again`. Raises `BatchError`."""
    digests = {job.id: job.digest for job in jobs}
    with Ledger(out, settings) as ledger:
        ledger.drop(lambda row: row.id in digests and (row.digest != digests[row.id] or row.status in again))
        resumed = [ledger.rows[job.id] for job in jobs if job.id in ledger.rows]
        on_start(resumed)

        def record(job: Job, outcome: Outcome) -> None:
            ledger.add(row := row_of(job, settings, outcome))
            on_row(row)

        waiting = [job for job in jobs if job.id not in ledger.rows]
        for job in waiting:
            if job.obstacle:
                record(job, Outcome(Result("not_checked", job.obstacle)))
        if waiting := [job for job in waiting if not job.obstacle]:
            requests = [job.request(settings, timeout_s) for job in waiting]
            with closing(pool(requests, say, cancel or threading.Event())) as outcomes:
                for index, outcome in outcomes:
                    record(waiting[index], outcome)
        rows = [ledger.rows[job.id] for job in jobs if job.id in ledger.rows]
        beside = out.with_name(f"{out.name.removesuffix('.jsonl')}.summary.json")
        report = Report(summarize(rows), len(resumed), len(jobs) - len(rows), str(out), str(beside))
        contents = {**msgspec.structs.asdict(report.summary), "unfinished": report.unfinished, "settings": settings}
        try:
            documents.write(beside, msgspec.json.format(msgspec.json.encode(contents)).decode() + "\n")
        except documents.DocumentError as error:
            raise BatchError(f"{error} The results are in {out}.") from None
    return report
