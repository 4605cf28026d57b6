"""Several workloads as one result, and as the history, the exports, a batch and an agent get it. No worker runs."""

import csv
import io
import json

import pytest
from msgspec.structs import replace

from workbench import exports, sampling
from workbench.batch.jobs import Job, Judgement, Settings
from workbench.batch.rows import row_of
from workbench.cli import display
from workbench.client import workload_totals
from workbench.client.workload_runs import run_workloads
from workbench.core.published import FormatVerdict
from workbench.core.request import Request, Source
from workbench.core.result import Finding, Result, Timing, WorkloadRow
from workbench.history import History
from workbench.mcp_server import replies

REQUEST = Request("bench", Source("mine.py", "pass"), Source("ops.py", "pass"))


def timed(**medians_ms):
    timings = (Timing(name, ms, ms, ms) for name, ms in medians_ms.items())
    return Result("ok", "Correct.", timings=sampling.with_speedups(*timings), device_name="H100")


def total(*results, names="abcdefgh", first_size=1):
    """What the client makes of a worker that gives these results, one for each workload."""
    rows = tuple(WorkloadRow(names[i], values={"N": str(first_size + i)}) for i in range(len(results)))
    answers = iter([Result("not_checked", "Listed.", workloads=rows), *results])
    return run_workloads(REQUEST, lambda request, on_event: next(answers, results[0]), lambda event: None)


PASSES = timed(candidate=1, eager=2), timed(candidate=4, eager=32)


def test_the_mean_is_only_of_a_baseline_that_every_workload_has():
    result = total(timed(candidate=1, eager=2, compile=1), PASSES[1])
    assert [(t.name, t.median_ms) for t in result.timings] == [("candidate", 2), ("eager", pytest.approx(8))]
    assert result.timings[1].speedup.ratio == pytest.approx(4) and "There is none for compile" in result.summary


@pytest.mark.parametrize(
    ("second", "statuses"),
    [
        (replace(PASSES[1], status="incorrect"), ["ok", "incorrect", "ok"]),
        (Result("not_checked", "Out of memory."), ["ok", "not_checked", "ok"]),
        (Result("runtime_error", "Illegal address."), ["ok", "runtime_error", "ok"]),
        (Result("timeout", "Stopped."), ["ok", "timeout", "not_checked"]),
        (Result("cancelled", "Cancelled."), ["ok", "cancelled", "not_checked"]),
    ],
)
def test_any_row_that_does_not_pass_takes_the_pass_and_the_mean_away(second, statuses):
    result = total(PASSES[0], second, PASSES[0])
    assert [row.status for row in result.workloads] == statuses
    assert (result.status, result.timings) == (second.status, ())


def test_a_failure_outranks_an_earlier_row_that_was_not_checked():
    wrong = Result("incorrect", "Wrong.", findings=(Finding("input_mutated", "It changed x.", "error"),))
    result = total(Result("not_checked", "Out of memory."), wrong)
    assert (result.status, result.workload, result.findings[0].message) == ("incorrect", "b", "At b: It changed x.")
    assert "1 could not be checked (a)" in result.summary


def test_a_format_passes_a_run_only_if_it_saw_every_workload_at_its_own_size():
    passes = Result("ok", "Correct.", format_verdict=FormatVerdict("SOL-ExecBench", True, "allclose"))
    assert total(passes).format_verdict.passed and total(passes, passes).format_verdict.passed
    reduced = total(replace(passes, workloads=(WorkloadRow("a", reduced={"N": "8"}),)))
    assert reduced.format_verdict is None and reduced.workloads[0].format_verdict is None
    partial = replace(passes, findings=(Finding("workloads_left_out", "2 more were not checked."),))
    for result in (total(partial), total(partial, partial)):
        assert result.format_verdict is None and result.summary.endswith(". 2 more were not checked.")


def test_the_history_compares_runs_of_the_same_values_and_function(tmp_path):
    history = History(tmp_path / "runs.sqlite")
    first, second = (replace(REQUEST, candidate=Source("mine.py", "pass", entry)) for entry in ("first", "second"))
    number = history.add(first, total(*PASSES))
    assert history.run(number).result.workloads == total(*PASSES).workloads
    assert history.last_timing(first, total(*PASSES, names="xy"))[0] == number
    assert history.last_timing(first, total(*PASSES, first_size=2)) is None
    assert history.last_timing(first, total(PASSES[0])) is None
    assert history.last_timing(second, total(*PASSES)) is None


def test_every_front_end_shows_the_rows_as_text(tmp_path, capsys):
    result, history = total(*PASSES, names=["=1+1", "<b>[red]"]), History(tmp_path / "runs.sqlite")
    history.add(REQUEST, PASSES[0])
    run = history.run(history.add(REQUEST, result))
    entries = history.entries()
    workloads = history.workloads(entries)

    lines = list(csv.DictReader(io.StringIO(exports.to_csv(entries, workloads))))
    assert [(line["id"], line["workload"], float(line["median_ms"])) for line in lines] == [
        ("2", "", 2),
        ("2", "'=1+1", 1),
        ("2", "<b>[red]", 4),
        ("1", "", 1),
    ]
    assert json.loads(exports.to_json(entries, workloads))[0]["workloads"][1]["eager_ms"] == 32
    assert "<td>&lt;b&gt;[red]</td><td>N=2</td><td>ok</td><td>4</td><td>8</td>" in exports.to_html(run)
    display.print_result(result, REQUEST)
    assert "<b>[red] N=2 ok 4.00 ms 8.00× geometric mean 2.00 ms 4.00×" in " ".join(capsys.readouterr().out.split())
    row = row_of(Job("one", REQUEST.candidate), Settings(), Judgement(result))
    assert row.speedup == pytest.approx(4) and [each.speedup for each in row.workloads] == [2, 8]


@pytest.mark.parametrize("both_are_timed", [False, True])
def test_the_times_of_a_single_workload_are_nowhere_called_a_mean(both_are_timed, tmp_path, capsys):
    rows = WorkloadRow("a"), WorkloadRow("b", timed=both_are_timed)
    result = workload_totals.total("bench", list(map(workload_totals.filled, rows, PASSES)))
    history = History(tmp_path / "history.db")
    display.print_result(result, REQUEST)
    page = exports.to_html(history.run(history.add(REQUEST, result)))
    texts = capsys.readouterr().out, page, replies.reply(result, REQUEST)[0]
    assert ["geometric mean" in text.lower() for text in texts] == [both_are_timed] * 3


def test_an_agent_gets_a_short_reply_that_keeps_the_failures():
    result = total(*[PASSES[0]] * 99, Result("incorrect", "Wrong."), names=[f"w{i}" for i in range(100)])
    text, data = replies.reply(result, REQUEST)
    assert "workload w99 (N=100): incorrect. Wrong." in text and "76 more workloads" in text
    assert len(json.dumps(data)) < 4000
