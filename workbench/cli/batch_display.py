"""A batch's progress and summary for a terminal."""

from typing import Self

from rich import progress
from rich.text import Text

from workbench.batch.rows import Row
from workbench.batch.run import Report
from workbench.cli.display import console_for, status_label
from workbench.cli.performance import plain_table
from workbench.core.events import Event, Log, Stage
from workbench.core.result import Status

SUMMARY_WIDTH = 160
NOT_KERNELBENCH = "These are not KernelBench's scores: its script runs five trials, with its own seeds and types."
NOT_ITS_FAST_P = (
    " Unlike its fast_p, this one needs a kernel of the candidate's own, and lets eager use TF32 matmuls unless the"
    " precision is fp32."
)


class Bar:
    """On stderr: a line for each result, under which a terminal also has a live bar."""

    def __init__(self, total: int) -> None:
        self._console = console_for(stderr=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TextColumn("{task.fields[correct]} correct"),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}", style="dim", markup=False),
            console=self._console,
            transient=True,
            speed_estimate_period=600,
            disable=not self._console.is_terminal,
        )
        self._task = self._bar.add_task("", total=total, correct=0)
        self._total = total
        self._done = self._correct = 0
        self._last_event: Event | None = None

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def resume(self, rows: list[Row]) -> None:
        self._done, self._correct = len(rows), sum(row.correct for row in rows)
        self._bar.reset(self._task, completed=self._done, correct=self._correct)
        if rows:
            self._console.print(Text(f"Resuming: {self._done} of {self._total} are judged already.", "dim"))

    def advance(self, row: Row) -> None:
        self._done += 1
        self._correct += row.correct
        self._bar.update(self._task, advance=1, correct=self._correct)
        count = f"{self._done:>{len(str(self._total))}}/{self._total} "
        summary = row.summary.partition("\n")[0][:SUMMARY_WIDTH]
        name, summary = _harmless(row.id), _harmless(summary)
        self._console.print(Text.assemble((count, "dim"), status_label(row.status), f" {name}: ", (summary, "dim")))

    def hear(self, event: Event) -> None:
        """A stage shows beside the bar until the next. A log line stays on screen."""
        if event == self._last_event:
            return
        self._last_event = event
        match event:
            case Log(text):
                self._console.print(Text(text, "yellow"), end="")
                self._bar.update(self._task, description="")
            case Stage(text) if text and self._bar.disable:
                self._console.print(Text(text, "dim"))
            case Stage(text):
                self._bar.update(self._task, description=text)


def _harmless(text: str) -> str:
    """A terminal would obey the control codes in a file's name or a candidate's message."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def verdict(report: Report) -> tuple[Status, str]:
    """The batch's own status, which is ok once all are judged, however many of them are wrong."""
    summary = report.summary
    if report.unfinished:
        return "cancelled", f"Stopped with {report.unfinished} left to judge. Run the same command to resume."
    unchecked = summary.statuses.get("not_checked", 0)
    sentence = f"{summary.correct} of {summary.candidates} candidates are correct."
    if unchecked:
        sentence += f" {unchecked} could not be checked; once that is mended, add --again not_checked."
    return "not_checked" if unchecked == summary.candidates else "ok", sentence


def print_report(report: Report) -> None:
    summary, console = report.summary, console_for()
    table = plain_table("", "", "", "")
    table.columns[1].justify = table.columns[2].justify = "right"

    def add(label: str, count: int, note: str = "") -> None:
        table.add_row(label, str(count), f"{count / max(1, summary.candidates):.1%}", Text(note, "dim"))

    def some(count: int, what: str) -> str:
        return f"{count} of them {what}" if count else ""

    add("Judged", summary.candidates, ", ".join(f"{count} {status}" for status, count in summary.statuses.items()))
    add("Compiled", summary.compiled)
    add("Correct", summary.correct, some(summary.correct_without_kernel, "ran no kernel of their own"))
    add(
        "Pass one trial of allclose",
        summary.kernelbench_correct,
        some(summary.only_kernelbench_correct, "are not correct"),
    )
    if summary.format_correct is not None:
        add("Pass their format's own check", summary.format_correct)
    for speedup, share in summary.fast_p.items():
        add(f"fast_{speedup}", round(share * summary.candidates))
    console.print(table, soft_wrap=False)
    if summary.geometric_mean_speedup:
        console.print(f"Speed against eager, geometric mean of fast_0: {summary.geometric_mean_speedup:.2f}×")
    console.print(Text(NOT_KERNELBENCH + (NOT_ITS_FAST_P if summary.fast_p else ""), "dim"))
    console.print(Text(f"Results: {report.results_path}\nSummary: {report.summary_path}", "dim"))
    status, sentence = verdict(report)
    console.print(Text.assemble(status_label(status), " ", sentence))
