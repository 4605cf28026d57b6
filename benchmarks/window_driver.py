"""Drives the real window for the benchmarks, with settings and a session of its own."""

import contextlib
import gc
import os
import tempfile
import time
from collections.abc import Callable, Iterator

if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
    os.environ.setdefault("QT_QPA_PLATFORM", "offscreen")

os.environ.setdefault("QT_LOGGING_RULES", "default.warning=false")  # offscreen, Qt warns of each popup

from PySide6.QtCore import QEventLoop, Qt, QTimer
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from workbench.core.result import Result
from workbench.ui.app import QT_ARGUMENTS
from workbench.ui.shell.window import Window


@contextlib.contextmanager
def real_window(size: tuple[int, int] = (1366, 768), workers: bool = True, **settings: object) -> Iterator[Window]:
    """The window as `launch` starts it, once its worker has answered."""
    _application = QApplication.instance() or QApplication(list(QT_ARGUMENTS))
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(XDG_CONFIG_HOME=folder, XDG_DATA_HOME=folder)
        window = Window()
        try:
            window.store.set_settings(**settings)
            window.resize(*size)
            window.start()
            window.show()
            gc.freeze()
            if workers:
                window.warm_up()
                until(lambda: window.store.state.environment)
            else:
                window.plot_preload.start()
            yield window
        finally:
            window.close()


def until(condition: Callable[[], object], timeout_s: float = 900) -> None:
    loop, poll = QEventLoop(), QTimer(interval=2)
    deadline = time.monotonic() + timeout_s
    met = False

    def look() -> None:
        nonlocal met
        met = met or bool(condition())  # it may hold only for a moment, as between two tasks
        if met or time.monotonic() > deadline:
            loop.quit()

    poll.timeout.connect(look)
    poll.start()
    loop.exec()
    poll.stop()
    if not met:
        raise TimeoutError(f"The window did not get there in {timeout_s} s.")


def pause(seconds: float) -> None:
    end = time.monotonic() + seconds
    until(lambda: time.monotonic() > end)


def click(window: Window, action: str) -> None:
    if action in window.toolbar.buttons:
        QTest.mouseClick(window.toolbar.buttons[action], Qt.MouseButton.LeftButton)
    else:
        window.commands.actions[action].trigger()


def run(window: Window, action: str, expect: str = "ok") -> Result:
    """Click a button, and return once its verdict is painted."""
    click(window, action)
    until(lambda: window.store.state.job is None)
    window.repaint()
    result = window.store.state.results.latest.result
    if result.status != expect:
        raise SystemExit(f"{action} gave {result.status}: {result.summary}\n{window.panels.log.view.toPlainText()}")
    return result


def machine(window: Window) -> str:
    gpu = window.store.state.gpu
    return f"{gpu.name if gpu else 'no GPU'}, {os.cpu_count()} cores, Qt platform {QApplication.platformName()}"
