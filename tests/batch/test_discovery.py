"""Which candidates a folder or a manifest holds, and which problem each answers."""

import json
import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from workbench.batch.discovery import read_jobs
from workbench.batch.jobs import BatchError

ANSWER = "class ModelNew: pass\n"
PROBLEM = "class Model: pass\ndef get_inputs(): pass\n"


@pytest.fixture
def write(tmp_path):
    def write(name, text=ANSWER):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


def paired(jobs):
    return {job.id: job.obstacle or job.problem.name for job in jobs}


def test_kernelbench_names_find_their_problems_in_the_checkout(write, tmp_path):
    for name in ("level1/1_Matmul.py", "level1/19_ReLU.py", "level2/1_Conv.py"):
        write(f"checkout/KernelBench/{name}", PROBLEM)
    write("checkout/scripts/evaluate.py", "print('no candidate')")
    write("checkout/runs/first/level_1_problem_1_sample_0_kernel.py")
    write("checkout/runs/first/level_1_problem_19_sample_3_kernel.py", "Sorry, I cannot.")
    write("checkout/runs/first/level_1_problem_7_sample_0_kernel.py")
    write("checkout/runs/model_level2_0903/problem_1_kernel.py")

    found = paired(read_jobs(tmp_path / "checkout/runs"))
    assert found.pop("first/level_1_problem_7_sample_0_kernel.py").endswith("level1 has no problem 7.")
    assert found == {
        "first/level_1_problem_1_sample_0_kernel.py": "1_Matmul.py",
        "first/level_1_problem_19_sample_3_kernel.py": "19_ReLU.py",
        "model_level2_0903/problem_1_kernel.py": "1_Conv.py",
    }
    assert len(read_jobs(tmp_path / "checkout")) == 4

    away = write("elsewhere/level_1_problem_19_sample_0_kernel.py").parent
    with pytest.raises(BatchError, match="--problems"):
        read_jobs(away)
    assert list(paired(read_jobs(away, problems_folder=tmp_path / "checkout")).values()) == ["19_ReLU.py"]


def test_a_file_or_its_folder_may_be_named_after_its_problem(write, tmp_path):
    for name in ("cvae_loss_v2.py", "separable_conv1d/mine.py", "relu_fast.py", "relu_fast_2.py", "cvae_lossy.py"):
        write(f"mine/{name}")
    for name in ("relu", "relu_fast"):
        write(f"problems/{name}.py", PROBLEM)
    found = paired(read_jobs(tmp_path / "mine", problems_folder=tmp_path / "problems"))
    assert "--problem" in found.pop("cvae_lossy.py")
    assert list(found.values()) == ["cvae_loss.py", "relu_fast.py", "relu_fast.py", "separable_conv1d.py"]


def test_the_problem_and_imported_modules_are_not_candidates(write, tmp_path):
    problem = write("problem.py", PROBLEM)
    write("mine.py", f"import tiles\n{ANSWER}")
    write("tiles.py", "TILE = 16\n")
    write(".venv/other.py")
    (job,) = read_jobs(tmp_path, str(problem))
    assert (job.id, [file.name for file in job.local_files]) == ("mine.py", ["tiles.py"])


def test_a_folder_of_answers_may_lie_beside_the_levels(write, tmp_path):
    write("level1/19_ReLU.py", PROBLEM)
    write("answers/mine.py")
    assert list(paired(read_jobs(tmp_path, "cvae_loss"))) == ["answers/mine.py"]


def test_a_name_that_is_not_utf8_can_be_written_as_json(write, tmp_path):
    write(os.fsdecode(b"caf\xe9.py"))
    write(os.fsdecode(b"caf\xe8.py"))
    assert [job.id for job in read_jobs(tmp_path, "cvae_loss")] == ["caf\\xe8.py", "caf\\xe9.py"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_names_files_or_holds_code(write, encoding):
    write("set/my kernels/é.py")
    write("set/own.py", PROBLEM)
    write("set/KernelBench/level2/5_Gemm.py", PROBLEM)
    lines = [
        {"candidate": "my kernels/é.py", "problem": "own.py", "model": "ignored"},
        {"candidate": "my kernels/é.py", "size": "small", "set": {"N": 4, "SHAPE": [1, 2], "MODE": "'mean'"}},
        {"id": 7, "kernel_code": f"Here:\r\n```python\r\n{ANSWER}```", "level": 2, "problem_id": 5},
        {"candidate": "gone.py"},
    ]
    text = "\r\n\r\n".join(json.dumps(line, ensure_ascii=False) for line in lines)
    jobs = read_jobs(write("set/all.jsonl", text.encode(encoding)), "cvae_loss")
    assert list(paired(jobs[:3]).items()) == [
        ("my kernels/é.py", "own.py"),
        ("my kernels/é.py (2)", "cvae_loss.py"),
        ("7", "5_Gemm.py"),
    ]
    assert (jobs[1].size, jobs[1].overrides) == ("small", {"N": "4", "SHAPE": "[1, 2]", "MODE": "'mean'"})
    assert jobs[2].candidate.text.strip() == ANSWER.strip()
    assert "gone.py does not exist" in jobs[3].obstacle


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"candidate": "a.py",', "line 2"),
        ('["a.py"]', "line 2: Expected `object`"),
        pytest.param('{"log": ' + "[" * 100_000 + "]" * 100_000 + "}", "line 2: .*nested too deeply", id="deep"),
        ('{"candidate": "a.py", "id": "\\ud800"}', "line 2.*surrogates"),
        ('{"candidate": 3}', "line 2.*candidate"),
        ('{"path": "a.py"}', 'line 2: give either "candidate"'),
        ('{"candidate": "a.py", "id": "one"}', "line 2: the id 'one' is used twice"),
    ],
)
def test_a_bad_line_is_named(write, line, words):
    with pytest.raises(BatchError, match=words):
        read_jobs(write("all.jsonl", f'{{"id": "one", "kernel_code": "x"}}\n{line}\n'), "cvae_loss")


def test_an_ignored_key_may_hold_what_pythons_json_writes(write):
    line = json.dumps({"kernel_code": ANSWER, "speedup": float("nan"), "errors": [float("inf"), 10**30]})
    assert paired(read_jobs(write("all.jsonl", line), "cvae_loss")).popitem()[1] == "cvae_loss.py"


NAMES = st.sampled_from(["a.py", "a.py (2)", "", ".", "\0", "x" * 300, "cvae_loss"]) | st.text("ab .-é", max_size=5)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(st.lists(st.fixed_dictionaries({"candidate": NAMES}, optional={"problem": NAMES}), max_size=6))
def test_every_line_of_a_manifest_becomes_a_job_with_an_id_of_its_own(write, lines):
    write("a.py")
    lines = [{"candidate": "a.py"}, *lines]
    jobs = read_jobs(write("all.jsonl", "\n".join(map(json.dumps, lines))), "cvae_loss")
    assert len({job.id for job in jobs}) == len(lines)
    assert all(job.problem or job.obstacle for job in jobs)


def test_a_manifest_names_functions(tmp_path):
    (tmp_path / "ops.py").write_text("def get_inputs(): ...\n")
    lines = [json.dumps({"candidate": f"ops.py:{name}", "problem": "ops.py:slow"}) for name in ("fast", "faster")]
    (tmp_path / "runs.jsonl").write_text("\n".join(lines))
    first, second = read_jobs(tmp_path / "runs.jsonl")
    assert (first.id, first.candidate.entry, first.problem.entry) == ("ops.py:fast", "fast", "slow")
    assert first.digest != second.digest
