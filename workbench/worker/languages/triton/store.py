"""What is remembered of Triton kernels between jobs, beside Triton's own cache. All of it can be made again."""

import os
import shutil
import uuid
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec

from workbench.compiler.base import cache
from workbench.paths import cache_dir

Value = TypeVar("Value")
MOST_ENTRIES = 3000  # a compiled kernel takes about 0.3 MB


def folder() -> Path:
    return cache_dir() / "triton"


def read(kind: type[Value], *key: object) -> Value | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((folder() / f"{cache.key(*key)}.json").read_bytes(), type=kind)
    return None


def write(value: object, *key: object) -> None:
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
        staged = folder() / uuid.uuid4().hex
        staged.write_bytes(msgspec.json.encode(value))
        staged.replace(folder() / f"{cache.key(*key)}.json")


def clear() -> None:
    shutil.rmtree(folder(), ignore_errors=True)


def trim() -> None:
    """Compiling as you type adds an entry for every pause, so the oldest make room."""
    with suppress(OSError):
        entries = list(os.scandir(folder()))
        if len(entries) > MOST_ENTRIES:
            for entry in sorted(entries, key=lambda entry: entry.stat().st_mtime)[: len(entries) // 4]:
                remove = shutil.rmtree if entry.is_dir() else os.unlink
                remove(entry.path)
