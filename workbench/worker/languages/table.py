"""Which languages a candidate uses besides CUDA. Each is imported only then, as its compiler is slow to load."""

import importlib.metadata
import importlib.util
import os
import re
from typing import TYPE_CHECKING

from workbench.core.request import Request
from workbench.core.result import Result
from workbench.source import triton_text
from workbench.worker.languages.build_report import with_messages

if TYPE_CHECKING:
    from workbench.worker.languages.base import Language, Setting

OLDEST_TRITON = (3, 6)


def uses_triton(request: Request) -> bool:
    return triton_text.defines_kernels(request) and importlib.util.find_spec("triton") is not None


def why_triton_is_too_old() -> str | None:
    try:
        version = importlib.metadata.version("triton")
    except importlib.metadata.PackageNotFoundError:
        return None  # a nightly or a build from source, under another name
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= OLDEST_TRITON:
        return None
    needed = ".".join(map(str, OLDEST_TRITON))
    return (
        f"With Triton {version}, kernels can only be run on a GPU. Compile, Show Assembly and runs on a CPU need "
        f"Triton {needed}, which comes with torch 2.10."
    )


def other_languages(setting: "Setting") -> list["Language"]:
    if not uses_triton(setting.request):
        return []
    if reason := why_triton_is_too_old():
        from workbench.worker.languages.old_triton import OldTriton

        return [OldTriton(setting, reason)]
    os.environ.pop("TRITON_INTERPRET", None)  # Triton reads it once, for its own library, as it is imported
    from workbench.worker.languages.triton.language import Triton

    return [Triton(setting)]


def lint_others(result: Result, request: Request, arch: str) -> Result:
    """`result`, with what these languages can compile from the text alone. It needs no torch."""
    if not uses_triton(request) or why_triton_is_too_old():
        return result
    os.environ.pop("TRITON_INTERPRET", None)
    from workbench.worker.languages.triton.lint import lint

    said, kernels = lint(request, arch)
    if kernels and result.status == "not_checked":
        built = ", ".join(dict.fromkeys(kernel.name.partition("<")[0] for kernel in kernels))
        result = Result("ok", f"Compiled {built}, with the launches of the last run.")
    return with_messages(result, request, said, kernels)
