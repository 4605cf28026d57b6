"""What a call of load_inline or load asks for, with its generated files laid out as torch lays them out."""

import ast
import dataclasses
import functools
import inspect
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from workbench.compiler.base import toolchain
from workbench.core.transcript import Segment, Transcript, Unit

ROOT_MARK = "\x01"  # stands for the job's folder in flags, so that they neither split at its spaces nor depend on it
NEUTRAL_NAME = "extension"

_FLAGS = "extra_cflags extra_cuda_cflags extra_sycl_cflags extra_ldflags extra_include_paths build_directory"
_SHARED = {**dict.fromkeys(_FLAGS.split()), "verbose": False, "with_cuda": None, "with_sycl": None}
_REQUIRED = inspect.Parameter.empty
# The parameters that the fast build knows, in torch's order. They are repeated here because lint may not import torch.
_PARAMETERS: dict[str, dict[str, Any]] = {
    "load_inline": {
        **{"name": _REQUIRED, "cpp_sources": _REQUIRED, "cuda_sources": None, "sycl_sources": None, "functions": None},
        **_SHARED,
        **{"is_python_module": True, "with_pytorch_error_handling": True, "keep_intermediates": True},
        **{"use_pch": False, "no_implicit_headers": False},
    },
    "load": {
        **{"name": _REQUIRED, "sources": _REQUIRED},
        **_SHARED,
        **{"is_python_module": True, "is_standalone": False, "keep_intermediates": True},
    },
}


@functools.cache
def _newer_parameters(function: str) -> dict[str, Any]:
    """Those that the installed torch has added, such as gil_not_used, with their defaults."""
    source = (toolchain.torch_dir() / "utils" / "cpp_extension.py").read_text()
    found = re.search(rf"^def {function}\(.*?:$", source, re.MULTILINE | re.DOTALL)
    definition = ast.parse(f"{found[0]} pass").body[0] if found else None
    if not isinstance(definition, ast.FunctionDef):
        return {}
    own = definition.args
    defaults = zip(own.args[len(own.args) - len(own.defaults) :], own.defaults, strict=True)
    return {
        parameter.arg: default.value if isinstance(default, ast.Constant) else None
        for parameter, default in (*defaults, *zip(own.kwonlyargs, own.kw_defaults, strict=True))
        if parameter.arg not in _PARAMETERS[function]
    }


@functools.cache
def signature(function: str) -> inspect.Signature:
    """That of load_inline or load in the installed torch."""
    parameters = (_PARAMETERS[function] | _newer_parameters(function)).items()
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return inspect.Signature([inspect.Parameter(name, kind, default=default) for name, default in parameters])


@dataclasses.dataclass(frozen=True)
class File:
    """A source or header. Its text has one character for each byte, so offsets are the compilers' columns."""

    name: str  # what messages call it: relative to the job's folder where it lies inside
    text: str
    path: Path | None = None  # None for a generated file

    @property
    def is_cuda(self) -> bool:
        return self.name.endswith((".cu", ".cuh"))

    @property
    def content(self) -> bytes:
        return self.text.encode("latin-1")

    @classmethod
    def read(cls, path: Path, root: Path) -> "File":
        name = path.relative_to(root) if path.is_relative_to(root) else path
        return cls(str(name), path.read_bytes().decode("latin-1"), path)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """One call of load_inline or load, checked and with its sources read. Equal recipes build the same library."""

    function: str
    name: str
    root: Path
    sources: tuple[File, ...]
    units: tuple[Unit, ...]  # the files that load_inline generates; none for load
    functions: tuple[str, ...]
    cflags: tuple[str, ...]
    cuda_cflags: tuple[str, ...]
    ldflags: tuple[str, ...]
    include_dirs: tuple[Path, ...]
    build_directory: Path | None
    cuda: bool
    is_python_module: bool
    arguments: Mapping[str, Any] = dataclasses.field(compare=False)
    newer_arguments: tuple[str, ...] = ()  # "name=value" for those that only torch itself knows the meaning of

    @property
    def needs_torch_builder(self) -> bool:
        """Whether it asks for SYCL or for an executable, which only torch's own function makes."""
        return any(self.arguments.get(name) for name in ("sycl_sources", "with_sycl", "is_standalone"))

    def transcript(self, call_line: int | None, log: str, failed: bool) -> Transcript:
        return Transcript(self.name, call_line, self.units, self.functions, log, failed)

    def rooted(self, flags: Sequence[str]) -> list[str]:
        """The flags with the job's folder in place of `ROOT_MARK`."""
        return [flag.replace(ROOT_MARK, str(self.root)) for flag in flags]

    def module_name(self, headers: Sequence[File]) -> str:
        """The name to compile with. Extensions share one, and so share builds, unless their code uses the name."""
        text = "\n".join([*(file.text for file in (*self.sources, *headers)), *self.cflags, *self.cuda_cflags])
        text = re.sub(r"PYBIND11_MODULE\s*\(\s*TORCH_EXTENSION_NAME\b", "", text)
        uses_name = re.search(r"TORCH_EXTENSION_NAME|PYBIND11_MODULE|PyInit_", text)
        # A library that is left in `build_directory` is imported from there by its name.
        return (
            self.name
            if uses_name or self.build_directory or not re.fullmatch(r"\w+", self.name, re.ASCII)
            else NEUTRAL_NAME
        )


def _split_flags(flags: Sequence[str] | None, root: Path) -> tuple[str, ...]:
    """torch joins flags into a shell command, so one may hold several, or none."""
    line = " ".join(flag.strip() for flag in flags or ()).replace(str(root), ROOT_MARK)
    try:
        return tuple(shlex.split(line))
    except ValueError as error:
        raise ValueError(f"The compiler flags {flags!r} cannot be read: {error}") from None


def _unit(name: str, before: list[str], argument: str, strings: Any, after: list[str]) -> Unit:
    texts = [strings] if isinstance(strings, str) else strings
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        raise TypeError(f"{argument} must be a string or a list of strings, not {type(strings).__name__}")
    segments, line = [], len(before) + 1
    for position, text in enumerate(texts):
        segments.append(Segment(line, text, argument, position))
        line += text.count("\n") + 1
    return Unit(name, "\n".join([*before, *texts, *after]), tuple(segments))


def _docstrings(functions: Any) -> dict[str, str]:
    if isinstance(functions, str):
        return {functions: functions}
    if isinstance(functions, list):
        return {function: function for function in functions}
    if not isinstance(functions, dict):
        raise ValueError(f"Expected 'functions' to be a list or dict, but was {type(functions)}")
    return functions


def _inline_units(given: Mapping[str, Any]) -> tuple[Unit, ...]:
    implicit = not given["no_implicit_headers"]
    binding = []
    if given["functions"] is not None:
        wrap = "torch::wrap_pybind_function({})" if given["with_pytorch_error_handling"] else "{}"
        lines = [
            f'm.def("{name}", {wrap.format(name)}, "{doc}");' for name, doc in _docstrings(given["functions"]).items()
        ]
        binding = ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *lines, "}"]
    before = ["#include <torch/extension.h>"] * implicit
    units = [_unit("main.cpp", before, "cpp_sources", given["cpp_sources"], binding)]
    if given["cuda_sources"]:
        before = ["#include <torch/types.h>", "#include <cuda.h>", "#include <cuda_runtime.h>"] * implicit
        units.append(_unit("cuda.cu", before, "cuda_sources", given["cuda_sources"], []))
    return tuple(units)


def read_call(function: str, args: Sequence[Any], kwargs: Mapping[str, Any], root: Path) -> Recipe:
    """Raises what torch would for wrong arguments: TypeError, ValueError, or OSError for a missing file."""
    try:
        bound = signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{function}() {error}") from None
    bound.apply_defaults()
    given = bound.arguments
    root = root.resolve()
    # The candidate may have changed directory; a call found in the text has paths relative to the job's folder.
    base = Path.cwd() if Path.cwd().is_relative_to(root) else root

    def absolute(path: str | os.PathLike[str]) -> Path:
        return (base / os.fspath(path).strip()).resolve()

    units: tuple[Unit, ...] = ()
    if function == "load_inline":
        units = _inline_units(given)
        sources = tuple(File(unit.name, unit.text.encode().decode("latin-1")) for unit in units)
    else:
        paths = [given["sources"]] if isinstance(given["sources"], str) else given["sources"]
        sources = tuple(File.read(absolute(path), root) for path in paths)
        if not sources:
            raise ValueError("load() needs at least one file in sources")
    has_cuda_source = any(source.is_cuda for source in sources)
    return Recipe(
        function=function,
        name=str(given["name"]),
        root=root,
        sources=sources,
        units=units,
        functions=tuple(map(str, _docstrings(given.get("functions") or []))),
        cflags=_split_flags(given["extra_cflags"], root),
        cuda_cflags=_split_flags(given["extra_cuda_cflags"], root),
        ldflags=_split_flags(given["extra_ldflags"], root),
        include_dirs=tuple(absolute(path) for path in given["extra_include_paths"] or ()),
        build_directory=absolute(given["build_directory"]) if given["build_directory"] else None,
        cuda=has_cuda_source if given["with_cuda"] is None else bool(given["with_cuda"]),
        is_python_module=bool(given["is_python_module"]),
        arguments=given,
        newer_arguments=tuple(
            f"{name}={given[name]!r}" for name, default in _newer_parameters(function).items() if given[name] != default
        ),
    )
