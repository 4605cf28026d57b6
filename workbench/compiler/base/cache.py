"""Folders of build output, named by a hash of all that went into them.

An entry is filled in a scratch folder and appears by one rename, so it is whole or absent. Whoever uses a folder
holds a shared flock on it, and whoever deletes one needs the exclusive lock. The kernel drops both with the process.

A lock on a folder holds within one machine only, even on NFS. So a scratch folder is named for the machine that made
it, and what another machine may be using is judged by its age.
"""

import contextlib
import fcntl
import functools
import hashlib
import os
import re
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Self

import msgspec

from workbench import paths
from workbench.core.environment import CacheUsage

LIMIT_VARIABLE = "KERNEL_WORKBENCH_CACHE_MB"
_DEFAULT_LIMIT_MB = 8000
_SIZES = "sizes.json"
_LONGEST_BUILD_S = 3600
_LONGEST_JOB_S = 24 * 3600


def key(*parts: object) -> str:
    encoded = msgspec.msgpack.encode(parts, enc_hook=os.fsencode)
    return hashlib.sha256(encoded).hexdigest()[:32]


def _folder(name: str) -> Path:
    return paths.cache_dir() / "builds-v1" / name


def _children(name: str) -> list[Path]:
    try:
        return list(_folder(name).iterdir())
    except OSError:
        return []


@functools.cache
def _machine() -> str:
    """Names the running kernel, which is what keeps the locks. Containers on one host share it."""
    try:
        return key(Path("/proc/sys/kernel/random/boot_id").read_text())[:8]
    except OSError:
        return key(os.uname().nodename)[:8]


def _changed_within(folder: Path, seconds: float) -> bool:
    try:
        return time.time() - folder.stat().st_mtime < seconds
    except OSError:
        return False


def _is_another_machines(scratch: Path) -> bool:
    owner = re.match(r"on-(\w+)-", scratch.name)
    return owner is not None and owner[1] != _machine()


def _another_machine_builds() -> bool:
    return any(_is_another_machines(one) and _changed_within(one, _LONGEST_BUILD_S) for one in _children("scratch"))


def _lock(folder: Path, mode: int) -> int | None:
    """Return a descriptor that holds the lock; None if the folder is gone, or held against a non-blocking mode."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        return None
    with contextlib.suppress(BlockingIOError, FileNotFoundError):
        fcntl.flock(descriptor, mode)
        if os.path.samestat(os.fstat(descriptor), folder.stat()):
            return descriptor
    os.close(descriptor)
    return None


def _discard(folder: Path) -> None:
    """Rename a folder before deleting it, so that nobody sees it half deleted."""
    doomed = _folder("scratch") / uuid.uuid4().hex
    try:
        folder.rename(doomed)
    except OSError:
        doomed = folder  # a full disk may have no room even for the new name
    shutil.rmtree(doomed, ignore_errors=True)


def _remove_unless_used(folder: Path) -> bool:
    descriptor = _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
    if descriptor is None:
        return False
    _discard(folder)
    os.close(descriptor)
    return True


def _sizes(folder: Path) -> dict[str, int]:
    return {file.name: file.stat().st_size for file in os.scandir(folder) if file.name != _SIZES}


def _is_whole(entry: Path) -> bool:
    """A power cut can leave a renamed folder with short files, and users delete files by hand."""
    try:
        return bool(msgspec.json.decode((entry / _SIZES).read_bytes()) == _sizes(entry))
    except (OSError, msgspec.DecodeError):
        return False


class Lease:
    """One build's use of the cache. Whatever it hands out stays in place until it closes."""

    def __init__(self) -> None:
        self._descriptors: list[int] = []
        self._scratches: list[Path] = []
        self._added_bytes = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        while self._scratches:
            shutil.rmtree(self._scratches.pop(), ignore_errors=True)
        if self._added_bytes:
            _trim_when_grown(self._added_bytes)
            self._added_bytes = 0
        while self._descriptors:
            os.close(self._descriptors.pop())

    def scratch(self) -> Path:
        """A new empty folder, which is deleted when the lease closes."""
        _folder("scratch").mkdir(parents=True, exist_ok=True)
        while True:
            folder = Path(tempfile.mkdtemp(prefix=f"on-{_machine()}-", dir=_folder("scratch")))
            # Another process may sweep the folder away before it is locked.
            if (descriptor := _lock(folder, fcntl.LOCK_SH)) is not None:
                self._descriptors.append(descriptor)
                self._scratches.append(folder)
                return folder

    def find(self, name: str) -> Path | None:
        """The entry of this name, if it is there and whole."""
        entry = _folder("entries") / name
        descriptor = _lock(entry, fcntl.LOCK_SH)
        if descriptor is None:
            return None
        self._descriptors.append(descriptor)
        if not _is_whole(entry):
            _discard(entry)
            return None
        with contextlib.suppress(OSError):
            os.utime(entry)
        return entry

    def store(self, name: str, files: dict[str, Path | bytes]) -> Path:
        """Make an entry of these contents, moving the files named. If another process was first, its entry stands."""
        staged = self.scratch()
        for file_name, content in files.items():
            if isinstance(content, bytes):
                (staged / file_name).write_bytes(content)
            else:
                content.rename(staged / file_name)
        sizes = _sizes(staged)
        (staged / _SIZES).write_bytes(msgspec.json.encode(sizes))
        self._added_bytes += sum(sizes.values())
        entry = _folder("entries") / name
        entry.parent.mkdir(exist_ok=True)
        try:
            staged.rename(entry)
        except OSError:
            return self.find(name) or staged
        return entry

    def obtain(
        self, name: str, make: Callable[[Path], dict[str, Path | bytes]], stop: threading.Event | None = None
    ) -> Path:
        """Find a costly entry, or make it in the scratch folder given to `make`, while others who want it wait."""
        if entry := self.find(name):
            return entry
        with _making_lock(name, stop or threading.Event()):
            return self.find(name) or self.store(name, make(self.scratch()))


@contextlib.contextmanager
def _making_lock(name: str, stop: threading.Event) -> Iterator[None]:
    """Wait until no other process is making this entry, and keep the others waiting."""
    folder = _folder("scratch") / f"making-{name}"
    folder.parent.mkdir(parents=True, exist_ok=True)
    while True:
        with contextlib.suppress(FileExistsError):  # exist_ok would raise if the holder removes it just then
            folder.mkdir()
        if (descriptor := _lock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)) is not None:
            break
        if stop.wait(0.05):
            raise InterruptedError
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            folder.rmdir()
        os.close(descriptor)


def _limit_bytes() -> int:
    value = os.environ.get(LIMIT_VARIABLE, "")
    return (int(value) if value.isdecimal() else _DEFAULT_LIMIT_MB) * 1_000_000


def _entries_oldest_first() -> list[tuple[float, int, Path]]:
    found = []
    for entry in _children("entries"):
        with contextlib.suppress(OSError):
            found.append((entry.stat().st_mtime, sum(_sizes(entry).values()), entry))
    return sorted(found)


def _trim_when_grown(added_bytes: int) -> None:
    """Measuring thousands of entries would slow every edit, so it waits for a hundredth of the limit to be added."""
    growth = _folder("growth")
    with contextlib.suppress(OSError, ValueError):
        added_bytes += int(growth.read_text())
    due = added_bytes * 100 >= _limit_bytes()
    with contextlib.suppress(OSError):
        growth.write_text("0" if due else str(added_bytes))
    sweep()
    if due:
        _trim(_limit_bytes() * 99 // 100)


def sweep() -> None:
    """Delete the scratch folders of builds that were killed."""
    for folder in _children("scratch"):
        if not (_is_another_machines(folder) and _changed_within(folder, _LONGEST_JOB_S)):
            _remove_unless_used(folder)


def _remove_entry(entry: Path, shared: bool) -> bool:
    """While another machine builds (`shared`), an entry that was used lately may be in use there."""
    return not (shared and _changed_within(entry, _LONGEST_BUILD_S)) and _remove_unless_used(entry)


def _trim(size_bytes: int) -> None:
    entries = _entries_oldest_first()
    excess = sum(size for _, size, _ in entries) - size_bytes
    shared = _another_machine_builds()
    for _, size, entry in entries:
        if excess > 0 and _remove_entry(entry, shared):
            excess -= size


def usage() -> CacheUsage:
    entries = _entries_oldest_first()
    return CacheUsage(str(_folder("")), len(entries), sum(size for _, size, _ in entries), _limit_bytes())


def clear() -> None:
    """Delete everything that no running build is using."""
    sweep()
    shared = _another_machine_builds()
    for entry in _children("entries"):
        _remove_entry(entry, shared)
