"""The rows of a run of several workloads, for a terminal."""

from rich.table import Table
from rich.text import Text

from workbench.cli.performance import plain_table
from workbench.core.durations import duration
from workbench.core.published import FormatVerdict
from workbench.core.result import Result, Timing, WorkloadRow, fallbacks


def table(result: Result) -> Table:
    baselines = list(dict.fromkeys(timing.name for row in result.workloads for timing in row.timings[1:]))
    headers = ["time", *(f"over {name}" for name in baselines)] if baselines else []
    verdicts = [row.format_verdict for row in result.workloads]
    judges = list({verdict.format for verdict in verdicts if verdict})
    rows = plain_table("workload", "constants", "status", *judges, *headers)
    rows.columns[0].overflow = rows.columns[1].overflow = "fold"
    bypassed = {row.name for row in fallbacks(result.workloads)}
    for row, verdict in zip(result.workloads, verdicts, strict=True):
        status = _status(row, row.name in bypassed)
        figures = _figures(row.timings, baselines)
        rows.add_row(Text(row.name), Text(row.constants), status, *[_verdict(verdict)] * len(judges), *figures)
    if result.has_mean_times:
        rows.add_row("geometric mean", "", "", *[""] * len(judges), *_figures(result.timings, baselines), style="bold")
    return rows


def _status(row: WorkloadRow, is_fallback: bool) -> Text:
    if row.status == "ok":
        caveats = ", reduced" * bool(row.reduced) + ", fallback" * is_fallback
        return Text(f"ok{caveats}", "yellow" if caveats else "green")
    if row.status in ("not_checked", "cancelled"):
        return Text(row.status if row.result else "not run", "yellow")
    return Text(row.status, "bold red")


def _verdict(verdict: FormatVerdict | None) -> Text:
    if verdict is None:
        return Text()
    return Text(verdict.word, "green" if verdict.passed else "bold red")


def _figures(timings: tuple[Timing, ...], baselines: list[str]) -> list[str]:
    if not timings:
        return []
    speedups = {timing.name: f"{timing.speedup.ratio:.2f}×" for timing in timings if timing.speedup}
    return [duration(timings[0].median_ms), *(speedups.get(name, "") for name in baselines)]
