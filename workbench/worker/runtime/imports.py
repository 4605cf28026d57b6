"""Gives the candidate and the problem each their own modules, though Python has one table of them.

The candidate's view holds for the whole job, except while the problem's code runs. A name that leads to the same file
in both views is one module.
"""

import importlib
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.abc import Loader
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from unittest import mock

from workbench.source.local_files import RESERVED_MODULES
from workbench.worker.runtime.shared_modules import SharedModules
from workbench.worker.runtime.user_code import is_users_module


@dataclass
class View:
    """Where one side's code finds its modules."""

    folder: Path
    roots: list[Path]  # ahead of installed packages
    last_resorts: list[Path]
    own_name: str  # `import einops` in a candidate that is called einops.py means the installed one
    search_path: list[str] = field(default_factory=list)  # its `sys.path`, which its code may change
    set_aside: dict[str, ModuleType] = field(default_factory=dict)  # its modules, while the other side runs

    def __post_init__(self) -> None:
        self.search_path = [*sys.path, *map(str, dict.fromkeys([*self.roots, *self.last_resorts]))]

    def names(self) -> set[str]:
        entries = (name for root in (*self.roots, *self.last_resorts) if root.is_dir() for name in os.listdir(root))
        return {name.removesuffix(".py") for name in entries} - RESERVED_MODULES

    def own_spec(self, name: str) -> ModuleSpec | None:
        """A module or regular package that goes ahead of any installed one."""
        spec = PathFinder.find_spec(name, list(map(str, self.roots)))
        return spec if spec and spec.origin and spec.origin != str(self.folder / self.own_name) else None

    def location(self, name: str) -> tuple[str, ...]:
        spec = self.own_spec(name) or PathFinder.find_spec(name, list(map(str, (*self.roots, *self.last_resorts))))
        if spec is None:
            return ()
        if spec.origin:
            return (spec.origin,)
        return tuple({str(root / name): 0 for root in (*self.roots, *self.last_resorts) if (root / name).is_dir()})


class Imports:
    """The two views, and the finder on `sys.meta_path` that serves whichever is in use."""

    def __init__(self, candidate: View, problem: View, always_shared: set[str], problems_files: set[str]) -> None:
        self._candidate, self._problem = candidate, problem
        self._view = candidate
        self._problems_files = problems_files
        self._shared = SharedModules(self._modules_in_common)
        self._names = (candidate.names() | problem.names()) - always_shared
        self._apart = {name for name in self._names if candidate.location(name) != problem.location(name)}
        self._in_common = {name for name in self._names - self._apart if problem.location(name)}

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top, *inner = name.split(".")
        if top not in self._names:
            return None
        if path is None:
            return self._view.own_spec(name)
        if not self._view.own_spec(top) or PathFinder.find_spec(name, path):
            return None
        return self._compiled_part(name, top, inner[:-1])

    def _compiled_part(self, name: str, top: str, between: list[str]) -> ModuleSpec | None:
        """Build products are not sent, so the likes of `mylib._C` come from where the package is installed."""
        own = set(map(str, (*self._view.roots, *self._view.last_resorts)))
        elsewhere = [entry for entry in sys.path if entry not in own]
        others = (finder for finder in sys.meta_path if finder not in (self, PathFinder))
        specs = [PathFinder.find_spec(top, elsewhere), *(finder.find_spec(top, None) for finder in others)]
        folders = [
            os.path.join(each, *between) for spec in specs if spec for each in spec.submodule_search_locations or ()
        ]
        spec = PathFinder.find_spec(name, folders)
        return spec if spec and isinstance(spec.loader, ExtensionFileLoader) else None

    @contextmanager
    def installed(self) -> Iterator[None]:
        """`own_modules` puts back the installed modules that this sets aside."""
        search_path = list(sys.path)
        # An earlier job may have imported the installed copy of a package that this one brings along.
        for view in (self._candidate, self._problem):
            own = {name for name in self._names if view.own_spec(name)}
            view.set_aside = {name: sys.modules[name] for name in _loaded(self._apart - own)}
        for name in _loaded(self._apart | {name for name in self._names if self._candidate.own_spec(name)}):
            del sys.modules[name]
        sys.modules.update(self._candidate.set_aside)
        sys.path[:] = self._candidate.search_path
        sys.meta_path.insert(0, self)
        try:
            with chdir(self._candidate.folder), self._importing_unchanged():
                yield
        finally:
            sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]
            sys.path[:] = search_path
            self._keep_installed(self._problem.set_aside)

    @contextmanager
    def as_the_problem(self) -> Iterator[None]:
        if self._view is self._problem:
            yield
            return
        self._switch_to(self._problem)
        try:
            with self._shared.unchanged(), chdir(self._problem.folder):
                yield
        finally:
            self._switch_to(self._candidate)

    def _modules_in_common(self) -> list[ModuleType]:
        modules = (sys.modules[name] for name in _loaded(self._in_common))
        return [each for each in modules if isinstance(each, ModuleType) and is_users_module(each.__name__, each)]

    def _importing_unchanged(self) -> AbstractContextManager[object]:
        """The reference may import a module only when it is called, so that the candidate is the first to."""
        execute = SourceFileLoader.exec_module

        def execute_unchanged(loader: SourceFileLoader, module: ModuleType) -> None:
            is_problems = os.path.normpath(loader.path) in self._problems_files
            with self._shared.unchanged() if is_problems else nullcontext():
                execute(loader, module)

        is_needed = self._in_common and self._problems_files
        return mock.patch.object(SourceFileLoader, "exec_module", execute_unchanged) if is_needed else nullcontext()

    def _switch_to(self, view: View) -> None:
        self._view.set_aside = {name: sys.modules.pop(name) for name in _loaded(self._apart)}
        self._view.search_path = list(sys.path)
        sys.modules.update(view.set_aside)
        sys.path[:] = view.search_path
        self._view = view

    @staticmethod
    def _keep_installed(modules: dict[str, ModuleType]) -> None:
        """An installed package with compiled parts cannot be imported twice. `own_modules` forgets the others."""
        present = {name.partition(".")[0] for name in sys.modules}
        sys.modules.update({name: module for name, module in modules.items() if name.partition(".")[0] not in present})


def import_as(name: str, module: ModuleType, code: CodeType) -> None:
    """Execute a module's code where its package imports `name`, so that its operators are not defined twice."""
    loader = _Prepared(name, module, code)
    sys.meta_path.insert(0, loader)
    try:
        importlib.import_module(name)
    finally:
        sys.meta_path.remove(loader)


class _Prepared(Loader):
    """Finds and loads one module, whose object and code are given."""

    def __init__(self, name: str, module: ModuleType, code: CodeType) -> None:
        self._name, self._module, self._code = name, module, code

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, origin=self._module.__file__) if name == self._name else None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        exec(self._code, vars(module))


def _loaded(packages: set[str]) -> list[str]:
    """The imported modules with these top-level names."""
    if not (present := packages & sys.modules.keys()):
        return []
    return [name for name in list(sys.modules) if name.partition(".")[0] in present]
