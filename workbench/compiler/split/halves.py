"""Cuts a CUDA file into a device unit without torch, for nvcc, and a host unit without kernels, for g++.

Both are the original text with parts blanked, so messages keep their lines and columns. Every declaration stays in at
least one of them, so that no error hides.
"""

import collections
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from workbench.compiler.base.errors import UnpairedBracket, Unsplittable
from workbench.compiler.split import header_roles, launches
from workbench.compiler.split.flatten import Edit, FlatSource
from workbench.source.cxx import declarations, lexer
from workbench.source.cxx.declarations import Declaration, with_members
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macros, reachable

_DEVICE_QUALIFIERS = {"__global__", "__device__", "__constant__", "__shared__"}
_UNSUPPORTED = {"__managed__": "it has a __managed__ variable", "__COUNTER__": "it uses __COUNTER__"}


def _is_kernel(declaration: Declaration) -> bool:
    return declaration.kind == "function" and "__global__" in declaration.head


def _runs_on_device_only(declaration: Declaration) -> bool:
    head = declaration.head
    return (
        declaration.kind == "function" and "__device__" in head and not head & {"__host__", "constexpr", "__global__"}
    )


def _runs_on_host_only(declaration: Declaration) -> bool:
    return declaration.kind == "function" and not declaration.head & {*_DEVICE_QUALIFIERS, "constexpr", "consteval"}


def _read_or_refuse(tokens: Sequence[Token], macros: Macros) -> list[Declaration]:
    """The reader goes on past what it cannot read, but a split must not rest on its guesses."""
    reading = declarations.read(tokens, macros)
    if not reading.unreadable:
        return reading.declarations
    kind, token = reading.unreadable[0]
    if kind == "unpaired bracket":
        raise UnpairedBracket(token)
    if kind == "operator without parameters":
        raise Unsplittable("an operator has no parameters")
    raise Unsplittable("its classes are nested too deeply")


def _without_body(function: Declaration) -> Edit:
    if function.is_qualified:
        return Edit(function.start, function.end)
    return Edit(function.body[0].start, function.end, ";")


def _outside(tokens: Sequence[Token], edits: Sequence[Edit]) -> list[Token]:
    """The tokens that no edit replaces."""
    kept, position = [], 0
    spans = iter(sorted(edits))
    span = next(spans, None)
    for token in tokens:
        while span and span.start <= token.start:
            position, span = max(position, span.end), next(spans, None)
        if token.start >= position:
            kept.append(token)
    return kept


class _Half:
    """What one unit keeps of each declaration, and the words in what it keeps."""

    def __init__(self, macros: Macros, edits: dict[Declaration, list[Edit]], macro_edits: list[Edit]) -> None:
        self.edits, self.macro_edits = edits, macro_edits
        uses: dict[str, set[str]] = {}
        for macro in macros.definitions:
            uses.setdefault(macro.name, set()).update(lexer.words(_outside(macro.body, macro_edits)))
        self.words = {one: reachable(lexer.words(_outside(one.tokens, own)), uses) for one, own in edits.items()}
        self._declaring: dict[str, list[Declaration]] = {}
        for declaration in edits:
            for name in declaration.names:
                self._declaring.setdefault(name, []).append(declaration)

    def with_dependencies(
        self, roots: Iterable[Declaration], barred: set[Declaration], named: Iterable[str] = ()
    ) -> set[Declaration]:
        """The roots, the declarations of `named`, and all that those use, except for the barred ones."""
        kept = set(roots)
        seen: set[str] = set()
        pending = set(named).union(*(self.words[root] for root in kept))
        while pending:
            seen.add(name := pending.pop())
            for declaration in self._declaring.get(name, ()):
                if declaration not in kept and declaration not in barred:
                    kept.add(declaration)
                    pending |= self.words[declaration] - seen
        return kept

    def with_dependents(self, marked: set[Declaration], immune: set[Declaration]) -> set[Declaration]:
        """Add the declarations that use a type, or a constant, that only marked declarations declare."""
        while True:
            sources = (one for one in marked if one.kind == "type" or one.head & {"constexpr", "const"})
            names = {name for one in sources for name in one.names if set(self._declaring[name]) <= marked}
            fresh = {one for one, words in self.words.items() if words & names} - marked - immune
            if not fresh:
                return marked
            marked = marked | fresh

    def render(self, kept: set[Declaration]) -> list[Edit]:
        """The edits that leave only the kept declarations."""
        edits = list(self.macro_edits)
        for declaration, own in self.edits.items():
            edits += own if declaration in kept else [Edit(declaration.start, declaration.end)]
        return edits


class Split:
    """Decides which declarations of a CUDA file go into which half. `host` and `device` return the edits."""

    def __init__(self, flat: FlatSource) -> None:
        self.flat = flat
        self.macros = Macros(flat.directives)
        self.declarations = _read_or_refuse(flat.tokens, self.macros)
        for word in self.macros.expand(lexer.words(flat.tokens)) & _UNSUPPORTED.keys():
            raise Unsplittable(_UNSUPPORTED[word])
        self._in_macros = [one for macro in self.macros.definitions for one in self._declared_by(macro.body)]
        everything = list(with_members([*self.declarations, *self._in_macros]))
        self._kernels = [one for one in everything if _is_kernel(one)]
        self.has_kernel_templates = any("template" in kernel.head for kernel in self._kernels)
        defined = collections.Counter(name for kernel in self._kernels if kernel.body for name in kernel.names)
        self.overloaded_kernels = {name for name, count in defined.items() if count > 1}
        self.host_functions = {name for one in everything if _runs_on_host_only(one) for name in one.names}
        self.device_functions = {name for one in everything if _runs_on_device_only(one) for name in one.names}
        self._variables = [one for one in self.declarations if one.kind != "function" and one.head & _DEVICE_QUALIFIERS]
        self.device_variables = {name for one in self._variables for name in one.names}
        self._device_roots = {
            one for one in self.declarations if any(own.head & _DEVICE_QUALIFIERS for own in with_members([one]))
        }
        # Operators are used without being named.
        self._operators = {one for one in self.declarations if one.names == {"operator"} and "constexpr" in one.head}

    def _declared_by(self, body: Sequence[Token]) -> list[Declaration]:
        """The definitions in a macro that makes kernels or device functions."""
        has_body = any(token.text == "{" for token in body)
        if not has_body or not self._words(body) & {"__global__", "__device__"}:
            return []
        try:
            return _read_or_refuse(body, self.macros)
        except UnpairedBracket:
            raise Unsplittable("a macro holds half of a device function") from None

    def _words(self, tokens: Sequence[Token]) -> set[str]:
        return self.macros.expand(lexer.words(tokens))

    def _host_edits(self, declaration: Declaration, stubs: bool) -> Iterator[Edit]:
        for one in with_members([declaration]):
            if one.body and _is_kernel(one):
                yield from (
                    launches.stub_edits(self.flat, one, self.macros.definitions) if stubs else [_without_body(one)]
                )
            elif one.body and _runs_on_device_only(one):
                is_destructor = one.name and self.flat.text[one.name.start - 1] == "~" and one is not declaration
                # The host runs no device destructor, but passing a kernel argument by value names it.
                yield Edit(one.body[0].start, one.end, "{}") if is_destructor else _without_body(one)

    def _device_edits(self, declaration: Declaration) -> Iterator[Edit]:
        if declaration.body and _runs_on_host_only(declaration):
            yield _without_body(declaration)
        for member in with_members(declaration.members):
            # Layout and the way of passing stay as they are: fields, virtual and special functions are never dropped.
            is_special = "virtual" in member.head or member.names & declaration.names
            is_field = member.kind == "variable" and "static" not in member.head
            if not (is_field or member.members or member.head & _DEVICE_QUALIFIERS):
                if header_roles.is_host_only(self._words(member.tokens[: len(member.tokens) - len(member.body)])):
                    if not is_special:
                        yield Edit(member.start, member.end)
                elif member.body and _runs_on_host_only(member) and header_roles.is_host_only(self._words(member.body)):
                    yield Edit(member.body[0].start, member.end, ";")

    def _host_half(self, stubs: bool) -> _Half:
        in_macros = [edit for one in self._in_macros for edit in self._host_edits(one, stubs)]
        return _Half(self.macros, {one: list(self._host_edits(one, stubs)) for one in self.declarations}, in_macros)

    @functools.cached_property
    def _device(self) -> _Half:
        in_macros = [Edit(one.start, one.end) for one in self._in_macros if _runs_on_host_only(one) and one.body]
        return _Half(self.macros, {one: list(self._device_edits(one)) for one in self.declarations}, in_macros)

    @functools.cached_property
    def _host_only(self) -> set[Declaration]:
        """The declarations that need torch or other host libraries, so that the device half cannot have them."""
        marked = {one for one, words in self._device.words.items() if header_roles.is_host_only(words)}
        marked |= {one for one in self.declarations if one.kind == "macro call" and not self._makes_type(one)}
        return self._device.with_dependents(marked - self._device_roots, self._device_roots)

    @staticmethod
    def _makes_type(call: Declaration) -> bool:
        return bool(call.head & {"struct", "class", "typedef", "using", "constexpr", "enum"})

    @staticmethod
    def _opened_namespace(declaration: Declaration) -> str | None:
        texts = [token.text for token in declaration.tokens[:3]]
        return texts[2] if texts[:2] == ["using", "namespace"] and len(texts) == 3 else None

    def _device_closure(self, roots: set[Declaration], named: Iterable[str] = ()) -> set[Declaration]:
        opened = {
            one for one in self.declarations if self._opened_namespace(one) not in (None, "torch", "at", "c10", "py")
        }
        return self._device.with_dependencies(
            roots | ((opened | self._operators) - self._host_only), self._host_only, named
        )

    @functools.cached_property
    def _on_host(self) -> set[Declaration]:
        """Host code, the kernels' stubs, whatever the device half does not check, and all that these use."""
        half = self._host_half(stubs=False)
        roots = {
            one
            for one in self.declarations
            if _runs_on_host_only(one)
            or one.kind == "macro call"
            or _is_kernel(one)
            or "__host__" in one.head
            or (one.kind == "variable" and one not in self._variables and not one.head & {"const", "constexpr"})
        } | self._operators
        device_only = half.with_dependents(
            {one for one, words in half.words.items() if header_roles.is_device_only(words)}, roots
        )
        device_only |= {one for one in self._variables if "__shared__" in one.head}
        on_device = self._device_closure(self._device_roots)
        roots |= {one for one in self.declarations if one not in on_device or self._opened_namespace(one)} - device_only
        # A class whose members the device unit thins out is checked whole here.
        roots |= {one for one in self.declarations if one.members and self._device.edits[one]}
        roots -= {one for one in self.declarations if one.kind == "other" and half.words[one] & self.device_variables}
        return half.with_dependencies(roots, set())

    def left_out_of_host(self) -> set[str]:
        return {name for one in self.declarations if one not in self._on_host for name in one.names}

    def shared_with_host(self) -> set[str]:
        """The names, outside any function, that the host half declares too."""
        return {name for one in self._on_host for name in one.names}

    def _refuse_what_needs_nvcc(self, edits: list[Edit], words: set[str], kernels: set[str]) -> None:
        if launcher := header_roles.library_launcher(words):
            raise Unsplittable(f"host code calls {launcher}, whose kernels only nvcc can launch")
        bodies = [_outside(one.body, edits) for one in with_members(self._on_host) if one.body]
        if any("__device__" in self._words(body) for body in bodies):
            raise Unsplittable("host code has a __device__ lambda")
        bodies += [macro.body for macro in self.macros.definitions if "__global__" not in self._words(macro.body)]
        if called := [name for body in bodies for name in launches.unconfigured_calls(body, kernels)]:
            raise Unsplittable(f"the kernel {called[0]} is called without <<<...>>>")

    def host(self) -> tuple[list[Edit], set[str]]:
        """The edits that make the host unit, and the words left in it."""
        half = self._host_half(stubs=True)
        edits = half.render(self._on_host)
        words = set().union(*(half.words[one] for one in self._on_host))
        kernels = {name for kernel in self._kernels for name in kernel.names}
        functions = self.host_functions | self.device_functions
        self._refuse_what_needs_nvcc(edits, words, kernels - functions)
        for tokens in (self.flat.tokens, *(macro.body for macro in self.macros.definitions)):
            kept = _outside(tokens, edits)
            for launch in launches.find_launches(kept):
                if launch.name in functions - kernels:
                    raise Unsplittable(f"{launch.name} is launched but is not a kernel")
                edits += launches.launch_edits(self.flat, launch)
            # Defining it away would break the standard library, which uses it as an attribute's name.
            edits += [
                Edit(one.start, one.end)
                for at, one in enumerate(kept)
                if one.text == "__noinline__" and kept[at - 1].text != "("
            ]
        return edits, words

    def device(self, instances: str) -> tuple[list[Edit], set[str], set[str]]:
        """The edits that make the device unit, the words left in it, and the names of what it leaves out."""
        named = lexer.words(lexer.lex(instances).tokens)
        kept = self._device_closure(self._device_roots | (set(self.declarations) - self._on_host), named)
        dropped = [one for one in self.declarations if one not in kept]
        templates = {name for one in kept if "template" in one.head for name in one.names}
        for one in dropped:
            if "template" in one.head and not _runs_on_host_only(one) and (shared := one.names & templates):
                raise Unsplittable(f"a specialisation of {min(shared)} needs torch, and device code uses the template")
        words = named.union(*(self._device.words[one] for one in kept))
        words |= {f"using namespace {self._opened_namespace(one)}" for one in kept if self._opened_namespace(one)}
        members = {
            name
            for one in kept
            if self._device.edits[one]
            for member in with_members(one.members)
            for name in member.names
        }
        return self._device.render(kept), words, members.union(*(one.names for one in dropped))


def surely_unpaired(flat: FlatSource, error: UnpairedBracket) -> bool:
    """Whether a lone brace is a mistake, and not half of a pair that the preprocessor completes."""

    def is_even(text: Iterable[Token]) -> bool:
        return sum((token.text == "{") - (token.text == "}") for token in text) == 0

    edges = [directive.start for directive in flat.directives if re.match("if|el|endif", directive.keyword)]
    branches = (
        [token for token in flat.tokens if start < token.start < end] for start, end in itertools.pairwise(edges)
    )
    from_headers = any(re.search(r"(^|_)(BEGIN|END|HANDLE_TH)(_|$)", word) for word in lexer.words(flat.tokens))
    own_macros = (directive.tokens for directive in flat.directives if directive.keyword == "define")
    return error.bracket.text in "{}" and not from_headers and all(map(is_even, (*branches, *own_macros)))
