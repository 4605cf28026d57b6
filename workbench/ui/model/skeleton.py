"""Writes a first candidate for any problem, from its text: the reference, with one small kernel wired in."""

import ast
import re
from collections.abc import Iterator
from string import Template
from typing import Literal, NamedTuple

from workbench.paths import shipped_dir
from workbench.source.dependencies import DEFINITIONS, needed

Language = Literal["cuda", "cpp", "triton"]  # each has a template in resources/skeletons

_LOAD_INLINE = ("from torch.utils.cpp_extension import load_inline",)
_IMPORTS = {"cuda": _LOAD_INLINE, "cpp": _LOAD_INLINE, "triton": ("import triton", "import triton.language as tl")}
_INPUT_MAKERS = ("get_inputs", "generate_input")


class _Dtype(NamedTuple):
    """One element type, as each language spells it."""

    dtype: str
    cxx_dtype: str
    element: str


_FLOAT32 = _Dtype("float32", "kFloat32", "float")
_FLOAT16 = _Dtype("float16", "kFloat16", "at::Half")
_FLOAT64 = _Dtype("float64", "kFloat64", "double")
_DTYPES = {
    **dict.fromkeys(("float32", "float"), _FLOAT32),
    **dict.fromkeys(("float16", "half"), _FLOAT16),
    **dict.fromkeys(("float64", "double"), _FLOAT64),
    "bfloat16": _Dtype("bfloat16", "kBFloat16", "at::BFloat16"),
}


class SkeletonError(Exception):
    """The message is for the user."""


def skeleton(problem_name: str, text: str, language: Language, name: str = "Model", new_name: str = "ModelNew") -> str:
    """It starts from the class or function `name`, which it calls `new_name`."""
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        raise SkeletonError(f"Python cannot read the problem {problem_name}: {error}") from error
    definitions = [node for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    model = next((node for node in reversed(definitions) if node.name == name), None)
    if model is None:
        raise SkeletonError(f"The problem {problem_name} has no {'class ' * (name == 'Model')}{name} to start from.")
    lines = _rewritten(text, model, new_name)

    def source(node: ast.stmt) -> str:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return "\n".join(lines[first - 1 : node.end_lineno])

    imports = [ast.unparse(node) for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    imports = list(dict.fromkeys([*imports, "import torch", *_IMPORTS[language]]))
    parts = list(dict.fromkeys((source(node), isinstance(node, DEFINITIONS)) for node in needed(body, model)))
    template = (shipped_dir("resources") / "skeletons" / f"{language}.txt").read_text("utf-8")
    identifier = re.sub(r"\W", "_", problem_name, flags=re.ASCII)
    return Template(template).substitute(
        problem=identifier,
        **_dtype(body, model)._asdict(),
        imports="\n".join(imports),
        model=re.sub(
            r"\n{4,}", "\n\n\n", "".join(f"\n\n{p}\n\n\n" if spaced else f"{p}\n" for p, spaced in parts)
        ).strip(),
    )


def _forwards(model: ast.ClassDef | ast.FunctionDef) -> list[ast.FunctionDef]:
    if isinstance(model, ast.FunctionDef):
        return [model]
    return [node for node in model.body if isinstance(node, ast.FunctionDef) and node.name == "forward"]


def _rewritten(text: str, model: ast.ClassDef | ast.FunctionDef, new_name: str) -> list[str]:
    """The problem's lines, with the model renamed and whatever its forward returns passed through the kernel."""
    insertions = []
    for value in (value for method in _forwards(model) for value in _returned(method)):
        opening, closing = ("((", "))") if isinstance(value, ast.Tuple) else ("(", ")")
        insertions.append((value.lineno, value.col_offset, "through_kernel" + opening))
        insertions.append((value.end_lineno or 0, value.end_col_offset or 0, closing))
    lines = [line.encode() for line in text.split("\n")]
    for number, column, addition in sorted(insertions, reverse=True):
        lines[number - 1] = lines[number - 1][:column] + addition.encode() + lines[number - 1][column:]
    return [re.sub(rf"(?<![\w.]){model.name}(?=[(:,.)])", new_name, line.decode()) for line in lines]


def _dtype(body: list[ast.stmt], model: ast.ClassDef | ast.FunctionDef) -> _Dtype:
    """The likely type of the result: what `forward` finally casts to, or else the first that the inputs name."""
    casts: list[ast.AST] = []
    for value in (value for method in _forwards(model) for value in _returned(method)):
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
            casts += [value.func, *(value.args if value.func.attr == "to" else ())]
    inputs = [node for node in body if isinstance(node, ast.FunctionDef) and node.name in _INPUT_MAKERS]
    for_inputs = [*inputs, *(part for function in inputs for part in needed(body, function))]
    for node in (*casts, *(inner for statement in for_inputs for inner in ast.walk(statement))):
        if isinstance(node, ast.Attribute) and node.attr in _DTYPES:
            return _DTYPES[node.attr]
    return _FLOAT32


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value:
            yield child.value
        elif not isinstance(child, DEFINITIONS):
            yield from _returned(child)
