"""Builds the engine's request from the window's state."""

from typing import Any

from msgspec.structs import replace

from workbench.core.actions import JOB_KINDS
from workbench.core.layout import Layout
from workbench.core.request import ALL_WORKLOADS, Action, Request, Source, WorkloadChoice
from workbench.source import projects
from workbench.source.projects import Project
from workbench.ui.model import workload_table
from workbench.ui.model.state import Candidate, State


def device_unknown(state: State) -> bool:
    """Until a host has answered, nothing tells whether it has a GPU. Its worker then chooses the size."""
    return state.host is not None and state.environment is None


def same_check(request: Request) -> dict[str, Any]:
    """The fields with which another job checks the inputs that this one did, whatever the options are now."""
    return {name: getattr(request, name) for name in ("device", "size", "overrides", "check", "workloads", "backward")}


def _size(action: Action, state: State) -> str:
    """A size that the user did not choose goes as "auto": it may be reduced, and it leaves the workloads to run."""
    size = state.size_for(action)
    return state.options.size if device_unknown(state) or size == "full" or _has_workloads(state) else size


def _has_workloads(state: State) -> bool:
    return bool(state.problem_workloads or (state.problem and "WORKLOADS" in state.problem.source.text))


def _at_workloads(request: Request, state: State) -> Request:
    """The toolbar's size applies to every workload, and a job of one size takes the chosen row."""
    kind, added = request.kind, state.problem_workloads
    takes_one = kind.runs_candidate and kind.workloads != "all"
    row = workload_table.find(state, state.results.chosen_row) if takes_one else None
    if row and row.workload:
        return replace(request, workloads=row.alone(state))
    if row and row.request and kind.workloads == "first failing":
        return replace(request, size=row.request.size, overrides=row.request.overrides, workloads=row.request.workloads)
    made_by = row and (state.results.shapes if row.key[0] == "case" else state.results.sweep)
    if made_by and (base := workload_table.find(state, ("workload", made_by.result.workload))):
        return replace(request, workloads=WorkloadChoice((base.name,), added))
    covers_all = _has_workloads(state) and not request.overrides
    return replace(request, workloads=WorkloadChoice(ALL_WORKLOADS if covers_all else (), added))


def request_for(action: Action, state: State, candidate: Candidate) -> Request:
    """The request for an action. An open tab's text takes the place of its file's.

    This reads the candidate's local files from disk, so call it on a background thread. It raises `DocumentError`
    if they are over the limits.
    """
    options = state.options
    request = Request(
        action,
        candidate.source,
        state.problem.source if state.problem else None,
        device=options.device,
        size=_size(action, state),
        overrides=state.problem_overrides,
        arch=options.arch or None,
        gpu_arch=state.gpu.arch if JOB_KINDS[action].text_only and state.gpu else None,
        timeout_s=options.timeout_s,
        stock_build=options.stock_build,
        check=options.check,
        compile_modes=options.compile_modes,
        vary=options.vary,
        cuda_graph=options.cuda_graph,
        backward=state.backward,
    )
    problem = state.problem.project if state.problem and request.kind.reads_problem else Project()
    request = projects.attached(_at_workloads(request, state), project_of(candidate), problem)
    return projects.as_stored(request, candidate.stored_layout) if candidate.path is None else request


def project_of(candidate: Candidate) -> Project:
    """The files that it uses, as the disk and the tabs stand. Raises `DocumentError` if they are over the limits."""
    if candidate.path is None:
        texts = candidate.texts
        files = tuple(Source(file.name, texts.get(file.name, file.text)) for file in candidate.stored_files)
        return projects.stored(files, (candidate.stored_layout or Layout()).candidate)
    unsaved = {candidate.path.parent / file.name: file.text for file in candidate.neighbours}
    return projects.read(candidate.path, candidate.source.text, unsaved)
