"""What the window lends to its panels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from workbench.core.request import Action
from workbench.history import History
from workbench.ui.documents.files import Files
from workbench.ui.documents.function_choice import FunctionChoice
from workbench.ui.documents.references import References
from workbench.ui.documents.rewrites import Rewrites
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model.state import Store
from workbench.ui.runs.chosen_row import ChosenRow
from workbench.ui.runs.debug_session import DebugSession
from workbench.ui.runs.machine import Machine
from workbench.ui.shell.navigator import Navigator
from workbench.ui.shell.plot_preload import PlotPreload
from workbench.ui.tasks import Tasks


class StartRun(Protocol):
    def __call__(self, action: Action, **fields: Any) -> None:
        """Run an action on the candidate. `fields` replace those of the request."""


@dataclass(frozen=True)
class PanelContext:
    """The one argument of every panel's constructor. A panel renders `store`, and acts through the rest."""

    store: Store
    tasks: Tasks
    history: History
    machine: Machine
    tabs: Tabs
    files: Files
    references: References
    function_choice: FunctionChoice
    rewrites: Rewrites
    navigator: Navigator
    debug_session: DebugSession
    chosen_row: ChosenRow
    plot_preload: PlotPreload
    run: StartRun
    reveal_heatmap: Callable[[], None]
    opened_at: float  # when the window opened, by time.time()
