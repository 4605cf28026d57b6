"""Diagnostics from the text alone. Nothing here executes the candidate or imports torch."""

from pathlib import Path

from msgspec.structs import replace

from workbench.compiler.base import architectures
from workbench.compiler.lint import lint as lint_call
from workbench.core.events import Interim, OnEvent
from workbench.core.request import Request, Source
from workbench.core.result import Result
from workbench.core.transcript import Transcript
from workbench.diagnostics.undefined_names import undefined_names
from workbench.source.embedded.source_map import source_map
from workbench.source.embedded.static_calls import StaticCall, find_calls
from workbench.worker.languages.build_report import report_builds
from workbench.worker.languages.table import lint_others
from workbench.worker.runtime import gpus
from workbench.worker.runtime.workspace import Workspace, workspace


def lint(request: Request, scratch: Path, on_event: OnEvent) -> Result:
    arch = architectures.target(request, gpus.arch_of(request.device))
    result = lint_others(_compile_from_text(request, scratch, arch, on_event), request, arch)
    placed = {(each.file, each.line, each.column) for each in result.diagnostics}
    names = (each for each in undefined_names(request.candidate) if (each.file, each.line, each.column) not in placed)
    return replace(result, diagnostics=(*result.diagnostics, *names))


def _compile_from_text(request: Request, scratch: Path, arch: str, on_event: OnEvent) -> Result:
    def lint_one(call: StaticCall, space: Workspace) -> Transcript | None:
        line, helper_call = call.place
        folder = str(space.root.relative_to(space.candidate_top))

        def report_device_code(early: Transcript) -> None:
            placed = replace(early, helper_call=helper_call, folder=folder)
            on_event(Interim(report_builds(Result("ok", "The device code compiles."), request, [placed])))

        top, is_chosen = space.candidate_top, bool(request.arch)
        transcript = lint_call(call.function, (), call.kwargs, line, top, arch, is_chosen, report_device_code)
        return transcript and replace(transcript, helper_call=helper_call, folder=folder)

    calls = [call for call in find_calls(request.candidate, request.local_files, arch) if not call.unresolved]
    carried = {name: Source(name, str(text)) for name, text in source_map(request.candidate).carried.items()}
    files = {file.name: file for file in request.local_files} | carried
    with workspace(replace(request, local_files=tuple(files.values())), scratch) as space:
        found = [lint_one(call, space) for call in calls]
    transcripts = [transcript for transcript in found if transcript]
    if not transcripts:
        return Result("not_checked", "No source can be compiled from the text alone.")
    return report_builds(Result("ok", "What can be compiled from the text alone has no errors."), request, transcripts)
