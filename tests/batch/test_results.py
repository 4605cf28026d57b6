"""The results file, and the summary's arithmetic."""

from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.batch.conftest import PROBLEM, answer
from workbench.batch.discovery import read_jobs
from workbench.batch.jobs import BatchError, Job, Judgement, Settings
from workbench.batch.results_file import ResultsFile
from workbench.batch.rows import row_of, summarize
from workbench.batch.run import run_batch
from workbench.core.request import CheckSettings, Source
from workbench.core.result import Result

SETTINGS = Settings()


def job(name, text="pass"):
    return Job(name, Source(name, text), Source("problem.py", "pass"))


def row(name, **fields):
    return replace(row_of(job(name), SETTINGS, Judgement(Result("ok", "Correct: é."), True)), **fields)


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "results.jsonl"
    with ResultsFile(path, SETTINGS) as results:
        results.add(row("a"))
        results.add(row("b", status="timeout"))
    return path


def test_a_file_that_is_cut_anywhere_keeps_its_whole_rows_and_takes_more(path):
    whole = path.read_bytes()
    first = whole.index(b"\n")
    for length in [*range(12), *range(12, len(whole), 37), whole.index("é".encode()) + 1, first, first + 1]:
        path.write_bytes(whole[:length])
        with ResultsFile(path, SETTINGS) as results:
            results.add(row("c"))
        with ResultsFile(path, SETTINGS) as results:
            assert list(results.rows) == ["a"] * (length >= first) + ["b"] * (length >= len(whole) - 1) + ["c"]


@pytest.mark.parametrize(
    ("change", "settings", "words"),
    [
        (lambda data: data, Settings(check=CheckSettings("fp32")), "precision was auto, not fp32"),
        (lambda data: data.replace(b'"format":1', b'"format":2'), SETTINGS, "newer"),
        (lambda data: data[:40] + b"\n" + data, SETTINGS, "Line 1 .* not a batch's result"),
        (lambda data: b'{"id":"x","candidate":"a.py"}', SETTINGS, "not a batch's result"),
        (lambda data: b"my notes", SETTINGS, "not a batch's result"),
    ],
)
def test_a_file_that_is_not_this_batchs_is_left_alone(path, change, settings, words):
    path.write_bytes(before := change(path.read_bytes()))
    with pytest.raises(BatchError, match=words):
        ResultsFile(path, settings)
    assert path.read_bytes() == before


def test_only_changed_candidates_and_those_asked_for_are_judged_again(path):
    asked = []

    def pool(requests, on_event, cancel):
        for index, request in enumerate(requests):
            asked.append(request.candidate.name)
            yield index, Judgement(Result("incorrect", "Wrong."))

    def run(*jobs, **options):
        asked.clear()
        return run_batch(jobs, SETTINGS, path, pool, **options), list(asked)

    assert run(job("a"), job("b"), job("c"))[1] == ["c"]
    assert run(job("a"), job("b"), again=["timeout"])[1] == ["b"]
    report, judged = run(job("a", "edited"), job("b"))
    assert (judged, report.resumed, report.summary.candidates) == (["a"], 1, 2)
    with ResultsFile(path, SETTINGS) as results:
        assert list(results.rows) == ["c", "b", "a"]
    assert len(path.read_text().splitlines()) == 3


def wrong(requests, on_event, cancel):
    yield from ((index, Judgement(Result("incorrect", "Wrong."))) for index in range(len(requests)))


def test_a_folder_of_the_same_name_does_not_replace_anothers_results(tmp_path):
    out = tmp_path / "answers.results.jsonl"
    for name in ("first", "second"):
        (tmp_path / name / "answers").mkdir(parents=True)
        (tmp_path / name / "answers/a.py").write_text(f"# {name}")

    def run(name):
        return run_batch(read_jobs(tmp_path / name / "answers", "cvae_loss"), SETTINGS, out, wrong)

    run("first")
    before = out.read_bytes()
    with pytest.raises(BatchError, match=r"holds the results of .*first"):
        run("second")
    assert out.read_bytes() == before

    (tmp_path / "first").rename(tmp_path / "moved")
    assert run("moved").resumed == 1
    (tmp_path / "moved/answers/a.py").write_text("# edited")
    assert run("moved").resumed == 0


@pytest.mark.parametrize(
    ("settings", "words"), [(Settings(size="smal"), "no size smal"), (Settings(overrides={"n": "3"}), "no constant n")]
)
def test_a_mistyped_size_does_not_bind_the_results_file_to_it(tmp_path, settings, words):
    jobs = [job("a"), replace(job("b"), problem=Source("sized.py", "N = 8"))]
    with pytest.raises(BatchError, match=words):
        run_batch(jobs, settings, tmp_path / "out.jsonl", wrong)
    assert not run_batch(jobs, Settings(size="small", overrides={"N": "3"}), tmp_path / "out.jsonl", wrong).unfinished


def test_fast_p_counts_only_correct_candidates_whose_kernel_ran():
    summary = summarize(
        [
            row("fast", kernel_ran=True, speedup=4.0),
            row("level", kernel_ran=True, speedup=1.0),
            row("torch alone", kernel_ran=False, speedup=9.0),
            row("wrong", status="incorrect", correct=False, kernelbench_correct=True, kernel_ran=True, speedup=9.0),
        ]
    )
    assert summary.fast_p == {"0": 0.5, "0.5": 0.5, "1": 0.25, "1.5": 0.25, "2": 0.25}
    assert summary.geometric_mean_speedup == pytest.approx(2)
    assert (summary.correct, summary.correct_without_kernel, summary.only_kernelbench_correct) == (3, 1, 1)


def test_results_of_format_1_resume_whole(tmp_path):
    stored = Path(__file__).with_name("results_v1.jsonl").read_bytes()
    (path := tmp_path / "results.jsonl").write_bytes(stored)
    problem = Source("double.py", PROBLEM)
    jobs = [Job("right", Source("candidate.py", answer()), problem), Job("empty", Source("candidate.py", ""), problem)]
    report = run_batch(jobs, Settings("cpu"), path, pool=None)
    assert (report.resumed, report.summary.statuses) == (2, {"ok": 1, "compile_error": 1})
    assert path.read_bytes() == stored
