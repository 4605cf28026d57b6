"""A batch's results file, from which it also resumes. A row that was only partly written is judged again."""

import fcntl
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

import msgspec

from workbench.batch.jobs import BatchError, Settings
from workbench.batch.rows import FORMAT, Row
from workbench.source.replacing import replace_file, write_through

_ROW_START = b'{"id":"'
ELSEWHERE = "It was left as it is. Name another file with --out."


class _Version(msgspec.Struct):
    format: int = FORMAT


class ResultsFile:
    """The rows of one file, by id. It is locked while open, so that two batches never write to the same file."""

    def __init__(self, path: Path, settings: Settings) -> None:
        self.path = path
        self._target = Path(os.path.realpath(path))
        self.rows: dict[str, Row] = {}
        self._lines: dict[str, bytes] = {}  # as they were written, so that a rewrite keeps keys that others added
        with self._reporting():
            self._target.parent.mkdir(parents=True, exist_ok=True)
            if self._target.exists() and not self._target.is_file():
                raise BatchError(f"{path} is not a regular file. Name one with --out.")
            self._file = self._locked(self._target)
        try:
            with self._reporting():
                self._load(settings)
        except BatchError:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def add(self, row: Row) -> None:
        line = msgspec.json.encode(row) + b"\n"
        with self._reporting():
            write_through(self._file, line)
        self.rows[row.id], self._lines[row.id] = row, line

    def drop(self, unwanted: Callable[[Row], bool]) -> None:
        """Remove rows by replacing the file in one step, so that a kill leaves the old file or the new one."""
        kept = {name: row for name, row in self.rows.items() if not unwanted(row)}
        if len(kept) == len(self.rows):
            return
        with self._reporting():
            content = b"".join(self._lines[name] for name in kept)
            file = replace_file(self._target, content, os.fstat(self._file.fileno()))
        self._file.close()
        self._file, self.rows = file, kept

    def _load(self, settings: Settings) -> None:
        self._file.seek(0)
        data = self._file.read()
        *lines, last = data.split(b"\n")
        torn = bool(last) and _ROW_START.startswith(last[: len(_ROW_START)]) and not _is_json(last)
        for number, line in enumerate(lines if torn else [*lines, last], 1):
            if line := line.removeprefix(b"\xef\xbb\xbf").strip():
                row = self._decoded(number, line, settings)
                self.rows[row.id], self._lines[row.id] = row, line + b"\n"
        if torn:
            self._file.truncate(len(data) - len(last))
        elif last:
            write_through(self._file, b"\n")

    def _decoded(self, number: int, line: bytes, settings: Settings) -> Row:
        try:
            if msgspec.json.decode(line, type=_Version).format > FORMAT:
                raise BatchError(f"{self.path} is from a newer Kernel Workbench. {ELSEWHERE}")
            row = msgspec.json.decode(line, type=Row)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise BatchError(f"Line {number} of {self.path} is not a batch's result ({error}). {ELSEWHERE}") from None
        # Rows from before the precision could follow the problem have "tf32" for the default.
        earlier_default = msgspec.structs.replace(
            settings, check=msgspec.structs.replace(settings.check, precision="tf32")
        )
        if row.settings != settings and (settings.check.precision != "auto" or row.settings != earlier_default):
            then, now = _flat(row.settings), _flat(settings)
            changes = "; ".join(f"{name} was {then[name]}, not {now[name]}" for name in now if then[name] != now[name])
            raise BatchError(f"{self.path} holds results of other settings: {changes}. {ELSEWHERE}")
        return row

    def _locked(self, path: Path) -> BinaryIO:
        file = path.open("a+b", buffering=0)
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.path.samestat(os.fstat(file.fileno()), path.stat()):  # else its holder has just replaced it
                return file
        file.close()
        raise BatchError(f"Another batch is writing to {self.path}. Wait for it, or name another file with --out.")

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BatchError(f"Cannot write {self.path}: {error.strerror}. The results in it are kept.") from None


def _is_json(line: bytes) -> bool:
    with suppress(msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        msgspec.json.decode(line)
        return True
    return False


def _flat(settings: Settings) -> dict[str, object]:
    fields = msgspec.structs.asdict(settings)
    return msgspec.structs.asdict(fields.pop("check")) | fields
