"""Batches on this machine, through the command."""

import json
import signal
import socket
import textwrap

import psutil
import pytest

from workbench import catalog
from workbench.batch.local import visible_among


def extension(statement):
    source = f"torch::Tensor twice(torch::Tensor x) {{ {statement} }}"
    call = f"load_inline('twice', {source!r}, functions=['twice'])"
    return f"from torch.utils.cpp_extension import load_inline\next = {call}"


def test_each_kind_of_candidate_is_counted_where_it_belongs(bench):
    bench.add("right", "ext.twice(x)", extension("return x + x;"))
    bench.add("typo", "ext.twice(x)", extension("return y;"))
    unused = textwrap.indent(extension("return y;"), "    ")
    bench.add("torch_alone", prelude=f"def never_called():\n{unused}")
    bench.add("only_for_positives", "x.abs() * 2")
    bench.add("missing_import", prelude="import no_such_module")
    bench.add("[red]\x1b[2Jcrash", "x * 2 if x.min() >= 0 else os.abort()")
    (bench.folder / "empty.py").write_text("")
    (bench.folder / "binary.py").write_bytes(bytes(range(256)))

    run = bench.run("--json")

    rows = {row["id"].removesuffix(".py"): row for row in bench.rows()}
    keys = "status", "compiled", "correct", "kernelbench_correct", "kernel_ran"
    assert {name: tuple(row[key] for key in keys) for name, row in rows.items()} == {
        "right": ("ok", True, True, True, True),
        "typo": ("compile_error", False, False, False, None),
        "torch_alone": ("ok", True, True, True, False),
        "only_for_positives": ("incorrect", True, False, True, False),
        "missing_import": ("runtime_error", False, False, False, None),
        "[red]\x1b[2Jcrash": ("crashed", True, False, True, None),
        "empty": ("compile_error", False, False, False, None),
        "binary": ("not_checked", False, False, False, None),
    }
    assert rows["right"]["speedup"] == pytest.approx(rows["right"]["eager_ms"] / rows["right"]["candidate_ms"])
    assert rows["only_for_positives"]["candidate_ms"] is None
    assert rows["typo"]["diagnostics"][0]["line"] == 5
    loads = [pid for name, pid in bench.loads() if name == "right"]
    assert len(set(loads)) == 2, "a builder built it, and the judge ran it"
    assert [name for name, _ in bench.loads()].count("typo") == 1, "the judge spends no time on a failed build"

    summary = json.loads(run.stdout)
    assert (run.returncode, summary["status"], summary["candidates"]) == (0, "ok", 8)
    assert (summary["compile_rate"], summary["correct_rate"]) == (4 / 8, 2 / 8)
    assert (summary["kernelbench_correct_rate"], summary["fast_p"]["0"]) == (4 / 8, 1 / 8)
    assert json.loads((bench.root / summary["summary_path"]).read_text())["fast_p"] == summary["fast_p"]
    assert r"[crashed] [red]\x1b[2Jcrash.py" in run.stderr

    loaded = bench.loads()
    table = bench.run()
    assert bench.loads() == loaded
    assert "8 of 8 are judged already" in table.stderr
    assert "1 of them ran no kernel of their own" in table.stdout
    bench.until_workers_are_gone()


def test_a_batch_resumes_after_an_interrupt_and_a_kill_without_doing_anything_twice(bench):
    options = "--no-timing", "--builders", "0", "--json"
    bench.add("a")
    bench.add_waiting("b")
    bench.add("c", "x * 3")
    for number, loads in ((signal.SIGINT, 2), (signal.SIGTERM, 3), (signal.SIGKILL, 4)):
        process = bench.start(*options)
        bench.until(lambda loads=loads: len(bench.loads()) == loads and bench.results.read_text())
        if number == signal.SIGINT:
            second = bench.run(*options)
            assert (second.returncode, "Another batch is writing" in second.stdout) == (2, True)
        if number == signal.SIGTERM:  # a scheduler or a shutdown signals every process, in any order
            supervisor = psutil.Process(bench.loads()[-1][1]).parent()
            supervisor.send_signal(number)
            bench.until(lambda supervisor=supervisor: not supervisor.is_running())  # the batch has collected it
        process.send_signal(number)
        out, _ = process.communicate()
        bench.until_workers_are_gone()
        assert [row["id"] for row in bench.rows()] == ["a.py"]
        if number == signal.SIGINT:
            assert (process.returncode, json.loads(out)["status"], json.loads(out)["unfinished"]) == (1, "cancelled", 2)

    bench.release()
    with bench.results.open("a") as results:
        results.write('{"id":"c.py","problem":"dou')
    assert json.loads(bench.run(*options).stdout)["resumed"] == 1
    assert [(row["id"], row["status"]) for row in bench.rows()] == [
        ("a.py", "ok"),
        ("b.py", "ok"),
        ("c.py", "incorrect"),
    ]
    assert [name for name, _ in bench.loads()] == ["a", "b", "b", "b", "b", "c"]


def test_a_hanging_candidate_costs_only_itself(bench):
    bench.add_waiting("a")
    bench.add("b")
    bench.run("--no-timing", "--timeout", "6")
    assert {row["id"]: row["status"] for row in bench.rows()} == {"a.py": "timeout", "b.py": "ok"}
    bench.until_workers_are_gone()


def test_bad_options_are_refused_before_anything_runs(bench):
    bench.add("a")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        for options, words in [
            (["--device", "cuda:99"], "This machine has no cuda:99"),
            (["--out", "double.py"], "not a batch's result"),
            (["--ray", "local"], "not a Ray address"),
            (["--ray", f"127.0.0.1:{reserved.getsockname()[1]}"], "Cannot join the Ray cluster"),
        ]:
            run = bench.run(*options)
            assert (run.returncode, words in run.stderr) == (2, True), run.stderr
    assert bench.loads() == []


@pytest.mark.parametrize(
    ("setting", "expected"),
    [(None, ["0", "1", "2"]), ("", []), ("2, 0", ["2", "0"]), ("1,-1,2", ["1"]), ("7", []), ("GPU-ab", ["GPU-ab"])],
)
def test_only_the_gpus_that_the_user_left_visible_are_used(setting, expected):
    assert visible_among(3, setting) == expected


@pytest.mark.gpu
def test_a_ruined_context_costs_only_its_candidate(bench):
    starter = catalog.starter("deconv2d_softmax", gpu=True).source.text
    (bench.folder / "a.py").write_text(starter.replace("out[index] = sum;", "out[index + (int64_t(1) << 36)] = sum;"))
    (bench.folder / "b.py").write_text(starter)
    bench.run("--problem", "deconv2d_softmax", "--device", "cuda", "--size", "small", "--builders", "1")
    rows = sorted(bench.rows(), key=lambda row: row["id"])
    assert [(row["status"], row["compiled"], row["kernel_ran"]) for row in rows] == [
        ("runtime_error", True, None),
        ("ok", True, True),
    ]
    assert rows[1]["speedup"] > 0
