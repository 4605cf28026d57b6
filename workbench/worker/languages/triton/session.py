"""Stands between a candidate and Triton for one job: sees each build, and makes the launches where no GPU does."""

import os
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any
from unittest import mock

import triton
from msgspec.structs import replace
from triton import knobs
from triton.runtime import _allocation
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITCallable, JITFunction

from workbench.core.events import Stage
from workbench.core.result import Build, Diagnostic
from workbench.diagnostics.crash import on_line
from workbench.source import triton_text
from workbench.source.triton_text import Definition
from workbench.worker.languages.base import Setting
from workbench.worker.languages.triton import compiler, errors, interpreter, keys, launches
from workbench.worker.languages.triton.arithmetic import Unsupported, WildStore
from workbench.worker.languages.triton.autotune import Autotuners
from workbench.worker.languages.triton.builds import Built
from workbench.worker.languages.triton.from_text import TextModule
from workbench.worker.languages.triton.functions import Functions, in_own_file
from workbench.worker.runtime import device as devices
from workbench.worker.runtime import pretend_cuda
from workbench.worker.runtime.faults import CannotTime, Fault, describe, is_out_of_memory

_EARLY_BUILDS_AT_ONCE = 8


@dataclass
class Attempt:
    """One try at building one specialisation of one of the user's kernels."""

    definition: Definition
    launch: launches.Launch | None
    config: str | None  # if the autotuner was trying it
    seconds: float = 0.0
    kernel: Any = None  # Triton's CompiledKernel
    error: BaseException | None = None
    diagnostic: Diagnostic | None = None
    fatal: bool = False  # the error ended the candidate's code


class Session:
    """On a GPU, launches pass through no code of ours, so that timing pays nothing."""

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        self._request = request = setting.request
        sources = triton_text.python_files(request)
        paths = [setting.space.candidate, *(setting.space.root / file.name for file in sources[1:])]
        self._sources = {os.path.normpath(path): source for path, source in zip(paths, sources, strict=True)}
        self.functions = Functions(triton_text.own_files(request, ()))  # the others join as they are made
        self.only_compiles = not request.kind.runs_candidate
        self.interprets = setting.device.type == "cpu" and not self.only_compiles
        times_count = not (self.only_compiles or self.interprets or request.kind.under_sanitizer)
        device_name = devices.name_of(setting.device) if times_count else None
        self.autotuners = Autotuners(self.functions, device_name, checks_the_rest=self.only_compiles)
        self.attempts: list[Attempt] = []
        self.interpreted = False
        self._ending: Fault | None = None
        self.goes_on_after_errors = False
        self._fresh: set[str] = set()  # the hashes of the kernels that were not in the cache
        self._early: dict[str, list[Future[Any]]] = {}
        self._open = False

    @contextmanager
    def installed(self) -> Iterator[None]:
        initialise, run = JITCallable.__init__, JITFunction.run

        def made(jit: Any, function: FunctionType) -> None:
            definition = self._definition(function)
            initialise(jit, in_own_file(function, definition) if definition else function)
            if definition:
                self.functions.register(definition)
                self.functions.made.append(jit)

        def launch(kernel: Any, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
            try:
                compiled = run(kernel, *args, grid=grid, warmup=True, **kwargs)
                if compiled is not None and not warmup:
                    self._launch(kernel, compiled, grid, args, kwargs)
                return compiled
            except Exception as error:
                if not (self.goes_on_after_errors and not self.autotuners.trying and self.failure(error)):
                    raise
                return None

        def listen(*, metadata: dict[str, Any], cache_hit: bool, **rest: Any) -> None:
            if not cache_hit:
                self._fresh.add(metadata["hash"])

        with ExitStack() as stack:
            for group in (knobs.runtime, knobs.compilation):
                stack.enter_context(group.scope())
            # Triton's own switch would hide the compiler's errors and bring back the interpreter's.
            knobs.runtime.interpret = False
            knobs.compilation.listener = listen
            stack.enter_context(compiler.cached_in_store())
            triton.set_allocator(_allocation.NullAllocator())  # not the last job's
            stack.enter_context(mock.patch.object(JITCallable, "__init__", made))
            stack.enter_context(mock.patch.object(triton.compiler, "compile", self._compile))
            stack.enter_context(self.autotuners.installed())
            if self.only_compiles or self.interprets:
                stack.enter_context(compiler.without_gpu(self._setting.arch))
                stack.enter_context(mock.patch.object(JITFunction, "run", launch))
            else:
                self._build_early(stack)
            self._open = True
            try:
                yield
            finally:
                self._open = False
                self._record()

    def _definition(self, function: FunctionType) -> Definition | None:
        code = function.__code__
        source = self._sources.get(os.path.normpath(code.co_filename))
        found = triton_text.definitions(source) if source else ()
        return next(
            (each for each in found if (each.name, each.first_line) == (code.co_name, code.co_firstlineno)), None
        )

    def _build_early(self, stack: ExitStack) -> None:
        """Start on the kernels as the last run launched them, side by side and while the reference runs.

        These builds only fill Triton's cache, where the real launches then find them.
        """
        last, files = launches.load(self._request), self._sources.values()
        if not last or (last.host, last.situation) != (
            triton_text.host_digest(files),
            launches.situation_of(self._request),
        ):
            return
        pool = ThreadPoolExecutor(min(_EARLY_BUILDS_AT_ONCE, len(os.sched_getaffinity(0))))
        stack.callback(pool.shutdown, cancel_futures=True)
        with suppress(Exception):  # the real launch meets the same error, and reports it
            kernels = TextModule(self._request.candidate, Functions([])).kernels
            target = triton.runtime.driver.active.get_current_target()
            for launch in last.launches:
                if restored := launches.restore(launch, kernels, {}):
                    source, options = restored
                    keys.launch_key(source)
                    self._early.setdefault(launch.kernel, []).append(
                        pool.submit(compiler.build, source, target, options)
                    )

    def _compile(self, source: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
        definition = self.functions.of(getattr(source, "fn", None))
        if not self._open or definition is None or target is None or options is None:
            return triton.compiler.compiler.compile(source, target=target, options=options, **rest)
        work = compiler.translate if self.autotuners.front_end_only else compiler.build
        attempt = Attempt(definition, launches.describe(source, target, options), self.autotuners.trying)
        started = time.monotonic()
        self._setting.on_event(Stage(f"Compiling {definition.name}"))
        wait(self._early.get(definition.name, ()))
        try:
            attempt.kernel = work(source, target, options)
        except OSError as error:
            raise self._end(f"Triton could not build {definition.name}: {error}.") from None
        except Exception as error:
            attempt.error = error
            attempt.diagnostic = compiler.explain(
                error, definition, self.functions, lambda: work(source, target, options)
            )
            raise
        finally:
            attempt.seconds = time.monotonic() - started
            self.attempts.append(attempt)
        self._setting.on_event(Stage("Running the candidate"))  # or a kernel that hangs would seem to be compiling
        return attempt.kernel

    def _launch(self, kernel: Any, compiled: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        compiler.check_fits(compiled)
        if not self.interprets:
            return
        if self._request.kind.measures_time:
            summary = "Triton's interpreter can check a kernel on the CPU, but timing one needs an NVIDIA GPU."
            self._ending = CannotTime("not_checked", summary)
            raise self._ending
        if compiled.metadata.global_scratch_size:  # as on a GPU, this fails unless the candidate set an allocator
            _allocation._allocator.get()(
                compiled.metadata.global_scratch_size, compiled.metadata.global_scratch_align, 0
            )
        bound = kernel.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in kernel.arg_names})
        bound.apply_defaults()
        for name, value in bound.arguments.items():
            if pretend_cuda.is_left_on_host(value):
                raise ValueError(f"The tensor for {name} was made without a device, so a GPU cannot reach it")
        extents = interpreter.checked_grid(grid(bound.arguments) if callable(grid) else grid)
        self.interpreted = True
        try:
            interpreter.launch(kernel, extents, bound.arguments)
        except WildStore as error:
            message = "This store lies outside every tensor that the kernel was given."
            marks = self._marks(error, message, "Check the offsets, and the mask at the end of the tensor.")
            self._ending = Fault("runtime_error", f"The kernel {kernel.__name__} wrote out of bounds.", marks)
            raise self._ending from None
        except Exception as error:
            if is_out_of_memory(error):
                raise
            # The compiler accepted the kernel, so this is the interpreter's shortcoming.
            why = str(error) if isinstance(error, Unsupported) else f"it fails on it ({describe(error)})"
            marks = tuple(
                replace(mark, severity="note") for mark in self._marks(error, "The interpreter stopped here.")
            )
            raise self.decline(why, marks) from None

    def _marks(self, error: BaseException, message: str, hint: str | None = None) -> tuple[Diagnostic, ...]:
        """On the innermost line of a kernel of the user's that the interpreter was running."""
        frames = traceback.walk_tb(error.__traceback__)
        places = [place for frame, line in frames if (place := self.functions.place(frame.f_code.co_filename, line))]
        sources = {source.name: source for source in self._sources.values()}
        return tuple(on_line(sources[file], line, message, hint) for file, line, _ in places[-1:])

    def decline(self, why: str, marks: tuple[Diagnostic, ...] = ()) -> Fault:
        return self._end(
            f"The candidate needs an NVIDIA GPU. Triton's interpreter cannot stand in, because {why}.", marks
        )

    def _end(self, summary: str, marks: tuple[Diagnostic, ...] = ()) -> Fault:
        self._ending = Fault("not_checked", summary, marks)
        return self._ending

    def take_ending(self) -> Fault | None:
        """The fault that a launch raised since this was last asked, whatever the candidate did with it."""
        ending, self._ending = self._ending, None
        return ending

    def failure(self, error: BaseException) -> Attempt | None:
        """The build that this error came from, which is then known to be fatal."""
        for cause in errors.causes(error):
            attempt = next((each for each in self.attempts if each.error is cause), None)
            if attempt is None and isinstance(cause, OutOfResources):
                attempt = self._too_large(cause)
            if attempt:
                attempt.fatal = True
                return attempt
        return None

    def _too_large(self, error: OutOfResources) -> Attempt | None:
        """Triton finds that a kernel does not fit only when it is launched."""
        seen = [value for frame, _ in traceback.walk_tb(error.__traceback__) for value in frame.f_locals.values()]
        for attempt in self.attempts:
            if attempt.kernel is not None and any(value is attempt.kernel for value in seen):
                unit = " bytes of" if error.name == "shared memory" else ""
                message = (
                    f"out of resource: {error.name}. {attempt.definition.name} needs {error.required:,}{unit} "
                    f"{error.name}, and sm_{attempt.kernel.metadata.target.arch} allows {error.limit:,}"
                )
                attempt.error, attempt.diagnostic = error, errors.on_kernel(attempt.definition, message)
                return attempt
        return None

    def counts(self, attempt: Attempt) -> bool:
        """Whether it is more than a configuration that the autotuner passed over."""
        return attempt.fatal or not attempt.config or self.autotuners.is_chosen(attempt.definition, attempt.config)

    def built(self) -> list[Built]:
        kernels = {each.kernel.hash: each for each in self.attempts if each.kernel is not None and self.counts(each)}
        return [Built(attempt.definition, attempt.kernel) for attempt in kernels.values()]

    def builds(self) -> tuple[Build, ...]:
        """One for each kernel, however many specialisations it has."""
        found = []
        for definition in dict.fromkeys(each.definition for each in self.attempts if each.kernel is not None):
            own = [each for each in self.attempts if each.definition == definition]
            fresh = any(each.kernel is not None and each.kernel.hash in self._fresh for each in own)
            found.append(Build("device" if fresh else "cached", sum(each.seconds for each in own), definition.name))
        return tuple(found)

    def _record(self) -> None:
        if self._request.kind.expects_errors or self._request.kind.under_sanitizer:
            return  # their sizes are not those that the user works at
        found = [
            replace(each.launch, failed=each.error is not None, tuned_out=not self.counts(each))
            for each in self.attempts
            if each.launch and (each.kernel is not None or each.fatal)
        ]
        if found:
            launches.save(self._request, list(dict.fromkeys(found)))
