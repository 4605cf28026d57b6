"""Finds the Triton kernels that a candidate's code leads to, by following its names through its modules.

A package holds the kernels of many operations, and only these are the candidate's.
"""

import ast
import functools
import posixpath
from collections.abc import Iterator

from workbench.core.request import Request, Source
from workbench.source import triton_text
from workbench.source.python_text import parse_or_none
from workbench.source.triton_text import Definition

_MOST_PARTS = 8  # of a dotted name, which modules that import each other could make longer without end

Dotted = tuple[str, ...]  # in an import, each ".." stands for a level of a relative one


def kernels_reached(request: Request, through_backward: bool) -> set[Definition]:
    """Those that its host code names. Without `through_backward`, methods called `backward` are not entered."""
    search = _Search(request, through_backward)
    candidate = request.candidate
    search.want(candidate, ())
    if candidate.entry:
        search.want(candidate, tuple(candidate.entry.split(".")))
    else:
        kernels = {each.name for each in triton_text.definitions(candidate) if each.is_jit}
        for name in _top_level(candidate)[0].keys() - kernels:
            search.want(candidate, (name,))
    return search.kernels()


class _Search:
    def __init__(self, request: Request, through_backward: bool) -> None:
        self._folder = request.layout.candidate.folder if request.layout else "."
        self._modules = {self._module_path(file): file for file in reversed(triton_text.python_files(request))}
        self._through_backward = through_backward
        self._wanted: list[tuple[Source, Dotted]] = []
        self._seen: set[tuple[str, Dotted]] = set()

    def want(self, source: Source, name: Dotted) -> None:
        """The empty name stands for what a module does as it is imported."""
        for each in (name[:_MOST_PARTS], ()):
            if (source.name, each) not in self._seen:
                self._seen.add((source.name, each))
                self._wanted.append((source, each))

    def kernels(self) -> set[Definition]:
        found = set()
        for source, name in self._wanted:  # grows while it is read
            defined, statements = _top_level(source)
            kernels = {each.line: each for each in triton_text.definitions(source) if each.is_jit}
            waiting = list(defined.get(name[0], ()) if name else statements)
            for node in waiting:
                if isinstance(node, ast.FunctionDef) and node.lineno in kernels:
                    found.add(kernels[node.lineno])
                elif dotted := _dotted(node):
                    self.want(source, dotted)
                elif self._through_backward or not (isinstance(node, ast.FunctionDef) and node.name == "backward"):
                    waiting += ast.iter_child_nodes(node)
            for alias, path in _imports(source) if name else ():
                if alias in (name[0], "*"):
                    self._follow_import(source, (*path, *(name if alias == "*" else name[1:])))
        return found

    def _follow_import(self, source: Source, path: Dotted) -> None:
        beside = posixpath.join("/", self._folder, source.name)
        for cut in range(max(1, path.count("..")), len(path)):
            tail = "/".join(path[:cut])
            exact = posixpath.normpath(posixpath.join(beside, tail)) if path[0] == ".." else None
            for module, file in self._modules.items():
                if module == exact if exact else module.endswith(f"/{tail}"):
                    self.want(file, path[cut:])

    def _module_path(self, file: Source) -> str:
        path = posixpath.join("/", self._folder, file.name.removesuffix(".py"))
        return posixpath.normpath(path.removesuffix("/__init__") or "/")


@functools.lru_cache(maxsize=128)
def _tree(source: Source) -> ast.Module:
    return parse_or_none(source.text) or ast.Module([], [])


@functools.lru_cache(maxsize=128)
def _top_level(source: Source) -> tuple[dict[str, list[ast.AST]], list[ast.AST]]:
    """A module's definitions by name, and the other code that it runs. A decorator may register what it is given."""
    defined: dict[str, list[ast.AST]] = {}
    statements: list[ast.AST] = []
    kernels = {each.line for each in triton_text.definitions(source) if each.is_jit}
    waiting: list[ast.AST] = list(_tree(source).body)
    for node in waiting:
        match node:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                defined.setdefault(name, []).append(node)
                statements += [node] * (bool(node.decorator_list) and node.lineno not in kernels)
            case ast.Assign(targets=[ast.Name(id=name)]):
                defined.setdefault(name, []).append(node.value)
            case ast.If(test=ast.Compare(left=ast.Name(id="__name__"))):
                pass
            case ast.If() | ast.Try() | ast.ExceptHandler():
                waiting += ast.iter_child_nodes(node)
            case _:
                statements.append(node)
    return defined, statements


@functools.lru_cache(maxsize=128)
def _imports(source: Source) -> tuple[tuple[str, Dotted], ...]:
    """Each imported name, with the path that it stands for."""
    return tuple(pair for node in ast.walk(_tree(source)) for pair in _imported_by(node))


def _imported_by(node: ast.AST) -> Iterator[tuple[str, Dotted]]:
    if isinstance(node, ast.Import):
        for alias in node.names:
            path = tuple(alias.name.split("."))
            yield (alias.asname, path) if alias.asname else (path[0], path[:1])
    elif isinstance(node, ast.ImportFrom):
        module = ("..",) * node.level + tuple(node.module.split(".") if node.module else ())
        for alias in node.names:
            yield alias.asname or alias.name, module if alias.name == "*" else (*module, alias.name)


def _dotted(node: ast.AST) -> Dotted:
    match node:
        case ast.Name(id=name):
            return (name,)
        case ast.Attribute(value=owner, attr=name) if start := _dotted(owner):
            return (*start, name)
    return ()
