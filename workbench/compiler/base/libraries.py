"""Makes `-lcudart`, `-lcublas` and `-lcuda` link where there are only NVIDIA's wheels, and no driver."""

import ctypes
import functools
import re
from pathlib import Path

from workbench.compiler.base import includes, toolchain
from workbench.compiler.base.recipe import Recipe
from workbench.compiler.base.tools import ToolRunner

_CUDA_ERROR_STUB_LIBRARY = 34


@functools.cache
def driver() -> Path | None:
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    found = re.search(r"/.*/libcuda\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    return Path(found[0]) if found else None


def wants_driver(recipe: Recipe) -> bool:
    return "cuda" in includes.option_values(recipe.ldflags, ["-l"])


def _write_driver_stub(folder: Path, tools: ToolRunner) -> None:
    """A static libcuda whose functions all report that there is no driver, so the extension still loads."""
    header = (toolchain.cuda_include() / "cuda.h").read_text(errors="replace")
    names = sorted(set(re.findall(r"\bcu[A-Z]\w+", header)))
    aliases = [f'extern "C" int {name}() __attribute__((alias("no_driver")));' for name in names]
    body = f'extern "C" int no_driver() {{ return {_CUDA_ERROR_STUB_LIBRARY}; }}'
    (folder / "driver.cpp").write_text("\n".join([body, *aliases]))
    tools.run([toolchain.cxx(), "-c", "-fPIC", "driver.cpp"], folder)
    tools.run(["ar", "rcs", "libcuda.a", "driver.o"], folder)


def link_flags(recipe: Recipe, folder: Path, tools: ToolRunner) -> list[str]:
    """Give the libraries their plain names in `folder`, where the linker is to run, and return flags that find them."""
    if not recipe.cuda:
        return []
    homes = toolchain.cuda_library_dirs()
    for name in {"cudart", *includes.option_values(recipe.ldflags, ["-l"])}:
        versions = [path for home in homes for path in sorted(home.glob(f"lib{name}.so*"))] if "/" not in name else []
        if versions:
            (folder / f"lib{name}.so").symlink_to(versions[0])
    if wants_driver(recipe) and not (folder / "libcuda.so").exists():
        if library := driver():
            (folder / "libcuda.so").symlink_to(library)
        else:
            _write_driver_stub(folder, tools)
    return ["-L.", *(f"-L{home}" for home in homes), *(f"-Wl,-rpath,{home}" for home in homes)]
