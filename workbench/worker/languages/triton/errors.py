"""Puts an error of Triton's compiler on the user's line and column."""

import ast
import re
import traceback
from collections.abc import Iterator

import triton.language as tl
from triton.compiler.errors import CompilationError

from workbench.core.result import Diagnostic
from workbench.diagnostics import hints
from workbench.diagnostics.triton_hints import hint_for
from workbench.source import triton_text
from workbench.source.python_text import Lines
from workbench.source.triton_text import Definition
from workbench.worker.languages.triton.functions import Functions
from workbench.worker.runtime.faults import MESSAGE_LIMIT

TOOL = "triton"
_PASS_ERROR = re.compile(r'^(?:loc\(.*?")?([^\s:"]+)"?:(\d+):\d+\)*: error: (.*)', re.MULTILINE)
_QUOTED = re.compile(r"""\w+\((['"])(.*)\1\)""", re.DOTALL)  # Triton gives the repr of an exception
_UNDEFINED = re.compile(r"(\w+) is not defined")
_NOT_IN_LANGUAGE = re.compile(r"module 'triton\.language' has no attribute '(\w+)'")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and then those that it was raised from."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


def on_kernel(definition: Definition, message: str) -> Diagnostic:
    """An error on a kernel's name."""
    start, end = definition.name_columns
    return Diagnostic("error", definition.source.name, definition.line, start, message, hint_for(message), TOOL, end)


def is_about_a_name(diagnostic: Diagnostic) -> bool:
    """Such an error does not depend on the arguments of the launch."""
    return bool(_UNDEFINED.fullmatch(diagnostic.message) or _NOT_IN_LANGUAGE.search(diagnostic.message))


def diagnose(error: BaseException, kernel: Definition, functions: Functions, log: str = "") -> Diagnostic:
    """`kernel` is the one that was being compiled, and `log` what the compiler's passes printed."""
    if isinstance(error, CompilationError):
        chain = [each for each in causes(error) if isinstance(each, CompilationError)]
        message = _message(chain[-1].error_message or str(chain[-1].__cause__ or "Triton cannot compile this."))
        definitions = {jit.src: functions.of(jit) for jit in functions.made}
        for each in reversed(chain):  # an error inside Triton's own library belongs to the line that calls it
            if (definition := definitions.get(each.src)) and hasattr(each.node, "lineno"):
                return _on_node(definition, each.node, message)
        return on_kernel(kernel, message)
    for file, line, said in _PASS_ERROR.findall(log):
        if place := functions.place(file, int(line)):
            return Diagnostic("error", *place, _message(said), hint_for(said), TOOL)
    message = _message(next((said for _, _, said in _PASS_ERROR.findall(log)), None) or _ptxas_error(str(error)))
    # Triton hashes a kernel before it compiles it, and an error of that walk carries no position.
    definition, node = kernel, None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_code.co_name == "cache_key" and (inner := functions.of(frame.f_locals.get("self"))):
            definition, node = inner, None
        elif isinstance(visited := frame.f_locals.get("node"), ast.expr | ast.stmt):
            node = visited
    return _on_node(definition, node, message) if node else on_kernel(definition, message)


def unknown_attributes(definition: Definition) -> list[Diagnostic]:
    """Each use of something that triton.language lacks, since the compiler stops at the first."""
    imports = triton_text.imported_names(triton_text.tree_of(definition.source))
    found = []
    for node in ast.walk(definition.node):
        in_language = isinstance(node, ast.Attribute) and triton_text.dotted_path(node.value, imports) == tl.__name__
        if isinstance(node, ast.Attribute) and in_language and not hasattr(tl, node.attr):
            lines = Lines(definition.source.text)
            start, end = lines.span(node)
            found.append(
                _placed(definition, lines, start, end, f"module 'triton.language' has no attribute '{node.attr}'")
            )
    return found


def _message(said: str) -> str:
    quoted = _QUOTED.fullmatch(said.strip())
    text = quoted[2].replace("\\n", " ").replace("\\'", "'") if quoted else said
    return re.sub(r" at 0x[0-9a-f]+", "", " ".join(text.split()))[:MESSAGE_LIMIT] or "Triton cannot compile this."


def _ptxas_error(said: str) -> str:
    complaint = re.search(r"^ptxas.*?(?:error|fatal)\s*: (.*)", said, re.MULTILINE)
    return f"ptxas: {complaint[1]}" if complaint else said


def _on_node(definition: Definition, node: ast.expr | ast.stmt, message: str) -> Diagnostic:
    """`node` is from Triton's copy of the function, which starts at its `def` and has lost that indentation."""
    indent, above = definition.node.col_offset, definition.line - 1
    moved = ast.Pass(
        lineno=node.lineno + above,
        col_offset=node.col_offset + indent,
        end_lineno=(node.end_lineno or node.lineno) + above,
        end_col_offset=(node.end_col_offset or 0) + indent,
    )
    lines = Lines(definition.source.text)
    return _placed(definition, lines, *lines.span(moved), message)


def _placed(definition: Definition, lines: Lines, start: int, end: int, message: str) -> Diagnostic:
    hint: hints.Hint | None = hint_for(message)
    if undefined := _UNDEFINED.fullmatch(message):
        known = triton_text.names_in(ast.walk(definition.node)) | {each.arg for each in definition.node.args.args}
        hint = hints.similar_name(undefined[1], known)
    elif (missing := _NOT_IN_LANGUAGE.search(message)) and not hint:
        hint = hints.similar_name(missing[1], dir(tl))
        start = max(start, end - len(missing[1]))
    line, column = lines.position(start)
    end_column = column + min(end, lines.end(line)) - start
    diagnostic = Diagnostic("error", definition.source.name, line, column, message, tool=TOOL, end_column=end_column)
    return hints.with_hint(diagnostic, hint)
