"""Runs a batch, or the part of it that its results file still lacks."""

import os
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from pathlib import Path

import msgspec

from workbench import catalog
from workbench.batch.jobs import DEFAULT_TIMEOUT_S, BatchError, Job, Judgement, Pool, Settings
from workbench.batch.results_file import ELSEWHERE, ResultsFile
from workbench.batch.rows import Row, Summary, row_of, summarize
from workbench.core.events import OnEvent
from workbench.core.record import Record
from workbench.core.result import Result
from workbench.diagnostics.python_errors import syntax_error
from workbench.source import constants, documents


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
    on_event: OnEvent = lambda event: None,
    cancel: threading.Event | None = None,
) -> Report:
    """A result in `out` stands, unless its files have changed or its status is in `again`. Raises `BatchError`."""
    _check_sizes(jobs, settings)
    digests = {job.id: job.digest for job in jobs}
    with ResultsFile(out, settings) as results:
        _check_same_source(jobs, results)
        results.drop(lambda row: row.id in digests and (row.digest != digests[row.id] or row.status in again))
        resumed = [results.rows[job.id] for job in jobs if job.id in results.rows]
        on_start(resumed)

        def record(job: Job, judgement: Judgement) -> None:
            results.add(row := row_of(job, settings, judgement))
            on_row(row)

        waiting = [job for job in jobs if job.id not in results.rows]
        for job in waiting:
            if job.obstacle:
                record(job, Judgement(Result("not_checked", job.obstacle)))
        if waiting := [job for job in waiting if not job.obstacle]:
            requests = [job.request(settings, timeout_s) for job in waiting]
            with closing(pool(requests, on_event, cancel or threading.Event())) as judgements:
                for index, judgement in judgements:
                    record(waiting[index], judgement)
        rows = [results.rows[job.id] for job in jobs if job.id in results.rows]
        beside = out.with_name(f"{out.name.removesuffix('.jsonl')}.summary.json")
        report = Report(summarize(rows), len(resumed), len(jobs) - len(rows), str(out), str(beside))
        contents = {**msgspec.structs.asdict(report.summary), "unfinished": report.unfinished, "settings": settings}
        try:
            documents.write(beside, msgspec.json.format(msgspec.json.encode(contents)).decode() + "\n")
        except documents.DocumentError as error:
            raise BatchError(f"{error} The results are in {out}.") from None
    return report


def _check_sizes(jobs: Sequence[Job], settings: Settings) -> None:
    """Refuse a mistyped size or constant before any result is written, since a results file keeps its settings."""
    sources = {job.problem for job in jobs if job.problem}
    problems = [source.text for source in sources if not syntax_error(source)]
    if not problems:
        return
    offered = {"auto", "full", *(size for text in problems for size in catalog.presets(text))}
    if settings.size not in offered:
        raise BatchError(f"There is no size {settings.size}. Use one of {', '.join(sorted(offered))}.")
    for name in settings.overrides:
        if not any(constants.has_constant(text, name) for text in problems):
            raise BatchError(f"The problems have no constant {name}. Check the name after --set.")


def _check_same_source(jobs: Sequence[Job], results: ResultsFile) -> None:
    """Two folders of the same name share a default results file. Do not let one replace the other's results."""
    for job in jobs:
        row = results.rows.get(job.id)
        if row and row.source != job.source and row.digest != job.digest and os.path.exists(row.source):
            raise BatchError(f"{results.path} holds the results of {row.source}. {ELSEWHERE}")
