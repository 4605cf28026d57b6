"""Opens the window, or says why it cannot. Qt is imported only once it is known to work."""

import gc
import os
import signal
import sys
import traceback
from pathlib import Path
from types import TracebackType

from workbench.paths import APP_NAME
from workbench.ui.shell import display

# Fusion is the one style that looks the same on every desktop, and that follows a palette.
QT_ARGUMENTS = ("kernel-workbench", "-style", "fusion")
_COMMAND_LINE = """\
Everything but the window works from the command line:
  kernel-workbench problems                     list the problems and their kernels
  kernel-workbench compile CANDIDATE.py
  kernel-workbench check PROBLEM CANDIDATE.py
  kernel-workbench bench PROBLEM CANDIDATE.py
  kernel-workbench --help"""


def launch(candidate: Path | None = None, problem: str | None = None, host: str | None = None) -> int:
    """Run the window until it closes, and return the exit code."""
    gc.disable()  # nearly every object made during launch lives on, so collecting would only cost time
    if launch_error := display.launch_error():
        _explain(launch_error)
        return 2

    from PySide6.QtCore import QMessageLogContext, QTimer, QtMsgType, qInstallMessageHandler
    from PySide6.QtWidgets import QApplication

    qt_messages: list[str] = []

    def on_qt_message(kind: QtMsgType, _context: QMessageLogContext, message: str) -> None:
        qt_messages.append(message)
        if kind == QtMsgType.QtFatalMsg:  # Qt aborts as soon as this returns
            _explain(display.platform_failure(qt_messages))
            os._exit(2)

    previous = qInstallMessageHandler(on_qt_message)
    application = QApplication(list(QT_ARGUMENTS))
    qInstallMessageHandler(previous)
    application.setApplicationName(APP_NAME)
    application.setDesktopFileName(APP_NAME)  # Wayland finds the window's icon by it

    from workbench.ui.shell.first_paint import FirstPaint
    from workbench.ui.shell.window import Window

    window = Window()

    def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        sys.__excepthook__(kind, error, trace)
        window.report_failure("".join(traceback.format_exception(error)))

    sys.excepthook = report
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: QTimer.singleShot(0, window.close))
    if host:
        window.store.choose_host(host)
    window.start(candidate, problem)
    FirstPaint(window, window.warm_up)  # the workers' start would slow the paint
    window.show()
    gc.freeze()  # so that later collections skip these objects and do not delay typing
    gc.enable()
    return application.exec()


def _explain(launch_error: str) -> None:
    print(f"The window cannot open: {launch_error}\n\n{_COMMAND_LINE}", file=sys.stderr, flush=True)
