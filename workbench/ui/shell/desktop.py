"""Adds the application to the desktop's menu, following the freedesktop.org specifications."""

import re
import shutil
import sys
from pathlib import Path

import platformdirs

from workbench.paths import APP_NAME, shipped_dir


def entry_path() -> Path:
    return platformdirs.user_data_path() / "applications" / f"{APP_NAME}.desktop"


def install() -> Path:
    """Write the entry and its icon for this user. Raises OSError."""
    icon = platformdirs.user_data_path() / "icons" / "hicolor" / "scalable" / "apps" / f"{APP_NAME}.svg"
    for path in (icon, entry_path()):
        path.parent.mkdir(parents=True, exist_ok=True)
    resources = shipped_dir("resources")
    shutil.copyfile(resources / icon.name, icon)
    script = Path(sys.executable).with_name(APP_NAME)
    command = _quoted(str(script)) if script.exists() else f"{_quoted(sys.executable)} -m workbench"
    entry = (resources / entry_path().name).read_text("utf-8").replace(f"Exec={APP_NAME}", f"Exec={command}")
    entry_path().write_text(entry, "utf-8")
    return entry_path()


def _quoted(argument: str) -> str:
    """Escaped once for the command line, and once more for the file."""
    return '"' + re.sub(r'["`$\\]', r"\\\g<0>", argument).replace("\\", "\\\\").replace("%", "%%") + '"'
