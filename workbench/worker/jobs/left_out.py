"""Lets a check run while the kernels that it does not use still compile. A pass stands only once they have."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from workbench.compiler.base import cache
from workbench.compiler.builder import Builder
from workbench.core.events import Log, OnEvent, Stage
from workbench.core.protocol import LEAVE_OUT_VARIABLE
from workbench.core.request import Request
from workbench.core.result import FAILURES, Result
from workbench.worker.explain import cuda_driver


def purpose_of(request: Request) -> str | None:
    """Names what a request runs its candidate on, which may decide the kernels. None if all must be built first.

    A problem's workloads have one name, or else a wrong kernel would be compiled anew for each of them.
    """
    if not request.kind.leaves_out_kernels or request.problem is None or os.environ.get(LEAVE_OUT_VARIABLE) == "0":
        return None
    sizes = request.size, sorted(request.overrides.items())
    return cache.key(request.problem.digest, request.candidate.entry, request.device, request.backward, sizes)


@contextmanager
def allowed(builder: Builder, purpose: str, builds_all: bool, on_event: OnEvent) -> Iterator[None]:
    """Lets the builds in this block leave kernels out, and remembers those that were used, however it ends."""
    builder.purpose, builder.builds_all = purpose, builds_all
    try:
        yield
    finally:
        builder.remember_usage(purpose)
        if builder.is_partial:
            on_event(Log("The kernels that this check does not launch were not built. Compile reports their errors.\n"))


def stands(result: Result, builder: Builder, on_event: OnEvent) -> bool:
    """False if the job has to be run again, with all kernels built first.

    The result is not sent while the others compile, since a front end would show it as a pass.
    """
    if _fails_every_judge(result):
        return True
    if count := builder.kernels_compiling:
        text = f"Compiling the {'kernel' if count == 1 else f'{count} kernels'} that did not run"
        on_event(Stage(f"Correct so far. {text}", trials_passed=True) if result.status == "ok" else Stage(text))
    return builder.complete(allows_shared_bytes)


def _fails_every_judge(result: Result) -> bool:
    """A result also says whether allclose and a published format pass it, which they would not if it did not build."""
    others = result.format_verdict, result.check.allclose if result.check else None
    return result.status in FAILURES and not any(verdict.passed for verdict in others if verdict)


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
