"""Results for a terminal. Users' text goes in as `Text`, so that it is never read as markup."""

import math
import sys
import time
from typing import Any, Self

import msgspec
from msgspec.structs import replace
from rich import progress
from rich.console import Console
from rich.text import Text

from workbench.cli import performance, workloads
from workbench.cli.performance import plain_table
from workbench.core import sent
from workbench.core.environment import Environment
from workbench.core.events import Event, Interim, Log, Stage
from workbench.core.report import CheckReport
from workbench.core.request import Request
from workbench.core.result import Diagnostic, Result, Status, Suggestion
from workbench.history import Entry
from workbench.paths import shipped_dir
from workbench.source import published_text

LOG_LINES = 30
EXCERPT_WIDTH = 100
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "note": "bold cyan"}
# By `Suggestion.about`; the braces take its value.
_ADVICE = {
    "size": "add --size {}",
    "overrides": "add --set {}",
    "precision": "add --precision {}",
    "random": "add --random {}",
    "vary": "add --vary NAME",
    "sweep": "add --over NAME",
    "backward": "add --backward",
    "environment": "run `kernel-workbench doctor`",
    "cache": "run `kernel-workbench cache --clear`",
}
_STATUS_STYLES = {"ok": "bold green", "not_checked": "bold yellow", "cancelled": "bold yellow"}


def console_for(stderr: bool = False) -> Console:
    (sys.stderr if stderr else sys.stdout).reconfigure(errors="replace")  # type: ignore[union-attr]
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Progress:
    """The stage and the elapsed time on stderr: a live line on a terminal, and a line per stage elsewhere."""

    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._console = console_for(stderr=True)
        columns = progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)
        live = self._console.is_terminal and not verbose
        self._bar = progress.Progress(
            *columns, progress.TimeElapsedColumn(), console=self._console, transient=True, disable=not live
        )
        self._task = self._bar.add_task("")
        self._log = self._so_far = ""
        self._stages: set[str] = set()

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def hear(self, event: Event) -> None:
        if isinstance(event, Stage) and event.after_first_result:
            self._console.print(Text(f"So far: {self._so_far}", "dim"))
        match event:
            case Stage(text) if self._bar.disable and text not in self._stages:
                self._stages.add(text)
                self._console.print(Text(f"{text}…", "dim"))
            case Stage(text):
                self._bar.update(self._task, description=text)
            case Log(text) if self._verbose:
                self._console.print(Text(text), end="")
            case Log(text):
                self._log = (self._log + text)[-20_000:]
            case Interim(result):
                self._so_far = result.summary

    def show_end_of_log(self, result: Result) -> None:
        if result.status in ("crashed", "runtime_error") and not result.kind.under_sanitizer:
            for line in self._log.splitlines()[-LOG_LINES:]:
                self._console.print(Text(line[:300], "dim"))


def print_json(value: Any) -> None:
    print_file(msgspec.json.encode(value).decode() + "\n")


def print_file(text: str) -> None:
    """As UTF-8, whatever the terminal's encoding."""
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()


def print_result(result: Result, request: Request | None) -> None:
    console = console_for()
    texts = {source.name: source.text for source in (sent.all_sources(request) if request else ())}
    problem = request.problem if request else None
    files = {problem.name: published_text.reference_file(problem)} if problem else {}
    for diagnostic in result.diagnostics:
        placed = replace(diagnostic, file=files.get(diagnostic.file, diagnostic.file))
        console.print(_diagnostic(placed, texts.get(diagnostic.file, "")))
    if result.sent:
        console.print(Text(sent.summary_text(result.sent, 5), "dim"))
    for build in result.builds:
        note = f" ({build.note})" if build.note else ""
        console.print(Text(f"{build.name}: {build.kind} build, {build.seconds:.1f} s{note}", "dim"))
    if result.kind.lists_kernels:
        for kernel in result.kernels:
            use = f"{kernel.registers} registers, {kernel.shared_bytes} B shared, {kernel.spill_bytes} B spilled"
            console.print(Text(f"{kernel.name}: {use}", "dim"))
    if result.shapes:
        table = plain_table("case", "outcome", "")
        for case in result.shapes:
            table.add_row(case.label, case.outcome, "" if case.outcome == "skipped" else case.detail)
        console.print(table, soft_wrap=False)
    if len(result.workloads) > 1:
        console.print(workloads.table(result), soft_wrap=False)
        if result.check and result.check.outputs:
            console.print(Text(f"\nAt {result.workload}:", "bold"))
    if result.check and result.check.outputs:
        _print_check(console, result.check)
    if result.format_verdict:
        console.print(Text(result.format_verdict.sentence))
    if result.explanation:
        console.print(Text("\n".join(result.explanation.sentences), "bold"))
    for part in performance.describe(result, texts, raw_counters=bool(request and request.counters_for)):
        console.print(part, soft_wrap=isinstance(part, Text))
    for finding in result.findings:
        if finding.message not in result.summary:
            console.print(Text.assemble((f"{finding.severity}: ", _SEVERITY_STYLES[finding.severity]), finding.message))
    if result.device and result.kind.runs_candidate:
        overrides = request.overrides if request else {}
        overrides = {} if result.workloads else overrides  # each row gives its own
        size = " ".join([_size(result), *(f"{name}={value}" for name, value in overrides.items())])
        console.print(Text(f"{result.device} ({result.device_name}), {size}, {result.elapsed_s:.1f} s", "dim"))
    advice = f" ({', or '.join(map(_advice, result.suggestions))})" if result.suggestions else ""
    console.print(Text.assemble(status_label(result.status), " ", result.summary, (advice, "cyan")))


def _size(result: Result) -> str:
    if len(result.workloads) == 1:
        return f"workload {result.workloads[0].name} {result.workloads[0].constants}".strip()
    return f"{len(result.workloads)} workloads" if result.workloads else f"size {result.size}"


def _advice(suggestion: Suggestion) -> str:
    return _ADVICE[suggestion.about].format(suggestion.value)


def status_label(status: Status) -> Text:
    return Text(f"[{status}]", _STATUS_STYLES.get(status, "bold red"))


def _diagnostic(item: Diagnostic, source: str) -> Text:
    place = f"{item.file}:{item.line}:{item.column}: "
    text = Text.assemble((place, "bold"), (f"{item.severity}: ", _SEVERITY_STYLES[item.severity]), item.message)
    lines = source.split("\n")
    if 0 < item.line <= len(lines):
        start = max(0, item.column - EXCERPT_WIDTH * 3 // 4)
        excerpt = lines[item.line - 1][start : start + EXCERPT_WIDTH].replace("\t", " ")
        column = item.column - 1 - start
        marked = excerpt[column : (item.end_column or item.column) - 1 - start]
        text.append(f"\n    {excerpt}\n    {' ' * Text(excerpt[:column]).cell_len}")
        text.append("^" * max(1, Text(marked).cell_len), _SEVERITY_STYLES[item.severity])
    return text.append(f"\n    hint: {item.hint}", "cyan") if item.hint else text


def _print_check(console: Console, report: CheckReport) -> None:
    table = plain_table("", "shape", "error", "reference's error", "error / bound")
    for output in report.outputs:
        figures = map(_figure, (output.max_error, output.reference_error, output.over_bound))
        table.add_row(output.name, "×".join(map(str, output.shape)) or "scalar", *figures)
    console.print(table)
    if report.tightest and not report.dtype:
        console.print(f"Tightest precision met: {report.tightest}")
    if close := report.allclose:
        verdict = "passes" if close.passed else "fails"
        tolerances = f"atol {close.atol:g}, rtol {close.rtol:g}"
        console.print(f"One trial of allclose ({tolerances}): {verdict}. {close.disagreement or ''}")


def _figure(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "not finite"


def print_problems(listing: list[dict[str, Any]]) -> None:
    console = console_for()
    for problem in listing:
        console.print(Text.assemble((problem["name"], "bold"), "  ", problem["description"]))
        console.print(Text("  " + " ".join(f"{name}={value}" for name, value in problem["constants"].items()), "dim"))
        for kernel in problem["kernels"]:
            console.print(f"  {kernel['name']} ({kernel['requires']}): {kernel['description']}")
    console.print(Text(f"The kernels are in {shipped_dir('kernels')}", "dim"))


def print_environment(environment: Environment, summary: str) -> None:
    console = console_for()
    marks = {"ok": Text("ok", "green"), "missing": Text("missing", "bold red"), "optional": Text("absent", "yellow")}
    table = plain_table("", "", "")
    table.columns[2].overflow = "fold"
    for component in environment.components:
        table.add_row(component.name, marks[component.state], Text(component.detail))
    console.print(table, soft_wrap=False)
    # Below the table, which would break a command into lines that cannot be pasted.
    for component in environment.components:
        if component.remedy and component.state != "ok":
            console.print(Text.assemble(f"{component.name}: ", (component.remedy, "cyan")))
    console.print(summary)


def print_history(entries: list[Entry]) -> None:
    table = plain_table("run", "when", "action", "problem", "candidate", "size", "status", "ms")
    for entry in entries:
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(entry.time))
        taken = "" if entry.median_ms is None else f"{entry.median_ms:.4g}{'' if entry.status == 'ok' else ' (wrong)'}"
        cells = entry.action, entry.problem, entry.candidate.rpartition("/")[2], entry.size, entry.status, taken
        table.add_row(str(entry.id), when, *cells)
    console_for().print(table if entries else "No runs were found.", soft_wrap=False)
