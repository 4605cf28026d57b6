"""Launches an edited copy of a kernel in its place, whichever language it was written in."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import torch

from workbench.compiler import line_tables
from workbench.compiler.base import cache, toolchain
from workbench.compiler.base.errors import ToolMissing
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.line_tables import NoLines
from workbench.core.events import OnEvent
from workbench.parsers.mangled_names import demangle
from workbench.worker.explain import cuda_driver, hooks, ptx_probes
from workbench.worker.explain.cuda_driver import Attribute, DriverError
from workbench.worker.languages.table import why_triton_is_too_old
from workbench.worker.models.candidate import Candidate
from workbench.worker.runtime import device as devices

REGISTERS_PER_SCHEDULER = 16384  # a multiprocessor has four, and deals a block's warps out among them
MOST_REGISTERS = 255


@dataclass(frozen=True)
class KernelLaunch:
    """A launch that is about to happen."""

    function: int  # the driver's handle
    symbol: str
    threads: int  # in a block
    # The kernel's module with line tables, and the kernel's symbol in it. Raises `NoLines`.
    ptx: Callable[[], tuple[str, str]]
    library: Path | None = None  # the extension that makes it


class Substitute:
    """An edited kernel, loaded and ready to stand in for the original."""

    def __init__(self, launch: KernelLaunch, image: bytes, symbol: str, variables: list[str]) -> None:
        self._original = launch.function
        self._library = cuda_driver.load_library(image)
        self.kernel = cuda_driver.kernel_of(self._library, symbol)
        self.function = cuda_driver.function_of(self.kernel)
        self._variables: list[tuple[int, int, int]] = []  # the original's address, ours, and the size
        for name in variables:
            with suppress(DriverError):  # ptxas drops a variable that nothing uses
                theirs, size = cuda_driver.variable(self._original, name)
                self._variables.append((theirs, cuda_driver.variable(self.function, name)[0], size))

    def take_over(self) -> None:
        """Before each launch: get what the host has set on the original."""
        for which in (Attribute.MAX_DYNAMIC_SHARED_BYTES, Attribute.NON_PORTABLE_CLUSTERS):
            if (value := cuda_driver.attribute(self._original, which)) != cuda_driver.attribute(self.function, which):
                cuda_driver.set_attribute(self.function, which, value)
        for theirs, ours, size in self._variables:
            cuda_driver.write(ours, cuda_driver.read(theirs, size))

    def hand_back(self) -> None:
        """After each launch: later kernels and the host read the original's variables."""
        for theirs, ours, size in self._variables:
            cuda_driver.write(theirs, cuda_driver.read(ours, size))

    def close(self) -> None:
        with suppress(DriverError):
            cuda_driver.unload_library(self._library)


class LaunchWatcher(Protocol):
    def before(self, launch: KernelLaunch) -> Substitute | None:
        """What to launch instead, if anything. It must not raise."""

    def after(self) -> None:
        """The launch has been made. It must not raise."""


def assemble(ptx: str, symbol: str, launch: KernelLaunch, arch: str, debuggable: bool = False) -> bytes:
    """A cubin with this one kernel. If the toolkit is too old for the PTX, it is left for the driver to compile."""
    own = ptx_probes.target(ptx)
    options = [f"-arch={own if own[-1] in 'af' else arch}"]
    # Edited code may want more registers than a block of this size can have.
    registers = REGISTERS_PER_SCHEDULER // (32 * math.ceil(launch.threads / 128)) // 8 * 8
    options += [f"--maxrregcount={registers}"] if registers < MOST_REGISTERS else []
    options += ["-g", "--dont-merge-basicblocks", "--return-at-end"] if debuggable else ["--entry", symbol]
    with cache.Lease() as lease, closing(ToolRunner()) as tools, suppress(ToolMissing):
        key = cache.key("substitute", toolchain.identity(True), options, ptx)
        if entry := lease.find(key):
            return (entry / "cubin").read_bytes()
        folder = lease.scratch()
        (folder / "edited.ptx").write_text(ptx, "latin-1")
        built = tools.run([toolchain.cuda_home() / "bin" / "ptxas", *options, "edited.ptx", "-o", "cubin"], folder)
        if built.ok:
            return (lease.store(key, {"cubin": folder / "cubin"}) / "cubin").read_bytes()
        print(built.log, end="")
    return ptx.encode("latin-1")


class Launches:
    """Shows a watcher the launches of the candidate's CUDA extensions and Triton kernels."""

    def __init__(self, candidate: Candidate, on_event: OnEvent, debuggable: bool = False) -> None:
        self._candidate = candidate
        self._on_event = on_event
        self._debuggable = debuggable
        self._modules: dict[Path, list[str] | NoLines] = {}
        self.arch = devices.arch_of(candidate.device) or ""

    @contextmanager
    def watched_by(self, watcher: LaunchWatcher) -> Iterator[None]:
        with ExitStack() as watches:
            if self._candidate.builder.libraries and (native := hooks.loaded()):
                watches.enter_context(self._in_extensions(native, watcher))
            if (compiler := sys.modules.get("triton.compiler.compiler")) and not why_triton_is_too_old():
                watches.enter_context(self._in_triton(compiler.CompiledKernel, watcher))
            yield

    @contextmanager
    def _in_extensions(self, native: hooks.Hooks, watcher: LaunchWatcher) -> Iterator[None]:
        for library in self._candidate.builder.libraries:
            native.hook(library.path)
        watching = False

        def before(launch: hooks.Launch) -> int:
            nonlocal watching
            try:
                watching = not torch.cuda.is_current_stream_capturing()
                function = cuda_driver.function_launched_by(launch.kernel, not native.is_code(launch.kernel))
                symbol = cuda_driver.symbol_of(function)
            except RuntimeError:
                watching = False
            if not watching:
                return int(launch.kernel)
            path = native.library_at(launch.caller)
            threads = max(1, math.prod(launch.block))
            substitute = watcher.before(KernelLaunch(function, symbol, threads, lambda: self._ptx(path, symbol), path))
            return substitute.kernel if substitute else int(launch.kernel)

        with native.around_launches(before, lambda error: watcher.after() if watching else None):
            yield

    @contextmanager
    def _in_triton(self, compiled_kernel: Any, watcher: LaunchWatcher) -> Iterator[None]:
        launcher_of = compiled_kernel.run.fget

        def watched_launcher(kernel: Any) -> Callable[..., None]:
            launcher = launcher_of(kernel)

            def launch(x: int, y: int, z: int, stream: int, function: int, *rest: Any) -> None:
                if torch.cuda.is_current_stream_capturing():
                    launcher(x, y, z, stream, function, *rest)
                    return
                threads = 32 * kernel.metadata.num_warps
                ours = watcher.before(
                    KernelLaunch(function, kernel.name, threads, lambda: (kernel.asm["ptx"], kernel.name))
                )
                launcher(x, y, z, stream, ours.function if ours else function, *rest)
                watcher.after()

            return launch

        with mock.patch.object(compiled_kernel, "run", property(watched_launcher)):
            yield

    def _ptx(self, path: Path, symbol: str) -> tuple[str, str]:
        if path not in self._modules:
            try:
                self._modules[path] = self._build(path)
            except NoLines as reason:
                self._modules[path] = reason
        modules = self._modules[path]
        if isinstance(modules, NoLines):
            raise NoLines(*modules.args)
        # The symbol of a kernel in an unnamed namespace differs from build to build.
        for module in modules:
            for own in ptx_probes.kernels(module):
                if demangle(own) == demangle(symbol):
                    return module, own
        raise NoLines("its PTX was not found")

    def _build(self, path: Path) -> list[str]:
        """The modules that this GPU can run, those for the newest architecture first."""
        library = next((each for each in self._candidate.builder.libraries if each.path == path), None)
        if library is None:
            raise NoLines("it is not in an extension that the candidate built")
        built = line_tables.device_code(library.recipe, library.architectures, "ptx", self._on_event, self._debuggable)

        def generation(arch: str) -> int:
            return int(arch.removeprefix("sm_").rstrip("af"))

        modules = [module.decode("latin-1") for module in built]
        usable = [module for module in modules if generation(ptx_probes.target(module)) <= generation(self.arch)]
        return sorted(usable, key=lambda module: (generation(arch := ptx_probes.target(module)), arch), reverse=True)
