"""A SOL-ExecBench problem: a folder with definition.json, which holds the reference, and workload.jsonl.

An answer is a solution*.json, which `source.sol_solution` opens as code, or a Python file that defines `run`.
"""

import ast
from pathlib import Path
from typing import Any, Literal

from workbench.core.published import Count, SolCase, SolProblem, SolTensor, SolTolerance
from workbench.core.record import Record
from workbench.formats import folder_files
from workbench.source import dependencies, documents, published_text, sol_axes, sol_solution
from workbench.source.documents import Document, DocumentError


class _Axis(Record):
    type: Literal["const", "var", "expr"]
    value: Count | None = None
    expression: str | None = None


class _Definition(Record):
    name: str
    axes: dict[str, _Axis]
    inputs: dict[str, SolTensor]
    outputs: dict[str, SolTensor]
    reference: str
    op_type: str | None = None
    custom_inputs_entrypoint: str | None = None


class _Input(Record):
    type: Literal["random", "scalar", "custom", "safetensors"]
    value: int | float | bool | None = None


class _Workload(Record):
    axes: dict[str, Count]
    inputs: dict[str, _Input] = {}  # noqa: RUF012 - msgspec copies it
    tolerance: SolTolerance = SolTolerance()


def recognises(path: Path) -> bool:
    if not folder_files.has_files(path, "definition.json"):
        return False
    return folder_files.has_files(path, "workload.jsonl") or folder_files.mentions(path / "definition.json", '"axes"')


def read(path: Path) -> Document:
    where = path / "definition.json"
    definition = folder_files.parse_json(str(where), documents.plain_text(where), _Definition)
    reference = definition.reference.replace("\r\n", "\n")
    tree = folder_files.parse_python(f"the reference in {where}", reference)
    _check_reference(where, definition, tree)
    listed = _workloads(path / "workload.jsonl", definition)
    cases = [_case(each) for each in listed if all(given.type != "safetensors" for given in each.inputs.values())]
    if not cases:
        raise DocumentError(
            f"Every workload of {path.name} takes its inputs from safetensors files, which are not read."
        )
    names = published_text.constant_names(reference, dict.fromkeys(key for case in cases for key in case.arguments))
    published = SolProblem(
        definition.name,
        names,
        tuple(cases),
        {name: axis.value or 0 for name, axis in definition.axes.items() if axis.type == "const"},
        {name: axis.expression or "" for name, axis in definition.axes.items() if axis.type == "expr"},
        definition.inputs,
        definition.outputs,
        definition.op_type,
        definition.custom_inputs_entrypoint,
        len(listed) - len(cases),
        folder_files.names_cuda(tree.body, "run"),
    )
    try:
        for case in cases:
            sol_axes.shapes(published, case.arguments)
    except sol_axes.AxisError as error:
        raise DocumentError(f"{where} is malformed: {error}.") from None
    rows = [{constant: case.arguments.get(key) for key, constant in names.items()} for case in cases]
    workloads = folder_files.distinct(folder_files.numbered("workload", rows))
    return folder_files.problem_document(path, reference, published, {**rows[0], "WORKLOADS": workloads})


def problem_for(candidate: Path, start: Path) -> Path | None:
    return folder_files.enclosing(candidate, recognises)


def looks_like_answer(path: Path, text: str) -> bool:
    """The sources beside a solution are parts of it."""
    return sol_solution.is_code_of_solution(text)


def _check_reference(where: Path, definition: _Definition, tree: ast.Module) -> None:
    defined = {name for node in tree.body for name in dependencies.binds(node)}
    for name in filter(None, ("run", definition.custom_inputs_entrypoint)):
        if name not in defined:
            raise DocumentError(f"The reference in {where} does not define {name}.")
    if not definition.outputs:
        raise DocumentError(f"{where} lists no outputs.")
    for name, axis in definition.axes.items():
        if axis.type == "const" and axis.value is None:
            raise DocumentError(f"{where} is malformed: the axis {name} has no value.")


def _workloads(path: Path, definition: _Definition) -> list[_Workload]:
    variable = {name for name, axis in definition.axes.items() if axis.type == "var"}
    found = []
    for number, line in enumerate(documents.plain_text(path).split("\n"), 1):
        if not line.strip():
            continue
        where = f"line {number} of {path}"
        workload = folder_files.parse_json(where, line, _Workload)
        if missing := variable - workload.axes.keys():
            raise DocumentError(f"The workload on {where} has no value for the axis {min(missing)}.")
        for name, given in workload.inputs.items():
            if given.type == "scalar" and given.value is None:
                raise DocumentError(f"The workload on {where} has no value for the scalar {name}.")
            if given.type == "custom" and not definition.custom_inputs_entrypoint:
                raise DocumentError(f"{name} is custom on {where}, but the definition has no custom_inputs_entrypoint.")
        found.append(workload)
    if not found:
        raise DocumentError(f"{path} lists no workloads.")
    return found


def _case(workload: _Workload) -> SolCase:
    scalars: dict[str, Any] = {name: given.value for name, given in workload.inputs.items() if given.type == "scalar"}
    custom = tuple(name for name, given in workload.inputs.items() if given.type == "custom")
    return SolCase(workload.axes | scalars, custom, workload.tolerance)
