"""What a batch is made of, and what a pool that judges it must do."""

import hashlib
import threading
from collections.abc import Generator, Sequence
from typing import Protocol

import msgspec
from msgspec.structs import replace

from workbench.core.events import OnEvent
from workbench.core.layout import Layout
from workbench.core.record import Record
from workbench.core.request import CheckSettings, Request, Source, WorkloadChoice
from workbench.core.result import Result

DEFAULT_TIMEOUT_S = 300.0


class BatchError(Exception):
    """The batch cannot start or go on. The message is for the user."""


class Settings(Record):
    """What a verdict or a time depends on. Results with different settings never share a file."""

    device: str = "auto"
    size: str = "auto"
    overrides: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    check: CheckSettings = CheckSettings()
    timing: bool = True
    stock_build: bool = False
    workloads: tuple[str, ...] = ()  # names or patterns; by default all
    backward: bool = False


class Job(Record):
    """One candidate. One that cannot be judged has an `obstacle`, which says why."""

    id: str
    candidate: Source
    problem: Source | None = None
    local_files: tuple[Source, ...] = ()
    size: str | None = None
    overrides: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    obstacle: str | None = None
    source: str = ""  # the whole path of its folder or manifest
    problem_files: tuple[Source, ...] = ()
    layout: Layout | None = None

    @property
    def digest(self) -> str:
        """Of all that is judged, but not of where it lies, so that a batch resumes from any working directory."""
        files = [(file.name, file.digest) for file in self.local_files]
        files += [(f"problem:{file.name}", file.digest) for file in self.problem_files]
        problem = self.problem and self.problem.digest
        parts = self.candidate.digest, problem, files, self.size, sorted(self.overrides.items())
        return hashlib.sha256(msgspec.json.encode(parts)).hexdigest()[:32]

    def request(self, settings: Settings, timeout_s: float) -> Request:
        request = Request(
            "check",
            self.candidate,
            self.problem,
            self.local_files,
            size=self.size or settings.size,
            overrides=settings.overrides | self.overrides,
            timeout_s=timeout_s,
            stock_build=settings.stock_build,
            check=settings.check,
            workloads=WorkloadChoice(settings.workloads),
            backward=settings.backward,
            problem_files=self.problem_files,
            layout=self.layout,
        )
        return replace(request, action="bench", compile_modes=(), time_if_wrong=False) if settings.timing else request


class Judgement(Record):
    """A job's result, with what only the pool knows about it."""

    result: Result
    compiled: bool = False
    place: str = ""  # the machine, and the GPU on it
    attempts: int = 1  # more than 1 when a node was lost


Judgements = Generator[tuple[int, Judgement], None, None]


class Pool(Protocol):
    """Judges many requests. It reports a passing state as a `Stage`, empty once over, and lasting news as a `Log`."""

    def __call__(self, requests: Sequence[Request], on_event: OnEvent, cancel: threading.Event) -> Judgements:
        """Yield each request's index and judgement once, as they end. After `cancel`, the unfinished are left out."""
