"""The shipped problems and kernels, read as text and never executed."""

import ast
import functools
from pathlib import Path

from workbench.core.environment import Gpu
from workbench.core.record import Record
from workbench.core.request import Source
from workbench.paths import shipped_dir
from workbench.source import constants


class Problem(Record):
    name: str
    description: str
    source: Source


class Kernel(Record):
    problem: str
    name: str
    description: str
    requires: str  # "cpu", "cuda" (any GPU), "sm_80" (that or later) or "sm_90a" (that alone)
    source: Source
    is_triton: bool = False  # without a GPU, it can still be checked, in Triton's interpreter

    def suits(self, gpu: Gpu | None) -> bool:
        """Whether it runs on this GPU, or on the CPU for None."""
        if gpu is None or self.requires == "cpu":
            return gpu is None and self.requires == "cpu"
        if self.requires == "cuda":
            return True
        if self.requires.endswith("a"):
            return gpu.arch == self.requires.removesuffix("a")
        return int(gpu.arch.removeprefix("sm_")) >= int(self.requires.removeprefix("sm_"))


def problems() -> list[Problem]:
    sources = map(_read, sorted(shipped_dir("problems").glob("*.py")))
    return [Problem(Path(source.name).stem, _headline(source), source) for source in sources]


def problem(name: str) -> Problem:
    """Raises KeyError for a name that is not shipped."""
    return {entry.name: entry for entry in problems()}[name]


def presets(text: str) -> tuple[str, ...]:
    """The sizes that a problem offers besides "full". The worker derives "small" for one that names none."""
    return tuple(constants.presets(text) | {"small": {}})


def kernels(problem_name: str) -> list[Kernel]:
    """The problem's ladder, from the plainest rung to the fastest, and then the one in Triton."""
    sources = map(_read, sorted((shipped_dir("kernels") / problem_name).glob("*.py")))
    ladder = sorted(sources, key=_rung)
    return [_kernel(problem_name, source) for source in ladder]


def starter(problem_name: str, gpu: bool) -> Kernel:
    """Raises KeyError for a problem that is not shipped."""
    paths = {path.stem: path for path in (shipped_dir("kernels") / problem_name).glob("*.py")}
    return _kernel(problem_name, _read(paths["cuda_starter" if gpu else "cpp_starter"]))


def _rung(source: Source) -> int:
    """The starters come first. Each of the other kernels states its place."""
    starters = ("cpp_starter.py", "cuda_starter.py")
    return starters.index(source.name) if source.name in starters else int(constants.literal(source.text, "RUNG"))


def _kernel(problem_name: str, source: Source) -> Kernel:
    requires = constants.literal(source.text, "REQUIRES")
    return Kernel(
        problem_name, Path(source.name).stem, _headline(source), requires, source, source.name.startswith("triton")
    )


def _read(path: Path) -> Source:
    return Source(path.name, path.read_text(encoding="utf-8"))


@functools.cache
def _headline(source: Source) -> str:
    return (ast.get_docstring(ast.parse(source.text)) or "").partition("\n")[0]
