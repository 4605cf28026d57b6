"""Adds what the compilers said to a result."""

from collections.abc import Sequence

from msgspec.structs import replace

from workbench.core.request import Request
from workbench.core.result import Diagnostic, KernelResources, Result
from workbench.core.transcript import Transcript
from workbench.diagnostics.diagnose import diagnose, kernel_resources


def report_builds(result: Result, request: Request, transcripts: Sequence[Transcript]) -> Result:
    """A failed build decides the status, whatever the candidate did with the exception."""
    files = request.candidate, request.local_files
    said = tuple(dict.fromkeys(item for transcript in transcripts for item in diagnose(*files, transcript)))
    kernels = tuple(dict.fromkeys(item for transcript in transcripts for item in kernel_resources(*files, transcript)))
    return with_messages(result, request, said, kernels)


def with_messages(
    result: Result, request: Request, said: tuple[Diagnostic, ...], kernels: tuple[KernelResources, ...]
) -> Result:
    """With a compiler's messages and kernels. An error among them makes the result a failed build."""
    result = replace(result, kernels=result.kernels + kernels)
    errors = [item for item in said if item.severity == "error"]
    if not errors:
        return replace(result, diagnostics=result.diagnostics + said)
    first, *others = errors
    place = f"line {first.line}" + ("" if first.file == request.candidate.name else f" of {first.file}")
    more = f" (and {len(others)} more)" if others else ""
    summary = f"The build failed at {place}: {first.message.splitlines()[0].rstrip('.')}{more}."
    earlier = result.diagnostics if result.status == "compile_error" else ()  # another language's
    return replace(
        result,
        status="compile_error",
        summary=summary,
        diagnostics=said + earlier,
        findings=(),
        suggestions=(),
        check=None,
        timings=(),
    )
