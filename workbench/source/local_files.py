"""Finds the local sources, headers and Python modules that a candidate uses, from its text alone.

A path is usually put together from pieces, so every string that names a folder is tried with every string that names
a source. That may find a file too many, which costs nothing.
"""

import contextlib
import fnmatch
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from workbench.core.request import Source

SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".c", ".cc", ".cpp", ".cxx", ".inl", ".inc", ".ptx")

_MAX_FILES = 500
_MAX_FOLDERS = 50
_SHORT_STRING = re.compile(r"""(["'])(?=([^"'\\\n]{1,250})\1)""")
_IMPORT = re.compile(r"^[ \t]*(?:import|from)[ \t]+(\w+)", re.MULTILINE)
_INCLUDE = re.compile(r"""#[ \t]*include[ \t]*\\?["<]([^">\\\n]+)""")


def used_by(folder: Path, text: str, text_of: Callable[[Path], str | None]) -> tuple[Source, ...]:
    """The files in or below `folder` that `text` uses. `text_of` reads one, or returns None if it cannot."""
    # In f"{here}/k.cu" and "%s/k.cu" the field stands for a folder; in f"{name}.cu", for any name.
    strings = {
        re.sub(r"\{[^{}]*\}|%s", "*", re.sub(r"^(?:\{[^{}]*\}|%s)?/", "", string))
        for _, string in _SHORT_STRING.findall(text)
    }
    folders = _folders(folder, sorted(strings | {posixpath.dirname(string) for string in strings}))
    names = sorted("*" + s if s in SUFFIXES else s for s in strings if s.endswith(SUFFIXES))
    pending = [posixpath.join(base, name) for name in [*names, *_INCLUDE.findall(text)] for base in folders]
    pending += _modules(text)
    found: dict[str, str] = {}
    tried = set()
    while pending and len(found) < _MAX_FILES:
        pattern = posixpath.normpath(pending.pop())
        if pattern in tried or not _is_inside(pattern):
            continue
        tried.add(pattern)
        for name in _matches(folder, pattern):
            if name not in found and len(found) < _MAX_FILES and (content := text_of(folder / name)) is not None:
                found[name] = content
                bases = [posixpath.dirname(name), *folders]
                pending += [posixpath.join(base, header) for header in _INCLUDE.findall(content) for base in bases]
                pending += _modules(content) if name.endswith(".py") else []
    return tuple(Source(name, found[name]) for name in sorted(found))


def _modules(text: str) -> list[str]:
    return [f"{name}.py" for name in _IMPORT.findall(text)]


def _is_inside(name: str) -> bool:
    return not name.startswith("/") and name.split("/")[0] != ".."


def _folders(root: Path, strings: list[str]) -> list[str]:
    folders = ["."]
    for base in folders:  # grows while it is read
        for string in strings:
            name = posixpath.normpath(posixpath.join(base, string))
            if name not in folders and len(folders) < _MAX_FOLDERS and _is_inside(name) and os.path.isdir(root / name):
                folders.append(name)
    return folders


def _matches(root: Path, pattern: str) -> Iterator[str]:
    base, name = posixpath.split(pattern)
    if "*" not in name:
        yield pattern
        return
    with contextlib.suppress(OSError, ValueError):
        yield from (posixpath.join(base, entry) for entry in sorted(fnmatch.filter(os.listdir(root / base), name)))
