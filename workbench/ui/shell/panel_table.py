"""The table of panels. The docks, the menus, the figure export and the focus after a run are all built from it."""

from workbench.ui.panels.assembly import AssemblyPanel
from workbench.ui.panels.diagnostics import DiagnosticsPanel
from workbench.ui.panels.errors import ErrorsPanel
from workbench.ui.panels.folder import FolderPanel
from workbench.ui.panels.heatmap import HeatmapPanel
from workbench.ui.panels.history import HistoryPanel
from workbench.ui.panels.log import LogPanel
from workbench.ui.panels.options import OptionsPanel
from workbench.ui.panels.outline import OutlinePanel
from workbench.ui.panels.profile import ProfilePanel
from workbench.ui.panels.reference import ReferencePanel, SizesPanel
from workbench.ui.panels.shapes import ShapesPanel
from workbench.ui.panels.sweep import SweepPanel
from workbench.ui.panels.timings import SamplesPanel, TimingsPanel
from workbench.ui.panels.tune import TunePanel
from workbench.ui.panels.verdict import VerdictPanel
from workbench.ui.shell.panel_spec import FigurePanelSpec, PanelSpec, PanelTable


class Panels(PanelTable):
    """Every panel, in the order of the tabs. The first of each place starts in front.

    `Panels.log` is the row, and `window.panels.log` is the widget. Users' stored layouts hold the rows' names, so
    renaming or removing one needs a migration.
    """

    reference = PanelSpec("Reference", "top_right", ReferencePanel, "Alt+1", lazy=False)
    sizes = PanelSpec("Sizes", "top_right", SizesPanel, "Alt+2")
    outline = PanelSpec("Outline", "top_right", OutlinePanel, "Ctrl+Shift+U")
    folder = PanelSpec("Folder", "top_right", FolderPanel, "Ctrl+Shift+E")
    options = PanelSpec("Options", "top_right", OptionsPanel, "Alt+0")

    heatmap = FigurePanelSpec(
        "Heatmap", "bottom_right", HeatmapPanel, "Alt+3", lazy=False, figure_title="Heatmap", preload=True
    )
    verdict = PanelSpec("Verdict", "bottom_right", VerdictPanel, "Alt+4")
    errors = FigurePanelSpec(
        "Errors", "bottom_right", ErrorsPanel, "Alt+5", figure_title="Error Histogram", preload=True
    )
    history = FigurePanelSpec(
        "History", "bottom_right", HistoryPanel, "Ctrl+Shift+H", figure_title="History", preload=True
    )
    shapes = PanelSpec(
        "Shapes", "bottom_right", ShapesPanel, "Alt+6", opened_by="shapes", shown_run=lambda results: results.shapes
    )
    profile = FigurePanelSpec(
        "Profile",
        "bottom_right",
        ProfilePanel,
        "Ctrl+K, P",
        opened_by="profile",
        shown_run=lambda results: results.profile,
        figure_title="Timeline or Roofline",
    )
    assembly = PanelSpec(
        "Assembly",
        "bottom_right",
        AssemblyPanel,
        "Ctrl+K, A",
        opened_by="assembly",
        shown_run=lambda results: results.assembly,
    )
    sweep = FigurePanelSpec(
        "Sweep",
        "bottom_right",
        SweepPanel,
        "Ctrl+K, W",
        opened_by="sweep",
        shown_run=lambda results: results.sweep,
        request_fields=SweepPanel.request_fields,
        figure_title="Sweep",
    )
    tune = FigurePanelSpec(
        "Tune",
        "bottom_right",
        TunePanel,
        "Ctrl+K, T",
        opened_by="tune",
        shown_run=lambda results: results.tune,
        figure_title="Tuning",
    )

    diagnostics = PanelSpec("Diagnostics", "under_editor", DiagnosticsPanel, "Alt+7", lazy=False)
    log = PanelSpec("Log", "under_editor", LogPanel, "Alt+8", lazy=False)
    timings = FigurePanelSpec(
        "Timings", "under_editor", TimingsPanel, "Alt+9", raised_by="bench", figure_title="Timings", preload=True
    )
    samples = FigurePanelSpec(
        "Samples", "under_editor", SamplesPanel, "Ctrl+K, S", raised_by="bench", figure_title="Samples", preload=True
    )
