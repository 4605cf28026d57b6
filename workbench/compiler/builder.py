"""Takes the place of torch's load_inline and load while a candidate runs."""

import contextlib
import dataclasses
import errno
import functools
import inspect
import os
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from msgspec.structs import replace
from torch.utils import cpp_extension

from workbench.compiler import left_out, loader, stock
from workbench.compiler.base import architectures, cache, flags, toolchain
from workbench.compiler.base.context import BuildContext, BuiltLibrary
from workbench.compiler.base.errors import SPLITTER_FAULTS, BuildFailed, DiskFull, Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.recipe import Recipe, read_call
from workbench.compiler.base.tools import ToolRunner
from workbench.compiler.fast.build import FastBuild
from workbench.core.events import Event, Log, OnEvent, Stage
from workbench.core.result import Build
from workbench.core.transcript import Transcript

__all__ = ["Attempt", "BuildFailed", "Builder", "ToolMissing"]

Extension = ModuleType | str  # a path, when is_python_module is False
_Outcome = tuple[BuiltLibrary, Extension, left_out.PartialBuild | None]


@dataclasses.dataclass(frozen=True)
class Attempt:
    """One try at building an extension, for the job's result."""

    transcript: Transcript
    build: Build | None  # None if it failed
    cuda: bool


@dataclasses.dataclass(frozen=True)
class LoadedLibrary:
    """An extension that is in this process, with all that it takes to build it again."""

    extension: Extension
    recipe: Recipe
    architectures: str
    transcript: Transcript

    @property
    def path(self) -> Path:
        return _path_of(self.extension)


def _path_of(extension: Extension) -> Path:
    return Path(extension if isinstance(extension, str) else extension.__file__ or "")


def _store(context: BuildContext, key: str, built: BuiltLibrary) -> None:
    files: dict[str, Path | bytes] = {"log": built.log.encode(), "note": (built.note or "").encode()}
    context.lease.store(key, files | {"library.so": built.library})


class Builder:
    """Builds the extensions of one job: from the cache, else the fast way, else the stock way.

    It remembers every attempt, even those whose error the candidate swallows.
    """

    def __init__(
        self,
        root: Path,
        candidate: Path,
        arch: str,
        stock: bool,
        on_event: OnEvent,
        on_load: Callable[[Extension, bool], None],
        line_info: bool = False,
        arch_chosen: bool = False,
        helpers: Mapping[str, str] | None = None,
        problems_files: Collection[str] = (),
    ) -> None:
        """`arch_chosen`: the user named `arch`, so it wins over the candidate's own TORCH_CUDA_ARCH_LIST.
        `helpers`: the names of the candidate's other files, by their paths below `root`.
        `problems_files`: the paths of files whose builds are not the candidate's, and are left to torch.
        """
        self.attempts: list[Attempt] = []
        self.libraries: list[LoadedLibrary] = []
        self.on_library: Callable[[LoadedLibrary], None] = lambda library: None
        # With a purpose, a build may leave out the kernels that earlier runs for it did not use. See `complete`.
        self.purpose: str | None = None
        self.builds_all = False  # even then, and it only notes the kernels that are used
        self.missing_tool: str | None = None
        self.disk_full = False
        self.taints_process = False
        self._root = root
        self._candidate = candidate
        self._helpers = helpers or {}
        self._problems_files = problems_files
        self._arch = arch
        self._arch_chosen = arch_chosen
        self._inherited_arch_list = os.environ.get(architectures.VARIABLE, "")
        self._stock = stock
        self._on_event = on_event
        self._on_load = on_load
        self._line_info = line_info
        self._extensions: dict[tuple[Recipe, str | None], Extension | BuildFailed] = {}
        self._loaded = cache.Lease()  # holds the copies that are loaded, which the candidate may open by name
        self._partial: list[tuple[left_out.PartialBuild, Callable[[BuiltLibrary], None]]] = []
        self._open_builds = contextlib.ExitStack()
        self._build_lock = threading.RLock()
        self._emit_lock = threading.Lock()
        self._last_event: Event | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        """Send calls of torch's load_inline and load to this builder."""
        replaced: dict[str, Any] = {function: self._replacement(function) for function in stock.ORIGINALS}
        if home := toolchain.find_cuda_home():
            replaced["CUDA_HOME"] = str(home)  # candidates read it to find headers and libraries
        with self._loaded, self._open_builds, mock.patch.multiple(cpp_extension, **replaced):
            yield

    @property
    def is_partial(self) -> bool:
        """Whether kernels were left out that are not yet known to compile."""
        return bool(self._partial)

    @property
    def kernels_compiling(self) -> int:
        """How many were left out of the builds that are still at work."""
        return sum(one.build.left_out for one, _ in self._partial if one.build.is_compiling)

    def complete(self, allows: left_out.AllowsSharedBytes) -> bool:
        """Wait for the kernels that were left out. False if the run has to be repeated with all of them built first."""
        while self._partial:
            partial, store = self._partial.pop(0)
            if (built := partial.complete(allows)) is None:
                return False
            with contextlib.suppress(OSError):
                store(built)
            attempt = self.attempts[partial.attempt]
            transcript = replace(attempt.transcript, log=built.log)
            self.attempts[partial.attempt] = dataclasses.replace(attempt, transcript=transcript)
        return True

    def remember_usage(self, purpose: str) -> None:
        for library in self.libraries:
            left_out.remember_usage(library.path, purpose)

    def build_unreached(
        self,
        function: str,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        call_line: int | None,
        helper_call: tuple[str, int] | None = None,
    ) -> None:
        """Build a call that was found in the text. What happens is in `attempts` and `missing_tool`."""
        try:
            recipe = read_call(function, args, kwargs, self._root)
            if not recipe.needs_torch_builder:
                self._extension_for(recipe, call_line, helper_call)
        except (BuildFailed, ToolMissing):
            pass
        except (TypeError, ValueError, AttributeError, OSError) as error:
            log = f"error: {error}\n".replace(f"{self._root.resolve()}/", "")
            self.attempts.append(Attempt(Transcript(function, call_line, (), (), log, True, helper_call), None, False))

    def _replacement(self, function: str) -> Callable[..., Any]:
        @functools.wraps(stock.ORIGINALS[function])
        def replacement(*args: Any, **kwargs: Any) -> Any:
            recipe = read_call(function, args, kwargs, self._root)
            if recipe.needs_torch_builder or self._is_problems_call():
                self.taints_process = True
                return stock.ORIGINALS[function](*args, **kwargs)
            return self._extension_for(recipe, self._call_line(), self._helper_call())

        return replacement

    def _call_line(self) -> int | None:
        frame = inspect.currentframe()
        while frame and os.path.realpath(frame.f_code.co_filename) != os.path.realpath(self._candidate):
            frame = frame.f_back
        return frame.f_lineno if frame else None

    def _is_problems_call(self) -> bool:
        paths = (os.path.normpath(frame.f_code.co_filename) for frame, _ in traceback.walk_stack(None))
        own = (path for path in paths if path in self._helpers or path in self._problems_files)
        return next(own, None) in self._problems_files

    def _helper_call(self) -> tuple[str, int] | None:
        frame = inspect.currentframe()
        while frame and (path := os.path.normpath(frame.f_code.co_filename)) != str(self._candidate):
            if path in self._helpers:
                return self._helpers[path], frame.f_lineno
            frame = frame.f_back
        return None

    def _extension_for(self, recipe: Recipe, call_line: int | None, helper_call: tuple[str, int] | None) -> Extension:
        """Build once for each recipe. A repeated call gets the same extension, or the same error."""
        key = (recipe, os.environ.get(architectures.VARIABLE))
        with self._build_lock:
            if key not in self._extensions:
                try:
                    self._extensions[key] = self._attempt(recipe, call_line or self._call_line(), helper_call)
                except ToolMissing as error:
                    self.missing_tool = str(error)
                    self.disk_full = isinstance(error, DiskFull)
                    raise
        known = self._extensions[key]
        if isinstance(known, BuildFailed):
            raise BuildFailed(*known.args)
        return known

    def _attempt(
        self, recipe: Recipe, call_line: int | None, helper_call: tuple[str, int] | None
    ) -> Extension | BuildFailed:
        started = time.perf_counter()
        streamed: list[str] = []
        self._last_event = None

        def stream(line: str) -> None:
            streamed.append(line)
            self._on_event(Log(line))

        def record(log: str, build: Build | None, is_whole: bool = True) -> None:
            if is_whole and (rest := log.removeprefix("".join(streamed))):
                self._on_event(Log(rest))
            folder = os.path.relpath(self._candidate.parent, self._root)
            transcript = replace(
                recipe.transcript(call_line, log, build is None), helper_call=helper_call, folder=folder
            )
            self.attempts.append(Attempt(transcript, build, recipe.cuda))

        try:
            with contextlib.ExitStack() as held:
                lease = held.enter_context(cache.Lease())
                context = BuildContext(
                    lease, self._emit, ToolRunner(), recipe, self._architectures(recipe), self._line_info
                )
                built, extension = self._build_and_load(context, stream, held)
        except Rejected as rejection:
            record(rejection.log, None)
            return BuildFailed(f"Error building extension '{recipe.name}':\n{rejection.log}")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise DiskFull from error
            raise ToolMissing(f"The build could not use its cache: {error}. Point XDG_CACHE_HOME elsewhere.") from error
        record(
            built.log, Build(built.kind, time.perf_counter() - started, recipe.name, built.note), not built.is_partial
        )
        self.libraries.append(LoadedLibrary(extension, recipe, context.architectures, self.attempts[-1].transcript))
        self.on_library(self.libraries[-1])
        self._on_load(extension, recipe.cuda)
        return extension

    def _architectures(self, recipe: Recipe) -> str:
        listed = os.environ.get(architectures.VARIABLE, "")
        is_candidates_own = recipe.cuda and listed != self._inherited_arch_list
        return architectures.for_build(self._arch, self._arch_chosen, listed if is_candidates_own else "")

    def _emit(self, event: Event) -> None:
        """Compilers run side by side, and several may announce the same stage."""
        with self._emit_lock:
            if not isinstance(event, Stage) or event != self._last_event:
                self._on_event(event)
            self._last_event = event

    def _build_and_load(
        self, context: BuildContext, stream: Callable[[str], None], held: contextlib.ExitStack
    ) -> tuple[BuiltLibrary, Extension]:
        """`held` is what the build has open. A partial build takes that over."""
        key = context.key(self._stock)
        if entry := context.lease.find(key):
            log, note = ((entry / name).read_bytes().decode() for name in ("log", "note"))
            built = BuiltLibrary(entry / "library.so", log, "cached", note or None)
            return built, self._load(context, built)
        built, extension, partial = self._build_uncached(context, stream)
        if partial:
            held.callback(partial.build.close)
            self._open_builds.push(held.pop_all())
            self._partial.append((partial, functools.partial(_store, context, key)))
            # The log is sent once, when it is as whole as it will get.
            self._open_builds.callback(lambda: self._on_event(Log(self.attempts[partial.attempt].transcript.log)))
        else:
            _store(context, key, built)
        return built, extension

    def _build_uncached(self, context: BuildContext, stream: Callable[[str], None]) -> _Outcome:
        flags.require_toolchain(context.recipe, context.architectures)
        note = None
        if not self._stock:
            try:
                return self._build_fast(context)
            except Unsplittable as reason:
                note = f"The standard build was used, because {reason}."
                self._emit(Log(f"Using the standard build, because {reason}.\n"))
                context.tools = ToolRunner()
        built = stock.build(context, note, stream)
        return built, self._load(context, built), None

    def _build_fast(self, context: BuildContext) -> _Outcome:
        with contextlib.ExitStack() as unless_partial:
            try:
                build = unless_partial.enter_context(contextlib.closing(FastBuild(context)))
                built = build.run(self.purpose, self.builds_all)
            except SPLITTER_FAULTS as error:
                raise Unsplittable(f"the splitter could not read the sources ({error!r})") from error
            try:
                extension = self._load(context, built)
            except Rejected as rejection:
                if build.split_may_have_caused(rejection.log):
                    raise Unsplittable("host code uses a function that exists only for the device") from rejection
                raise
            if not built.is_partial:
                return built, extension, None
            unless_partial.pop_all()
        assert self.purpose
        return built, extension, left_out.PartialBuild(build, _path_of(extension), self.purpose, len(self.attempts))

    def _load(self, context: BuildContext, built: BuiltLibrary) -> Extension:
        self.taints_process |= loader.taints_process(built.library)
        loader.leave_in_build_directory(context, built.library)
        try:
            return loader.load(context, built.library, self._loaded.scratch())
        except Rejected as rejection:
            raise Rejected(built.log + rejection.log) from rejection
