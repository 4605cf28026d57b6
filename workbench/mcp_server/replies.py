"""A result as a model reads it. Clients show it the text or the data, so each is enough to act on, and short."""

import math
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from workbench.core.explanation import Origin, Writer
from workbench.core.performance import Autotuning
from workbench.core.profile import Bottleneck, KernelProfile, LineCost
from workbench.core.report import CheckReport, OutputReport
from workbench.core.request import Request
from workbench.core.result import Diagnostic, KernelResources, Result, ShapeCase, Timing
from workbench.core.sent import all_sources
from workbench.mcp_server import assembly_reply, workloads_reply
from workbench.mcp_server.assembly_reply import Excerpt
from workbench.parsers.mangled_names import short_name
from workbench.profiling import text as profile_text
from workbench.source import tunables

CODE = "kernel_code"
MAX_ITEMS = 8
MAX_WORST = 3
MAX_CHARACTERS = 1000
EXCERPT_WIDTH = 160
LOG_LINES = 15

Placed = TypeVar("Placed", Autotuning, Bottleneck, KernelProfile, KernelResources, LineCost, Origin, Writer)

_ALWAYS = ("status", "summary", "diagnostics", "findings", "builds", "timings")
# Bulk, and what only a window or a command line can act on.
_LEFT_OUT = (
    *("samples_ms", "histogram", "timelines", "tensors", "listings", "listing", "counters"),
    *("token", "source_hash", "mistake", "suggestions", "workloads", "overrides", "layout"),
)
_LINE_KEYS = ("file", "line", "share", "own_share", "note")
_SEVERITIES = ("error", "warning", "note")
# The stack that Python prints as it dies is already a diagnostic, and would push out the cause, which comes before it.
_DYING_STACK = re.compile(r'  File ".*", line \d+ in |Fatal Python error|.*most recent call first|Extension modules: ')
_FLATTENED_HINT = (
    f"Every line of {CODE} arrived with at most one level of indentation. Send it again with its indentation. "
    "If something on the way collapses runs of spaces, indent with tabs."
)


def reply(
    result: Result, request: Request | None = None, log: str = "", excerpt: Excerpt | None = None
) -> tuple[str, dict[str, Any]]:
    """The text, and the keys of `--json` without their bulk. `excerpt` chooses among the result's listings."""
    ranked = sorted(result.diagnostics, key=lambda item: _SEVERITIES.index(item.severity))
    placed = [_placed(item, request) for item in ranked[:MAX_ITEMS]]
    summary = result.summary.replace(request.candidate.name, CODE) if request else result.summary
    check = result.check and _worst_first(result.check)
    diagnostics = tuple(item for item, _ in placed)
    shown = replace(result, summary=summary, diagnostics=diagnostics, check=check, shapes=_failures_first(result))
    other_files = {file.name for file in result.sent}
    shown = _in_callers_files(shown, other_files)
    omitted, printed = len(ranked) - len(placed), _end_of_log(result, log)

    data = {key: value for key, value in plain(shown).items() if key in _ALWAYS or value not in (None, "", [])}
    for entry, (item, line) in zip(data["diagnostics"], placed, strict=True):
        entry["source_line"] = _excerpt(line, item.column)[0]
    data |= {key: value for key, value in (("diagnostics_omitted", omitted), ("log", printed)) if value}

    lines = [f"[{result.status}] {summary}"]
    if result.workloads:
        described, data["workloads"] = workloads_reply.describe(result.workloads)
        lines += described if len(result.workloads) > 1 else []
    for item, line in placed:
        lines += _diagnostic(item, line)
    lines += [f"… and {omitted} more diagnostics."] if omitted else []
    lines += _details(shown)
    if launches := _costliest_launches(result):
        data["launches"] = launches
        lines += [f"{each['kernel']}: {each['ms']:.4g} ms in {each['count']} of the launches" for each in launches]
    if shown.profile:
        data["profile"]["lines"] = [{key: cost[key] for key in _LINE_KEYS} for cost in data["profile"]["lines"]]
        texts = {file.name: file.text for file in all_sources(request)} if request else {}
        lines += profile_text.lines(shown.profile, texts | {CODE: request.candidate.text if request else ""})
    if result.listings:
        described, data["assembly"] = assembly_reply.describe(result.listings, excerpt or Excerpt(), other_files)
        lines += described
    lines += ["The log ends with:", *(f"    {line}" for line in printed.split("\n"))] if printed else []
    lines += _footer(result)
    return "\n".join(map(_clipped, lines)), data


def plain(value: Any) -> Any:
    """As JSON can hold it, which has no NaN, with long lists and strings cut short."""
    if isinstance(value, msgspec.Struct):
        return {key: plain(item) for key, item in msgspec.structs.asdict(value).items() if key not in _LEFT_OUT}
    if isinstance(value, tuple):
        return [plain(item) for item in (value if all(isinstance(item, int) for item in value) else value[:MAX_ITEMS])]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return _clipped(value) if isinstance(value, str) else value


def _clipped(text: str, limit: int = MAX_CHARACTERS) -> str:
    """Keeps the end too, where a summary names its place."""
    return text if len(text) <= limit else f"{text[: limit * 3 // 4]} … {text[-limit // 4 :]}"


def _placed(item: Diagnostic, request: Request | None) -> tuple[Diagnostic, str]:
    """The diagnostic in the caller's terms, and its line."""
    if request is None:
        return item, ""
    source = next((each for each in all_sources(request) if each.name == item.file), None)
    if source is request.candidate:
        flattened = item.mistake is not None and item.mistake.code == "flattened_indentation"
        item = replace(item, file=CODE, hint=_FLATTENED_HINT if flattened else item.hint)
    return item, "".join(source.text.split("\n")[item.line - 1 : item.line]) if source else ""


def _excerpt(line: str, column: int) -> tuple[str, int]:
    """The part of a line around a column, and how many characters come before that part."""
    start = max(0, min(column - EXCERPT_WIDTH // 2, len(line) - EXCERPT_WIDTH))
    return line[start : start + EXCERPT_WIDTH], start


def _diagnostic(item: Diagnostic, line: str) -> Iterator[str]:
    yield f"{item.file}:{item.line}:{item.column}: {item.severity}: {item.message}"
    excerpt, start = _excerpt(line.replace("\t", " "), item.column)
    if excerpt.strip():
        yield f"    {excerpt}"
        yield f"    {'^':>{min(item.column - start, EXCERPT_WIDTH + 1)}}"
    if item.hint:
        yield f"    hint: {item.hint}"


def _in_callers_files(result: Result, others: Collection[str]) -> Result:
    """With the caller's name for the candidate, and only a profile's hottest lines. The `others` keep their names."""

    def renamed(item: Placed) -> Placed:
        return replace(item, file=CODE) if item.file and item.file not in others else item

    def all_renamed(items: Sequence[Placed]) -> tuple[Placed, ...]:
        return tuple(map(renamed, items))

    if (explanation := result.explanation) and (origin := explanation.origin):
        explanation = replace(explanation, origin=replace(renamed(origin), writers=all_renamed(origin.writers)))
    if profile := result.profile:
        lines = all_renamed(profile.lines[: profile_text.HOTTEST_LINES])
        profile = replace(renamed(profile), bottlenecks=all_renamed(profile.bottlenecks), lines=lines)
    kernels, autotuning = all_renamed(result.kernels), all_renamed(result.autotuning)
    return replace(result, kernels=kernels, autotuning=autotuning, explanation=explanation, profile=profile)


def _costliest_launches(result: Result) -> list[dict[str, Any]]:
    """The candidate's timeline, summed by kernel; on a CPU, by operator."""
    times: dict[str, list[float]] = defaultdict(list)
    for span in result.timelines[0].spans if result.timelines else ():
        times[(short_name(span.name) if span.grid else span.name)[:EXCERPT_WIDTH]].append(span.duration_ms)
    ranked = sorted(times.items(), key=lambda item: -sum(item[1]))[:MAX_ITEMS]
    return [{"kernel": name, "ms": plain(float(sum(each))), "count": len(each)} for name, each in ranked]


def _failures_first(result: Result) -> tuple[ShapeCase, ...]:
    """The summary counts the cases that pass, so only the others are listed."""
    cases = (case for case in result.shapes if case.outcome not in ("ok", "skipped"))
    ranked = sorted(cases, key=lambda case: case.outcome == "unsupported")
    return tuple(replace(case, detail=_clipped(case.detail, EXCERPT_WIDTH)) for case in ranked)


def _worst_first(report: CheckReport) -> CheckReport:
    outputs = sorted(report.outputs, key=lambda output: not output.wrong)[:MAX_ITEMS]
    return replace(report, outputs=tuple(replace(o, worst=o.worst[: MAX_WORST if o.wrong else 0]) for o in outputs))


def _details(result: Result) -> Iterator[str]:
    for finding in result.findings[:MAX_ITEMS]:
        if finding.message not in result.summary:
            yield f"{finding.severity} ({finding.code}): {finding.message}"
    if report := result.check:
        for output in report.outputs:
            yield from _wrong_elements(output, result.summary)
        if close := report.allclose:
            verdict = "passes" if close.passed else "fails"
            yield f"One trial of allclose {verdict}. {close.disagreement or ''}".strip()
    if result.format_verdict:
        yield result.format_verdict.sentence
    if result.explanation:
        yield from result.explanation.sentences
    yield from (f"{case.label}: {case.outcome}. {case.detail}" for case in result.shapes[:MAX_ITEMS])
    # Variants that all ended for one cause, such as a missing GPU, would only repeat the summary.
    variants = (
        () if all(not one.timing and one.summary in result.summary for one in result.variants) else result.variants
    )
    for variant in variants[:MAX_ITEMS]:
        outcome = f"{variant.timing.median_ms:.4g} ms" if variant.timing else _clipped(variant.summary, EXCERPT_WIDTH)
        yield f"{tunables.label(variant.values)}{' (as sent)' * variant.is_current}: {outcome}"
    for name, listed in (("cases", result.shapes), ("variants", variants)):
        if len(listed) > MAX_ITEMS:
            yield f"… and {len(listed) - MAX_ITEMS} more {name}."
    if result.has_mean_times:
        yield "Geometric means over the workloads:"
    for title, timings in result.timing_groups:
        yield from (f"{title}, {_timing(timing)}" if title else _timing(timing) for timing in timings)
    if result.roofline and result.timings and not result.timelines:  # a profile's summary gives the floor
        yield f"{result.roofline.sentence(result.timings[0].median_ms)}."
    if change := result.change:
        yield f"Against run {change.previous_run}, which took {change.previous_ms:.4g} ms: {change.verdict}."
    if result.status == "ok" and (result.kind.lists_kernels or result.timings):
        for kernel in result.kernels[:MAX_ITEMS]:
            use = f"{kernel.registers} registers, {kernel.shared_bytes} B shared, {kernel.spill_bytes} B spilled"
            yield f"{kernel.name} ({kernel.arch}): {use}"


def _wrong_elements(output: OutputReport, summary: str) -> Iterator[str]:
    if not output.wrong:
        return
    yield f"{output.name}, of shape {list(output.shape)}, has {output.wrong:,} wrong. The worst:"
    for element in output.worst:
        got = "was never written" if element.unwritten else f"is {element.candidate:.7g}"
        yield f"    {list(element.index)} {got}, expected {element.reference:.7g}"
    if output.pattern and output.pattern not in summary:
        yield f"    {output.pattern}"


def _timing(timing: Timing) -> str:
    gain = f"; the candidate's speed-up is {timing.speedup.ratio:.2f}×" if timing.speedup else ""
    return f"{timing.name}: {timing.median_ms:.4g} ms (95%: {timing.low_ms:.4g} to {timing.high_ms:.4g}){gain}"


def _end_of_log(result: Result, log: str) -> str:
    """What the candidate printed is how an agent debugs. The compilers' words are already in the diagnostics."""
    explained = result.status == "compile_error" and any(item.severity == "error" for item in result.diagnostics)
    if result.status in ("ok", "not_checked") or explained:
        return ""
    lines = [line for line in log.splitlines() if line.strip() and not _DYING_STACK.match(line)]
    return "\n".join(_clipped(line, EXCERPT_WIDTH) for line in lines[-LOG_LINES:])


def _footer(result: Result) -> Iterator[str]:
    parts = [f"Run {result.run_id}"] if result.run_id else []
    if result.device and result.kind.runs_candidate:
        has_one_size = result.size and not result.workloads
        parts += [f"{result.device} ({result.device_name})", *([f"size {result.size}"] if has_one_size else [])]
    if parts:
        yield f"{', '.join(parts)}, {result.elapsed_s:.1f} s."
