"""One press of Profile on kernels with planted faults, through the window."""

from pathlib import Path

import pytest

from tests.profiling import planted
from workbench.compiler.base.toolchain import find_tool

FAULTS = [kernel.removesuffix("_mended") for kernel in planted.MENDED]


def profile(driver, kernel, candidate=planted.CANDIDATE):
    driver.open(candidate.text, candidate.name)
    problem = planted.PROBLEM.text.replace('KERNEL = "strided_load"', f"KERNEL = {kernel!r}")
    assert driver.window.files.open_problem(str(driver.write("problem.py", problem)))
    return driver.run("profile")


def measured(driver, kernel, candidate=planted.CANDIDATE):
    result = profile(driver, kernel, candidate)
    if not find_tool("ncu") or any("You may not read" in f.message for f in result.findings):
        pytest.skip("needs Nsight Compute and its permission")
    assert result.status == "ok" and result.profile.measured, (result.summary, result.findings)
    return result


def test_without_a_gpu_the_machine_code_puts_a_note_on_the_line(live):
    result = profile(live, "spill")

    page, first = live.window.panels.profile.findings, result.profile.bottlenecks[0]
    assert result.status == "not_checked" and first.line in planted.lines_to_blame("spill")
    assert live.editor.caret_place()[0] == first.line
    assert page.isVisible() and "1. Registers spill" in page.text.toPlainText()
    assert "needs a run on an NVIDIA GPU" in page.text.toPlainText()
    assert "spills" in live.editor.note_after(first.line - 1) + live.editor.message_under(first.line - 1)


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", FAULTS)
def test_a_planted_fault_is_named_first_on_its_line_with_ncus_own_figures(engine, open_window, kernel):
    driver = open_window(engine)
    result = measured(driver, kernel)

    first = result.profile.bottlenecks[0]
    assert first.cause == planted.CAUSES[kernel] and first.line in planted.lines_to_blame(kernel)
    assert f"1. {first.title}" in driver.window.panels.profile.findings.text.toPlainText()
    assert driver.editor.note_after(first.line - 1) or driver.editor.message_under(first.line - 1)
    hottest = result.profile.lines[0]
    assert driver.editor.cost_margin.text_at(hottest.line - 1) == f"{hottest.share:.0%}"
    ours, own = planted.line_figures(result.profile), planted.figures_in(Path(result.counters.report_path))
    assert [ours[line] for line in sorted(ours)] == [own[line] for line in sorted(own)]


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", planted.MENDED)
def test_a_mended_kernel_is_not_flagged(engine, open_window, kernel):
    found = measured(open_window(engine), kernel).profile
    assert not found.bottlenecks and not [cost for cost in found.lines if cost.has_fault]


@pytest.mark.gpu
@pytest.mark.recent_triton
def test_a_triton_kernel_is_blamed_on_its_python_line(engine, open_window):
    first = measured(open_window(engine), "strided_load", planted.TRITON_CANDIDATE).profile.bottlenecks[0]
    assert [first.line] == planted.lines_to_blame("strided_load", planted.TRITON_CANDIDATE)
