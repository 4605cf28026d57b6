"""What a server was started with: the problems that a call may name, and the settings of every job."""

import ast
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from workbench import catalog
from workbench.catalog import Problem
from workbench.core.actions import JOB_KINDS
from workbench.core.request import Action, Request, Source
from workbench.diagnostics.python_errors import syntax_error
from workbench.source import constants, documents

NO_CODE = Source("", "")


class Refusal(Exception):
    """A setting or a call that cannot be served. The message is for whoever gave it."""


class Offer:
    """Files are read here, once. No call leads to a path, and no later edit changes what a candidate is judged by."""

    def __init__(self, given: Sequence[str], settings: Request) -> None:
        """`given` are shipped names or paths. `settings` is a request that lacks only its action and its files."""
        shipped = {problem.name: problem for problem in catalog.problems()}
        own: dict[str, Problem] = {}
        for key in given:
            problem = shipped.get(key) or _read(key, shipped)
            if own.setdefault(problem.name, problem) != problem:
                raise Refusal(f"Two problems are named {problem.name}. Rename one of the files.")
        self.problems = own | {name: problem for name, problem in shipped.items() if name not in own}
        self.default = next(iter(own), None)
        self.settings = settings
        _check_settings(settings, list((own or shipped).values()))

    def problem(self, name: str | None) -> Problem:
        name = name or self.default
        if name not in self.problems:
            fault = f"There is no problem named {name[:100]!r}" if name else "This server has no default problem"
            raise Refusal(f"{fault}. Set `problem` to one of these names, never a path: {', '.join(self.problems)}.")
        return self.problems[name]

    def request(self, action: Action, candidate: Source, name: str | None) -> Request:
        """It has no local files: what the code names is never looked for."""
        if not JOB_KINDS[action].needs_problem and not (name or self.default):
            return replace(self.settings, action=action, candidate=candidate, overrides={})
        problem = self.problem(name)
        overrides = {
            key: text
            for key, text in self.settings.overrides.items()
            if constants.has_constant(problem.source.text, key)
        }
        return replace(self.settings, action=action, candidate=candidate, problem=problem.source, overrides=overrides)


def _read(key: str, shipped: Mapping[str, Problem]) -> Problem:
    path = Path(key).absolute()
    if not path.exists():
        raise Refusal(f"{key!r} is neither a file nor a shipped problem ({', '.join(shipped)}).")
    try:
        # By its whole path the window finds it again, whichever folder that was started in.
        source = replace(documents.read(path).source, name=str(path).encode(errors="replace").decode())
    except documents.DocumentError as error:
        raise Refusal(str(error)) from None
    if fault := syntax_error(source):
        raise Refusal(f"Python cannot read line {fault.line} of {key}: {fault.message}")
    if not re.search(r"\bget_inputs\b|import\s+\*", source.text):
        raise Refusal(f"{key} is not a problem: it has no get_inputs.")
    return Problem(Path(source.name).stem, (ast.get_docstring(ast.parse(source.text)) or "").partition("\n")[0], source)


def _check_settings(settings: Request, problems: Sequence[Problem]) -> None:
    """An agent cannot mend these, so they fail at start-up and not in each call."""
    if not re.fullmatch(r"auto|cpu|cuda(:\d+)?", settings.device):
        raise Refusal(f"{settings.device} is not a device. Use cpu, or cuda:0 for the first GPU.")
    offered = dict.fromkeys(size for each in problems for size in ("auto", "full", *catalog.presets(each.source.text)))
    if settings.size not in offered:
        raise Refusal(f"There is no size {settings.size}. Use one of {', '.join(offered)}.")
    try:
        constants.parse_overrides(settings.overrides)
    except constants.SizeError as error:
        raise Refusal(str(error)) from None
    for key in settings.overrides:
        if not any(constants.has_constant(problem.source.text, key) for problem in problems):
            known = dict.fromkeys(name for problem in problems for name in constants.constants(problem.source.text))
            raise Refusal(f"No problem has a constant {key}. Their constants: {', '.join(known) or 'none'}.")
