"""One result for several workloads: its verdict, its summary, and the geometric mean of their times."""

import statistics
from collections.abc import Sequence

from msgspec.structs import replace

from workbench import sampling
from workbench.core.actions import JOB_KINDS, Action
from workbench.core.durations import duration
from workbench.core.published import FormatVerdict
from workbench.core.result import FAILURES, Finding, PassTimings, Result, Status, Timing, WorkloadRow, fallbacks

NAMES_SHOWN = 4


def filled(row: WorkloadRow, result: Result) -> WorkloadRow:
    """The row with the result of the job that ran it."""
    as_run = next((each for each in result.workloads if each.name == row.name), row)
    own = replace(result, workloads=(), workload=row.name)
    return replace(as_run, status=result.status, summary=result.summary, timed=row.timed, result=own)


def of_one(action: Action, result: Result) -> Result:
    """The result of a job that took one size, saying which workload that was."""
    row = next((each for each in result.workloads if each.name == result.workload), None)
    if row is None or row.result:
        return result
    result = replace(result, action=action)
    if not result.kind.runs_candidate:  # it judged no workload
        return replace(result, workloads=())
    row, others = filled(row, result), len(result.workloads) - 1
    summary = f"At workload {row.label}: {result.summary}"
    if others:
        summary += f" {result.kind.title} takes one workload, so {_others(others)} not run."
    verdict = None if others and row.format_verdict and row.format_verdict.passed else _format_verdict([row])
    return replace(result, summary=summary, format_verdict=verdict, workloads=(_in_brief(row),))


def shown(rows: Sequence[WorkloadRow]) -> WorkloadRow:
    """The row whose details a result gives: the first that failed, or was not checked, or else the first."""
    run = [row for row in rows if row.result] or rows[:1]
    return min(run, key=lambda row: (row.status not in FAILURES, row.status == "cancelled", row.status == "ok"))


def total(action: Action, rows: Sequence[WorkloadRow], finished: bool = True, are_chosen: bool = False) -> Result:
    """It passes only if every row does. Its times are geometric means, and are left out unless it passes.

    With `are_chosen`, the rows were asked for by name, and the problem may have others.
    """
    first = shown(rows)
    status = _status(rows, first)
    result = replace(first.result or Result(status, ""), status=status, action=action)
    if len(rows) == 1:
        summary = " ".join([f"At workload {first.label}: {first.summary}", *_left_out(rows)])
        return replace(result, summary=summary, format_verdict=_format_verdict(rows), workloads=(_in_brief(first),))
    results = [row.result for row in rows if row.result]
    timed = [row.result for row in rows if row.result and row.timed] if status == "ok" else []
    timings = geometric_means([each.timings for each in timed])
    return replace(
        result,
        summary=_summary(action, rows, timings, finished, are_chosen),
        diagnostics=tuple(dict.fromkeys(d for each in (result, *results) for d in each.diagnostics)),
        findings=_findings(rows),
        builds=tuple(b for each in results for b in each.builds if each is results[0] or b.kind != "cached"),
        timings=timings,
        graph_timings=geometric_means([each.graph_timings for each in timed]),
        passes=_mean_passes([each.passes for each in timed]),
        roofline=None,
        size="workloads",
        reduced={},
        allclose_passed=_allclose(rows),
        format_verdict=_format_verdict(rows),
        workloads=tuple(map(_in_brief, rows)),
    )


def geometric_means(rows: Sequence[Sequence[Timing]]) -> tuple[Timing, ...]:
    """Of each model that was timed in every row. The ratio of two such means is the mean of their speed-ups."""
    if not rows or not all(rows):
        return ()
    by_name = [{timing.name: timing for timing in row} for row in rows]
    means = []
    for name in (timing.name for timing in rows[0] if all(timing.name in row for row in by_name)):
        times = [(row[name].median_ms, row[name].low_ms, row[name].high_ms) for row in by_name]
        median, low, high = map(_geometric_mean, zip(*times, strict=True))
        means.append(Timing(name, median, low, high))
    return sampling.with_speedups(*means)


def _mean_passes(rows: Sequence[PassTimings | None]) -> PassTimings | None:
    timed = [row for row in rows if row]
    if not timed or len(timed) < len(rows):
        return None
    return PassTimings(
        geometric_means([row.forward for row in timed]), geometric_means([row.backward for row in timed])
    )


def _geometric_mean(times_ms: Sequence[float]) -> float:
    return statistics.geometric_mean(max(each, sampling.RESOLUTION_MS) for each in times_ms)


def _status(rows: Sequence[WorkloadRow], first: WorkloadRow) -> Status:
    if any(row.status == "cancelled" for row in rows):
        return "cancelled"
    if first.status in FAILURES:
        return first.status
    return "ok" if all(row.status == "ok" for row in rows) else "not_checked"


def _summary(
    action: Action, rows: Sequence[WorkloadRow], timings: Sequence[Timing], finished: bool, are_chosen: bool
) -> str:
    first, count = shown(rows), len(rows)
    failed = [row for row in rows if row.status in FAILURES]
    passed = [row for row in rows if row.status == "ok"]
    unchecked = [row for row in rows if row.result and row.status == "not_checked"]
    not_run = count - len(failed) - len(passed) - len(unchecked)
    sentences = ["Cancelled."] if any(row.status == "cancelled" for row in rows) else []
    every = "both" if count == 2 else f"all {count}"
    if len(failed) == count:
        sentences.append(f"Fails at {every}{' chosen' * are_chosen} workloads.")
    elif failed:
        which = f" ({_names(failed)})" if len(failed) > 1 else ""  # the next sentence names the first
        sentences.append(f"Fails at {len(failed)} of {count} workloads{which}.")
    elif len(passed) == count:
        with_gradients = all(row.result and row.result.check and row.result.check.gradients for row in rows)
        sentences.append(f"Correct at {every}{' chosen' * are_chosen} workloads{', with gradients' * with_gradients}.")
    elif passed:
        sentences.append(f"Correct at {len(passed)} of {count} workloads{'' if finished else ' so far'}.")
    if failed or unchecked:
        sentences.append(f"At {first.label}: {first.summary}")
    if unchecked and unchecked != [first]:
        sentences.append(f"{len(unchecked)} could not be checked ({_names(unchecked)}).")
    if not_run and finished:
        sentences.append(f"{not_run} of {count} {'was' if not_run == 1 else 'were'} not run.")
    sentences += _left_out(rows)
    if changed := dict.fromkeys(f"{name}={text}" for row in rows for name, text in row.overridden.items()):
        sentences.append(f"Run with {', '.join(changed)}.")
    if smaller := [row for row in passed if row.reduced]:
        sentences.append(f"{len(smaller)} passed only at a reduced size ({_names(smaller)}).")
    if bypassed := fallbacks(rows):
        sentences.append(f"No kernel of the candidate's own ran at {_names(bypassed)}.")
    if timings:
        sentences.append(_mean_sentence(rows, timings))
    if JOB_KINDS[action].workloads == "first failing" and first.status == "ok" and finished:
        sentences.append(f"The details are of {first.name}.")
    return " ".join(sentences) or f"Running {count} workloads."


def _left_out(rows: Sequence[WorkloadRow]) -> list[str]:
    """What is said of a published problem's workloads that cannot be run, and so have no row."""
    findings = (finding for row in rows if row.result for finding in row.result.findings)
    return list({finding.message for finding in findings if finding.code == "workloads_left_out"})


def _mean_sentence(rows: Sequence[WorkloadRow], timings: Sequence[Timing]) -> str:
    candidate, *baselines = timings
    timed = [row for row in rows if row.timed and row.result]
    what = "Geometric mean" if len(timed) == len(rows) else f"Geometric mean of the {len(timed)} that are timed"
    if len(timed) == 1:
        what = f"Only {timed[0].name} is timed"
    compared = ", ".join(sampling.against(candidate, baseline) for baseline in baselines)
    sentence = f"{what}: {duration(candidate.median_ms)}, {compared}."
    everywhere = {timing.name for timing in timings}
    somewhere = dict.fromkeys(timing.name for row in timed if row.result for timing in row.result.timings)
    if partial := [name for name in somewhere if name not in everywhere]:
        sentence += f" There is none for {', '.join(partial)}, which was not timed at every workload."
    return sentence


def _findings(rows: Sequence[WorkloadRow]) -> tuple[Finding, ...]:
    """Each once, with the workloads that it holds for unless that is all of them."""
    run = [row for row in rows if row.result]
    holders: dict[Finding, list[WorkloadRow]] = {}
    for row in run:
        for finding in dict.fromkeys(row.result.findings if row.result else ()):
            holders.setdefault(finding, []).append(row)
    return tuple(
        finding if len(where) == len(run) else replace(finding, message=f"At {_names(where)}: {finding.message}")
        for finding, where in holders.items()
    )


def _allclose(rows: Sequence[WorkloadRow]) -> bool | None:
    verdicts = {row.result.allclose_passed if row.result else None for row in rows}
    return False if False in verdicts else None if None in verdicts else True


def _format_verdict(rows: Sequence[WorkloadRow]) -> FormatVerdict | None:
    """The first failure. It passes only if it was asked at every workload, and at that workload's own size."""
    verdicts = [row.format_verdict for row in rows]
    for row, verdict in zip(rows, verdicts, strict=True):
        if verdict and not verdict.passed:
            return replace(verdict, message=f"At {row.label}: {verdict.message}") if len(rows) > 1 else verdict
    return verdicts[0] if all(verdicts) and not _left_out(rows) else None


def _in_brief(row: WorkloadRow) -> WorkloadRow:
    """Without what is bulky: dozens of rows' samples would make every stored run megabytes long."""
    if (result := row.result) is None:
        return row
    timings, graph_timings = map(sampling.without_samples, (result.timings, result.graph_timings))
    if passes := result.passes:
        forward, backward = map(sampling.without_samples, (passes.forward, passes.backward))
        result = replace(result, passes=PassTimings(forward, backward))
    brief = replace(result, timings=timings, graph_timings=graph_timings, timelines=(), listings=(), counters=None)
    return replace(row, result=replace(brief, profile=None, shapes=(), sweep=(), variants=()))


def _names(rows: Sequence[WorkloadRow]) -> str:
    more = len(rows) - NAMES_SHOWN
    return ", ".join(row.name for row in rows[:NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _others(count: int) -> str:
    return "the other was" if count == 1 else f"the other {count} were"
