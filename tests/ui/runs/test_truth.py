"""What the window shows is true of the files, the sizes and the options that it stands beside."""

import pytest
from PySide6.QtTest import QTest

from tests.ui.conftest import RELU_PROBLEM
from tests.ui.panels.test_panels import H100
from workbench import catalog
from workbench.core.result import Result
from workbench.ui.model.requests import request_for
from workbench.ui.model.state import RunResult


def show(app, result):
    """Store a result for the request that the window would send."""
    app.window.tabs.publish()
    state = app.state
    results = state.results.after(RunResult(request_for(result.action, state, state.candidate), result))
    app.window.store.update(results_by_candidate={**state.results_by_candidate, state.candidate.key: results})


def is_out_of_date(app):
    return app.window.banner.stale.isVisible()


def test_a_problem_that_is_edited_in_its_own_tab_is_the_one_that_runs(live):
    live.open_relu()
    candidate = live.buffer
    report = live.run("check", "ok").check
    assert "candidate.py against relu" in live.window.banner.detail.text()
    assert report.trials[report.shown_trial].name in live.window.panels.heatmap.caption.text()

    problem = live.window.files.open(live.folder / "relu.py")
    live.edit("torch.relu", "torch.tanh")
    live.window.tabs.activate(candidate)
    assert is_out_of_date(live)
    live.window.tabs.activate(problem)
    live.command("save")
    live.window.tabs.activate(candidate)

    assert is_out_of_date(live)
    live.run("check", "incorrect")
    live.write("relu.py", RELU_PROBLEM)  # and F5 comes before the next look at the disk
    live.run("check", "ok")


def test_an_outside_edit_of_the_problem_reaches_every_tab(app):
    app.open_relu()
    first = app.buffer
    show(app, Result("ok", "Correct."))
    app.open("class ModelNew: pass\n", "second.py")

    app.write("relu.py", RELU_PROBLEM.replace("torch.relu", "torch.sigmoid"))
    app.until(lambda: "sigmoid" in app.state.problem.source.text)
    app.window.tabs.activate(first)

    assert "sigmoid" in app.state.problem.source.text and is_out_of_date(app)


def test_a_local_module_outdates_the_result_when_it_changes_on_disk_or_in_its_tab(app):
    module = app.write("scale.py", "FACTOR = 2\n")
    app.open_relu("import scale")
    candidate = app.buffer
    show(app, Result("ok", "Correct."))

    app.write("scale.py", "FACTOR = 30\n")
    app.until(lambda: is_out_of_date(app))
    app.write("scale.py", "FACTOR = 2\n")
    app.until(lambda: not is_out_of_date(app))

    app.window.files.open(module)
    app.edit("2", "4")
    app.window.tabs.activate(candidate)
    assert is_out_of_date(app)
    assert request_for("check", app.state, app.state.candidate).local_files[0].text == "FACTOR = 4\n"


def test_a_source_shows_the_result_of_the_candidate_that_uses_it_and_of_no_other(app):
    used = app.write("used.cu", "// a kernel\n")
    user = app.open("SOURCES = ['used.cu']\n", "user.py")
    show(app, Result("incorrect", "Wrong."))
    app.open_relu()
    show(app, Result("ok", "Correct."))

    app.open("not C++\n", "unrelated.cu")
    assert app.window.banner.headline.text() == "Ready" and app.state.results.latest is None

    app.window.files.open(used)
    assert app.window.banner.headline.text() == "Incorrect" and app.state.candidate.key == user.key
    assert "user.py" in app.window.banner.detail.text()


def test_the_problem_whose_constructor_fits_is_offered(app):
    app.choose_kernel("cvae_loss", "Open the Starter")
    answer = app.open(catalog.starter("deconv3d_softmax", gpu=False).source.text, "answer.py")

    app.answer(answer.notices, "Use deconv3d_softmax")

    assert app.state.problem.name == "deconv3d_softmax" and "fit" not in answer.notices.bars


@pytest.mark.parametrize(("action", "size"), [("check", "auto"), ("shapes", "small"), ("sanitize", "small")])
def test_an_untouched_size_is_each_actions_own_on_a_gpu(app, action, size):
    app.window.store.update(environment=H100)
    assert request_for(action, app.state, app.state.candidate).size == size
    app.pick(app.window.toolbar.size_choice, "full")
    assert request_for(action, app.state, app.state.candidate).size == "full"


def test_overridden_sizes_are_named_with_the_result_and_outlast_a_restart(open_window):
    app = open_window()
    app.open_relu(size="full")
    app.enter(app.window.panels.sizes.fields["COLUMNS"], "7")
    show(app, Result("ok", "Correct.", size="full"))
    assert "full size with COLUMNS=7" in app.window.banner.detail.text()

    app.window.close()

    state = open_window().state
    assert (state.size, state.problem_overrides) == ("full", {"COLUMNS": "7"})


def test_nothing_runs_while_a_field_is_not_valid(app):
    app.open_relu()
    arch, rows = app.window.options.arch, app.window.panels.sizes.fields["ROWS"]
    for field, bad, good in ((arch, "8.0", "sm_80"), (rows, "six", "6")):
        app.enter(field, bad)
        app.command("compile")
        assert app.state.job is None and "Compile did not run" in app.window.tabs.notices.text("not run")
        app.enter(field, good)
        assert not app.state.form_errors


def test_a_field_that_is_still_being_typed_in_counts(app):
    app.command("show_options")
    arch = app.window.options.arch
    arch.setFocus()
    QTest.keyClicks(arch, "8.0")

    app.command("compile")

    assert app.state.job is None and "sm_90" in app.window.tabs.notices.text("not run")


def test_a_tool_with_nothing_to_work_on_leaves_the_verdict(live):
    live.open_relu()
    live.run("check", "ok")

    for action in ("sanitize", "assembly", "tune"):
        result = live.run(action, "not_checked")
        assert live.window.banner.headline.text() == "Passed"
        assert result.summary.partition(".")[0] in live.window.tabs.notices.text("not run")

    show(live, Result("not_checked", "Out of memory.", "check"))
    assert live.window.banner.headline.text() == "Not checked"
