"""What the driver's management library knows. It needs neither torch nor a CUDA context."""

import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil
import pynvml

from workbench.core.result import Finding

FALLBACK_ARCH = "sm_90"
_THROTTLES = {0x04 | 0x80: "its power limit", 0x20 | 0x40: "heat", 0x08: "a hardware slowdown"}


@contextmanager
def _nvml() -> Iterator[None]:
    pynvml.nvmlInit()
    try:
        yield
    finally:
        pynvml.nvmlShutdown()


def driver() -> tuple[str, int] | None:
    """The driver's version and the newest CUDA major version that it runs."""
    with suppress(pynvml.NVMLError), _nvml():
        return pynvml.nvmlSystemGetDriverVersion(), pynvml.nvmlSystemGetCudaDriverVersion() // 1000
    return None


@functools.cache
def default_arch(device: str) -> str:
    """For diagnostics only: the library may number several GPUs in another order than CUDA does."""
    index = device.partition(":")[2]
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByIndex(int(index) if index.isdigit() else 0)
        return "sm_{}{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle))
    return FALLBACK_ARCH


def disturbances(uuid: str) -> list[Finding]:
    """What is slowing this GPU just now."""
    found = []
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        if causes := [cause for bits, cause in _THROTTLES.items() if reasons & bits]:
            message = f"The GPU lowered its clocks while it was timed, because of {' and '.join(causes)}."
            found.append(Finding("throttled", message))
        if strangers := _strangers([entry.pid for entry in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]):
            found.append(Finding("gpu_shared", f"The GPU is also used by {strangers}, which may disturb the times."))
    return found


def _strangers(pids: list[int]) -> str:
    """The processes that are not our workers. From inside a container, others can only be counted."""
    names, unseen = [], 0
    for pid in pids:
        try:
            process = psutil.Process(pid)
            if "workbench.worker" not in " ".join(process.cmdline()):
                names.append(f"{process.name()} ({pid})")
        except psutil.Error:
            unseen += 1
    ours = 0 if os.getpid() in pids else 2  # the worker and its spare
    return ", ".join(names + [f"{unseen - ours} other processes"] * (unseen > ours))
