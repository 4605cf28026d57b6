"""Finds the Python names that nothing defines, with pyflakes. Nothing is executed."""

import ast
import builtins

from workbench.core.request import Source
from workbench.core.result import Diagnostic
from workbench.diagnostics import hints
from workbench.diagnostics.python_errors import missing_import
from workbench.source.python_text import Lines, parse_or_none

TOOL = "pyflakes"
_MOST_NAMES = 30


def undefined_names(source: Source) -> tuple[Diagnostic, ...]:
    """Warnings, since the line may never run, and `exec` or `globals()` may define the name."""
    try:
        from pyflakes import checker, messages
    except ModuleNotFoundError:  # the compilers' messages are worth having on a host that lacks it
        return ()
    tree = parse_or_none(source.text)
    if tree is None:
        return ()
    try:
        said = checker.Checker(tree, withDoctest=False).messages
    except RecursionError:
        return ()
    undefined = {(one.lineno, one.col) for one in said if isinstance(one, messages.UndefinedName)}
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    uses = sorted(
        (node for node in names if (node.lineno, node.col_offset) in undefined),
        key=lambda node: (node.lineno, node.col_offset),
    )
    if not uses:
        return ()
    lines, defined, found = Lines(source.text), _defined_anywhere(tree), []
    for use in uses[:_MOST_NAMES]:
        line, column = lines.position(lines.span(use)[0])
        diagnostic = Diagnostic(
            "warning", source.name, line, column, f"{use.id} is not defined", tool=TOOL, end_column=column + len(use.id)
        )
        found.append(hints.with_hint(diagnostic, missing_import(use.id) or hints.similar_name(use.id, defined)))
    return tuple(found)


def _defined_anywhere(tree: ast.Module) -> set[str]:
    names = set(dir(builtins))
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                names.add(name)
            case ast.alias(name=name, asname=alias):
                names.add((alias or name).partition(".")[0])
    return names
