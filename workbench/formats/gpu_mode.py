"""A GPU MODE task: a folder with task.yml, which names a reference.py and lists the tests and benchmarks.

The reference has `generate_input`, `ref_kernel` and `check_implementation`. An answer defines `custom_kernel`.
"""

import ast
import re
from pathlib import Path, PurePosixPath
from typing import Any

from workbench.core.published import GpuModeCase, GpuModeTask
from workbench.core.record import Record
from workbench.core.request import Source
from workbench.formats import folder_files
from workbench.source import dependencies, documents, local_files, published_text
from workbench.source.documents import Document, DocumentError

_SUBMISSION = "@SUBMISSION@"
_ENTRY = re.compile(r"^(?:def custom_kernel\b|custom_kernel *=)", re.MULTILINE)
_FUNCTIONS = ("generate_input", "ref_kernel", "check_implementation")


class _File(Record):
    name: str
    source: str


class _Config(Record):
    main: str = "eval.py"


class _Task(Record):
    files: tuple[_File, ...]
    lang: str = "py"
    config: _Config = _Config()
    multi_gpu: bool = False
    tests: tuple[dict[str, Any], ...] = ()
    benchmarks: tuple[dict[str, Any], ...] = ()


def recognises(path: Path) -> bool:
    if not folder_files.has_files(path, "task.yml"):
        return False
    return folder_files.has_files(path, "reference.py") or folder_files.mentions(path / "task.yml", _SUBMISSION)


def read(path: Path) -> Document:
    task = folder_files.read_yaml(path / "task.yml", _Task)
    if task.multi_gpu:
        raise DocumentError(f"{path.name} is a task for several GPUs at once, and the workbench runs on one.")
    if task.lang != "py":
        raise DocumentError(f"{path.name} is a task in the language {task.lang!r}. Only those in Python can be run.")
    listed = next((file.source for file in task.files if file.name == "reference.py"), None)
    if listed is None:
        raise DocumentError(f"{path / 'task.yml'} lists no reference.py among its files.")
    reference = documents.plain_text(path / listed)
    body = folder_files.parse_python(str(path / listed), reference).body
    if missing := [name for name in _FUNCTIONS if not _definition(body, name) and not _imports(body, name)]:
        raise DocumentError(
            f"{path.name} is judged by a harness of its own: its reference.py has no {' and no '.join(missing)}."
        )
    if not (listed_cases := [*task.tests, *task.benchmarks]):
        raise DocumentError(f"{path / 'task.yml'} lists no tests and no benchmarks.")
    if not all(type(case.get("seed", 0)) is int for case in listed_cases):
        raise DocumentError(f"{path / 'task.yml'} has a seed that is not a whole number.")

    names = published_text.constant_names(reference, dict.fromkeys(k for c in listed_cases for k in c if k != "seed"))
    defaults = _defaults(_definition(body, "generate_input"))

    def arguments(case: dict[str, Any]) -> dict[str, Any]:
        return {key: case.get(key, defaults.get(key)) for key in names}

    def rows(cases: tuple[dict[str, Any], ...]) -> list[dict[str, Any]]:
        return [{names[key]: value for key, value in arguments(case).items()} for case in cases]

    benchmarks = folder_files.distinct(folder_files.numbered("benchmark", rows(task.benchmarks)))
    tests = folder_files.distinct(folder_files.numbered("test", rows(task.tests)))
    tests = {name: row for name, row in tests.items() if row not in benchmarks.values()}
    first, last = rows((listed_cases[0], listed_cases[-1]))
    cases = tuple(GpuModeCase(arguments(case), case.get("seed")) for case in listed_cases)
    assignments = {
        **last,
        "PRESETS": {"small": first},
        "WORKLOADS": tests | benchmarks,
        "CHECK_ONLY_WORKLOADS": list(tests),
    }
    published = GpuModeTask(names, cases, _checks_properties(body), folder_files.names_cuda(body, "ref_kernel"))
    return folder_files.problem_document(path, reference, published, assignments, _files(path, task))


def _files(path: Path, task: _Task) -> tuple[Source, ...]:
    """The code that the task puts beside a submission, under the names that it has there."""
    found = []
    for file in task.files:
        name = PurePosixPath(file.name)
        if name.is_absolute() or ".." in name.parts:
            raise DocumentError(f"{path / 'task.yml'} puts {file.name} outside the submission's folder.")
        is_code = file.source.endswith((".py", *local_files.SUFFIXES))
        if is_code and file.source != _SUBMISSION and file.name != task.config.main:
            found.append(Source(file.name, documents.plain_text(path / file.source)))
    return tuple(found)


def problem_for(candidate: Path, start: Path) -> Path | None:
    return folder_files.enclosing(candidate, recognises)


def looks_like_answer(path: Path, text: str) -> bool:
    return not path.name.startswith("template") and _ENTRY.search(text) is not None


def _checks_properties(body: list[ast.stmt]) -> bool:
    """Whether the checker judges an answer without the reference's, as by `A @ Q == Q @ diag(L)`.

    A task is written so when several answers are right. A checker that reaches `ref_kernel`, or any function of the
    file that `ref_kernel` calls, compares with one answer.
    """
    checker, kernel = _definition(body, "check_implementation"), _definition(body, "ref_kernel")
    if not isinstance(checker, ast.FunctionDef) or kernel is None:
        return False
    computing = [node for node in dependencies.needed(body, kernel) if isinstance(node, dependencies.DEFINITIONS)]
    return not {kernel, *computing} & set(dependencies.needed(body, checker))


def _definition(body: list[ast.stmt], name: str) -> ast.stmt | None:
    return next((node for node in reversed(body) if name in dependencies.binds(node)), None)


def _imports(body: list[ast.stmt], name: str) -> bool:
    aliases = (alias for node in body if isinstance(node, ast.ImportFrom) for alias in node.names)
    return any((alias.asname or alias.name) in (name, "*") for alias in aliases)


def _defaults(function: ast.stmt | None) -> dict[str, Any]:
    """What the generator takes for an argument that a case leaves out."""
    if not isinstance(function, ast.FunctionDef):
        return {}
    pairs = zip(reversed(function.args.args), reversed(function.args.defaults), strict=False)
    return {parameter.arg: default.value for parameter, default in pairs if isinstance(default, ast.Constant)}
