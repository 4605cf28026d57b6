"""The first page of Profile: why one kernel is slow, with links to its lines."""

from html import escape

from PySide6.QtCore import QUrl

from workbench.core.durations import duration
from workbench.core.profile import Bottleneck, KernelProfile
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import RunResult
from workbench.ui.model.theme import Theme, Tone
from workbench.ui.panels.context import PanelContext

HOTTEST_LINES = 5
_WHY_UNMEASURED = ("timeline_empty", "counters_unavailable", "no_machine_code")


class FindingsPage(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("profile")
        self._navigator = context.navigator
        self._run: RunResult | None = None
        self._places: list[tuple[str, int]] = []  # a link's address is its number in here
        self.text = widgets.browser("Findings")
        self.text.anchorClicked.connect(self._follow)
        widgets.column(self.content, self.text)

    def show_run(self, run: RunResult, theme: Theme) -> None:
        scrolled = self.text.verticalScrollBar().value() if run is self._run else 0
        self._run, self._theme, self._places = run, theme, []
        reasons = " ".join(finding.message for finding in run.result.findings if finding.code in _WHY_UNMEASURED)
        if (profile := run.result.profile) is None:
            usual = (
                "The findings follow when the counters have been read."
                if run.interim
                else "Findings are made for kernels that run on a GPU."
            )
            self.show_hint(wording.prose(reasons) or usual)
            return
        time = "" if profile.time_ms is None else f" ({duration(profile.time_ms)})"
        parts = [self._paragraph(f"{profile.heading.removesuffix('.')}{time}.", "muted", top=0)]
        parts += [self._bottleneck(number, each) for number, each in enumerate(profile.bottlenecks, 1)]
        if not profile.bottlenecks:
            parts.append(self._paragraph(profile.all_clear))
        parts.append(self._paragraph(f"{profile.occupancy.sentence if profile.occupancy else ''} {profile.busiest}"))
        if profile.measured:
            parts.append(self._hottest(profile))
        else:
            parts.append(self._paragraph(f"This is from the machine code alone. {reasons}", "muted"))
        self.text.setHtml("".join(parts))
        self.text.verticalScrollBar().setValue(scrolled)
        self.show_content()

    def _follow(self, link: QUrl) -> None:
        if self._run:
            self._navigator.show_line_of_run(self._run.request, *self._places[int(link.fragment())])

    def _toned(self, text: str, tone: Tone) -> str:
        return f"<span style='color:{self._theme.colour(tone)}'>{escape(wording.prose(text))}</span>"

    def _paragraph(self, text: str, tone: Tone = "text", top: int = 10) -> str:
        return f"<p style='margin:{top}px 0 0 0'>{self._toned(text, tone)}</p>"

    def _link(self, file: str | None, line: int | None) -> str:
        if not (self._run and file and line):
            return ""
        self._places.append((file, line))
        title = f"line&nbsp;{line}" + ("" if file == self._run.request.candidate.name else f" of {escape(file)}")
        return f"<a href='#{len(self._places) - 1}' style='color:{self._theme.accent}'>{title}</a>"

    def _bottleneck(self, number: int, found: Bottleneck) -> str:
        gain = found.gain_text and self._toned(found.gain_text.replace(" ", "\N{NO-BREAK SPACE}"), "warn")
        place = self._link(found.file, found.line)
        if found.called_from:
            place += f"{self._toned(', called from ', 'muted')}{self._link(found.file, found.called_from)}"
        head = " · ".join(filter(None, (f"<b>{number}. {escape(found.title)}</b>", place, gain)))
        body = f"{self._toned(found.evidence, 'muted')} {self._toned(found.advice, 'text')}"
        return f"<p style='margin:10px 0 0 0'>{head}</p><p style='margin:2px 0 0 15px'>{body}</p>"

    def _hottest(self, profile: KernelProfile) -> str:
        cell = "style='padding:1px 12px 0 0'"
        rows = "".join(
            f"<tr><td align='right' {cell}>{cost.own_share:.0%}</td><td {cell}>{self._link(cost.file, cost.line)}</td>"
            f"<td {cell}>{self._toned(cost.note, 'muted')}</td></tr>"
            for cost in profile.lines[:HOTTEST_LINES]
            if cost.own_share and cost.own_share >= 0.01
        )
        return rows and f"{self._paragraph('The hottest lines', 'muted')}<table cellspacing='0'>{rows}</table>"
