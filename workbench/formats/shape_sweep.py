"""A folder with reference.py beside shapes.py, as KernelBench-Hard has them.

The reference is a KernelBench problem, and `SHAPES` lists values for its constants. An answer defines `Model`.
A problem.yaml may add tolerances and forbidden calls, and a sota.py a library baseline.
"""

import re
from pathlib import Path
from typing import Any

from workbench.core.published import BASELINE_FILE, ShapesProblem
from workbench.core.record import Record
from workbench.core.request import Source
from workbench.formats import folder_files
from workbench.source import constants, documents
from workbench.source.documents import Document, DocumentError

_FILES = ("reference.py", "shapes.py")


class _Tolerance(Record):
    atol: float | str = 0.0  # YAML reads 5e-2 as a text
    rtol: float | str = 0.0


class _Settings(Record):
    tolerance: dict[str, float | str | _Tolerance] | None = None
    forbidden: tuple[str, ...] | None = None


def recognises(path: Path) -> bool:
    return folder_files.has_files(path, *_FILES) and folder_files.mentions(path / "shapes.py", "SHAPES")


def read(path: Path) -> Document:
    reference = documents.plain_text(path / "reference.py")
    folder_files.parse_python(str(path / "reference.py"), reference)
    known = constants.assigned_names(reference)
    rows = [{_constant(path, key, known): value for key, value in shape.items()} for shape in _shapes(path)]
    where = path / "problem.yaml"
    settings = folder_files.read_yaml(where, _Settings) if where.exists() else _Settings()
    published = ShapesProblem(_tolerances(where, settings), settings.forbidden or (), (path / BASELINE_FILE).is_file())
    workloads = folder_files.distinct(folder_files.numbered("shape", rows))
    return folder_files.problem_document(path, reference, published, {"WORKLOADS": workloads}, _files(path))


def _files(path: Path) -> tuple[Source, ...]:
    """An answer may import the first two."""
    names = [name for name in (*_FILES, BASELINE_FILE) if (path / name).is_file()]
    return tuple(Source(name, documents.plain_text(path / name)) for name in names)


def problem_for(candidate: Path, start: Path) -> Path | None:
    """The folder that an answer lies in, or the one in `start` that its name mentions."""
    named = (folder for folder in sorted(start.glob("*"), reverse=True) if f"_{folder.name}_" in f"_{candidate.stem}_")
    return folder_files.enclosing(candidate, recognises) or next(filter(recognises, named), None)


def looks_like_answer(path: Path, text: str) -> bool:
    return path.name != "reference.py" and re.search(r"^class Model(?:New)?\b", text, re.MULTILINE) is not None


def _shapes(folder: Path) -> list[dict[str, Any]]:
    path = folder / "shapes.py"
    text = documents.plain_text(path)
    folder_files.parse_python(str(path), text)
    shapes = constants.literal(text, "SHAPES")
    if not isinstance(shapes, list | tuple) or not shapes or not all(isinstance(shape, dict) for shape in shapes):
        raise DocumentError(f'{path} is read, not run, so it must set SHAPES to a plain list, such as [{{"M": 64}}].')
    return list(shapes)


def _constant(folder: Path, key: object, known: set[str]) -> str:
    """shapes.py may spell a constant in another case."""
    alike = [name for name in known if name == key] or [name for name in known if name.lower() == str(key).lower()]
    if len(alike) != 1:
        raise DocumentError(f"{folder / 'shapes.py'} sets {key}, but reference.py has no one constant of that name.")
    return alike[0]


def _tolerances(where: Path, settings: _Settings) -> dict[str, tuple[float, float]]:
    found = {}
    for dtype, given in (settings.tolerance or {}).items():
        both = given if isinstance(given, _Tolerance) else _Tolerance(given, given)
        try:
            found[dtype.removeprefix("torch.")] = float(both.atol), float(both.rtol)
        except ValueError:
            raise DocumentError(f"{where} is malformed: the tolerance for {dtype} is not a number.") from None
    return found
