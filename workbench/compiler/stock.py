"""The stock build: torch's own load_inline or load, in a scratch folder, stopped short of loading."""

import os
import re
import shlex
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

from torch.utils import cpp_extension

from workbench.compiler.base import flags, libraries, toolchain
from workbench.compiler.base.context import BuildContext, BuiltLibrary
from workbench.compiler.base.errors import Rejected
from workbench.core.events import Stage

ORIGINALS: dict[str, Any] = {"load_inline": cpp_extension.load_inline, "load": cpp_extension.load}

_STATUS = "@step "
_patching = threading.Lock()


def _arguments(context: BuildContext, folder: Path) -> dict[str, Any]:
    recipe = context.recipe
    # torch adds its own lines to the lists that it is given.
    given = {name: list(value) if isinstance(value, list) else value for name, value in recipe.arguments.items()}
    cflags = [flags.NO_UNIQUE_SYMBOLS]
    if recipe.cuda:
        cflags += flags.spare_includes()
        if toolchain.cuda_include() != toolchain.cuda_home() / "include":  # the only place where torch looks
            cflags += ["-isystem", str(toolchain.cuda_include())]
    if recipe.build_directory and recipe.units:
        cflags += ["-iquote", str(recipe.build_directory)]
    # nvcc hands these to a shell of its own.
    cuda_cflags = ["-Xptxas", "-v", *(f"-Xcompiler={shlex.quote(flag)}" for flag in cflags)]
    if context.line_info:
        cuda_cflags.append("-lineinfo")
    if recipe.cuda:
        # Given outright: torch leaves them out when any flag, even a path, holds the word "arch", and knows no sm_120f.
        cuda_cflags += flags.gencode(recipe, context.architectures)
    ldflags = [*recipe.rooted(recipe.ldflags), *libraries.link_flags(recipe, folder, context.tools)]
    if recipe.function == "load":
        given["sources"] = [str(source.path) for source in recipe.sources]
    else:
        given["use_pch"] = False  # it writes into torch's own folder
    return given | {
        "name": context.module_name,
        "extra_cflags": [shlex.quote(flag) for flag in (*recipe.rooted(recipe.cflags), *cflags)],
        "extra_cuda_cflags": [shlex.quote(flag) for flag in (*recipe.rooted(recipe.cuda_cflags), *cuda_cflags)],
        "extra_ldflags": [shlex.quote(flag) for flag in ldflags],
        "extra_include_paths": [str(path) for path in recipe.include_dirs],
        "build_directory": str(folder),
        "verbose": False,
    }


def write_build_files(context: BuildContext, folder: Path) -> None:
    """Have torch write its sources and build.ninja, without building or loading them."""
    environment = {
        "PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), str(toolchain.ninja().parent)]),
        "CXX": str(toolchain.cxx()),
        "CC": str(toolchain.nvcc_host_compiler() or "") if context.recipe.cuda else "",
    }
    replaced: dict[str, Any] = {
        "CUDA_HOME": str(toolchain.cuda_home()) if context.recipe.cuda else None,
        "JIT_EXTENSION_VERSIONER": type(cpp_extension.JIT_EXTENSION_VERSIONER)(),
        "_get_cuda_arch_flags": lambda *args, **kwargs: [],
        "_run_ninja_build": lambda *args, **kwargs: None,
        "_import_module_from_library": lambda *args, **kwargs: None,
    }
    with _patching, mock.patch.dict(os.environ, environment), mock.patch.multiple(cpp_extension, **replaced):
        if not os.environ["CC"]:
            del os.environ["CC"]  # torch would hand even an empty name to nvcc
        ORIGINALS[context.recipe.function](**_arguments(context, folder))


def build(context: BuildContext, note: str | None, on_line: Callable[[str], None]) -> BuiltLibrary:
    context.on_event(Stage("Running the standard build"))
    folder = context.lease.scratch()
    write_build_files(context, folder)
    printed: list[str] = []
    command_follows = False

    def keep_tool_output(line: str) -> None:
        nonlocal command_follows
        is_command, command_follows = command_follows, line.startswith("FAILED: ")
        if progress := re.match(rf"{_STATUS}(\d+)/(\d+)", line):
            context.on_event(Stage("Running the standard build", int(progress[1]) / int(progress[2])))
        elif not (is_command or command_follows or line.startswith("ninja: build stopped")):
            printed.append(context.with_relative_paths(line.replace(f"{folder}/", "")))
            on_line(printed[-1])

    jobs = os.environ.get("MAX_JOBS", "")
    command = [str(toolchain.ninja()), *(["-j", jobs] if jobs.isdecimal() else [])]
    if not context.tools.run(command, folder, keep_tool_output, {"NINJA_STATUS": f"{_STATUS}%f/%t "}).ok:
        raise Rejected("".join(printed))
    return BuiltLibrary(folder / f"{context.module_name}.so", "".join(printed), "stock", note)
