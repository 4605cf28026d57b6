"""A problem in someone else's format, in the window."""

import pytest

from tests.formats.published_sets import DOUBLING, gpu_mode_task, shape_sweep, sol_problem, sol_solution, written
from workbench.ui.panels.workloads.table import FORMAT

NEARLY = "def custom_kernel(data):\n    return data[0] * (2 if len(data[0]) < 10 else 2.0000002)\n"


@pytest.mark.slow
def test_a_submission_opens_with_its_task_and_gets_both_verdicts(app, tmp_path):
    reference = DOUBLING.replace("atol=0.5", "atol=0")
    task = written(gpu_mode_task(tmp_path, reference), {"submission.py": NEARLY})
    app.window.files.open(task / "submission.py")
    assert app.window.panels.reference.view.text() == reference
    app.run("check", "ok")
    assert app.window.banner.format_verdict.text() == "GPU MODE: ✗ fails"
    app.command("show_shapes")
    assert [row.text(FORMAT) for row in app.window.panels.shapes.table.rows()] == ["✓ passes", "✗ fails"]


def test_a_new_candidate_that_starts_out_failing_says_so_until_it_is_edited(app, tmp_path):
    sweep = shape_sweep(tmp_path)
    (sweep / "problem.yaml").write_text("forbidden: [def forward]")
    assert app.window.files.open_problem(str(sweep))
    app.command("new_triton")
    assert "until “def forward” is gone" in app.buffer.notices.text("start")

    assert app.window.files.open_problem(str(sol_problem(tmp_path)))
    app.command("new_triton")
    assert not app.buffer.notices.bars
    app.command("new_cuda")
    assert "its check fails until" in app.buffer.notices.text("start")
    app.edit("0.0f", "1.0f")
    app.until(lambda: not app.buffer.notices.bars)


def test_go_to_file_finds_a_solution_by_its_folder_and_opens_it_with_its_problem(app, tmp_path):
    solution = {"solution.json": sol_solution({"kernel.py": "def run(): pass\n"})}
    written(tmp_path / "other", solution)
    written(sol_problem(tmp_path), solution)
    app.window.files.open_folder(tmp_path)
    app.keys("Ctrl+P")
    app.type("scale/solution\n")
    assert (app.buffer.name, app.state.problem.name) == ("solution.json", "scale")
