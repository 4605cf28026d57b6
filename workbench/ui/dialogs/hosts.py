"""Adds a remote host, changes where its install is, or forgets it."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QDialogButtonBox, QFormLayout, QVBoxLayout, QWidget

from workbench.core.host import HostError, parse_host
from workbench.ui import widgets
from workbench.ui.model.state import State, Store

_INTRODUCTION = (
    "Runs go to the host through your own ssh, with its configuration and keys. The login must work without a "
    "password, and the host needs the same version of Kernel Workbench."
)


class HostsDialog(QDialog):
    def __init__(self, parent: QWidget, store: Store) -> None:
        super().__init__(parent)
        self.setWindowTitle("Remote Hosts")
        self._store = store
        self._editing: str | None = None
        self.known = widgets.Table("Host", "Installed in")
        self.known.setAccessibleName("Known hosts")
        self.known.setMaximumHeight(150)
        self.login = widgets.field("Host", "me@box, me@box:2222, or a name from ~/.ssh/config")
        self.folder = widgets.field("Installed in", "~/kernel-workbench, or empty if it is on the host's PATH")
        self.error_label = widgets.label(wrap=True)
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        self.forget = buttons.addButton("&Forget", QDialogButtonBox.ButtonRole.ResetRole)
        self.use = buttons.addButton("Connect", QDialogButtonBox.ButtonRole.AcceptRole)
        form = QFormLayout()
        form.addRow("&Host", self.login)
        form.addRow("&Installed in", self.folder)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(16, 16, 16, 12)
        layout.setSpacing(10)
        layout.setSizeConstraint(QVBoxLayout.SizeConstraint.SetFixedSize)
        layout.addWidget(widgets.label(_INTRODUCTION, muted=True, wrap=True))
        layout.addWidget(self.known)
        layout.addLayout(form)
        layout.addWidget(self.error_label)
        layout.addWidget(buttons)
        self.use.setDefault(True)  # only a button that is in the dialog can be its default
        self.login.setMinimumWidth(self.fontMetrics().horizontalAdvance(self.folder.placeholderText()) + 40)
        buttons.accepted.connect(self._use)
        buttons.rejected.connect(self.reject)
        self.forget.clicked.connect(self._forget)
        self.known.itemSelectionChanged.connect(self._show_selected)
        for field in (self.login, self.folder):
            field.textChanged.connect(self._edited)
        self.ensurePolished()  # or the rows are measured before the style sheet pads them
        store.watch(lambda state: state.settings.hosts, self._list)
        store.watch(lambda state: state.job is None, lambda _: self._edited())

    def present(self, host: str | None = None) -> None:
        """Show the dialog, empty or filled in with a known host. Connect then replaces that host's entry."""
        self.known.clearSelection()
        self._show(None)
        for row in self.known.rows():
            row.setSelected(row.data(0, Qt.ItemDataRole.UserRole) == host)
        self._editing = host
        self.login.setFocus()
        self.show()
        self.raise_()
        self.activateWindow()

    def _selected(self) -> str | None:
        return next((row.data(0, Qt.ItemDataRole.UserRole) for row in self.known.selectedItems()), None)

    def _list(self, state: State) -> None:
        self.known.clear()
        for text in state.settings.hosts:
            host = parse_host(text)
            self.known.add(host.login, host.folder or "on its PATH", data=text)
        self.known.fit_columns()
        self.known.setVisible(bool(state.settings.hosts))
        self.forget.setVisible(bool(state.settings.hosts))

    def _show_selected(self) -> None:
        self._show(self._selected())

    def _show(self, text: str | None) -> None:
        host = parse_host(text) if text else None
        self.login.setText(host.login if host else "")
        self.folder.setText((host and host.folder) or "")
        self._edited()

    def _edited(self) -> None:
        idle = self._store.state.job is None
        self._show_error("" if idle else "Wait for the run to end, or cancel it.")
        self.use.setEnabled(idle and bool(self.login.text().strip()))
        self.forget.setEnabled(idle and self._selected() is not None)

    def _show_error(self, text: str, field: QWidget | None = None) -> None:
        self.error_label.setText(text)
        self.error_label.setVisible(bool(text))
        for each in (self.login, self.folder):
            widgets.set_invalid(each, each is field)
        if field:
            field.setFocus()

    def _use(self) -> None:
        text, folder = self.login.text().strip(), self.folder.text().strip()
        try:
            host = parse_host(text)
        except HostError as error:
            self._show_error(str(error), self.login)
            return
        if folder and not (folder.startswith(("/", "~/")) and folder.isprintable()):
            self._show_error("The folder is a path on the host that starts with / or ~/.", self.folder)
            return
        chosen = f"{host.login}:{folder}" if folder else text
        edited = self._editing if self._editing == self._selected() else None
        self._store.choose_host(chosen)
        if edited and edited != chosen:
            self._store.forget_host(edited)
        self.accept()

    def _forget(self) -> None:
        if host := self._selected():
            self._store.forget_host(host)
            self._show(None)
