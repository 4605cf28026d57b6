import fcntl
import os
import subprocess
import sys

import pytest

from workbench.source.replacing import replace_file

KILLED_IN_MID_SAVE = """
import os, pathlib, sys
from workbench.source import documents
os.fsync = lambda descriptor: os.kill(os.getpid(), 9)
documents.write(pathlib.Path(sys.argv[1]), "new")
"""


def has_unnamed_files(folder):
    try:
        os.close(os.open(folder, os.O_RDWR | os.O_TMPFILE))
    except OSError:
        return False
    return True


def test_a_kill_in_mid_save_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "kernel.py"
    path.write_text("old")

    assert subprocess.run([sys.executable, "-c", KILLED_IN_MID_SAVE, path], check=False).returncode == -9

    if not has_unnamed_files(tmp_path):
        replace_file(path, b"old", None).close()
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_save_removes_what_dead_writers_left_and_nothing_else(tmp_path, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.setattr(os, "O_TMPFILE", os.O_DIRECTORY)  # as an old kernel reads it
    dead, living, users = (tmp_path / f".{name}.saving" for name in ("a" * 32, "b" * 32, "notes"))
    for path in (dead, living, users):
        path.write_text("half")

    with living.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        replace_file(tmp_path / "new.py", b"whole", None).close()

    assert set(tmp_path.iterdir()) == {living, users, tmp_path / "new.py"}
    assert (tmp_path / "new.py").read_bytes() == b"whole"
