"""Reads the files of a problem that is a folder. A fault raises `DocumentError`, and names its file."""

import ast
import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from workbench.core.published import Published
from workbench.core.request import Source
from workbench.diagnostics.python_errors import syntax_error
from workbench.source import dependencies, documents, published_text
from workbench.source.documents import Document, DocumentError

MOST_WORKLOADS = 1000
_MOST_YAML_VALUES = 100_000

Shape = TypeVar("Shape")


def parse_python(name: str, text: str) -> ast.Module:
    if error := syntax_error(Source(name, text)):
        raise DocumentError(f"Python cannot read line {error.line} of {name}: {error.message}")
    return ast.parse(text)


def read_yaml(path: Path, shape: type[Shape]) -> Shape:
    import yaml  # here, so that no launch waits for it

    try:
        value = yaml.safe_load(documents.plain_text(path))
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1} of " if error.problem_mark else ""
        raise DocumentError(f"Cannot read {line}{path} as YAML: {error.problem}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise DocumentError(f"Cannot read {path} as YAML: {error}.") from None
    # A few lines of aliases can stand for billions of values, or for a list that holds itself.
    values = [value]
    for each in values:
        values += each.values() if isinstance(each, dict) else each if isinstance(each, list) else ()
        if len(values) > _MOST_YAML_VALUES:
            raise DocumentError(f"{path} is over the limit of {_MOST_YAML_VALUES:,} values.")
    return _converted(str(path), {} if value is None else value, shape)


def parse_json(where: str, text: str, shape: type[Shape]) -> Shape:
    try:
        value = json.loads(text)
        msgspec.json.encode(value)  # Python's reader takes half a character, which no request could hold
    except (ValueError, RecursionError) as error:
        raise DocumentError(f"Cannot read {where} as JSON: {error}.") from None
    return _converted(where, value, shape)


def _converted(where: str, value: object, shape: type[Shape]) -> Shape:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise DocumentError(f"{where} is malformed: {error}.") from None


def numbered(prefix: str, rows: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Workloads that are named by their place in the problem's own list."""
    if len(rows) > MOST_WORKLOADS:
        raise DocumentError(f"The problem lists {len(rows):,} workloads, over the limit of {MOST_WORKLOADS:,}.")
    return {f"{prefix}-{number}": row for number, row in enumerate(rows, 1)}


def distinct(workloads: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Of those with equal sizes the first stays. The format's verdict there covers them all."""
    first: dict[str, str] = {}
    for name, row in workloads.items():
        first.setdefault(repr(sorted(row.items())), name)
    return {name: workloads[name] for name in first.values()}


def problem_document(
    folder: Path, reference: str, published: Published, assignments: Mapping[str, Any], files: tuple[Source, ...] = ()
) -> Document:
    try:
        return Document(Source(folder.name, published_text.with_footer(reference, published, assignments)), files=files)
    except ValueError as error:
        raise DocumentError(f"The problem in {folder} is malformed: {error}.") from None


def names_cuda(body: list[ast.stmt], function: str) -> bool:
    """Whether a function of the reference, or anything that it uses, may ask for that device by name."""
    definitions = [node for node in body if function in dependencies.binds(node)]
    return not definitions or any("cuda" in ast.unparse(node) for node in dependencies.needed(body, definitions[-1]))


def enclosing(path: Path, recognises: Callable[[Path], object]) -> Path | None:
    """The nearest folder above a file that is a problem."""
    return next(filter(recognises, path.absolute().parents), None)


def has_files(folder: Path, *names: str) -> bool:
    return all(os.path.isfile(folder / name) for name in names)


def mentions(path: Path, word: str) -> bool:
    """Names such as task.yml are common, so a format's file is also known by a word in it. It never raises."""
    try:
        return word in documents.plain_text(path)
    except DocumentError:
        return False
