"""The numbers behind the verdict."""

from collections.abc import Iterable, Sequence
from html import escape

from PySide6.QtCore import QUrl

from workbench.core import sent
from workbench.core.actions import JOB_KINDS
from workbench.core.published import FormatVerdict
from workbench.core.report import CheckReport
from workbench.core.result import Result
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.model.theme import SEVERITY_TONES, Theme, Tone
from workbench.ui.model.wording import number
from workbench.ui.panels.context import PanelContext


class VerdictPanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("passed")
        store = context.store
        self._context = context
        self.view = widgets.browser("Verdict")
        self.view.anchorClicked.connect(self._repeat_with_seed)
        widgets.column(self.content, self.view)
        self.filled_by(store, *JOB_KINDS)
        store.watch(lambda state: (state.shown(state.results.latest), state.results.check), self._render)

    def _render(self, state: State) -> None:
        if run := state.results.latest:
            scroll = self.view.verticalScrollBar().value()
            folder = f"{state.problem.project.folder}/" if state.problem and state.problem.project.folder else ""
            page = _Page(state.theme).write(run.result, state.out_of_date(run), folder, _chosen_workload(state))
            self.view.setHtml(page)
            self.view.verticalScrollBar().setValue(scroll)
            self.show_content()
        else:
            self.show_hint("Run Correctness (F5) puts the errors, the trials and what allclose says here.")

    def _repeat_with_seed(self, link: QUrl) -> None:
        self._context.store.set_check(seed=int(link.fragment()))
        self._context.run("check")


def _chosen_workload(state: State) -> Result | None:
    """Of a run of several workloads, the one whose numbers are shown."""
    results = state.results
    if not (results.latest and len(results.latest.result.workloads) > 1):
        return None
    kind, name = results.chosen_row or ("", "")
    run = results.rows.get(name if kind == "workload" else results.latest.result.workload)
    return run.result if run else None


class _Page:
    """Builds the markup. Every piece of text passes through `_toned` or `escape`."""

    def __init__(self, theme: Theme) -> None:
        self._theme = theme
        self._parts: list[str] = []

    def write(self, result: Result, stale: bool, folder: str = "", workload: Result | None = None) -> str:
        """The names of the problem's files are shown without `folder`."""
        if stale:
            self._paragraph(self._toned("Out of date: the file or the problem has changed since this run.", "warn"))
        self._paragraph(self._toned(wording.prose(result.summary), wording.headline(result).tone))
        for finding in result.findings:
            if finding.message != result.summary:
                kind = self._toned(finding.severity.capitalize() + ":", SEVERITY_TONES[finding.severity])
                self._paragraph(f"{kind} {escape(wording.prose(finding.message))}")
        judged = workload or result
        if workload:
            summary = "" if workload.summary in result.summary else wording.prose(workload.summary)
            self._paragraph(f"<b>Workload {escape(workload.workloads[0].label)}.</b> {escape(summary)}")
        if judged.check:
            self._check(judged.check, judged.status != "incorrect", judged.format_verdict)
        if result.builds:
            rows = ([escape(b.name), escape(wording.build(b)), escape(b.note or "")] for b in result.builds)
            self._table(
                ("Built", "Build", "Why not the fast build" if any(b.note for b in result.builds) else ""), rows
            )
        if result.kernels:
            rows = ([escape(k.name), escape(k.arch), escape(wording.resources([k]))] for k in result.kernels)
            self._table(("Kernel", "Architecture", "Resources"), rows)
        if result.sent:
            rows = ([escape(f.name.removeprefix(folder)), f.used_by, sent.size_text(f.size_bytes)] for f in result.sent)
            self._table((f"Also sent: {sent.total_text(result.sent)}", "Used by", "Size"), rows)
        return "".join(self._parts)

    def _check(self, report: CheckReport, passed: bool, theirs: FormatVerdict | None) -> None:
        for output in report.outputs:
            if output.pattern and output.pattern not in "".join(self._parts):
                named = f" in {output.name}" if len(report.outputs) > 1 else ""
                self._paragraph(f"{self._toned(f'Pattern{named}:', 'accent')} {escape(output.pattern)}")
        method = f"{report.bound_name} tolerance, against {report.truth}"
        if report.random == "statistical":
            method += "; means and spreads only"
        decided = theirs is not None and theirs.decides
        if decided:
            method = "the task's checker on new inputs, in guarded memory"
        verdicts = [["Workbench", self._mark(passed), escape(method)]]
        if theirs:
            verdicts.append([escape(theirs.format), self._mark(theirs.passed), escape(theirs.method)])
        if allclose := report.allclose:
            tolerances = f"one trial, atol {allclose.atol:g}, rtol {allclose.rtol:g}; approximates KernelBench's test"
            verdicts.append(["allclose", self._mark(allclose.passed), tolerances])
        self._table(("Judge", "Verdict", "Method"), verdicts)
        if theirs and theirs.message and escape(theirs.message) not in "".join(self._parts):
            self._paragraph(f"{self._toned(f'{theirs.format}:', 'muted')} {escape(theirs.message)}")
        if decided:
            rows = ([escape(trial.name), self._mark(trial.passed), str(trial.seed)] for trial in report.trials)
            self._table(("Trial", "Verdict", "Seed"), rows)
            return
        if allclose and allclose.disagreement:
            self._paragraph(self._toned(allclose.disagreement, "warn"))
        unknown = "cannot be told from these outputs" if passed else "none"
        if not report.dtype:
            self._paragraph(f"{self._toned('Tightest precision met:', 'muted')} {report.tightest or unknown}")
        self._table(
            ("Output", "Worst error", "Reference's own", wording.OVER_TOLERANCE, "Wrong"),
            (
                [
                    escape(output.name),
                    number(output.max_error),
                    number(output.reference_error),
                    self._toned(wording.of_bound(output.over_bound), "bad" if output.wrong else "text"),
                    escape(wording.wrong_elements(output)),
                ]
                for output in report.outputs
            ),
        )
        self._table(
            ("Trial", "Verdict", wording.OVER_TOLERANCE, "Seed", ""),
            (
                [
                    escape(trial.name),
                    self._mark(trial.passed),
                    wording.of_bound(trial.over_bound),
                    f"<a href='#{trial.seed}'>{trial.seed}</a>",
                    self._toned("in the heatmap" if place == report.shown_trial else "", "muted"),
                ]
                for place, trial in enumerate(report.trials)
            ),
        )

    def _mark(self, passed: bool) -> str:
        return self._toned("✓ passes", "good") if passed else self._toned("✗ fails", "bad")

    def _toned(self, text: str, tone: Tone) -> str:
        return f"<span style='color:{self._theme.colour(tone)}'>{escape(text)}</span>"

    def _paragraph(self, markup: str) -> None:
        self._parts.append(f"<p style='margin:0 0 7px 0; white-space:pre-wrap'>{markup}</p>")

    def _table(self, headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        rule = f"border-bottom:1px solid {self._theme.border};"
        head = "".join(f"<td style='{rule} padding:2px 14px 2px 0'>{self._toned(h, 'muted')}</td>" for h in headers)
        body = "".join(
            "<tr>" + "".join(f"<td style='padding:2px 14px 1px 0'>{cell}</td>" for cell in row) + "</tr>"
            for row in rows
        )
        self._parts.append(
            f"<table width='99%' cellspacing='0' style='margin:10px 0 9px 0; border-collapse:collapse'>"
            f"<tr>{head}</tr>{body}</table>"
        )
