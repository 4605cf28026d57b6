"""Calls Triton's compiler, for any architecture and without a GPU."""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

import triton
from triton import knobs
from triton._C.libtriton import ir
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler
from triton.runtime import cache
from triton.runtime.driver import driver
from triton.runtime.errors import OutOfResources

from workbench.core.result import Diagnostic
from workbench.source.triton_text import Definition
from workbench.worker.languages.triton import errors, store
from workbench.worker.languages.triton.functions import Functions
from workbench.worker.languages.triton.keys import launch_key
from workbench.worker.runtime.cards import card_for
from workbench.worker.runtime.faults import NeedsGpu

_TRITON_KEY = cache.triton_key


def target_for(arch: str) -> GPUTarget:
    return GPUTarget("cuda", int(re.sub(r"\D", "", arch)), 32)


@contextmanager
def cached_in_store() -> Iterator[None]:
    """Triton's cache is the workbench's, unless the user has chosen one or that cannot be written."""
    with suppress(OSError):
        store.folder().mkdir(parents=True, exist_ok=True)
    ours = "TRITON_CACHE_DIR" not in os.environ and os.access(store.folder(), os.W_OK)
    with knobs.cache.scope(), mock.patch.object(cache, "triton_key", _installation_key):
        if ours:
            knobs.cache.dir = str(store.folder())
        store.trim()
        yield


@functools.cache
def _installation_key() -> str:
    """Triton's hash of its own files. Reading them takes each new process a second, so it is kept until one changes."""
    home = Path(triton.__file__).parent
    files = [
        path
        for part in ("_C", "backends", "compiler", "language")
        for path in sorted((home / part).rglob("*.[ps][yo]"))
    ]
    stamps = [(str(path), (facts := path.stat()).st_size, facts.st_mtime_ns) for path in files]
    if (key := store.read(str, "installation", stamps)) is None:
        store.write(key := str(_TRITON_KEY()), "installation", stamps)
    return key


def build(source: Any, target: GPUTarget, options: dict[str, Any]) -> Any:
    """Triton's compiled kernel, from its cache if it is there."""
    key = source.hash() + launch_key(source)
    source.hash = lambda: key
    return compiler.compile(source, target=target, options=options)


def translate(source: Any, target: GPUTarget, options: dict[str, Any]) -> None:
    """Run the front end alone. It finds nearly every error, in a twentieth of the time."""
    source.hash()
    backend, context = compiler.make_backend(target), ir.context()
    parsed = backend.parse_options(dict(options))
    ir.load_dialects(context)
    backend.load_dialects(context)
    source.make_ir(target, parsed, backend.get_codegen_implementation(parsed), backend.get_module_map(), context)


def check_fits(kernel: Any) -> None:
    """Raise what launching it on its architecture would."""
    card = card_for(f"sm_{kernel.metadata.target.arch}")
    if card and kernel.metadata.shared > card.shared_bytes:
        raise OutOfResources(kernel.metadata.shared, card.shared_bytes, "shared memory")


def explain(error: Exception, kernel: Definition, functions: Functions, again: Callable[[], object]) -> Diagnostic:
    """The compiler's passes print their errors and raise one without words, so such a build is repeated to hear it."""
    functions.forget_hashes()
    if type(error) is not RuntimeError:
        return errors.diagnose(error, kernel, functions)
    with tempfile.TemporaryFile() as log:
        sys.stderr.flush()
        saved = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            with suppress(RuntimeError):
                again()
        finally:
            os.dup2(saved, 2)
            os.close(saved)
        functions.forget_hashes()
        log.seek(0)
        return errors.diagnose(error, kernel, functions, log.read().decode(errors="replace"))


class _AbsentGpu:
    """Triton's driver, as far as compiling needs one."""

    def __init__(self, arch: str) -> None:
        self._arch = arch
        self.utils = SimpleNamespace(get_device_properties=self._properties)

    def _properties(self, device: object) -> dict[str, int]:
        if (card := card_for(self._arch)) is None:
            raise NeedsGpu
        return {
            "max_shared_mem": card.shared_bytes,
            "multiprocessor_count": card.multiprocessors,
            "max_num_regs": card.registers,
            "warpSize": 32,
        }

    def get_current_target(self) -> GPUTarget:
        return target_for(self._arch)

    def get_current_device(self) -> str:
        return self._arch  # Triton keeps a function's kernels by device, so each architecture gets its own

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return sys.modules["torch"].device("cuda", 0)

    def __getattr__(self, name: str) -> Any:
        raise NeedsGpu


@contextmanager
def without_gpu(arch: str) -> Iterator[None]:
    """Triton compiles for this architecture, and whatever would load a kernel raises NeedsGpu."""
    with mock.patch.object(driver, "_active", _AbsentGpu(arch)):
        yield
