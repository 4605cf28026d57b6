"""How a run is judged and timed, beyond what the toolbar shows."""

import math
import re
from collections.abc import Callable

from PySide6.QtWidgets import QCheckBox, QFormLayout, QLineEdit, QWidget

from workbench.ui import widgets
from workbench.ui.model.state import State, Store

_BASELINES: dict[str, tuple[str, ...] | None] = {
    "Automatic (torch.compile on a GPU)": None,
    "Eager only": (),
    "torch.compile": ("default",),
    "torch.compile, and with max-autotune": ("default", "max-autotune"),
}


def _bounded(kind: type[int] | type[float], low: float, high: float = math.inf) -> Callable[[str], float]:
    def parse(text: str) -> float:
        if not low <= (value := kind(text)) < high:
            raise ValueError(text)
        return value

    return parse


def _arch(text: str) -> str | None:
    if text and not re.fullmatch(r"sm_\d{2,3}[af]?", text):
        raise ValueError(text)
    return text or None


class OptionsForm(QWidget):
    """The form behind the toolbar's Options button. Each value takes effect as it is entered."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._form = QFormLayout(self)
        self._form.setVerticalSpacing(6)
        self.error_label = widgets.label(wrap=True)
        self.error_label.hide()
        self._form.addRow(self.error_label)
        check, option = store.set_check, store.set_options
        self.random = widgets.combo(
            "Random models",
            [("Same draws as the reference", "same"), ("Statistical: means and spreads", "statistical")],
        )
        self.random.activated.connect(lambda: check(random=self.random.currentData()))
        self.baselines = widgets.combo("Benchmark against", [(title, title) for title in _BASELINES])
        self.baselines.activated.connect(lambda: option(compile_modes=_BASELINES[self.baselines.currentData()]))
        tolerance, positive = _bounded(float, 0), "a number from 0 up, such as 1e-4"
        self.seed = self._field("Seed", "a whole number from 0 up", lambda t: check(seed=_bounded(int, 0, 2**31)(t)))
        self._form.addRow("Random models", self.random)
        self.atol = self._field("allclose's atol", positive, lambda text: check(atol=tolerance(text)))
        self.rtol = self._field("allclose's rtol", positive, lambda text: check(rtol=tolerance(text)))
        self._form.addRow("Benchmark against", self.baselines)
        self.graph = QCheckBox("Also time as CUDA graphs, without launch costs")
        self.graph.clicked.connect(lambda on: option(cuda_graph=on))
        self._form.addRow("", self.graph)
        self.vary = self._field(
            "Check Shapes also varies",
            "names of the problem's constants",
            lambda text: option(vary=tuple(text.replace(",", " ").split())),
        )
        self.arch = self._field("Compile for", "an architecture such as sm_90", lambda text: option(arch=_arch(text)))
        self.timeout = self._field(
            "Time limit (s)", "a number from 1 up", lambda text: option(timeout_s=_bounded(float, 1, 1e6)(text))
        )
        self.vary.setPlaceholderText("constants, such as C_IN")
        self.arch.setPlaceholderText("the device's architecture")
        self.setFocusProxy(self.seed)
        store.watch(lambda state: state.options, self._render)

    def _field(self, title: str, wanted: str, take: Callable[[str], None]) -> QLineEdit:
        field = widgets.field(title)

        def finished() -> None:
            try:
                take(field.text().strip())
            except ValueError:
                self.error_label.setText(f"{title} needs {wanted}.")
                self._store.set_form_error("Options", self.error_label.text())
                self.error_label.show()
                widgets.set_invalid(field, True)
            else:
                self._render(self._store.state)

        field.editingFinished.connect(finished)
        self._form.addRow(title, field)
        return field

    def _render(self, state: State) -> None:
        options, check = state.options, state.options.check
        self.error_label.hide()
        self._store.set_form_error("Options", None)
        self.random.setCurrentIndex(self.random.findData(check.random))
        self.baselines.setCurrentIndex(list(_BASELINES.values()).index(options.compile_modes))
        self.graph.setChecked(options.cuda_graph)
        for field, text in (
            (self.seed, str(check.seed)),
            (self.atol, f"{check.atol:g}"),
            (self.rtol, f"{check.rtol:g}"),
            (self.vary, ", ".join(options.vary)),
            (self.arch, options.arch or ""),
            (self.timeout, f"{options.timeout_s:g}"),
        ):
            field.setText(text)
            widgets.set_invalid(field, False)
