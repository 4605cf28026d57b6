"""Finds the Triton kernels in a file's text. Nothing is executed, and Triton is not imported."""

import ast
import functools
import hashlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from workbench.core.request import Request, Source
from workbench.source.python_text import Lines, parse_or_none

_MOST_PARSED = 16


@dataclass(frozen=True)
class Definition:
    """A function of the user's that Triton may compile."""

    name: str
    source: Source
    line: int  # of its `def`
    text: str  # from its `def` on, with its indentation
    is_jit: bool  # whether a decorator shows that it is Triton's
    node: ast.FunctionDef = field(compare=False)

    @property
    def own_file(self) -> str:
        """The name of the file that Triton is told it fills.

        Triton's cache key holds a kernel's line number, so an edit above it would otherwise compile it again.
        """
        return f"{self.name}.{hashlib.sha256(self.text.encode(errors='replace')).hexdigest()[:8]}.jit"

    @property
    def first_line(self) -> int:
        return min((decorator.lineno for decorator in self.node.decorator_list), default=self.line)

    @property
    def name_columns(self) -> tuple[int, int]:
        start = self.text.index(self.name, self.node.col_offset + len("def")) + 1
        return start, start + len(self.name)


def python_files(request: Request) -> list[Source]:
    return [request.candidate, *(file for file in request.local_files if file.name.endswith(".py"))]


def own_files(request: Request, in_use: Collection[Source]) -> list[Source]:
    """The files whose kernels are all meant for this candidate: those beside it, and a package's that are in use."""
    in_package = request.layout is not None and request.layout.candidate.package != ""
    candidate, *helpers = python_files(request)
    return [candidate, *(file for file in helpers if file in in_use or not (in_package or "/" in file.name))]


def defines_kernels(request: Request) -> bool:
    return any(map(_mentions_jit, python_files(request)))


@functools.lru_cache(maxsize=128)
def _mentions_jit(source: Source) -> bool:
    """As a decorator, or in a call such as `kernel = triton.jit(function)`."""
    tree = tree_of(source)
    imports = imported_names(tree)
    return any(is_jit(dotted_path(node, imports)) for node in ast.walk(tree) if isinstance(node, ast.expr))


@functools.lru_cache(maxsize=128)
def tree_of(source: Source) -> ast.Module:
    """Empty for a file that is not Python or has nothing to do with Triton."""
    return ("triton" in source.text and parse_or_none(source.text)) or ast.Module([], [])


def imported_names(tree: ast.AST) -> dict[str, str]:
    """The dotted path that each imported name stands for."""
    paths = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                paths[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            paths |= {alias.asname or alias.name: f"{module}.{alias.name}" for alias in node.names}
    return paths


def dotted_path(node: ast.expr, imports: dict[str, str]) -> str:
    """What a name, an attribute or the call of one refers to, if it starts from an import."""
    match node:
        case ast.Name(id=name):
            return imports.get(name, "")
        case ast.Attribute(value=owner, attr=name) if path := dotted_path(owner, imports):
            return f"{path}.{name}"
        case ast.Call(func=function):
            return dotted_path(function, imports)
    return ""


def is_jit(path: str) -> bool:
    return path.startswith("triton.") and path.endswith(".jit")


@functools.lru_cache(maxsize=128)
def definitions(source: Source) -> tuple[Definition, ...]:
    """Every function, in the file's order, since `triton.jit` can also be called on one later."""
    tree = tree_of(source)
    imports, lines = imported_names(tree), Lines(source.text)
    found = []
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            text = source.text[lines.start(node.lineno) : lines.end(node.end_lineno or node.lineno)] + "\n"
            decorated = any(is_jit(dotted_path(decorator, imports)) for decorator in node.decorator_list)
            found.append(Definition(node.name, source, node.lineno, text, decorated, node))
    return tuple(sorted(found, key=lambda definition: definition.line))


def host_nodes(source: Source) -> Iterator[ast.AST]:
    """All of a file but the bodies of its kernels."""
    kernels = {definition.node for definition in definitions(source) if definition.is_jit}
    waiting: list[ast.AST] = [tree_of(source)]
    while waiting:
        yield (node := waiting.pop())
        if isinstance(node, ast.FunctionDef) and node in kernels:
            waiting += [node.args, *node.decorator_list]
        else:
            waiting += ast.iter_child_nodes(node)


def host_digest(sources: Iterable[Source]) -> str:
    """Stays the same while only comments, layout and the bodies of kernels change, and so do the launches.

    Parsing a whole package would take seconds, so any edit of a file in another folder changes it.
    """
    candidate, *helpers = sources
    beside = [candidate, *(file for file in helpers if "/" not in file.name)]
    parsed = beside if len(beside) <= _MOST_PARSED else [candidate]
    parts = [
        (type(node).__name__, [value for _, value in ast.iter_fields(node) if not isinstance(value, ast.AST | list)])
        for source in parsed
        for node in host_nodes(source)
    ]
    others = [file.digest for file in helpers if file not in parsed]
    return hashlib.sha256(ascii([*parts, *others]).encode()).hexdigest()


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    """The names and attributes that these nodes mention."""
    return {
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute)
    }


def entry_points(sources: Iterable[Source]) -> dict[Definition, bool]:
    """The kernels that are not mere helpers of other kernels, each with whether the host code names it."""
    files = list(sources)
    kernels = [definition for source in files for definition in definitions(source) if definition.is_jit]
    host = [node for source in files for node in host_nodes(source)]
    named = names_in(host)
    launched = names_in(node.value for node in host if isinstance(node, ast.Subscript))
    called = names_in(node for kernel in kernels for statement in kernel.node.body for node in ast.walk(statement))
    return {kernel: kernel.name in named for kernel in kernels if kernel.name in launched or kernel.name not in called}
