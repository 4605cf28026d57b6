"""The command line's contract: one JSON object, its keys, and the exit codes."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from workbench import catalog
from workbench.cli.commands import with_command

pytestmark = pytest.mark.slow

COMMAND = [sys.executable, "-m", "workbench"]
KEYS = {"status", "summary", "diagnostics", "findings", "builds", "timings"}
NAMES = ["conv_groupnorm_lse", "cvae_loss", "deconv2d_softmax", "deconv3d_softmax", "separable_conv1d"]


def run(*arguments):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False)


def run_json(*arguments):
    done = run(*arguments, "--json")
    answer = json.loads(done.stdout)
    assert answer.keys() >= KEYS
    return done.returncode, answer


@pytest.fixture
def candidate(tmp_path):
    def write(statement):
        path = tmp_path / "my kérnel [red].py"
        text = catalog.problem("separable_conv1d").source.text.replace("class Model", "class ModelNew")
        path.write_text(
            text.replace("        return self.pointwise", f"        {statement}\n        return self.pointwise")
        )
        return path

    return write


def test_bench_prints_one_object_whatever_the_candidate_prints(candidate):
    code, answer = run_json("bench", "separable_conv1d", candidate("print('{')"), "--device", "cpu", "--set", "L=9")
    assert (code, answer["status"], answer["size"]) == (0, "ok", "small")
    assert answer["check"]["outputs"][0]["shape"] == [2, 256, 9]
    assert [timing["name"] for timing in answer["timings"]] == ["candidate", "eager"]


def test_a_wrong_kernel_exits_with_1_and_a_readable_verdict(candidate):
    done = run("check", "separable_conv1d", candidate("filtered[1] = torch.nan"), "--device", "cpu")
    assert done.returncode == 1
    assert "NaN or infinite only in batch item 1" in done.stdout
    assert "trial 1 of 5" in done.stderr


def test_a_diagnostic_shows_its_line_and_users_text_stays_text(candidate):
    path = candidate("x = [bold]]")
    done = run("compile", path)
    assert done.returncode == 1
    assert f"{path}:" in done.stdout
    assert "x = [bold]]" in done.stdout


@pytest.mark.parametrize(
    ("problem", "name", "words"),
    [("separable_conv1d", "absent.py", "absent.py"), ("no_such", "my kérnel [red].py", "separable_conv1d")],
)
def test_a_file_that_is_not_there_exits_with_2(candidate, problem, name, words):
    code, answer = run_json("check", problem, candidate("pass").with_name(name))
    assert (code, answer["status"]) == (2, "not_checked")
    assert words in answer["summary"]


@pytest.mark.parametrize(
    "arguments", [["check"], ["chekc"], ["check", "a", "b", "--set", "N"], ["compile", "a", "--arch", "9"]]
)
def test_wrong_usage_exits_with_2(arguments):
    done = run(*arguments)
    assert (done.returncode, done.stdout) == (2, "")


def test_an_interrupt_cancels(candidate):
    arguments = ["check", "separable_conv1d", candidate("while True: pass"), "--json"]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert "Starting" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.read())["status"] == "cancelled"
    assert process.returncode == 1


def test_problems_lists_the_five_with_their_starters():
    code, answer = run_json("problems")
    assert (code, [problem["name"] for problem in answer["problems"]]) == (0, NAMES)
    for problem in answer["problems"]:
        assert problem["description"]
        assert [kernel["name"] for kernel in problem["kernels"][:2]] == ["cpp_starter", "cuda_starter"]


def test_doctor_names_the_tools_and_a_remedy_for_each_that_is_absent():
    code, answer = run_json("doctor")
    assert code == 0
    assert {"GPU", "Driver", "torch", "nvcc", "g++"} <= {component["name"] for component in answer["components"]}
    assert all(component["remedy"] for component in answer["components"] if component["state"] != "ok")
    assert all(each["name"] in answer["summary"] for each in answer["components"] if each["state"] != "ok")


def test_a_file_or_nothing_opens_the_window():
    assert with_command([]) == ["window"]
    assert with_command(["mine.py", "--problem", "p"]) == ["window", "mine.py", "--problem", "p"]
    assert with_command(["--problem", "p"]) == ["window", "--problem", "p"]
    assert with_command(["check", "p", "mine.py"]) == ["check", "p", "mine.py"]


def test_runs_are_listed_and_exported(candidate, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    _, result = run_json("compile", candidate("x = <b>"))
    number = result["run_id"]
    assert "compile_error" in run("history").stdout
    assert [entry["id"] for entry in run_json("history")[1]["runs"]] == [number]
    assert run("history", "--csv").stdout.splitlines()[1].startswith(f"{number},")
    assert "x = &lt;b&gt;" in run("history", number, "--html").stdout
    assert run_json("history", number + 1)[0] == 2


@pytest.mark.parametrize("arguments", [("history", "--csv"), ("problems", "--json"), ("problems",)])
def test_output_to_a_full_disk_says_so(arguments):
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*COMMAND, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (
        2,
        "Cannot write the output: No space left on device. It is incomplete.\n",
    )
