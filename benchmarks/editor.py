"""Times a keystroke to its paint on a 5,000-line file, idle and during a build, and the launch to a usable window.

python benchmarks/editor.py [--launches N]
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from window_driver import Window, click, machine, pause, real_window, until

# isort: split
from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication

from workbench import catalog

LINES = 5000
TYPED = "const float value = fmaxf(x[index], 0.0f) * scale; "
# From fast typing to a pause long enough for the work that waits for one: keys then land in the middle of that work.
GAPS_S = (0.06, 0.11, 0.08, 0.07, 0.15, 0.09, 0.10, 0.36, 0.065, 0.095, 0.26, 0.41)
FILLER = """
__device__ float filler_{0}(float x, int rounds) {{
    // Some arithmetic, so that the file has something to colour.
    for (int i = 0; i < rounds; ++i) {{
        x = fmaf(x, 1.0{0}f, __expf(-x));
    }}
    return x;
}}
"""
# The real `launch`, with a key sent as soon as the event loop turns. It reports once that key is painted.
LAUNCH = """
import os, sys
from workbench.ui import app, controller
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
def first_key(self):
    window = self.parent()
    QTest.keyClick(window.workspace.current.editor.input_widget, Qt.Key.Key_X)
    window.repaint()
    print("usable", flush=True)
    window.close()
controller.Controller.warm_up = first_key
sys.argv = ["kernel-workbench"]
from workbench.cli import main
main()
"""


class Paints(QObject):
    """Notes when the text has been painted."""

    at = 0.0

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Paint:
            QTimer.singleShot(0, self.note)
        return False

    def note(self) -> None:
        self.at = self.at or time.perf_counter()


def long_file() -> str:
    text = catalog.starter("deconv2d_softmax", gpu=True).source.text
    count = (LINES - text.count("\n")) // FILLER.count("\n") + 1
    fillers = "".join(FILLER.format(number) for number in range(count))
    return text.replace("\n__global__", f"{fillers}\n__global__", 1)


def time_keys(window: Window, title: str, busy: bool) -> None:
    """Each key counts from when it was due, so time that the window spent on anything else is included."""
    editor, paints, times = window.workspace.current.editor, Paints(), []
    editor.input_widget.viewport().installEventFilter(paints)
    original = editor.text()
    for number, character in enumerate(TYPED * 4):
        if number % len(TYPED) == 0:
            editor.set_text(original.replace("THREADS = 256;", f"THREADS = 256, NEW_{time.time_ns()} = 0;"))
            if busy and window.store.state.job is None:
                click(window, "compile")
            editor.go_to(original.count("\n", 0, original.index("return x;", len(original) // 2)) + 1, 5)
            pause(0.2)
        due = time.perf_counter() + GAPS_S[number % len(GAPS_S)]
        building = window.store.state.job is not None

        def press(character: str = character) -> None:
            paints.at = 0.0
            key = QKeyEvent(QEvent.Type.KeyPress, ord(character.upper()), Qt.KeyboardModifier.NoModifier, character)
            QApplication.sendEvent(editor.input_widget, key)

        paints.at = -1.0
        timer = QTimer(singleShot=True, timerType=Qt.TimerType.PreciseTimer)
        timer.timeout.connect(press)
        timer.start(round(1000 * (due - time.perf_counter())))
        until(lambda: paints.at > 0)
        if building == busy:
            times.append(1000 * (paints.at - due))
    editor.set_text(original)
    times.sort()
    median, most = statistics.median(times), times[len(times) * 95 // 100]
    figures = f"median {median:5.1f} ms   95% {most:5.1f} ms   worst {times[-1]:5.1f} ms"
    print(f"key to paint, {title:15} {figures}   ({len(times)} keys, {editor.line_count():,} lines)", flush=True)


def time_launch(bytecode: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder}
        variables |= {"PYTHONPYCACHEPREFIX": bytecode, "PYTHONDONTWRITEBYTECODE": ""}
        started = time.perf_counter()
        with subprocess.Popen([sys.executable, "-c", LAUNCH], stdout=subprocess.PIPE, env=variables) as process:
            if process.stdout.readline().strip() != b"usable":
                raise SystemExit("The window did not open.")
            return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--launches", type=int, default=5)
    count = parser.parse_args().launches
    with tempfile.TemporaryDirectory() as bytecode:  # the first launch compiles it, as installing does
        launches = [time_launch(bytecode) for _ in range(count and count + 1)][1:]
    with real_window(precompile_headers=False) as window:
        print(machine(window))
        if launches:
            print(f"launch to first key   median {statistics.median(launches):.2f} s   worst {max(launches):.2f} s")
        path = Path(os.environ["XDG_DATA_HOME"], "long.py")
        path.write_text(long_file())
        window.files.open(path)
        pause(5)  # the spare worker is still starting
        time_keys(window, "idle", busy=False)
        time_keys(window, "during a build", busy=True)


if __name__ == "__main__":
    main()
