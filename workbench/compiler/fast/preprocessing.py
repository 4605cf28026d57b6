"""Asks the real preprocessor what the stock build would make of a CUDA file's conditions and macros."""

import functools
import os
import re
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import msgspec

from workbench.compiler.base import cache, flags, toolchain
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import Rejected, Unsplittable
from workbench.compiler.base.tools import ToolResult, ToolRunner
from workbench.compiler.fast import error_triage
from workbench.compiler.split import conditionals, expansion
from workbench.compiler.split.flatten import FlatSource
from workbench.source.cxx import lexer

NVCC_MACRO = re.compile(r"__(CUDA|NV)\w*")
_SOURCE = "workbench_directives.cu"
_DEFINITION = re.compile(r"^#define (\w+) ?(.*)", re.MULTILINE)
_CHANGES_THE_SPLIT = re.compile(r"[;{}]|_Pragma|\bconstexpr\b|__(global|device|host|constant|shared|managed|COUNTER)__")


class _Line(NamedTuple):
    keyword: str
    marker: str
    text: str


def nvcc_steps(tools: ToolRunner, command: list[str], folder: Path) -> list[str]:
    """The shell commands that nvcc would run to make an object."""
    return re.findall(r"^#\$ (?!\w+=)(.*)", tools.run([*command, "-dryrun", "-c"], folder).log, re.MULTILINE)


def run_steps(tools: ToolRunner, steps: list[str], folder: Path) -> ToolResult:
    path = os.pathsep.join([str(toolchain.cuda_home() / "bin"), os.environ.get("PATH", os.defpath)])
    return tools.run(["sh", "-c", " && ".join(steps)], folder, environment={"PATH": path})


class StockPreprocessor:
    """The stock build's view of one CUDA source. It runs only when asked, and its answer outlasts edits of the code."""

    def __init__(self, context: BuildContext, flat: FlatSource, definitions: Collection[str]) -> None:
        self._context, self._flat = context, flat
        self._flag_values = " ".join(one.partition("=")[2] for one in definitions)
        self._flag_names = {re.split("[=(]", one)[0] for one in definitions}
        self._in_flag_values = lexer.words(lexer.fragment_tokens(self._flag_values))
        skeleton = conditionals.skeleton(flat, self._in_flag_values)
        self._skeleton = [_Line(line.keyword, flat.marker_at(line.start), text) for line, text in skeleton]
        # The words that code may hold unseen, through the macros that flags define.
        self.flag_words = {word for word in self._flag_names | self._in_flag_values if not NVCC_MACRO.fullmatch(word)}
        self._tested = flat.tested_words
        self._pastes = bool(flat.tested_words & flat.macros.pasting)
        self._own_macros = flat.macros.names

    def prepare(self) -> None:
        """Rewrite the source so that no condition, and no macro outside a function, is left for the split to judge."""
        reached = self._flat.macros.expand(self._in_flag_values)
        bodies = (lexer.on_one_line(one.body) for one in self._flat.macros.definitions if one.name in reached)
        if (found := _CHANGES_THE_SPLIT.search(" ".join([self._flag_values, *bodies]))) and self._flat.tokens:
            raise Unsplittable(f"a -D flag defines a macro that holds '{found[0]}'")
        if conditionals.need_settling(self._flat):
            conditionals.settle(self._flat, self.passes)
        expansion.expand(self._flat, expansion.Preprocessor(self._expanded, lambda: self.header_macros))

    @functools.cached_property
    def passes(self) -> list[dict[str, str]]:
        """The macros of the host's pass, and of each architecture's. Only nvcc's own have their values."""
        last_include = max((at for at, line in enumerate(self._skeleton) if line.keyword == "include"), default=-1)
        opening = self._skeleton[: last_include + 1]
        if any(line.keyword.startswith("if") for line in opening):
            return self._passes_of(self._skeleton)
        # Reading the headers takes seconds. Conditions that ask for nothing of theirs are settled without them.
        with_headers = self._passes_of(opening)
        if opening == self._skeleton:
            return with_headers
        asked = {word for word in self._tested if not conditionals.ARCH_MACRO.fullmatch(word)}
        # A macro that is gone after the headers may come back: from the flags, from nvcc, or through pop_macro.
        removals = " ".join(line.text for line in opening if line.keyword in ("undef", "pragma"))
        known = self._flag_names.union(re.findall(r"\w+", removals), *with_headers)
        if self._pastes or asked & known:
            return self._passes_of(self._skeleton)
        own = self._passes_of(self._skeleton[last_include + 1 :])
        return [first | second for first, second in zip(with_headers, own, strict=True)]

    def _passes_of(self, lines: list[_Line]) -> list[dict[str, str]]:
        context = self._context
        options = [
            f"-DTORCH_EXTENSION_NAME={context.module_name}",
            *flags.device(context.recipe, context.architectures),
        ]
        has_lines = any("__LINE__" in line.text for line in lines)
        texts = [line.marker + line.text if has_lines else line.text for line in lines]
        key = cache.key("macros", texts, options, context.search_path(), toolchain.identity(True))
        entry = context.lease.find(key) or context.lease.store(key, {"passes": self._run_passes(lines, options)})
        return msgspec.msgpack.decode((entry / "passes").read_bytes(), type=list[dict[str, str]])

    @functools.cached_property
    def header_macros(self) -> Collection[str]:
        return set().union(*self.passes) - self._own_macros

    @property
    def host_pass(self) -> dict[str, str]:
        return next(macros for macros in self.passes if "__CUDA_ARCH__" not in macros)

    def _run_passes(self, lines: list[_Line], options: list[str]) -> bytes:
        context = self._context
        folder = context.lease.scratch()
        self._flat.write_originals(folder)
        (folder / _SOURCE).write_text("".join(f"{line.marker}{line.text}\n" for line in lines), "latin-1")
        command = [str(toolchain.cuda_home() / "bin" / "nvcc"), *flags.user_includes(context.recipe)]
        command += [*flags.system_flags(True), *context.recipe.rooted(options), *flags.nvcc_spare_includes(), _SOURCE]
        steps = [step for step in nvcc_steps(context.tools, command, folder) if " -E " in step and _SOURCE in step]
        if len(steps) < 2:
            raise Unsplittable("nvcc does not say how it would preprocess the file")

        def macros_of(number: int) -> dict[str, str]:
            step = f"{steps[number].rpartition(' -o ')[0]} -w -dM -o {number}.macros"
            self._raise_unless_ok(run_steps(context.tools, [step], folder), is_exact=True)
            found = _DEFINITION.findall((folder / f"{number}.macros").read_text("latin-1"))
            return {name: value if NVCC_MACRO.fullmatch(name) else "" for name, value in found}

        with ThreadPoolExecutor(4) as pool:
            return msgspec.msgpack.encode(list(pool.map(macros_of, range(len(steps)))))

    def _expanded(self, text: str) -> str:
        context = self._context
        folder = context.lease.scratch()
        self._flat.write_originals(folder)
        (folder / _SOURCE).write_text(text, "latin-1")
        standard = flags.host(context.recipe, True).variant[0]
        command = [str(toolchain.cxx()), standard, "-E", "-P", "-w", "-undef", "-nostdinc", "-x", "c++", _SOURCE]
        result = context.tools.run([*command, "-o", "out"], folder)
        self._raise_unless_ok(result, is_exact="workbench_before" not in text)
        return (folder / "out").read_text("latin-1")

    def _raise_unless_ok(self, result: ToolResult, is_exact: bool) -> None:
        """`is_exact` says that the preprocessor knew all that the stock build's would."""
        if result.ok:
            return
        log = self._context.with_relative_paths(result.log)
        if is_exact and "workbench_" not in log and error_triage.is_in(log, {file.name for file in self._flat.files}):
            raise Rejected(log)
        raise Unsplittable(f"its directives cannot be preprocessed on their own ({error_triage.first_error(log)})")
