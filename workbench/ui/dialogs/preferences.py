"""The settings. Each takes effect as it is changed."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QFormLayout, QSpinBox, QWidget

from workbench.core.actions import JOB_KINDS
from workbench.ui import widgets
from workbench.ui.model.settings import FONT_SIZES
from workbench.ui.model.state import State, Store

_SWITCHES = {
    "word_wrap": "Wrap long lines",
    "live_diagnostics": "Compile the device code as I type",
    "suggest_while_typing": "Suggest names and signatures as I type",
    "precompile_headers": "Precompile headers in the background at start",
}


class PreferencesDialog(QDialog):
    def __init__(self, parent: QWidget, store: Store) -> None:
        super().__init__(parent)
        self.setWindowTitle("Settings")
        self.theme = widgets.combo("Theme", [("Dark", "dark"), ("Light", "light")])
        runs = [(JOB_KINDS[action].title, action) for action in ("compile", "check", "bench")]
        self.run_on_save = widgets.combo("Run on Save", [("Nothing", "off"), *runs])
        self.font_size = QSpinBox(minimum=FONT_SIZES[0], maximum=FONT_SIZES[-1], suffix=" pt")
        self.switches = {name: QCheckBox(title) for name, title in _SWITCHES.items()}
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        form = QFormLayout(self)
        form.setContentsMargins(16, 16, 16, 12)
        form.setSpacing(9)
        form.addRow("&Theme", self.theme)
        form.addRow("Code &size", self.font_size)
        form.addRow("&Run on Save", self.run_on_save)
        for name, switch in self.switches.items():
            switch.clicked.connect(lambda on, name=name: store.set_settings(**{name: on}))
            form.addRow(switch)
        form.addRow(buttons)
        self.theme.activated.connect(lambda: store.set_settings(theme=self.theme.currentData()))
        self.run_on_save.activated.connect(lambda: store.set_settings(run_on_save=self.run_on_save.currentData()))
        self.font_size.valueChanged.connect(lambda size: store.set_settings(font_size=size))
        buttons.rejected.connect(self.reject)
        store.watch(lambda state: state.settings, self._render)

    def _render(self, state: State) -> None:
        settings = state.settings
        self.theme.setCurrentIndex(self.theme.findData(settings.theme))
        self.run_on_save.setCurrentIndex(self.run_on_save.findData(settings.run_on_save))
        with QSignalBlocker(self.font_size):
            self.font_size.setValue(settings.font_size)
        for name, switch in self.switches.items():
            switch.setChecked(getattr(settings, name))
