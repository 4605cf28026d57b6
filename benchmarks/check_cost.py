"""The time and memory of a full-size check of a kernel as fast as eager, and the time to fetch a heatmap tile."""

import statistics
import time

from workbench import catalog
from workbench.core.protocol import KEEP_VARIABLE
from workbench.core.report import CheckReport
from workbench.core.request import Request, Source
from workbench.core.tiles import TileQuery
from workbench.engine import Engine

REPEATS = 3


def tile_ms(engine: Engine, report: CheckReport) -> str:
    """The slowest view: the whole output, with every other axis reduced."""
    axes = len(report.outputs[0].shape)
    if axes < 2:
        return "-"
    medians = []
    for rows, columns in ((axes - 2, axes - 1), (0, 1)):
        times = []
        for _ in range(REPEATS):
            started = time.perf_counter()
            assert engine.tile(TileQuery(report.token, 0, rows, columns, "over_bound"))
            times.append((time.perf_counter() - started) * 1e3)
        medians.append(statistics.median(times))
    return f"{max(medians):.0f}"


def main() -> None:
    print("| Problem | First check s | Later checks s | Peak GB | Tile ms |\n|---|---|---|---|---|")
    with Engine(variables={KEEP_VARIABLE: "0"}) as engine:
        for problem in catalog.problems():
            eager = Source("eager.py", f"{problem.source.text}\nModelNew = Model\n")
            results = [engine.run(Request("check", eager, problem.source, size="full")) for _ in range(1 + REPEATS)]
            report = results[-1].check
            assert report and all(result.status == "ok" for result in results), results[-1].summary
            first, *later = (result.elapsed_s for result in results)
            peak_gb = (report.peak_memory_bytes or 0) / 1e9
            figures = f"{first:.2f} | {statistics.median(later):.3f} | {peak_gb:.1f} | {tile_ms(engine, report)}"
            print(f"| {problem.name} | {figures} |", flush=True)
    print(f"\n{results[-1].device_name}")


if __name__ == "__main__":
    main()
