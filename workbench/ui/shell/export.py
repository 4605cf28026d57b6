"""Saves a figure as a PNG."""

from typing import TYPE_CHECKING

from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QApplication, QFileDialog

if TYPE_CHECKING:
    from workbench.ui.shell.window import Window

FIGURES = {
    "heatmap": "Heatmap",
    "errors": "Error Histogram",
    "timings": "Timings",
    "samples": "Samples",
    "profile": "Timeline or Roofline",
    "sweep": "Sweep",
    "tune": "Tuning",
    "history": "History",
}  # by the key of their panel
_SCALE = 2


def has_figure(window: "Window", key: str) -> bool:
    panel = getattr(window, key)
    return bool(not panel.is_empty() and getattr(panel, "has_figure", True))


def export_figure(window: "Window", key: str) -> None:
    window.docks.reveal(key)  # a figure takes its size when it is shown
    QApplication.processEvents()
    name, _ = QFileDialog.getSaveFileName(window, f"Export {FIGURES[key]}", f"{key}.png", "PNG (*.png)")
    if not name:
        return
    figure = getattr(window, key).figure
    picture = QPixmap(figure.size() * _SCALE)
    picture.setDevicePixelRatio(_SCALE)
    figure.render(picture)
    if picture.save(name, "PNG"):
        window.status.showMessage(f"Saved {name}", 5000)
    else:
        window.tabs.notices.post("export", f"{name} could not be written. Choose another place.", tone="bad")
