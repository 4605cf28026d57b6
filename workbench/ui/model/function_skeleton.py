"""Writes a first candidate for a problem whose reference is a function, an operator or a class of another name."""

import ast
import re
from pathlib import PurePath

from workbench.core.request import Source
from workbench.source import functions
from workbench.source.python_text import parse_or_none
from workbench.ui.model.skeleton import Language, SkeletonError, skeleton

_OPERATOR_NAME = re.compile(r"""(\b(?:custom_op|triton_op)\(\s*["']\w+)(?=::)""")


def function_skeleton(problem: Source, language: Language) -> Source:
    """Its function has the reference's name. Raises `SkeletonError`."""
    assert problem.entry
    text, name = problem.text, problem.entry
    if function := functions.find(text, name):
        function = functions.called(text, function)
    if function and function.definition:
        name = function.name
    elif parse_or_none(text) is not None:
        text, name = _with_wrapper(text, name)
    stem = PurePath(problem.name).stem.removesuffix("_problem")
    code = skeleton(name, text, language, name, name)
    # An operator of the same name would take the place of the reference's.
    return Source(f"{stem}_candidate.py", _OPERATOR_NAME.sub(r"\1_candidate", code), name)


def _with_wrapper(text: str, entry: str) -> tuple[str, str]:
    """For a reference that has no code in the file, as one that is imported has not."""
    name = f"my_{functions.plain_name(entry)}"
    called = f"torch.ops.{entry.replace('::', '.')}" if "::" in entry else entry
    if not isinstance(parse_or_none(called), ast.Module):
        raise SkeletonError(f"The problem has no {entry} to start from.")
    return f"{text}\n\n\ndef {name}(*args, **kwargs):\n    return {called}(*args, **kwargs)\n", name
