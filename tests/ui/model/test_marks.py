"""Marks follow their lines, and each tool replaces only its own."""

from hypothesis import given
from hypothesis import strategies as st

from workbench.core.explanation import STEP_TOOL
from workbench.core.request import Request, Source
from workbench.core.result import Diagnostic, KernelResources, Result
from workbench.ui.model import marks
from workbench.ui.model.state import CANDIDATE, Marks


@given(st.lists(st.sampled_from("abc"), max_size=12), st.lists(st.sampled_from("abcd"), max_size=12))
def test_a_mark_only_ever_moves_to_a_line_with_the_same_text(old, new):
    moved = marks.line_map("\n".join(old), "\n".join(new))
    places = [(line, moved(line)) for line in range(1, len(old) + 1) if moved(line)]
    assert all(old[line - 1] == new[place - 1] for line, place in places)
    assert [place for _, place in places] == sorted({place for _, place in places})


def test_lint_replaces_its_own_kind_of_mark_and_leaves_a_sanitizers():
    race, typo = (Diagnostic("error", "", line, 1, "m", tool=tool) for line, tool in ((2, "racecheck"), (3, "nvcc")))
    merged = marks.with_lint(Marks({"": "a\nb\nc"}, (race, typo)), Marks({"": "new\na\nb\nc"}))
    assert [(d.tool, d.line) for d in merged.diagnostics] == [("racecheck", 3)]


def test_a_run_that_never_built_leaves_lints_errors_standing_and_one_that_did_clears_them():
    linted = Marks({"": "a"}, (Diagnostic("error", "", 1, 1, "m", tool="nvcc"),))
    request = Request("check", Source("c.py", "a"))
    assert marks.with_run(linted, request, Result("not_checked", "No problem is chosen.")) == linted
    assert not marks.with_run(linted, request, Result("ok", "Correct.")).diagnostics


def test_a_mended_host_error_goes_and_an_undefined_name_outlasts_a_run():
    host, name = Diagnostic("error", "", 2, 1, "m", tool="g++"), Diagnostic("warning", "", 1, 1, "m", tool="pyflakes")
    merged = marks.with_lint(Marks({"": "a\nb"}, (host,)), Marks({"": "a;\nb"}, (name,)))
    assert merged.diagnostics == (name,)
    ran = marks.with_run(merged, Request("compile", Source("c.py", "a;\nb")), Result("ok", "Compiled."))
    assert ran.diagnostics == (name,)


def test_early_word_of_the_device_code_leaves_the_hosts_errors_and_the_templates_registers():
    device, host = (Diagnostic("error", "", 1, 1, "m", tool=tool) for tool in ("nvcc", "g++"))
    old, template, new = (KernelResources("k", "", *row, 0, 0, 0) for row in ((1, "", 8), (2, "", 8), (1, "", 9)))
    merged = marks.with_device_code(
        Marks({"": "a\nb"}, (device, host), (old, template)), Marks({"": "a\nb"}, (), (new,))
    )
    assert (merged.diagnostics, merged.kernels) == ((host,), (new, template))


def test_a_steps_mark_stays_in_a_reference_that_has_the_candidates_name():
    source = Source("relu.py", "a\nb\n")
    found = tuple(Diagnostic("note", "relu.py", 1, 1, "", tool=tool) for tool in ("explain", STEP_TOOL))
    placed = marks.marks_of(Request("explain", source, source), Result("incorrect", "", diagnostics=found))
    assert [mark.file for mark in placed.diagnostics] == [CANDIDATE, "relu.py"]
