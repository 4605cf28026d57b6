"""All that the steps of one build share."""

import dataclasses
import functools
import uuid
from collections.abc import Callable
from pathlib import Path

from workbench.compiler import cache, includes, libraries, toolchain
from workbench.compiler.recipe import Recipe
from workbench.compiler.tools import Tools
from workbench.core.events import OnEvent
from workbench.core.result import BuildKind


@dataclasses.dataclass(frozen=True)
class Product:
    library: Path
    log: str
    kind: BuildKind
    note: str | None = None


@dataclasses.dataclass
class Job:
    recipe: Recipe
    architectures: str  # in torch's notation
    line_info: bool
    lease: cache.Lease
    on_event: OnEvent
    tools: Tools = dataclasses.field(default_factory=Tools)
    # Whoever made the job may want the tools' output line by line, where a step is slow enough for that to matter.
    on_line: Callable[[str], None] | None = None

    @functools.cached_property
    def headers(self) -> includes.LocalHeaders:
        return includes.LocalHeaders(self.recipe)

    @functools.cached_property
    def module_name(self) -> str:
        return self.recipe.module_name(self.headers.files)

    def key(self, stock: bool) -> str:
        """Names the finished library. The job's folder is no part of it, nor is the extension's name."""
        recipe = self.recipe
        return cache.key(
            "stock" if stock else _own_version(),
            toolchain.identity(recipe.cuda),
            self.module_name,
            [(file.name, file.text) for file in (*recipe.sources, *self.headers.files)],
            self.headers.complete or uuid.uuid4().hex,
            (recipe.cflags, recipe.cuda_cflags, recipe.ldflags, includes.linked_files(recipe)),
            [self.tidy(f"{folder}/") for folder in recipe.include_dirs],
            recipe.cuda and (self.architectures, self.line_info),
            libraries.wants_driver(recipe) and libraries.driver(),
        )

    def tidy(self, log: str) -> str:
        """Name local files as the user does, so that a stored log holds for the next job's folder too."""
        return log.replace(f"{self.recipe.root}/", "")


@functools.cache
def _own_version() -> str:
    """A newer workbench may build differently, so it trusts nothing that an older one finished."""
    return cache.key([path.read_bytes() for path in sorted(Path(__file__).parent.glob("native/*"))])
