"""Where shipped files and the user's files live."""

from pathlib import Path

import platformdirs

APP_NAME = "kernel-workbench"


def shipped_dir(name: str) -> Path:
    """Return problems/, kernels/, resources/ or docs/: inside the package in a wheel, beside it in a checkout."""
    package = Path(__file__).resolve().parent
    packed = package / "data" / name
    return packed if packed.is_dir() else package.parent / name


def cache_dir() -> Path:
    """Things that can be made again. Follows XDG_CACHE_HOME."""
    return platformdirs.user_cache_path(APP_NAME)


def data_dir() -> Path:
    """Things that the user would miss. Follows XDG_DATA_HOME."""
    return platformdirs.user_data_path(APP_NAME)
