"""Listings as a model reads them: every kernel's instruction mix, and one page of code."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from workbench.core.performance import AssemblyLine, Listing
from workbench.parsers import sass
from workbench.profiling.launches import is_named

MAX_KERNELS = 8
PAGE_ROWS = 60


@dataclass(frozen=True)
class Excerpt:
    """Which code a call asks for. With neither a kernel nor a line, it gets code only if there is one kernel."""

    language: Literal["sass", "ptx"] = "sass"
    kernel: str | None = None
    line: int | None = None
    skip: int = 0


def describe(
    listings: Sequence[Listing], excerpt: Excerpt, other_files: Collection[str]
) -> tuple[list[str], dict[str, Any]]:
    """A row that comes from one of the `other_files` names it. The excerpt's line is one of the candidate itself."""

    def is_wanted(row: AssemblyLine) -> bool:
        return not excerpt.line or (row.line == excerpt.line and row.file not in other_files)

    def place(row: AssemblyLine) -> str:
        return f"{row.file}:{row.line}" if row.file in other_files else f"{row.line or '':>4}"

    in_language = [each for each in listings if each.language == excerpt.language]
    chosen = [
        each
        for each in in_language
        if (not excerpt.kernel or is_named(each.kernel, excerpt.kernel)) and any(map(is_wanted, each.lines))
    ]
    listed = chosen or in_language
    mixes = [(each, sass.instruction_mix(each)) for each in listed[:MAX_KERNELS]]
    text = [
        f"{each.kernel} ({each.arch}): {sum(count for _, count in mix)} instructions; "
        + ", ".join(f"{count} {kind}" for kind, count in mix)
        for each, mix in mixes
    ]
    text += [f"… and {len(listed) - MAX_KERNELS} more kernels."] if len(listed) > MAX_KERNELS else []
    data: dict[str, Any] = {
        "mixes": [{"kernel": each.kernel, "arch": each.arch, "mix": dict(mix)} for each, mix in mixes]
    }
    if not chosen:
        data["note"] = f"No {excerpt.language.upper()} matches that kernel and line."
    elif len(chosen) > 1 and not (excerpt.kernel or excerpt.line):
        data["note"] = "Give `kernel` or `line` to see code."
    else:
        rows = list(filter(is_wanted, _without_padding(chosen[0].lines)))
        page = rows[excerpt.skip : excerpt.skip + PAGE_ROWS]
        data |= {"kernel": chosen[0].kernel, "code": [f"{place(row)}  {row.text}" for row in page]}
        text += [
            f"{excerpt.language.upper()} of {chosen[0].kernel}, each row after its line of kernel_code:",
            *data["code"],
        ]
        if (left := len(rows) - excerpt.skip - len(page)) > 0:
            data["note"] = f"{left} more rows. Call again with skip={excerpt.skip + len(page)}, or give `line`."
        elif not page:
            data["note"] = f"It has only {len(rows)} rows."
    return [*text, *([data["note"]] if "note" in data else [])], data


def _without_padding(rows: Sequence[AssemblyLine]) -> Sequence[AssemblyLine]:
    """SASS is filled up with NOPs after its last instruction."""
    ends = (at for at in range(len(rows), 0, -1) if not rows[at - 1].text.endswith((" NOP", ":")))
    return rows[: next(ends, 0)]
