"""The compiler flags that stock load_inline would use, and what they mean for each half of a split build."""

import functools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from workbench.compiler.base import architectures as targets
from workbench.compiler.base import host_compilers, toolchain
from workbench.compiler.base.errors import ToolMissing, Unsplittable
from workbench.compiler.base.recipe import Recipe

# Without it the loader shares the statics of inline functions and templates between all builds in a process.
NO_UNIQUE_SYMBOLS = "-fno-gnu-unique"

# nvcc's options that reach the host compiler, by each of their spellings.
_TO_HOST = {
    **{"-D": "-D", "--define-macro": "-D", "-U": "-U", "--undefine-macro": "-U", "-I": "-I", "--include-path": "-I"},
    **{"-isystem": "-isystem", "--system-include": "-isystem", "-O": "-O", "--optimize": "-O"},
    **{"-std": "-std=", "--std": "-std=", "-Xcompiler": "", "--compiler-options": ""},
}
_TAKES_A_FLAG = (
    "-Xptxas",
    "--ptxas-options",
    "-Xcudafe",
    "-Xcicc",
    "-Xfatbin",
    "-Xlinker",
    "-Xnvlink",
    "--linker-options",
)
_NEEDS_STOCK = re.compile(
    r"(-rdc|--relocatable-device-code)(?!=false).*|-dc|--device-c|-dlto|.*=lto_.*|-flto.*|--?Werror.*|-x.*|-optf.*"
    r"|--options-file.*|-include.*|-imacros.*|--pre-include.*|-fsanitize.*|-[cESo]|--?(cubin|ptx|keep-dir.*)|-pedantic.*"
)
# These leave a precompiled header valid. A macro does so unless the header uses it, which g++ checks.
_ANY_HEADER = re.compile(
    r"-O[0-3]?|-[DUILl].*|-i(system|quote|dirafter).*|-W(?!p,).*|-w|-fPIC|-funroll-loops|-ftree-vectorize"
)


class HostFlags(NamedTuple):
    """The flags for g++, grouped by whether they need a precompiled header of their own."""

    variant: tuple[str, ...]  # those that a precompiled header must share
    others: tuple[str, ...]

    @property
    def optimises(self) -> bool:
        levels = [flag for flag in (*self.others, *self.variant) if flag.startswith("-O")]
        return bool(levels) and levels[-1] != "-O0"


@functools.cache
def _torch_defaults() -> tuple[str, tuple[str, ...]]:
    """torch's language standard and nvcc flags. They vary with its version, and importing it takes seconds."""
    source = (toolchain.torch_dir() / "utils" / "cpp_extension.py").read_text()
    standard = re.search(r"""['"]-fPIC['"], *['"](-std=c\+\+\d+)""", source)
    common = re.search(r"^COMMON_NVCC_FLAGS = \[(.*?)\]", source, re.MULTILINE | re.DOTALL)
    if standard is None or common is None:
        raise ToolMissing("This version of torch is not supported. Install torch 2.8 or later.")
    return standard[1], tuple(re.findall(r"""['"](-[^'"]+)""", common[1]))


def names_own_arch(recipe: Recipe) -> bool:
    return any("arch" in flag for flag in recipe.cuda_cflags)


def gencode(recipe: Recipe, architectures: str) -> tuple[str, ...]:
    """The flags that name the target, unless the recipe has its own."""
    return () if names_own_arch(recipe) else targets.gencode(architectures)


def require_toolchain(recipe: Recipe, architectures: str) -> None:
    """Raises ToolMissing where nvcc would fail whatever the source says, so that the source is not blamed."""
    if not (recipe.cuda and any(source.is_cuda for source in recipe.sources)) or "PYTORCH_NVCC" in os.environ:
        return
    if not names_own_arch(recipe):
        targets.require_known(architectures, toolchain.toolkit())
    own = list(recipe.cuda_cflags)
    if not (host_compilers.names_host_compiler(own) or any("allow-unsupported-compiler" in flag for flag in own)):
        host_compilers.require_accepted(toolchain.toolkit())


def _host_compiler() -> list[str]:
    compiler = toolchain.nvcc_host_compiler()
    return ["-ccbin", str(compiler)] if compiler else []


def user_includes(recipe: Recipe) -> list[str]:
    return [f"-I{folder}" for folder in recipe.include_dirs]


def spare_includes() -> list[str]:
    return [part for folder in toolchain.spare_cuda_includes() for part in ("-idirafter", str(folder))]


def system_flags(cuda: bool) -> list[str]:
    include = toolchain.torch_dir() / "include"
    folders = [include, include / "torch" / "csrc" / "api" / "include"]
    if cuda and toolchain.cuda_include() != Path("/usr/include"):
        folders.append(toolchain.cuda_include())
    if cuda:
        if (named := os.environ.get("CUDA_INC_PATH")) and named != "/usr/include":
            folders.append(Path(named))
        folders += [home / "include" for home in toolchain.cudnn_homes()]
    folders.append(toolchain.python_include())
    return ["-DTORCH_API_INCLUDE_EXTENSION_H", *(part for folder in folders for part in ("-isystem", str(folder)))]


def default_host() -> HostFlags:
    return HostFlags((_torch_defaults()[0],), ())


def _refuse_unsupported(flags: Sequence[str]) -> None:
    for flag in filter(_NEEDS_STOCK.fullmatch, flags):
        raise Unsplittable(f"the flag {flag} needs the whole file in one compiler")


def _for_gxx(flags: Sequence[str]) -> HostFlags:
    joined: list[str] = []
    for flag in flags:
        if joined and joined[-1] in ("-D", "-U", "-I", "-L", "-l", "-isystem", "-iquote", "-idirafter"):
            joined[-1] += flag
        else:
            joined.append(flag)
    _refuse_unsupported(joined)
    standards = [flag for flag in (_torch_defaults()[0], *joined) if flag.startswith("-std=")]
    # Debugging information changes no result, and would double the precompiled header.
    rest = [flag for flag in joined if not flag.startswith(("-std=", "-g"))]
    variant = [flag for flag in rest if not _ANY_HEADER.fullmatch(flag)]
    if any(flag.startswith("-O") for flag in variant):  # the last level wins, so they stay together
        variant = [flag for flag in rest if flag in variant or flag.startswith("-O")]
    return HostFlags((standards[-1], *variant), tuple(flag for flag in rest if flag not in variant))


def _own_cuda_flags(recipe: Recipe) -> list[str]:
    before, after = host_compilers.nvcc_environment_flags()
    return [*before, *_torch_defaults()[1], *recipe.cuda_cflags, *after]


def _passed_to_host(nvcc_flags: Sequence[str]) -> Iterator[str]:
    remaining = iter(nvcc_flags)
    for flag in remaining:
        option, equals, value = flag.partition("=")
        if option in _TO_HOST:
            value = value if equals else next(remaining, "")
            if _TO_HOST[option]:
                yield from (_TO_HOST[option] + part for part in value.split(","))
            else:
                yield from shlex.split(value.replace(",", " "))
        elif flag.startswith(("-D", "-U", "-I", "-O")) and not flag.startswith("-Of"):
            yield from (flag[:2] + part for part in flag[2:].split(","))
        elif flag in _TAKES_A_FLAG:
            next(remaining, None)
        elif option in ("--default-stream", "-default-stream") and (value or next(remaining, "")) == "per-thread":
            yield "-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1"


def definitions(recipe: Recipe) -> list[str]:
    """The `NAME` or `NAME=VALUE` of each macro that a flag defines for the CUDA sources."""
    return [flag[2:] for flag in host(recipe, cuda_source=True).others if flag.startswith("-D")]


def host(recipe: Recipe, cuda_source: bool) -> HostFlags:
    """For g++ on a C++ source, or on the host half of a CUDA source. `Recipe.rooted` is still to be applied."""
    return _for_gxx(list(_passed_to_host(_own_cuda_flags(recipe))) if cuda_source else recipe.cflags)


def device(recipe: Recipe, architectures: str) -> list[str]:
    """For nvcc, after the include paths. `Recipe.rooted` is still to be applied."""
    _refuse_unsupported(_own_cuda_flags(recipe))
    if "PYTORCH_NVCC" in os.environ:
        raise Unsplittable("PYTORCH_NVCC names another compiler")
    has_standard = any(flag.startswith("-std=") for flag in recipe.cuda_cflags)
    compiler = [] if host_compilers.names_host_compiler(list(recipe.cuda_cflags)) else _host_compiler()
    own = [*_torch_defaults()[1], *gencode(recipe, architectures), "--compiler-options", "-fPIC", *recipe.cuda_cflags]
    return [*compiler, *own, *([] if has_standard else [_torch_defaults()[0]])]


def default_device() -> list[str]:
    return [*_host_compiler(), *_torch_defaults()[1], _torch_defaults()[0]]


def nvcc_spare_includes() -> list[str]:
    return [f"-Xcompiler={shlex.quote(flag)}" for flag in spare_includes()]
