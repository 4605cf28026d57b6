"""Which languages a candidate uses besides CUDA. Each is imported only then, as its compiler is slow to load."""

import importlib.util
import os
from typing import TYPE_CHECKING

from workbench.core.request import Request
from workbench.core.result import Result
from workbench.source import triton_text
from workbench.worker.languages.build_report import with_messages

if TYPE_CHECKING:
    from workbench.worker.languages.base import Language, Setting


def uses_triton(request: Request) -> bool:
    return triton_text.defines_kernels(request) and importlib.util.find_spec("triton") is not None


def other_languages(setting: "Setting") -> list["Language"]:
    if not uses_triton(setting.request):
        return []
    os.environ.pop("TRITON_INTERPRET", None)  # Triton reads it once, for its own library, as it is imported
    from workbench.worker.languages.triton.language import Triton

    return [Triton(setting)]


def lint_others(result: Result, request: Request, arch: str) -> Result:
    """`result`, with what these languages can compile from the text alone. It needs no torch."""
    if not uses_triton(request):
        return result
    os.environ.pop("TRITON_INTERPRET", None)
    from workbench.worker.languages.triton.lint import lint

    said, kernels = lint(request, arch)
    if kernels and result.status == "not_checked":
        built = ", ".join(dict.fromkeys(kernel.name.partition("<")[0] for kernel in kernels))
        result = Result("ok", f"Compiled {built}, with the launches of the last run.")
    return with_messages(result, request, said, kernels)
