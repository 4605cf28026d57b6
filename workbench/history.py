"""Every run, in SQLite. All the SQL is here."""

import json
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, get_args

import msgspec
from msgspec.structs import replace

from workbench.core.record import Record
from workbench.core.request import Action, Request, Source
from workbench.core.result import Finding, Result, Status, Timing, WorkloadRow
from workbench.core.validation import RequestError, validated, validated_field
from workbench.paths import data_dir
from workbench.source import published_text

APPLICATION_ID = 0x4B57_4248  # "KWBH"
BUSY_TIMEOUT_S = 30.0

# Entry i takes the schema from version i to i + 1. Released entries never change.
_MIGRATIONS = [
    [
        "CREATE TABLE texts (digest TEXT PRIMARY KEY, text TEXT NOT NULL)",
        # Narrow, so that listing it reads few pages.
        """CREATE TABLE runs (
            id INTEGER PRIMARY KEY AUTOINCREMENT, time REAL NOT NULL, action TEXT NOT NULL, status TEXT NOT NULL,
            summary TEXT NOT NULL, problem TEXT NOT NULL, candidate TEXT NOT NULL, source_hash TEXT NOT NULL,
            device_name TEXT NOT NULL, size TEXT NOT NULL, conditions TEXT NOT NULL, median_ms REAL, low_ms REAL,
            high_ms REAL, eager_ms REAL)""",
        "CREATE INDEX runs_by_conditions ON runs (conditions, id)",
        # JSON. In the request, each file's text is a digest in `texts`.
        """CREATE TABLE details (
            run INTEGER PRIMARY KEY REFERENCES runs (id), request TEXT NOT NULL, result TEXT NOT NULL)""",
    ],
]
SCHEMA_VERSION = len(_MIGRATIONS)


class HistoryError(RuntimeError):
    """The history cannot be used. Its file is left as it is."""


class Entry(Record):
    """A run in brief. The times are the candidate's, and None if it was not timed."""

    id: int
    time: float  # seconds since 1970
    action: Action
    status: Status
    summary: str
    problem: str  # the file's name without folder or suffix, and any ":function"; "" without a problem
    candidate: str  # the file's name, and any ":function"
    source_hash: str
    device_name: str
    size: str  # with any overrides: "full N=4"
    conditions: str  # equal for runs whose times can be compared
    median_ms: float | None
    low_ms: float | None
    high_ms: float | None
    eager_ms: float | None


class Run(Record):
    """A stored run in full, with the texts of its files."""

    entry: Entry
    request: Request
    result: Result


_COLUMNS = ", ".join(Entry.__struct_fields__)


class History:
    """The stored runs. Safe for several threads and processes: each call has its own connection and transaction."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or data_dir() / "history.sqlite"

    def add(self, request: Request, result: Result) -> int:
        """Returns the run's number."""
        try:
            request = validated(request)
        except RequestError as error:
            raise HistoryError(str(error)) from None
        times = {timing.name: timing for timing in result.timings}
        own, eager = times.get("candidate"), times.get("eager")
        row = (
            time.time(),
            request.action,
            result.status,
            result.summary,
            request.problem.with_entry(published_text.name_of(request.problem)) if request.problem else "",
            request.candidate.with_entry(request.candidate.name),
            request.candidate.digest,
            result.device_name,
            _size(request, result) + " with backward" * (request.backward and bool(result.size)),
            _conditions(request, result),
            *((own.median_ms, own.low_ms, own.high_ms) if own else (None, None, None)),
            eager.median_ms if eager else None,
        )
        with self._transaction(write=True) as database:

            def stored(source: Source) -> Source:
                database.execute("INSERT OR IGNORE INTO texts VALUES (?, ?)", (source.digest, source.text))
                return replace(source, text=source.digest)

            run = database.execute(f"INSERT INTO runs VALUES (NULL{', ?' * len(row)})", row).lastrowid
            assert run is not None
            # The standard library's JSON, unlike msgspec's, keeps NaN and infinity.
            details = (json.dumps(msgspec.to_builtins(part)) for part in (_with_files(request, stored), result))
            database.execute("INSERT INTO details VALUES (?, ?, ?)", (run, *details))
        return run

    def entries(self, problem: str | None = None, after: int = 0, limit: int | None = None) -> list[Entry]:
        """Newest first. `after` gives only the runs that are newer than that one."""
        query = f"SELECT {_COLUMNS} FROM runs WHERE id > ? AND (? IS NULL OR problem = ?) ORDER BY id DESC LIMIT ?"
        parameters = _within_sqlite(after), problem, problem, _within_sqlite(limit or -1)
        with self._transaction() as database:
            return [Entry(*row) for row in database.execute(query, parameters)]

    def counts_since(self, moment: float) -> dict[str, int]:
        """How many runs each problem has had since a time, in seconds since 1970."""
        query = "SELECT problem, count(*) FROM runs WHERE time >= ? GROUP BY problem ORDER BY max(id) DESC"
        with self._transaction() as database:
            return dict(database.execute(query, (moment,)))

    def run(self, number: int) -> Run:
        query = f"SELECT request, result, {_COLUMNS} FROM runs JOIN details ON run = id WHERE id = ?"
        with self._transaction() as database:
            if (row := database.execute(query, (_within_sqlite(number),)).fetchone()) is None:
                raise HistoryError(f"The history has no run {number}.")

            def fetched(source: Source) -> Source:
                (text,) = database.execute("SELECT text FROM texts WHERE digest = ?", (source.text,)).fetchone()
                return replace(source, text=text)

            entry = Entry(*row[2:])
            try:
                request, notes = _stored_request(json.loads(row[0]), entry)
                request = _with_files(request, fetched)
                result = _stored_result(json.loads(row[1]), notes)
            except (ValueError, TypeError) as error:
                raise HistoryError(f"Run {number} in {self.path} cannot be read: {error}") from None
        return Run(entry, request, replace(result, run_id=number))

    def workloads(self, entries: Iterable[Entry]) -> dict[int, tuple[WorkloadRow, ...]]:
        """The rows of those of the runs that have workloads, by the run's number."""
        wanted = {entry.id for entry in entries}
        # Searched as text: SQLite's JSON functions refuse the NaN that a result may hold.
        query = """SELECT run FROM details WHERE run BETWEEN ? AND ? AND instr(result, '"workloads": [{')"""
        with self._transaction() as database:
            found = database.execute(query, (min(wanted, default=0), max(wanted, default=0))).fetchall()
        return {number: self.run(number).result.workloads for (number,) in found if number in wanted}

    def last_timing(self, request: Request, result: Result) -> tuple[int, Timing] | None:
        """The number and the time of the latest correct run that can be compared with this one.

        A function is set against its own earlier versions, and not against its neighbours in the file.
        """
        entry = request.candidate.with_entry("")
        query = """SELECT id, median_ms, low_ms, high_ms FROM runs
            WHERE conditions = ? AND status = 'ok' AND median_ms IS NOT NULL
            AND (? = '' OR substr(candidate, -?) = ?) ORDER BY id DESC LIMIT 1"""
        with self._transaction() as database:
            row = database.execute(query, (_conditions(request, result), entry, len(entry), entry)).fetchone()
        return (row[0], Timing("candidate", *row[1:])) if row else None

    @contextmanager
    def _transaction(self, write: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_S, isolation_level=None)) as database:
                if self._version(database) < SCHEMA_VERSION:
                    self._migrate(database)
                database.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                yield database
                database.execute("COMMIT")
        except (sqlite3.OperationalError, OSError) as error:
            raise HistoryError(f"The history in {self.path} cannot be used: {error}.") from None
        except sqlite3.DatabaseError as error:
            message = f"The history in {self.path} is damaged ({error}), and was left as it is."
            raise HistoryError(f"{message} Move it away to start a new one.") from None

    def _version(self, database: sqlite3.Connection) -> int:
        query = """SELECT user_version, application_id, (SELECT count(*) FROM sqlite_master)
            FROM pragma_user_version, pragma_application_id"""
        version, application, tables = database.execute(query).fetchone()
        if version > SCHEMA_VERSION:
            message = f"The history in {self.path} is from a newer Kernel Workbench, and was left as it is."
            raise HistoryError(f"{message} Upgrade to use it.")
        if tables and application != APPLICATION_ID:
            raise HistoryError(f"{self.path} is another program's database, and was left as it is. Move it away.")
        return int(version)

    def _migrate(self, database: sqlite3.Connection) -> None:
        database.execute("BEGIN IMMEDIATE")
        for statements in _MIGRATIONS[self._version(database) :]:  # another process may have been first
            for statement in statements:
                database.execute(statement)
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
        database.execute("COMMIT")


def _stored_request(stored: dict[str, Any], entry: Entry) -> tuple[Request, list[Finding]]:
    """Version 1 histories may hold ill-typed requests. Such a field gets its default, and a note keeps its value."""
    fields: dict[str, Any] = {"action": "check", "candidate": Source(entry.candidate, entry.source_hash)}
    notes = []
    for name in sorted(stored.keys() & Request.__struct_fields__):
        try:
            fields[name] = validated_field(name, stored[name])
        except RequestError as error:
            notes.append(Finding("invalid_request", f"{error} It was {json.dumps(stored[name])}.", "note"))
    return Request(**fields), notes


def _within_sqlite(number: int) -> int:
    """The nearest integer that SQLite can hold. No run has either end's number."""
    return max(-(2**63), min(number, 2**63 - 1))


def _stored_result(stored: dict[str, Any], notes: list[Finding]) -> Result:
    if "action" in stored and stored["action"] not in get_args(Action):  # it repeats that of an ill-typed request
        del stored["action"]
    result = msgspec.convert(stored, Result)
    return replace(result, findings=(*result.findings, *notes))


def _size(request: Request, result: Result) -> str:
    rows, size, changed = result.workloads, result.size, request.overrides | result.reduced
    if len(rows) == 1:
        size, changed = rows[0].label, {}
    elif rows:
        reduced = sum(bool(row.reduced) for row in rows)
        size = f"{len(rows)} workloads" + (f" ({reduced} reduced)" if reduced else "")
    return " ".join([size, *(f"{name}={value}" for name, value in sorted(changed.items()))]).strip()


def _conditions(request: Request, result: Result) -> str:
    problem = request.problem.digest[:16] if request.problem else ""
    if request.problem_files:
        problem += Source("", "".join(file.name + file.digest for file in request.problem_files)).digest[:16]
    allows_tf32 = request.check.precision != "fp32"
    conditions: list[object] = [problem, result.size, sorted((request.overrides | result.reduced).items())]
    conditions += [result.device_name, allows_tf32]
    if result.workloads:  # by their values, since a name says nothing of the work
        timed = [row for row in result.workloads if row.timed] or result.workloads
        conditions.append(sorted(sorted(row.values_run.items()) for row in timed))
    if request.backward:  # its time is that of both passes
        conditions.append("backward")
    return json.dumps(conditions)


def _with_files(request: Request, change: Callable[[Source], Source]) -> Request:
    return replace(
        request,
        candidate=change(request.candidate),
        problem=request.problem and change(request.problem),
        local_files=tuple(map(change, request.local_files)),
        problem_files=tuple(map(change, request.problem_files)),
    )
