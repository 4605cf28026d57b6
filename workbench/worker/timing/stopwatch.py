"""Times calls: with events on a GPU, with the wall clock on a CPU."""

import ctypes
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import filelock
import torch

from workbench.core.events import OnEvent, Stage
from workbench.core.result import Finding
from workbench.paths import cache_dir
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import persisting_l2

# Whatever it takes to produce the next call happens outside its time.
Calls = Iterable[Callable[[], object]]

FLUSH_BYTES = 256 << 20  # more than any L2 cache


def stopwatch_for(device: torch.device) -> Callable[[Calls], list[float]]:
    """A function that returns each call's milliseconds."""
    return _GpuStopwatch(device) if device.type == "cuda" else _time_on_cpu


def _time_on_cpu(calls: Calls) -> list[float]:
    times_ms = []
    for call in calls:
        started = time.perf_counter()
        call()
        times_ms.append((time.perf_counter() - started) * 1e3)
    return times_ms


class _GpuStopwatch:
    """Each call starts with a cold L2 cache, and is over only when the work of every stream is."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._flush = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=device)
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._context = ctypes.c_void_p()
        self._joined = torch.cuda.Event()
        self._joined.record()
        self._driver.cuCtxGetCurrent(ctypes.byref(self._context))

    def __call__(self, calls: Calls) -> list[float]:
        stream = torch.cuda.current_stream()
        spans = []
        for call in calls:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            spans.append((start, end))
            persisting_l2.release_lines(self._device)
            self._flush.zero_()
            start.record(stream)
            self._on_every_stream("cuCtxWaitEvent", start)
            call()
            self._on_every_stream("cuCtxRecordEvent", self._joined)
            stream.wait_event(self._joined)
            end.record(stream)
        torch.cuda.synchronize()
        return [start.elapsed_time(end) for start, end in spans]

    def _on_every_stream(self, function: str, event: torch.cuda.Event) -> None:
        """Drivers before CUDA 12.5 lack these two; waiting for the device does the same, a few microseconds slower."""
        call = getattr(self._driver, function, None)
        if call is None or call(self._context, ctypes.c_void_p(event.cuda_event)) != 0:
            torch.cuda.synchronize()


@contextmanager
def exclusive(device: torch.device, on_event: OnEvent, warn: Callable[[Finding], None]) -> Iterator[None]:
    """Our processes never time on one device at once. The lock ends with the process that holds it."""
    name = devices.uuid_of(device) if device.type == "cuda" else "cpu"
    lock = filelock.FileLock(cache_dir() / "devices" / f"{name}.lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        on_event(Stage(f"Waiting for another benchmark on {device}", waiting=True))
        lock.acquire()
    except OSError as error:
        cause = f"{cache_dir()} cannot be written ({error.strerror})"
        advice = "Point XDG_CACHE_HOME elsewhere."
        warn(Finding("not_exclusive", f"Another benchmark may have run at the same time: {cause}. {advice}"))
    try:
        yield
    finally:
        lock.release()
