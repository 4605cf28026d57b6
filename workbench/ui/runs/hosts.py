"""What the window offers about remote hosts: their dialog, and a notice when the chosen one is out of reach."""

from functools import cached_property
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QWidget

from workbench.ui.model.state import State, Store
from workbench.ui.runs.machine import Machine
from workbench.ui.widgets import Notices

if TYPE_CHECKING:
    from workbench.ui.dialogs.hosts import HostsDialog


class Hosts:
    """Opens the Remote Hosts dialog, and posts a notice with ways out when the chosen host cannot be reached."""

    def __init__(self, parent: QWidget, store: Store, machine: Machine, notices: Notices) -> None:
        self._parent, self._store, self._machine, self._notices = parent, store, machine, notices
        store.watch(lambda state: None if state.job else state.host_error, self._notify)

    @cached_property
    def dialog(self) -> "HostsDialog":
        from workbench.ui.dialogs.hosts import HostsDialog

        dialog = HostsDialog(self._parent, self._store)
        dialog.accepted.connect(self._retry)  # the host that failed may have been chosen again
        return dialog

    def ask(self) -> None:
        self.dialog.present()

    def _retry(self) -> None:
        if self._store.state.host_error:
            self._machine.start()

    def _notify(self, state: State) -> None:
        if state.job or state.host_error is None:
            self._notices.dismiss("host")
            return
        self._notices.post(
            "host",
            state.host_error,
            ("Retry", self._retry),
            ("Edit…", lambda: self.dialog.present(state.settings.host)),
            ("Work Locally", lambda: self._store.choose_host(None)),
            tone="bad",
        )
