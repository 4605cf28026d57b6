"""Builds the engine's request from the window's state."""

from typing import Any

from workbench.core.actions import JOB_KINDS
from workbench.core.layout import Layout
from workbench.core.request import Action, Request
from workbench.source import projects
from workbench.source.projects import Project
from workbench.ui.model.state import Candidate, State


def device_unknown(state: State) -> bool:
    """Until a host has answered, nothing tells whether it has a GPU. Its worker then chooses the size."""
    return state.host is not None and state.environment is None


def same_check(request: Request) -> dict[str, Any]:
    """The fields with which another job checks the inputs that this one did, whatever the options are now."""
    return {name: getattr(request, name) for name in ("device", "size", "overrides", "check")}


def _size(action: Action, state: State) -> str:
    """A size that the user did not choose goes as "auto": it may be reduced, and it leaves the workloads to run."""
    size = state.size_for(action)
    has_workloads = state.problem is not None and "WORKLOADS" in state.problem.source.text
    return state.options.size if device_unknown(state) or size == "full" or has_workloads else size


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
    )
    problem = state.problem.project if state.problem and request.kind.reads_problem else Project()
    request = projects.attached(request, _project_of(candidate), problem)
    return projects.as_stored(request, candidate.stored_layout) if candidate.path is None else request


def _project_of(candidate: Candidate) -> Project:
    if candidate.path is None:
        return projects.stored(candidate.stored_files, (candidate.stored_layout or Layout()).candidate)
    unsaved = {candidate.path.parent / file.name: file.text for file in candidate.neighbours}
    return projects.read(candidate.path, candidate.source.text, unsaved)
