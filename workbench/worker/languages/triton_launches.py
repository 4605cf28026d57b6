"""Notices whether a candidate launches a Triton kernel, since importing Triton proves nothing."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock


class TritonLaunches:
    def __init__(self) -> None:
        self.seen = False

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Once a launch has been seen, Triton is left alone, so that timing pays nothing."""
        jit = sys.modules.get("triton.runtime.jit")
        if self.seen or jit is None:
            yield
            return

        def noting(owner: Any, name: str) -> Any:
            original = getattr(owner, name)

            def call(*args: Any, **kwargs: Any) -> Any:
                self.seen = True
                return original(*args, **kwargs)

            return mock.patch.object(owner, name, call)

        # `kernel[grid](...)` ends in `run`, as does compiling a kernel ahead of time; only the interpreter has its own.
        interpreter = sys.modules.get("triton.runtime.interpreter")
        with noting(jit.JITFunction, "run"):
            if interpreter is None:
                yield
            else:
                with noting(interpreter.InterpretedFunction, "run"):
                    yield
