"""The window's panels that start out of sight.

Each is made when it is first shown or asked for, and then catches up with the state.
"""

from functools import cached_property
from typing import Any

from workbench.core.request import Action
from workbench.history import History
from workbench.ui.documents.files import Files
from workbench.ui.documents.rewrites import Rewrites
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model.state import Focus, Store
from workbench.ui.panels.assembly import AssemblyPanel
from workbench.ui.panels.errors import ErrorsPanel
from workbench.ui.panels.folder import FolderPanel
from workbench.ui.panels.history import HistoryPanel
from workbench.ui.panels.options import OptionsPanel
from workbench.ui.panels.outline import OutlinePanel
from workbench.ui.panels.profile import ProfilePanel
from workbench.ui.panels.reference import SizesPanel
from workbench.ui.panels.shapes import ShapesPanel
from workbench.ui.panels.sweep import SweepPanel
from workbench.ui.panels.timings import SamplesPanel, TimingsPanel
from workbench.ui.panels.tune import TunePanel
from workbench.ui.panels.verdict import VerdictPanel
from workbench.ui.runs.controller import Controller
from workbench.ui.shell.docks import Docks
from workbench.ui.shell.navigator import Navigator
from workbench.ui.shell.plot_preload import PlotPreload
from workbench.ui.tasks import Tasks


class LazyPanels:
    """A base of the window, which sets these."""

    store: Store
    tasks: Tasks
    controller: Controller
    tabs: Tabs
    files: Files
    docks: Docks
    navigator: Navigator
    rewrites: Rewrites
    plot_preload: PlotPreload
    _runs: History
    _opened: float

    @cached_property
    def sizes(self) -> SizesPanel:
        return self.docks.fill("sizes", SizesPanel(self.store))

    @cached_property
    def options(self) -> OptionsPanel:
        return self.docks.fill("options", OptionsPanel(self.store))

    @cached_property
    def outline(self) -> OutlinePanel:
        panel = OutlinePanel(self.store, self.tasks)
        panel.chosen.connect(self.navigator.go_to)
        return self.docks.fill("outline", panel)

    @cached_property
    def folder(self) -> FolderPanel:
        panel = FolderPanel(self.store, self.tasks)
        panel.open_requested.connect(self.files.ask_folder)
        panel.problem_chosen.connect(self.files.take_problem)
        return self.docks.fill("folder", panel)

    @cached_property
    def verdict(self) -> VerdictPanel:
        panel = VerdictPanel(self.store)
        panel.seed_chosen.connect(self._repeat_from)
        return self.docks.fill("verdict", panel)

    @cached_property
    def errors(self) -> ErrorsPanel:
        panel = ErrorsPanel(self.store)
        panel.chosen.connect(self._show_element)
        return self.docks.fill("errors", panel)

    @cached_property
    def history(self) -> HistoryPanel:
        panel = HistoryPanel(self.store, self.tasks, self._runs, self.plot_preload.when_loaded, self._opened)
        panel.restore_requested.connect(self.files.restore)
        return self.docks.fill("history", panel)

    @cached_property
    def shapes(self) -> ShapesPanel:
        return self.docks.fill("shapes", ShapesPanel(self.store))

    @cached_property
    def timings(self) -> TimingsPanel:
        return self.docks.fill("timings", TimingsPanel(self.store))

    @cached_property
    def samples(self) -> SamplesPanel:
        return self.docks.fill("samples", SamplesPanel(self.store))

    @cached_property
    def profile(self) -> ProfilePanel:
        panel = ProfilePanel(self.store)
        panel.run_requested.connect(self.run)
        panel.counters_requested.connect(lambda kernel: self.run("profile", counters_for=kernel))
        panel.place_chosen.connect(self.navigator.show_judged)
        return self.docks.fill("profile", panel)

    @cached_property
    def assembly(self) -> AssemblyPanel:
        panel = AssemblyPanel(self.store)
        panel.run_requested.connect(self.run)
        panel.place_chosen.connect(self.navigator.show_judged)
        return self.docks.fill("assembly", panel)

    @cached_property
    def sweep(self) -> SweepPanel:
        panel = SweepPanel(self.store)
        panel.run_requested.connect(self.run)
        return self.docks.fill("sweep", panel)

    @cached_property
    def tune(self) -> TunePanel:
        panel = TunePanel(self.store)
        panel.run_requested.connect(self.run)
        panel.apply_requested.connect(self.rewrites.apply_variant)
        return self.docks.fill("tune", panel)

    def run(self, action: Action, **fields: Any) -> None:
        self.tabs.publish()
        if action == "sweep" and not fields:
            if (chosen := self.sweep.chosen()) is None:
                self.docks.reveal("sweep")
                return
            fields = chosen
        self.controller.run(action, **fields)

    def _repeat_from(self, seed: int) -> None:
        self.store.set_check(seed=seed)
        self.run("check")

    def _show_element(self, focus: Focus) -> None:
        self.docks.reveal("heatmap")
        self.store.update(output=focus.output, focus=focus)
