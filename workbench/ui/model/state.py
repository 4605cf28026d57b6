"""Everything that the panels show, as one frozen value. Nothing here knows of Qt."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import msgspec

from workbench.core.actions import JOB_KINDS
from workbench.core.environment import Environment, Gpu
from workbench.core.events import Stage
from workbench.core.host import Host, parse_host
from workbench.core.layout import Layout
from workbench.core.request import DEFAULT_TIMEOUT_S, Action, CheckSettings, Request, Source, Workload
from workbench.core.result import Diagnostic, KernelResources, Result, TensorInfo
from workbench.formats.problems import OpenedProblem
from workbench.ui.model.debugging import Debugging
from workbench.ui.model.settings import Settings
from workbench.ui.model.theme import THEMES, Theme

CANDIDATE = ""  # the candidate's file name in marks, which stays valid when Save As renames the file
_NO_VERDICT = ("not_checked", "cancelled")
RowKey = tuple[Literal["workload", "mean", "case", "sweep"], str]  # a row of the Workloads table: its kind and name


@dataclass(frozen=True)
class Candidate:
    """The Python tab that a run judges, with the open files beside it."""

    key: int
    source: Source
    path: Path | None = None
    neighbours: tuple[Source, ...] = ()  # the open files that it or its problem uses, named relative to its folder
    stored_files: tuple[Source, ...] = ()  # the local files of a version from the history
    stored_layout: Layout | None = None

    @cached_property
    def digest(self) -> str:
        return self.source.digest

    @property
    def texts(self) -> dict[str, str]:
        return {**{source.name: source.text for source in self.neighbours}, CANDIDATE: self.source.text}


@dataclass(frozen=True)
class FilesInUse:
    """The names of the local files that a candidate was last found to use."""

    candidate: Candidate
    names: frozenset[str]


@dataclass(frozen=True)
class Options:
    """What the user has chosen for the next run, in the toolbar and its Options."""

    device: str = "auto"
    size: str = "auto"
    arch: str | None = None
    stock_build: bool = False
    timeout_s: float = DEFAULT_TIMEOUT_S
    check: CheckSettings = field(default_factory=CheckSettings)
    compile_modes: tuple[str, ...] | None = None
    vary: tuple[str, ...] = ()
    cuda_graph: bool = False


@dataclass(frozen=True)
class Job:
    """The run that is in progress."""

    action: Action
    started: float  # time.monotonic()
    stage: Stage
    cancelling: bool = False


@dataclass(frozen=True, eq=False)
class RunResult:
    """A result with the request that produced it. An interim one is a partial result of a job that is still running."""

    request: Request
    result: Result
    interim: bool = False


@dataclass(frozen=True)
class Marks:
    """The diagnostics and kernel resources shown in the editor. Their line numbers refer to `texts`."""

    texts: Mapping[str, str] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    kernels: tuple[KernelResources, ...] = ()


@dataclass(frozen=True)
class CandidateResults:
    """One candidate's newest run of each kind, so that a benchmark does not empty the rows of Check Shapes."""

    latest: RunResult | None = None
    check: RunResult | None = None
    bench: RunResult | None = None
    shapes: RunResult | None = None
    profile: RunResult | None = None
    assembly: RunResult | None = None
    sweep: RunResult | None = None
    tune: RunResult | None = None
    autotune: RunResult | None = None
    marks: Marks = field(default_factory=Marks)
    declined: RunResult | None = None  # the newest run, if its tool could not do its work and left `latest` standing
    workloads: RunResult | None = None  # the newest run that covered them all, and so lists them
    mean: RunResult | None = None  # the newest with a geometric mean
    rows: Mapping[str, RunResult] = field(default_factory=dict)  # each workload's newest verdict, by its name
    timed_rows: Mapping[str, RunResult] = field(default_factory=dict)  # and its newest time
    chosen_row: RowKey | None = None  # in the heatmap; Explain and the other jobs of one size take it

    @property
    def runs(self) -> list[RunResult]:
        return [value for value in vars(self).values() if isinstance(value, RunResult)]

    def after(self, run: RunResult) -> "CandidateResults":
        """These results, with a new run in the place of each kind of data that it carries."""
        result = run.result
        # That a tool is missing, or has nothing to work on, says nothing about the candidate.
        has_verdict = self.latest and not self.latest.interim and self.latest.result.status not in _NO_VERDICT
        declined = has_verdict and result.status == "not_checked" and not result.kind.reports_allclose
        return replace(
            self,
            latest=self.latest if declined else run,
            declined=run if declined else None,
            check=run if result.check and not run.interim else self.check,
            bench=run if result.timings else self.bench,
            shapes=run if result.shapes else self.shapes,
            profile=run if result.timelines or result.profile else self.profile,
            assembly=run if result.listings or self._lacks_code_of(run) else self.assembly,
            sweep=run if result.sweep else self.sweep,
            tune=run if result.variants else self.tune,
            autotune=run if result.autotuning and not run.interim else self.autotune,
        )

    def _lacks_code_of(self, run: RunResult) -> bool:
        """A profile brings one kernel's SASS, which serves unless Show Assembly has run on the same files."""
        if run.result.profile is None:
            return False
        if self.assembly is None or not self.assembly.result.listings:
            return True
        shown, new = self.assembly.request, run.request
        return (shown.candidate, shown.local_files, shown.arch) != (new.candidate, new.local_files, new.arch)


@dataclass(frozen=True, eq=False)
class ChosenElement:
    """An element that the user asked the heatmap to show."""

    output: int
    index: tuple[int, ...]


@dataclass(frozen=True)
class State:
    """All that the window knows. It is never changed: `Store.update` replaces it."""

    settings: Settings
    problem: OpenedProblem | None = None
    candidate: Candidate | None = None
    in_front: Source | None = None  # the tab that shows, which may be a header
    caret: tuple[str, int] | None = None  # the file, as marks call it, and the line
    options: Options = field(default_factory=Options)
    overrides: Mapping[str, dict[str, str]] = field(default_factory=dict)  # by `OpenedProblem.key`
    added_workloads: Mapping[str, tuple[Workload, ...]] = field(default_factory=dict)  # likewise
    with_backward: frozenset[str] = frozenset()  # the keys of the problems for which the Backward switch is on
    environment: Environment | None = None
    expects_gpu: bool = False  # a guess for the seconds until the worker has told the environment
    connecting: bool = False  # to the host
    host_error: str | None = None  # why the host is out of reach
    job: Job | None = None
    preparing: Stage | None = None  # headers being precompiled
    results_by_candidate: Mapping[int, CandidateResults] = field(default_factory=dict)  # by `Candidate.key`
    tensors: Mapping[tuple[object, ...], tuple[TensorInfo, ...]] = field(default_factory=dict)  # by `sizes_key`
    fixes: Mapping[Diagnostic, tuple[str, ...]] = field(default_factory=dict)  # the titles of those on offer
    output: int = 0  # the output that the heatmap and the worst elements describe
    chosen_element: ChosenElement | None = None
    shows_costs: bool = True  # the profile's shading and notes, in the editor
    debugging: Debugging | None = None
    folder: Path | None = None
    rebound: Mapping[str, str] = field(default_factory=dict)  # a command's default key, to its present one or ""
    home_folder: Path | None = None  # of the files that are open
    texts_on_disk: Mapping[Path, str | None] = field(default_factory=dict)  # of the results' local files; None if gone
    files_in_use: Mapping[int, FilesInUse] = field(default_factory=dict)  # by `Candidate.key`
    form_errors: Mapping[str, str] = field(default_factory=dict)  # by form; nothing runs while a field is not valid

    @property
    def theme(self) -> Theme:
        return THEMES[self.settings.theme]

    @property
    def host(self) -> Host | None:
        return parse_host(self.settings.host) if self.settings.host else None

    @property
    def connection(self) -> str | None:
        """In a few words, why the host cannot be used now. None if it can, and on this computer."""
        if self.connecting:
            return "connecting…"
        return "not connected" if self.host_error else None

    @property
    def tree_root(self) -> Path | None:
        """The folder that the file tree and Find in Files cover: the open one, or else that of the open files."""
        return self.folder or self.home_folder

    @property
    def results(self) -> CandidateResults:
        return (self.candidate and self.results_by_candidate.get(self.candidate.key)) or CandidateResults()

    @property
    def gpu(self) -> Gpu | None:
        """The GPU that a run would use."""
        gpus = self.environment.gpus if self.environment else ()
        return next((gpu for gpu in gpus if self.options.device in ("auto", gpu.device)), None)

    @property
    def on_gpu(self) -> bool:
        return self.gpu is not None if self.environment else self.expects_gpu

    @property
    def size(self) -> str:
        """The size that a run uses, with "auto" resolved for the device."""
        if self.options.size != "auto":
            return self.options.size
        return "full" if self.on_gpu else "small"

    def size_for(self, action: Action) -> str:
        """As `size`, but some actions are small on any device until the user chooses a size."""
        return "small" if self.options.size == "auto" and JOB_KINDS[action].default_size == "small" else self.size

    @property
    def problem_overrides(self) -> dict[str, str]:
        return self.overrides.get(self.problem.key, {}) if self.problem else {}

    @property
    def problem_workloads(self) -> tuple[Workload, ...]:
        """Those that the user has added."""
        return self.added_workloads.get(self.problem.key, ()) if self.problem else ()

    @property
    def backward(self) -> bool:
        return self.problem is not None and self.problem.key in self.with_backward

    @property
    def shown_tensors(self) -> tuple[TensorInfo, ...]:
        """The problem's, at the chosen row of the Workloads table, or else at the size of the next run."""
        run = self.results.check
        if run and self.results.chosen_row and run.request.problem == (self.problem and self.problem.source):
            return run.result.tensors
        return self.tensors.get(self.sizes_key, ())

    @property
    def sizes_key(self) -> tuple[object, ...]:
        return self.sizes_key_at(self.size)

    def sizes_key_at(self, size: str) -> tuple[object, ...]:
        return (self.problem and self.problem.source, size, tuple(sorted(self.problem_overrides.items())))

    def shown(self, run: RunResult | None) -> tuple[object, ...]:
        """What a panel watches to show a run: the run, whether it is out of date, and the theme."""
        return run, self.out_of_date(run), self.theme

    def out_of_date(self, run: RunResult | None) -> bool:
        """Whether the candidate, the problem or the files that they use have changed since a run."""
        if run is None or self.candidate is None:
            return False
        in_use = self.files_in_use.get(self.candidate.key)
        names = in_use.names if in_use and in_use.candidate == self.candidate and run.request.layout else frozenset()
        return bool(names.difference(file.name for file in run.request.local_files)) or self.is_edited_since(run)

    def is_edited_since(self, run: RunResult) -> bool:
        """Whether any of the texts that a run judged is another now."""
        assert self.candidate
        request, texts, path = run.request, self.candidate.texts, self.candidate.path

        def text_now(file: Source) -> str | None:
            on_disk = self.texts_on_disk.get(path.parent / file.name, file.text) if path else file.text
            return texts.get(file.name, on_disk)

        return (
            (run.result.source_hash or request.candidate.digest) != self.candidate.digest
            or request.problem != (self.problem and self.problem.source)
            or request.problem_files != (self.problem.project.files if self.problem else ())
            or any(text_now(file) != file.text for file in request.local_files)
        )


@dataclass(eq=False)
class _Watch:
    select: Callable[[State], object]
    render: Callable[[State], None]
    seen: object


class Store:
    """Holds the state, and tells each watcher when the part that it selected has changed."""

    def __init__(self, state: State) -> None:
        self.state = state
        self._watches: list[_Watch] = []

    def watch(self, select: Callable[[State], object], render: Callable[[State], None]) -> None:
        """Call `render` now, and again whenever the value of `select` changes."""
        self._watches.append(_Watch(select, render, select(self.state)))
        render(self.state)

    def update(self, **changes: Any) -> None:
        self.state = replace(self.state, **changes)
        for watch in tuple(self._watches):
            now = watch.select(self.state)
            if now != watch.seen:
                watch.seen = now
                watch.render(self.state)

    def set_options(self, **changes: Any) -> None:
        self.update(options=replace(self.state.options, **changes))

    def set_settings(self, **changes: Any) -> None:
        self.update(settings=msgspec.structs.replace(self.state.settings, **changes))

    def set_check(self, **changes: Any) -> None:
        self.set_options(check=msgspec.structs.replace(self.state.options.check, **changes))

    def set_workloads(self, added: tuple[Workload, ...]) -> None:
        if problem := self.state.problem:
            self.update(added_workloads={**self.state.added_workloads, problem.key: added})

    def set_backward(self, on: bool) -> None:
        if problem := self.state.problem:
            others = self.state.with_backward - {problem.key}
            self.update(with_backward=others | {problem.key} if on else others)

    def set_form_error(self, form: str, message: str | None) -> None:
        """Record that a form holds a value that is not valid, or with None that it no longer does."""
        if self.state.form_errors.get(form) != message:
            others = {name: text for name, text in self.state.form_errors.items() if name != form}
            self.update(form_errors={**others, form: message} if message else others)

    def choose_host(self, host: str | None) -> None:
        """Send runs there from now on, or for None to this computer. It replaces a known host with the same login."""
        settings = self.state.settings
        if host == settings.host:
            return
        hosts = {parse_host(each).login: each for each in (*settings.hosts, host) if each is not None}
        self.set_settings(host=host, hosts=tuple(hosts.values()), host_device="auto")

    def forget_host(self, host: str) -> None:
        if host == self.state.settings.host:
            self.choose_host(None)
        self.set_settings(hosts=tuple(each for each in self.state.settings.hosts if each != host))

    def close(self) -> None:
        self._watches.clear()
