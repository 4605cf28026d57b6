"""Lets a check run while the kernels that it does not use still compile. A pass stands only once they have."""

from workbench.compiler.base import cache
from workbench.compiler.builder import Builder
from workbench.core.events import Interim, OnEvent, Stage
from workbench.core.request import Request
from workbench.core.result import Result
from workbench.worker.explain import cuda_driver


def purpose_of(request: Request) -> str | None:
    """Names what a request runs its candidate on, which may decide the kernels. None if all must be built first."""
    if not request.kind.leaves_out_kernels or request.problem is None:
        return None
    sizes = request.size, sorted(request.overrides.items()), request.workloads.names
    return cache.key(request.problem.digest, request.candidate.entry, request.device, request.backward, sizes)


def stands(result: Result, builder: Builder, purpose: str, on_event: OnEvent) -> bool:
    """False if the job has to be run again, with all kernels built first. A failure does not wait for the others."""
    builder.remember_usage(purpose)
    if result.status != "ok":
        return True
    if count := builder.kernels_compiling:
        on_event(Interim(result))
        kernels = "the kernel" if count == 1 else f"the {count} kernels"
        on_event(Stage(f"Correct so far. Compiling {kernels} that did not run", after_first_result=True))
    return builder.complete(allows_shared_bytes)


def allows_shared_bytes(module: bytes, kernel: str, size: int) -> bool:
    try:
        library = cuda_driver.load_library(module)
        try:
            function = cuda_driver.function_of(cuda_driver.kernel_of(library, kernel))
            cuda_driver.set_attribute(function, cuda_driver.Attribute.MAX_DYNAMIC_SHARED_BYTES, size)
        finally:
            cuda_driver.unload_library(library)
    except cuda_driver.DriverError:
        return False
    return True
