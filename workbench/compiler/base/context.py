"""What the steps of one build share, and what a build ends with."""

import dataclasses
import functools
import uuid
from pathlib import Path

from workbench.compiler.base import cache, includes, libraries, toolchain
from workbench.compiler.base.recipe import File, Recipe
from workbench.compiler.base.tools import ToolRunner
from workbench.core.events import OnEvent
from workbench.core.result import BuildKind

NATIVE_DIR = Path(__file__).parents[1] / "native"
_FORMAT = 4  # raise it when the same sources should no longer give the library that is in users' caches


@dataclasses.dataclass(frozen=True)
class BuiltLibrary:
    """A library that is ready to load, with what the compilers said while they made it."""

    library: Path
    log: str
    kind: BuildKind
    note: str | None = None  # why it was built the stock way
    is_partial: bool = False  # some of its kernels are left out, so it is never stored


@dataclasses.dataclass
class ToolContext:
    """What is needed to run tools and cache their output, even with no extension to build."""

    lease: cache.Lease
    on_event: OnEvent
    tools: ToolRunner
    # Give up on host code that has no precompiled header yet, instead of spending a minute on torch's headers.
    quick_only: bool = dataclasses.field(default=False, kw_only=True)


@dataclasses.dataclass
class BuildContext(ToolContext):
    """One extension to build: what is asked for, for which GPUs, and the means to do it."""

    recipe: Recipe
    architectures: str  # in torch's notation
    line_info: bool

    @functools.cached_property
    def local_headers(self) -> dict[bool, includes.LocalHeaders]:
        """For the C++ sources under False, and the CUDA sources under True."""
        return {cuda: includes.LocalHeaders(self.recipe, cuda) for cuda in (False, True)}

    @property
    def header_files(self) -> list[File]:
        return [file for headers in self.local_headers.values() for file in headers.files]

    @functools.cached_property
    def module_name(self) -> str:
        return self.recipe.module_name(self.header_files)

    def key(self, stock: bool) -> str:
        """The cache key of the finished library. It depends on neither the job's folder nor the extension's name."""
        recipe = self.recipe
        knows_all_headers = all(headers.complete for headers in self.local_headers.values())
        return cache.key(
            "stock" if stock else native_version(),
            toolchain.identity(recipe.cuda),
            self.module_name,
            [(file.name, file.text) for file in (*recipe.sources, *self.header_files)],
            knows_all_headers or uuid.uuid4().hex,  # an unknown header may have changed, so nothing is reused
            (recipe.cflags, recipe.cuda_cflags, recipe.ldflags, includes.linked_files(recipe)),
            self.search_path(),
            recipe.cuda and (self.architectures, self.line_info),
            libraries.wants_driver(recipe) and libraries.driver(),
            *recipe.newer_arguments,
        )

    def search_path(self) -> list[str]:
        """Where headers are looked for, and the state of those that are found there but left to the compiler."""
        stamps = sorted({stamp for headers in self.local_headers.values() for stamp in headers.stamps})
        return [*(self.with_relative_paths(f"{folder}/") for folder in self.recipe.include_dirs), *stamps]

    def with_relative_paths(self, log: str) -> str:
        """Name local files as the user does, so that a stored log holds for the next job's folder too."""
        return log.replace(f"{self.recipe.root}/", "")


@functools.cache
def native_version(pattern: str = "*") -> str:
    """A hash of the code that a fast build adds to the user's: the files in native/ that match."""
    files = [path.read_bytes() for path in sorted(NATIVE_DIR.rglob(pattern)) if path.is_file()]
    return cache.key(files, _FORMAT if pattern == "*" else 1)
