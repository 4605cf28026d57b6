"""What a server was started with: the problems that a call may name, and the settings of every job."""

import ast
import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from workbench import catalog
from workbench.catalog import Problem
from workbench.core.actions import JOB_KINDS
from workbench.core.request import Action, Request, Source
from workbench.diagnostics.python_errors import syntax_error
from workbench.formats import problems
from workbench.source import constants, documents, functions, projects
from workbench.source.projects import Project

NO_CODE = Source("", "")


class ServerError(Exception):
    """A setting or a call that cannot be served. The message is for whoever gave it."""


class ServerConfig:
    """The problems that a server offers, and the settings of its jobs.

    Files are read once, at start-up, so no call opens a path and no later edit changes how a candidate is judged.
    """

    def __init__(self, given: Sequence[str], settings: Request) -> None:
        """`given` are shipped names or paths. `settings` is a request that lacks only its action and its files."""
        shipped = {problem.name: problem for problem in catalog.problems()}
        own: dict[str, Problem] = {}
        self._projects: dict[str, Project] = {}
        for key in given:
            problem, project = (shipped[key], Project()) if key in shipped else _read(key)
            self._projects[problem.name] = project
            if own.setdefault(problem.name, problem) != problem:
                raise ServerError(f"Two problems are named {problem.name}. Rename one of the files.")
        self.problems = own | {name: problem for name, problem in shipped.items() if name not in own}
        self.default = next(iter(own), None)
        self.settings = settings
        _check_settings(settings, list((own or shipped).values()))

    def problem(self, name: str | None) -> Problem:
        name = name or self.default
        if name not in self.problems:
            fault = f"There is no problem named {name[:100]!r}" if name else "This server has no default problem"
            raise ServerError(
                f"{fault}. Set `problem` to one of these names, never a path: {', '.join(self.problems)}."
            )
        return self.problems[name]

    def request(
        self, action: Action, candidate: Source, name: str | None, files: Mapping[str, str] | None = None
    ) -> Request:
        """The candidate has only the `files` that the call gave: what its code names is never looked for on disk."""
        own = projects.given(files or {})
        if not JOB_KINDS[action].needs_problem and not (name or self.default):
            return replace(self.settings, action=action, candidate=candidate, local_files=own.files, overrides={})
        problem = self.problem(name)
        if problem.source.entry and not re.search(r"^(class )?ModelNew\b", candidate.text, re.MULTILINE):
            candidate = replace(candidate, entry=functions.plain_name(problem.source.entry))
        overrides = {
            key: text
            for key, text in self.settings.overrides.items()
            if constants.has_constant(problem.source.text, key)
        }
        request = replace(self.settings, action=action, candidate=candidate, problem=problem.source)
        project = self._projects.get(problem.name, Project())
        return projects.attached(replace(request, overrides=overrides), own, project)


def _read(key: str) -> tuple[Problem, Project]:
    try:
        # Its source is named by its whole path, by which the window finds it again from any folder.
        opened = problems.find(key)
    except documents.DocumentError as error:
        raise ServerError(str(error)) from None
    if fault := syntax_error(opened.source):
        raise ServerError(f"Python cannot read line {fault.line} of {key}: {fault.message}")
    if reason := problems.why_unusable(opened):
        raise ServerError(reason)
    docstring = ast.get_docstring(ast.parse(opened.source.text)) or ""
    return Problem(opened.name, docstring.partition("\n")[0], opened.source), opened.project


def _check_settings(settings: Request, served: Sequence[Problem]) -> None:
    """An agent cannot mend these, so they fail at start-up and not in each call."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", settings.device):
        raise ServerError(f"{settings.device} is not a device. Use cpu, or cuda:0 for the first GPU.")
    offered = dict.fromkeys(size for each in served for size in ("auto", "full", *catalog.presets(each.source.text)))
    if settings.size not in offered:
        raise ServerError(f"There is no size {settings.size}. Use one of {', '.join(offered)}.")
    try:
        constants.parse_overrides(settings.overrides)
    except constants.SizeError as error:
        raise ServerError(str(error)) from None
    for key in settings.overrides:
        if not any(constants.has_constant(problem.source.text, key) for problem in served):
            known = dict.fromkeys(name for problem in served for name in constants.constants(problem.source.text))
            raise ServerError(f"No problem has a constant {key}. Their constants: {', '.join(known) or 'none'}.")
