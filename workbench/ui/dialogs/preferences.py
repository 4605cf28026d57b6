"""The settings. Each takes effect as it is changed."""

from collections.abc import Callable
from typing import NamedTuple

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QDialog, QDialogButtonBox, QFormLayout, QSpinBox, QWidget

from workbench.core.actions import JOB_KINDS
from workbench.ui import appearance, widgets
from workbench.ui.model.settings import FONT_SIZES, Settings
from workbench.ui.model.state import State, Store


class _Switch(NamedTuple):
    title: str
    get: Callable[[Settings], bool]
    put: Callable[[Store, bool], None]


_SWITCHES = {
    "word_wrap": _Switch(
        "Wrap long lines", lambda settings: settings.word_wrap, lambda store, on: store.set_settings(word_wrap=on)
    ),
    "live_diagnostics": _Switch(
        "Show errors as I type",
        lambda settings: settings.live_diagnostics,
        lambda store, on: store.set_settings(live_diagnostics=on),
    ),
    "suggest_while_typing": _Switch(
        "Suggest names and signatures as I type",
        lambda settings: settings.suggest_while_typing,
        lambda store, on: store.set_settings(suggest_while_typing=on),
    ),
    "use_clangd": _Switch(
        "Use clangd for C++, if it is installed",
        lambda settings: settings.use_clangd,
        lambda store, on: store.set_settings(use_clangd=on),
    ),
    "precompile_headers": _Switch(
        "Precompile headers in the background at start",
        lambda settings: settings.precompile_headers,
        lambda store, on: store.set_settings(precompile_headers=on),
    ),
}


class PreferencesDialog(QDialog):
    def __init__(self, parent: QWidget, store: Store) -> None:
        super().__init__(parent)
        self.setWindowTitle("Settings")
        self.theme = widgets.combo("Theme", [("Dark", "dark"), ("Light", "light")])
        runs = [(JOB_KINDS[action].title, action) for action in ("compile", "check", "bench")]
        self.run_on_save = widgets.combo("Run on Save", [("Nothing", "off"), *runs])
        automatic = (f"Automatic ({appearance.default_code_family()})", "")
        self.font_family = widgets.combo(
            "Font", [automatic, *((name, name) for name in appearance.monospaced_families())]
        )
        self.font_family.activated.connect(lambda: store.set_settings(font_family=self.font_family.currentData()))
        self.font_size = QSpinBox(minimum=FONT_SIZES[0], maximum=FONT_SIZES[-1], suffix=" pt")
        self.switches = {name: QCheckBox(switch.title) for name, switch in _SWITCHES.items()}
        buttons = QDialogButtonBox(QDialogButtonBox.StandardButton.Close)
        form = QFormLayout(self)
        form.setContentsMargins(16, 16, 16, 12)
        form.setSpacing(9)
        form.addRow("&Theme", self.theme)
        form.addRow("Code &font", self.font_family)
        form.addRow("Code &size", self.font_size)
        form.addRow("&Run on Save", self.run_on_save)
        for name, switch in self.switches.items():
            switch.clicked.connect(lambda on, name=name: _SWITCHES[name].put(store, on))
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
        self.font_family.setCurrentIndex(max(self.font_family.findData(settings.font_family), 0))
        with QSignalBlocker(self.font_size):
            self.font_size.setValue(settings.font_size)
        for name, switch in self.switches.items():
            switch.setChecked(_SWITCHES[name].get(settings))
