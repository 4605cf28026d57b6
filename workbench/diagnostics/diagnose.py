"""Turns what a build printed into diagnostics and kernel resources on the lines of the user's files."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from workbench.core.request import Source
from workbench.core.result import Diagnostic, KernelResources
from workbench.core.transcript import Transcript
from workbench.diagnostics.build_map import BuildMap
from workbench.diagnostics.cascades import without_cascades
from workbench.diagnostics.placement import place_message
from workbench.parsers import compiler_output, mangled_names, ptxas_usage
from workbench.source.embedded.source_map import source_map

_MAX_PLACED = 150  # of each severity


def diagnose(candidate: Source, local_files: Sequence[Source], transcript: Transcript) -> tuple[Diagnostic, ...]:
    """Errors come first. A failed build always has one, and a build that succeeded has none."""
    messages = compiler_output.parse(transcript.log)
    errors = [message for message in messages if message.severity == "error" and transcript.failed]
    warnings = [message for message in messages if message.severity != "error"]
    if not warnings and not transcript.failed:
        return ()
    build = _build_map(candidate, local_files, transcript)
    placed = (place_message(build, message) for message in [*errors[:_MAX_PLACED], *warnings[:_MAX_PLACED]])
    found = without_cascades([item for item in placed if item])
    if transcript.failed and not any(diagnostic.severity == "error" for diagnostic in found):
        position, end = build.call()
        message = f"The build of {transcript.name} failed: {_likeliest_cause(transcript.log)}"
        found.insert(0, Diagnostic("error", *position, message, "The log has the whole output.", end_column=end))
    return tuple(found)


def kernel_resources(
    candidate: Source, local_files: Sequence[Source], transcript: Transcript
) -> tuple[KernelResources, ...]:
    """The user's kernels, each instantiation by itself. Those that come from a library's headers are left out."""
    usages = ptxas_usage.parse(transcript.log)
    if not usages:
        return ()
    build = _build_map(candidate, local_files, transcript)
    spots = {name: build.definition(name) for name in {mangled_names.identifier(usage.symbol) for usage in usages}}
    found = []
    for usage in usages:
        if spot := spots[mangled_names.identifier(usage.symbol)]:
            file, line, _ = build.position(spot) or build.call()[0]
            found.append(KernelResources(mangled_names.short_name(usage.symbol), file, line, *usage[1:]))
    return tuple(sorted(found, key=lambda kernel: (kernel.file, kernel.line, kernel.name)))


def place(
    candidate: Source, local_files: Sequence[Source], transcripts: Sequence[Transcript], file: str, line: int
) -> tuple[str, int, int] | None:
    """The user's file, line and column for a line of a compiled file, or None if it is not the user's."""
    # Every build has a cuda.cu. The folder tells them apart where it is named after the extension.
    for transcript in sorted(transcripts, key=lambda transcript: transcript.name not in file.split("/")):
        build = _build_map(candidate, local_files, transcript)
        spot = build.spot(compiler_output.Place(file, line))
        if spot and 1 <= line <= len(spot.file.lines) and (position := build.position(spot)):
            return position.file, position.line, position.column
    return None


def _build_map(candidate: Source, local_files: Sequence[Source], transcript: Transcript) -> BuildMap:
    own = BuildMap(source_map(candidate, tuple(local_files)), transcript)
    name, line = transcript.helper_call or ("", 0)
    helper = next((file for file in (candidate, *local_files) if file.name == name), None)
    if helper is None:
        return own
    sources = own.sources if helper is candidate else source_map(helper, tuple(local_files), True)
    helpers = BuildMap(sources, replace(transcript, call_line=line))
    # A helper may only pass on the strings that the candidate gives it.
    return own if own.traced_segments() > helpers.traced_segments() else helpers


def _likeliest_cause(log: str) -> str:
    lines = [line.strip() for line in log.splitlines() if line.strip() and not line.startswith(("ninja:", "FAILED:"))]
    complaints = [line for line in lines if len(line) < 400 and re.search(r"error|killed|fatal", line, re.IGNORECASE)]
    return (complaints or lines or ["the tools printed nothing"])[-1][:400]
