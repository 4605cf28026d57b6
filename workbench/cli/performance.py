"""Timings, timelines, counters, listings and variants for a terminal."""

from collections.abc import Iterator, Mapping, Sequence

from rich.table import Table
from rich.text import Text

from workbench.core.performance import Listing, Timeline
from workbench.core.result import Result, Timing
from workbench.parsers import mangled_names
from workbench.profiling import text as profile_text
from workbench.source import tunables

NAME_WIDTH = 48


def plain_table(*headers: str) -> Table:
    return Table(*headers, box=None, header_style="dim", padding=(0, 2, 0, 0), show_header=any(headers))


def describe(result: Result, texts: Mapping[str, str], raw_counters: bool = False) -> Iterator[Table | Text]:
    """`texts` are the user's files, by name."""
    yield from (_listing(listing, texts) for listing in result.listings)
    yield from map(_timeline, result.timelines)
    if result.counters and raw_counters:
        table = plain_table(result.counters.kernel, "", "")
        for counter in result.counters.counters:
            table.add_row(counter.name, counter.value, counter.unit)
        yield table
    mean = "geometric mean " if result.has_mean_times else ""
    yield from (_timings(f"{mean}{title}".strip(), timings) for title, timings in result.timing_groups)
    if result.roofline and result.timings and not result.timelines:  # a profile's summary gives the floor
        yield Text(f"{result.roofline.sentence(result.timings[0].median_ms)}.")
    if change := result.change:
        yield Text(f"Against run {change.previous_run}, which took {change.previous_ms:.4g} ms: {change.verdict}.")
    if result.profile:
        yield Text("\n".join(profile_text.lines(result.profile, texts)))
    if result.counters and result.counters.report_path:
        yield Text(f"Open in Nsight Compute: {result.counters.report_path}", "dim")
    if result.sweep:
        table = plain_table("", "")
        for point in result.sweep:
            table.add_row(f"{point.constant}={point.value}", point.summary)
        yield table
    for tuning in result.autotuning:
        table = plain_table(f"{tuning.kernel} {tuning.key}", "remembered" if tuning.remembered else "autotuned")
        for config in tuning.configs:
            table.add_row(config.name, "cannot run" if config.median_ms is None else f"{config.median_ms:.4g} ms")
        yield table
    if result.variants:
        table = plain_table("variant", "")
        for variant in result.variants:
            outcome = f"{variant.timing.median_ms:.4g} ms" if variant.timing else variant.summary
            table.add_row(tunables.label(variant.values) + " (current)" * variant.is_current, outcome)
        yield table


def _timings(title: str, timings: Sequence[Timing]) -> Table:
    table = plain_table(title, "median ms", "95% interval", "speed-up", "peak MiB")
    for each in timings:
        speedup = f"{gain.ratio:.2f}× ({gain.low:.2f} to {gain.high:.2f})" if (gain := each.speedup) else ""
        memory = "" if each.peak_memory_bytes is None else f"{each.peak_memory_bytes / 2**20:,.0f}"
        table.add_row(each.name, f"{each.median_ms:.4g}", f"{each.low_ms:.4g} to {each.high_ms:.4g}", speedup, memory)
    return table


def _timeline(timeline: Timeline) -> Table:
    table = plain_table(timeline.name, "ms", "grid", "block", "registers", "occupancy", "line")
    for span in timeline.spans:
        grid, block = ("×".join(map(str, extent)) for extent in (span.grid, span.block))
        occupancy = "" if span.occupancy is None else f"{span.occupancy:.0%}"
        name = (mangled_names.short_name(span.name) if span.grid else span.name)[:NAME_WIDTH]
        table.add_row(
            name, f"{span.duration_ms:.4g}", grid, block, str(span.registers or ""), occupancy, str(span.line or "")
        )
    return table


def _listing(listing: Listing, texts: Mapping[str, str]) -> Text:
    text = Text(f"// {listing.kernel}: {listing.language.upper()} for {listing.arch}\n", end="\n")
    shown = None
    for line in listing.lines:
        if line.file and line.line and (line.file, line.line) != shown:
            shown = line.file, line.line
            source = texts.get(line.file, "").split("\n")[line.line - 1 : line.line]
            text.append(f"// {line.line}: {''.join(source).strip()[:100]}\n", "cyan")
        text.append(f"{line.text}\n")
    return text
