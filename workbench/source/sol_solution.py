"""A SOL-ExecBench solution*.json as one Python file that can be edited and run, and back again.

A solution of one Python source is that source. Any other is a table of its sources, with the few lines that load them.
Either way the text ends with `SOLUTION`, which holds all else that the JSON says.
"""

import ast
import json
import pprint
import re
from collections.abc import Callable
from pathlib import PurePosixPath
from string import Template
from typing import Any

import msgspec

from workbench.core.record import Record
from workbench.source import constants
from workbench.source.python_text import parse_or_none

_FOOTER = (
    "\n\n# SOL-ExecBench's description of this solution. Saved as solution.json, the file can be submitted there.\n"
)
_COMPILED = (".cu", ".cpp", ".cc", ".cxx", ".c")
_TABLE_HEADING = '"""The sources of a SOL-ExecBench solution. Only SOURCES and SOLUTION are saved in its JSON."""\n'
_WRITE = """\
FOLDER = Path(__file__).parent
for name, text in SOURCES.items():
    (FOLDER / name).parent.mkdir(parents=True, exist_ok=True)
    (FOLDER / name).write_text(text, encoding="utf-8")
"""
_BUILD = Template("""\
spec = SOLUTION["spec"]
options = spec.get("compile_options") or {"cuda_cflags": []}
module = load(
    name="benchmark_kernel",
    sources=[str(FOLDER / name) for name in SOURCES if "/" not in name and name.endswith($suffixes)],
    extra_cflags=options.get("cflags", []),
    extra_cuda_cflags=options.get("cuda_cflags", ["-O3", "--use_fast_math"]),
    extra_ldflags=options.get("ld_flags", ["-lcuda"]),
    extra_include_paths=[str(FOLDER)$headers],
    with_cuda=True,
)
""")
_CUTLASS = 'cutlass = os.environ.get("CUTLASS_DIR", "/usr/local/cutlass")\n'
_CUTLASS_HEADERS = ', f"{cutlass}/include", f"{cutlass}/tools/util/include"'
_IMPORT = """\
entry_file = SOLUTION["spec"]["entry_point"].partition("::")[0]
module = importlib.import_module(entry_file.removesuffix(".py").replace("/", "."))
"""


class SolutionError(ValueError):
    """Why a solution cannot be opened or saved, as the end of a sentence."""


class Spec(Record):
    entry_point: str
    destination_passing_style: bool = True
    languages: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()

    @property
    def file(self) -> str:
        return self.entry_point.partition("::")[0]

    @property
    def function(self) -> str:
        return self.entry_point.partition("::")[2]


class _File(Record):
    path: str
    content: str | None = None


class _Solution(Record):
    spec: Spec
    sources: tuple[_File, ...]


def is_solution(text: str) -> bool:
    """Whether a text is meant as a solution's JSON, even a broken one."""
    return bool(re.match(r'\s*\{\s*"', text)) and '"entry_point"' in text and '"sources"' in text


def is_code_of_solution(text: str) -> bool:
    return _FOOTER in text


def spec_in(code: str) -> Spec | None:
    """How a solution's code is called. None for a file that describes no solution."""
    _, found, after = code.rpartition(_FOOTER)
    try:
        return msgspec.convert(constants.literal(after, "SOLUTION")["spec"], Spec) if found else None
    except (TypeError, KeyError, msgspec.ValidationError):
        return None


def source_nodes(code: str, tree: ast.Module) -> dict[str, ast.Constant]:
    """The string that holds each file of a table of sources, by the file's name. Empty for any other code."""
    found = {}
    for node in tree.body if code.startswith(_TABLE_HEADING) else ():
        match node:
            case ast.Assign(targets=[ast.Name(id="SOURCES")], value=ast.Dict(keys=keys, values=values)):
                for pair in zip(keys, values, strict=True):
                    match pair:
                        case (ast.Constant(value=str(name)), ast.Constant(value=str()) as text) if _is_inside(name):
                            found[name] = text
    return found


def to_code(text: str, beside: Callable[[str], str | None]) -> tuple[str, bool]:
    """Returns the code, and whether the JSON holds all of it. `beside` reads a source that has no content there."""
    try:
        whole = json.loads(text)
        msgspec.json.encode(whole)  # Python's reader takes half a character, which no request could hold
        solution = msgspec.convert(whole, _Solution)
    except json.JSONDecodeError as error:
        raise SolutionError(f"its JSON is broken at line {error.lineno}, column {error.colno}") from None
    except (ValueError, RecursionError) as error:
        raise SolutionError(f"it is malformed: {error}") from None
    sources: dict[str, str] = {}
    for file in solution.sources:
        if not _is_inside(file.path):
            raise SolutionError(f"the source {file.path!r} is not a file inside the solution's folder")
        if file.path in sources:
            raise SolutionError(f"it lists {file.path} twice")
        if not (content := file.content or beside(file.path)):
            raise SolutionError(f"{file.path} has no content, and is not beside it")
        sources[file.path] = content.replace("\r\n", "\n").replace("\r", "\n")
    description = {key: value for key, value in whole.items() if key != "sources"}
    return code_for(description, sources), all(file.content for file in solution.sources)


def code_for(description: dict[str, Any], sources: dict[str, str]) -> str:
    spec = msgspec.convert(description["spec"], Spec)
    if not spec.function.isidentifier():
        raise SolutionError(f"its entry_point is {spec.entry_point!r}, and not of the form kernel.py::run")
    if spec.file not in sources:
        raise SolutionError(f"its entry_point is in {spec.file}, which is not among its sources")
    footer = f"{_FOOTER}SOLUTION = {pprint.pformat(description, width=100, sort_dicts=False)}\n"
    if spec.file.endswith(".py") and len(sources) == 1:
        return sources[spec.file].rstrip("\n") + "\n" + footer
    if spec.file.endswith(".py"):
        imports, load = "import importlib\nfrom pathlib import Path\n", _IMPORT
    else:
        imports = "from pathlib import Path\n\nfrom torch.utils.cpp_extension import load\n"
        load = _BUILD.substitute(suffixes=_COMPILED, headers="")
        if "cutlass" in (*spec.languages, *spec.dependencies):
            imports = f"import os\n{imports}"
            load = _CUTLASS + _BUILD.substitute(suffixes=_COMPILED, headers=_CUTLASS_HEADERS)
    table = "".join(f"    {json.dumps(name)}: {_literal(content)},\n" for name, content in sources.items())
    entry = f"{spec.function} = module.{spec.function}\n"
    return f"{_TABLE_HEADING}\n{imports}\nSOURCES = {{\n{table}}}\n{footer}\n{_WRITE}{load}{entry}"


def to_json(code: str) -> str:
    """Refuses code that the JSON could not hold, so that nothing is lost and nothing else is submitted than was run."""
    before, found, after = code.rpartition(_FOOTER)
    if not found:
        raise SolutionError("it lacks the comment and the SOLUTION that New Candidate ends a solution with")
    description = constants.literal(after, "SOLUTION")
    if (spec := spec_in(code)) is None:
        raise SolutionError("its SOLUTION is not a plain dict with a spec and an entry_point")
    sources = constants.literal(before, "SOURCES") if before.startswith(_TABLE_HEADING) else {spec.file: before}
    if not isinstance(sources, dict) or not all(isinstance(part, str) for pair in sources.items() for part in pair):
        raise SolutionError("its SOURCES is not a plain dict of texts")
    if strays := [name for name in sources if not _is_inside(name)]:
        raise SolutionError(f"the source {strays[0]!r} is not a file inside the solution's folder")
    again = code_for(description, sources).rpartition(_FOOTER)
    if not _same_code(again[2], after) or not (again[0].rstrip() == before.rstrip() or _same_code(again[0], before)):
        raise SolutionError("it has code that belongs to none of its sources, which the JSON has no place for")
    listed = [{"path": name, "content": content} for name, content in sources.items()]
    try:
        return json.dumps({**description, "sources": listed}, indent=2, allow_nan=False) + "\n"
    except (TypeError, ValueError) as error:
        raise SolutionError(f"its SOLUTION is not JSON ({error})") from None


def _is_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return bool(path.name) and not path.is_absolute() and ".." not in path.parts and "\0" not in name


def _same_code(first: str, second: str) -> bool:
    trees = [tree for tree in map(parse_or_none, (first, second)) if tree]
    return len(trees) == 2 and ast.dump(trees[0]) == ast.dump(trees[1])


def _literal(content: str) -> str:
    """A raw string where one can hold the text, so that it reads and is edited as the source that it is."""
    for quotes in ('"""', "'''"):
        raw = f"r{quotes}{content}{quotes}"
        if quotes not in content and constants.literal(f"text = {raw}", "text") == content:
            return raw
    escaped = content.replace("\\", "\\\\").replace('"', '\\"').replace("\0", "\\0")
    return f'"""{escaped}"""'
