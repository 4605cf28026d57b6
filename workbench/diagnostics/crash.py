"""Turns the end of a worker process into a result."""

import re
import signal

from msgspec.structs import replace

from workbench.core.host import HostFault
from workbench.core.protocol import CANDIDATE_FILE, PROBLEM_FILE, PostMortem
from workbench.core.request import Request, Source
from workbench.core.result import Diagnostic, Finding, Result, Status
from workbench.core.tree import Tree
from workbench.diagnostics.hints import Hint, with_hint

_FRAME = re.compile(r'^  File "(.*)", line (\d+) in ', re.MULTILINE)
_CANDIDATE_CODE = (f"/{CANDIDATE_FILE}", "/worker/models/candidate.py")
# The innermost Python frames from which a wait for the GPU starts: the candidate's own, our wrappers, and torch's.
_WAITS_FOR_GPU = re.compile(rf"/{CANDIDATE_FILE}$|/workbench/worker/|/torch/(cuda/|_ops\.py)|/triton/backends/")
_CAUSES: dict[int, str] = {
    signal.SIGSEGV: "a segmentation fault: host code used a bad pointer",
    signal.SIGBUS: "a bus error: host code used a bad pointer",
    signal.SIGFPE: "an arithmetic fault, usually an integer division by zero in host code",
    signal.SIGABRT: "an abort: a failed assert, an uncaught C++ exception or a damaged heap",
    signal.SIGILL: "an illegal instruction, often a C++ function that ends without `return`",
    signal.SIGKILL: "a kill from outside, usually because the machine ran out of memory",
}


def crashed(known: Result, request: Request, stage: str, exit_code: int, output: str) -> Result:
    """`output` is the end of what the process printed, where Python's fault handler leaves the stack."""
    if exit_code >= 0:
        what = f"The process ended with exit code {exit_code}"
    else:
        number = -exit_code
        cause = _CAUSES.get(number)
        what = f"The process died of {cause or f'signal {number}'}"
    return _stopped_result(known, request, "crashed", what, stage, output)


def timed_out(known: Result, request: Request, stage: str, output: str) -> Result:
    what = f"Stopped at the time limit of {request.timeout_s:g} s"
    return _stopped_result(known, request, "timeout", what, stage, output)


def waited_for_kernel(known: Result, output: str) -> bool:
    """Whether the stack of a stopped worker shows the candidate in native code on a GPU, and not, say, compiling."""
    if not known.device.startswith("cuda"):
        return False
    for stack in output.split("(most recent call first)")[1:]:
        paths = [path for path, _ in _FRAME.findall(stack)]
        if any(path.endswith(_CANDIDATE_CODE) for path in paths) and _WAITS_FOR_GPU.search(paths[0]):
            return True
    return False


def host_failed(known: Result, fault: HostFault) -> Result:
    findings = (*known.findings, Finding(fault.code, fault.message, "note"))
    return replace(known, status="not_checked", summary=fault.message, findings=findings)


def with_post_mortem(result: Result, request: Request, found: PostMortem | None) -> Result:
    """Puts the lines of compiled code before the Python line that called it."""
    if found is None:
        return result
    sources = {source.name: source for source in (request.candidate, *request.local_files)}
    marks = [on_line(sources[file], line, message) for file, line, message in found.marks if file in sources]
    # After Cancel nothing is known to be wrong.
    errors = 0 if result.status == "cancelled" else 1
    marks[errors:] = [replace(mark, severity="note") for mark in marks[errors:]]
    return replace(result, summary=f"{found.message} {result.summary}", diagnostics=(*marks, *result.diagnostics))


def on_line(source: Source, line: int, message: str, hint: Hint | None = None) -> Diagnostic:
    """An error that covers a whole line of `source`."""
    lines = source.text.split("\n")
    text = lines[line - 1] if 0 < line <= len(lines) else ""
    column = len(text) - len(text.lstrip()) + 1
    return with_hint(Diagnostic("error", source.name, line, column, message, end_column=len(text.rstrip()) + 1), hint)


def _stopped_result(known: Result, request: Request, status: Status, what: str, stage: str, output: str) -> Result:
    """Puts the stop on the innermost line of the user's files in the stack. A crash in the problem is no verdict."""
    where = f"stage: {stage}"
    diagnostics = known.diagnostics
    tree = Tree(request)
    frames = [(key, int(line)) for path, line in _FRAME.findall(output) if (key := tree.find(path))]
    if frames:
        source, line = tree.sources[frames[0][0]], frames[0][1]
        diagnostics = (on_line(source, line, f"{what}."), *diagnostics)
        where = f"{source.name}, line {line}; {where}"
        # A helper that both sides use fails for the one that called it.
        caller = next((key for key, _ in frames if key.endswith((CANDIDATE_FILE, PROBLEM_FILE))), frames[0][0])
        if caller in tree.only_the_problems and status == "crashed":
            status, what = "not_checked", f"The reference failed. {what}"
    return replace(known, status=status, summary=f"{what} ({where}).", diagnostics=diagnostics)
