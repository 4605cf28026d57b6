"""Finds the modules, sources and data files that a candidate or a problem can reach, from its text alone.

Imports are followed as Python would. A path is usually put together from pieces, so every string that names a folder
is tried with every string that names a file. That may find a file too many.
"""

import os
import posixpath
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from workbench.core.request import BINARY_SUFFIXES, Source
from workbench.core.sent import size_text
from workbench.source import mentions
from workbench.source.mentions import Mentions
from workbench.source.project_disk import Disk, may_hold_secrets, project_top

SUFFIXES = (".cu", ".cuh", ".h", ".hh", ".hpp", ".hxx", ".c", ".cc", ".cpp", ".cxx", ".inl", ".inc", ".ptx")
_TEXT_SUFFIXES = (".json", ".jsonl", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".txt", ".csv", ".tsv")
_TEMPLATE_SUFFIXES = (".jinja", ".jinja2", ".j2", ".tmpl", ".template", ".in")
DATA_SUFFIXES = (*_TEXT_SUFFIXES, *_TEMPLATE_SUFFIXES, *BINARY_SUFFIXES)

# The worker needs these itself, so no file of the user's takes their place.
_WORKERS_PACKAGES = ("torch", "triton", "numpy", "sympy", "msgspec", "psutil", "filelock", "workbench")
RESERVED_MODULES = frozenset({*sys.stdlib_module_names, *_WORKERS_PACKAGES})

MAX_FILES = 2000
MAX_BYTES = 25_000_000
MAX_FILE_BYTES = 5_000_000
_MAX_FOLDERS = 200
_LEVELS_WITHOUT_PROJECT = 2
_SOURCE_FOLDERS = ("src", "python")


class TooLarge(Exception):
    """The files are over a limit. The message is for the user."""


@dataclass(frozen=True)
class Project:
    """The files that a candidate or a problem uses, named relative to its folder, and how it imports them."""

    files: tuple[Source, ...] = ()
    folder: Path | None = None  # None for a text that lies nowhere
    name: str = ""
    package: str = ""
    roots: tuple[str, ...] = (".",)
    withheld: tuple[str, ...] = ()
    given: tuple[Source, ...] = ()  # those of `files` that its format supplied
    searched: tuple[Path, ...] = field(default=(), compare=False)  # folders in which a new file could join it

    def path_of(self, name: str) -> Path:
        return Path(os.path.normpath((self.folder or Path()) / name))


def used_by(path: Path, text: str, text_of: Callable[[Path], str | None]) -> Project:
    """`path` is the file with that text, or the folder that it stands for. `text_of` reads a file, or returns None.

    Raises `TooLarge`.
    """
    return _Search(Path(os.path.abspath(path)), text, text_of).project()


def check_limits(user: str, sizes: dict[str, int]) -> None:
    """Raises `TooLarge` if the files that `user` uses, with these sizes in bytes, are over a limit."""
    total = sum(sizes.values())
    if len(sizes) > MAX_FILES:
        fault = f"uses more than {MAX_FILES:,} files, which is the limit"
    elif total > MAX_BYTES:
        fault = f"uses {size_text(total)} of files, and the limit is {size_text(MAX_BYTES)}"
    elif max(sizes.values(), default=0) > MAX_FILE_BYTES:
        fault = f"uses a file that is over the limit of {size_text(MAX_FILE_BYTES)}"
    else:
        return
    largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]
    named = ", ".join(f"{name} ({size_text(sizes[name])})" for name in largest)
    advice = "Install a large package, and open large data by its absolute path, on the machine that runs the job."
    raise TooLarge(f"{user} {fault}. The largest: {named}. {advice}")


class _Search:
    def __init__(self, path: Path, text: str, text_of: Callable[[Path], str | None]) -> None:
        self._path, self._text, self._text_of = path, text, text_of
        self._folder = folder = path if os.path.isdir(path) else path.parent
        self._disk = Disk()
        self._top = project_top(folder)
        self._texts: dict[Path, str] = {}
        self._sizes: dict[Path, int] = {}
        self._withheld: set[Path] = set()
        # The Python files, each with its folder. The first is the text itself.
        self._code: list[tuple[Path, Mentions]] = [(folder, mentions.in_python(text))]
        self._package_root = self._above_package()
        self._used_roots = {self._package_root}
        nearby = (folder, *folder.parents)[: _LEVELS_WITHOUT_PROJECT + 1][-1]
        self._reach = min(nearby, self._top or folder, self._package_root, key=lambda each: len(each.parts))
        self._added_roots: list[Path] = []
        self._folders: list[Path] = []  # in which sources and data are looked for

    def project(self) -> Project:
        seen = 0
        while seen < len(self._code):  # a new module may name a folder in which an earlier one's files lie
            self._follow_imports()
            seen = len(self._code)
            self._follow_strings()
        self._follow_includes()
        self._check_limits()
        known = [*self._roots(), *sorted(self._used_roots)]
        # In a package, a module beside the file must not hide an installed one.
        hidden = {self._folder} - {self._package_root, *self._added_roots}
        return Project(
            tuple(sorted((Source(self._name(p), text) for p, text in self._texts.items()), key=lambda file: file.name)),
            self._folder,
            "" if self._path == self._folder else self._path.name.encode(errors="replace").decode(),
            ".".join(self._folder.relative_to(self._package_root).parts),
            tuple(self._name(root) for root in dict.fromkeys(known) if root in self._used_roots - hidden),
            tuple(sorted(map(self._name, self._withheld))),
            searched=self._disk.listed,
        )

    def _name(self, path: Path) -> str:
        return os.path.relpath(path, self._folder)

    # Modules

    def _above_package(self) -> Path:
        """The folder from which the text's own package is imported. A package need not have `__init__.py`."""
        levels = max((len(name) - len(name.lstrip(".")) for name in self._code[0][1].imports), default=0)
        root = self._folder
        while root.name and root.name.isprintable() and "." not in root.name:
            if levels <= 0 and not (root.name.isidentifier() and os.path.isfile(root / "__init__.py")):
                break
            root, levels = root.parent, levels - 1
        return root

    def _roots(self) -> list[Path]:
        tops = [self._folder, *([self._top] if self._top else [])]
        in_tops = [top / name for top in tops for name in _SOURCE_FOLDERS if self._disk.has_folder(top, name)]
        return list(dict.fromkeys([*self._added_roots, self._package_root, *tops, *in_tops]))

    def _follow_imports(self) -> None:
        """A file that adds to `sys.path` may make earlier imports resolve, so it starts the round again."""
        followed = 0
        imported: set[str] = set()
        while followed < len(self._code):
            folder, said = self._code[followed]
            followed += 1
            if added := [root for root in self._search_path(folder, said) if root not in self._added_roots]:
                self._added_roots += added
                followed, imported = 0, set()
                continue
            for name in said.imports:
                if name.startswith("."):
                    self._import_relative(folder, name)
                elif name not in imported:
                    imported.add(name)
                    self._import(name.split("."))
            if said.lists_modules and self._disk.has_file(folder, "__init__.py"):
                for path in self._disk.find(folder, "**/*.py"):
                    self._add(path)

    def _search_path(self, folder: Path, said: Mentions) -> list[Path]:
        """The folders that a file may put on `sys.path`."""
        if not said.changes_search_path:
            return []
        absolute = [Path(os.path.normpath(each)) for each in said.absolute_paths if os.path.isdir(each)]
        outside = [each for each in absolute if not {"site-packages", "dist-packages"}.intersection(each.parts)]
        bases = self._bases(folder, said)
        named = self._named_folders(bases, said.strings)
        return [*(each for each in named if each not in bases or self._is_top_level(each)), *outside]

    def _is_top_level(self, folder: Path) -> bool:
        """Whether its modules have names of their own: `import transformers` never means mylib/transformers."""
        return not self._disk.has_file(folder, "__init__.py")

    def _import(self, parts: list[str]) -> None:
        if parts[0] in RESERVED_MODULES or not parts[0]:
            return
        # `from mylib.ops import x` inside mylib/, whether or not that has `__init__.py`.
        own = [each.parent for each in (self._folder, *self._folder.parents) if each.name == parts[0]]
        above = [each for each in own if self._is_top_level(each) and each.is_relative_to(self._reach.parent)]
        for root in dict.fromkeys([*self._roots(), *above]):
            found = list(self._module_files(root, parts))
            if found:
                self._used_roots.add(root)
            for path in found:
                self._add(path)
            if found and found[0] in (root / f"{parts[0]}.py", root / parts[0] / "__init__.py"):
                return  # only a namespace package goes on in the next root

    def _import_relative(self, folder: Path, name: str) -> None:
        rest = name.lstrip(".")
        package = (folder, *folder.parents)[: len(name) - len(rest)][-1]
        for each in (folder, *folder.parents) if folder == self._folder else (package,):
            if each != self._package_root and self._disk.has_file(each, "__init__.py"):
                self._add(each / "__init__.py")
            if each == self._package_root:
                break
        for path in self._module_files(package, rest.split(".")) if rest else ():
            self._add(path)

    def _module_files(self, folder: Path, parts: list[str]) -> Iterator[Path]:
        """The files that importing a dotted name executes."""
        packages = list(self._disk.find(folder, parts[0], folders=True)) if parts[0] else []
        regular = [each for each in packages if self._disk.has_file(each, "__init__.py")]
        modules = [each for each in self._disk.find(folder, f"{parts[0]}.py") if each.with_suffix("") not in regular]
        yield from modules
        for package in packages:
            if package in regular:
                yield package / "__init__.py"
            if parts[1:] and package.with_name(f"{package.name}.py") not in modules:
                yield from self._module_files(package, parts[1:])

    # Sources and data

    def _bases(self, folder: Path, said: Mentions) -> list[Path]:
        """Where a file's paths may start: in its own folder, or above it."""
        return list((folder, *folder.parents)[: said.levels_up + 1])

    def _named_folders(self, bases: list[Path], strings: frozenset[str]) -> list[Path]:
        names = {name for string in strings for name in (string, posixpath.dirname(string)) if name and "*" not in name}
        starts: dict[str, list[str]] = {}
        for name in sorted(names):
            starts.setdefault(name.partition("/")[0], []).append(name)
        folders = [each for each in dict.fromkeys(bases) if self._is_within_reach(each)]
        for base in folders:  # grows while it is read
            entries = self._disk.entries(base)
            for start in (start for start in starts if start in entries or start in (".", "..")):
                for found in (each for name in starts[start] for each in self._disk.find(base, name, folders=True)):
                    is_new = found not in folders and len(folders) < _MAX_FOLDERS
                    if is_new and self._is_within_reach(found) and not self._disk.is_build_folder(found):
                        folders.append(found)
        return folders

    def _is_within_reach(self, path: Path) -> bool:
        return any(path.is_relative_to(top) for top in (self._reach, *self._added_roots))

    def _follow_strings(self) -> None:
        strings = frozenset().union(*(said.strings for _, said in self._code))
        bases = [base for folder, said in self._code for base in self._bases(folder, said)]
        self._folders = self._named_folders(bases, strings)
        runs_files = any(said.runs_files for _, said in self._code)
        suffixes = (*SUFFIXES, *DATA_SUFFIXES, *([".py"] if runs_files else []))
        # `Path(__file__).with_suffix(".json")` and f"{name}.json" are no reason to send every JSON file.
        stems = strings | {self._path.stem, *(path.stem for path in self._texts)}
        for string in sorted(string for string in strings if string.endswith(suffixes)):
            pattern = f"*{string}" if string in suffixes else string
            any_name = pattern == f"*{posixpath.splitext(pattern)[1]}" and not pattern.endswith(SUFFIXES)
            for folder in self._folders:
                for path in self._disk.find(folder, pattern):
                    is_meant = not any_name or path.stem in stems or folder not in bases
                    if is_meant and self._is_within_reach(path) and path != self._path:
                        self._add(path)

    def _follow_includes(self) -> None:
        pending = [(self._folder, self._text), *((path.parent, text) for path, text in self._texts.items())]
        tried: set[tuple[Path, str]] = set()
        for own_folder, text in pending:  # grows while it is read
            places = {(base, name) for name in mentions.includes(text) for base in (own_folder, *self._folders)}
            for base, name in sorted(places - tried):
                for path in () if name.startswith("/") or "*" in name else self._disk.find(base, name):
                    if path not in self._sizes and self._is_within_reach(path) and self._add(path):
                        pending.append((path.parent, self._texts[path]))
            tried |= places

    def _add(self, path: Path) -> bool:
        """Whether it is new, and could be read."""
        if path in self._sizes or self._name(path) in self._code[0][1].written:
            return False
        if not path.name.endswith((".py", *SUFFIXES)) and may_hold_secrets(path):
            self._withheld.add(path)
            return False
        self._sizes[path] = size = os.path.getsize(path) if os.path.isfile(path) else 0
        if len(self._sizes) > MAX_FILES:
            self._check_limits()
        if size > MAX_FILE_BYTES or sum(self._sizes.values()) > MAX_BYTES:
            return False  # the search goes on without reading, so that the refusal can name the largest
        if (text := self._text if path == self._path and path.suffix == ".py" else self._text_of(path)) is None:
            return False
        self._texts[path] = text
        if path.suffix == ".py":
            said = mentions.in_python(text)
            if path.name == "__init__.py" and "__all__" in text:  # `import *` loads the submodules that it lists
                listed = (f".{name}" for name in sorted(said.strings) if name.isidentifier())
                said = said._replace(imports=(*said.imports, *listed))
            self._code.append((path.parent, said))
        return True

    def _check_limits(self) -> None:
        check_limits(self._path.name, {self._name(path): size for path, size in self._sizes.items()})
