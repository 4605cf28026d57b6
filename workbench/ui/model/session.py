"""What a window has open, unsaved text included, in a file that outlives the window however it ends."""

import contextlib
import os
import uuid
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from workbench.core.layout import Layout
from workbench.core.record import Record
from workbench.core.request import CheckSettings, Source, Workload
from workbench.paths import data_dir
from workbench.source import documents

VERSION = 1


class Tab(Record):
    """One open tab, as it is stored."""

    name: str
    path: str | None = None
    wrapper_path: str | None = None
    problem: str | None = None  # a shipped name, or a path
    text: str | None = None  # only where no file has it
    unsaved: bool = False
    saved_digest: str = ""
    encoding: str = "utf-8"
    newline: str = "\n"
    line: int = 1
    column: int = 1
    starter: bool = False
    stored_files: tuple[Source, ...] = ()
    on_right: bool = False  # in the right group of a split editor
    split: bool = False  # with a second tab in the other group
    in_sight: bool = False  # at the front of a group
    stored_layout: Layout | None = None
    entry: str | None = None  # the function that is the candidate


class Session(Record):
    """One window's tabs and layout, as they are stored."""

    version: int = VERSION
    tabs: tuple[Tab, ...] = ()
    current: int = 0
    folder: str | None = None
    geometry: bytes = b""
    layout: bytes = b""
    check: CheckSettings = CheckSettings()
    size: str = "auto"
    overrides: dict[str, dict[str, str]] = {}  # noqa: RUF012 - by `OpenedProblem.key`; msgspec copies it
    front_pages: tuple[str, ...] = ()  # the page that each panel is on
    workloads: dict[str, tuple[Workload, ...]] = {}  # noqa: RUF012 - those that the user added, as `overrides`
    references: tuple[Tab, ...] = ()  # problems' files that have unsaved changes and no tab
    with_backward: tuple[str, ...] = ()  # the keys of problems


class Arrangement(Record):
    """The part of a session that says how the window is laid out."""

    geometry: bytes
    layout: bytes
    front_pages: tuple[str, ...]


class SessionFile:
    """Writes this window's session, and finds those of windows that have ended.

    Each window holds a lock on its own file, so a file whose lock is free belongs to a window that has ended.
    """

    def __init__(self) -> None:
        self._folder = data_dir() / "sessions"
        self._path = self._folder / f"{uuid.uuid4().hex}.json"
        self._lock = _lock_of(self._path)
        self._adopted: list[tuple[Path, FileLock]] = []

    def adopt(self) -> tuple[list[Session], list[str]]:
        """Return the sessions of ended windows, oldest first, and messages about those that cannot be read.

        Their files stay on disk until `write`.
        """
        found, errors = [], []
        for path in self._folder.glob("*.json"):
            lock = _lock_of(path)
            try:
                lock.acquire(blocking=False)
                session = msgspec.json.decode(path.read_bytes(), type=Session)
                if session.version > VERSION:
                    raise ValueError("a newer version wrote it")
                found.append((path.stat().st_mtime_ns, session))
                self._adopted.append((path, lock))
            except (Timeout, FileNotFoundError):
                lock.release()
            except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
                lock.release()
                errors.append(f"The open files in {path} cannot be restored ({error}). That file is left as it is.")
        return [session for _, session in sorted(found, key=lambda pair: pair[0])], errors

    def write(self, session: Session) -> None:
        """Raises OSError, DocumentError, or ValueError for a path that is not valid Unicode."""
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        if not self._lock.is_locked:
            self._lock.acquire()
        documents.write(self._path, msgspec.json.encode(session).decode())
        while self._adopted:
            path, lock = self._adopted.pop()
            path.unlink(missing_ok=True)
            with contextlib.suppress(OSError):
                os.unlink(lock.lock_file)
            lock.release()

    def release(self) -> None:
        for lock in (self._lock, *(lock for _, lock in self._adopted)):
            lock.release()


def _lock_of(path: Path) -> FileLock:
    return FileLock(path.with_suffix(".lock"), thread_local=False)
