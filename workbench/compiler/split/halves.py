"""Cuts a CUDA file into a device unit without torch, for nvcc, and a host unit without kernels, for g++.

Both are the original text with parts blanked, so messages keep their lines and columns. Every declaration stays in at
least one of them, so that no error hides, and in each half whose code could find it, so that both mean what the whole
file means. The file comes with its conditions settled and its macros written out: see `conditionals` and `expansion`.
"""

import bisect
import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from workbench.compiler.base.errors import UnpairedBracket, Unsplittable
from workbench.compiler.split import header_roles, inspection, launches
from workbench.compiler.split.flatten import Edit, FlatSource
from workbench.compiler.split.kernel_groups import DeviceFunctions
from workbench.compiler.split.visibility import Visibility, is_understood, is_used_on_loading
from workbench.source.cxx import declarations, lexer
from workbench.source.cxx.declarations import Declaration, with_members
from workbench.source.cxx.lexer import Token
from workbench.source.cxx.macros import Macros, inverted

_DEVICE_QUALIFIERS = {"__global__", "__device__", "__constant__", "__shared__"}
_UNSUPPORTED = {"__managed__": "it has a __managed__ variable", "__COUNTER__": "it uses __COUNTER__"}
_TORCH_NAMESPACES = ("torch", "at", "c10", "py", "pybind11")
_DIGRAPH = re.compile("<%|%>|%:")
_LONGEST_PASTED_START = 64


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


def _refuse_odd_spellings(flat: FlatSource) -> None:
    """The lexer knows neither digraphs nor names that go on in the next line."""
    for tokens in (flat.tokens, *(macro.body for macro in flat.macros.definitions)):
        for left, right in itertools.pairwise(tokens):
            if left.end == right.start and _DIGRAPH.fullmatch(left.text + right.text):
                raise Unsplittable("it is written with digraphs")
            if right.start == left.end + 2 and flat.text[left.end] == "\\" and left.is_name and right.text[0].isalnum():
                raise Unsplittable(f"the name {left.text}{right.text} is broken over two lines")


class _Half:
    """What one unit keeps of each declaration, and the words in what it keeps.

    Macros are followed once for the whole half, and not for each declaration, which keeps the time linear.
    """

    def __init__(self, flat: FlatSource, visibility: Visibility, edits: dict[Declaration, list[Edit]]) -> None:
        macros = flat.macros
        self.edits, self._macros = edits, macros
        self.tokens = {one: _outside(one.tokens, own) for one, own in edits.items()}
        # A macro is expanded even where it stands for a member.
        self._words = {
            one: lexer.words(tokens) | {token.text for token in tokens if token.text in macros.names}
            for one, tokens in self.tokens.items()
        }
        for one, own in edits.items():  # `#pragma unroll N` uses N
            pragmas = (line for line in flat.directives_in(one.start, one.end) if line.keyword == "pragma")
            self._words[one] |= lexer.words(_outside([token for line in pragmas for token in line.tokens[1:]], own))
        self._using = inverted(self._words)
        self._declaring = inverted({one: one.names for one in edits})
        names = {one: visibility.names(one) for one in edits}
        self._found_by = inverted(names)
        self._found_by_start = inverted(
            {
                one: {name[:length] for name in own for length in range(1, min(len(name), _LONGEST_PASTED_START))}
                for one, own in (names.items() if macros.pasting else ())
            }
        )

    def words(self, kept: Iterable[Declaration], named: Iterable[str] = ()) -> set[str]:
        """All the words in these declarations, and in their macros."""
        return self._macros.expand(set(named).union(*(self._words[one] for one in kept)))

    def mentioning(self, test: Callable[[list[str]], object]) -> set[Declaration]:
        """The declarations that hold a word which passes the test, themselves or in a macro."""
        words = (word for word in self._using.keys() | self._macros.users.keys() if test([word]))
        return {one for word in self._macros.leading_to(words) for one in self._using.get(word, ())}

    def with_dependencies(
        self, roots: Iterable[Declaration], barred: set[Declaration], named: Iterable[str] = ()
    ) -> set[Declaration]:
        """The roots, the declarations of `named`, and all that those can find, except for the barred ones."""
        kept = set(roots)
        seen: set[str] = set()
        pending = set(named).union(*(self._words[root] for root in kept))
        pastes = False
        while pending:
            seen.add(word := pending.pop())
            pending |= self._macros.uses.get(word, set()) - seen
            found = [*self._found_by.get(word, ())]
            # Once code pastes, any of its words may be the start of a longer name.
            starts = [word] if pastes else seen if word in self._macros.pasting else []
            found += [one for start in starts for one in self._found_by_start.get(start, ())]
            pastes = bool(starts)
            for declaration in found:
                if declaration not in kept and declaration not in barred:
                    kept.add(declaration)
                    pending |= self._words[declaration] - seen
        return kept

    def with_dependents(self, marked: set[Declaration], immune: set[Declaration]) -> set[Declaration]:
        """Add the declarations that use a type, or a constant, that only marked declarations declare."""
        marked, pending = set(marked), list(marked)
        unmarked = {name: len(own) for name, own in self._declaring.items()}
        seen: set[str] = set()
        while pending:
            one = pending.pop()
            for name in one.names:
                unmarked[name] -= 1
            words = [name for name in one.names if not unmarked[name]] if _is_type_or_constant(one) else []
            while words:
                if (word := words.pop()) not in seen:
                    seen.add(word)
                    words += self._macros.users.get(word, ())
                    fresh = self._using.get(word, set()) - marked - immune
                    marked |= fresh
                    pending += fresh
        return marked

    def refuse_if_inspected(self, kept: set[Declaration], words: set[str], absent: Iterable[Declaration] = ()) -> None:
        """Refuse if the kept code asks about an `absent` function, or about a type that a dropped body would give."""
        cut_at = {edit.start for one in kept for edit in self.edits[one]}
        bodiless = (one for one in with_members(kept) if one.body and one.body[0].start in cut_at)
        if unknown := [*absent, *filter(inspection.deduces_its_type, bodiless)]:
            asked = inspection.inspected((self.tokens[one] for one in kept), words, self._macros)
            for name in sorted(asked.intersection(map(inspection.spelling, unknown))):
                raise Unsplittable(f"one half asks about the function '{name}', which only the other half has")

    def render(self, kept: set[Declaration]) -> list[Edit]:
        """The edits that leave only the kept declarations."""
        edits = []
        for declaration, own in self.edits.items():
            edits += own if declaration in kept else [Edit(declaration.start, declaration.end)]
        return edits


def _is_type_or_constant(declaration: Declaration) -> bool:
    return declaration.kind == "type" or bool(declaration.head & {"constexpr", "consteval", "const"})


def _opened_namespace(declaration: Declaration) -> str | None:
    texts = [token.text for token in declaration.tokens[:4] if token.text != "::"]
    return texts[2] if texts[:2] == ["using", "namespace"] and len(texts) > 2 else None


class Split:
    """Decides which declarations of a CUDA file go into which half. `host` and `device` return the edits.

    `named` are words that either half may hold unseen: the names and values of the macros that flags define.
    """

    def __init__(self, flat: FlatSource, named: Iterable[str] = ()) -> None:
        self.flat = flat
        self.macros = flat.macros
        self._named = set(named)
        self.declarations = _read_or_refuse(flat.tokens, self.macros)
        _refuse_odd_spellings(flat)
        words = self.macros.expand(token.text for token in flat.tokens)
        for word in sorted(words & _UNSUPPORTED.keys()):
            raise Unsplittable(_UNSUPPORTED[word])
        everything = list(with_members(self.declarations))
        self._visibility = Visibility(self.declarations, self.macros)
        self._kernels = [one for one in everything if _is_kernel(one)]
        self._refuse_unread_device_code(everything)
        self._host_words = self.macros.leading_to(
            word for word in self.macros.users if header_roles.is_host_only([word])
        )
        self.has_kernel_templates = any("template" in kernel.head for kernel in self._kernels)
        defined = collections.Counter(name for kernel in self._kernels if kernel.body for name in kernel.names)
        self.overloaded_kernels = {name for name, count in defined.items() if count > 1}
        self.host_functions = {name for one in everything if _runs_on_host_only(one) for name in one.names}
        self.device_functions = {name for one in everything if _runs_on_device_only(one) for name in one.names}
        # `__device__ int count(START);` reads as a function. One that really is has no object for a name to match.
        self._variables = {
            one for one in self.declarations if not one.body and not _is_kernel(one) and one.head & _DEVICE_QUALIFIERS
        }
        self.device_variables = {name for one in self._variables for name in one.names}
        self._device_roots = {
            one for one in self.declarations if any(own.head & _DEVICE_QUALIFIERS for own in with_members([one]))
        }

    def _refuse_unread_device_code(self, everything: Sequence[Declaration]) -> None:
        """g++ would compile the body of a kernel that was not recognised, and run it on the CPU."""
        for one in everything:
            has_kernel = "__global__" in one.head
            if has_kernel and not (_is_kernel(one) and is_understood(one, self.macros)):
                line = self.flat.position(one.start)[1]
                raise Unsplittable(f"the kernel near line {line} is declared in an unusual way")

    def _needs_host_library(self, tokens: Sequence[Token]) -> bool:
        words = lexer.words(tokens)
        return not self._host_words.isdisjoint(words) or header_roles.is_host_only(words)

    def _host_edits(self, declaration: Declaration, stubs: bool) -> Iterator[Edit]:
        for one in with_members([declaration]):
            if one.body and _is_kernel(one):
                yield from launches.stub_edits(self.flat, one) if stubs else [_without_body(one)]
            elif one.body and _runs_on_device_only(one) and is_understood(one, self.macros):
                is_destructor = one.name and self.flat.text[one.name.start - 1] == "~" and one is not declaration
                # The host runs no device destructor, but passing a kernel argument by value names it.
                yield Edit(one.body[0].start, one.end, "{}") if is_destructor else _without_body(one)

    def _is_left_out_member(self, member: Declaration, owner: Declaration) -> bool:
        """Layout and the way of passing stay as they are: fields, virtual and special functions are never dropped."""
        if member.members or member.head & {*_DEVICE_QUALIFIERS, "virtual", "override"} or member.names & owner.names:
            return False
        if member.kind != "function" and not member.head & {"static", "using", "typedef", "friend", "static_assert"}:
            return False
        signature = member.tokens[: len(member.tokens) - len(member.body)]
        return self._needs_host_library(signature) and is_understood(member, self.macros)

    def _device_edits(self, declaration: Declaration) -> Iterator[Edit]:
        if declaration in self._visibility.not_understood:
            return
        if declaration.body and _runs_on_host_only(declaration):
            yield _without_body(declaration)
        for owner in with_members([declaration]):
            for member in owner.members:
                if self._is_left_out_member(member, owner):
                    yield Edit(member.start, member.end)
                elif member.body and _runs_on_host_only(member) and self._needs_host_library(member.body):
                    yield Edit(member.body[0].start, member.end, ";")

    def _host_half(self, stubs: bool) -> _Half:
        edits = {one: list(self._host_edits(one, stubs)) for one in self.declarations}
        return _Half(self.flat, self._visibility, edits)

    @functools.cached_property
    def _device(self) -> _Half:
        return _Half(self.flat, self._visibility, {one: list(self._device_edits(one)) for one in self.declarations})

    @functools.cached_property
    def _host_only(self) -> set[Declaration]:
        """The declarations that need torch or other host libraries, so that the device half cannot have them."""
        marked = self._device.mentioning(header_roles.is_host_only)
        marked |= {one for one in self.declarations if _opened_namespace(one) in _TORCH_NAMESPACES}
        return self._device.with_dependents(marked - self._device_roots, self._device_roots)

    def _device_closure(self, roots: set[Declaration], named: Iterable[str] = ()) -> set[Declaration]:
        roots = roots | (self._visibility.unnamed - self._host_only)
        return self._device.with_dependencies(roots, self._host_only, {*named, *self._named})

    @functools.cached_property
    def _on_host(self) -> set[Declaration]:
        """Host code, the kernels' stubs, whatever the device half does not check, and all that these can find."""
        half = self._host_half(stubs=False)
        roots = self._visibility.not_understood | {
            one
            for one in self.declarations
            if _runs_on_host_only(one)
            or _is_kernel(one)
            or "__host__" in one.head
            or (one.kind == "variable" and one not in self._variables and not one.head & {"const", "constexpr"})
            or (one.members and any(_is_kernel(member) for member in with_members(one.members)))
        }
        device_only = half.with_dependents(half.mentioning(header_roles.is_device_only), roots)
        device_only |= {one for one in self._variables if "__shared__" in one.head}
        on_device = self._device_closure(self._device_roots)
        roots |= {one for one in self.declarations if one not in on_device} - device_only
        roots |= {one for one in self.declarations if is_used_on_loading(one, self.macros)} - device_only
        unnamed = self._visibility.unnamed
        roots |= (unnamed - device_only) | (unnamed & self._visibility.specialisations)
        # A class whose members the device unit thins out is checked whole here.
        roots |= {one for one in self.declarations if one.members and self._device.edits[one]}
        about_variables = half.mentioning(self.device_variables.intersection)
        roots -= {one for one in about_variables if "static_assert" in one.head}
        return half.with_dependencies(roots, set(), self._named)

    def left_out_of_host(self) -> set[str]:
        return {name for one in self.declarations if one not in self._on_host for name in one.names}

    def shared_with_host(self) -> set[str]:
        """The names, outside any function, that the host half declares too."""
        return {name for one in self._on_host for name in one.names}

    def _refuse_what_needs_nvcc(self, kept: Sequence[Token], words: set[str], kernels: set[str]) -> None:
        if launcher := header_roles.library_launcher(words):
            raise Unsplittable(f"host code calls {launcher}, whose kernels only nvcc can launch")
        starts = [token.start for token in kept]

        def still_there(tokens: Sequence[Token]) -> Sequence[Token]:
            return kept[bisect.bisect_left(starts, tokens[0].start) : bisect.bisect_left(starts, tokens[-1].end)]

        on_host = list(with_members(one for one in self.declarations if one in self._on_host))
        bodies = [still_there(one.body) for one in on_host if one.body]
        values = [one.tokens for one in on_host if one.kind == "variable" and "__device__" not in one.head]
        device_words = self.macros.leading_to(["__device__"])
        if any(token.text in device_words for code in (*bodies, *values) for token in code):
            raise Unsplittable("host code has a __device__ lambda")
        bodies += [macro.body for macro in self.macros.definitions if macro.name in words]
        if called := [name for body in bodies for name in launches.unconfigured_calls(body, kernels)]:
            raise Unsplittable(f"the kernel {called[0]} is called without <<<...>>>")

    def host(self) -> tuple[list[Edit], set[str]]:
        """The edits that make the host unit, and the words left in it."""
        half = self._host_half(stubs=True)
        edits = half.render(self._on_host)
        words = half.words(self._on_host, self._named)
        kernels = {name for kernel in self._kernels for name in kernel.names}
        functions = self.host_functions | self.device_functions
        code = _outside(self.flat.tokens, edits)
        self._refuse_what_needs_nvcc(code, words, kernels - functions)
        half.refuse_if_inspected(self._on_host, words)
        for tokens in (code, *(macro.body for macro in self.macros.definitions)):
            for launch in launches.find_launches(tokens):
                if launch.name in functions and launch.name not in kernels:
                    raise Unsplittable(f"{launch.name} is launched but is not a kernel")
                edits += launches.launch_edits(self.flat, launch)
            # Defining it away would break the standard library, which uses it as an attribute's name.
            edits += [
                Edit(one.start, one.end)
                for at, one in enumerate(tokens)
                if one.text == "__noinline__" and tokens[at - 1].text != "("
            ]
        return edits, words

    def _refuse_if_missed(self, kept: set[Declaration], words: set[str]) -> None:
        """Refuse if device code could find, in the whole file, something that needs torch and is left out.

        A name that is simply absent makes nvcc fail, which is safe. The danger is another meaning that takes its place.
        """
        declared = {name for one in kept for name in one.names}
        for one in self.declarations:
            if one in kept or one not in self._host_only or _opened_namespace(one):
                continue
            if one in self._visibility.not_understood:
                if "template" in one.head or lexer.words(one.tokens) & {"constexpr", "_Pragma"}:
                    raise Unsplittable(f"line {self.flat.position(one.start)[1]} is unusual, and needs torch")
            elif _runs_on_host_only(one) and (one.body or "const" not in one.head):
                continue  # device code cannot call it
            elif one in self._visibility.specialisations and (one.names & words or one in self._visibility.unnamed):
                name = min(one.names)
                raise Unsplittable(f"a specialisation of {name} needs torch, and device code uses the template")
            elif one in self._visibility.unnamed and _is_type_or_constant(one) and one.kind == "function":
                raise Unsplittable("a constexpr operator needs torch")
            elif _is_type_or_constant(one):
                can_hide = one.is_nested or one.kind == "function" or "using" in one.head
                for name in sorted(one.names & (words if can_hide else declared)):
                    raise Unsplittable(f"{name} needs torch, and device code uses that name")
        thinned = [owner for one in kept if self._device.edits[one] for owner in with_members([one])]
        missing = {
            name
            for owner in thinned
            for member in owner.members
            if self._is_left_out_member(member, owner)
            for name in member.names - ({"operator"} if _runs_on_host_only(member) else set())
        }
        used = {token.text for one in kept for token in self._device.tokens[one]} | words if missing else set()
        for name in sorted(missing & used):
            raise Unsplittable(f"the member {name} needs torch, and device code uses that name")

    def _on_device(self, named: Iterable[str]) -> set[Declaration]:
        return self._device_closure(self._device_roots | (set(self.declarations) - self._on_host), named)

    def functions_on_device(self, instances: str) -> DeviceFunctions:
        """Those of the unit that `device` makes."""
        kept = self._on_device(lexer.words(lexer.lex(instances).tokens))
        kernels: dict[str, list[Declaration]] = {}
        for one in filter(_is_kernel, self.declarations):
            kernels.setdefault(min(one.names), []).append(one)
        others = [one for one in kept if not _is_kernel(one)]
        bodies = (lexer.words(one.body) for own in kernels.values() for one in own)
        named = self._device.words(others, self._named.union(*bodies))
        helpers = (one for one in with_members(others) if "__device__" in one.head)
        return DeviceFunctions(kernels, sum(len(one.body) for one in helpers), not named.isdisjoint(kernels))

    def device(self, instances: str) -> tuple[list[Edit], set[str], set[str]]:
        """The edits that make the device unit, the words left in it, and the names of what it leaves out."""
        named = lexer.words(lexer.lex(instances).tokens)
        kept = self._on_device(named)
        words = self._device.words(kept, named)
        self._refuse_if_missed(kept, words)
        self._device.refuse_if_inspected(kept, words, filter(_runs_on_host_only, self._host_only - kept))
        words |= {f"using namespace {opened}" for one in kept if (opened := _opened_namespace(one))}
        members = {
            name
            for one in kept
            if self._device.edits[one]
            for member in with_members(one.members)
            for name in member.names
        }
        dropped = (one.names for one in self.declarations if one not in kept)
        return self._device.render(kept), words, members.union(*dropped)


def surely_unpaired(flat: FlatSource, error: UnpairedBracket) -> bool:
    """Whether a lone brace is a mistake, and not half of a pair that the preprocessor completes."""

    def is_even(text: Iterable[Token]) -> bool:
        return sum((token.text == "{") - (token.text == "}") for token in text) == 0

    starts = [token.start for token in flat.tokens]
    edges = [bisect.bisect_left(starts, directive.start) for directive in flat.conditionals]
    branches = (flat.tokens[start:end] for start, end in itertools.pairwise(edges))
    from_headers = any(re.search(r"(^|_)(BEGIN|END|HANDLE_TH)(_|$)", word) for word in lexer.words(flat.tokens))
    own_macros = (directive.tokens for directive in flat.directives if directive.keyword == "define")
    return error.bracket.text in "{}" and not from_headers and all(map(is_even, (*branches, *own_macros)))
