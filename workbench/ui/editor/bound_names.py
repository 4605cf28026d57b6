"""Finds where a candidate's Python names a C++ function that load_inline binds. Nothing is executed."""

import ast

from workbench.source.python_text import Lines, parse_or_none


def mentions(text: str, name: str) -> list[int]:
    """The offsets of the name in `functions=`, and as an attribute of the extension. Empty if it is not bound."""
    tree = parse_or_none(text)
    if tree is None:
        return []
    lines, nodes = Lines(text), list(ast.walk(tree))
    lists = [node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "functions"]
    named = {_last_name(value) for value in lists} - {None}
    lists += [node.value for node in nodes if isinstance(node, ast.Assign) and _last_name(node.targets[0]) in named]
    listed = [
        text.index(name, lines.span(node)[0])
        for value in lists
        for node in ast.walk(value)
        if isinstance(node, ast.Constant) and node.value == name and name in text[slice(*lines.span(node))]
    ]
    extensions = _extension_names(nodes) if listed else set()
    called = [
        lines.span(node)[1] - len(name)
        for node in nodes
        if isinstance(node, ast.Attribute) and node.attr == name and _last_name(node.value) in extensions
    ]
    return sorted({*listed, *called})


def _last_name(node: ast.AST | None) -> str | None:
    """`ext` for each of `ext`, `self.ext` and `self.ext()`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
        case ast.Call(func=function):
            return _last_name(function)
    return None


def _extension_names(nodes: list[ast.AST]) -> set[str]:
    """The variables, attributes and functions that hold or return what load_inline returns."""
    flows: list[tuple[str | None, str | None]] = []
    for node in nodes:
        if isinstance(node, ast.Assign):
            flows += [(_last_name(node.value), _last_name(target)) for target in node.targets]
        elif isinstance(node, ast.FunctionDef):
            flows += [(_last_name(one.value), node.name) for one in ast.walk(node) if isinstance(one, ast.Return)]
    names = {"load_inline"}
    while new := {target for source, target in flows if target and source in names} - names:
        names |= new
    return names
