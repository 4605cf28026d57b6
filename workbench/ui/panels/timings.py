"""The benchmark: candidate against reference."""

from functools import cached_property
from typing import TYPE_CHECKING

from workbench.ui import widgets, wording
from workbench.ui.panels.caption import Caption
from workbench.ui.state import State, Store

if TYPE_CHECKING:
    from workbench.ui.plots.timing_bars import TimingBars


class TimingsPanel(widgets.Panel):
    def __init__(self, store: Store) -> None:
        super().__init__("chart")
        self.caption = Caption()
        self._layout = widgets.column(self.content, self.caption)
        store.watch(lambda s: (s.dossier.bench, s.out_of_date(s.dossier.bench), s.theme, s.job is None), self._render)

    @cached_property
    def figure(self) -> "TimingBars":
        from workbench.ui.plots.timing_bars import TimingBars

        figure = TimingBars()
        self._layout.addWidget(figure, 1)
        return figure

    def _render(self, state: State) -> None:
        outcome = state.dossier.bench
        if outcome is None:
            self.show_hint("Benchmark (F6) times the candidate against the reference.")
            return
        result = outcome.result
        wrong = result.status == "incorrect"
        speeds = [wording.speed_against(result, timing.name) for timing in result.timings if timing.name != "candidate"]
        parts = [
            "Wrong result: this time does not count" if wrong else "",
            ", ".join(filter(None, speeds)),
            "more to come…" if outcome.interim and state.job else "",
            f"{result.size} size" if result.size else "",
            "medians with 95% intervals",
        ]
        self.caption.say(state, outcome, "  ·  ".join(filter(None, parts)), "bad" if wrong else "muted")
        self.figure.draw(result.timings, wrong, state.theme)
        self.show_content()
