"""Files as people bring them, and the promise that nothing is lost."""

import json
import os
import signal
import subprocess
import sys

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QMessageBox

from workbench import catalog
from workbench.paths import data_dir
from workbench.ui.model.settings import settings_path
from workbench.ui.shell import desktop

CODE = "import torch\n\n\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return x  # é\n"
FLATTENED = "import torch\nclass ModelNew:\n def f(self, x):\n if x:\n x = 1\n y = 2\n return x\n def g(self):\n pass\n"


def save_as(monkeypatch, path):
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))


def answer_dialog(button):
    QTimer.singleShot(0, lambda: QApplication.activeModalWidget().button(button).click())


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\n"), ("utf-8", "\n")])
def test_saving_keeps_encoding_and_line_ends(app, tmp_path, encoding, newline):
    path = tmp_path / "a küche & co.py"
    path.write_bytes(CODE.replace("\n", newline).encode(encoding))
    app.window.files.open(path)
    assert app.editor.text() == CODE

    app.type("# new\n")
    app.keys("Ctrl+S")

    assert path.read_bytes() == f"# new\n{CODE}".replace("\n", newline).encode(encoding)
    assert not app.buffer.unsaved and app.state.settings.recent_files == (str(path),)


@pytest.mark.parametrize("wrapped", [f"Here it is:\n```python\n{CODE}```\nEnjoy.", json.dumps({"kernel_code": CODE})])
def test_a_wrapper_opens_or_pastes_as_its_code_and_is_never_saved_over(app, monkeypatch, tmp_path, wrapped):
    app.open(wrapped, "reply.txt")
    assert app.editor.text() == CODE

    save_as(monkeypatch, tmp_path / "reply.txt")
    app.keys("Ctrl+S")
    assert (tmp_path / "reply.txt").read_text() == wrapped and "stays as it is" in app.buffer.notices.text("save")

    QApplication.clipboard().setText(wrapped.replace("\n", "\r\n"))
    app.edit("return x", "return None")
    app.keys("Ctrl+A")
    app.keys("Ctrl+V")
    assert app.editor.text() == CODE and "only the code" in app.buffer.notices.text("paste")


def test_flattened_indentation_is_named_and_repaired_once_accepted(app):
    app.open(FLATTENED)
    app.until(lambda: "flattened" in app.buffer.notices.text("flattened"))

    app.answer(app.buffer.notices, "Restore Indentation…")
    dialog = app.window.rewrites.dialog
    assert app.editor.text() == FLATTENED
    assert "6" in [row.text(0) for row in dialog.table.rows() if row.text(1) == "guess"]
    dialog.accept_button.click()

    compile(app.editor.text(), "repaired", "exec")
    assert not app.buffer.notices.text("flattened") and "6" in app.buffer.notices.text("guessed")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "empty"), (b"\x7fELF\0\0\1\2" * 50, "binary"), (b"#" * 5_000_001, "5 MB")],
    ids=["empty", "binary", "large"],
)
def test_a_file_that_cannot_be_code_gets_a_message_and_no_tab(app, tmp_path, content, cause):
    (tmp_path / "bad.py").write_bytes(content)
    before = app.window.tabs.buffers

    app.window.files.open(tmp_path / "bad.py")

    assert cause in app.window.tabs.notices.text("open") and app.window.tabs.buffers == before


def test_problem_and_candidate_the_wrong_way_round_are_put_right_by_a_click(app):
    notices = app.window.tabs.notices
    assert not app.window.files.open_problem(str(app.write("mine.py", CODE)))
    assert "looks like a candidate" in notices.text("open")
    app.answer(notices, "Open as a Candidate")

    app.open(catalog.problem("cvae_loss").source.text, "task.py")
    app.answer(app.buffer.notices, "Use as the Problem")

    assert (app.state.candidate.source.name, app.state.problem.name) == ("mine.py", "task")


def test_a_dropped_file_opens_and_is_not_executed(app, tmp_path):
    path = app.write("cvae_loss_try.py", f"open({str(tmp_path / 'executed')!r}, 'w')\n")
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    drop = QDropEvent(
        QPointF(9, 9), Qt.DropAction.CopyAction, data, Qt.MouseButton.NoButton, Qt.KeyboardModifier.NoModifier
    )

    app.window.dropEvent(drop)

    assert (app.buffer.path, app.state.problem.name) == (path, "cvae_loss")
    assert not (tmp_path / "executed").exists()


def test_switching_problem_keeps_an_edited_starter_and_replaces_an_untouched_one(app):
    app.pick(app.window.toolbar.problem, "cvae_loss")
    assert len(app.window.tabs.buffers) == 1
    app.type("# mine\n")
    edited = app.buffer

    app.pick(app.window.toolbar.problem, "separable_conv1d")

    assert app.window.tabs.buffers == [edited, app.buffer] and edited.editor.text().startswith("# mine")


def test_choosing_a_problem_offers_to_keep_the_users_own_file(app):
    own = app.open(CODE)
    app.pick(app.window.toolbar.problem, "cvae_loss")
    app.answer(app.buffer.notices, "Use My File")
    assert app.window.tabs.buffers == [own] and app.state.problem.name == "cvae_loss"


def test_closing_a_tab_asks_about_unsaved_changes(app):
    buffer = app.open(CODE)
    app.type("#")

    answer_dialog(QMessageBox.StandardButton.Cancel)
    app.command("close")
    assert app.buffer is buffer

    path = buffer.path
    answer_dialog(QMessageBox.StandardButton.Save)
    app.command("close")
    assert app.buffer is None and path.read_text() == "#" + CODE
    assert not app.window.toolbar.buttons["check"].isEnabled()

    app.command("reopen")
    assert app.buffer.path == path
    bar = app.window.tabs.groups.left.tabBar()
    QTest.mouseClick(bar, Qt.MouseButton.MiddleButton, pos=bar.tabRect(0).center())
    assert app.buffer is None


def test_a_failed_save_says_so_and_keeps_the_text(app, monkeypatch, tmp_path):
    app.type("# precious\n")
    save_as(monkeypatch, tmp_path / "no such folder" / "a.py")

    app.keys("Ctrl+S")

    assert "Cannot save" in app.buffer.notices.text("save")
    assert app.buffer.unsaved and app.buffer.path is None and app.editor.text().startswith("# precious")


def test_a_change_on_disk_reloads_without_a_run_and_asks_when_both_changed(app):
    app.window.store.set_settings(run_on_save="compile")
    path = app.open(CODE).path

    path.write_text(CODE + "# theirs\n")
    app.until(lambda: "theirs" in app.editor.text())
    assert not app.buffer.unsaved and app.state.job is None and app.state.results.latest is None

    app.type("?")  # a syntax error needs no worker
    path.write_text(CODE + "# theirs again\n")
    app.keys("Ctrl+S")
    assert "again" in path.read_text() and "changed on disk" in app.buffer.notices.text("disk")
    assert app.state.job is None

    app.answer(app.buffer.notices, "Keep Mine")
    app.keys("Ctrl+S")
    assert path.read_text().startswith("?") and app.finish().status == "compile_error"


def test_a_deleted_file_stays_in_its_tab_as_unsaved(app):
    app.open(CODE).path.unlink()
    app.until(lambda: app.buffer.unsaved)
    assert app.editor.text() == CODE and "no longer on disk" in app.buffer.notices.text("disk")


def test_tabs_unsaved_text_layout_and_settings_come_back(open_window):
    first = open_window()
    first.type("# starter edit\n")
    clean = first.open(CODE, "clean.py").path
    first.open(CODE, "dirty.py")
    first.place("return x")
    first.type(" + 1")
    first.command("light")
    first.window.docks.docks["log"].toggleView(False)
    assert first.window.close()
    clean.write_text(CODE + "# changed meanwhile\n")

    second = open_window()

    starter, reread, dirty = second.window.tabs.buffers
    assert starter.unsaved and starter.editor.text().startswith("# starter edit")
    assert not reread.unsaved and "meanwhile" in reread.editor.text()
    assert second.buffer is dirty and dirty.unsaved and dirty.editor.caret_place() == (6, 21)
    assert "x + 1" in dirty.editor.text() and dirty.path.read_text() == CODE
    assert second.state.theme.name == "light" and second.window.docks.docks["log"].isClosed()
    second.command("reset_layout")
    assert not second.window.docks.docks["log"].isClosed()


def test_a_second_window_leaves_the_firsts_tabs_alone(open_window):
    first = open_window()
    first.type("# only in the first\n")
    first.until(lambda: any(b"only in the first" in f.read_bytes() for f in (data_dir() / "sessions").glob("*.json")))

    assert "only in the first" not in open_window().editor.text()


def test_unsaved_text_comes_back_after_a_kill_in_mid_typing(open_window):
    script = """
from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication
from workbench.ui.shell.window import Window
application, window = QApplication([]), Window()
window.start()
typist = QTimer(interval=20)
typist.timeout.connect(lambda: window.tabs.current.editor.replace(0, 0, "# steady\\n"))
typist.start()
application.exec()
"""
    watcher = open_window()
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        try:
            twice = rb"# steady\n# steady"
            watcher.until(lambda: any(twice in f.read_bytes() for f in data_dir().glob("sessions/*.json")), 120)
        finally:
            os.kill(process.pid, signal.SIGKILL)

    restored = open_window()

    assert restored.buffer.unsaved and restored.editor.text().startswith("# steady\n# steady")


def test_where_the_session_cannot_be_kept_closing_asks(open_window):
    data_dir().mkdir(parents=True)
    (data_dir() / "sessions").write_text("a file in the folder's place")
    driver = open_window()
    driver.type("#")
    driver.until(lambda: "save often" in driver.window.tabs.notices.text("autosave"))

    answer_dialog(QMessageBox.StandardButton.Cancel)
    assert not driver.window.close()
    answer_dialog(QMessageBox.StandardButton.Discard)
    assert driver.window.close()


@pytest.mark.parametrize("content", ["{ damaged", '{"version": 99}'])
@pytest.mark.slow  # the default settings precompile the headers
def test_damaged_or_newer_stored_files_are_reported_and_kept(open_window, content):
    session = data_dir() / "sessions" / "old.json"
    session.parent.mkdir(parents=True)
    for path in (session, settings_path()):
        path.write_text(content)

    driver = open_window()
    driver.command("light")
    notices = driver.window.tabs.notices
    assert str(session) in notices.text("session") and str(settings_path()) in notices.text("settings")
    driver.window.close()

    assert session.read_text() == settings_path().read_text() == content


def test_a_folder_is_browsed_by_level_and_searched(app, tmp_path):
    text = catalog.problem("separable_conv1d").source.text
    for name in (
        "KernelBench/level1/10_Sum.py",
        "KernelBench/level1/2_ReLU.py",
        "KernelBench/level2/1_Conv_ReLU.py",
        "src/x.py",
    ):
        (tmp_path / "checkout" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "checkout" / name).write_text(text)
    panel = app.window.panels.folder

    app.window.files.open_folder(tmp_path / "checkout")
    app.until(panel.tree.rows)

    level1, level2 = panel.tree.rows()
    assert (level1.text(0), level2.text(0), level1.child(0).text(0)) == ("level1  (2)", "level2  (1)", "2_ReLU")
    app.enter(panel.search, "relu level2")
    assert level1.isHidden()
    assert (app.state.problem.name, app.buffer.name) == ("1_Conv_ReLU", "1_Conv_ReLU_candidate.py")
    assert "class ModelNew" in app.editor.text()


def test_the_desktop_entry_names_this_installation_and_its_icon(app, tmp_path):
    app.command("desktop")

    assert f'Exec="{os.path.dirname(sys.executable)}' in desktop.entry_path().read_text()
    assert list((tmp_path / "data" / "icons").rglob("kernel-workbench.svg"))


def test_a_damaged_file_says_so_until_it_is_saved(app, tmp_path):
    path = tmp_path / "damaged.py"
    path.write_bytes("# Größe\n".encode() + b"# \xff\n")
    buffer = app.window.files.open(path)
    assert buffer.editor.text() == "# Größe\n# ÿ\n"
    assert "line 2" in buffer.notices.text("encoding")
    assert app.window.files.save(buffer)
    assert not buffer.notices.text("encoding")
    buffer.write(tmp_path / "copy.py")
    assert path.read_bytes() == (tmp_path / "copy.py").read_bytes() == "# Größe\n".encode() + b"# \xff\n"


def test_a_problem_opened_over_anothers_starter_offers_a_new_candidate(app):
    app.choose_kernel("cvae_loss", "Open the Starter")
    problem = app.write("mine.py", app.state.problem.source.text)

    app.window.files.use_problem(str(problem))
    app.answer(app.buffer.notices, "New Candidate")
    assert (app.buffer.name, app.state.problem.path) == ("mine_candidate.py", problem)

    app.window.files.use_problem(str(problem))
    assert not app.buffer.notices.bars
