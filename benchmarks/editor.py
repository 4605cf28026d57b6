"""Times a keystroke to its paint on a 5,000-line file, idle and during a build, and the launch to a usable window.

python benchmarks/editor.py [--launches N] [--keys N] [--completions N]

Half of the file is CUDA and half is Python. Diagnostics and suggestions as you type are on. With clangd, it also times
a key to the list of a tensor's or a vector's members, in a starter and in the long file.
"""

import argparse
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from window_driver import Window, machine, pause, real_window, until

# isort: split
from PySide6.QtCore import QEvent, QObject, Qt, QTimer
from PySide6.QtGui import QKeyEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from workbench import catalog
from workbench.core.request import Source
from workbench.ui.editor.code_editor import TYPE_MARK

LINES = 5000
TYPED = "const float value = fmaxf(x[index], 0.0f) * scale; "
# From fast typing to a pause long enough for the work that waits for one: keys then land in the middle of that work.
GAPS_S = (0.03, 0.06, 0.04, 0.05, 0.21, 0.03, 0.04, 0.07, 0.03, 0.05, 0.04, 0.36, 0.03, 0.06, 0.04, 0.03, 0.38)
CUDA_FILLER = """
__device__ float filler_{0}(float x, int rounds) {{
    // Some arithmetic, so that the file has something to colour.
    for (int i = 0; i < rounds; ++i) {{
        x = fmaf(x, 1.0{0}f, __expf(-x));
    }}
    return x;
}}
"""
PYTHON_FILLER = """

def filler_{0}(x: torch.Tensor, rounds: int = 3) -> torch.Tensor:
    # Some arithmetic, so that the file has something to parse.
    for step in range(rounds):
        x = torch.addcmul(x, x, torch.exp(-x), value=1.0{0} + step)
    return x
"""
# The real program, with a key sent as soon as the window has been painted. It reports once that key is painted too.
LAUNCH = """
from workbench.cli import main
from workbench.ui import app
import gc
gc.disable()  # as `launch` does before it imports the window
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QApplication
from workbench.ui.shell.window import Window
def first_key(window):
    editor = window.tabs.current.editor
    key = QKeyEvent(QEvent.Type.KeyPress, Qt.Key.Key_X, Qt.KeyboardModifier.NoModifier, "x")
    QApplication.sendEvent(editor.input_widget, key)
    window.repaint()
    print("usable" if editor.is_modified() else "deaf", flush=True)
    window.close()
Window.warm_up = first_key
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
    room = (LINES - text.count("\n")) // 2
    cuda, python = (
        "".join(map(filler.format, range(room // filler.count("\n") + 1))) for filler in (CUDA_FILLER, PYTHON_FILLER)
    )
    return text.replace("\n__global__", f"{cuda}\n__global__", 1) + python


def time_key(window: Window, paints: Paints, character: str, gap_s: float) -> float:
    """A key counts from when it was due, so time that the window spent on anything else is included."""
    editor, gap_ms = window.tabs.current.editor, round(1000 * gap_s)

    def press() -> None:
        paints.at = 0.0
        key = QKeyEvent(QEvent.Type.KeyPress, ord(character.upper()), Qt.KeyboardModifier.NoModifier, character)
        QApplication.sendEvent(editor.input_widget, key)

    paints.at = -1.0
    timer = QTimer(singleShot=True, timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(press)
    due = time.perf_counter() + gap_ms / 1000
    timer.start(gap_ms)
    until(lambda: paints.at > 0, 30)
    return 1000 * (paints.at - due)


def time_keys(window: Window, count: int, busy: bool) -> None:
    editor, paints, builds = window.tabs.current.editor, Paints(), []
    original = editor.text()

    def build(run: object = None) -> None:
        """One build follows another, each of a text that compiles and that no cache has seen."""
        if run:
            builds.append(run.result.status)
        text = original.replace("THREADS = 256;", f"THREADS = 256, NEW_{time.time_ns()} = 0;")
        window.run("compile", candidate=Source("long.py", text))

    editor.go_to(original.count("\n", 0, original.index("return x;", len(original) // 4)) + 1, 5)
    pause(0.2)
    if busy:
        window.controller.finished.connect(build)
        build()
    editor.input_widget.viewport().installEventFilter(paints)
    keys = itertools.islice(zip(itertools.cycle(TYPED), itertools.cycle(GAPS_S)), count)
    times = sorted(time_key(window, paints, character, gap_s) for character, gap_s in keys)
    if busy:
        window.controller.finished.disconnect(build)
    if failed := set(builds) - {"ok"}:
        raise SystemExit(f"A build ended as {failed.pop()}, so these keys were not timed during one.")
    editor.set_text(original)
    figures = f"median {statistics.median(times):4.1f} ms   95% {times[count * 95 // 100]:4.1f} ms"
    figures += f"   worst {times[-1]:4.1f} ms   over 16 ms: {sum(ms > 16 for ms in times)} of {count}"
    title = "during a build" if busy else "idle"
    print(f"key to paint, {title:15} {figures}   ({editor.line_count():,} lines)", flush=True)


def time_completions(window: Window, title: str, count: int) -> None:
    """Each time the text is new, so that clangd is asked anew. Only clangd's suggestions come with a type."""
    editor, clangd = window.tabs.current.editor, window.symbols.clangd
    original = editor.text()
    at = original.index("\n__global__")

    def prepare(code: str) -> None:
        opening = f"\nvoid completed(torch::Tensor tensor, float4 vector) {{ {code}"
        editor.set_text(f"{original[:at]}{opening} }}{original[at:]}")
        caret = len(f"{original[:at]}{opening}".encode())
        editor.reveal(caret, caret)

    prepare("")
    started = time.perf_counter()
    window.commands.actions["complete"].trigger()
    until(lambda: clangd.ready or not clangd.available)
    if not clangd.available:
        print("completion: no clangd", flush=True)
        editor.set_text(original)
        return
    print(f"clangd ready for {title} after {time.perf_counter() - started:.1f} s", flush=True)
    for name in ("tensor", "vector"):
        times = []
        for number in range(count):
            QTest.keyClick(editor.input_widget, Qt.Key.Key_Escape)
            prepare(f"int unused = {number}; {name}")
            pause(0.1)
            started = time.perf_counter()
            QTest.keyClicks(editor.input_widget, ".")
            until(lambda: any(TYPE_MARK in item for item in editor.suggestions()), 60)
            times.append(1000 * (time.perf_counter() - started))
        figures = f"median {statistics.median(times):4.0f} ms   worst {max(times):4.0f} ms"
        print(f"key to a {name}'s members, {title:14} {figures}", flush=True)
    QTest.keyClick(editor.input_widget, Qt.Key.Key_Escape)
    editor.set_text(original)


def time_launches(count: int) -> list[float]:
    """The first launch is not counted. It compiles the bytecode, as installing does, and leaves tabs to restore."""
    times = []
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "XDG_CONFIG_HOME": folder, "XDG_DATA_HOME": folder}
        variables |= {"PYTHONPYCACHEPREFIX": f"{folder}/bytecode", "PYTHONDONTWRITEBYTECODE": ""}
        for _ in range(count + 1):
            started = time.perf_counter()
            with subprocess.Popen([sys.executable, "-c", LAUNCH], stdout=subprocess.PIPE, env=variables) as process:
                if process.stdout.readline().strip() != b"usable":
                    raise SystemExit("The window did not open, or took no key.")
                times.append(time.perf_counter() - started)
    return times[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--launches", type=int, default=5)
    parser.add_argument("--keys", type=int, default=100, help="idle, and as many again during a build")
    parser.add_argument("--completions", type=int, default=20, help="of each kind, in each file")
    arguments = parser.parse_args()
    if arguments.launches:
        times = time_launches(arguments.launches)
        print(f"launch to first key   median {statistics.median(times):.2f} s   worst {max(times):.2f} s", flush=True)
    if not (arguments.keys or arguments.completions):
        return
    with real_window(precompile_headers=False) as window:
        print(machine(window), flush=True)
        until(lambda: not window.plot_preload.busy)
        if arguments.completions:
            window.files.open_kernel(catalog.starter("deconv2d_softmax", gpu=True))
            time_completions(window, "a starter", arguments.completions)
        path = Path(os.environ["XDG_DATA_HOME"], "long.py")
        path.write_text(long_file())
        window.files.open(path)
        if arguments.completions:
            time_completions(window, "the long file", arguments.completions)
        if arguments.keys:
            time_keys(window, arguments.keys, busy=False)
            time_keys(window, arguments.keys, busy=True)


if __name__ == "__main__":
    main()
