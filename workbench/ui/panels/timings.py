"""The benchmark: candidate against reference, and the samples behind the medians."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from workbench.core.result import Timing
from workbench.ui import widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext

if TYPE_CHECKING:
    from workbench.ui.plots.lines import SampleSpread
    from workbench.ui.plots.timing_bars import TimingBars

_SUFFIXES = {"": "", "as CUDA graphs": ", as a graph"}  # by the title of a group of timings


def _note(timing: Timing, peers: Sequence[Timing]) -> str:
    """The candidate's bar has its speed-up over eager. The others' bars speak only of themselves."""
    gain = next((peer.speedup for peer in peers if peer.name == "eager" and timing.name == "candidate"), None)
    parts = (
        f"speed-up {gain.ratio:.3g}× ({gain.low:.3g} to {gain.high:.3g})" if gain else "",
        f"{wording.size(timing.peak_memory_bytes)} peak" if timing.peak_memory_bytes else "",
    )
    return " · ".join(filter(None, parts))


def _speed_ups(timings: Sequence[Timing]) -> str:
    return "\n".join(
        f"Speed-up over {wording.timing_name(timing)}: {gain.ratio:.3g}× ({gain.low:.3g} to {gain.high:.3g})"
        for timing in timings
        if (gain := timing.speedup)
    )


class TimingsPanel(widgets.Panel):
    """A bar for the median time of the candidate and of each baseline."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("chart")
        store = context.store
        self.caption = Caption()
        self._layout = widgets.column(self.content, self.caption)
        self.filled_by(store, "bench")
        store.watch(lambda state: (state.shown(state.results.bench), state.job is None), self._render)

    @cached_property
    def figure(self) -> "TimingBars":
        from workbench.ui.plots.timing_bars import TimingBars

        self._layout.addWidget(figure := TimingBars(), 1)
        return figure

    @property
    def has_figure(self) -> bool:
        return not self.is_empty()

    def _render(self, state: State) -> None:
        run = state.results.bench
        if run is None:
            self.show_hint("Benchmark (F6) times the candidate against the reference.")
            return
        from workbench.ui.plots.timing_bars import Bar

        result = run.result
        wrong = result.status == "incorrect"
        parts = [
            "Wrong result: this time does not count" if wrong else "",
            "Still timing…" if run.interim and state.job else "",
            f"Both passes: {wording.duration(result.timings[0].median_ms)}" if result.passes else "",
            wording.floor(result) or wording.speed_against(result),
            wording.change(result),
            wording.size_run(run.request, result),
        ]
        self.caption.show_text(state, run, "  ·  ".join(filter(None, parts)), "bad" if wrong else "muted")
        bars = [
            Bar(
                wording.timing_name(t) + _SUFFIXES.get(title, f", {title}"),
                t,
                "other" if t.name != "candidate" else "wrong" if wrong else "ours",
                _note(t, timings),
            )
            for title, timings in result.timing_groups
            if title != "both"
            for t in timings
        ]
        self.wanted_height = self.figure.height_for(len(bars)) + self.caption.sizeHint().height()
        self.figure.setToolTip(widgets.tooltip(_speed_ups(result.timings)))
        has_floor = result.roofline and not result.passes  # it is that of the two passes together
        self.figure.draw(bars, result.roofline.floor_ms if result.roofline and has_floor else None, state.theme)
        self.show_content()


class SamplesPanel(widgets.Panel):
    """How the benchmark's samples spread about their medians."""

    def __init__(self, context: PanelContext) -> None:
        super().__init__("chart")
        store = context.store
        self.caption = Caption()
        self._layout = widgets.column(self.content, self.caption)
        self.filled_by(store, "bench")
        store.watch(lambda state: state.shown(state.results.bench), self._render)

    @cached_property
    def figure(self) -> "SampleSpread":
        from workbench.ui.plots.lines import SampleSpread

        self._layout.addWidget(figure := SampleSpread(), 1)
        return figure

    @property
    def has_figure(self) -> bool:
        return not self.is_empty()

    def _render(self, state: State) -> None:
        run = state.results.bench
        if run and (timings := [timing for timing in run.result.timings if timing.samples_ms]):
            self.caption.show_text(state, run, "")
            self.caption.setVisible(state.out_of_date(run))
            self.figure.draw(timings, run.result.status == "incorrect", state.theme)
            self.show_content()
        elif run and run.result.workloads:
            self.show_hint("To see the samples of a workload, right-click it in Workloads and benchmark it alone.")
        else:
            self.show_hint("Benchmark (F6) shows the spread of its samples here, as they come in.")
