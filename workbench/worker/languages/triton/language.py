"""Triton, whose kernels are compiled when they are first launched."""

import re
import traceback
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress

from msgspec.structs import replace

from workbench.core.request import Source
from workbench.core.result import Diagnostic, Finding, KernelResources, Result
from workbench.diagnostics.undefined_names import undefined_names
from workbench.source import triton_reach, triton_text
from workbench.source.triton_text import Definition
from workbench.worker.languages.base import Compiled, Disassembly, Language, Rehearsal, Setting
from workbench.worker.languages.build_report import with_messages
from workbench.worker.languages.triton import builds, errors
from workbench.worker.languages.triton.session import Session
from workbench.worker.runtime import faults, pretend_cuda
from workbench.worker.runtime.faults import Fault, Refusal

_INTERPRETED = (
    "The kernels were compiled for {arch}, and run on the CPU by Triton's interpreter. It runs one program at a time, "
    "so a race between programs does not show."
)
_ONLY_ON_A_GPU = re.compile(r"not implemented for|'CPU' backend|\bCUDA\b|\bcu(BLAS|DNN)")


class Triton(Language):
    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._request = setting.request
        self._session = Session(setting)

    def installed(self) -> AbstractContextManager[None]:
        return self._session.installed()

    @contextmanager
    def running(self) -> Iterator[None]:
        session, folder = self._session, self._setting.space.candidate_top
        with ExitStack() as stack:
            if session.only_compiles or session.interprets:
                stack.enter_context(pretend_cuda.eager_compile(folder))
            if self._setting.device.type == "cpu":
                refuse = session.decline if session.interprets else None
                stack.enter_context(pretend_cuda.pretending(folder, self._setting.arch, refuse))
            try:
                yield
            except Fault:
                session.take_ending()
                raise
        if ending := session.take_ending():
            raise ending

    def blame(self, error: BaseException) -> Exception | None:
        session = self._session
        if ending := session.take_ending():
            return ending
        if attempt := session.failure(error):
            assert attempt.diagnostic
            builds_elsewhere = any(
                each.definition == attempt.definition and not each.error for each in session.attempts
            )
            if self._request.kind.expects_errors and builds_elsewhere:
                session.attempts.remove(attempt)
                return Refusal("runtime_error", f"At this size, {attempt.diagnostic.message}", (attempt.diagnostic,))
            return Fault("compile_error", "A build failed.")
        if mismatch := self._wrong_arguments(error):
            summary = f"The launch at line {mismatch.line} does not fit its kernel: {mismatch.message}."
            return Fault("compile_error", summary, (mismatch,))
        if session.interprets and isinstance(error, RuntimeError) and _ONLY_ON_A_GPU.search(str(error)):
            return session.decline(f"the host code does not run on a CPU ({faults.describe(error)})")
        return None

    def _wrong_arguments(self, error: BaseException) -> Diagnostic | None:
        """Triton binds a launch's arguments in a function of its own, whose name would mean nothing to the user."""
        message = str(error.args[0]) if isinstance(error, TypeError | KeyError) and error.args else ""
        if not re.match(r"dynamic_func\(\)|Keyword argument \w+ was specified but unrecognised", message):
            return None
        owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
        kernel = next(filter(None, map(self._session.functions.of, owners)), None)
        marks = faults.locate(error, self._request.candidate, self._setting.space.candidate)
        if not (kernel and marks):
            return None
        return replace(marks[0], message=message.replace("dynamic_func", kernel.name), hint=None, tool=errors.TOOL)

    def compile(self, rehearsal: Rehearsal | None) -> Compiled:
        """The model runs, and each launch is compiled and then skipped."""
        session, stopped = self._session, None
        if not session.only_compiles:
            return Compiled()
        if rehearsal:
            try:
                stopped = rehearsal.trace()
            except Fault:
                if any(attempt.fatal for attempt in session.attempts):
                    session.goes_on_after_errors = True  # to find those of the kernels after it
                    with suppress(Fault):
                        rehearsal.trace()
                raise
        built = {each.definition for each in session.built()}
        sources = [each.kernel.src for each in session.built()]
        passed_in = {session.functions.of(value) for source in sources for value in source.constants.values()}
        entries = self._entry_points()
        missed = {kernel: named for kernel, named in entries.items() if kernel not in built | passed_in}
        marks = tuple(_not_compiled(kernel, named) for kernel, named in missed.items())
        count = f"{len(built)} Triton kernel{'s' * (len(built) > 1)}" if built else ""
        wanted = [kernel for kernel, named in missed.items() if named or not built]
        if not wanted and not (stopped and not built):
            return Compiled(count + f"; nothing launches {_listed(missed)}" * bool(missed), marks=marks)
        them = "them" if len(wanted) > 1 else "it"
        if not any(missed.values()) and not stopped:
            why = f"Nothing launches {them}."
        else:
            why = stopped or (self._why_not_launched(wanted) if rehearsal else "")
        sentence = f"{_listed(wanted) or 'The kernel'} {'were' if len(wanted) > 1 else 'was'} not compiled. {why}"
        return Compiled(count, (f"Compiled {count}, but " if built else "") + sentence.strip(), marks)

    def _entry_points(self) -> dict[Definition, bool]:
        """The kernels to account for, each with whether the candidate may launch it.

        A package, or a file of which one function is the candidate, also holds the kernels of other operations.
        """
        request = self._request
        reached = triton_reach.kernels_reached(request, through_backward=True)
        whole = [] if request.candidate.entry else triton_text.own_files(request, ())
        own = triton_text.entry_points(whole)
        in_use = triton_text.entry_points(dict.fromkeys([*self._own_files(), *(each.source for each in reached)]))
        launched = {attempt.definition for attempt in self._session.attempts}
        if not (reached and launched <= reached):  # it finds its kernels in a way that the text does not show
            return in_use
        unused = dict.fromkeys(triton_text.entry_points([request.candidate]), False)
        return unused | own | {kernel: True for kernel in in_use if kernel in reached}

    def _why_not_launched(self, kernels: list[Definition]) -> str:
        request, them = self._request, "them" if len(kernels) > 1 else "it"
        forward, both = (triton_reach.kernels_reached(request, through) for through in (False, True))
        backward = [kernel for kernel in kernels if kernel in both - forward and not request.backward]
        if backward and backward == kernels:
            return f"Only the backward pass launches {them}. Turn that on to compile {them} too."
        advice = f" Turn the backward pass on for {_listed(backward)}." if backward else ""
        return f"The model does not launch {them} at this size.{advice}"

    def _own_files(self) -> list[Source]:
        tried = (attempt.definition for attempt in self._session.attempts)
        return triton_text.own_files(self._request, {definition.source for definition in tried if definition})

    def disassemble(self) -> Disassembly:
        return Disassembly(builds.listings(self._session.built(), self._session.functions))

    def kernels(self) -> tuple[KernelResources, ...]:
        return builds.resources(self._session.built())

    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        return self._session.functions.place(file, line)

    def report(self, result: Result) -> Result:
        session = self._session
        result = replace(result, builds=result.builds + session.builds(), autotuning=session.autotuners.report())
        if session.interpreted and result.status in ("ok", "incorrect") and result.summary:
            note = Finding("interpreted", _INTERPRETED.format(arch=self._setting.arch), "note")
            summary = f"{result.summary} Run in Triton's interpreter, on the CPU."
            result = replace(result, summary=summary, findings=(*result.findings, note))
        return with_messages(result, self._request, self._messages(), self.kernels())

    def _messages(self) -> tuple[Diagnostic, ...]:
        """A candidate may catch a failed build and launch another kernel. If none was built, the failure stands."""
        session, found = self._session, []
        any_built = any(attempt.kernel is not None for attempt in session.attempts)
        for attempt in session.attempts:
            if attempt.diagnostic and session.counts(attempt):
                is_error = attempt.fatal or not any_built
                found.append(attempt.diagnostic if is_error else replace(attempt.diagnostic, severity="warning"))
        if any(each.severity == "error" for each in found):
            found += self._other_typos({(each.file, each.line, each.column) for each in found})
        return tuple(dict.fromkeys(found))

    def _other_typos(self, reported: set[tuple[str, int, int]]) -> list[Diagnostic]:
        """The compiler stops at a kernel's first error. These are warnings, as it may skip their branch."""
        found = []
        for source in self._own_files():
            kernels = [each for each in triton_text.definitions(source) if each.is_jit]
            found += [mark for kernel in kernels for mark in errors.unknown_attributes(kernel)]
            for mark in undefined_names(source):
                if any(kernel.line <= mark.line <= (kernel.node.end_lineno or 0) for kernel in kernels):
                    found.append(mark)
        unreported = (each for each in found if (each.file, each.line, each.column) not in reported)
        return [replace(each, severity="warning") for each in unreported]


def _listed(kernels: Iterable[Definition]) -> str:
    return ", ".join(kernel.name for kernel in kernels)


def _not_compiled(kernel: Definition, named: bool) -> Diagnostic:
    why = "This run did not launch it" if named else "Nothing launches it"
    message = f"{kernel.name} was not compiled. {why}, and only a launch gives its types and constants."
    return replace(errors.on_kernel(kernel, message), severity="warning")
