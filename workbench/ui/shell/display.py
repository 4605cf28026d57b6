"""Finds out why Qt cannot show a window, in words that say what to do."""

import importlib
import os
import sys

_PACKAGES = (
    "libegl1 libgl1 libglib2.0-0 libdbus-1-3 libfontconfig1 libxkbcommon0 libgssapi-krb5-2 fonts-dejavu-core "
    "libxcb-cursor0 libxcb-icccm4 libxcb-keysyms1 libxcb-shape0 libxkbcommon-x11-0"
)
_INSTALL = f"On Debian or Ubuntu, Qt's libraries come with:\n  sudo apt-get install {_PACKAGES}"


def launch_error() -> str | None:
    """Why no window can open, or None if Qt loads and there is a display."""
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        return "there is no display (neither DISPLAY nor WAYLAND_DISPLAY is set). Over ssh, connect with ssh -X."
    try:
        for module in ("PySide6.QtWidgets", "PySide6.QtSvg", "pyside6_scintilla", "PySide6QtAds"):
            importlib.import_module(module)
    except ModuleNotFoundError as error:
        return (
            f"the Python package {error.name} is missing, as in a headless install. `make setup` or `pip install .` "
            "adds it, given glibc 2.34 or later (2.39 on aarch64). A window elsewhere can use this GPU with --host."
        )
    except ImportError as error:
        return f"Qt does not load ({error}).\n{_INSTALL}"
    return None


def platform_failure(messages: list[str]) -> str:
    """Explain what Qt said before it gave up on starting."""
    if any("could not connect to display" in message for message in messages):
        return f"the display {os.environ.get('DISPLAY', '')!r} does not answer. Over ssh, connect with ssh -X."
    return f"Qt could not start ({messages[0].splitlines()[0]}).\n{_INSTALL}"
