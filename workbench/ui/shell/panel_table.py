"""The table of panels and their pages. The docks, the menus, the figure export and the focus after a run follow it."""

from workbench.ui.panels.assembly import AssemblyPanel
from workbench.ui.panels.autotune import AutotunePanel
from workbench.ui.panels.correctness.errors import ErrorsPanel
from workbench.ui.panels.correctness.heatmap import HeatmapPanel
from workbench.ui.panels.correctness.thread import ThreadPanel
from workbench.ui.panels.correctness.verdict import VerdictPanel
from workbench.ui.panels.diagnostics import DiagnosticsPanel
from workbench.ui.panels.files.file_tree import FileTreePanel
from workbench.ui.panels.files.folder import FolderPanel
from workbench.ui.panels.files.outline import OutlinePanel
from workbench.ui.panels.files.search import SearchPanel
from workbench.ui.panels.history import HistoryPanel
from workbench.ui.panels.log import LogPanel
from workbench.ui.panels.profile import ProfilePanel
from workbench.ui.panels.reference import ReferencePanel
from workbench.ui.panels.timings import SamplesPanel, TimingsPanel
from workbench.ui.panels.tune import TunePanel
from workbench.ui.panels.workloads.sizes import SizesPanel
from workbench.ui.panels.workloads.sweep import SweepPanel
from workbench.ui.panels.workloads.table import WorkloadsPanel
from workbench.ui.shell.panel_spec import FigurePageSpec, PageSpec, PanelSpec, PanelTable

# Ten panels is the limit: a new feature becomes a page of one of these, or joins a page.
FILES = PanelSpec("files", "Files", "side_bar", starts_closed=True)
REFERENCE = PanelSpec("reference", "Reference", "top_right")
CORRECTNESS = PanelSpec("correctness", "Correctness", "bottom_right")
WORKLOADS = PanelSpec("workloads", "Workloads", "bottom_right")
PROFILE = PanelSpec("profile", "Profile", "bottom_right", starts_closed=True)
ASSEMBLY = PanelSpec("assembly", "Assembly", "bottom_right", starts_closed=True)
DIAGNOSTICS = PanelSpec("diagnostics", "Diagnostics", "under_editor")
LOG = PanelSpec("log", "Log", "under_editor")
TIMINGS = PanelSpec("timings", "Timings", "under_editor")
HISTORY = PanelSpec("history", "History", "under_editor")


class Panels(PanelTable):
    """Every page of every panel, in the order of the tabs. The first of each place and of each panel starts in front.

    `Panels.log` is the row, and `window.panels.log` is the widget.
    """

    reference = PageSpec("Reference", REFERENCE, ReferencePanel, "Alt+1", lazy=False)

    heatmap = FigurePageSpec(
        "Heatmap", CORRECTNESS, HeatmapPanel, "Alt+3", lazy=False, figure_title="Heatmap", preload=True
    )
    errors = FigurePageSpec(
        "Worst Elements", CORRECTNESS, ErrorsPanel, "Alt+5", figure_title="Error Histogram", preload=True
    )
    verdict = PageSpec("Verdict", CORRECTNESS, VerdictPanel, "Alt+4")
    thread = PageSpec(
        "Thread",
        CORRECTNESS,
        ThreadPanel,
        "Ctrl+K, D",
        opened_by="debug",
        shown_run=lambda results: results.latest if results.latest and results.latest.result.debug else None,
    )

    shapes = PageSpec(
        "Table", WORKLOADS, WorkloadsPanel, "Alt+6", opened_by="shapes", shown_run=lambda results: results.shapes
    )
    sizes = PageSpec("Sizes", WORKLOADS, SizesPanel, "Alt+2")
    sweep = FigurePageSpec(
        "Sweep",
        WORKLOADS,
        SweepPanel,
        "Ctrl+K, W",
        opened_by="sweep",
        shown_run=lambda results: results.sweep,
        request_fields=SweepPanel.request_fields,
        figure_title="Sweep",
    )

    profile = FigurePageSpec(
        "Profile",
        PROFILE,
        ProfilePanel,
        "Ctrl+K, P",
        opened_by="profile",
        shown_run=lambda results: results.profile,
        figure_title="Timeline or Roofline",
    )
    assembly = PageSpec(
        "Assembly",
        ASSEMBLY,
        AssemblyPanel,
        "Ctrl+K, A",
        opened_by="assembly",
        shown_run=lambda results: results.assembly,
    )

    diagnostics = PageSpec("Diagnostics", DIAGNOSTICS, DiagnosticsPanel, "Alt+7;Ctrl+Shift+M", lazy=False)
    log = PageSpec("Log", LOG, LogPanel, "Alt+8", lazy=False)

    timings = FigurePageSpec(
        "Medians", TIMINGS, TimingsPanel, "Alt+9", raised_by="bench", figure_title="Timings", preload=True
    )
    samples = FigurePageSpec(
        "Samples", TIMINGS, SamplesPanel, "Ctrl+K, S", raised_by="bench", figure_title="Samples", preload=True
    )
    tune = FigurePageSpec(
        "Tune",
        TIMINGS,
        TunePanel,
        "Ctrl+K, T",
        opened_by="tune",
        shown_run=lambda results: results.tune,
        figure_title="Tuning",
    )
    autotune = PageSpec("Autotune", TIMINGS, AutotunePanel, "Ctrl+K, U", shown_run=lambda results: results.autotune)

    history = FigurePageSpec("History", HISTORY, HistoryPanel, "Ctrl+Shift+H", figure_title="History", preload=True)

    tree = PageSpec("Tree", FILES, FileTreePanel, "Ctrl+Shift+E")
    search = PageSpec("Search", FILES, SearchPanel, "")  # Edit → Find in Files has the key
    folder = PageSpec("Problems", FILES, FolderPanel, "Ctrl+K, B")
    outline = PageSpec("Outline", FILES, OutlinePanel, "Ctrl+Shift+U")
