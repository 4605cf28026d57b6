"""Reads problems, shipped or the user's, and tells a problem from a candidate. Nothing is executed."""

import re
from pathlib import Path

from workbench import catalog
from workbench.core.request import Source
from workbench.source import documents
from workbench.source.documents import DocumentError
from workbench.ui.model.state import Problem


def shipped_problem(name: str) -> Problem:
    # The folder in its name tells its diagnostics from those of a candidate that is named after it.
    return Problem(name, Source(f"problems/{name}.py", catalog.problem(name).source.text))


def problem_names() -> list[str]:
    return [problem.name for problem in catalog.problems()]


def find_problem(key: str) -> Problem:
    """Read a shipped problem by name, or any other from its path. Raises DocumentError."""
    if key in problem_names():
        return shipped_problem(key)
    path = Path(key).absolute()
    if not path.suffix and not path.exists():
        raise DocumentError(f"There is no problem {key}. Give a file, or one of {', '.join(problem_names())}.")
    return Problem(path.stem, Source(str(path), documents.read(path).source.text), path)


def _defines(text: str, name: str) -> bool:
    return re.search(rf"^(?:(?:class|def)\s+{name}\b|{name}\s*=)", text, re.MULTILINE) is not None


def looks_like_problem(text: str) -> bool:
    plain = not _defines(text, "ModelNew") and not re.search(r"cpp_extension|triton", text)
    return plain and _defines(text, "Model") and _defines(text, "get_inputs")


def why_not_a_problem(path: Path, text: str) -> str | None:
    if _defines(text, "get_inputs") or re.search(r"import\s.*(\*|get_inputs)", text):
        return None
    candidate = " It has ModelNew, so it looks like a candidate." if _defines(text, "ModelNew") else ""
    return f"{path.name} is not a problem: it has no get_inputs.{candidate}"
