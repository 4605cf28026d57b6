"""Finds the problems in a folder, such as a KernelBench checkout. Files are read, never executed."""

import os
import re
import threading
from pathlib import Path

FILE_LIMIT = 20_000
_HEAD_BYTES = 200_000
_SKIPPED = {"node_modules", "site-packages", "__pycache__"}


def _natural(path: Path) -> list[tuple[int, str]]:
    """Puts 2_x before 10_x."""
    return [(int(digits or 0), rest.lower()) for digits, rest in re.findall(r"(\d{0,9})(\D*)", str(path))]


def _is_problem(path: Path) -> bool:
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # UTF-16 too
    except OSError:
        return False
    return b"def get_inputs" in head and b"class ModelNew" not in head


def scan(folder: Path, cancel: threading.Event) -> tuple[dict[str, list[Path]], bool]:
    """Return the problems by level or folder, and whether the search stopped at its limit."""
    # A checkout keeps its levels in a folder of this name, beside examples and prompts that are not problems.
    root = folder / "KernelBench" if any((folder / "KernelBench").glob("level*")) else folder
    found, seen = [], 0
    for parent, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name not in _SKIPPED)
        seen += len(names) + 1
        found += [path for name in names if name.endswith(".py") and _is_problem(path := Path(parent, name))]
        if seen > FILE_LIMIT or cancel.is_set():
            break
    groups: dict[str, list[Path]] = {}
    for path in sorted(found, key=_natural):
        groups.setdefault(root.name if path.parent == root else str(path.parent.relative_to(root)), []).append(path)
    return groups, seen > FILE_LIMIT
