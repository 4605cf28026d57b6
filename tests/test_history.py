"""The history keeps every run, whole, whatever happens to its writers or its file."""

import csv
import io
import math
import sqlite3
import subprocess
import sys
from contextlib import closing
from html.parser import HTMLParser
from pathlib import Path

import pytest
from msgspec.structs import replace

from workbench import exports
from workbench.core.report import CheckReport, Trial
from workbench.core.request import CheckSettings, Request, Source
from workbench.core.result import Result, Timing
from workbench.engine import Engine
from workbench.history import SCHEMA_VERSION, History, HistoryError

NASTY = "=1+1 '); DROP TABLE runs; -- <script>é</script>"
REQUEST = Request("bench", Source(NASTY, f"# {NASTY}\n"), Source("problems/p.py", "N = 1\n"), (Source("a.cuh", "//"),))
WRITER = """
import itertools, sys
from pathlib import Path
from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.history import History
for count in itertools.islice(itertools.count(), int(sys.argv[2])):
    request = Request("check", Source("a.py", str(count) * 50_000))
    print(History(Path(sys.argv[1])).add(request, Result("ok", "")), flush=True)
"""


def timed(median_ms, status="ok", device_name="card"):
    timings = (Timing("candidate", median_ms, median_ms, median_ms), Timing("eager", 9.0, 9.0, 9.0))
    return Result(status, NASTY, "bench", timings=timings, size="full", device_name=device_name)


@pytest.fixture
def history(tmp_path):
    return History(tmp_path / "a folder" / "history.sqlite")


def writer(history, count):
    return subprocess.Popen([sys.executable, "-c", WRITER, history.path, str(count)], stdout=subprocess.PIPE)


def test_a_run_comes_back_whole(history):
    report = CheckReport("t", "tf32", None, "float64", "same", (Trial("plain", 0, False, math.inf),), 0, (), None)
    result = replace(timed(2.0, "incorrect"), check=report)
    number = history.add(REQUEST, result)
    run = History(history.path).run(number)
    assert (run.request, run.result) == (REQUEST, replace(result, run_id=number))
    assert (run.entry.problem, run.entry.median_ms, run.entry.eager_ms) == ("p", 2.0, 9.0)


def test_entries_are_newest_first_and_can_be_narrowed(history):
    numbers = [history.add(REQUEST, timed(1.0)) for _ in range(3)]
    other = history.add(replace(REQUEST, problem=Source("q.py", "")), timed(1.0))
    assert [entry.id for entry in history.entries()] == [other, *numbers[::-1]]
    assert [entry.id for entry in history.entries("p", after=numbers[0], limit=1)] == [numbers[2]]
    with pytest.raises(HistoryError, match="no run 99"):
        history.run(99)


def test_a_time_is_compared_only_with_a_correct_run_under_the_same_conditions(history):
    comparable = history.add(REQUEST, timed(3.0))
    history.add(REQUEST, timed(0.1, "incorrect"))
    history.add(REQUEST, timed(0.2, device_name="another card"))
    history.add(replace(REQUEST, overrides={"N": "2"}), timed(0.3))
    both_passes = history.add(training := replace(REQUEST, backward=True), timed(7.0))
    number, timing = history.last_timing(REQUEST, timed(1.0))
    assert (number, timing.median_ms) == (comparable, 3.0)
    assert history.last_timing(training, timed(1.0))[0] == both_passes


def test_several_processes_create_and_write_it_at_once(history):
    writers = [writer(history, 15) for _ in range(3)]
    numbers = [int(line) for process in writers for line in process.communicate()[0].split()]
    assert sorted(numbers) == sorted(entry.id for entry in history.entries()) == list(range(1, 46))


def test_a_kill_in_mid_write_loses_no_earlier_run(history):
    for _ in range(3):
        with writer(history, 10**6) as process:
            acknowledged = [int(process.stdout.readline()) for _ in range(5)]
            process.kill()
        stored = [entry.id for entry in history.entries()]
        assert set(acknowledged) <= set(stored)
        assert all(history.run(number).request.candidate.text for number in stored)


def newer(path):
    History(path).add(REQUEST, timed(1.0))
    with closing(sqlite3.connect(path)) as database:
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")


def cut_short(path):
    History(path).add(REQUEST, timed(1.0))
    path.write_bytes(path.read_bytes()[:5000])


def foreign(path):
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE notes (text)")


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (newer, "newer"),
        (cut_short, "damaged"),
        (lambda path: path.write_text("notes" * 99), "damaged"),
        (foreign, "another"),
    ],
)
def test_an_unusable_file_is_kept_and_reported_and_the_run_goes_on(tmp_path, spoil, words):
    spoil(path := tmp_path / "history.sqlite")
    before = path.read_bytes()
    with pytest.raises(HistoryError, match=words):
        History(path).entries()
    with Engine(History(path)) as engine:
        result = engine.run(Request("compile", Source("a.py", "(")))
    assert (result.status, result.run_id) == ("compile_error", None)
    assert words in result.findings[0].message
    assert path.read_bytes() == before


def test_version_1_of_the_schema_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old.sqlite")) as database:
        database.executescript((Path(__file__).parent / "history_v1.sql").read_text())
    history = History(tmp_path / "old.sqlite")
    run = history.run(1)
    assert (run.entry.problem, run.result.status, run.result.timings[1].name) == ("double", "ok", "eager")
    assert "class ModelNew" in run.request.candidate.text
    assert run.result.check.outputs[0].shape == (2,)
    assert history.add(REQUEST, timed(1.0)) == 2


def test_users_text_stays_text_in_csv_and_html(history):
    run = history.run(history.add(REQUEST, timed(1.0)))
    (row,) = csv.DictReader(io.StringIO(exports.to_csv([run.entry])))
    assert (row["candidate"], row["median_ms"]) == (f"'{NASTY}", "1.0")

    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(exports.to_html(run))
    assert not {"script", "link", "src", "href"} & set(tags)
    assert "svg" in tags
    assert f"# {NASTY}" in texts


ILL_TYPED = [
    ("overrides", {"N": 4}),
    ("action", "chekc"),
    ("device", 0),
    ("check", CheckSettings(precision="fp16")),
    ("sanitizer_tools", "memcheck"),
]


@pytest.mark.parametrize(("field", "value"), [*ILL_TYPED, ("candidate", Path("a.py")), ("timeout_s", None)])
def test_an_ill_typed_request_is_refused_by_its_fields_name_and_not_stored(history, field, value):
    request = replace(REQUEST, **{field: value})
    with Engine(history) as engine:
        result = engine.run(request)
    assert (result.status, result.run_id) == ("not_checked", None)
    assert f"`{field}`" in result.summary
    with pytest.raises(HistoryError, match=field):
        history.add(request, result)
    assert history.entries() == []


def test_a_list_still_serves_for_a_tuple(history):
    number = history.add(replace(REQUEST, vary=["N"], timeout_s=5), timed(1.0))
    assert history.run(number).request == replace(REQUEST, vary=("N",), timeout_s=5.0)


@pytest.mark.parametrize(("field", "value"), ILL_TYPED)
def test_an_ill_typed_request_that_was_stored_opens_and_exports(history, monkeypatch, field, value):
    request = replace(REQUEST, **{field: value})
    with monkeypatch.context() as patch:
        patch.setattr("workbench.history.validated", lambda request: request)
        number = history.add(request, Result("crashed", "The process ended.", request.action))
    run = history.run(number)
    assert (run.request.candidate, run.result.status) == (REQUEST.candidate, "crashed")
    (note,) = run.result.findings
    assert f"`{field}`" in note.message and f"`{field}`" in exports.to_html(run)
    assert "crashed" in exports.to_csv(history.entries()) and "crashed" in exports.to_json(history.entries())


def test_numbers_beyond_sqlites_are_numbers_like_any_other(history):
    for number in (10**20, -(10**20)):
        with pytest.raises(HistoryError, match=f"no run {number}"):
            history.run(number)
    assert history.entries(after=10**20, limit=10**20) == []
