"""Names what a problem's answers depend on, and reads from its text whether they could depend on anything else."""

import ast
import functools
import hashlib
import sys
from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

import msgspec
from msgspec.structs import asdict, replace

from workbench.core.layout import Place
from workbench.core.published import BASELINE_FILE, ShapesProblem
from workbench.core.request import Request, Source
from workbench.source.published_text import published_in

# The fields of a request on which no truth or bound depends.
_EXEMPT_FIELDS = frozenset(
    {"action", "candidate", "timeout_s", "arch", "stock_build"}
    | {"element", "compile_modes", "cuda_graph", "time_if_wrong", "vary"}  # of what follows the check
    | {"workloads"}  # their values are part of each trial's own key
)

# Packages that compute, and reach outside only through the names below.
_COMPUTING = frozenset(
    {"torch", "numpy", "scipy", "einops", "math", "cmath", "random", "statistics", "fractions", "numbers", "operator"}
    | {"__future__", "abc", "collections", "contextlib", "copy", "dataclasses", "enum", "functools", "itertools"}
    | {"typing", "typing_extensions", "warnings"}
)
_BUILTINS = frozenset({"open", "eval", "exec", "compile", "globals", "__import__", "__builtins__", "__file__"})
_ATTRIBUTES = frozenset(
    # Files, and code that is not in the text.
    {"load", "load_library", "loadtxt", "genfromtxt", "fromfile", "from_file", "fromregex", "memmap", "open_memmap"}
    | {"io", "hub", "cpp_extension", "ctypeslib", "distributed", "package", "os", "sys", "time", "__globals__"}
    # The state of the machine.
    | {"mem_get_info", "memory_allocated", "memory_reserved", "Event", "SystemRandom", "datetime64"}
    # Values that outlast a run, so that it matters which runs came before.
    | {"cache", "lru_cache", "cached_property"}
)
# Without a seed, these take one from the system.
_SEEDED = frozenset({"seed", "default_rng", "RandomState", "Random", "SeedSequence"})
_MUTATORS = frozenset({"setdefault", "append", "update", "pop"})


def job_key(request: Request) -> bytes:
    """All of a request but the candidate and what is done with it, so that a new field counts until it is exempted."""
    layout = request.layout and replace(request.layout, candidate=Place())
    fields = asdict(replace(request, local_files=_shared_files(request), layout=layout))
    counted = {name: value for name, value in fields.items() if name not in _EXEMPT_FIELDS}
    return hashlib.sha256(msgspec.msgpack.encode(counted, order="deterministic")).digest()


def outside_dependence(request: Request) -> str | None:
    """The first name through which the problem may depend on something that its key does not hold."""
    assert request.problem
    modules = [file for file in (*request.problem_files, *_shared_files(request)) if file.name.endswith(".py")]
    if isinstance(published_in(request.problem.text), ShapesProblem):
        # Its baseline is only timed. A reference that does import it then imports an unknown package.
        modules = [file for file in modules if file.name != BASELINE_FILE]
    own = _importable_names(modules) | set(request.layout.problem.package.split(".") if request.layout else ())
    # A module of the candidate's could be imported in place of a package.
    known = (_COMPUTING - _importable_names(request.local_files)) | (own - sys.stdlib_module_names)
    for source in (request.problem, *modules):
        packages, name = _read(source.text)
        if name := name or min(packages - known, default=None):
            return name
    return None


def _shared_files(request: Request) -> tuple[Source, ...]:
    """Of a file that both sides use, the worker runs the candidate's copy."""
    names = {request.name_of_problem_file(file.name) for file in request.problem_files}
    return tuple(file for file in request.local_files if file.name in names)


def _importable_names(files: Iterable[Source]) -> set[str]:
    paths = [PurePosixPath(file.name).with_suffix("") for file in files if file.name.endswith(".py")]
    return {part for path in paths for part in path.parts}


@functools.lru_cache(maxsize=64)
def _read(text: str) -> tuple[frozenset[str], str | None]:
    """The packages that a module imports, and the first name in it that reaches outside."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return frozenset(), "a file that does not parse"
    tree.body = [statement for statement in tree.body if not _is_main_block(statement)]
    nodes = list(ast.walk(tree))
    packages = frozenset(name.partition(".")[0] for node in nodes for name in _imported(node))
    return packages, next((name for node in nodes for name in _outside_names(node)), None) or _changed_global(tree)


def _is_main_block(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) == "__name__ == '__main__'"


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    # What a relative import finds is among the problem's files, which are all read.
    return [node.module] if isinstance(node, ast.ImportFrom) and node.module and not node.level else []


def _outside_names(node: ast.AST) -> Iterator[str]:
    match node:
        case ast.Name(id=name, ctx=ast.Load()) if name in _BUILTINS:
            yield name
        case ast.Attribute(attr=name) if name in _ATTRIBUTES:
            yield name
        case ast.Call(func=ast.Name(id="input" | "id" as name)):  # both are common names for a variable
            yield name
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=[], keywords=[]) if name in _SEEDED:
            yield name
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            paths = [*_imported(node), *(alias.name for alias in aliases)]
            yield from (part for path in paths for part in path.split(".") if part in _ATTRIBUTES)
        case ast.Global(names=names):
            yield from names


def _changed_global(tree: ast.Module) -> str | None:
    """A container of the module that one of its functions writes to, such as a table that is filled on first use."""
    assignments = [node for node in tree.body if isinstance(node, ast.Assign | ast.AnnAssign)]
    containers = {name for node in assignments for name in _assigned(node)}
    for function in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef | ast.Lambda)):
        shared = containers - _assigned(function)
        for node in ast.walk(function):
            match node:
                case ast.Subscript(value=ast.Name(id=name), ctx=ast.Store()) if name in shared:
                    return name
                case ast.Attribute(value=ast.Name(id=name), attr=method) if name in shared and method in _MUTATORS:
                    return name
    return None


def _assigned(tree: ast.AST) -> set[str]:
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    return names | {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
