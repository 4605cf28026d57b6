"""Compiles a CUDA or C++ file that no candidate builds. Nothing is linked or loaded, so none of it runs."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from workbench.compiler import lint
from workbench.compiler.base import architectures
from workbench.compiler.base.errors import ToolMissing
from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.source.cxx import lexer
from workbench.worker.languages.build_report import report_builds
from workbench.worker.runtime import gpus
from workbench.worker.runtime.workspace import workspace

_TORCH_INCLUDE = re.compile(r'#\s*include\s*["<](?:torch|ATen)/')


def compile_alone(request: Request, scratch: Path) -> Result:
    source = Source(Path(request.candidate.name).name, request.candidate.text)
    # The file becomes a local file of an empty candidate, whose name takes the messages that have no place.
    wrapped = replace(request, candidate=Source(source.name, ""), local_files=(source, *request.local_files))
    function, arguments = _build_call(source, request.local_files)
    arch = architectures.target(request, gpus.arch_of(request.device))
    try:
        with workspace(wrapped, scratch) as space:
            if request.kind.text_only:
                transcript = lint.lint(function, (), arguments, None, space.root, arch)
            else:
                transcript = lint.compile_only(function, arguments, space.root, arch)
    except (ToolMissing, ValueError) as error:
        return Result("not_checked", str(error))
    if transcript is None:
        return Result("not_checked", f"Only Compile can judge {source.name}.")
    compiled = Result("ok", f"Compiled {source.name} on its own. Nothing was linked or run.")
    result = report_builds(compiled, wrapped, [transcript])
    names = {source.name: request.candidate.name}
    return replace(
        result,
        diagnostics=tuple(replace(one, file=names.get(one.file, one.file)) for one in result.diagnostics),
        kernels=tuple(replace(one, file=names.get(one.file, one.file)) for one in result.kernels),
    )


def _build_call(source: Source, headers: Sequence[Source]) -> tuple[str, dict[str, Any]]:
    """How a candidate would build the file. One that uses torch and includes none of it is meant for load_inline."""
    shared = {"name": "extension", "extra_include_paths": ["."]}
    uses_torch = re.search(r"\b(?:torch|at)::", lexer.code_only(source.text))
    includes_torch = any(_TORCH_INCLUDE.search(file.text) for file in (source, *headers))
    if includes_torch or not uses_torch:
        return "load", {**shared, "sources": [source.name]}
    if source.name.endswith(".cu"):
        return "load_inline", {**shared, "cpp_sources": "", "cuda_sources": source.text}
    return "load_inline", {**shared, "cpp_sources": source.text}
