"""The file tree, Find in Files, and Go to File."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from workbench.ui.documents import file_search
from workbench.ui.documents.file_search import OpenText, Search


@pytest.fixture
def project(app, tmp_path):
    for name, text in {
        "main.py": "tile = 1\n",
        "sub/tile.cuh": "// größe\n/* ö */ int TILE, tiles;\n",
        ".git/config": "tile\n",
        "__pycache__/old.py": "tile\n",
        "weights.bin": "tile\0\0\0\1",
    }.items():
        (tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "project" / name).write_text(text)
    app.window.files.open(tmp_path / "project" / "main.py")
    return tmp_path / "project"


def click(view, rectangle):
    QTest.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=rectangle.center())


def test_the_tree_lists_the_open_files_folder_follows_the_disk_and_opens_a_file(app, project):
    app.keys("Ctrl+Shift+E")
    panel = app.window.panels.tree
    tree, model = panel.tree, panel.tree.model()

    def names(parent):
        return [model.index(row, 0, parent).data() for row in range(model.rowCount(parent))]

    app.until(lambda: names(tree.rootIndex()) == ["sub", "main.py", "weights.bin"], 10)
    assert app.focus is tree and tree.currentIndex().data() == "main.py"
    (project / "new.py").write_text("x = 1\n")
    app.until(lambda: "new.py" in names(tree.rootIndex()), 10)

    click(tree, tree.visualRect(panel.index_of(project / "sub")))
    click(tree, tree.visualRect(panel.index_of(project / "sub" / "tile.cuh")))
    assert app.buffer.name == "tile.cuh" and panel.title.text() == "project"


def test_find_in_files_reads_unsaved_text_and_a_click_selects_the_match(app, project):
    app.type("tile += ")
    app.editor.select([(0, 4)])
    app.keys("Ctrl+Shift+F")
    panel = app.window.panels.search
    app.until(lambda: not panel.busy)
    assert [row.text(0) for row in panel.tree.rows()] == ["main.py  (2)", "sub/tile.cuh  (2)"]

    app.click(panel.whole_word)
    app.until(lambda: not panel.busy)
    assert panel.status.text() == "3 results in 2 files."
    click(panel.tree, panel.tree.visualItemRect(panel.tree.rows()[1].child(0)))
    app.until(lambda: app.buffer.name == "tile.cuh", 10)
    assert app.editor.text_between(*app.editor.selections()[0]) == "TILE"

    panel.pattern.setText("(")
    app.click(panel.regex)
    app.until(lambda: not panel.busy)
    assert "missing )" in panel.status.text() and not panel.tree.rows()


def test_a_search_that_would_never_end_holds_nothing_up_and_gives_way_to_the_next(app):
    app.open("a" * 60 + "!\n")
    app.keys("Ctrl+Shift+F")
    panel = app.window.panels.search
    app.click(panel.regex)
    app.enter(panel.pattern, "(a+)+$")
    assert panel.busy

    app.enter(panel.pattern, "a!")
    app.until(lambda: not panel.busy)
    assert panel.status.text() == "1 result in 1 file."

    app.enter(panel.pattern, "(a+)+$")  # and closing the window ends it, which the fixture checks


def test_a_search_says_when_it_stops_at_its_limit():
    text = OpenText(1, "many.py", None, "x\n" * (file_search.MOST_MATCHES + 1))

    found, last = file_search.search(Search("x", False, False, False, None, (text,)))

    assert len(found.file.matches) == found.file.matches[-1].line == file_search.MOST_MATCHES
    assert "stopped" in last.ending.limit


def test_go_to_file_offers_the_folders_sources(app, project):
    app.keys("Ctrl+P")
    app.type("tile\n")

    assert app.buffer.path == project / "sub" / "tile.cuh"
