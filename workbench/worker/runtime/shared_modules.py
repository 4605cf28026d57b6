"""Keeps the candidate's changes to a module that both sides import from reaching the reference."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workbench.worker.runtime.saved_data import Saved


class SharedModules:
    """What the modules held when the problem's code last ran: their names, and the data that those lead to.

    A candidate that replaces `helpers.norm`, or sets `helpers.CONFIG["eps"]`, would otherwise be compared with itself.
    """

    def __init__(self, modules: Callable[[], list[ModuleType]]) -> None:
        self._modules = modules
        self._saved: dict[int, Saved] = {}
        self._is_unchanged = False

    @contextmanager
    def unchanged(self) -> Iterator[None]:
        """Inside, the candidate's changes are undone. What changes inside holds for both sides."""
        # Here, because it imports torch, which the process for diagnostics does without.
        from workbench.worker.runtime.saved_data import save

        if self._is_unchanged:
            yield
            return
        undone = [saved.undo() for saved in self._saved.values()]
        self._is_unchanged = True
        try:
            yield
        finally:
            self._is_unchanged = False
            self._saved = save(self._modules(), self._saved)
            for redos in reversed(undone):  # two tensors may share their memory
                for redo in redos:
                    redo()
