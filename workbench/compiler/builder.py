"""Takes the place of torch's load_inline and load while a candidate runs."""

import contextlib
import dataclasses
import errno
import functools
import inspect
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

from torch.utils import cpp_extension

from workbench.compiler import loader, stock
from workbench.compiler.base import cache, flags, toolchain
from workbench.compiler.base.errors import MISREADINGS, BuildFailed, DiskFull, Rejected, ToolMissing, Unsplittable
from workbench.compiler.base.job import Job, Product
from workbench.compiler.base.recipe import Recipe, read_call
from workbench.compiler.base.tools import Tools
from workbench.compiler.fast.build import FastBuild
from workbench.core.events import Event, Log, OnEvent, Stage
from workbench.core.result import Build
from workbench.core.transcript import Transcript

__all__ = ["Attempt", "BuildFailed", "Builder", "ToolMissing"]

Extension = ModuleType | str  # a path, when is_python_module is False


@dataclasses.dataclass(frozen=True)
class Attempt:
    transcript: Transcript
    build: Build | None  # None if it failed
    cuda: bool


class Builder:
    """Builds the extensions of one job, and remembers every attempt, even those whose error the candidate swallows."""

    def __init__(
        self,
        root: Path,
        candidate: Path,
        arch: str,
        stock: bool,
        on_event: OnEvent,
        on_load: Callable[[ModuleType, bool], None],
        line_info: bool = False,
    ) -> None:
        self.attempts: list[Attempt] = []
        self.missing_tool: str | None = None
        self.disk_full = False
        self.taints_process = False
        self._root = root
        self._candidate = candidate
        self._arch = arch
        self._stock = stock
        self._on_event = on_event
        self._on_load = on_load
        self._line_info = line_info
        self._answers: dict[tuple[Recipe, str | None], Extension | BuildFailed] = {}
        self._loaded = cache.Lease()  # holds the copies that are loaded, which the candidate may open by name
        self._one_at_a_time = threading.RLock()
        self._telling = threading.Lock()
        self._last_event: Event | None = None

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        replaced: dict[str, Any] = {function: self._stand_in(function) for function in stock.ORIGINALS}
        if home := toolchain.find_cuda_home():
            replaced["CUDA_HOME"] = str(home)  # candidates read it to find headers and libraries
        with self._loaded, mock.patch.multiple(cpp_extension, **replaced):
            yield

    def build_unreached(
        self, function: str, args: Sequence[Any], kwargs: Mapping[str, Any], call_line: int | None
    ) -> None:
        """Build a call that was found in the text. What happens is in `attempts` and `missing_tool`."""
        try:
            recipe = read_call(function, args, kwargs, self._root)
            if not recipe.is_foreign:
                self._answer(recipe, call_line)
        except (BuildFailed, ToolMissing):
            pass
        except (TypeError, ValueError, AttributeError, OSError) as error:
            log = f"error: {error}\n".replace(f"{self._root.resolve()}/", "")
            self.attempts.append(Attempt(Transcript(function, call_line, (), (), log, True), None, False))

    def _stand_in(self, function: str) -> Callable[..., Any]:
        @functools.wraps(stock.ORIGINALS[function])
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            recipe = read_call(function, args, kwargs, self._root)
            if recipe.is_foreign:
                self.taints_process = True
                return stock.ORIGINALS[function](*args, **kwargs)
            return self._answer(recipe, None)

        return stand_in

    def _call_line(self) -> int | None:
        frame = inspect.currentframe()
        while frame and os.path.realpath(frame.f_code.co_filename) != os.path.realpath(self._candidate):
            frame = frame.f_back
        return frame.f_lineno if frame else None

    def _answer(self, recipe: Recipe, call_line: int | None) -> Extension:
        question = (recipe, os.environ.get(flags.ARCH_VARIABLE))
        with self._one_at_a_time:
            if question not in self._answers:
                try:
                    self._answers[question] = self._attempt(recipe, call_line or self._call_line())
                except ToolMissing as error:
                    self.missing_tool = str(error)
                    self.disk_full = isinstance(error, DiskFull)
                    raise
        answer = self._answers[question]
        if isinstance(answer, BuildFailed):
            raise BuildFailed(*answer.args)
        return answer

    def _attempt(self, recipe: Recipe, call_line: int | None) -> Extension | BuildFailed:
        started = time.perf_counter()
        streamed: list[str] = []
        self._last_event = None

        def stream(line: str) -> None:
            streamed.append(line)
            self._on_event(Log(line))

        def record(log: str, build: Build | None) -> None:
            if rest := log.removeprefix("".join(streamed)):
                self._on_event(Log(rest))
            self.attempts.append(Attempt(recipe.transcript(call_line, log, build is None), build, recipe.cuda))

        try:
            with cache.Lease() as lease:
                job = Job(lease, self._tell, Tools(), recipe, flags.arch_list(self._arch), self._line_info)
                product, extension = self._build_and_load(job, stream)
        except Rejected as rejection:
            record(rejection.log, None)
            return BuildFailed(f"Error building extension '{recipe.name}':\n{rejection.log}")
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise DiskFull from error
            raise ToolMissing(f"The build could not use its cache: {error}. Point XDG_CACHE_HOME elsewhere.") from error
        record(product.log, Build(product.kind, time.perf_counter() - started, recipe.name, product.note))
        if isinstance(extension, ModuleType):
            self._on_load(extension, recipe.cuda)
        return extension

    def _tell(self, event: Event) -> None:
        """Compilers run side by side, and several may announce the same stage."""
        with self._telling:
            if not isinstance(event, Stage) or event != self._last_event:
                self._on_event(event)
            self._last_event = event

    def _build_and_load(self, job: Job, stream: Callable[[str], None]) -> tuple[Product, Extension]:
        key = job.key(self._stock)
        if entry := job.lease.find(key):
            log, note = ((entry / name).read_bytes().decode() for name in ("log", "note"))
            product = Product(entry / "library.so", log, "cached", note or None)
            return product, self._load(job, product)
        product, extension = self._build_afresh(job, stream)
        files: dict[str, Path | bytes] = {"log": product.log.encode(), "note": (product.note or "").encode()}
        job.lease.store(key, files | {"library.so": product.library})
        return product, extension

    def _build_afresh(self, job: Job, stream: Callable[[str], None]) -> tuple[Product, Extension]:
        note = None
        if not self._stock:
            try:
                return self._build_fast(job)
            except Unsplittable as reason:
                note = f"Built the stock way, because {reason}."
                self._tell(Log(f"Building the stock way, because {reason}.\n"))
                job.tools = Tools()
        product = stock.build(job, note, stream)
        return product, self._load(job, product)

    def _build_fast(self, job: Job) -> tuple[Product, Extension]:
        try:
            build = FastBuild(job)
            product = build.run()
        except MISREADINGS as error:
            raise Unsplittable(f"the splitter could not read the sources ({error!r})") from error
        try:
            return product, self._load(job, product)
        except Rejected as rejection:
            if build.is_to_blame_for(rejection.log):
                raise Unsplittable("host code uses a function that exists only for the device") from rejection
            raise

    def _load(self, job: Job, product: Product) -> Extension:
        self.taints_process |= loader.taints_process(job)
        try:
            return loader.load(job, product.library, self._loaded.scratch())
        except Rejected as rejection:
            raise Rejected(product.log + rejection.log) from rejection
