"""A problem's workloads: reading them, choosing among them, and the size at which one runs.

    WORKLOADS = {"small": {"ROWS": 8}, "wide bf16": {"WIDTH": 8192, "DTYPE": torch.bfloat16}}
    CHECK_ONLY_WORKLOADS = ["small"]  # a benchmark checks these, and times the others

Each value replaces a constant of the file. One that is too large for a CPU, or for a GPU's memory, has the integer
constants that shape its inputs lowered, so a constant that only picks a case from a table is best a string.
"""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from workbench.core.request import ALL_WORKLOADS, DEFAULT_WORKLOAD, Workload, WorkloadChoice
from workbench.core.result import WorkloadRow
from workbench.source import constants
from workbench.worker.models.problem import Problem
from workbench.worker.models.small_size import small_problem
from workbench.worker.runtime.faults import Fault

MOST_WORKLOADS = 500
_NAMES_SHOWN = 12


def listed(problem: Problem, added: Sequence[Workload]) -> list[WorkloadRow]:
    """The problem's workloads and then the user's, none of them run yet."""
    own = _own(problem.as_written()) if "WORKLOADS" in problem.names else []
    if added and not own:
        own = [WorkloadRow(DEFAULT_WORKLOAD)]
    rows = [*own, *(WorkloadRow(each.name, values=each.values, added=True) for each in added)]
    names = [row.name for row in rows]
    if len(rows) > MOST_WORKLOADS:
        raise Fault("not_checked", f"There are {len(rows):,} workloads, and the limit is {MOST_WORKLOADS}.")
    if nameless := [name for name in names if not name.strip("* ")]:
        raise Fault("not_checked", f"A workload is named {nameless[0]!r}. Give it a name that can be chosen.")
    if twice := [name for name in names if names.count(name) > 1]:
        raise Fault("not_checked", f"Two workloads are named {twice[0]}. Rename one.")
    return rows


def chosen(rows: Sequence[WorkloadRow], choice: WorkloadChoice) -> list[WorkloadRow]:
    """In the problem's order. A name that no workload has exactly is taken as a pattern, such as bf16*."""
    if choice.names in ((), ALL_WORKLOADS):
        return list(rows)
    names = [row.name for row in rows]
    wanted: set[str] = set()
    for name in choice.names:
        if not (matches := [name] if name in names else fnmatch.filter(names, name)):
            known = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
            advice = f"Its workloads: {known}." if names else "It has no WORKLOADS."
            raise Fault("not_checked", f"The problem has no workload {name}. {advice}")
        wanted.update(matches)
    return [row for row in rows if row.name in wanted]


def at_workload(problem: Problem, row: WorkloadRow, given: Mapping[str, Any]) -> Problem:
    """The workload's values stand over a preset's, and those that the user has `given` over both."""
    try:
        values = constants.parse_overrides(row.values)
    except constants.SizeError as error:
        raise Fault("not_checked", str(error)) from None
    return problem.resized(values | dict(given))


def made_small(problem: Problem, row: WorkloadRow, given: Mapping[str, Any], always: bool) -> Problem:
    """A workload for a CPU or a slow job. What the user typed, in `given` or in a workload of their own, stands."""
    if row.values and not row.added:
        return problem.resized(small_problem(problem, always, keep_remainders=True).overrides | dict(given))
    preset = constants.presets(problem.source.text).get("small")
    small = small_problem(problem.as_written(), always).overrides if preset is None else preset
    return problem.resized(small | problem.overrides)


def lowered(full: Problem, run: Problem) -> dict[str, str]:
    """The constants that differ from the workload's own, as text."""
    texts = {name: repr(run.names[name]) for name in run.overrides}
    return {name: text for name, text in texts.items() if text != repr(full.names[name])}


def _own(problem: Problem) -> list[WorkloadRow]:
    table = problem.names.get("WORKLOADS", {})
    if not isinstance(table, Mapping):
        example = '{"small": {"N": 8}}'
        raise Fault("not_checked", f"WORKLOADS must be a dict such as {example}, not a {type(table).__name__}.")
    check_only = problem.names.get("CHECK_ONLY_WORKLOADS", ())
    if not isinstance(check_only, list | tuple | set) or not all(n in list(table) for n in check_only):
        raise Fault("not_checked", f"CHECK_ONLY_WORKLOADS must list names from WORKLOADS, not {check_only!r:.200}.")
    rows = []
    for name, values in table.items():
        if not isinstance(values, Mapping) or not all(isinstance(key, str) for key in values):
            message = f'The workload {name} must be a dict of constants, such as {{"N": 8}}, not {values!r:.200}.'
            raise Fault("not_checked", message)
        texts = {key: _as_text(str(name), key, value) for key, value in values.items()}
        rows.append(WorkloadRow(str(name), values=texts, timed=name not in check_only))
    return rows


def _as_text(workload: str, constant: str, value: Any) -> str:
    """Values travel as text: to the window, to the history, and to the process that a sanitizer starts."""
    text = repr(tuple(value) if isinstance(value, torch.Size) else value)
    try:
        constants.parse_overrides({constant: text})
    except constants.SizeError:
        message = f"In the workload {workload}, {constant} is a {type(value).__name__} ({text:.60})."
        advice = "Use numbers, strings, None, torch's dtypes, and tuples, lists or dicts of them."
        raise Fault("not_checked", f"{message} {advice}") from None
    return text
