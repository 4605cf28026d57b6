"""Looks into one kernel of a profiled candidate: with its counters where they can be read, else its machine code."""

import functools
from collections.abc import Iterable

import torch
from msgspec.structs import replace

from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.performance import Listing, Span
from workbench.core.profile import KernelProfile
from workbench.core.result import Finding, KernelResources, Result
from workbench.parsers.mangled_names import identifier, short_name
from workbench.profiling import completeness, launches, occupancy, report
from workbench.profiling.kernel_code import Instruction, KernelCode, Place, instructions_of, with_counters
from workbench.worker.jobs import counters
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.problem import Problem
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault
from workbench.worker.timing import timeline
from workbench.worker.timing.stopwatch import exclusive

_MOST_NAMED = 8
_NEEDS_GPU = (
    "Each line's share of the time needs a run on an NVIDIA GPU, here or on a remote host, with Nsight Compute."
)


def with_kernel_profile(result: Result, problem: Problem, candidate: Candidate, on_event: OnEvent) -> Result:
    """Add the findings on the costliest kernel of the result's timeline, or on the one that the request names."""
    wanted, device = candidate.request.counters_for, candidate.device
    if device.type != "cuda":
        refusal = counters.unavailable("Hardware counters are read from a GPU, and this run is on the CPU.")
        return _with(result, refusal) if wanted else result
    result = _with(result, *(timeline.why_empty(each.name) for each in result.timelines if not each.spans))
    if not (spans := result.timelines[0].spans):
        return with_unrun_profile(result, candidate, "Without a timeline, no launch can be chosen for the counters.")
    if (chosen := launches.choose(spans, wanted)) is None:
        named = f" named {wanted}" if wanted else ""
        known = _naming(each.name for each in spans if each.grid)
        return _with(result, counters.unavailable(f"The candidate launched no kernel{named}.{known}"))
    span = chosen.span
    on_event(Interim(result))
    on_event(Stage(f"Reading the counters of {identifier(span.name)}"))
    built = BuiltKernels(candidate)
    torch.cuda.empty_cache()  # Nsight Compute's process needs the memory
    warnings: list[Finding] = []
    with exclusive(device, on_event, warnings.append):
        reading = counters.read_counters(identifier(span.name), chosen.skipped, problem, candidate)
    if isinstance(reading, Finding):
        result, profile = _with(result, reading), built.uncounted(span)
    else:
        result, profile = replace(result, counters=reading.counters), built.counted(span, reading)
        if profile is None:
            incomplete = counters.unavailable(
                "Nsight Compute's report lacks counters that the findings need. The kernel may be too short to be "
                "sampled, or the GPU shared or virtual. The tool's output is in the log."
            )
            result, profile = _with(result, incomplete), built.uncounted(span)
    profile = profile and replace(profile, time_ms=chosen.time_ms, share_of_pass=chosen.share_of_pass)
    return _with(replace(result, profile=profile), *built.findings, *warnings)


def with_unrun_profile(result: Result, candidate: Candidate, why: str = _NEEDS_GPU) -> Result:
    """With no timeline nothing says which kernel costs most, so take the one with the most faults, then the longest."""
    built, wanted = BuiltKernels(candidate), candidate.request.counters_for
    profiles = [built.unrun(each) for each in built.listings if not wanted or launches.is_named(each.kernel, wanted)]
    if not profiles:
        known = _naming(each.kernel for each in built.listings)
        missing = [counters.unavailable(f"The candidate builds no kernel named {wanted}.{known}")] if wanted else []
        return _with(result, *missing, *built.findings)
    profile = max(profiles, key=lambda each: (len(each.bottlenecks), len(each.listing.lines) if each.listing else 0))
    return _with(replace(result, profile=profile), counters.unavailable(why))


def _naming(kernels: Iterable[str]) -> str:
    names = list(dict.fromkeys(map(identifier, kernels)))
    return f" Choose from {', '.join(names[:_MOST_NAMED])}{', …' if len(names) > _MOST_NAMED else '.'}" if names else ""


def _with(result: Result, *findings: Finding) -> Result:
    return replace(result, findings=(*result.findings, *findings))


class BuiltKernels:
    """The SASS and the resources of all that the candidate has built."""

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._arch = candidate.request.arch or devices.arch_of(candidate.device) or ""
        self._resources = [kernel for language in candidate.languages for kernel in language.kernels()]
        self.findings: list[Finding] = []
        self.listings: list[Listing] = []
        for language in candidate.languages:
            try:
                self.listings += (each for each in language.disassemble().listings if each.language == "sass")
            except Fault as missing_tool:
                self.findings.append(Finding("no_machine_code", missing_tool.summary, "note"))
        self.listings.sort(key=lambda listing: not listing.arch.startswith(self._arch))

    def counted(self, span: Span, reading: counters.Reading) -> KernelProfile | None:
        @functools.cache
        def locate(file: str, line: int) -> Place | None:
            place = self._candidate.place(file, line)
            return place and place[:2]

        if not completeness.is_complete(reading.instructions, reading.metrics):
            return None
        name = short_name(span.name)
        listing, instructions = with_counters(name, self._arch, self._listings_of(span), reading.instructions, locate)
        return report.from_counters(self._code(listing, instructions, span.registers), reading.metrics)

    def uncounted(self, span: Span) -> KernelProfile | None:
        if not (listings := self._listings_of(span)):
            return None
        launch = occupancy.Launch.planned(timeline.multiprocessor(self._candidate.device), span)
        return report.from_machine_code(self._code(listings[0], instructions_of(listings[0]), span.registers), launch)

    def unrun(self, listing: Listing) -> KernelProfile:
        resources = self._resources_of(listing, None)
        limit = occupancy.by_registers(resources.registers, listing.arch) if resources else None
        return report.from_machine_code(self._code(listing, instructions_of(listing), None), None, limit)

    def _listings_of(self, span: Span) -> list[Listing]:
        """The likeliest first: instances of a template, and an autotuner's choices, share their identifier."""

        def doubt(listing: Listing) -> tuple[bool, bool]:
            resources = self._resources_of(listing, span.registers)
            return listing.kernel != short_name(span.name), not (resources and resources.registers == span.registers)

        return sorted((each for each in self.listings if identifier(each.kernel) == identifier(span.name)), key=doubt)

    def _resources_of(self, listing: Listing, registers: int | None) -> KernelResources | None:
        def doubt(kernel: KernelResources) -> tuple[bool, ...]:
            return kernel.name != listing.kernel, kernel.arch != listing.arch, kernel.registers != registers

        named = (kernel for kernel in self._resources if identifier(kernel.name) == identifier(listing.kernel))
        return min(named, key=doubt, default=None)

    def _code(self, listing: Listing, instructions: list[Instruction], registers: int | None) -> KernelCode:
        request = self._candidate.request
        texts = {source.name: source.text for source in (request.candidate, *request.local_files)}
        if resources := self._resources_of(listing, registers):
            return KernelCode(listing, instructions, texts, (resources.file, resources.line), resources.spill_bytes)
        return KernelCode(listing, instructions, texts)
