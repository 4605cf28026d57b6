"""Edits that mend a diagnostic, for the mistakes that have one sure remedy."""

import ast
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from workbench.core.record import Record
from workbench.core.request import Source
from workbench.core.result import Diagnostic
from workbench.source import local_files
from workbench.source.cxx import lexer, lookup
from workbench.source.embedded.evaluator.program import PARAMETERS, Call
from workbench.source.embedded.evaluator.traced import NOWHERE, Traced
from workbench.source.embedded.literals import Literal
from workbench.source.embedded.source_map import SourceMap, source_map, strings_of
from workbench.source.python_text import Lines

_PRAGMA = re.compile(r"#[ \t]*pragma[ \t]+(?:unroll|nounroll)\b(?:[ \t]*(?:\d+|[A-Z_][A-Z_\d]*\b|\([^()\n]*\)))?")
# An escape that C++ reads just as Python does, or that Python leaves alone.
_SAME_WHEN_RAW = re.compile(r"""\\[^\\"'xuUN]""", re.DOTALL)


class Edit(Record, frozen=True):
    """Replaces `text[start:end]`, counted in characters from 0."""

    start: int
    end: int
    text: str


class Fix(Record, frozen=True):
    """A change that the editor offers for one diagnostic."""

    title: str
    edits: tuple[Edit, ...]  # in order and apart, all counted in the text as it was

    def apply(self, text: str) -> str:
        for edit in reversed(self.edits):
            text = text[: edit.start] + edit.text + text[edit.end :]
        return text


def fixes_for(text: str, diagnostic: Diagnostic) -> list[Fix]:
    """`text` is that of the diagnostic's file. A fix is offered only while the text still has the mistake."""
    mistake = diagnostic.mistake
    # The editor asks about every diagnostic, and reading a long file takes a while. Indentation has its own repair.
    if mistake is None or mistake.code == "flattened_indentation":
        return []
    if mistake.code == "no_break_space":
        edits = tuple(Edit(*run.span(), " " * len(run[0])) for run in re.finditer("\u00a0+", text))
        return [Fix("Replace every no-break space with a plain one", edits)] if edits else []
    if mistake.code == "colour_codes":
        edits = tuple(Edit(*code.span(), "") for code in re.finditer(r"\x1b\[[\d;]*[mK]", text))
        return [Fix("Remove every colour code", edits)] if edits else []
    offset = Lines(text).offset(diagnostic.line, diagnostic.column)
    if mistake.code == "misspelled_name":
        return list(_spelling(text, offset, mistake.subject, mistake.replacement))
    is_python = PurePosixPath(diagnostic.file).suffix not in local_files.SUFFIXES
    python = source_map(Source(diagnostic.file, text), ()) if is_python else None
    if python and not python.tree.body:
        return []
    match mistake.code:
        case "missing_include":
            return list(_include(text, python, offset, mistake.replacement))
        case "mid_line_directive":
            return list(_pragma(text, python, offset))
        case "needs_raw_string" if python:
            return list(_raw_string(python, offset))
        case "old_standard" if python:
            return list(_standard(python, mistake.subject, mistake.replacement))
        case "undeclared_function" if python:
            return list(_declaration(python, diagnostic.line, mistake.subject, mistake.replacement))
        case "signature_differs" if python:
            return list(_signature(python, offset, mistake.subject, mistake.replacement))
        case "missing_import" if python:
            return list(_import(python, mistake.replacement))
    return []


def _spelling(text: str, offset: int, written: str, meant: str) -> Iterator[Fix]:
    if found := re.compile(rf"\b{re.escape(written)}\b").match(text, offset):
        # A name that comes with its namespace takes the place of the namespace that is written.
        scope = re.search(r"(?:\w+::)+$", text[max(offset - 200, 0) : offset]) if "::" in meant else None
        yield Fix(f"Change {written} to {meant}", (Edit(offset - len(scope[0] if scope else ""), found.end(), meant),))


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _written(code: str, literal: Literal | None) -> str | None:
    """The code as it must be spelled inside the literal, or None if it cannot be."""
    if literal is None:
        return code
    if "f" in literal.prefix.lower():
        code = code.replace("{", "{{").replace("}", "}}")
    if literal.raw:
        return None if literal.quote in code or (len(literal.quote) == 1 and "\n" in code) else code
    code = code.replace("\\", "\\\\").replace(literal.quote, f"\\{literal.quote}")
    return code.replace("\n", "\\n") if len(literal.quote) == 1 else code


def _insert(offset: int, code: str, literal: Literal) -> Edit:
    if (written := _written(code, literal)) is not None:
        return Edit(offset, offset, written)
    # A raw string on one line cannot hold a line break: end it, and go on in another.
    return Edit(offset, offset, f"{literal.quote} {code!r} {literal.prefix}{literal.quote}")


def _string_at(python: SourceMap, offset: int) -> tuple[Traced, int] | None:
    """The source string that is compiled with the character at the offset, and that character's index."""
    for call in python.calls:
        for string in (*strings_of(call, "cuda_sources"), *strings_of(call, "cpp_sources")):
            if offset in string.origins:
                return string, string.origins.index(offset)
    return None


def _include_index(code: str, before: int) -> int:
    """After the last include at the top that no #if encloses; or else at the first line that has anything."""
    index, depth = code.rfind("\n", 0, len(code) - len(code.lstrip())) + 1, 0
    for line in re.finditer(r"[^\n]*\n", lexer.code_only(code[:before])):
        word = re.match(r"\s*#\s*(\w+)", line[0])
        if word is None and line[0].strip():
            break
        depth += (word[1].startswith("if") - (word[1] == "endif")) if word else 0
        if word and word[1] == "include" and depth == 0:
            index = line.end()
    return index


def _include(text: str, python: SourceMap | None, offset: int, include: str) -> Iterator[Fix]:
    title, line = f"Add {include}", f"{include}\n"
    if python is None:
        if include not in lexer.code_only(text[: offset + len(line)]):
            index = _include_index(text, offset)
            yield Fix(title, (Edit(index, index, line),))
    elif found := _string_at(python, offset):
        string, before = found
        if include in lexer.code_only(string[: before + len(line)]):
            return
        origin = string.origins[min(_include_index(string, before), before)]
        if origin != NOWHERE and (literal := python.literal_at(origin)):
            start = text.rfind("\n", 0, origin) + 1
            indent = _indent(text[start:]) if start > literal.body_start else ""
            origin = start if indent and not text[start:origin].strip() else origin
            yield Fix(title, (_insert(origin, indent + line, literal),))
    elif (literal := python.literal_at(offset)) and include not in text[literal.start : offset + len(line)]:
        body = text[literal.body_start : offset]
        yield Fix(title, (_insert(literal.body_start + _include_index(body, len(body)), line, literal),))


def _pragma(text: str, python: SourceMap | None, offset: int) -> Iterator[Fix]:
    literal = python.literal_at(offset) if python else None
    if python and literal is None:
        return
    start = max(text.rfind("\n", 0, offset) + 1, literal.body_start if literal else 0)
    end = min((text + "\n").find("\n", offset), literal.body_end if literal else len(text))
    line = text[start:end]
    in_macro = line.endswith("\\") or text.endswith("\\\n", 0, start) or line.lstrip().startswith("#define")
    indent = _indent(line)
    edits = []
    for match in _PRAGMA.finditer(lexer.code_only(line)):
        before, after = line[: match.start()], line[match.end() :]
        if in_macro:
            code: str | None = '_Pragma("{}")'.format(" ".join(match[0].lstrip("# \t").split()[1:]))
            span = match.span()
        elif before.strip():
            code = f"\n{indent}{match[0]}" + (f"\n{indent}" if after.strip() else "")
            span = len(before.rstrip()), len(line) - len(after.lstrip())
        else:
            continue
        if code and (code := _written(code, literal)):
            edits.append(Edit(start + span[0], start + span[1], code))
    if edits:
        yield Fix("Write the pragma as _Pragma" if in_macro else "Put #pragma on a line of its own", tuple(edits))


def _raw_string(python: SourceMap, offset: int) -> Iterator[Fix]:
    text, literal = python.candidate.text, python.literal_at(offset)
    if literal is None or literal.raw:
        return
    body = text[literal.body_start : literal.body_end]
    # Raw would change what the string's other escapes mean: a \\ or a \" that is right now, or a \n that ends a line.
    quoted = "".join(token.text for token in lexer.fragment_tokens(body) if token.text[0] in "\"'")
    others = "\\" in _SAME_WHEN_RAW.sub("", body) or len(re.findall(r"\\[nt]", lexer.code_only(body))) > 0
    if not others and body.count("\\n") == quoted.count("\\n") > 0:
        prefix = literal.prefix.lower().replace("u", "")
        yield Fix("Make it a raw string", (Edit(literal.start, literal.start + len(literal.prefix), f"r{prefix}"),))
    elif c_string := re.compile(r"""\\?(["'])(?:(?!\\?\1)(?:\\.|.))*""").match(text, offset, literal.body_end):
        escapes = [m.start() for m in re.compile(r"\\.").finditer(text, *c_string.span()) if m[0] == "\\n"]
        if escapes:
            yield Fix("Write \\\\n instead of \\n", tuple(Edit(at, at, "\\") for at in escapes))


def _standard(python: SourceMap, old: str, new: str) -> Iterator[Fix]:
    text, edits = python.candidate.text, []
    for node in ast.walk(python.tree):
        if isinstance(node, ast.Constant) and node.value in (old, f"-{old}"):
            start, end = python.lines.span(node)
            # Replacing works wherever the flag stands: in a list, in a variable, or after -Xcompiler.
            edits.append(Edit(start, end, text[start:end].replace(old, new)))
    if edits:
        yield Fix(f"Change {old} to {new}", tuple(sorted(edits, key=lambda edit: edit.start)))


def _declaration(python: SourceMap, line: int, name: str, declaration: str) -> Iterator[Fix]:
    call = next(iter(python.calls_at(line)), None)
    if call is None:
        return
    strings = strings_of(call, "cpp_sources")
    if any(lookup.functions(string, name) for string in strings):
        return
    title, argument = f"Declare {name} in cpp_sources", _argument(call, "cpp_sources")
    origin = strings[-1].origins[-1] if strings and strings[-1] else NOWHERE
    literal = python.literal_at(origin) if origin != NOWHERE else None
    shared = any(origin in string.origins for string in strings_of(call, "cuda_sources"))
    if literal and not shared and not python.candidate.text[origin + 2 : literal.body_end].strip():
        code = f"{declaration}\n" if strings[-1].rstrip(" \t").endswith("\n") else f"\n{declaration}"
        yield Fix(title, (_insert(literal.body_end, code, literal),))
    elif argument is not None:
        start, end = python.lines.span(argument)
        written, value = python.candidate.text[start:end], call.arguments.get("cpp_sources")
        added = f'"{declaration}"' if not re.search(r'["\\]', declaration) else repr(declaration)
        if isinstance(argument, ast.Constant | ast.List) and not value:
            yield Fix(title, (Edit(start, end, added),))
        elif isinstance(value, str | list):
            kept = written if isinstance(argument, ast.Name | ast.Constant | ast.List) else f"({written})"
            yield Fix(title, (Edit(start, end, f"[{'*' * isinstance(value, list)}{kept}, {added}]"),))


def _argument(call: Call, name: str) -> ast.expr | None:
    given = dict(zip(PARAMETERS[call.function], call.node.args, strict=False))
    return next((keyword.value for keyword in call.node.keywords if keyword.arg == name), given.get(name))


def _signature(python: SourceMap, offset: int, name: str, signature: str) -> Iterator[Fix]:
    found, literal = _string_at(python, offset), python.literal_at(offset)
    if found is None or literal is None:
        return
    string, index = found
    for function in lookup.functions(string, name):
        start, end = string.origins[function.start], string.origins[function.end - 1] + 1
        whole = literal.body_start <= start < end <= literal.body_end
        if function.name_start == index and not function.defined and function.signature != signature and whole:
            written = _written(signature, literal)
            yield from [Fix("Declare it as it is defined", (Edit(start, end, written),))] if written else []


def _import(python: SourceMap, statement: str) -> Iterator[Fix]:
    if statement in python.candidate.text.split("\n"):
        return
    line = python.tree.body[0].lineno
    for index, node in enumerate(python.tree.body):
        is_docstring = index == 0 and ast.get_docstring(python.tree) is not None
        if not (is_docstring or isinstance(node, ast.Import | ast.ImportFrom)):
            break
        line = (node.end_lineno or node.lineno) + 1
    start = python.lines.start(line)
    yield Fix(f"Add {statement}", (Edit(start, start, f"{statement}\n"),))
