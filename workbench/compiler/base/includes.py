"""Finds the user's own headers and libraries, whose contents belong in a build's cache key."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.compiler.base import toolchain
from workbench.compiler.base.recipe import File, Recipe

# Generous on purpose: it also sees includes in comments and in dead branches, which can only make a key stricter.
_INCLUDE = re.compile(
    r"""(?:\#\s*include(?:_next)?\b|__has_include(?:_next)?\s*\()\s*(?:"([^"\n]+)"|<([^>\n]+)>|([A-Z_]|\w+(?=[()])))?"""
)
_INCLUDE_OPTIONS = ("-I", "-isystem", "-iquote", "-idirafter", "--include-path", "--system-include")
_FORCED_OPTIONS = ("-include", "-imacros", "--pre-include")
_HANDS_ON = ("-Xcompiler", "--compiler-options", "-Xpreprocessor", "-Xlinker")
_SYSTEM_INCLUDES = (Path("/usr/local/include"), Path("/usr/include"))
_SYSTEM_LIBRARIES = ("/usr/local/lib",)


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


def _environment_folders(*variables: str) -> list[Path]:
    return [Path(folder) for name in variables for folder in os.environ.get(name, "").split(os.pathsep) if folder]


def _stamp(path: Path) -> str:
    status = path.stat()
    return f"{path} {status.st_ino} {status.st_size} {status.st_mtime_ns}"


def _unwrapped(flags: Sequence[str]) -> list[str]:
    """The flags, with those that are handed on through `-Xcompiler`, `-Wp,` or `-Wl,` taken out of their wrapping."""
    parts = []
    for before, flag in zip(["", *flags], flags, strict=False):
        option, _, value = flag.partition("=")
        if option in _HANDS_ON and value:
            parts += value.replace(",", " ").split()
        elif flag not in _HANDS_ON:
            parts += flag.replace(",", " ").split() if before in _HANDS_ON else flag.split(",")
    return parts


class LocalHeaders:
    """The headers outside the toolchain that the C++ sources reach, or the CUDA sources. Each has its own flags."""

    def __init__(self, recipe: Recipe, cuda: bool) -> None:
        self._recipe = recipe
        own_flags = list(recipe.cflags)
        if cuda:
            before, after = (shlex.split(os.environ.get(f"NVCC_{end}_FLAGS", "")) for end in ("PREPEND", "APPEND"))
            own_flags = [*before, *recipe.cuda_cflags, *after]
        flags = recipe.rooted(_unwrapped(own_flags))
        named = [Path(value) for value in option_values(flags, _INCLUDE_OPTIONS)]
        named += _environment_folders("CPATH", "CPLUS_INCLUDE_PATH")
        installed = [*_environment_folders("CUDA_INC_PATH"), *(home / "include" for home in toolchain.cudnn_homes())]
        self._installed = [*installed, *_SYSTEM_INCLUDES]
        self.stamps: set[str] = set()  # of the headers that are found in those folders, which the compilers read there
        folders = [folder.resolve() for folder in (*recipe.include_dirs, *named) if folder.is_absolute()]
        self._folders = [folder for folder in folders if not _is_toolchain(folder)]
        self._files: dict[Path, File] = {}
        # False when a macro names a header, or a file holds flags, so that only the compiler knows what it reads
        self.complete = not any(flag.startswith(("@", "-optf", "--options-file")) for flag in flags)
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
                elif not header and (quoted or angled):
                    self._stamp_installed(quoted or angled)
        self.files = tuple(self._files.values())

    def _stamp_installed(self, name: str) -> None:
        """Note a header of an installed library, and those that it includes. The system's own are not followed."""
        pending: list[tuple[str, list[Path]]] = [(name, [])]
        while pending:
            name, beside = pending.pop()
            for path in (folder / name for folder in (*beside, *self._installed)):
                if os.path.isfile(path) and (stamp := _stamp(path := path.resolve())) not in self.stamps:
                    self.stamps.add(stamp)
                    if not path.is_relative_to("/usr/include") and not _is_toolchain(path):
                        included = _INCLUDE.findall(path.read_text("latin-1"))
                        pending += [(quoted or angled, [path.parent]) for quoted, angled, _ in included]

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


def linked_files(recipe: Recipe) -> list[bytes | str]:
    """The contents of the objects and static libraries that the link flags name, and the state of the shared ones."""
    flags = recipe.rooted(_unwrapped(recipe.ldflags))
    named = [*option_values(flags, ["-L"]), *map(str, _environment_folders("LIBRARY_PATH")), *_SYSTEM_LIBRARIES]
    folders = [Path(folder) for folder in named if not _is_toolchain(Path(folder).resolve())]
    paths = [Path(flag) for flag in flags if not flag.startswith("-")]
    for name in option_values(flags, ["-l"]):
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.a", f"lib{name}.so"]
        paths += [folder / file for folder in folders for file in files]
    found = [path for path in paths if path.is_absolute() and os.path.isfile(path)]
    return [_stamp(path) if ".so" in path.suffixes else path.read_bytes() for path in found]
