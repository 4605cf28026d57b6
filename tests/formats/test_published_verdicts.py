"""Problems in other people's formats, run by a worker: our verdict, and theirs beside it."""

import pytest

from tests.formats.published_sets import DOUBLING, ROOTS, TOP, gpu_mode_task, shape_sweep, sol_problem, sol_solution
from workbench.core.request import Request, WorkloadChoice
from workbench.formats import problems
from workbench.source import documents, projects


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def judge(engine, request):
    def run(folder, code, action="check", only=()):
        problem, source = problems.read(folder), documents.from_text("answer.py", code).source
        job = Request(
            action, source, problem.source, device=request.param, compile_modes=(), workloads=WorkloadChoice(only)
        )
        return engine.run(projects.attached(job, projects.Project(), problem.project))

    return run


def verdicts(result):
    return result.status, result.format_verdict and result.format_verdict.passed


def kernel(body):
    return f"import torch\nimport utils\n\ndef custom_kernel(data):\n    {body}\n"


def codes(result):
    return {finding.code for finding in result.findings}


def test_a_submission_may_fill_its_buffer_or_not_but_must_give_the_answer(judge, tmp_path):
    task, first = gpu_mode_task(tmp_path), ("test-1",)
    assert verdicts(judge(task, kernel("return torch.add(data[0], data[0], out=data[1])"))) == ("ok", True)
    assert verdicts(judge(task, kernel("return data[0] * 2"), only=first)) == ("ok", True)
    assert verdicts(judge(task, kernel("return data[1]"), only=first)) == ("incorrect", False)
    assert verdicts(judge(task, kernel("return data[0] * 2.01"), only=first)) == ("incorrect", True)


def test_a_baselines_library_does_not_stop_the_reference_from_being_kept(judge, lasting_worker, tmp_path):
    answer = TOP.replace("torch.mul(x, self.weight)", "x * self.weight")
    for reference, reused in ((TOP, 5), (f"{TOP}import sota", 0)):
        problem = shape_sweep(tmp_path, reference=reference, sota="import os")
        assert [judge(problem, answer).check.reused_trials for _ in range(2)] == [0, reused]


def test_kept_trials_give_way_to_the_formats_own_test(judge, lasting_worker, tmp_path):
    task, first = gpu_mode_task(tmp_path), ("test-1",)
    judge(task, kernel("return data[0] * 2"), only=first)
    once_short = kernel("if short and short.pop():\n        raise MemoryError\n    return data[0] * 2\nshort = [True]")
    assert verdicts(judge(task, once_short, only=first)) == ("ok", True)


def test_a_reference_that_sums_in_float64_allows_float32_as_far_as_its_checker_does(judge, tmp_path):
    scan = DOUBLING.replace("out[...] = 2 * x", "out = x.double().cumsum(0)").replace("randn(size", "randn(4096 * size")
    task, first = gpu_mode_task(tmp_path, scan.replace("empty(size", "empty(4096 * size")), ("test-1",)
    in_order = "torch.from_numpy(data[0].cpu().numpy().cumsum(dtype='float32')).to(data[0].device)"
    assert verdicts(judge(task, kernel(f"return {in_order}"), only=first)) == ("ok", True)
    assert judge(task, kernel("return data[0].half().cumsum(0).float()"), only=first).status == "incorrect"
    (task / "reference.py").write_text((task / "reference.py").read_text().replace("atol=0.5", "atol=5e-5"))
    assert verdicts(judge(task, kernel(f"return {in_order}"), only=first)) == ("incorrect", False)


def test_each_workload_has_the_formats_verdict_and_one_failure_is_the_whole_runs(judge, tmp_path):
    task = gpu_mode_task(tmp_path, DOUBLING.replace("atol=0.5", "atol=0"))
    result = judge(task, kernel("return data[0] * (2 if len(data[0]) < 10 else 2.0000002)"))
    assert [verdicts(row.result) for row in result.workloads] == [("ok", True), ("ok", False)]
    assert verdicts(result) == ("ok", False) and "format_rejects" in codes(result)


def test_the_floor_counts_an_output_buffer_once(judge, tmp_path):
    result = judge(gpu_mode_task(tmp_path), kernel("return data[0] * 2"), "bench", ("benchmark-1",))
    assert result.roofline.moved_bytes == 2 * 40 * 4


@pytest.mark.gpu
@pytest.mark.parametrize("judge", ["cuda:0"], indirect=True)
def test_a_submission_may_replay_torch_compiles_cuda_graphs(judge, tmp_path):
    code = kernel("return data[0] * 2") + "custom_kernel = torch.compile(custom_kernel, mode='reduce-overhead')\n"
    assert verdicts(judge(gpu_mode_task(tmp_path), code)) == ("ok", True)


def test_a_reference_that_names_cuda_runs_on_any_device(judge, tmp_path):
    task = gpu_mode_task(tmp_path, DOUBLING.replace("2 * x", "torch.tensor(2.0, device='cuda') * x.cuda()"))
    assert verdicts(judge(task, kernel("return data[0] * 2"), only=("test-1",))) == ("ok", True)


def test_a_submission_borrows_nothing_from_the_reference(judge, tmp_path):
    task = gpu_mode_task(tmp_path)
    assert judge(task, kernel("return ref_kernel(data)"), only=("test-1",)).status == "runtime_error"
    assert "custom_kernel" in judge(task, "def other(data): pass").summary


def test_where_answers_are_not_unique_the_checker_decides(judge, tmp_path):
    task, first = gpu_mode_task(tmp_path, ROOTS), ("test-1",)
    other_root = judge(task, kernel("return -data.sqrt()"), only=first)
    assert verdicts(other_root) == ("ok", True) and other_root.format_verdict.decides
    assert "checker_decides" in codes(other_root) and "weak_problem" not in codes(other_root)
    assert "not a root" in judge(task, kernel("return data"), only=first).summary
    assert verdicts(judge(task, kernel("return data * torch.nan"), only=first)) == ("incorrect", True)


def test_an_answer_that_overflows_the_checker_does_not_pass(judge, tmp_path):
    task = gpu_mode_task(tmp_path, ROOTS.replace("output * output - data", "output**4 / output**2 - data"))
    result = judge(task, kernel("return data + 1e30"), only=("test-1",))
    assert verdicts(result) == ("incorrect", True) and "NaN" in result.summary


def test_a_checker_that_passes_noise_decides_nothing(judge, tmp_path):
    task = gpu_mode_task(tmp_path, ROOTS.replace("1e-5", "1e9"))
    result = judge(task, kernel("return data"), only=("test-1",))
    assert verdicts(result) == ("incorrect", True) and not result.format_verdict.decides


def test_an_error_in_the_reference_is_on_its_published_line(judge, tmp_path):
    result = judge(gpu_mode_task(tmp_path, DOUBLING.replace("2 * x", "2 * y")), kernel("pass"), only=("test-1",))
    assert result.status == "not_checked"
    assert DOUBLING.split("\n")[result.diagnostics[0].line - 1] == "    out[...] = 2 * x"


def test_a_solution_fills_zeroed_outputs_or_returns_them(judge, tmp_path):
    problem = sol_problem(tmp_path)
    adds = "def go(x, w, shift, y):\n    y += x * w + shift\n"
    assert verdicts(judge(problem, sol_solution({"kernel.py": adds}, "kernel.py::go"))) == ("ok", True)
    assert verdicts(judge(problem, adds.replace("go", "run"))) == ("ok", True)
    package = {
        "ops/main.py": "from .core import run\n",
        "ops/core.py": "def run(x, w, s):\n    return {'y': x * w + s}\n",
    }
    assert verdicts(judge(problem, sol_solution(package, "ops/main.py::run", destination_passing_style=False))) == (
        "ok",
        True,
    )
    assert verdicts(judge(problem, "def run(x, w, shift):\n    return x * w\n")) == ("incorrect", False)


def test_ignoring_a_norms_weight_passes_there_and_fails_here(judge, tmp_path):
    assert verdicts(judge(sol_problem(tmp_path), "def run(x, w, shift):\n    return x + shift\n")) == (
        "incorrect",
        True,
    )


def test_a_sweeps_models_run_in_eval_mode_and_its_forbidden_calls_are_found(judge, tmp_path):
    problem = shape_sweep(tmp_path)
    assert verdicts(judge(problem, TOP.replace("torch.mul(x, self.weight) + self.training", "x * self.weight"))) == (
        "ok",
        True,
    )
    assert judge(problem, "from reference import Model\n").status == "compile_error"
    copied = judge(problem, TOP + "# mine\n")
    assert verdicts(copied) == ("ok", False) and "torch.mul" in copied.format_verdict.message


@pytest.mark.parametrize("library", ["def sota_forward(w, x, rows):\n    return x * w\n", "import no_such_library\n"])
def test_a_library_baseline_is_timed_or_a_note_says_why_not(judge, tmp_path, library):
    result = judge(shape_sweep(tmp_path, sota=library), TOP.replace("torch.mul", "torch.multiply"), "bench")
    notes = [finding.message for finding in result.findings if finding.code == "library_not_timed"]
    if "import" in library:
        assert "no_such_library" in notes[0] and len(result.timings) == 2
    else:
        assert [timing.name for timing in result.timings] == ["candidate", "eager", "sota.py"] and not notes
