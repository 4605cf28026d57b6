"""The user's disk as the search for local files sees it: without hidden files, environments and build folders."""

import fnmatch
import functools
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

_CLOCK_TICK_S = 3
_NEVER_ENTERED = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_MARKS_ENVIRONMENT = {"pyvenv.cfg", "conda-meta"}
_MARKS_BUILD = {"build.ninja", "CMakeCache.txt", "CACHEDIR.TAG"}
_MARKS_PROJECT = (".git", ".hg", "pyproject.toml", "setup.py", "setup.cfg")
_SECRET = re.compile(r"secret|credential|passw(?:or)?d|(?:api|private|access)[-_]?key|service[-_]?account|\btoken\b")


def project_top(folder: Path) -> Path | None:
    """The nearest checkout or Python project that holds a folder. A home folder under version control is none."""
    for each in (folder, *folder.parents):
        if each in (Path.home(), each.parent):
            break
        if any(os.path.lexists(each / mark) for mark in _MARKS_PROJECT):
            return each
    return None


def may_hold_secrets(path: Path) -> bool:
    """Whether a data file is named like one with keys in it, or is a link into a hidden folder."""
    real = Path(os.path.realpath(path))
    behind_link = real.relative_to(os.path.commonpath([real, os.path.realpath(path.parent)])).parts
    named_so = any(_SECRET.search(each.name.lower().replace("_token", " token")) for each in (path, real))
    return named_so or any(part.startswith(".") for part in behind_link)


class Disk:
    """Lists each folder once, so that trying many names in many folders is quick."""

    def __init__(self) -> None:
        self._listings: dict[Path, dict[str, bool]] = {}

    @property
    def listed(self) -> tuple[Path, ...]:
        return tuple(self._listings)

    def entries(self, folder: Path) -> dict[str, bool]:
        """Each visible name, and whether it is a folder. An environment looks empty."""
        if folder not in self._listings:
            self._listings[folder] = _recent_listing(folder)
        return self._listings[folder]

    def has_file(self, folder: Path, name: str) -> bool:
        return self.entries(folder).get(name) is False

    def has_folder(self, folder: Path, name: str) -> bool:
        return self.entries(folder).get(name) is True

    def find(self, folder: Path, pattern: str, folders: bool = False) -> Iterator[Path]:
        """The files, or else the folders, at a relative path that may have "..", "*" and "**" in it."""
        part, _, rest = pattern.strip("/").partition("/")
        if part in ("", ".", ".."):
            found = [(folder.parent if part == ".." else folder, True)]
        elif part == "**":
            found = [(each, True) for each in self.below(folder)]
        else:
            entries = self.entries(folder)
            found = [(folder / name, entries[name]) for name in self._names(folder, part)]
        for path, is_folder in found:
            if rest and is_folder:
                yield from self.find(path, rest, folders)
            elif not rest and is_folder == folders:
                yield path

    def below(self, folder: Path) -> Iterator[Path]:
        """A folder and all those inside it, without following links."""
        yield folder
        for name in self._names(folder, "*"):
            if self.has_folder(folder, name) and not os.path.islink(folder / name):
                yield from self.below(folder / name)

    def is_build_folder(self, folder: Path) -> bool:
        entries = self.entries(folder)
        return any(mark in entries for mark in _MARKS_BUILD) and not any(name.endswith(".py") for name in entries)

    def _names(self, folder: Path, part: str) -> list[str]:
        entries = self.entries(folder)
        if "*" not in part:
            return [part] if part in entries else []
        return [] if self.is_build_folder(folder) else fnmatch.filter(entries, part)


def _recent_listing(folder: Path) -> dict[str, bool]:
    """A batch asks about one folder for each of its thousands of candidates."""
    try:
        status = os.stat(folder)
    except (OSError, ValueError):
        return {}
    # A second change within one tick of the file system's clock would leave the time as it is.
    has_settled = time.time() - status.st_ctime > _CLOCK_TICK_S
    return _settled_listing(folder, status.st_ino, status.st_ctime_ns) if has_settled else _listing(folder)


@functools.lru_cache(maxsize=256)
def _settled_listing(folder: Path, inode: int, changed_ns: int) -> dict[str, bool]:
    return _listing(folder)


def _listing(folder: Path) -> dict[str, bool]:
    try:
        with os.scandir(folder) as scan:
            entries = {entry.name: _is_folder(entry) for entry in scan}
    except (OSError, ValueError):
        return {}
    # `python -m venv .` makes a project's own folder an environment.
    if not _MARKS_ENVIRONMENT.isdisjoint(entries) and not any(name.endswith(".py") for name in entries):
        return {}
    visible = (name for name in entries if name.isprintable() and name[0] != "." and name not in _NEVER_ENTERED)
    return {name: entries[name] for name in sorted(visible)}


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a link that leads to itself
        return False
