"""Decides where in the user's files one compiler message belongs, and what to advise."""

import re
from dataclasses import dataclass

from workbench.core.result import Diagnostic, Mistake
from workbench.diagnostics import hints
from workbench.diagnostics.build_map import BuildMap, CompiledOffset
from workbench.diagnostics.hints import Hint, Recognised
from workbench.parsers import mangled_names
from workbench.parsers.compiler_output import Message
from workbench.source.cxx import lexer, lookup
from workbench.source.embedded.evaluator.traced import NOWHERE
from workbench.source.embedded.source_map import Position

_MAX_MESSAGE = 600
_BUILT_IN_NAMES = ("threadIdx", "blockIdx", "blockDim", "gridDim", "warpSize", "__syncthreads", "__syncwarp")
_SYMBOL = re.compile(r"undefined symbol: (.*)|(?:undefined reference to|multiple definition of|function) '(.*?)'")


@dataclass(frozen=True)
class PlacedDiagnostic:
    """A diagnostic on the user's line, with what `cascades` needs to tell a cause from its consequences."""

    diagnostic: Diagnostic
    spot: CompiledOffset | None  # in the compiled text
    direct: bool  # the tool named this very place in the user's code


def place_message(build: BuildMap, message: Message) -> PlacedDiagnostic | None:
    """None for a warning about code that is not the user's."""
    text = mangled_names.demangle(message.text)
    own = build.spot(message.place, text) if message.place else None
    direct = own is not None and not build.is_generated(own)
    if message.severity != "error" and not direct and message.tool != "ptxas":
        return None
    spot, hint = (own, None) if direct else _indirect(build, message, text)
    position = build.position(spot) if spot else None
    if spot and position:
        end = build.end_column(spot, position)
    else:
        position, end = _flag(build, text) or build.call()
    hint = hint or (_from_source(build, spot, text) if spot else None) or hints.for_message(text)
    if spot and direct and hint is None:
        hint = _misspelling(spot, message)
    if hints.OLD_STANDARD.search(text) and (flag := _standard_flag(build)):
        position, end, hint = flag
    if message.place and own is None:
        text += f" (in {message.place.file.rpartition('/')[2]}, line {message.place.line})"
    text = text if len(text) <= _MAX_MESSAGE else f"{text[: _MAX_MESSAGE - 1]}…"
    diagnostic = Diagnostic(message.severity, *position, text, tool=message.tool, end_column=end)
    return PlacedDiagnostic(hints.with_hint(diagnostic, hint), spot, direct)


def _indirect(build: BuildMap, message: Message, text: str) -> tuple[CompiledOffset | None, Hint | None]:
    if (match := _SYMBOL.search(text)) and message.tool in ("linker", "ptxas"):
        name = mangled_names.identifier(match[1] or match[2] or "")
        return _undefined(build, name) if text.startswith("undefined") else (build.definition(name), None)
    if message.tool == "ptxas":
        return _in_assembly(build, text) if message.severity == "error" else (None, None)
    expansions = [note.place for note in message.notes if note.place and "in expansion of macro" in note.text]
    # nvcc gives no place at the end of the source, but its note has the brace that is still open.
    unclosed = [note.place for note in message.notes if note.place and message.place is None]
    for place in filter(None, [message.place, *expansions, *message.chain, *unclosed]):
        if spot := build.spot(place):
            return (spot, _binding_hint(build, spot, text)) if build.is_generated(spot) else (spot, None)
    return None, None


def _binding_hint(build: BuildMap, spot: CompiledOffset, text: str) -> Hint | None:
    bound = re.match(r'm\.def\("([^"]*)"', spot.file.lines.line(spot.file.lines.position(spot.offset)[0]))
    if bound is None:
        return None
    name = bound[1]
    if "overloaded function" in text:
        return f"functions= cannot bind {name}, which is overloaded or a template. Give one version a name of its own."
    if hints.unknown_name(text) is None:
        return f"This is in the binding that load_inline generates for {name}. Check its argument and return types."
    definition = next((function for _, function in build.functions(name) if function.defined), None)
    if definition is None:
        return f"functions= names {name}, but no source defines it. Check the spelling."
    if "__global__" in definition.signature:
        return f"{name} is a kernel, which Python cannot call. Bind a C++ function that launches it."
    if definition.nested:
        return f"functions= names {name}, but cpp_sources does not declare it outside every namespace and class."
    declaration = f"{definition.signature};"
    advice = f"functions= names {name}, but cpp_sources does not declare it. Add there: {declaration}"
    return Recognised(advice, Mistake("undeclared_function", name, declaration))


def _undefined(build: BuildMap, name: str) -> tuple[CompiledOffset | None, Hint | None]:
    found = list(build.functions(name))
    spot = next((spot for spot, function in found if not function.defined), None) or build.definition(name)
    definition = next((function for _, function in found if function.defined), None)
    if flag := hints.library_of(name):
        return spot, f'Link its library: add "{flag}" to extra_ldflags.'
    if name in ("data_ptr", "const_data_ptr", "mutable_data_ptr"):
        return (
            None,
            "data_ptr<T> exists only for torch's own types. Use at::Half or at::BFloat16, and cast the pointer.",
        )
    if definition is None:
        return spot, f"{name} is declared, but no source defines it. Check the spelling." if found else None
    if re.search(r"\b(?:static|inline)\b", definition.signature):
        return spot, f"{name} is defined static or inline, which hides it from the other source. Remove that word."
    if definition.nested:
        return (
            spot,
            f"{name} is defined in a namespace or an extern block. Declare it in the same one, with the same types.",
        )
    advice = f"The declaration differs from the definition, which is: {definition.signature}"
    return spot, Recognised(advice, Mistake("signature_differs", name, definition.signature))


def _in_assembly(build: BuildMap, text: str) -> tuple[CompiledOffset | None, Hint | None]:
    """ptxas counts the lines of a file that the user never sees, so its words are looked for in the asm statements."""
    statements = [(file, strings) for file in build.files for strings in lookup.assembly_strings(file.text)]
    for quoted in re.findall(r"'([^']+)'", text):
        word = re.escape(quoted.split()[0] if quoted.split() else quoted)
        pattern = re.compile(rf"{'' if quoted[0] == '.' else '(?<![a-zA-Z.%])'}{word}(?!\w)")
        found = [
            CompiledOffset(file, string.start + match.start())
            for file, strings in statements
            for string in strings
            if (match := pattern.search(re.sub(r"\\[nt]", "  ", string.text)))
        ]
        if found:
            several = f"ptxas names no line of yours; this is the first of {len(found)} places with '{quoted}'."
            return found[0], hints.for_message(text) or (several if found[1:] else None)
    if len(statements) == 1:
        return CompiledOffset(statements[0][0], statements[0][1][0].start), None
    return None, "ptxas names no line of yours. The fault is probably in an asm statement." if statements else None


def _from_source(build: BuildMap, spot: CompiledOffset, text: str) -> Hint | None:
    end = spot.file.text.find("\n", spot.offset)
    rest = spot.file.text[spot.offset : end if end >= 0 else None]
    code = lexer.code_only(spot.file.lines.line(spot.file.lines.position(spot.offset)[0]))
    if "\x1b[" in code:
        return hints.COLOUR_CODES
    if "\u00a0" in code:
        return hints.NO_BREAK_SPACE
    if hints.OPEN_QUOTE.search(text):
        python = build.sources.candidate.text
        origin = build.origin(CompiledOffset(spot.file, spot.offset + len(rest)))
        if origin != NOWHERE and python.startswith("\\n", origin):
            return Recognised(
                "Python turned this \\n into a line break before the compiler saw it. "
                'Make the source a raw string (r"""..."""), or write \\\\n.',
                Mistake("needs_raw_string"),
            )
    if hints.MID_LINE_DIRECTIVE.search(text):
        if re.match(r"#\s*(?:pragma|if|else|endif|define|include)", rest):
            return Recognised(
                'A directive such as #pragma must be on a line of its own. Inside a macro, write _Pragma("unroll").',
                Mistake("mid_line_directive"),
            )
        return "A comment in C++ starts with //, not with #."
    if "invalid preprocessing directive" in text:
        return "A comment in C++ starts with //, not with #."
    if missing := hints.missing_header(text, rest):
        name, header = missing
        if f"<{header}>" not in lexer.code_only(spot.file.text[: spot.offset]):
            include = f"#include <{header}>"
            return Recognised(f"{name} needs {include} in this source.", Mistake("missing_include", name, include))
    if "expected primary-expression before '<'" in text and "<<<" in spot.file.text[spot.offset - 2 : spot.offset + 3]:
        return "g++ cannot compile a kernel launch. Move this function to cuda_sources, and declare it in cpp_sources."
    for found, function in build.functions(unknown) if (unknown := hints.unknown_name(text)) else ():
        if found.file is not spot.file and function.defined and "__global__" not in function.signature:
            return f"{unknown} is defined in another source. Declare it in this one: {function.signature};"
        if found.file is spot.file and found.offset > spot.offset and function.defined:
            return f"{unknown} is defined further down. Move it above its first use, or declare it there."
    return None


def _misspelling(spot: CompiledOffset, message: Message) -> Hint | None:
    """The compiler's "did you mean". Where it has none, the source's own names are compared."""
    written = re.compile(r"\w+").match(spot.file.text, spot.offset)
    if written is None:
        return None
    if suggested := hints.suggested_name(message.text, (note.text for note in message.notes), written[0]):
        return suggested
    if hints.unknown_name(message.text) != written[0] or spot.file.text.endswith("::", 0, spot.offset):
        return None
    earlier = lexer.fragment_tokens(spot.file.text, 0, spot.offset)
    return hints.similar_name(written[0], [*_BUILT_IN_NAMES, *(token.text for token in earlier if token.is_name)])


def _flag(build: BuildMap, text: str) -> tuple[Position, int] | None:
    match = re.search(r"(?:option|architecture) '([^']+)'|cannot find (-l\S+)", text)
    return match and build.flag(match[1] or match[2])


def _standard_flag(build: BuildMap) -> tuple[Position, int, Hint] | None:
    for year in (17, 14, 11):
        if found := build.flag(f"-std=c++{year}") or build.flag(f"--std=c++{year}"):
            advice = f"This torch's headers refuse -std=c++{year}. Remove the flag, or make it -std=c++20."
            return *found, Recognised(advice, Mistake("old_standard", f"-std=c++{year}", "-std=c++20"))
    return None
