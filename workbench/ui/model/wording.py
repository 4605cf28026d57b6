"""Results in the words and units that the window shows."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath

from workbench import sampling
from workbench.core.durations import duration as duration
from workbench.core.durations import ratio as ratio
from workbench.core.report import CheckReport, Element, OutputReport, differentiated_tensor, is_gradient, listed
from workbench.core.request import Request
from workbench.core.result import Build, KernelResources, Result, Timing, fallbacks
from workbench.source import published_text
from workbench.ui.model.theme import Tone

OVER_TOLERANCE = "Error ÷ tolerance"
_CODE_SPAN = re.compile(r"(?<!`)`([^`\n]+)`(?!`)")
_FAILURES = {
    "compile_error": "Compile error",
    "incorrect": "Incorrect",
    "runtime_error": "Runtime error",
    "crashed": "Crashed",
    "timeout": "Timed out",
}
_BUILDS = {
    "cached": "cached build",
    "device": "device code rebuilt",
    "host": "host code rebuilt",
    "full": "full build",
    "stock": "standard build",
}


@dataclass(frozen=True)
class Headline:
    """A status as the banner and the tables show it."""

    text: str
    icon: str
    tone: Tone


def leaves_backward_unchecked(result: Result) -> bool:
    return any(finding.code == "backward_not_checked" for finding in result.findings)


def headline(result: Result, is_fallback: bool = False) -> Headline:
    """`is_fallback` is for the result of one workload, which only the others show to be one."""
    if result.status == "ok":
        statistical = result.check is not None and result.check.random == "statistical"
        text = result.kind.success_title or ("Passed statistically" if statistical else "Passed")
        text += " by fallback" * is_fallback
        if leaves_backward_unchecked(result) and not result.kind.success_title:
            text += ", forward only"
        is_reduced = any(row.reduced for row in result.workloads) and result.kind.reports_allclose
        caveats = ", reduced" * is_reduced + ", with fallbacks" * bool(fallbacks(result.workloads))
        return Headline(text + caveats, "passed", "warn" if caveats or is_fallback else "good")
    if result.status == "cancelled":
        return Headline("Cancelled", "cancel", "muted")
    if result.status == "not_checked":
        return Headline("Not checked", "warning", "warn")
    return Headline(_FAILURES[result.status], "error", "bad")


def verdict_line(result: Result) -> str:
    """The summary, for a line that may be cut short. Of several outputs and gradients, the wrong ones come first."""
    outputs = result.check.outputs if result.check and result.status == "incorrect" else ()
    wrong = [output.name for output in outputs if output.wrong]
    is_detached = any(finding.code == "detached_output" for finding in result.findings)  # which says more
    if not wrong or len(outputs) == 1 or is_detached:
        return prose(result.summary)
    names = [name for name in wrong if not is_gradient(name)]
    if tensors := [differentiated_tensor(name) for name in wrong if is_gradient(name)]:
        names.append(f"the gradient{'s' * (len(tensors) > 1)} of {listed(tensors)}")
    return f"Wrong: {listed(names)}. {prose(result.summary)}"


def prose(message: str) -> str:
    """Messages mark code with backticks, as suits a terminal or an agent. The window shows quotation marks."""
    return _CODE_SPAN.sub(r"“\1”", message)


def with_keys(hint: str, rebound: Mapping[str, str]) -> str:
    """Hints name a command's default key in brackets. This puts in the key that the command has now, if any."""
    for_default = {f" ({default})": f" ({now})" if now else "" for default, now in rebound.items()}
    return re.sub(r" \([^()]+\)", lambda match: for_default.get(match[0], match[0]), hint)


def number(value: float | None, digits: int = 3) -> str:
    """A figure to a few significant digits. JSON carries one that is not finite as None."""
    return "NaN" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def of_bound(value: float) -> str:
    if not math.isfinite(value):
        return "∞"
    return ratio(value) if 100 <= value < 1e7 else f"{number(value)}×"


def size(count: int) -> str:
    for scale, unit in ((1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB")):
        if count >= scale:
            return f"{count / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{count} B"


def shape(dimensions: tuple[int, ...]) -> str:
    return " × ".join(map(str, dimensions)) or "scalar"


def index(position: tuple[int, ...]) -> str:
    return "[" + ", ".join(map(str, position)) + "]"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def files_run(request: Request) -> str:
    """The candidate that a job ran, and the problem if it judged it against one."""
    name = request.candidate.with_entry(PurePath(request.candidate.name).name)
    if request.problem and request.kind.runs_candidate:
        return f"{name} against {request.problem.with_entry(published_text.name_of(request.problem))}"
    return name


def size_run(request: Request, result: Result) -> str:
    """The size that a job ran at, with the constants that the user changed."""
    if not result.size:
        return ""
    rows, size, values = result.workloads, f"{result.size} size", request.overrides | result.reduced
    if len(rows) == 1:
        size, values = f"workload {rows[0].label}", {}
    elif rows:
        size, timed = f"{len(rows)} workloads", [row for row in rows if row.timed]
        if result.timings:
            size = f"geometric mean of {len(timed)} workloads" if len(timed) > 1 else f"workload {timed[0].name}"
        size += f", {reduced} reduced" if (reduced := sum(bool(row.reduced) for row in rows)) else ""
    changed = ", ".join(f"{name}={value}" for name, value in values.items())
    return size + (f" with {changed}" if changed else "")


def shown_trial(report: CheckReport) -> str:
    """Which trial the outputs, the worst elements and the heatmap are of."""
    if not report.trials:
        return ""
    trial = report.trials[report.shown_trial]
    return f"Trial {report.shown_trial + 1} of {len(report.trials)}: {trial.name}, seed {trial.seed}."


def why_no_elements(result: Result) -> str | None:
    if result.format_verdict is None or not result.format_verdict.decides:
        return None
    return "This task's answers need not be unique, so its own checker decides, and no elements are compared."


def timing_name(timing: Timing) -> str:
    return f"torch.{timing.name}" if timing.name.startswith("compile") else timing.name


def speed_against(result: Result, baseline: str = "eager") -> str | None:
    """How the candidate compares. Whether it differs at all is for `sampling.compare` to say."""
    timings = {timing.name: timing for timing in result.timings}
    ours, theirs = timings.get("candidate"), timings.get(baseline)
    if ours is None or theirs is None or min(ours.median_ms, theirs.median_ms) <= 0:
        return None
    verdict = sampling.compare(ours, theirs)
    if verdict == "no clear difference":
        return f"{verdict} from {timing_name(theirs)}"
    gain = theirs.median_ms / ours.median_ms
    return f"{ratio(max(gain, 1 / gain))} {verdict} than {timing_name(theirs)}"


def change(result: Result) -> str:
    if result.change is None:
        return ""
    verdict = result.change.verdict
    own_ms = next((timing.median_ms for timing in result.timings if timing.name == "candidate"), None)
    joint = "from" if verdict == "no clear difference" else "than"
    return f"{verdict} {joint} run {result.change.previous_run} ({duration(result.change.previous_ms, own_ms)})"


def floor(result: Result) -> str:
    own = next((timing for timing in result.timings if timing.name == "candidate"), None)
    return result.roofline.sentence(own.median_ms) if own and result.roofline and result.roofline.floor_ms else ""


def build(one: Build) -> str:
    return _BUILDS[one.kind] if one.kind == "cached" else f"{_BUILDS[one.kind]} in {one.seconds:.1f} s"


def resources(kernels: list[KernelResources]) -> str:
    """The resources of the kernels that share a line, as a template's instances do. Memory is the most of any."""
    registers = sorted({kernel.registers for kernel in kernels})
    parts = [f"{registers[0]}–{registers[-1]} registers" if len(registers) > 1 else counted(registers[0], "register")]
    parts.append(f"{size(max(kernel.shared_bytes for kernel in kernels))} shared")
    spills = max(kernel.spill_bytes for kernel in kernels)
    parts.append(f"{size(spills)} spilled" if spills else "no spills")
    if stack := max(kernel.stack_bytes for kernel in kernels):
        parts.append(f"{size(stack)} stack")
    return " · ".join(parts)


def wrong_elements(output: OutputReport) -> str:
    causes = [
        f"{count:,} {what}"
        for count, what in ((output.not_finite, "NaN or infinite"), (output.unwritten, "unwritten"))
        if count
    ]
    return f"{output.wrong:,} of {math.prod(output.shape):,}" + (f" ({', '.join(causes)})" if causes else "")


def element_cells(element: Element) -> tuple[str, str, str, str]:
    """Reference, candidate, error, and error over the bound."""
    candidate = "unwritten" if element.unwritten else number(element.candidate, 7)
    return number(element.reference, 7), candidate, number(element.error), of_bound(element.over_bound)
