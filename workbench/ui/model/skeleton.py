"""Writes a first candidate for any problem, from its text: the reference, with one small kernel wired in."""

import ast
import re
from collections.abc import Iterator
from string import Template
from typing import Literal, NamedTuple

from workbench.paths import shipped_dir

Language = Literal["cuda", "cpp", "triton"]  # each has a template in resources/skeletons

_LOAD_INLINE = ("from torch.utils.cpp_extension import load_inline",)
_IMPORTS = {"cuda": _LOAD_INLINE, "cpp": _LOAD_INLINE, "triton": ("import triton", "import triton.language as tl")}
_INPUT_MAKERS = ("get_inputs", "get_init_inputs")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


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


def skeleton(problem_name: str, text: str, language: Language) -> str:
    try:
        body = ast.parse(text).body
    except (SyntaxError, ValueError) as error:
        raise SkeletonError(f"Python cannot read the problem {problem_name}: {error}") from error
    model = next((node for node in reversed(body) if isinstance(node, ast.ClassDef) and node.name == "Model"), None)
    if model is None:
        raise SkeletonError(f"The problem {problem_name} has no class Model to start from.")
    lines = _rewritten(text, model)

    def source(node: ast.stmt) -> str:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        return "\n".join(lines[first - 1 : node.end_lineno])

    imports = [ast.unparse(node) for node in body if isinstance(node, ast.Import | ast.ImportFrom)]
    imports = list(dict.fromkeys([*imports, "import torch", *_IMPORTS[language]]))
    parts = list(dict.fromkeys((source(node), isinstance(node, _DEFINITIONS)) for node in _needed(body, model)))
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


def _rewritten(text: str, model: ast.ClassDef) -> list[str]:
    """The problem's lines, with Model renamed and whatever its forward returns passed through the kernel."""
    insertions = []
    for method in model.body:
        if isinstance(method, ast.FunctionDef) and method.name == "forward":
            for value in _returned(method):
                opening, closing = ("((", "))") if isinstance(value, ast.Tuple) else ("(", ")")
                insertions.append((value.lineno, value.col_offset, "through_kernel" + opening))
                insertions.append((value.end_lineno or 0, value.end_col_offset or 0, closing))
    lines = [line.encode() for line in text.split("\n")]
    for number, column, addition in sorted(insertions, reverse=True):
        lines[number - 1] = lines[number - 1][:column] + addition.encode() + lines[number - 1][column:]
    return [re.sub(r"(?<![\w.])Model(?=[(:,.)])", "ModelNew", line.decode()) for line in lines]


def _dtype(body: list[ast.stmt], model: ast.ClassDef) -> _Dtype:
    """The likely type of the result: what `forward` finally casts to, or else the first that the inputs name."""
    forward = [node for node in model.body if isinstance(node, ast.FunctionDef) and node.name == "forward"]
    casts: list[ast.AST] = []
    for value in (value for method in forward for value in _returned(method)):
        if isinstance(value, ast.Call) and isinstance(value.func, ast.Attribute):
            casts += [value.func, *(value.args if value.func.attr == "to" else ())]
    inputs = [node for node in body if isinstance(node, ast.FunctionDef) and node.name == "get_inputs"]
    for_inputs = [*inputs, *(needed for function in inputs for needed in _needed(body, function))]
    for node in (*casts, *(inner for statement in for_inputs for inner in ast.walk(statement))):
        if isinstance(node, ast.Attribute) and node.attr in _DTYPES:
            return _DTYPES[node.attr]
    return _FLOAT32


def _returned(node: ast.AST) -> Iterator[ast.expr]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Return) and child.value:
            yield child.value
        elif not isinstance(child, _DEFINITIONS):
            yield from _returned(child)


def _needed(body: list[ast.stmt], definition: ast.stmt) -> list[ast.stmt]:
    """The module's statements that a class or a function depends on, in their order."""

    def binds(node: ast.stmt) -> set[str]:
        if isinstance(node, _DEFINITIONS):
            return {node.name} - {*_INPUT_MAKERS}
        if isinstance(node, ast.Import | ast.ImportFrom) or "__main__" in ast.unparse(node):
            return set()
        inner = list(ast.walk(node))
        stored = {n.id for n in inner if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
        defined = {n.name for n in inner if isinstance(n, _DEFINITIONS)}
        return stored | defined | {(n.asname or n.name).partition(".")[0] for n in inner if isinstance(n, ast.alias)}

    def uses(node: ast.stmt) -> set[str]:
        inner = list(ast.walk(node))
        parameters = {n.arg for n in inner if isinstance(n, ast.arg)}
        read = {n.id for n in inner if isinstance(n, ast.Name)}
        # A name that is a parameter of one method may be the module's in another.
        scopes = [n for n in inner if isinstance(n, ast.FunctionDef)]
        free = {
            name
            for scope in scopes
            for name in {n.id for n in ast.walk(scope) if isinstance(n, ast.Name)}
            - {n.arg for n in ast.walk(scope) if isinstance(n, ast.arg)}
        }
        defaults = {n.id for scope in scopes for n in ast.walk(scope.args) if isinstance(n, ast.Name)}
        return (read - parameters) | free | defaults

    needed: list[ast.stmt] = [definition]
    for node in needed:
        names = uses(node)
        needed += [other for other in body if other not in needed and binds(other) & names]
    return [node for node in body if node in needed]
