"""The numbers behind a verdict. A value that is not finite is `null` in JSON."""

from collections.abc import Iterable

from workbench.core.record import Record
from workbench.core.request import Precision, Randomness

_GRADIENT = "gradient of "


def gradient_name(tensor: str) -> str:
    """What the gradient of an input or a parameter is called among the outputs."""
    return _GRADIENT + tensor


def is_gradient(output: str) -> bool:
    return output.startswith(_GRADIENT)


def differentiated_tensor(gradient: str) -> str:
    return gradient.removeprefix(_GRADIENT)


def listed(names: Iterable[str], most: int = 4) -> str:
    """As in "x, weight and bias", or "a, b, c and 5 more"."""
    *first, last = names = list(names)
    if len(names) > most:
        first, last = names[: most - 1], f"{len(names) - most + 1} more"
    return f"{', '.join(first)} and {last}" if first else last


class Element(Record):
    index: tuple[int, ...]
    reference: float
    candidate: float
    error: float
    over_bound: float  # error divided by the bound; above 1 fails
    unwritten: bool = False


class Histogram(Record):
    """Counts of error over bound. Bin i holds `edges[i]` to `edges[i + 1]`; the end bins also hold what lies beyond."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]


class OutputReport(Record):
    """One output of the trial that is shown: the first that failed, or else usually the worst."""

    name: str  # "output", "output[1]", "output['loss']", "gradient of x"
    shape: tuple[int, ...]
    dtype: str
    max_error: float  # the candidate's worst absolute error against the truth
    reference_error: float  # the same for the reference in its own type
    over_bound: float  # the worst error divided by its bound; above 1 fails
    wrong: int  # elements over the bound, NaN and unwritten ones included
    not_finite: int  # NaN or infinite where the truth is not
    unwritten: int
    worst: tuple[Element, ...]  # worst first
    histogram: Histogram
    pattern: str | None = None  # one sentence, when the wrong elements follow a clear pattern


class Trial(Record):
    name: str  # "plain inputs", "signed inputs", ...
    seed: int
    passed: bool
    over_bound: float


class AllcloseVerdict(Record):
    """One trial of `allclose` against the reference in its own type, on the problem's own inputs."""

    passed: bool
    atol: float
    rtol: float
    disagreement: str | None = None  # one sentence, when it differs from ours


class CheckReport(Record):
    """What a correctness check found: every trial in brief, and the outputs of one in detail."""

    token: str  # names these outputs in a `TileQuery`
    precision: Precision
    tightest: Precision | None  # the tightest precision that the candidate meets; None if none, or if it cannot be told
    truth: str  # the type that the truth was computed in: "float64", or a fallback
    random: Randomness
    trials: tuple[Trial, ...]
    shown_trial: int  # the index in `trials` that `outputs` and the heatmap describe
    outputs: tuple[OutputReport, ...]
    allclose: AllcloseVerdict | None
    seconds: float = 0.0
    peak_memory_bytes: int | None = None
    dtype: str | None = None  # "bfloat16", "float16" or "float64", where the problem's type sets the bound
    reused_trials: int = 0  # those whose truth and bounds were kept from an earlier check
    gradients: tuple[str, ...] = ()  # the inputs and parameters whose gradients were judged

    @property
    def bound_name(self) -> str:
        return self.dtype or self.precision
