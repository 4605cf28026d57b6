"""Writes out the user's macros wherever they could hide what a declaration is, or where it ends.

The real preprocessor does the expanding, with the user's definitions alone. Macros of headers stay as they are, and so
do ordinary macros inside functions, which can declare nothing outside them.
"""

import bisect
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.split.flatten import LOCAL_PRAGMA, Edit, FlatSource
from workbench.source.cxx import declarations, lexer
from workbench.source.cxx.brackets import Brackets
from workbench.source.cxx.declarations import TYPE_WORDS
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macro

_MOST_ROUNDS = 8
_SPECIFIER = re.compile(r"__\w+__|static|inline|const|constexpr|volatile|true|false|sizeof|u?int\d+_t|size_t")
_AFTER_A_NAME = {"{", "=", ";", ":", "(", "[", ",", ")"}
# A header's macro is given these two neighbours. If one is then glued or quoted, the macro's value would have mattered.
_MARKS = ("workbench_before", "workbench_after")
_RESULT = re.compile(r"\bworkbench_begin\b(.*?)\bworkbench_end\b", re.DOTALL)


class Preprocessor(NamedTuple):
    """What expanding needs from the toolchain. Neither is called for a file with nothing to expand."""

    run: Callable[[str], str]  # a text with its macros expanded, and no line markers
    header_macros: Callable[[], Collection[str]]  # those that the stock build gets from headers and flags


def _is_plain(macro: Macro, own: Collection[str]) -> bool:
    """Whether it is a number or some specifiers, which the reader of declarations understands unexpanded."""
    texts = [token.text for token in macro.body]
    if macro.has_parameters or {";", "{", "}", "##"}.intersection(texts) or not _is_balanced(texts, "()"):
        return False
    depth = 0
    for text in texts:
        depth += (text == "(") - (text == ")")
        is_known = text in own or text in TYPE_WORDS or _SPECIFIER.fullmatch(text)
        if (text == "," and not depth) or (text.isidentifier() and not is_known):
            return False
    return True


def _is_balanced(texts: Sequence[str], pair: str) -> bool:
    depth = 0
    for text in texts:
        depth += (text == pair[0]) - (text == pair[1])
        if depth < 0:
            return False
    return depth == 0


def _is_lasting_pragma(tokens: Sequence[Token], index: int) -> bool:
    if tokens[index].text != "_Pragma":
        return False
    return not any(LOCAL_PRAGMA.match(token.text.strip('" ')) for token in tokens[index + 2 : index + 3])


def _reaches_out(macro: Macro) -> bool:
    """Whether its use inside a function can have an effect outside it."""
    has_pragma = any(_is_lasting_pragma(macro.body, index) for index in range(len(macro.body)))
    return has_pragma or not _is_balanced([token.text for token in macro.body], "{}")


class _Round:
    """One reading of the file. What it expands may show that more of the file lies outside functions."""

    def __init__(self, flat: FlatSource, preprocessor: Preprocessor) -> None:
        self._flat, self._preprocessor = flat, preprocessor
        macros = flat.macros
        self._history: dict[str, list[tuple[int, Macro | None]]] = {}
        defined = {macro.directive.start: macro for macro in macros.definitions}
        self._lines = [
            line
            for line in flat.directives
            if line.tokens and (line.keyword in ("define", "undef") or line.tokens[0].text.endswith("_macro"))
        ]
        for line in self._lines:
            if line.keyword != "pragma":
                self._history.setdefault(line.tokens[0].text, []).append((line.start, defined.get(line.start)))
        restored = {token.text.strip('"') for line in self._lines if line.keyword == "pragma" for token in line.tokens}
        by_arch = {line.tokens[0].text for line in self._lines if not flat.is_unconditional(line)}
        self._unsure = (restored | by_arch) & macros.names
        self._not_plain = macros.leading_to(one.name for one in macros.definitions if not _is_plain(one, macros.names))
        self._reaching_out = macros.leading_to(one.name for one in macros.definitions if _reaches_out(one))
        self._by_arch = macros.leading_to(by_arch & macros.names)

    def _macro_at(self, name: str, offset: int) -> Macro | None:
        history = self._history.get(name, [])
        if name in self._unsure:
            return next(macro for _, macro in history if macro)
        index = bisect.bisect_left(history, offset, key=lambda entry: entry[0])
        return history[index - 1][1] if index else None

    def _uses(self) -> Iterator[Sequence[Token]]:
        """The tokens of each use that is to be written out."""
        tokens = self._flat.tokens
        if not any(token.text in self._history or token.text == "_Pragma" for token in tokens):
            return
        read = declarations.with_members(declarations.read(tokens, self._flat.macros).declarations)
        in_functions = {token.start for one in read for token in one.body}
        brackets = Brackets(tokens)
        calls: list[tuple[int, str]] = []  # the parentheses that are open: where each ends, and the word before it
        index = 0
        while index < len(tokens):
            token, following = tokens[index], tokens[index + 1].text if index + 1 < len(tokens) else ""
            while calls and calls[-1][0] < index:
                calls.pop()
            macro = self._macro_at(token.text, token.start)
            closer = brackets.closer(index + 1) if following == "(" else None
            last = index if macro and not macro.has_parameters else closer
            if macro is None:
                is_wanted = _is_lasting_pragma(tokens, index)
            elif token.text in self._reaching_out:
                is_wanted = True
            elif token.start in in_functions:
                arguments = tokens[index : (last or index) + 1]
                is_wanted = any(one.text in self._reaching_out for one in arguments if self._reaching_out)
                if not is_wanted:
                    index = last or index
            else:
                looks_like_name = index > 0 and tokens[index - 1].is_name and following in _AFTER_A_NAME
                is_wanted = token.text in self._not_plain or looks_like_name
            if is_wanted and last is not None:
                # A header's macro must get its arguments as they are written.
                if not any(name in self._preprocessor.header_macros() for _, name in calls):
                    yield tokens[index : last + 1]
                elif token.text in self._reaching_out and token.start not in in_functions:
                    raise Unsplittable(f"the macro {token.text} is an argument of a header's macro")
                index = last
            elif closer and macro is None and token.is_name:
                calls.append((closer, token.text))
            index += 1

    def _input(self, uses: Sequence[Sequence[Token]]) -> str:
        flat = self._flat
        used = flat.macros.expand(token.text for use in uses for token in use if token.is_name)
        foreign = (used - flat.macros.names - {"__LINE__", "__FILE__"}).intersection(self._preprocessor.header_macros())
        marked = sorted(name for name in foreign if not re.fullmatch("__[a-z_]+__", name))
        pieces = [(-1, f"#define {name} {_MARKS[0]} {name} {_MARKS[1]}") for name in marked]
        pieces += [(line.start, flat.text[line.start : line.end]) for line in self._lines]
        for use in uses:
            start, end = use[0].start, use[-1].end
            if any(not line.keyword.isdecimal() for line in flat.directives_in(start, end)):
                raise Unsplittable(f"the arguments of {use[0].text} hold a preprocessor line")
            if any(token.text in self._by_arch for token in use):
                raise Unsplittable(f"the macro {use[0].text} declares other things for the host than for the device")
            pieces.append((start, f"workbench_begin {flat.text[start:end]} workbench_end"))
        return "".join(f"{flat.marker_at(max(start, 0))}{text}\n" for start, text in sorted(pieces))

    def _edit(self, use: Sequence[Token], result: str) -> Edit:
        name, start = use[0].text, use[0].start
        tokens = [token for token in lexer.fragment_tokens(result) if token.text not in _MARKS]
        for token, following in zip(tokens, [*tokens[1:], None], strict=False):
            if any(mark in token.text for mark in _MARKS):
                raise Unsplittable(f"the macro {name} pastes or quotes the value of a header's macro")
            macro = self._macro_at(token.text, start)
            is_called = following.text == "(" if following else token.text == name
            if macro and (is_called or not macro.has_parameters):
                raise Unsplittable(f"the macro {token.text} refers to itself")
        # All that a macro makes counts as being on the line of its use. A pragma needs a line of its own.
        lines = [line for line in re.sub("|".join(_MARKS), "", result).split("\n") if line.strip()]
        resume = f"\n{self._flat.marker_at(start)}"
        text = "".join(f"{resume}{line}{resume}" if line.lstrip().startswith("#") else line + " " for line in lines)
        return Edit(start, use[-1].end, f" {text}")

    def edits(self) -> list[Edit]:
        uses = list(self._uses())
        if not uses:
            return []
        text = self._input(uses)
        if "__COUNTER__" in text:
            raise Unsplittable("it uses __COUNTER__")
        if "_Pragma" in text and re.search(r"(?<!pragma )\b(push|pop)_macro", text):
            raise Unsplittable("a macro saves or restores other macros")
        results = _RESULT.findall(self._preprocessor.run(text))
        if len(results) != len(uses):
            raise Unsplittable("a macro leaves its parentheses open")
        return [self._edit(use, result) for use, result in zip(uses, results, strict=True)]


def expand(flat: FlatSource, preprocessor: Preprocessor) -> None:
    """Rewrite the source until no macro of the user's, outside functions, is more than a number or some specifiers."""
    for _ in range(_MOST_ROUNDS):
        edits = _Round(flat, preprocessor).edits()
        if not edits:
            return
        flat.rewrite(edits)
    raise Unsplittable("its macros make further macro calls without end")
