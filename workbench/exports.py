"""Stored runs as JSON, CSV and a self-contained HTML report."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime
from html import escape
from typing import Any

import msgspec

from workbench.core import sent
from workbench.core.profile import KernelProfile
from workbench.core.result import Result, Timing, WorkloadRow
from workbench.history import Entry, Run
from workbench.source import tunables

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.5 system-ui, sans-serif }
body { max-width: 62rem; margin: 2rem auto; padding: 0 1rem }
h2 { margin: 2rem 0 .5rem; font-size: 1.15rem }
table { border-collapse: collapse }
th, td { padding: .2rem 1.2rem .2rem 0; text-align: left; vertical-align: top; border-bottom: 1px solid #8884 }
pre { font-size: 13px; overflow-x: auto; counter-reset: line }
pre span::before { counter-increment: line; content: counter(line); display: inline-block; width: 3.5em; opacity: .5 }
svg text { fill: currentColor; font-size: 13px }
.verdict { padding: .7rem 1rem; font-size: 1.15rem; border-left: 5px solid #d0453e; background: #8881 }
.ok { border-color: #2e9e5b }
"""


Workloads = Mapping[int, Sequence[WorkloadRow]]  # as `History.workloads` gives them


def to_records(entries: Iterable[Entry], workloads: Workloads | None = None) -> list[dict[str, Any]]:
    records: list[dict[str, Any]] = [msgspec.structs.asdict(entry) | {"time": _iso_time(entry)} for entry in entries]
    for record in records:
        if rows := (workloads or {}).get(record["id"]):
            record["workloads"] = list(map(_workload_record, rows))
    return records


def to_json(entries: Iterable[Entry], workloads: Workloads | None = None) -> str:
    return msgspec.json.format(msgspec.json.encode(to_records(entries, workloads))).decode() + "\n"


def to_csv(entries: Iterable[Entry], workloads: Workloads | None = None) -> str:
    """Each workload has a line after its run's, with its name in a last column and its values as the size."""
    text = io.StringIO()
    columns = [*Entry.__struct_fields__, *(["workload"] if workloads else [])]
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    for run in to_records(entries, workloads):
        rows = (run | row | {"workload": row["name"], "conditions": ""} for row in run.get("workloads", ()))
        writer.writerows([_without_formula(line.get(column)) for column in columns] for line in (run, *rows))
    return text.getvalue()


def _workload_record(row: WorkloadRow) -> dict[str, Any]:
    times = {timing.name: timing for timing in row.timings}
    own, eager = times.get("candidate"), times.get("eager")
    return {
        "name": row.name,
        "status": row.status,
        "summary": row.summary,
        "size": row.constants,
        **{key: getattr(own, key, None) for key in ("median_ms", "low_ms", "high_ms")},
        "eager_ms": eager.median_ms if eager else None,
    }


def to_html(run: Run) -> str:
    entry, request, result = run.entry, run.request, run.result
    title = f"Run {entry.id}: {entry.action} of {entry.candidate}"
    rules = request.check
    facts = [
        ("Problem", entry.problem),
        ("Size", entry.size),
        ("Device", entry.device_name),
        ("Settings", f"precision {rules.precision}, seed {rules.seed}, random {rules.random}"),
        ("Time", _iso_time(entry)),
    ]
    if result.format_verdict:
        facts.append(("Its format", result.format_verdict.sentence))
    parts = [
        f"<h1>{escape(title)}</h1>",
        f'<p class="verdict {escape(result.status)}"><b>{escape(result.status)}</b> {escape(result.summary)}</p>',
        _table("", (), facts),
        *_sections(result),
    ]
    for source in sent.all_sources(request):
        text = f"Binary data, {sent.size_text(source.size_bytes)}" if source.is_binary else source.text
        lines = "\n".join(f"<span>{escape(line)}</span>" for line in text.split("\n"))
        parts.append(f"<h2>{escape(source.name)}</h2><pre>{lines}</pre>")
    head = f'<!doctype html><html lang="en"><meta charset="utf-8"><title>{escape(title)}</title><style>{_STYLE}</style>'
    return "\n".join([head, *filter(None, parts), "</html>\n"])


def _sections(result: Result) -> list[str]:
    wrong = "" if result.status == "ok" else " (not of a kernel that was found correct)"
    outputs = result.check.outputs if result.check else ()
    trials = result.check.trials if result.check else ()
    rows = [(w.name, w.constants, w.status, w.median_ms, w.speedup, w.summary) for w in result.workloads]
    means = ", as geometric means" if result.has_mean_times else ""
    where = f" at {result.workload}" if len(rows) > 1 else ""
    return [
        _table("Workloads", ("Workload", "Values", "Status", "Median ms", "Speed-up over eager", ""), rows),
        *(
            part
            for title, each in result.timing_groups
            for part in _timings(_timings_title(title) + means + wrong, each)
        ),
        f"<p>{escape(result.roofline.sentence(result.timings[0].median_ms))}.</p>"
        if result.roofline and result.timings
        else "",
        _table(
            f"Errors{where}",
            ("Output", "Shape", "Error", "Reference's error", "Error / bound", "Pattern"),
            [(o.name, list(o.shape), o.max_error, o.reference_error, o.over_bound, o.pattern) for o in outputs],
        ),
        _table("Trials", ("Trial", "Seed", "Passed"), [(t.name, t.seed, "yes" if t.passed else "no") for t in trials]),
        _table("Findings", (), [(finding.severity, finding.message) for finding in result.findings]),
        _table("Diagnostics", (), [(f"{d.file}:{d.line}:{d.column}", d.message, d.hint) for d in result.diagnostics]),
        _table(
            "Kernels",
            ("Kernel", "Registers", "Shared bytes", "Spilled bytes"),
            [(k.name, k.registers, k.shared_bytes, k.spill_bytes) for k in result.kernels],
        ),
        _table("Shapes", (), [(case.label, case.outcome, case.detail) for case in result.shapes]),
        *(
            _table(f"Timeline: {line.name}", ("Kernel", "ms"), [(span.name, span.duration_ms) for span in line.spans])
            for line in result.timelines
        ),
        *_profile(result.profile),
        _table(
            "Counters", (), [(c.name, c.value, c.unit) for c in result.counters.counters] if result.counters else []
        ),
        _table("Sweep", (), [(f"{point.constant}={point.value}", point.summary) for point in result.sweep]),
        _table("Variants", (), [(tunables.label(each.values), each.summary) for each in result.variants]),
    ]


def _profile(profile: KernelProfile | None) -> list[str]:
    if profile is None:
        return []
    findings = [
        (b.title, b.line and f"{b.file}:{b.line}", b.gain_text, b.evidence, b.advice) for b in profile.bottlenecks
    ]
    notes = [(f"{c.file}:{c.line}", c.share and f"{c.share:.0%}", c.note) for c in profile.lines if c.note]
    return [_table(f"Why {profile.kernel} is slow", (), findings), _table("Hot lines", (), notes)]


def _timings_title(group: str) -> str:
    of_passes = {"forward": "of the forward pass", "backward": "of the backward pass", "both": "of both passes"}
    return f"Timings {of_passes.get(group, group)}".strip()


def _timings(title: str, timings: Sequence[Timing]) -> list[str]:
    if not timings:
        return []
    rows = [
        (each.name, each.median_ms, f"{each.low_ms:.4g} to {each.high_ms:.4g}", each.speedup and each.speedup.ratio)
        for each in timings
    ]
    longest = max(each.median_ms for each in timings)
    bars = []
    for row, each in enumerate(timings):
        width, top = 450 * each.median_ms / longest, 28 * row
        colour = "#3b82d6" if each.name == "candidate" else "#8a8f98"
        bars.append(
            f'<text y="{top + 16}">{escape(each.name)}</text>'
            f'<rect x="170" y="{top + 2}" width="{width:.1f}" height="20" fill="{colour}"/>'
            f'<text x="{176 + width:.1f}" y="{top + 16}">{each.median_ms:.4g} ms</text>'
        )
    chart = f'<p><svg width="720" height="{28 * len(timings)}" role="img">{"".join(bars)}</svg></p>'
    return [_table(title, ("", "Median ms", "95% interval", "Candidate's speed-up"), rows), chart]


def _table(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    def cell(value: object) -> str:
        return escape("" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value))

    if not rows:
        return ""
    head = "".join(f"<th>{cell(header)}</th>" for header in headers)
    body = "".join(f"<tr>{''.join(f'<td>{cell(value)}</td>' for value in row)}</tr>" for row in rows)
    return f"{title and f'<h2>{escape(title)}</h2>'}<table>{head and f'<tr>{head}</tr>'}{body}</table>"


def _iso_time(entry: Entry) -> str:
    return datetime.fromtimestamp(entry.time, UTC).isoformat(timespec="seconds")


def _without_formula(value: object) -> object:
    """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value
