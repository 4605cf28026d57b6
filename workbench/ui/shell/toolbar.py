"""The run buttons, and the selectors that every run depends on."""

from PySide6.QtCore import QEvent, QSize, Qt, Signal
from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QCheckBox, QMenu, QSizePolicy, QToolBar, QToolButton, QWidget

from workbench import catalog
from workbench.ui import appearance, widgets
from workbench.ui.model.state import State, Store
from workbench.ui.runs.device_selector import DeviceSelector

_BUTTONS = ("compile", "check", "bench", "shapes", "sanitize", "profile", "cancel")
_MORE = ("tune", "sweep", "assembly")
_PROBLEM_PIXELS = 300


def _set_style(button: QToolButton, style: Qt.ToolButtonStyle) -> None:
    if button.toolButtonStyle() != style:
        button.setToolButtonStyle(style)
        button.style().polish(button)  # the style sheet pads an icon alone differently


class Toolbar(QToolBar):
    """The problem, the run buttons, and the device, size and precision of the next run."""

    problem_chosen = Signal(str)

    def __init__(self, store: Store, actions: dict[str, QAction]) -> None:
        super().__init__("Run", movable=False, iconSize=QSize(16, 16))
        self.toggleViewAction().setVisible(False)
        self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        self._actions = actions
        self._fitted: list[int] = []  # the selectors' widths when the labels were last folded
        self._shipped = catalog.problems()
        self.problem = widgets.combo("Problem")
        self.device, self.size_choice = DeviceSelector(store), widgets.combo("Size of the problem")
        self.precision = widgets.combo(
            "Precision that the candidate must meet", [(name, name) for name in ("auto", "fp32", "tf32", "half")]
        )
        self.addWidget(self.problem)
        self.addSeparator()
        self.buttons: dict[str, QToolButton] = {}
        for name in _BUTTONS:
            self.addAction(actions[name])
            button = self.widgetForAction(actions[name])
            assert isinstance(button, QToolButton)
            button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
            self.buttons[name] = button
        self.buttons["check"].setObjectName("primary")
        self.more = widgets.tool_button("More", "Tune, sweep a size, or show the assembly", "down")
        menu = QMenu(self.more)
        menu.addActions([actions[name] for name in _MORE])
        self.more.setMenu(menu)
        self.more.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.insertWidget(actions["cancel"], self.more)
        gap = QWidget()
        gap.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        self.addWidget(gap)
        self.addWidget(self.device)
        for title, box in (("Size", self.size_choice), ("Precision", self.precision)):
            caption = widgets.label(title, muted=True)
            caption.setContentsMargins(8, 0, 2, 0)
            self.addWidget(caption)
            self.addWidget(box)
        self.backward = QCheckBox("Backward")
        self.backward.setToolTip("Also check and time the gradient of every input and parameter of this problem")
        self.backward.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.backward.setStyleSheet("margin: 0 4px 0 8px")
        self.backward.clicked.connect(store.set_backward)
        self.addWidget(self.backward)
        self.options = widgets.tool_button("Options", "Seed, tolerances, baselines and limits", "options", True)
        self.options.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.addWidget(self.options)
        # Where room is short, these give up their labels, in this order.
        self._foldable = [self.options, *(self.buttons[name] for name in ("cancel", "profile", "sanitize", "shapes"))]
        self.problem.activated.connect(self._choose_problem)
        self.size_choice.activated.connect(lambda: store.set_options(size=self.size_choice.currentData()))
        self.precision.activated.connect(lambda: store.set_check(precision=self.precision.currentData()))
        self._store = store
        store.watch(lambda s: (s.problem, s.options, s.size, s.problem_overrides, s.backward), self._render)
        store.watch(lambda state: state.theme, self._paint)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._fold_labels()

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest and self._fitted != self._wanted_room():
            self._fold_labels()
        return super().event(event)

    def _wanted_room(self) -> list[int]:
        return [box.sizeHint().width() for box in (self.problem, self.device, self.size_choice, self.precision)]

    def _fold_labels(self) -> None:
        self._fitted = self._wanted_room()
        for button in self._foldable:
            _set_style(button, Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
        for button in self._foldable:
            if self.sizeHint().width() > self.width():
                _set_style(button, Qt.ToolButtonStyle.ToolButtonIconOnly)

    def _choose_problem(self) -> None:
        if (name := self.problem.currentData()) in [problem.name for problem in self._shipped]:
            self.problem_chosen.emit(name)

    def _render(self, state: State) -> None:
        problem, options = state.problem, state.options
        problems = [(shipped.name, shipped.name) for shipped in self._shipped]
        if problem is None or problem.path:
            name = (problem.source.entry or problem.name) if problem else "No problem"
            short = self.fontMetrics().elidedText(name, Qt.TextElideMode.ElideMiddle, _PROBLEM_PIXELS)
            problems.append((short, problem.key if problem else ""))
        self.problem.setToolTip(widgets.tooltip(f"Problem: {problem.key}" if problem else "Problem"))
        widgets.fill(self.problem, problems, problem.key if problem else "")
        for index, shipped in enumerate(self._shipped):
            self.problem.setItemData(index, widgets.tooltip(shipped.description), Qt.ItemDataRole.ToolTipRole)

        names = ("full", *catalog.presets(problem.source.text)) if problem else ("full", "small")
        if options.size not in ("auto", *names):
            self._store.set_options(size="auto")
            return
        changed = ", changed" if state.problem_overrides else ""
        widgets.fill(self.size_choice, [(name + changed, name) for name in names], state.size)
        self.precision.setCurrentIndex(self.precision.findData(options.check.precision))
        self.backward.setChecked(state.backward)
        self.backward.setEnabled(problem is not None)

    def _paint(self, state: State) -> None:
        theme = state.theme
        for name in _BUTTONS:
            self._actions[name].setIcon(appearance.icon(name, theme, "bad" if name == "cancel" else "accent"))
        self._actions["check"].setIcon(appearance.coloured_icon("check", theme.on_accent, theme.faint))
        for name in _BUTTONS:
            self._actions[name].setIconVisibleInMenu(False)
