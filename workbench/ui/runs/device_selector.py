"""Where runs go: the devices of the chosen machine, and below them the other machines."""

from PySide6.QtCore import QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QPaintEvent, QStandardItemModel, QWheelEvent
from PySide6.QtWidgets import QComboBox, QStyle, QStyleOptionComboBox, QStylePainter

from workbench.core.host import parse_host
from workbench.ui import widgets
from workbench.ui.model.state import State, Store

# An entry's data is a device, one of these, or HOST followed by a host.
HERE, HOST, HOSTS = "here", "host ", "hosts"
_NARROWEST, _WIDEST = "cuda:0 H100…", "cuda:0 H100 80GB on a-long-name"


class DeviceSelector(QComboBox):
    """The toolbar's list of devices, which also switches between this computer and the known hosts."""

    hosts_requested = Signal()

    def __init__(self, store: Store) -> None:
        super().__init__()
        self.setAccessibleName("Device")
        self.setMaxVisibleItems(24)
        self._store = store
        self._entries: list[tuple[str, str]] = []
        self._stepping = False
        self.activated.connect(self._choose)
        store.watch(
            lambda s: (s.options.device, s.environment, s.settings.hosts, s.host, s.connection, s.job is None),
            self._render,
        )

    def _choose(self) -> None:
        entry, store = self.currentData(), self._store
        if entry not in (HERE, HOSTS) and not entry.startswith(HOST):
            if store.state.environment:
                store.set_options(device=entry)
        elif self._stepping:
            pass  # a turn of the wheel must not log in anywhere
        elif entry == HOSTS:
            self.hosts_requested.emit()
        else:
            store.choose_host(None if entry == HERE else entry.removeprefix(HOST))
        self._render(store.state)

    def _render(self, state: State) -> None:
        devices, chosen = _devices(state), state.settings.host
        others = [host for host in state.settings.hosts if host != chosen]
        machines = [("Switch to this computer", HERE)] if chosen else []
        machines += [(f"Switch to {parse_host(host).login}", HOST + host) for host in others]
        last = ("Remote hosts…" if state.settings.hosts else "Add a remote host…", HOSTS)
        if self._entries != (entries := [*devices, *machines, last]):
            self._entries = entries
            self.clear()
            for text, entry in entries:
                self.addItem(text, entry)
            self.insertSeparator(len(devices))
        self.setCurrentIndex(max(0, self.findData(state.options.device)))
        model = self.model()
        assert isinstance(model, QStandardItemModel)
        for _, entry in machines:  # leaving a machine would end its run
            model.item(self.findData(entry)).setEnabled(state.job is None)
        self.setToolTip(widgets.tooltip(f"Device: {self.currentText()}"))
        self.updateGeometry()

    # As wide as the choice, and narrower where the toolbar is full. Only the open list fits its longest host.

    def sizeHint(self) -> QSize:
        return self._size_up_to(_WIDEST)

    def minimumSizeHint(self) -> QSize:
        return self._size_up_to(_NARROWEST)

    def _size_up_to(self, text: str) -> QSize:
        metrics, option = self.fontMetrics(), QStyleOptionComboBox()
        self.initStyleOption(option)
        width = min(map(metrics.horizontalAdvance, (self.currentText(), text))) + 4
        size = self.style().sizeFromContents(QStyle.ContentsType.CT_ComboBox, option, QSize(width, 0), self)
        return QSize(size.width(), super().sizeHint().height())

    def showPopup(self) -> None:
        self.view().setMinimumWidth(self.view().sizeHintForColumn(0) + 16)
        super().showPopup()

    def paintEvent(self, event: QPaintEvent) -> None:
        option, style = QStyleOptionComboBox(), self.style()
        self.initStyleOption(option)
        control = QStyle.ComplexControl.CC_ComboBox
        room = style.subControlRect(control, option, QStyle.SubControl.SC_ComboBoxEditField, self).width()
        option.currentText = self.fontMetrics().elidedText(self.currentText(), Qt.TextElideMode.ElideRight, room)
        painter = QStylePainter(self)
        with painter:
            painter.drawComplexControl(control, option)
            painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        self._stepping = True
        super().keyPressEvent(event)
        self._stepping = False

    def wheelEvent(self, event: QWheelEvent) -> None:
        self._stepping = True
        super().wheelEvent(event)
        self._stepping = False


def _devices(state: State) -> list[tuple[str, str]]:
    if state.environment is None:
        return [(state.connection or "finding…", "auto")]
    where = f" on {state.host.label}" if state.host else ""
    gpus = [
        (f"{gpu.device} {gpu.name.removeprefix('NVIDIA ')[:10].strip()}", gpu.device) for gpu in state.environment.gpus
    ]
    return [(name + where, device) for name, device in (*gpus, ("CPU", "cpu"))]
