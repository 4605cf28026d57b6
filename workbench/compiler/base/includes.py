"""Finds the user's own headers and libraries, whose contents belong in a build's cache key."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.compiler.base import toolchain
from workbench.compiler.base.recipe import File, Recipe

# Generous on purpose: it also sees includes in comments and in dead branches, which can only make a key stricter.
_INCLUDE = re.compile(r"""(?:\#\s*include(?:_next)?\b|__has_include\s*\()\s*(?:"([^"\n]+)"|<([^>\n]+)>|([A-Z_]))?""")
_INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_FORCED_OPTIONS = ("-include", "-imacros", "--pre-include")


def option_values(flags: Sequence[str], options: Sequence[str]) -> Iterator[str]:
    """The values of `-I x`, `-Ix` and `-I=x`."""
    for flag, following in zip(flags, [*flags[1:], ""], strict=False):
        for option in options:
            if flag.startswith(option):
                yield flag.removeprefix(option).removeprefix("=") or following


def _is_toolchain(folder: Path) -> bool:
    toolkit = toolchain.find_toolkit()
    own = (toolchain.torch_dir(), toolkit.include.parent if toolkit else None, *toolchain.library_wheels())
    return folder == Path("/usr/include") or any(home and folder.is_relative_to(home.resolve()) for home in own)


class LocalHeaders:
    """The headers outside the toolchain that the C++ sources reach, or the CUDA sources. Each has its own flags."""

    def __init__(self, recipe: Recipe, cuda: bool) -> None:
        self._recipe = recipe
        own_flags = recipe.cuda_cflags if cuda else recipe.cflags
        flags = recipe.rooted([part for flag in own_flags for part in flag.split(",")])
        flags = [flag.removeprefix("-Xcompiler=") for flag in flags]
        named = [Path(value) for value in option_values(flags, _INCLUDE_OPTIONS)]
        for variable in ("CPATH", "CPLUS_INCLUDE_PATH"):
            named += map(Path, os.environ.get(variable, "").split(os.pathsep))
        folders = [folder.resolve() for folder in (*recipe.include_dirs, *named) if folder.is_absolute()]
        self._folders = [folder for folder in folders if not _is_toolchain(folder)]
        self._files: dict[Path, File] = {}
        self.complete = True  # False when a macro names a header, so that only the compiler knows which
        forced = [self.find(name, None) for name in option_values(flags, _FORCED_OPTIONS)]
        sources = [source for source in recipe.sources if (source.is_cuda and recipe.cuda) == cuda]
        pending = [*sources, *filter(None, forced)]
        seen = set(pending)
        while pending:
            file = pending.pop()
            for quoted, angled, computed in _INCLUDE.findall(file.text):
                self.complete &= not computed
                header = self.find(quoted or angled, file if quoted else None) if quoted or angled else None
                if header and header not in seen:
                    seen.add(header)
                    pending.append(header)
        self.files = tuple(self._files.values())

    def find(self, name: str, quoted_in: File | None) -> File | None:
        """Resolve an include as the compilers do: a quoted one is first looked for beside the file that names it."""
        beside = quoted_in and (quoted_in.path.parent if quoted_in.path else self._recipe.build_directory)
        name = os.fsdecode(name.encode("latin-1", "replace"))
        places = (
            [Path(name)] if os.path.isabs(name) else [folder / name for folder in (beside, *self._folders) if folder]
        )
        path = next((place.resolve() for place in places if os.path.isfile(place)), None)
        if path is None or _is_toolchain(path):
            return None
        if path not in self._files:
            self._files[path] = File.read(path, self._recipe.root)
        return self._files[path]


def linked_files(recipe: Recipe) -> list[bytes]:
    """The contents of the objects and static libraries that the link flags name."""
    flags = recipe.rooted(recipe.ldflags)
    paths = [Path(flag) for flag in flags if flag.endswith((".o", ".a"))]
    folders = [Path(folder) for folder in option_values(flags, ["-L"]) if not _is_toolchain(Path(folder).resolve())]
    paths += [folder / f"lib{name}.a" for name in option_values(flags, ["-l"]) for folder in folders]
    return [path.read_bytes() for path in paths if path.is_absolute() and path.is_file()]
