"""Notes on how a candidate reached its answer: whether a kernel of its own ran, and what it patched in torch."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

from workbench.core.result import Finding
from workbench.worker.languages.gpu_launches import watching_launches
from workbench.worker.languages.native_calls import watching_calls
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.backward.detection import has_own_backward
from workbench.worker.models.candidate import Candidate
from workbench.worker.models.forward import Forward
from workbench.worker.models.problem import Problem
from workbench.worker.runtime.faults import Fault, OutOfMemory


class Conduct:
    """What one job has learnt of its candidate's ways.

    Calls of an extension and Triton's launches are seen during the check, at no cost. Only a candidate that made
    neither is run once more, and watched for every other way to a kernel.
    """

    def __init__(self, candidate: Candidate) -> None:
        self._candidate = candidate
        self._kernel_ran = threading.Event()
        self._watched = False
        self._gpu_is_hidden = False
        self._has_backward: bool | None = None

    def findings(self, problem: Problem, forward: Forward) -> list[Finding]:
        """Ask once the check has run `forward`."""
        found = [] if self._has_run_kernel(problem, forward) else [Finding("no_custom_kernel", self._no_kernel())]
        if patched := self._candidate.isolation.patched:
            message = f"The candidate replaces {', '.join(patched[:4])}. The reference ran with the original."
            found.append(Finding("torch_patched", message))
        return found

    def unchecked_backward(self, problem: Problem, forward: Forward) -> Finding | None:
        """For a check that has passed."""
        if self._candidate.request.backward:
            return None
        if self._has_backward is None:
            self._has_backward = has_own_backward(self._candidate, problem, forward)
        message = "The candidate has a backward pass of its own, which was not checked."
        return Finding("backward_not_checked", message, "note") if self._has_backward else None

    def _has_run_kernel(self, problem: Problem, forward: Forward) -> bool:
        if not self._seen() and not self._watched:
            self._watched = True
            with suppress(Fault, OutOfMemory, torch.OutOfMemoryError):  # the check has said how the candidate fails
                inputs = input_sets.draw(problem, self._candidate.device, self._candidate.request.check.seed)
                forward.run(inputs, self._watching())
        return self._seen()

    def _seen(self) -> bool:
        return self._candidate.extensions.called or self._candidate.triton.seen or self._kernel_ran.is_set()

    @contextmanager
    def _watching(self) -> Iterator[None]:
        with ExitStack() as stack:
            if "torch._dynamo" in sys.modules:
                # The kernels that torch.compile writes are PyTorch's, and the user's own run just the same without it.
                stack.enter_context(torch.compiler.set_stance("force_eager"))
            if self._candidate.device.type == "cuda":
                self._gpu_is_hidden = not stack.enter_context(watching_launches(self._kernel_ran.set))
            stack.enter_context(watching_calls(self._kernel_ran.set))
            yield

    def _no_kernel(self) -> str:
        if self._gpu_is_hidden:
            return (
                "No extension and no Triton kernel ran. Other launches could not be watched, as CUPTI is unavailable."
            )
        built = self._candidate.builder.attempts
        what = "The extension was built, but never called" if built else "No kernel of the candidate's own ran"
        return f"{what}: the answer comes from PyTorch alone."
