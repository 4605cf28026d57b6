"""Turns a theme into Qt's palette, style sheet and icons."""

import dataclasses
import functools
from string import Template

from PySide6.QtCore import QByteArray, Qt
from PySide6.QtGui import QColor, QFont, QFontDatabase, QIcon, QImage, QPainter, QPalette, QPixmap
from PySide6.QtSvg import QSvgRenderer
from PySide6.QtWidgets import QApplication

from workbench.paths import shipped_dir
from workbench.ui.model.theme import Theme, Tone

_RESOURCES = shipped_dir("resources")
_STROKE = "#858d9b"  # what the icon files are drawn in: a grey that shows on both themes
_CODE_FONTS = ("JetBrains Mono", "Cascadia Mono", "Fira Code", "Source Code Pro", "DejaVu Sans Mono")
_chosen_family = ""


def apply_theme(theme: Theme) -> None:
    application = QApplication.instance()
    assert isinstance(application, QApplication)
    role = QPalette.ColorRole
    palette = QPalette(QColor(theme.raised), QColor(theme.chrome))
    for colour, roles in (
        (theme.base, (role.Base, role.AlternateBase)),
        (theme.text, (role.WindowText, role.Text, role.ButtonText, role.HighlightedText, role.ToolTipText)),
        (theme.muted, (role.PlaceholderText,)),
        (theme.selection, (role.Highlight,)),
        (theme.accent, (role.Link, role.LinkVisited, role.Accent)),
    ):
        for one in roles:
            palette.setColor(one, QColor(colour))
    for one in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, one, QColor(theme.faint))
    application.setPalette(palette)
    sheet = Template((_RESOURCES / "style.qss").read_text("utf-8"))
    application.setStyleSheet(sheet.substitute(dataclasses.asdict(theme), icons=(_RESOURCES / "icons").as_posix()))


@functools.cache
def _drawing(name: str) -> str:
    return (_RESOURCES / "icons" / f"{name}.svg").read_text("utf-8")


def image(name: str, colour: str, pixels: int) -> QImage:
    drawing = _drawing(name).replace(_STROKE, colour)
    canvas = QImage(pixels, pixels, QImage.Format.Format_RGBA8888)
    canvas.fill(Qt.GlobalColor.transparent)
    painter = QPainter(canvas)
    QSvgRenderer(QByteArray(drawing.encode())).render(painter)
    painter.end()
    return canvas


def icon(name: str, theme: Theme, tone: Tone = "muted") -> QIcon:
    return coloured_icon(name, theme.colour(tone), theme.faint)


@functools.cache
def coloured_icon(name: str, colour: str, disabled: str) -> QIcon:
    result = QIcon()
    for pixels in (16, 32, 64):
        result.addPixmap(QPixmap.fromImage(image(name, colour, pixels)))
    result.addPixmap(QPixmap.fromImage(image(name, disabled, 32)), QIcon.Mode.Disabled)
    return result


def app_icon() -> QIcon:
    return QIcon(str(_RESOURCES / "kernel-workbench.svg"))


def choose_code_family(family: str) -> None:
    """Set the application's font for code. For an empty name, or one that is not installed, the best one is taken."""
    global _chosen_family
    _chosen_family = family if family and QFontDatabase.hasFamily(family) else ""


def code_family() -> str:
    return _chosen_family or default_code_family()


def monospaced_families() -> list[str]:
    return [family for family in QFontDatabase.families() if QFontDatabase.isFixedPitch(family)]


@functools.cache
def default_code_family() -> str:
    installed = set(QFontDatabase.families())
    fallback = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont).family()
    return next((family for family in _CODE_FONTS if family in installed), fallback)


def code_font() -> QFont:
    return QFont(code_family(), QApplication.font().pointSize())


def neutral_icon(name: str) -> QIcon:
    """An icon that needs no change with the theme."""
    return coloured_icon(name, _STROKE, _STROKE)
