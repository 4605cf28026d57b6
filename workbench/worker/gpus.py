"""What the driver's management library knows. It needs neither torch nor a CUDA context."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pynvml

FALLBACK_ARCH = "sm_90"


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
