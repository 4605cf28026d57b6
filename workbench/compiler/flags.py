"""The compiler flags that stock load_inline would use."""

import functools
import os
import re
from pathlib import Path

from workbench.compiler import toolchain
from workbench.compiler.recipe import Recipe

ARCH_VARIABLE = "TORCH_CUDA_ARCH_LIST"
# Without it the loader shares the statics of inline functions and templates between all builds in a process.
NO_UNIQUE_SYMBOLS = "-fno-gnu-unique"


@functools.cache
def _torch_defaults() -> tuple[str, tuple[str, ...]]:
    """torch's language standard and nvcc flags. They vary with its version, and importing it takes seconds."""
    source = (toolchain.torch_dir() / "utils" / "cpp_extension.py").read_text()
    standard = re.search(r"""['"]-fPIC['"], *['"](-std=c\+\+\d+)""", source)
    common = re.search(r"^COMMON_NVCC_FLAGS = \[(.*?)\]", source, re.MULTILINE | re.DOTALL)
    if standard is None or common is None:
        raise toolchain.ToolMissing("This version of torch is not supported. Install torch 2.11 to 2.14.")
    return standard[1], tuple(re.findall(r"""['"](-[^'"]+)""", common[1]))


def arch_list(arch: str) -> str:
    """The architectures to build for, in torch's notation: the environment's, or else "9.0+PTX" for "sm_90"."""
    chosen = os.environ.get(ARCH_VARIABLE, "")
    if chosen and chosen != "native":
        return chosen
    found = re.fullmatch(r"sm_(\d+)(\d[af]?)", arch)
    if found is None:
        raise ValueError(f"{arch!r} is not a GPU architecture. Write it like sm_90.")
    return f"{found[1]}.{found[2]}+PTX"


def gencode(architectures: str) -> tuple[str, ...] | None:
    """nvcc's flags for an architecture list; None if it is not all numbers, such as "Hopper"."""
    made = set()
    for entry in architectures.replace(" ", ";").split(";"):
        found = re.fullmatch(r"(\d+)\.(\da?)(\+PTX)?", entry)
        if found is None:
            return None
        number = found[1] + found[2]
        made |= {
            f"-gencode=arch=compute_{number},code={kind}_{number}" for kind in ["sm", "compute"][: 1 + bool(found[3])]
        }
    return tuple(sorted(made))


def names_own_arch(recipe: Recipe) -> bool:
    return any("arch" in flag for flag in recipe.cuda_cflags)


def user_includes(recipe: Recipe) -> list[str]:
    return [f"-I{folder}" for folder in recipe.include_dirs]


def spare_includes() -> list[str]:
    return [part for folder in toolchain.spare_cuda_includes() for part in ("-idirafter", str(folder))]


def system_flags(cuda: bool) -> list[str]:
    include = toolchain.torch_dir() / "include"
    folders = [include, include / "torch" / "csrc" / "api" / "include"]
    if cuda and toolchain.cuda_home() != Path("/usr"):
        folders.append(toolchain.cuda_home() / "include")
    folders.append(toolchain.python_include())
    return ["-DTORCH_API_INCLUDE_EXTENSION_H", *(part for folder in folders for part in ("-isystem", str(folder)))]


def standard() -> str:
    return _torch_defaults()[0]


def nvcc_defaults() -> tuple[str, ...]:
    return _torch_defaults()[1]
