"""Loads a built library as if the process had never seen it."""

import importlib.util
import itertools
import shutil
import sys
import tempfile
from pathlib import Path
from types import ModuleType

import torch

from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import Rejected

# The code that writes to tables of the whole process, where a second build that does the same is refused or aborts:
# operators, pybind's classes and exceptions, and c10's registries. It is in a library only if something there uses it.
_REGISTERS_GLOBALLY = (
    *(b"_ZN5torch7LibraryC", b"_ZN3c1017RegisterOperators", b"_ZN3c1010Dispatcher12registerImpl"),
    *(b"is already registered!", b"PyErr_NewException", b"Key already registered"),
)
_loads = itertools.count()


def taints_process(library: Path) -> bool:
    """Whether loading the library leaves something behind, so that the worker must be replaced afterwards."""
    content = library.read_bytes()
    return any(sign in content for sign in _REGISTERS_GLOBALLY)


def leave_in_build_directory(context: BuildContext, library: Path) -> None:
    """Put the library where torch would have, for code that loads it from there. A loaded one stays intact."""
    if folder := context.recipe.build_directory:
        try:
            with tempfile.TemporaryDirectory(dir=folder) as staging:
                Path(shutil.copy(library, staging)).replace(folder / f"{context.recipe.name}.so")
        except OSError as error:
            raise Rejected(
                f"error: the library cannot be put in build_directory, {folder}: {error.strerror}\n"
            ) from error


def load(context: BuildContext, library: Path, folder: Path) -> ModuleType | str:
    """Load a copy in `folder`: the dynamic loader would hand back a file that it knows, with its old static state."""
    number = next(_loads)
    copy = folder / f"{number}-{context.module_name}.so"
    shutil.copyfile(library, copy)
    try:
        if not context.recipe.is_python_module:
            torch.ops.load_library(str(copy))
            return str(copy)
        # pybind11 reuses the module that it last made under a name. The entry point goes by the last part only.
        name = f"build{number}.{context.module_name}"
        spec = importlib.util.spec_from_file_location(name, copy)
        assert spec is not None and spec.loader is not None
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
    except (ImportError, OSError) as error:
        cause = str(error.__cause__ if isinstance(error, OSError) and error.__cause__ else error)
        named = cause.replace(str(copy), f"{context.recipe.name}.so")
        raise Rejected(
            named.replace(f"PyInit_{context.module_name}", f"PyInit_{context.recipe.name}") + "\n"
        ) from error
    sys.modules.pop(name, None)
    module.__name__ = context.recipe.name
    return module
