"""What a job found. `Result` is the object that `--json` prints."""

from collections.abc import Sequence
from typing import Literal

from msgspec.structs import replace

from workbench.core.actions import JOB_KINDS, Action, JobKind
from workbench.core.debugging import DebugState
from workbench.core.explanation import Explanation
from workbench.core.performance import Autotuning, Counters, Listing, Roofline, Timeline
from workbench.core.profile import KernelProfile
from workbench.core.published import FormatVerdict
from workbench.core.record import Record
from workbench.core.report import CheckReport
from workbench.core.request import InputLayout
from workbench.core.sent import SentFile

Status = Literal["ok", "compile_error", "incorrect", "runtime_error", "crashed", "timeout", "cancelled", "not_checked"]
FAILURES: tuple[Status, ...] = ("compile_error", "incorrect", "runtime_error", "crashed", "timeout")
SMALLEST_CASE = " (reduced)"  # ends the label of the case to which Check Shapes has reduced a failure
Severity = Literal["error", "warning", "note"]
BuildKind = Literal["cached", "device", "host", "full", "stock"]


class Mistake(Record):
    """A mistake that was recognised, in the terms that a quick fix or a front end needs to act on it."""

    code: Literal[
        "colour_codes",
        "flattened_indentation",
        "mid_line_directive",
        "missing_import",
        "missing_include",
        "misspelled_name",
        "needs_raw_string",
        "no_break_space",
        "old_standard",
        "signature_differs",
        "undeclared_function",
    ]
    subject: str = ""  # the name or the compiler flag that it concerns
    replacement: str = ""  # the code that mends it: an import, an include, a name or a signature


class Diagnostic(Record):
    """A message on a place in a user's file. Lines and columns count from 1, in characters."""

    severity: Severity
    file: str  # the `name` of the candidate, the problem or a local file
    line: int
    column: int
    message: str
    hint: str | None = None
    tool: str = "python"  # "nvcc", "ptxas", "g++", "linker", "python", "pyflakes", "triton", or a sanitizer tool
    end_column: int | None = None  # one past the last character to underline, on the same line
    mistake: Mistake | None = None


class Finding(Record):
    """Something about the run as a whole. One of severity "error" fails the candidate."""

    code: str
    message: str
    severity: Severity = "warning"


class Suggestion(Record):
    """What a message advises in neutral words, so that a front end can name its own way of doing it.

    `about` is the field of the request to change, or else "environment" to look at the machine, or "cache" to clear it.
    """

    about: Literal["size", "overrides", "precision", "random", "vary", "sweep", "backward", "environment", "cache"]
    value: str = ""  # "NAME=VALUE" for overrides; empty where the user must choose


class Build(Record):
    """How one extension was built, and how long that took."""

    kind: BuildKind
    seconds: float
    name: str = ""
    note: str | None = None  # why this build took the stock way, in a line


class KernelResources(Record):
    """What ptxas gave one kernel, placed on the kernel's first line."""

    name: str
    file: str
    line: int
    arch: str
    registers: int
    shared_bytes: int
    spill_bytes: int
    stack_bytes: int


class Speedup(Record):
    """A baseline's time over the candidate's, with the interval that their two intervals give."""

    ratio: float
    low: float
    high: float


class Change(Record):
    """The candidate's time against its last correct benchmark of the same problem, size and device."""

    verdict: Literal["faster", "slower", "no clear difference"]
    previous_run: int
    previous_ms: float


class Timing(Record):
    """The time of one call of a model. `low_ms` to `high_ms` is the 95% interval of the median."""

    name: str  # "candidate", "eager", "compile", "compile <mode>" or "sota.py"; in `graph_timings` the same names
    median_ms: float
    low_ms: float
    high_ms: float
    samples_ms: tuple[float, ...] = ()
    peak_memory_bytes: int | None = None
    speedup: Speedup | None = None  # of the candidate over this baseline


class PassTimings(Record):
    """The forward and the backward pass apart, each with the same names as `Result.timings`, which has their sum."""

    forward: tuple[Timing, ...]
    backward: tuple[Timing, ...]


class SweepPoint(Record):
    constant: str
    value: int
    status: Status
    summary: str
    timings: tuple[Timing, ...] = ()
    overrides: dict[str, str] = {}  # noqa: RUF012 - with which a check at the full size repeats it; msgspec copies it


class Variant(Record):
    """One choice of values for the constants that are marked `// tune:`."""

    values: dict[str, str]  # by `Tunable.name`
    status: Status
    summary: str
    timing: Timing | None = None  # only of a variant that is correct
    is_current: bool = False  # the values that the file has now


class ShapeCase(Record):
    """One size or memory layout that Check Shapes tried."""

    label: str
    sizes: dict[str, int]
    outcome: Literal["ok", "incorrect", "unsupported", "runtime_error", "skipped"]
    detail: str = ""
    overrides: dict[str, str] = {}  # noqa: RUF012 - as in `SweepPoint`
    layout: InputLayout = "as given"


class TensorInfo(Record):
    role: Literal["input", "output", "parameter"]
    name: str
    shape: tuple[int, ...]
    dtype: str


class WorkloadRow(Record):
    """One workload, and what came of it. One that was not run is "not_checked", and has no result."""

    name: str
    status: Status = "not_checked"
    summary: str = "Not run."
    values: dict[str, str] = {}  # noqa: RUF012 - the constants that it sets, as Python text; msgspec copies it
    reduced: dict[str, str] = {}  # noqa: RUF012 - those that were lowered for it to run on this device
    timed: bool = True  # False for one that a benchmark only checks
    added: bool = False  # it is the user's, not the problem's
    result: "Result | None" = None  # as a run of it alone gives, less the samples and the profile
    overridden: dict[str, str] = {}  # noqa: RUF012 - the constants that the request's size and overrides set besides
    after: str = ""  # the workload after which it failed, having passed by itself

    @property
    def timings(self) -> tuple[Timing, ...]:
        """The candidate's first. A wrong kernel's times do not count."""
        return self.result.timings if self.result and self.status == "ok" else ()

    @property
    def median_ms(self) -> float | None:
        return self.timings[0].median_ms if self.timings else None

    @property
    def speedup(self) -> float | None:
        """Over eager."""
        return next((each.speedup.ratio for each in self.timings if each.name == "eager" and each.speedup), None)

    @property
    def format_verdict(self) -> FormatVerdict | None:
        """A pass at other values than the workload's own does not count."""
        verdict = self.result.format_verdict if self.result else None
        return None if verdict and verdict.passed and (self.reduced or self.overridden) else verdict

    @property
    def label(self) -> str:
        """Its name, which never stands alone for other values."""
        changes = [
            f"{how} " + ", ".join(f"{name}={text}" for name, text in values.items())
            for how, values in (("with", self.overridden), ("reduced to", self.reduced))
            if values
        ]
        return f"{self.name} ({'; '.join(changes)})" if changes else self.name

    @property
    def values_run(self) -> dict[str, str]:
        return self.values | self.overridden | self.reduced

    @property
    def constants(self) -> str:
        """Its values as it ran: "ROWS=32 (from 8192), DTYPE=torch.bfloat16"."""
        origins = {name: f" (from {text})" for name, text in self.values.items() if text != self.values_run[name]}
        return ", ".join(f"{name}={text}{origins.get(name, '')}" for name, text in self.values_run.items())


def fallbacks(rows: Sequence[WorkloadRow]) -> list[WorkloadRow]:
    """Those that passed without a kernel of the candidate's own, although another ran one: they tested PyTorch."""
    if not any(row.result and row.result.kernel_ran for row in rows):
        return []
    return [row for row in rows if row.status == "ok" and row.result and row.result.kernel_ran is False]


class Result(Record):
    """The answer to one request. A job fills the fields that its kind has something to say in."""

    status: Status
    summary: str
    action: Action = "check"
    source_hash: str = ""  # `Source.digest` of the candidate that was judged
    diagnostics: tuple[Diagnostic, ...] = ()
    findings: tuple[Finding, ...] = ()
    builds: tuple[Build, ...] = ()
    kernels: tuple[KernelResources, ...] = ()
    timings: tuple[Timing, ...] = ()  # with status "incorrect", the times of a wrong kernel
    graph_timings: tuple[Timing, ...] = ()
    change: Change | None = None
    roofline: Roofline | None = None
    timelines: tuple[Timeline, ...] = ()
    counters: Counters | None = None
    listings: tuple[Listing, ...] = ()
    sweep: tuple[SweepPoint, ...] = ()
    variants: tuple[Variant, ...] = ()  # the correct ones first, fastest first
    check: CheckReport | None = None
    shapes: tuple[ShapeCase, ...] = ()
    tensors: tuple[TensorInfo, ...] = ()  # the problem's, at this size
    device: str = ""
    device_name: str = ""
    size: str = ""
    elapsed_s: float = 0.0
    run_id: int | None = None  # its number in the history, if it was stored
    loaded: bool = False  # the candidate's file ran to its end, and defines its model
    # Whether allclose passes the first trial. It stands even if the candidate fails outright in a later one.
    allclose_passed: bool | None = None
    suggestions: tuple[Suggestion, ...] = ()
    explanation: Explanation | None = None
    # With size "reduced": the constants that were lowered, as Python literals, for the problem to fit in memory.
    reduced: dict[str, str] = {}  # noqa: RUF012 - msgspec copies it
    autotuning: tuple[Autotuning, ...] = ()
    profile: KernelProfile | None = None
    debug: DebugState | None = None
    # With several, `timings` are geometric means over the timed ones, and are given only if every one passed.
    workloads: tuple[WorkloadRow, ...] = ()
    workload: str = ""  # the one that `check`, `tensors` and the like describe
    format_verdict: FormatVerdict | None = None  # for a problem in someone else's format
    sent: tuple[SentFile, ...] = ()  # the files that went to the worker besides the candidate and the problem
    passes: PassTimings | None = None  # of a request with `backward`

    @property
    def kind(self) -> JobKind:
        return JOB_KINDS[self.action]

    @property
    def kernel_ran(self) -> bool | None:
        """Whether the check ran a kernel of the candidate's own. None without a check."""
        return all(finding.code != "no_custom_kernel" for finding in self.findings) if self.check else None

    @property
    def has_mean_times(self) -> bool:
        """Whether `timings` are geometric means. A published problem may time only one of its workloads."""
        return bool(self.timings) and sum(row.timed for row in self.workloads) > 1

    @property
    def timing_groups(self) -> list[tuple[str, tuple[Timing, ...]]]:
        """Each set of times that compare with each other, under its title. That of a lone forward pass is empty."""
        groups = [("", self.timings)]
        if self.passes:
            groups = [("forward", self.passes.forward), ("backward", self.passes.backward), ("both", self.timings)]
        return [(title, timings) for title, timings in (*groups, ("as CUDA graphs", self.graph_timings)) if timings]

    @property
    def exit_code(self) -> int:
        return {"ok": 0, "not_checked": 2}.get(self.status, 1)


def failed_by_findings(result: Result) -> Result:
    """A finding of severity "error" fails the job, whichever kind it is and whoever made the finding."""
    error = next((finding for finding in result.findings if finding.severity == "error"), None)
    if error is None or result.status != "ok":
        return result
    return replace(result, status="incorrect" if result.check else "runtime_error", summary=error.message)
