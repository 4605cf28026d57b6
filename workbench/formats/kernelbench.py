"""KernelBench's format: one Python file with `Model` and `get_inputs`, answered by a file with `ModelNew`.

A checkout keeps its problems as level1/19_ReLU.py, and a run names its answers after the level and the number.
"""

import re
from pathlib import Path

from workbench.source import documents
from workbench.source.documents import Document, DocumentError

_HEAD_BYTES = 200_000
# As in level_1_problem_19_sample_0_kernel.py. Some forks leave the level to the folder's name.
_NUMBERED_ANSWER = re.compile(r"(?:level_?(\d+)_)?problem_(\d+)(?:_sample_\d+)?_kernel")
_LEVEL = re.compile(r"level_?(\d+)")
_MAY_HAVE_INPUTS = re.compile(r"^[^#\n]*(?:\bget_inputs\b|import\s+\*)", re.MULTILINE)


def recognises(path: Path) -> bool:
    try:
        if path.suffix != ".py" or not path.is_file():
            return False
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # without its zeros, UTF-16 reads as ASCII
    except OSError:
        return False
    return b"def get_inputs" in head and b"class ModelNew" not in head


def read(path: Path) -> Document:
    return documents.read(path)


def problem_for(candidate: Path, start: Path) -> Path | None:
    match = _NUMBERED_ANSWER.fullmatch(candidate.stem)
    if match is None:
        return None
    folder_level = _LEVEL.search(candidate.absolute().parent.name)
    level = match[1] or (folder_level and folder_level[1])
    if not level:
        raise DocumentError(f"Neither {candidate.name} nor its folder's name says which level it is of.")
    return numbered_problem(start, int(level), int(match[2]))


# Telling a problem's text from a candidate's


def looks_like_problem(text: str) -> bool:
    """Whether a text that was opened as a candidate is more likely a problem."""
    has_kernel = _defines(text, "ModelNew") or re.search(r"cpp_extension|triton", text)
    return not has_kernel and _defines(text, "Model") and _defines(text, "get_inputs")


def looks_like_answer(path: Path, text: str) -> bool:
    return is_numbered_answer(path) or "class ModelNew" in text


def why_not_a_problem(name: str, text: str) -> str | None:
    """None unless the text cannot be a problem. Only running it would show what `import *` brings."""
    if _MAY_HAVE_INPUTS.search(text):
        return None
    hint = " It has ModelNew, so it looks like a candidate." if _defines(text, "ModelNew") else ""
    return f"{name} is not a problem: it has no get_inputs.{hint}"


def _defines(text: str, name: str) -> bool:
    return re.search(rf"^(?:(?:class|def)\s+{name}\b|{name}\s*=)", text, re.MULTILINE) is not None


# The layout of a checkout


def is_numbered_answer(path: Path) -> bool:
    return _NUMBERED_ANSWER.fullmatch(path.stem) is not None


def problems_folder(folder: Path) -> Path:
    """A checkout's folder of levels, which leaves out its examples and prompts. Any other folder is returned as is."""
    inner = folder / "KernelBench"
    return inner if any(inner.glob("level*")) else folder


def find_levels(start: Path) -> Path | None:
    """The nearest folder, in or above `start`, that holds level1, level2 and so on."""
    for base in (start, *start.parents):
        for folder in (base / "KernelBench", base):
            if _has_levels(folder):
                return folder
    return None


def is_in_levels(path: Path, levels: Path | None) -> bool:
    """Whether this is one of the checkout's problems. Some forks keep their answers in the same folders."""
    in_a_level = path.parent.parent == levels and _LEVEL.fullmatch(path.parent.name) is not None
    return in_a_level and not is_numbered_answer(path)


def numbered_problem(start: Path, level: int, number: int) -> Path:
    levels = find_levels(start)
    if levels is None:
        raise DocumentError("KernelBench's problems were not found. Name its checkout with --problems.")
    folder = levels / f"level{level}"
    found = min(folder.glob(f"{number}_*.py"), default=None)
    if found is None:
        raise DocumentError(f"{folder} has no problem {number}.")
    return found


def _has_levels(folder: Path) -> bool:
    try:
        return any(folder.glob("level[0-9]*/[0-9]*_*.py"))
    except OSError:
        return False
