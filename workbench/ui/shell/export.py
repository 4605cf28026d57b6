"""Saves a panel's figure as a PNG."""

from typing import TYPE_CHECKING

from PySide6.QtGui import QPixmap
from PySide6.QtWidgets import QApplication, QFileDialog

from workbench.ui.shell.panel_spec import FigurePageSpec, HasFigure

if TYPE_CHECKING:
    from workbench.ui.shell.window import Window

_SCALE = 2


def export_figure(window: "Window", spec: FigurePageSpec[HasFigure]) -> None:
    window.docks.reveal(spec.key)  # a figure takes its size when it is shown
    QApplication.processEvents()
    name, _ = QFileDialog.getSaveFileName(window, f"Export {spec.figure_title}", f"{spec.key}.png", "PNG (*.png)")
    if not name:
        return
    figure = window.panels.get(spec).figure
    picture = QPixmap(figure.size() * _SCALE)
    picture.setDevicePixelRatio(_SCALE)
    figure.render(picture)
    if picture.save(name, "PNG"):
        window.status.showMessage(f"Saved {name}", 5000)
    else:
        window.tabs.notices.post("export", f"{name} could not be written. Choose another place.", tone="bad")
