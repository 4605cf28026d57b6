"""Settles a CUDA file's #if lines as the stock build would, before the file is split.

Neither half has all of the stock build's headers, and g++ lacks nvcc's own macros, so neither may judge a condition.
The stock preprocessor reads the file's directives alone, and the branches that it takes are the only ones kept.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence

from workbench.compiler.split.flatten import FlatSource
from workbench.source.cxx import lexer
from workbench.source.cxx.lexer import Directive

# The macros that are defined at the end of one pass of nvcc: the host's, or one for each architecture.
Pass = Mapping[str, str]

ARCH_MACRO = re.compile(r"__CUDA_ARCH_(_|FEAT\w+|SPECIFIC__|FAMILY_SPECIFIC__)")


@dataclasses.dataclass
class _Branch:
    directive: Directive
    end: int  # where the next directive of its group starts
    passes: set[int]  # those that take it


def _witness(number: int) -> str:
    return f"workbench_branch_{number}"


def need_settling(flat: FlatSource) -> bool:
    """Whether a condition asks about anything but the architecture, on which the compilers agree."""
    return any(word != "defined" and not ARCH_MACRO.fullmatch(word) for word in flat.tested_words)


def skeleton(flat: FlatSource, in_flags: set[str]) -> Iterator[tuple[Directive, str]]:
    """The directives on which a branch or a header can depend, each branch followed by a macro that shows it taken.

    Other definitions are left out, so that editing them, or any code, needs no new run of the preprocessor.
    `in_flags` are the words in the macros that flags define, through which a condition may reach the file's own.
    """
    last_include = max((line.start for _, line in flat.includes), default=0)
    expressions = (line.tokens for line in flat.directives if line.keyword in ("if", "elif"))
    evaluated = flat.macros.expand(in_flags.union(*map(lexer.words, expressions)))
    any_name = bool(evaluated & flat.macros.pasting)
    numbers = {line.start: number for number, line in enumerate(flat.conditionals)}
    for line in flat.directives:
        text, name = flat.text[line.start : line.end], line.tokens[0].text if line.tokens else ""
        if line.start in numbers:
            yield line, text if line.keyword == "endif" else f"{text}\n#define {_witness(numbers[line.start])}"
        elif (
            line.keyword in ("include", "undef")
            or (line.keyword == "pragma" and name.endswith("_macro"))
            or (line.keyword == "define" and (any_name or line.start < last_include or name in evaluated))
        ):
            yield line, text
        elif line.keyword == "define" and name in flat.tested_words:
            yield line, f"#define {name}"


def _groups(flat: FlatSource, passes: Sequence[Pass]) -> Iterator[tuple[list[_Branch], Directive, set[int]]]:
    """Each #if with its other branches, its #endif, and the passes that come to it."""
    opened: list[list[_Branch]] = []
    for number, line in enumerate(flat.conditionals):
        if line.keyword.startswith("if"):
            opened.append([])
        else:
            opened[-1][-1].end = line.start
        if line.keyword == "endif":
            group = opened.pop()
            yield group, line, opened[-1][-1].passes if opened else set(range(len(passes)))
        else:
            taking = {index for index, macros in enumerate(passes) if _witness(number) in macros}
            opened[-1].append(_Branch(line, line.end, taking))


def _condition(taking: set[int], passes: Sequence[Pass]) -> str:
    """An expression that holds in just these passes."""
    names = sorted({name for macros in passes for name in macros if ARCH_MACRO.fullmatch(name)})

    def only(macros: Pass) -> str:
        return " && ".join(f"{name} == {macros[name]}" if name in macros else f"!defined({name})" for name in names)

    return " || ".join(f"({only(passes[index])})" for index in sorted(taking)) or "0"


def settle(flat: FlatSource, passes: Sequence[Pass]) -> None:
    """Remove the branches that no pass takes. Where passes differ, the conditions left name only the architecture."""
    replaced: list[tuple[int, int, str]] = []
    conditions: dict[frozenset[int], str] = {}
    for group, endif, arriving in _groups(flat, passes):
        is_unanimous = all(branch.passes in (set(), arriving) for branch in group)
        for branch in group:
            line, taking = branch.directive, frozenset(branch.passes)
            if not is_unanimous and taking not in conditions:
                conditions[taking] = _condition(branch.passes, passes)
            text = "" if is_unanimous else f"#{'if' if branch is group[0] else 'elif'} {conditions[taking]}"
            replaced.append((line.start, line.end if taking else branch.end, text))
        if is_unanimous:
            replaced.append((endif.start, endif.end, ""))
    flat.replace_lines(replaced)
