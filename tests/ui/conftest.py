"""Real windows on real workers, a driver that uses them as a person would, and a check for leaks."""

import gc
import threading

import psutil
import pytest
from PySide6.QtCore import QEvent, QEventLoop, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QPushButton

from workbench.engine import Engine
from workbench.history import History
from workbench.ui.model.settings import Settings, save_settings
from workbench.ui.shell.window import Window

RELU_PROBLEM = """\
import torch

ROWS = 6
COLUMNS = 40


class Model(torch.nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.randn(2, ROWS, COLUMNS)]


def get_init_inputs():
    return []
"""


class Driver:
    def __init__(self, window, folder):
        self.window, self.folder = window, folder

    @property
    def state(self):
        return self.window.store.state

    @property
    def buffer(self):
        return self.window.tabs.current

    @property
    def editor(self):
        return self.buffer.editor

    @property
    def focus(self):
        widget = QApplication.focusWidget()
        assert widget is not None, "nothing has the keyboard"
        return widget

    def until(self, condition, timeout_s=90):
        """Runs a real event loop: QTest's waits would starve the background threads of the interpreter's lock."""
        loop, poll, limit = QEventLoop(), QTimer(interval=5), QTimer(singleShot=True)

        def look():
            waiting = False  # a condition that raises ends the wait, and raises again below
            try:
                waiting = not condition()
            finally:
                if not waiting:
                    loop.quit()

        poll.timeout.connect(look)
        limit.timeout.connect(loop.quit)
        poll.start()
        limit.start(timeout_s * 1000)
        if not condition():
            loop.exec()
        poll.stop()
        limit.stop()
        assert condition(), f"the job is {self.state.job}\n{self.window.panels.log.view.toPlainText()[-2000:]}"

    def click(self, widget):
        assert widget.isEnabled() and widget.isVisible()
        QTest.mouseClick(widget, Qt.MouseButton.LeftButton)

    def start(self, action):
        if action in self.window.toolbar.buttons:
            self.click(self.window.toolbar.buttons[action])
        else:
            self.command(action)
        assert self.state.job.action == action

    def finish(self):
        self.until(lambda: self.state.job is None and self.window.panels.heatmap.settled, 500)
        result = (self.state.results.declined or self.state.results.latest).result
        print(f"{result.action}: {result.status} in {result.elapsed_s:.1f} s, builds {result.builds}", flush=True)
        return result

    def run(self, action, expect=None):
        self.start(action)
        result = self.finish()
        assert expect in (None, result.status), f"{result.summary}\n{self.window.panels.log.view.toPlainText()}"
        return result

    def command(self, name):
        self.window.commands.actions[name].trigger()

    def keys(self, sequence):
        QTest.keySequence(self.focus, sequence)

    def type(self, text):
        for character in text:
            if character == "\n":
                QTest.keyClick(self.focus, Qt.Key.Key_Return)
            else:
                QTest.keyClicks(self.focus, character)

    def pick(self, box, value):
        box.setCurrentIndex(box.findData(value))
        assert box.currentData() == value
        box.activated.emit(box.currentIndex())

    def enter(self, field, text):
        field.selectAll()
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)

    def click_row(self, table, number):
        centre = table.visualItemRect(table.rows()[number]).center()
        QTest.mouseClick(table.viewport(), Qt.MouseButton.LeftButton, pos=centre)
        QApplication.processEvents()

    def answer(self, notices, title):
        buttons = [button for bar in notices.bars.values() for button in bar.findChildren(QPushButton)]
        next(button for button in buttons if button.text() == title).click()

    def menu(self, menu, start):
        menu.aboutToShow.emit()
        return next(action for action in menu.actions() if action.text().replace("&", "").startswith(start))

    def choose_kernel(self, problem, name):
        self.menu(self.window.commands.problems.ladders[problem], name).trigger()

    def write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        return path

    def open(self, text, name="candidate.py"):
        return self.window.files.open(self.write(name, text))

    def open_relu(self, *body, size="full"):
        """Open a plain-PyTorch candidate for a small ReLU problem. `body` may spoil `y` before it is returned."""
        lines = "".join(f"        {line}\n" for line in ("y = x.clamp(min=0)", *body, "return y"))
        self.open(f"import torch\n\n\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n{lines}")
        assert self.window.files.open_problem(str(self.write("relu.py", RELU_PROBLEM)))
        if size:
            self.pick(self.window.toolbar.size_choice, size)

    def edit(self, old, new):
        """Replace the first `old`, and return the line and column at which `new` starts."""
        text = self.editor.text()
        start = text.index(old)
        self.editor.apply_edits([(start, start + len(old), new)])
        return text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)

    def place(self, marker):
        """Put the caret after the first `marker`."""
        position = self.editor.text().encode().index(marker.encode()) + len(marker.encode())
        self.editor.reveal(position, position)


def _children():
    return {child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE}


@pytest.fixture(scope="package")
def history(tmp_path_factory):
    return History(tmp_path_factory.mktemp("history") / "runs.sqlite")


@pytest.fixture(scope="package")
def engine(history):
    """Shared by this folder's tests, since a worker takes seconds to start."""
    before = _children()
    with Engine(history) as shared:
        yield shared
    assert _children() <= before, "the engine left a process behind"


@pytest.fixture(scope="package", autouse=True)
def quick_collections():
    """Each window is followed by a collection, which need not walk all that the test run has imported."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture
def open_window(qtbot, request, tmp_path, monkeypatch):
    """Opens windows with private settings. The test fails if one leaves a thread, a window or a process behind."""
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    save_settings(
        Settings(live_diagnostics=False, precompile_headers=False, suggest_while_typing=False, use_clangd=False)
    )
    threads, processes, windows = set(threading.enumerate()), _children(), []

    def make(engine=None, candidate=None, problem=None):
        window = Window(engine, engine and request.getfixturevalue("history"))
        windows.append(window)
        window.tasks.failed.connect(pytest.fail)
        window.start(candidate, problem)
        window.resize(1366, 768)
        with qtbot.waitActive(window):
            window.show()
            window.activateWindow()
        driver = Driver(window, tmp_path)
        if engine:
            window.controller.warm_up()
            driver.until(lambda: driver.state.environment)
        return driver

    yield make
    for window in windows:
        window.close()
        assert not [task for task in window.tasks.running if task.isRunning()], "a thread outlived its window"
    assert not [widget for widget in QApplication.topLevelWidgets() if widget.isVisible()], "a window stayed open"
    while windows:
        windows.pop().deleteLater()
    QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    QApplication.instance().setStyleSheet("")  # as in a new process; the next window also opens twice as fast
    gc.collect()
    started = set(threading.enumerate()) - threads
    assert not [thread for thread in started if not thread.name.startswith("Dummy")], "a thread was left running"
    left = _children() - processes
    if "engine" in request.fixturenames:
        left = {child for child in left if "workbench.worker" not in " ".join(child.cmdline())}
    assert not left, "a process was left running"


@pytest.fixture
def app(open_window):
    """A window that has started no worker."""
    return open_window()


@pytest.fixture
def live(engine, open_window):
    """A window on the shared engine, set to the CPU."""
    driver = open_window(engine)
    driver.pick(driver.window.toolbar.device, "cpu")
    return driver
