"""Lets the user choose which function of a file is the candidate, and which is the reference."""

import re
from collections.abc import Callable, Sequence
from functools import partial

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QToolButton

from workbench.core.actions import JOB_KINDS, Action
from workbench.source import functions
from workbench.source.functions import Function
from workbench.ui import widgets
from workbench.ui.dialogs.picker import Item, Picker, matching
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.tab_group import TabGroup, buffer_of
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model import entries
from workbench.ui.model.state import Store

_LONGEST_TITLE_PIXELS = 220
_UNCHOSEN = "Choose a function…"


def function_button(purpose: str) -> QToolButton:
    button = widgets.tool_button(_UNCHOSEN, purpose, "function")
    button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return button


def show_function(button: QToolButton, name: str | None) -> None:
    title = button.fontMetrics().elidedText(name or _UNCHOSEN, Qt.TextElideMode.ElideMiddle, _LONGEST_TITLE_PIXELS)
    if button.text() != title:
        button.setText(title)


class FunctionChoice(QObject):
    """Names the candidate's function beside its tab, and asks for one when a run needs it."""

    new_problem_requested = Signal(object)  # the Buffer to start from

    def __init__(self, store: Store, tabs: Tabs, picker: Picker) -> None:
        super().__init__(tabs)
        self._store, self._tabs, self._picker = store, tabs, picker
        self.buttons: dict[TabGroup, QToolButton] = {}
        for group in tabs.groups.groups:
            button = self.buttons[group] = function_button("The function of this file that is the candidate")
            button.setObjectName("tabCorner")
            button.clicked.connect(lambda: self.choose_candidate())
        tabs.changed.connect(self._render)

    def choose_candidate(self) -> None:
        """Among the functions of the tab in front, even if that was only another's helper or problem."""
        front = self._tabs.current
        buffer = front if front and not front.editor.cuda_file else self._tabs.candidate
        if buffer and not buffer.editor.cuda_file:
            self._choose_in(buffer, lambda: None)

    def _choose_in(self, buffer: Buffer, then: Callable[[], object]) -> None:
        def choose(name: str) -> None:
            self._tabs.set_entry(buffer, None if name == "ModelNew" else name)
            then()

        self._ask(f"The candidate in {buffer.name}", self._candidates(buffer), choose)

    def choose_reference(self, then: Callable[[], object] = lambda: None) -> None:
        state, candidate = self._store.state, self._tabs.candidate
        if (shown := state.problem) is None or shown.path is None:
            self._tabs.notices.post("open", "Only a problem of your own has a function to choose.", tone="accent")
            return
        problem = (candidate and candidate.problem) or shown

        def choose(name: str) -> None:
            self._tabs.set_problem(problem.entered_by(None if name == "Model" else name))
            then()

        found = sorted(functions.functions_in(shown.source.text), key=lambda function: function.is_helper)
        self._ask(f"The reference in {shown.path.name}", found, choose)

    def is_ready(self, action: Action, run: Callable[[], object]) -> bool:
        """Whether both functions are known. If not, the user is asked, and `run` is called once they have answered."""
        buffer, problem = self._tabs.candidate, self._store.state.problem
        if buffer is None or not JOB_KINDS[action].needs_problem:
            return True
        if problem and problem.path and entries.lacks_reference(problem):
            self.choose_reference(run)
        elif not self._lacks_function(buffer):
            return True
        elif problem and problem.path:
            self._choose_in(buffer, run)
        else:
            self.offer_new_problem(buffer)
        return False

    def offer_new_problem(self, buffer: Buffer) -> None:
        """For a file that has functions and no model, unless it already has a problem of the user's."""

        def is_due() -> bool:
            is_candidate = buffer is self._tabs.candidate  # and not a helper of another tab
            return is_candidate and self._lacks_function(buffer) and not (buffer.problem and buffer.problem.path)

        if is_due():
            buffer.notices.post(
                "no model",
                f"{buffer.name} has functions and no ModelNew. New Problem makes one of them a reference.",
                ("New Problem…", lambda: self.new_problem_requested.emit(buffer)),
                ("Choose a Candidate…", self.choose_candidate),
                tone="accent",
                while_true=is_due,
            )

    def _lacks_function(self, buffer: Buffer) -> bool:
        if buffer.editor.cuda_file or buffer.entry or entries.has_model(buffer.editor.text(), buffer.problem):
            return False
        return bool(self._candidates(buffer))

    def _candidates(self, buffer: Buffer) -> list[Function]:
        return entries.candidates_in(buffer.editor.text(), buffer.problem, self._tabs.holds_problem(buffer))

    def _ask(self, what: str, found: Sequence[Function], choose: Callable[[str], None]) -> None:
        items = [Item(each.header, f"{each.kind}, line {each.line}", partial(choose, each.name)) for each in found]

        def listed(query: str) -> list[Item]:
            name = query.strip()
            is_other = re.fullmatch(functions.ENTRY, name) and all(each.name != name for each in found)
            return matching(items, query) + ([Item(name, "as typed", partial(choose, name))] if is_other else [])

        self._picker.present(f"{what}: choose one, or type the name of one that is imported", listed)

    def _render(self) -> None:
        candidate = self._tabs.candidate
        has_choice = candidate is not None and bool(candidate.entry or self._lacks_function(candidate))
        for group, button in self.buttons.items():
            shown = has_choice and group.front is not None and buffer_of(group.front) is candidate
            show_function(button, candidate.entry if candidate else None)
            if shown != (group.cornerWidget() is button):
                group.setCornerWidget(button if shown else None)  # type: ignore[arg-type]
                button.setVisible(shown)
