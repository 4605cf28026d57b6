"""Times the History panel from its opening to its table and chart on screen, with 10,000 stored runs.

python benchmarks/window_history.py
"""

import random
import sqlite3
import statistics
import time
from contextlib import closing

from window_driver import real_window, until

from workbench.core.request import Request, Source
from workbench.core.result import Result, Timing
from workbench.history import History

RUNS = 10_000


def fill(history: History, problem: Source) -> None:
    """A hundred runs are stored the usual way. The rest are copies, since each real write waits for the disk."""
    for number in range(100):
        ms = random.uniform(1, 9)
        timings = (Timing("candidate", ms, ms * 0.99, ms * 1.01), Timing("eager", 9.0, 8.9, 9.1))
        result = Result("ok", f"Correct, and takes {ms:.2f} ms.", "bench", timings=timings, size="full")
        history.add(Request("bench", Source("kernel.py", f"# version {number}\n"), problem), result)
    with closing(sqlite3.connect(history.path)) as database, database:
        columns = ", ".join(row[1] for row in database.execute("PRAGMA table_info(runs)") if row[1] != "id")
        for _ in range(RUNS // 100 - 1):
            database.execute(f"INSERT INTO runs ({columns}) SELECT {columns} FROM runs WHERE id <= 100")


def main() -> None:
    times, whole = [], []
    for _ in range(3):  # a new window each time, so that each opening is a first one
        with real_window(workers=False, live_diagnostics=False) as window:
            fill(History(), window.store.state.problem.source)
            until(lambda window=window: not window.plot_preload.busy)
            started = time.perf_counter()
            window.commands.actions["show_history"].trigger()
            until(window.panels.history.figure.isVisible)
            window.panels.history.repaint()
            times.append(1000 * (time.perf_counter() - started))
            until(lambda window=window: window.panels.history.model.rowCount() == RUNS)
            whole.append(1000 * (time.perf_counter() - started))
    print(f"History with {RUNS:,} runs: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
    print(f"The oldest run is listed after {statistics.median(whole):.0f} ms")


if __name__ == "__main__":
    main()
