"""C++ in the editor, by its keys, with a real clangd. Only one test reads torch's headers, which takes seconds."""

import os
import signal

import psutil
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QToolTip

from workbench.compiler.clangd import find as find_clangd
from workbench.ui.editor.code_editor import TYPE_MARK

pytestmark = pytest.mark.slow
needs_clangd = pytest.mark.skipif(not find_clangd(), reason="needs clangd")

HEADER = (
    "#pragma once\nstruct Tile { int rows; float weight; };\n__device__ int area(Tile tile) { return tile.rows; }\n"
)
CANDIDATE = '''\
from torch.utils.cpp_extension import load_inline  # größe

open(__file__ + ".executed", "w")
CUDA = r"""
#include "tile.cuh"
constexpr int WIDTH = 4 * 8;
#define LAST (count - 1)
__global__ void scale(float4* values, Tile tile, int count) {
    /* größe */ values[LAST].x = area(tile) * count * WIDTH;
}
void launch(int count) { scale<<<count, WIDTH>>>(nullptr, Tile{}, count); }
"""
extension = load_inline("m", "void launch(int count);", CUDA, functions=["launch"])
extension.launch(3), rocket.launch()
'''


def start(app, text=CANDIDATE):
    app.window.store.set_settings(use_clangd=True, suggest_while_typing=True)
    app.write("tile.cuh", HEADER)
    app.open(text)
    return app.window.symbols.clangd


def wait_until_ready(app, clangd):
    app.keys("Ctrl+Shift+Space")
    app.until(lambda: clangd.ready)


def accept(app, typed, suggestion):
    app.type(typed)
    app.until(lambda: app.editor.suggestion() == suggestion)
    app.keys("Tab")


def hover(app, marker):
    QToolTip.showText(QPoint(), "nothing yet")
    app.editor.hovered.emit(app.editor.text().encode().index(marker.encode()) + len(marker.encode()), QPoint(9, 9))
    app.until(lambda: QToolTip.text() != "nothing yet")
    text = QToolTip.text()
    app.editor.hovered.emit(-1, QPoint())
    app.until(lambda: not QToolTip.isVisible())
    return text


def rename(app, marker, new):
    before = app.editor.text()
    app.place(marker)
    app.keys("F2")
    app.type(f"{new}\n")
    app.until(lambda: app.editor.text() != before or "rename" in app.buffer.notices.bars)
    QToolTip.hideText()
    app.until(lambda: not QToolTip.isVisible())


@needs_clangd
def test_completion_signatures_hover_and_definitions_know_types_and_survive_clangds_death(app):
    clangd = start(app)
    app.place("count * WIDTH;")
    assert clangd.server is None, "opening a file needs no clangd"
    wait_until_ready(app, clangd)
    assert psutil.Process(clangd.server.process_id).nice() > os.nice(0)

    accept(app, " tile.we", f"weight{TYPE_MARK}float")
    accept(app, " = values->", f"w{TYPE_MARK}float")
    accept(app, " + __shfl_d", "__shfl_down_sync")
    app.type("; area(")
    app.until(app.editor.is_signature_shown)
    app.keys("Esc")
    assert "tile.weight = values->w + __shfl_down_sync; area()" in app.editor.line_text(8)
    assert "Value = 32" in hover(app, "<<<count, WI")
    assert not app.editor.diagnostics, "clangd's errors are not shown"

    app.place("= are")
    app.keys("F12")
    app.until(lambda: app.buffer.name == "tile.cuh")
    assert app.editor.caret_place() == (3, 16)
    app.place("return tile.rows;")
    accept(app, " tile.ro", f"rows{TYPE_MARK}int")
    app.keys("Alt+Left")
    app.place("scale(flo")
    app.keys("F12")
    app.until(lambda: app.buffer.name == "vector_types.h")
    assert app.editor.is_read_only() and app.state.candidate.source.name == "candidate.py"
    app.keys("Alt+Left")

    app.place("Tile{}, count);")
    os.kill(clangd.server.process_id, signal.SIGSTOP)
    accept(app, " WID", "WIDTH")
    os.kill(clangd.server.process_id, signal.SIGKILL)
    app.until(lambda: clangd.server is None)
    accept(app, " WID", "WIDTH")
    assert not list(app.folder.glob("*.executed"))


@needs_clangd
def test_references_and_rename_follow_scopes_headers_and_the_binding(app):
    start(app)
    app.place("Tile tile, int cou")
    app.keys("Shift+F12")
    app.until(app.window.picker.isVisible)
    assert {row.text(1) for row in app.window.picker.table.rows()} == {"candidate.py:8", "candidate.py:9"}
    app.keys("Esc")

    rename(app, "Tile tile, int cou", "tile")
    assert "conflict with the symbol at line 8" in app.buffer.notices.text("rename")
    assert app.editor.text() == CANDIDATE

    rename(app, "Tile tile, int cou", "n")
    assert app.editor.text() == CANDIDATE.replace("tile, int count", "tile, int n").replace("* count *", "* n *")
    assert "what count means at line 7 of candidate.py." in app.buffer.notices.text("rename")
    app.keys("Ctrl+Z")
    assert app.editor.text() == CANDIDATE

    rename(app, "extension.lau", "run")
    assert app.editor.text() == CANDIDATE.replace("launch", "run").replace("rocket.run", "rocket.launch")

    rename(app, "= are", "size")
    header = app.window.tabs.buffer_for(app.folder / "tile.cuh")
    assert header.editor.text() == HEADER.replace("area", "size") and "= size(tile)" in app.editor.text()
    assert (app.folder / "tile.cuh").read_text() == HEADER


@needs_clangd
def test_a_slow_rename_says_that_it_waits_outlasts_a_move_of_the_caret_and_reports_an_edit(app):
    clangd, notices = start(app), app.window.tabs.notices
    app.place("int WID")
    wait_until_ready(app, clangd)

    def rename_slowly(new, meanwhile):
        os.kill(clangd.server.process_id, signal.SIGSTOP)
        app.keys("F2")
        app.type(f"{new}\n")
        app.until(lambda: "Waiting for clangd" in notices.text("clangd"))
        meanwhile()
        os.kill(clangd.server.process_id, signal.SIGCONT)

    rename_slowly("BLOCK", lambda: app.keys("Down"))
    app.until(lambda: app.editor.text() == CANDIDATE.replace("WIDTH", "BLOCK"))
    assert "clangd" not in notices.bars
    QToolTip.hideText()

    app.place("int BLO")
    rename_slowly("LANES", lambda: app.edit("4 * 8", "64"))
    app.until(lambda: "BLOCK was not renamed" in app.buffer.notices.text("rename"))
    assert "LANES" not in app.editor.text() and "clangd" not in notices.bars


@needs_clangd
def test_a_tensor_has_its_members_and_a_definition_in_torchs_headers(app):
    start(app, 'SOURCE = """\nint64_t rows(torch::Tensor x) {\n    return x.size(0);\n}\n"""\n')
    app.place("x.si")
    app.keys("F12")
    app.until(lambda: app.buffer.name.startswith("Tensor"), 300)
    assert "size" in app.editor.line_text(app.editor.caret_place()[0] - 1)
    app.keys("Alt+Left")

    app.place("x.size(0);")
    accept(app, " x.is_sparse_c", f"is_sparse_csr{TYPE_MARK}bool")


def test_without_clangd_the_text_serves_and_rename_says_what_it_needs(app, monkeypatch):
    monkeypatch.setenv("PATH", str(app.folder))
    clangd = start(app)
    app.place("count * WIDTH;")

    accept(app, " WID", "WIDTH")
    app.until(lambda: not clangd.available)

    assert "constexpr int WIDTH = 4 * 8" in hover(app, "<<<count, WI")
    app.place("= are")
    app.keys("Shift+F12")
    assert [row.text(1) for row in app.window.picker.table.rows()] == ["line 9"]
    app.keys("Esc")
    rename(app, "= are", "size")
    assert "needs clangd" in app.buffer.notices.text("rename")
