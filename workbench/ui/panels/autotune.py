"""The configurations that `@triton.autotune` tried, with their times."""

from workbench.core.performance import Autotuning
from workbench.ui import appearance, widgets
from workbench.ui.model import wording
from workbench.ui.model.state import State
from workbench.ui.panels.caption import Caption
from workbench.ui.panels.context import PanelContext


class AutotunePanel(widgets.Panel):
    def __init__(self, context: PanelContext) -> None:
        super().__init__("options")
        self._store, self._navigator = context.store, context.navigator
        self._rows: list[Autotuning] = []  # the tuning that each row of the table belongs to
        self.caption = Caption()
        self.table = widgets.Table("Kernel", "Configuration", "Time", "Outcome")
        widgets.column(self.content, self.caption, self.table).setStretch(1, 1)
        self.table.itemActivated.connect(self._show_kernel)
        self._store.watch(lambda state: state.shown(state.results.autotune), self._render)

    def _show_kernel(self) -> None:
        if run := self._store.state.results.autotune:
            tuning = self._rows[self.table.currentIndex().row()]
            self._navigator.show_line_of_run(run.request, tuning.file, tuning.line)

    def _render(self, state: State) -> None:
        run = state.results.autotune
        self.table.clear()
        self._rows = []
        if run is None:
            self.show_hint("Run a kernel with @triton.autotune on a GPU to see the time of each configuration here.")
            return
        for tuning in run.result.autotuning:
            self._add(tuning, state)
        self.table.fit_columns()
        remembered = all(tuning.remembered for tuning in run.result.autotuning)
        when = "Times from an earlier run, as the kernel has not changed" if remembered else "Tuned in this run"
        self.caption.show_text(state, run, f"{when}  ·  {wording.size_run(run.request, run.result)}")
        self.show_content()

    def _add(self, tuning: Autotuning, state: State) -> None:
        best, title = tuning.configs[0], tuning.kernel + (f" at {tuning.key}" if tuning.key else "")
        for config in tuning.configs:
            name = title if config is best else ""
            if config.median_ms is None or not best.median_ms:
                row = self.table.add(name, config.name, "", "cannot run")
            else:
                outcome = "chosen" if config is best else f"{wording.ratio(config.median_ms / best.median_ms)} the time"
                row = self.table.add(name, config.name, wording.duration(config.median_ms), outcome)
            if config is best and best.median_ms:
                row.setIcon(1, appearance.icon("passed", state.theme, "good"))
            self._rows.append(tuning)
