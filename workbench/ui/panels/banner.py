"""The verdict, large, across the window; while a job runs, its stage and time."""

import time

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QFrame, QProgressBar, QPushButton, QVBoxLayout

from workbench.core.actions import JOB_KINDS
from workbench.core.published import FormatVerdict
from workbench.core.request import Request
from workbench.core.result import Result
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.state import RunResult, State, Store
from workbench.ui.model.wording import Headline


class Banner(QFrame):
    run_requested = Signal(str)

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.setObjectName("banner")
        self._store = store
        self._picture = widgets.label()
        self.headline, self.speed = widgets.label(), widgets.label()
        for big, points in ((self.headline, 1.8), (self.speed, 1.25)):
            font = big.font()
            font.setPointSizeF(font.pointSizeF() * points)
            font.setBold(True)
            big.setFont(font)
        self.summary, self.detail = widgets.ElidedLabel(), widgets.ElidedLabel(muted=True)
        self.stale = widgets.label("Out of date")
        self.stale.setObjectName("stale")
        self.stale.setToolTip("The file or the problem has changed since this run.")
        self.format_verdict = widgets.label()
        self.sanitize_button = QPushButton("Sanitize")
        self.sanitize_button.setToolTip("Run compute-sanitizer to find the line that made the illegal access")
        self.sanitize_button.clicked.connect(lambda: self.run_requested.emit("sanitize"))
        self.explain_button = QPushButton("Explain")
        self.explain_button.setToolTip("Follow the worst element to the line that made it (Ctrl+F5)")
        self.explain_button.clicked.connect(lambda: self.run_requested.emit("explain"))
        self.backward_button = QPushButton("Check Backward")
        self.backward_button.setToolTip("The candidate has a backward pass of its own. Turn Backward on, and check it")
        self.backward_button.clicked.connect(self._check_backward)
        self._progress = QProgressBar(textVisible=False)
        self._progress.setFixedHeight(2)
        lines = QVBoxLayout()
        lines.setSpacing(1)
        lines.setAlignment(Qt.AlignmentFlag.AlignVCenter)
        lines.addWidget(self.summary)
        lines.addWidget(self.detail)
        layout = widgets.row(self._picture, self.headline, margins=(12, 4, 14, 2), spacing=10)
        layout.addSpacing(6)
        layout.addLayout(lines, 1)
        buttons = self.sanitize_button, self.explain_button, self.backward_button
        for widget in (self.stale, self.format_verdict, *buttons, self.speed):
            layout.addWidget(widget, 0, Qt.AlignmentFlag.AlignVCenter)
        widgets.column(self, layout, self._progress)
        self.setFixedHeight(self.fontMetrics().height() * 2 + 20)
        self._clock = QTimer(self, interval=100)
        self._clock.timeout.connect(self._tick)
        self._painted: object = None
        store.watch(
            lambda state: (
                state.job,
                state.results.latest,
                state.out_of_date(state.results.latest),
                (state.theme, state.rebound),
                (state.environment, state.host, state.connection),
                (state.candidate is None, state.problem is None, state.in_front and state.in_front.name),
            ),
            self._render,
        )

    def _render(self, state: State) -> None:
        run = None if state.job else state.results.latest
        stale = state.out_of_date(run)
        result = run.result if run else None
        self.stale.setVisible(stale)
        self._show_format_verdict(state, result.format_verdict if result else None, stale)
        self.sanitize_button.setVisible(
            bool(result and not result.kind.under_sanitizer and _has_illegal_address(result))
        )
        self.explain_button.setVisible(bool(result and _can_be_explained(result)))
        self.backward_button.setVisible(bool(result and wording.leaves_backward_unchecked(result)))
        self.speed.setText(_speed_text(state.results.latest, bool(state.job)))
        self._progress.setRange(0, 0 if state.job and state.job.stage.fraction is None else 100)
        self._progress.setValue(round(100 * (state.job.stage.fraction or 0)) if state.job else 0)
        if job := state.job:
            headline = Headline(
                "Cancelling" if job.cancelling else JOB_KINDS[job.action].progress_title, "busy", "accent"
            )
            self.summary.setText(job.stage.text)
            self._tick()
            self._clock.start()
        elif run and result:
            headline = wording.headline(result)
            self.summary.setText(wording.verdict_line(result))
            self.detail.setText(_detail(run.request, result))
        else:
            headline = Headline("Ready", "chip", "muted")
            ready = "Run Correctness (F5) builds the kernel and checks it against the reference."
            ready = ready if state.problem else "Choose the problem to check this file against."
            if state.candidate is None:
                unused = f"No open candidate uses {state.in_front.name}." if state.in_front else ""
                ready = unused or "Choose a problem, or open a candidate."
            self.summary.setText(wording.with_keys(ready, state.rebound))
            self.detail.setText(_device_note(state))
        if not state.job:
            self._clock.stop()
        self.headline.setText(headline.text)
        self._paint(state, headline, stale)

    def _show_format_verdict(self, state: State, verdict: FormatVerdict | None, stale: bool) -> None:
        self.format_verdict.setVisible(verdict is not None)
        if verdict:
            colour = state.theme.colour("muted" if stale else "good" if verdict.passed else "bad")
            self.format_verdict.setText(f"{verdict.format}: {verdict.mark}")
            self.format_verdict.setToolTip(widgets.tooltip(verdict.sentence))
            self.format_verdict.setStyleSheet(
                f"QLabel {{ color: {colour}; border: 1px solid {colour}; border-radius: 4px; padding: 2px 4px; }}"
            )

    def _check_backward(self) -> None:
        self._store.set_backward(True)
        self.run_requested.emit("check")

    def _paint(self, state: State, headline: Headline, stale: bool) -> None:
        theme, tone = state.theme, "muted" if stale else headline.tone
        if self._painted == (look := (theme, tone, headline.icon)):
            return
        self._painted = look
        colour = theme.colour(tone)
        self._picture.setPixmap(appearance.icon(headline.icon, theme, tone).pixmap(28))
        self.headline.setStyleSheet(f"color: {colour}")
        background = theme.base if tone == "muted" else theme.tint(tone, 0.14)
        self.setStyleSheet(
            f"#banner {{ background: {background}; border-left: 4px solid {colour}; }}"
            f"#stale {{ color: {theme.warn}; border: 1px solid {theme.warn}; border-radius: 4px; padding: 2px 4px; }}"
        )

    def _tick(self) -> None:
        if job := self._store.state.job:
            self.detail.setText(f"{time.monotonic() - job.started:.1f} s")


def _has_illegal_address(result: Result) -> bool:
    return any(finding.code == "illegal_address" for finding in result.findings)


def _can_be_explained(result: Result) -> bool:
    """Wrong values at the size that Explain would check again."""
    has_wrong_values = result.check is not None and any(output.wrong for output in result.check.outputs)
    return has_wrong_values and result.kind.reports_allclose and result.explanation is None


def _speed_text(run: RunResult | None, busy: bool) -> str:
    if run is None or (busy and not run.interim):
        return ""
    if run.result.status == "incorrect":  # its time does not count, and the room goes to what is wrong
        return ""
    speed = wording.speed_against(run.result) or ""
    return speed[:1].upper() + speed[1:]


def _target(result: Result) -> str:
    """Where it ran; or for device code that was only compiled, what for."""
    architectures = sorted({kernel.arch for kernel in result.kernels})
    if architectures and not result.kind.runs_candidate:
        return f"for {', '.join(architectures)}"
    return result.device_name or result.device


def _detail(request: Request, result: Result) -> str:
    warnings = sum(finding.severity == "warning" for finding in result.findings)
    parts = [
        f"{result.kind.title}: {wording.files_run(request)}",
        f"{wording.counted(warnings, 'warning')} in Verdict" if warnings else "",
        wording.change(result),
        _target(result),
        wording.size_run(request, result),
        "with backward" if request.backward else "",
        f"{result.elapsed_s:.1f} s",
        *dict.fromkeys(wording.build(build) + (f" ({build.note})" if build.note else "") for build in result.builds),
    ]
    return "  ·  ".join(filter(None, parts))


def _device_note(state: State) -> str:
    if state.host and state.connection:
        return f"Connecting to {state.host.label}…" if state.connecting else f"Not connected to {state.host.label}."
    if state.environment is None:
        return "Starting the worker…"
    if missing := [component.name for component in state.environment.components if component.state == "missing"]:
        return f"Missing: {', '.join(missing)}. Help → Environment says what to do."
    if not state.environment.gpus:
        where = f"on {state.host.label}" if state.host else "here"
        return f"No GPU {where}: Compile still builds CUDA, and C++ and Triton kernels run on the CPU."
    return ", ".join(f"{gpu.name} ({gpu.arch})" for gpu in state.environment.gpus)
