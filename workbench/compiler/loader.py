"""Loads a built library as if the process had never seen it."""

import importlib.util
import itertools
import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import torch

from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import Rejected

# These write to tables of the whole process, and a second build that does the same is refused or aborts.
_REGISTERS_GLOBALLY = re.compile(
    r"TORCH_LIBRARY|RegisterOperators|torch::Library|\b(?:class|enum)_\s*<|native_enum|register_exception"
    r"|\bbind_(?:vector|map|module)\b|\bexception\s*<|\bC10_REGISTER_"
)
_loads = itertools.count()


def taints_process(context: BuildContext) -> bool:
    """Whether loading the library leaves something behind, so that the worker must be replaced afterwards."""
    files = (*context.recipe.sources, *context.header_files)
    return not context.recipe.is_python_module or any(_REGISTERS_GLOBALLY.search(file.text) for file in files)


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
