"""Records one forward pass with torch.profiler, which needs no permission to read counters."""

import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from msgspec.structs import replace
from torch.profiler import ProfilerActivity

from workbench.core.performance import Span
from workbench.core.result import Finding
from workbench.parsers import trace
from workbench.parsers.mangled_names import identifier
from workbench.worker.models.candidate import Candidate
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import gpus


def record(forward: Callable[[], object], device: torch.device) -> list[Span]:
    activity = ProfilerActivity.CUDA if device.type == "cuda" else ProfilerActivity.CPU
    # The profiler's own start distorts its first pass.
    for _ in range(2):
        devices.synchronize(device)
        with torch.profiler.profile(activities=[activity], acc_events=True) as profiler:
            forward()
            devices.synchronize(device)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "trace.json")
        profiler.export_chrome_trace(str(path))
        events = json.loads(path.read_text(errors="replace"), strict=False)["traceEvents"]
    if device.type != "cuda":
        return trace.cpu_spans(events)
    return trace.gpu_spans(events, multiprocessor(device))


def multiprocessor(device: torch.device) -> trace.Multiprocessor:
    card = torch.cuda.get_device_properties(device)
    limits = card.max_threads_per_multi_processor, trace.REGISTERS, card.shared_memory_per_multiprocessor
    return trace.Multiprocessor((card.major, card.minor), *limits, card.multi_processor_count)


def why_empty(model: str) -> Finding:
    """The profiler records nothing, and raises nothing, where it may not trace the GPU."""
    cause = "another profiler is attached, or the driver does not allow tracing"
    if gpus.is_wsl():
        cause = "Windows does not allow tracing: allow access to GPU performance counters in the NVIDIA Control Panel"
    return Finding("timeline_empty", f"The profiler saw no GPU work by {model}. Either it launches none, or {cause}.")


def placed(spans: list[Span], candidate: Candidate, call_lines: Mapping[str, int]) -> list[Span]:
    """Each of the user's kernels with the line that defines it; on a CPU, each function with the line that calls it."""
    request = candidate.request
    places = {name: (request.candidate.name, line) for name, line in call_lines.items()}
    if candidate.device.type == "cuda":
        kernels = (kernel for language in candidate.languages for kernel in language.kernels())
        places = {identifier(kernel.name): (kernel.file, kernel.line) for kernel in kernels}
    found = (None if "at::native" in span.name else places.get(identifier(span.name)) for span in spans)
    return [replace(span, file=at[0], line=at[1]) if at else span for span, at in zip(spans, found, strict=True)]
