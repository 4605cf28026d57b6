"""CUDA and C++, which a candidate builds through torch's load_inline and load."""

import functools
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from msgspec.structs import replace

from workbench.compiler.builder import Builder
from workbench.core.performance import Listing
from workbench.core.result import Diagnostic, Finding, KernelResources, Result, Suggestion
from workbench.core.transcript import Transcript
from workbench.diagnostics import diagnose
from workbench.parsers import assembly
from workbench.source.embedded.static_calls import StaticCall, find_calls
from workbench.worker.languages import binary_tools
from workbench.worker.languages.base import Compiled, Disassembly, Language, Rehearsal, Setting
from workbench.worker.languages.build_report import report_builds
from workbench.worker.languages.extension_calls import ExtensionCalls
from workbench.worker.runtime.faults import Fault


class Cuda(Language):
    def __init__(self, setting: Setting) -> None:
        self._request = request = setting.request
        self._arch = setting.arch
        self.calls = ExtensionCalls(setting.device)
        space, line_info = setting.space, request.kind.line_info or request.counters_for is not None
        helpers = {path: source.name for path, source in space.sources_of(space.candidate).items()}
        self.builder = Builder(
            space.candidate_top,
            space.candidate,
            self._arch,
            request.stock_build,
            setting.on_event,
            self.calls.watch,
            line_info,
            bool(request.arch),
            helpers,
            space.sources.keys() - helpers.keys(),
        )

    @property
    def _transcripts(self) -> list[Transcript]:
        return [attempt.transcript for attempt in self.builder.attempts]

    def _failure(self) -> Fault | None:
        failed = any(transcript.failed for transcript in self._transcripts)
        return Fault("compile_error", "A build failed.") if failed else None

    def installed(self) -> AbstractContextManager[None]:
        return self.builder.installed()

    @contextmanager
    def running(self) -> Iterator[None]:
        with self.calls.raising_launch_errors():
            yield
        if failure := self._failure():  # the candidate caught it
            raise failure

    def blame(self, error: BaseException) -> Exception | None:
        return self._failure()

    def unreached_calls(self) -> list[StaticCall]:
        """Calls of load_inline and load that the text shows and that have not been made."""
        own = self._request.candidate.name
        made = [(own, each.call_line or 0) for each in self._transcripts]
        made += [each.helper_call for each in self._transcripts if each.helper_call]
        return [
            call
            for call in find_calls(self._request.candidate, self._request.local_files, self._arch)
            if not any(file == (call.helper or own) and call.line <= line <= call.end_line for file, line in made)
        ]

    def build_unreached(self) -> list[StaticCall]:
        """Build those calls from the text. Returns the ones that could not be built."""
        calls = self.unreached_calls()
        for call in calls:
            if not call.unresolved:
                self.builder.build_unreached(call.function, (), call.kwargs, *call.place)
        return [call for call in calls if call.unresolved]

    def compile(self, rehearsal: Rehearsal | None) -> Compiled:
        """Running the model gives the exact arguments; what it does not reach is built from the text."""
        if rehearsal and self.unreached_calls():
            rehearsal.construct()
            if any(call.unresolved for call in self.unreached_calls()):
                rehearsal.call()
        unresolved = self.build_unreached()
        count = len(self.builder.attempts)
        built = f"{count} extension{'s' * (count > 1)}" if count else ""
        if not unresolved:
            return Compiled(built)
        message = "This build was not reached, and its arguments cannot be worked out from the text"
        name = self._request.candidate.name
        marks = tuple(
            Diagnostic("warning", call.helper or name, call.line, 1, f"{message}: {call.unresolved}")
            for call in unresolved
        )
        where = f" of {unresolved[0].helper}" if unresolved[0].helper else ""
        missed = f"The build at line {unresolved[0].line}{where} was not compiled: the file never reached it."
        return Compiled(built, missed, marks)

    def disassemble(self) -> Disassembly:
        """PTX and SASS, read out of the very libraries that were built."""

        @functools.cache
        def locate(file: str, line: int) -> tuple[str, int] | None:
            place = self.place(file, line)
            return place and place[:2]

        listings: list[Listing] = []
        for library in self.calls.cuda_libraries:
            with tempfile.TemporaryDirectory() as folder:
                binary_tools.run("cuobjdump", "--extract-ptx", "all", library, folder=folder)
                binary_tools.run("cuobjdump", "--extract-elf", "all", library, folder=folder)
                for path in sorted(Path(folder).glob("*.ptx")):
                    listings += assembly.parse_ptx(path.read_text(errors="replace"), locate)
                for path in sorted(Path(folder).glob("*.cubin")):
                    text = binary_tools.run("nvdisasm", *binary_tools.SASS_WITH_LINES, path, folder=folder)
                    listings += assembly.parse_sass(text, locate)
        if not listings or any(listing.language == "ptx" for listing in listings):
            return Disassembly(tuple(listings))
        message = "The file's own -gencode flag embeds no PTX. Add code=compute_XX to it to see PTX too."
        return Disassembly(tuple(listings), (Finding("no_ptx", message, "note"),))

    def kernels(self) -> tuple[KernelResources, ...]:
        files = self._request.candidate, self._request.local_files
        return tuple(kernel for each in self._transcripts for kernel in diagnose.kernel_resources(*files, each))

    def place(self, file: str, line: int) -> tuple[str, int, int] | None:
        return diagnose.place(self._request.candidate, self._request.local_files, self._transcripts, file, line)

    def report(self, result: Result) -> Result:
        builds = tuple(attempt.build for attempt in self.builder.attempts if attempt.build)
        result = replace(result, builds=result.builds + builds)
        if missing := self.builder.missing_tool:
            result = replace(result, suggestions=(Suggestion("cache"),) if self.builder.disk_full else ())
            return replace(result, status="not_checked", summary=missing, diagnostics=(), check=None, timings=())
        return report_builds(result, self._request, self._transcripts)
