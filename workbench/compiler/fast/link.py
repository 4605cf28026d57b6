"""Joins host objects and device images into a library. A kernel edit ends here, so this must take milliseconds."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.compiler.base import cache, libraries, toolchain
from workbench.compiler.base.context import NATIVE_DIR, BuildContext, ToolContext, native_version
from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.fast import usage
from workbench.compiler.fast.symbols import Symbol
from workbench.core.protocol import LEFT_OUT_EXIT_CODE

_TORCH_LIBRARIES = ("c10", "c10_cuda", "torch_cpu", "torch_cuda", "torch", "torch_python")
_FATBIN_MAGIC = 0x466243B1
_HOST_ROW_BYTES = 24


class Image(NamedTuple):
    """One module of a CUDA source's machine code, and how its symbols pair with the host's."""

    fatbin: Path
    host_table: str
    symbols: Mapping[int, Symbol]  # the device's, by their rows in the host's table


class WatchedKernel(NamedTuple):
    """A kernel's host stub, and where it is in the host's table."""

    name: str
    host_table: str
    row: int
    is_left_out: bool


class Watch(NamedTuple):
    """Makes a library note which of its kernels it uses."""

    host_key: str
    kernels: Sequence[WatchedKernel]


def support_files(context: ToolContext) -> Path:
    """The registration code, and empty libraries with the names of torch's.

    Reading the real ones is most of a link's time, and gains nothing: the loader resolves their symbols anyway.
    """

    def make(folder: Path) -> dict[str, Path | bytes]:
        files = [f"lib{name}.so" for name in _TORCH_LIBRARIES]
        commands = [
            ["-c", "-O1", "-fPIC", str(NATIVE_DIR / "registration.cpp")],
            ["-c", "-O2", "-fPIC", str(usage.WATCHER)],
        ]
        commands += [
            ["-shared", "-nostdlib", "-x", "assembler", "/dev/null", f"-Wl,-soname,{file}", "-o", file]
            for file in files
        ]
        if not all(context.tools.run([toolchain.cxx(), *command], folder).ok for command in commands):
            raise Unsplittable("the linker's support files could not be made")
        return {file: folder / file for file in (*files, "registration.o", "kernel_usage.o")}

    return context.lease.obtain(
        cache.key("kit", toolchain.header_identity(), native_version()), make, context.tools.stopped
    )


def _images_assembly(images: Sequence[Image]) -> str:
    """The tables that native/registration.cpp reads, in the sections where NVIDIA's tools look for device code."""
    lines = []
    for number, image in enumerate(images):
        lines += ['.section .nv_fatbin, "a"', ".balign 8", f"fatbin{number}:", f'.incbin "{number}.fatbin"']
        lines += ['.section .nvFatBinSegment, "aw"', ".balign 8", f"wrapper{number}:", f".long {_FATBIN_MAGIC}, 1"]
        lines += [f".quad fatbin{number}, 0", ".section .rodata"]
        lines += [f'name{number}_{at}: .asciz "{symbol.mangled}"' for at, symbol in image.symbols.items()]
        lines += [".data", ".balign 8", f"symbols{number}:"]
        lines += [f".quad name{number}_{at}, {int(one.is_constant)}, {at}" for at, one in image.symbols.items()]
    lines += [".globl workbench_images", ".hidden workbench_images", "workbench_images:"]
    lines += [
        f".quad wrapper{at}, {one.host_table}, symbols{at}, {len(one.symbols)}, 0" for at, one in enumerate(images)
    ]
    return "\n".join([*lines, ".quad 0", '.section .note.GNU-stack, "", %progbits', ""])


def _watch_assembly(watch: Watch) -> str:
    """The table that native/kernel_usage.cpp fills in. Its own name for it is one that no other library can take."""
    lines = [".section .rodata", f'host_key: .asciz "{watch.host_key}"']
    lines += [f'kernel{at}: .asciz "{one.name}"' for at, one in enumerate(watch.kernels)]
    lines += [".data", ".balign 8", ".globl workbench_host_key", "workbench_host_key: .quad host_key"]
    lines += [".globl workbench_kernels, workbench_own_kernels, workbench_left_out_exit_code"]
    lines += [".hidden workbench_own_kernels, workbench_left_out_exit_code"]
    lines += ["workbench_kernels:", "workbench_own_kernels:"]
    for at, one in enumerate(watch.kernels):
        lines += [f".quad {one.host_table} + {one.row * _HOST_ROW_BYTES}, kernel{at}"]
        lines += [f".long {int(one.is_left_out)}, 0", ".quad 0"]
    return "\n".join([*lines, ".quad 0", f"workbench_left_out_exit_code: .long {LEFT_OUT_EXIT_CODE}", ""])


def link(
    context: BuildContext, objects: Sequence[Path], images: Sequence[Image], watch: Watch | None = None
) -> tuple[Path, bool, str]:
    """The library, whether it was made, and what the linker said."""
    folder, support = context.lease.scratch(), support_files(context)
    inputs: list[Path | str] = list(objects)
    if images:
        for number, image in enumerate(images):
            (folder / f"{number}.fatbin").symlink_to(image.fatbin)
        (folder / "images.s").write_text((_watch_assembly(watch) if watch else "") + _images_assembly(images))
        inputs += [Path("images.s"), support / "registration.o"]
    if watch:
        inputs += [support / "kernel_usage.o", *(f"-Wl,--wrap={name}" for name in usage.watched_functions())]
    needed = [name for name in _TORCH_LIBRARIES if context.recipe.cuda or "cuda" not in name]
    command = [
        *map(str, (toolchain.cxx(), *inputs)),
        "-shared",
        f"-L{support}",
        *context.recipe.rooted(context.recipe.ldflags),
    ]
    command += [*libraries.link_flags(context.recipe, folder, context.tools), f"-L{toolchain.torch_dir() / 'lib'}"]
    command += ["-Wl,--no-as-needed", *(f"-l{name}" for name in needed)]
    if context.recipe.cuda:
        command.append("-lcudart")
    command += ["-o", "library.so"]
    # gold takes a third of the time. If it complains, the stock build's linker runs, for its messages.
    result = context.tools.run([*command, "-fuse-ld=gold"], folder) if shutil.which("ld.gold") else None
    if result is None or not result.ok or result.log:
        result = context.tools.run(command, folder)
    return folder / "library.so", result.ok, context.with_relative_paths(result.log)
