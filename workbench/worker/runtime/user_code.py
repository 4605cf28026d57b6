"""Tells the user's own modules and libraries from installed ones, and forgets the modules when their job ends."""

import csv
import functools
import importlib.metadata
import importlib.util
import linecache
import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import SourceFileLoader
from typing import Any
from unittest import mock

import workbench
from workbench.paths import cache_dir


@functools.cache
def _installed_folders() -> tuple[str, ...]:
    folders = [*site.getsitepackages(), site.getusersitepackages(), *workbench.__path__]
    folders += [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    # torch and Triton may be built from source, and both keep the code that they generate under a hash of it.
    for name in ("torch", "triton"):
        spec = importlib.util.find_spec(name)
        folders += (spec and spec.submodule_search_locations) or []
    folders += [str(cache_dir()), os.environ.get("TORCHINDUCTOR_CACHE_DIR", ""), os.environ.get("TRITON_CACHE_DIR", "")]
    folders.append(os.path.join(os.environ.get("TRITON_HOME") or os.path.expanduser("~"), ".triton"))
    folders += _installed_on_python_path()
    return tuple(
        {os.path.join(form(one), "") for one in folders if one for form in (os.path.abspath, os.path.realpath)}
    )


def _installed_on_python_path() -> set[str]:
    """The packages and modules that `pip install --target` has put there. The user's own may lie beside them."""
    return {
        os.path.join(folder, top)
        for folder in filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        for distribution in importlib.metadata.distributions(path=[folder])
        for row in csv.reader((distribution.read_text("RECORD") or "").splitlines())
        if row and (top := row[0].partition("/")[0]).strip(".")
    }


@functools.lru_cache(maxsize=8192)
def is_users(file: str) -> bool:
    """Whether a file is one that the user may edit between jobs. `<frozen os>` and `<string>` are no files."""
    if not file or file.startswith("<") or (file + os.sep).startswith(_installed_folders()):
        return False
    return not {"site-packages", "dist-packages"}.intersection(file.split(os.sep))


def namespace_of(module: object) -> Mapping[str, Any]:
    """A module's names, read without waking one that loads itself on first use."""
    try:
        return dict.copy(object.__getattribute__(module, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def is_users_module(name: str, module: object) -> bool:
    names = namespace_of(module)
    if isinstance(file := names.get("__file__"), str):
        return is_users(file)
    if spec := names.get("__spec__"):
        try:
            return any(map(is_users, spec.submodule_search_locations or ()))
        except (AttributeError, KeyError):  # a namespace package whose parent is gone
            return True
    return "." not in name  # made by hand, as a stand-in for a package


@contextmanager
def own_modules() -> Iterator[None]:
    """The user's modules are read from their source by each job that imports them, wherever they lie."""
    before = dict(sys.modules)
    path_stats = SourceFileLoader.path_stats

    def stats_unless_users(loader: SourceFileLoader, path: str) -> Mapping[str, Any]:
        # Stored bytecode is trusted by size and whole seconds, which a quick edit may leave as they were.
        if is_users(path):
            raise OSError("no bytecode is kept for this file")
        return path_stats(loader, path)

    importlib.invalidate_caches()
    try:
        with mock.patch.object(SourceFileLoader, "path_stats", stats_unless_users):
            yield
    finally:
        changed = {name: module for name, module in list(sys.modules.items()) if before.get(name, ...) is not module}
        users = {name for name, module in changed.items() if is_users_module(name, module)}
        for name in changed:
            if name in users or name.partition(".")[0] in users:
                del sys.modules[name]
        sys.modules.update({name: module for name, module in before.items() if name not in sys.modules})
        for cached in (linecache.cache, sys.path_importer_cache):
            for path in filter(is_users, list(cached)):  # its first call imports, which adds to the cache
                del cached[path]
