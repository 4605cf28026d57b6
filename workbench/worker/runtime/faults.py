"""The ways in which a job ends early through no fault of ours."""

import os
import traceback
from pathlib import Path

from msgspec.structs import replace

from workbench.core.request import Source
from workbench.core.result import Diagnostic, Finding, Status, Suggestion
from workbench.diagnostics.crash import on_line
from workbench.diagnostics.hints import with_hint
from workbench.diagnostics.python_errors import binding_mismatch, runtime_hint, syntax_error
from workbench.source.python_text import Lines
from workbench.worker.runtime import workspace

MESSAGE_LIMIT = 600


class Fault(Exception):
    """Ends the job with this status."""

    def __init__(
        self,
        status: Status,
        summary: str,
        diagnostics: tuple[Diagnostic, ...] = (),
        findings: tuple[Finding, ...] = (),
        suggestions: tuple[Suggestion, ...] = (),
    ) -> None:
        super().__init__(summary)
        self.status = status
        self.summary = summary
        self.diagnostics = diagnostics
        self.findings = findings
        self.suggestions = suggestions


class ReferenceFailed(Fault):
    """The problem's own code raised."""

    def __init__(self, cause: str, diagnostics: tuple[Diagnostic, ...]) -> None:
        summary = f"The reference failed, so there is nothing to compare with. {cause}"
        super().__init__("not_checked", summary, diagnostics)
        self.cause = cause


class Refusal(Fault):
    """The candidate raised an ordinary error, which Check Shapes takes for "unsupported"."""


class GradientRefused(RuntimeError):
    """A backward returned too many or too few gradients, or one of another shape or device than its input's."""


class CannotTime(Fault):
    """The candidate's kernels were built, but only an interpreter could run them here."""


class OutOfMemory(Exception):
    """Its text names who ran out: "the reference" or "the candidate"."""


class NeedsGpu(Exception):
    """The candidate reached for CUDA in a job that runs on the CPU."""


class LaunchError(RuntimeError):
    """CUDA reported an error that the candidate did not ask for."""


def is_out_of_memory(error: BaseException) -> bool:
    named = isinstance(error, MemoryError | OutOfMemory) or type(error).__name__ == "OutOfMemoryError"
    return named or any(words in str(error) for words in ("can't allocate memory", "CUDA error: out of memory"))


def describe(error: BaseException) -> str:
    """The error in a line. The whole of it goes to the log."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    # Triton puts the source first and the cause last.
    line = lines[-1 if hasattr(error, "src") else 0] if lines else ""
    line = binding_mismatch(str(error)) or line
    text = f"{type(error).__name__}: {line}" if line else type(error).__name__
    return text[:MESSAGE_LIMIT].encode(errors="replace").decode()


def locate(error: BaseException, source: Source, path: Path) -> tuple[Diagnostic, ...]:
    """The error on the innermost line of `source` or of its helpers that it passed through.

    For one in a helper, a note marks the line of `source` that led there.
    """
    sources = _with_helpers(source, path)
    stack = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.lineno]
    frames = [(frame, file) for frame in stack if (file := sources.get(os.path.normpath(frame.filename)))]
    unreadable = sources.get(os.path.normpath(error.filename or "")) if isinstance(error, SyntaxError) else None
    mark = (unreadable and syntax_error(unreadable)) or (_on_frame(error, *frames[-1]) if frames else None)
    if mark is None:
        return ()
    own_lines = [frame.lineno or 1 for frame, file in frames if file is source]
    if mark.file == source.name or not own_lines:
        return (mark,)
    note = on_line(source, own_lines[-1], f"This leads to the error at line {mark.line} of {mark.file}.")
    return mark, replace(note, severity="note")


def _with_helpers(source: Source, path: Path) -> dict[str, Source]:
    space = workspace.current()
    return (space.sources_of(path) if space else {}) | {str(path): source}


def _on_frame(error: BaseException, frame: traceback.FrameSummary, source: Source) -> Diagnostic:
    line = frame.lineno or 1
    message, hint = describe(error), runtime_hint(type(error).__name__, str(error))
    if kernel_line := _triton_line(error, source):
        return on_line(source, kernel_line, message, hint)
    if frame.colno is None or frame.end_colno is None or frame.end_lineno != line:
        return on_line(source, line, message, hint)
    encoded = Lines(source.text).line(line).encode()
    start, end = (len(encoded[:offset].decode(errors="ignore")) + 1 for offset in (frame.colno, frame.end_colno))
    return with_hint(Diagnostic("error", source.name, line, start, message, end_column=end), hint)


def _triton_line(error: BaseException, source: Source) -> int | None:
    """Triton compiles from a copy of the kernel's text, and counts lines from its `def`."""
    text, line = getattr(error, "src", None), getattr(getattr(error, "node", None), "lineno", None)
    if not isinstance(text, str) or not isinstance(line, int):
        return None
    start = source.text.find(text.partition("\n")[0])
    return source.text.count("\n", 0, start) + line if start >= 0 else None


def print_traceback(error: BaseException, source: Source, path: Path) -> None:
    """From the user's first frame on, under the user's own name for each file."""
    sources, entry = _with_helpers(source, path), error.__traceback__
    while entry and entry.tb_frame.f_code.co_filename not in sources:
        entry = entry.tb_next
    text = "".join(traceback.format_exception(type(error), error, entry))
    for name in sorted(sources, key=len, reverse=True):
        text = text.replace(name, sources[name].name)
    print(text, end="")
