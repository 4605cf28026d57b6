"""One source of an extension, read and ready to compile, and the caching of what is compiled from it."""

import functools
import re
from collections.abc import Collection
from pathlib import Path

from workbench.compiler.base import cache, flags
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.errors import Rejected, UnpairedBracket, Unsplittable
from workbench.compiler.base.recipe import File
from workbench.compiler.fast import torch_names
from workbench.compiler.fast.preprocessing import StockPreprocessor
from workbench.compiler.split import halves, header_roles
from workbench.compiler.split.flatten import FlatSource
from workbench.source.cxx import lexer

_SEES_ITS_LINE = re.compile(r"__LINE__|__builtin_LINE|source_location|\bassert\b|_ASSERT|TORCH_WARN")
_without_layout = functools.lru_cache(maxsize=16)(lexer.without_layout)  # the parts of one kernel have one text


class TranslationUnit:
    """One source with its local headers written in, and split into halves if it is CUDA."""

    def __init__(self, context: BuildContext, source: File) -> None:
        self.context = context
        is_cuda = source.is_cuda and context.recipe.cuda
        self.flat = flat = FlatSource(source, context.local_headers[is_cuda].find)
        if any(header == unit.name for header, _ in flat.includes for unit in context.recipe.units):
            raise Unsplittable(f"{source.name} includes a generated file")
        self.stock = StockPreprocessor(context, flat, flags.definitions(context.recipe) if is_cuda else ())
        if is_cuda:
            self.stock.prepare()
        self.file_names = {file.name for file in flat.files}
        torch_includes = [(header, line) for header, line in flat.includes if header in header_roles.TORCH_ROOTS]
        self.torch_include = torch_includes[0][1] if torch_includes else None
        self.extension_include = next((line for header, line in torch_includes if header != "torch/types.h"), None)
        if not all(flat.is_unconditional(line) for line in (self.torch_include, self.extension_include) if line):
            raise Unsplittable(f"{source.name} includes torch under an #if")
        self.split = self._split() if is_cuda else None

    def _split(self) -> halves.Split:
        try:
            return halves.Split(self.flat, self.stock.flag_words)
        except UnpairedBracket as error:
            if not halves.surely_unpaired(self.flat, error):
                raise
            name, line, column = self.flat.position(error.bracket.start)
            problem = "is never closed" if error.bracket.text == "{" else "closes nothing"
            text = self.flat.text[error.bracket.start - column + 1 :].partition("\n")[0]
            message = f"{name}:{line}:{column}: error: this '{error.bracket.text}' {problem}\n{line:5} | {text}\n"
            raise Rejected(message.encode("latin-1").decode(errors="replace")) from error

    @functools.cached_property
    def words(self) -> set[str]:
        macros = (directive.tokens for directive in self.flat.directives if directive.keyword == "define")
        return lexer.words(self.flat.tokens).union(*map(lexer.words, macros))

    @functools.cached_property
    def own_macros(self) -> set[str]:
        return self.flat.defined_before(len(self.flat.text))

    def stock_names(self) -> list[torch_names.Names]:
        """What torch's headers give this unit in the stock build."""
        views: list[torch_names.View] = ["cuda"] if self.split else ["light"]
        views += ["full"] if self.extension_include else []
        return [torch_names.index(view, self.context) for view in views] if self.torch_include else []

    def spellings(self, word: str) -> set[str]:
        """The declarations that a word could mean, given the namespaces that the unit opens."""
        if "::" in word:
            return {torch_names.canonical(word)}
        opened = re.findall(r"\bnamespace\s+(?:\w+::)*(\w+)\s*[;{]", self.flat.text)
        # A call with a tensor or a c10::Half among its arguments also finds torch's functions.
        opened += ["torch"] if re.search(rf"(?<![\w.>:]){re.escape(word)}\s*\(", self.flat.text) else []
        # The index holds the letters of template parameters, which declare nothing.
        return {word, *(torch_names.canonical(f"{scope}::{word}") for scope in opened)} if word[1:] else set()

    @functools.cached_property
    def _quoting_macros(self) -> set[str]:
        macros = self.flat.macros
        return macros.pasting | {one.name for one in macros.definitions if any(token.text == "#" for token in one.body)}

    def macro_checks(self, used: Collection[str]) -> str:
        """Lines that fail if a macro of torch's headers, which the code depends on, is absent from our lighter ones."""
        wanted: set[str] = set()
        for known in self.stock_names():
            wanted |= (known.constants.intersection(used) - self.own_macros) | (known.macros & self.flat.tested_words)
        checked = sorted(
            name for name in wanted if not name.startswith(("__CUDA", "__NV", "__OPTIMIZE", "__NO_INLINE"))
        )
        # An absent macro is an unknown name, and so an error, unless it is quoted or pasted.
        if self.split and self._quoting_macros.intersection(used):
            everywhere = set(used).intersection(self.stock.header_macros, *self.stock.passes)
            checked += sorted(name for name in everywhere if not name.islower())
        return "".join(f"#ifndef {name}\n#error workbench_lacks {name}\n#endif\n" for name in checked)


class CacheKeys:
    """The cache keys of one compiled text: an exact one, and a loose one that ignores comments and spacing.

    The loose key finds the code again after its lines have moved, unless it or its warnings hold line numbers.
    """

    def __init__(self, text: str, has_lines: bool, *rest: object) -> None:
        self._exact = cache.key(text, *rest)
        plain = _without_layout(text)
        self._loose = self._exact if has_lines or _SEES_ITS_LINE.search(plain) else cache.key(plain, "loose", *rest)

    def find(self, lease: cache.Lease) -> Path | None:
        return lease.find(self._loose) or lease.find(self._exact)

    def store(self, lease: cache.Lease, log: str, files: dict[str, Path | bytes]) -> Path:
        names_lines = re.search(r":\d+:|\(\d+\):", log)
        return lease.store(self._exact if names_lines else self._loose, files | {"log": log.encode()})
