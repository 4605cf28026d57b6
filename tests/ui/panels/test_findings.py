"""A recorded profile, put into the store and read off the editor and the panels."""

import pytest
from msgspec.structs import replace
from PySide6.QtCore import QUrl

from tests.profiling import planted
from tests.ui.panels.test_panels import show
from workbench.core.performance import Span, Timeline
from workbench.core.result import Result
from workbench.history import History
from workbench.ui.dialogs.comparison import ComparisonDialog

(FAULTY_LINE,) = planted.lines_to_blame("bank_conflict")


def result_for(kernel, file=planted.CANDIDATE.name):
    profile = planted.recorded_profile(kernel)

    def renamed(records):
        return tuple(replace(each, file=each.file and file) for each in records)

    listing = replace(profile.listing, lines=renamed(profile.listing.lines))
    profile = replace(profile, bottlenecks=renamed(profile.bottlenecks), lines=renamed(profile.lines), listing=listing)
    timeline = Timeline("candidate", (Span(kernel, 0, 0.1, grid=(1, 1, 1)),))
    return Result("ok", "", "profile", timelines=(timeline,), profile=replace(profile, time_ms=0.1, share_of_pass=1.0))


@pytest.fixture
def profiled(app):
    app.open(planted.CANDIDATE.text, planted.CANDIDATE.name)
    assert app.window.files.open_problem(str(app.write("problem.py", planted.PROBLEM.text)))
    app.command("show_profile")
    show(app, result_for("bank_conflict", app.state.candidate.source.name))
    return app


def note_at(editor, line):
    return (editor.note_after(line - 1) + editor.message_under(line - 1)).strip()


def test_a_finding_links_to_its_line_which_has_its_share_and_its_note(profiled):
    page, editor = profiled.window.panels.profile.findings, profiled.editor
    assert page.isVisible() and "1. 32-way bank conflict" in page.text.toPlainText()

    page.text.anchorClicked.emit(QUrl("#0"))

    assert editor.caret_place()[0] == FAULTY_LINE
    assert (editor.cost_margin.text_at(FAULTY_LINE - 1), note_at(editor, FAULTY_LINE)) == (
        "20%",
        "32-way bank conflict",
    )
    profiled.click(profiled.window.panels.profile.shading)
    assert (editor.cost_margin.text_at(FAULTY_LINE - 1), note_at(editor, FAULTY_LINE)) == ("", "")


def test_after_an_edit_the_shares_follow_their_lines_and_the_notes_wait_for_an_undo(profiled):
    editor = profiled.editor
    profiled.edit("float tile[32][32];", "float tile[32][33];\n")
    profiled.window.tabs.publish()
    assert (editor.cost_margin.text_at(FAULTY_LINE), note_at(editor, FAULTY_LINE + 1)) == ("20%", "")

    editor.command("Undo")
    profiled.window.tabs.publish()
    assert note_at(editor, FAULTY_LINE) == "32-way bank conflict"


def test_assembly_shades_the_profiled_instructions_and_gives_their_mix(profiled):
    profiled.command("show_assembly")
    panel = profiled.window.panels.assembly
    samples = [line.samples for line in panel.listing.lines]
    assert panel.view.cost_margin.text_at(samples.index(max(samples))) == f"{max(samples) / sum(samples):.0%}"
    assert panel.mix.text().startswith("As executed: integer") and "shared memory" in panel.mix.text()


def test_two_stored_runs_compare_their_findings(app):
    history, kernels = History(), ("bank_conflict", "bank_conflict_mended")
    old, new = (history.run(history.add(planted.request(kernel), result_for(kernel))) for kernel in kernels)

    dialog = ComparisonDialog(app.window, old, new, app.state.theme)

    assert "No longer among the findings: 32-way bank conflict." in dialog.conclusion.text()
    row = dialog.table.rows()[-1]
    assert row.text(1).startswith(f"32-way bank conflict · line {FAULTY_LINE} · may save") and row.text(2) == "–"

    unprofiled = replace(new, result=replace(new.result, profile=None))
    assert ComparisonDialog(app.window, old, unprofiled, app.state.theme).table.rows()[-1].text(2) == "not profiled"


def test_the_profiled_instructions_can_be_searched(profiled):
    profiled.command("show_assembly")
    panel = profiled.window.panels.assembly
    panel.view.setFocus()
    profiled.command("find")
    profiled.type("LDS")
    profiled.until(lambda: panel.find_bar.count.text() == "1 of 4", 10)
