"""Takes the user from the New Problem form to a first verdict."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, cast

from PySide6.QtWidgets import QWidget

from workbench.source import functions
from workbench.ui.documents.buffer import Buffer
from workbench.ui.documents.files import Files
from workbench.ui.documents.tabs import Tabs
from workbench.ui.model import entries
from workbench.ui.model.skeleton import Language
from workbench.ui.model.state import Store

if TYPE_CHECKING:  # it loads when it is first opened, to keep the launch quick
    from workbench.ui.dialogs.new_problem import NewProblemDialog


class NewProblemFlow:
    """Opens the form on a tab's functions, and then opens the problem and its first candidate, and checks them."""

    def __init__(self, parent: QWidget, store: Store, tabs: Tabs, files: Files, check: Callable[[], None]) -> None:
        self._parent, self._store, self._tabs, self._files, self._check = parent, store, tabs, files, check
        self._origin: Buffer | None = None

    @cached_property
    def dialog(self) -> "NewProblemDialog":
        from workbench.ui.dialogs.new_problem import NewProblemDialog

        dialog = NewProblemDialog(self._parent, self._store)
        dialog.created.connect(self._open)
        return dialog

    def start(self, origin: Buffer | None = None) -> None:
        """By default from the tab in front, if it has functions and is not a candidate already."""
        front = self._tabs.current
        if origin is None and front and not front.editor.cuda_file:
            text = front.editor.text()
            origin = front if functions.functions_in(text) and not entries.has_model(text, None) else None
        self._origin = origin
        self.dialog.present(origin.candidate_source if origin else None, self._files.folder())

    def _open(self, key: str, language: str, own_function: str) -> None:
        if (problem := self._files.read_problem(key)) is None:
            return
        origin = self._origin if self._origin in self._tabs.buffers else None
        if origin:
            origin.notices.dismiss("no model")
        if origin and own_function:
            origin.problem = problem
            self._tabs.set_entry(origin, own_function)
            self._tabs.activate(origin)
        else:
            self._files.new_candidate(problem, cast(Language, language) or None)
        if self._tabs.candidate and self._tabs.candidate.problem == problem:
            self._check()
