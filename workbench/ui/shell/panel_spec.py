"""The form of a panel and of a page in the table of panels, and how a row becomes a widget."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Generic, Literal, Protocol, Self, TypeVar, overload

from PySide6.QtWidgets import QWidget

from workbench.core.request import Action
from workbench.ui.model.state import CandidateResults, RunResult
from workbench.ui.panels.context import PanelContext

Place = Literal["side_bar", "top_right", "bottom_right", "under_editor"]


@dataclass(frozen=True)
class PanelSpec:
    """Describes one panel: a tab that the user can move and close, with one page or several."""

    key: str  # users' stored layouts hold it, so renaming or removing one needs a migration in model/layouts.py
    title: str
    place: Place
    starts_closed: bool = False


class HasFigure(Protocol):
    @property
    def figure(self) -> QWidget:
        """The plot, which is made on first use."""

    @property
    def has_figure(self) -> bool:
        """Whether the plot shows anything now."""


P = TypeVar("P")
F = TypeVar("F", bound=HasFigure)


@dataclass(eq=False)
class PageSpec(Generic[P]):
    """Describes one page. Read from the table's class it is this description; from an instance, the widget."""

    key: str = field(init=False)  # the row's name
    title: str
    panel: PanelSpec
    make: Callable[[PanelContext], P]
    shortcut: str  # alternatives are separated by semicolons
    _: KW_ONLY
    lazy: bool = True  # made when first shown or asked for, and not at launch
    raised_by: Action | None = None  # this action shows the page, or another that it raises if that was chosen last
    opened_by: Action | None = None  # starting this action shows the page
    # The run that the page shows. When the `opened_by` action ends with that run, the page stays in front.
    shown_run: Callable[[CandidateResults], RunResult | None] = lambda _: None
    # What the page's form adds to the request of the `opened_by` action. It returns None if the form has an error.
    request_fields: Callable[[P], dict[str, Any] | None] | None = None

    def __set_name__(self, table: type["PanelTable"], name: str) -> None:
        self.key = name
        table.specs = (*table.specs, self)

    @overload
    def __get__(self, panels: None, table: type["PanelTable"]) -> Self: ...

    @overload
    def __get__(self, panels: "PanelTable", table: type["PanelTable"]) -> P: ...

    def __get__(self, panels: "PanelTable | None", table: type["PanelTable"]) -> Self | P:
        return self if panels is None else panels.get(self)


@dataclass(eq=False, kw_only=True)
class FigurePageSpec(PageSpec[F]):
    """Describes a page with a plot, which File → Export Figure then lists."""

    figure_title: str
    preload: bool = False  # make the plot while the window is idle, so that the first result draws at once


class PanelTable:
    """One window's pages. A subclass lists them as `PageSpec` attributes, and each is made at most once."""

    specs: ClassVar[tuple[PageSpec[Any], ...]] = ()

    def __init__(self, context: PanelContext, dock: Callable[[str, QWidget], None]) -> None:
        """`dock` is given the key and the widget of each page as it is made."""
        self._context, self._dock = context, dock
        self._made: dict[str, Any] = {}
        for spec in self.specs:
            if not spec.lazy:
                self.get(spec)

    @classmethod
    def panel_specs(cls) -> list[PanelSpec]:
        return list(dict.fromkeys(spec.panel for spec in cls.specs))

    @classmethod
    def pages_of(cls, panel: PanelSpec) -> list[PageSpec[Any]]:
        return [spec for spec in cls.specs if spec.panel is panel]

    @classmethod
    def figure_specs(cls) -> list[FigurePageSpec[HasFigure]]:
        return [spec for spec in cls.specs if isinstance(spec, FigurePageSpec)]

    def get(self, spec: PageSpec[P]) -> P:
        """The page's widget. One that is made late catches up by rendering the present state."""
        if spec.key not in self._made:
            self._made[spec.key] = spec.make(self._context)
            self._dock(spec.key, self._made[spec.key])
        panel: P = self._made[spec.key]
        return panel
