"""The user's preferences, and the file that keeps them."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
import platformdirs

from workbench.core.host import parse_host
from workbench.core.record import Record
from workbench.paths import APP_NAME
from workbench.source import documents

VERSION = 1
FONT_SIZES = range(6, 33)


class Settings(Record):
    """The preferences that outlast a session. The field names are the keys of settings.json."""

    version: int = VERSION
    theme: Literal["dark", "light"] = "dark"
    font_size: Annotated[int, msgspec.Meta(ge=FONT_SIZES[0], le=FONT_SIZES[-1])] = 10
    word_wrap: bool = False
    live_diagnostics: bool = True
    suggest_while_typing: bool = True
    precompile_headers: bool = True
    run_on_save: Literal["off", "compile", "check", "bench"] = "off"
    recent_files: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # each as `--host` takes it
    host: str | None = None  # where runs go; None is this computer
    host_device: str = "auto"
    font_family: str = ""  # of the code; empty for the best one installed
    keys: dict[str, tuple[str, ...]] = {}  # noqa: RUF012 - by command, in the place of its own; msgspec copies it
    use_clangd: bool = True

    def __post_init__(self) -> None:
        for host in self.hosts if self.host is None else (*self.hosts, self.host):
            parse_host(host)


def settings_path() -> Path:
    return platformdirs.user_config_path(APP_NAME) / "settings.json"


def load_settings() -> tuple[Settings, str | None]:
    """Return the settings, and an error message if the file could not be used. Such a file must not be saved over."""
    path = settings_path()
    try:
        settings = msgspec.json.decode(path.read_bytes(), type=Settings)
    except FileNotFoundError:
        return Settings(), None
    except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
        cause = str(error)
    else:
        if settings.version <= VERSION:
            return settings, None
        cause = "a newer version wrote it"
    return (
        Settings(),
        f"{path} cannot be used ({cause}). Defaults apply, and are not saved, until you mend or delete it.",
    )


def save_settings(settings: Settings) -> None:
    path = settings_path()
    path.parent.mkdir(parents=True, exist_ok=True)
    documents.write(path, msgspec.json.format(msgspec.json.encode(settings)).decode() + "\n", "utf-8", "\n")
