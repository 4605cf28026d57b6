"""What the driver's management library knows. It needs neither torch nor a CUDA context."""

import functools
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import psutil
import pynvml

from workbench.core.result import Finding

ComputeMode = Literal["default", "exclusive", "prohibited"]

_POWER_CAP = 0x04
_THROTTLES = {_POWER_CAP | 0x80: "its power limit", 0x20 | 0x40: "heat", 0x08: "a hardware slowdown"}
_BUSY_PERCENT = 5  # of the GPU's time; a desktop at rest takes less
_RECENT_S = 2.0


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


def count() -> int:
    """How many GPUs the driver has, whether or not torch can use them."""
    with suppress(pynvml.NVMLError), _nvml():
        return int(pynvml.nvmlDeviceGetCount())
    return 0


def is_wsl() -> bool:
    """Under WSL2 the GPU belongs to Windows' driver."""
    return "microsoft" in os.uname().release.lower()


@functools.cache
def arch_of(device: str) -> str | None:
    """For diagnostics only: the library may number several GPUs in another order than CUDA does."""
    index = device.partition(":")[2]
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByIndex(int(index) if index.isdigit() else 0)
        return "sm_{}{}".format(*pynvml.nvmlDeviceGetCudaComputeCapability(handle))
    return None


def compute_mode(uuid: str) -> ComputeMode:
    """How many processes may use this GPU at once: any number, one, or none. Clusters often allow only one."""
    with suppress(pynvml.NVMLError), _nvml():
        mode = pynvml.nvmlDeviceGetComputeMode(pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}"))
        if mode != pynvml.NVML_COMPUTEMODE_DEFAULT:
            return "prohibited" if mode == pynvml.NVML_COMPUTEMODE_PROHIBITED else "exclusive"
    return "default"


def disturbances(uuid: str) -> list[Finding]:
    """What is slowing this GPU just now."""
    found = []
    with suppress(pynvml.NVMLError), _nvml():
        handle = pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{uuid}")
        reasons = pynvml.nvmlDeviceGetCurrentClocksEventReasons(handle)
        if causes := throttle_causes(reasons, pynvml.nvmlDeviceGetName(handle)):
            message = f"The GPU lowered its clocks while it was timed, because of {' and '.join(causes)}."
            found.append(Finding("throttled", message))
        if strangers := _strangers(_competitors(handle)):
            found.append(Finding("gpu_shared", f"The GPU is also used by {strangers}, which may disturb the times."))
    return found


def throttle_causes(reasons: int, card: str) -> list[str]:
    """A GeForce raises its clocks until it meets its power cap, so under load it always reports that."""
    if "GeForce" in card:
        reasons &= ~_POWER_CAP
    return [cause for bits, cause in _THROTTLES.items() if reasons & bits]


def _competitors(handle: Any) -> list[int]:
    computing = [entry.pid for entry in pynvml.nvmlDeviceGetComputeRunningProcesses(handle)]
    drawing: list[int] = []
    busy: set[int] = set()
    with suppress(pynvml.NVMLError):
        drawing = [entry.pid for entry in pynvml.nvmlDeviceGetGraphicsRunningProcesses(handle)]
    with suppress(pynvml.NVMLError):  # also raised when there are no samples
        samples = (
            pynvml.nvmlDeviceGetProcessUtilization(handle, int((time.time() - _RECENT_S) * 1e6)) if drawing else []
        )
        busy = {sample.pid for sample in samples if sample.smUtil >= _BUSY_PERCENT}
    return competing(computing, drawing, busy)


def competing(computing: list[int], drawing: list[int], busy: set[int]) -> list[int]:
    """Browsers and compositors hold a compute context all day, so a program that draws counts only while it is busy."""
    return [pid for pid in computing if pid not in drawing] + [pid for pid in drawing if pid in busy]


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
