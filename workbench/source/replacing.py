"""Replaces a file in one step, so that a kill or a full disk leaves the old file or the new one, and nothing else."""

import fcntl
import os
import stat
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

_SCRATCH_NAMES = f".{'[0-9a-f]' * 32}.saving"
_FLAGS = os.O_RDWR | os.O_APPEND
_LOCKED_WITHIN_S = 60


def replace_file(target: Path, data: bytes, like: os.stat_result | None) -> BinaryIO:
    """Give `target` this content, and the owner and mode of `like`. Raises OSError, and then nothing has changed.

    Returns the new file, unbuffered, open for appending and locked since before it had its name.
    """
    _remove_leftovers(target.parent)
    scratch = target.with_name(f".{uuid.uuid4().hex}.saving")
    try:
        # A file without a name vanishes with its process. It gets one only when it is complete.
        descriptor, is_named = os.open(target.parent, _FLAGS | os.O_TMPFILE, 0o666), False
    except OSError:  # some file systems, such as NFS, have no such files
        descriptor, is_named = os.open(scratch, _FLAGS | os.O_CREAT | os.O_EXCL, 0o666), True
    file = os.fdopen(descriptor, "a+b", buffering=0)
    try:
        with suppress(OSError):  # where nothing can be locked, nothing is taken for a leftover either
            fcntl.flock(file, fcntl.LOCK_EX)
        if like:
            with suppress(OSError):
                os.fchown(descriptor, like.st_uid, like.st_gid)
            os.fchmod(descriptor, stat.S_IMODE(like.st_mode))
        write_through(file, data)
        if not is_named:
            # Without a directory descriptor Python calls link(2), which does not follow the link in /proc.
            os.link(f"/proc/self/fd/{descriptor}", scratch, src_dir_fd=descriptor)
        scratch.replace(target)
    except BaseException:
        file.close()
        with suppress(OSError):
            scratch.unlink()
        raise
    return file


def write_through(file: BinaryIO, data: bytes) -> None:
    """Write all of `data` to an unbuffered file, and wait until it is on the disk."""
    unwritten = memoryview(data)
    while unwritten:
        unwritten = unwritten[file.write(unwritten) :]
    os.fsync(file.fileno())


def _remove_leftovers(folder: Path) -> None:
    """A writer locks its scratch file before it writes, so one whose lock is free belongs to a process that died."""
    for path in folder.glob(_SCRATCH_NAMES):
        with suppress(OSError):
            status = path.lstat()
            just_made = not status.st_size and time.time() - status.st_mtime < _LOCKED_WITHIN_S
            if stat.S_ISREG(status.st_mode) and not just_made:
                with path.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    path.unlink()
