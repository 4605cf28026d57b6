"""Which function of a file is the candidate or the reference, when the user has not said or the text has changed."""

import re

from workbench.formats.problems import OpenedProblem
from workbench.source import functions, published_text
from workbench.source.functions import Function

_MODEL = re.compile(r"^(?:(?:class|def)\s+Model(?:New)?\b|Model(?:New)?\s*=|from\s.*\bModel(?:New)?\b)", re.MULTILINE)
_MODEL_NEW = re.compile(r"\bModelNew\b")
_PROBLEMS_MODEL = re.compile(r"^[^#\n]*(?:\bModel\b|import\s+\*)", re.MULTILINE)


def has_model_new(text: str) -> bool:
    return _MODEL_NEW.search(text) is not None


def has_model(text: str, problem: OpenedProblem | None) -> bool:
    """Whether a candidate's file says by itself what to call."""
    if problem and published_text.published_in(problem.source.text):
        return True  # its format names the function
    return bool(_MODEL.search(text)) or has_model_new(text)


def lacks_reference(problem: OpenedProblem) -> bool:
    """Whether one of the problem's functions has yet to be chosen."""
    text = problem.source.text
    if problem.source.entry or _PROBLEMS_MODEL.search(text) or published_text.published_in(text):
        return False
    return bool(functions.functions_in(text))


def is_function_problem(text: str) -> bool:
    """Whether a file has inputs, and functions to give them to, but no model."""
    has_inputs = re.search(r"^def get_inputs\b", text, re.MULTILINE) is not None
    return has_inputs and not has_model(text, None) and bool(functions.functions_in(text))


def with_obvious_reference(problem: OpenedProblem) -> OpenedProblem:
    function = functions.obvious(problem.source.text) if lacks_reference(problem) else None
    return problem.entered_by(function.name) if function else problem


def candidates_in(text: str, problem: OpenedProblem | None, holds_problem: bool) -> list[Function]:
    """Helpers last. In the problem's own file, the reference is no candidate."""
    reference = (problem.source.entry or "Model") if problem and holds_problem else None
    found = [function for function in functions.functions_in(text) if function.name != reference]
    return sorted(found, key=lambda function: function.is_helper)


def is_still_named(entry: str, text: str) -> bool:
    """It need not be defined there: it may be imported, and the text may be in the middle of an edit."""
    return re.search(rf"\b{re.escape(re.split(r'[.:]', entry)[0])}\b", text) is not None


def guessed_candidate(text: str, last: str | None, problem: OpenedProblem | None, holds_problem: bool) -> str | None:
    """The last guess while the text still names it, and otherwise the obvious function, if there is one.

    Against a shipped problem a function is never taken unasked: the file is more likely a new problem's beginning.
    """
    if problem is None or problem.path is None or has_model(text, problem):
        return None
    if last and is_still_named(last, text) and not (holds_problem and last == problem.source.entry):
        return last
    every = candidates_in(text, problem, holds_problem)
    main = [function for function in every if not function.is_helper] or every
    return main[0].name if len(main) == 1 else None
