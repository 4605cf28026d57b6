"""The functions, classes and operators of a file that can be a reference or a candidate, read from its text."""

import ast
import functools
import re
from dataclasses import dataclass, replace
from typing import Literal

from workbench.core.request import Source
from workbench.source.dependencies import binds, needed
from workbench.source.python_text import parse_or_none

Kind = Literal["function", "module", "autograd function", "operator"]

INPUT_MAKERS = ("get_inputs", "get_init_inputs")
MOST_LISTED = 8
_NAME = r"[^\W\d]\w*"
ENTRY = rf"{_NAME}(?:::{_NAME})?(?:\.{_NAME})*"
_WITH_ENTRY = re.compile(rf"(.+?):({ENTRY})", re.DOTALL)
_LAUNCH = re.compile(r"\w\[[^\n]*\]\(|\b(?:load_inline|cpp_extension|load)\(|\btorch\.ops\.(?!aten\b)")
# Decorators that make something which is launched on a grid, or which belongs to another function.
_NOT_CALLED = re.compile(r"\b(jit|autotune|heuristics|kernel|fixture|register_\w+|impl|impl_abstract)$")
_WRAPPERS = re.compile(r"\.apply$|^torch\.ops\.\w+\.\w+|^(torch\.compile|(functools\.)?partial)\(|^lambda ")


@dataclass(frozen=True)
class Function:
    """Something at the top of a file that takes tensors."""

    name: str
    kind: Kind
    line: int
    # Of the function, or of a class's `forward`. None for a name that is only assigned or registered.
    definition: ast.FunctionDef | None = None
    is_helper: bool = False  # another of them uses it, or its name is private
    constructor: ast.FunctionDef | None = None
    stands_for: str | None = None  # the class, for `norm = Norm.apply`

    @property
    def arguments(self) -> ast.arguments | None:
        """Without `self` or `ctx`."""
        if self.definition is None:
            return None
        is_method = self.kind == "module" or (self.kind == "autograd function" and _takes_context(self.definition))
        return _arguments_of(self.definition, is_method)

    @property
    def constructor_arguments(self) -> ast.arguments | None:
        return _arguments_of(self.constructor, True) if self.constructor else None

    @property
    def header(self) -> str:
        """Such as "rms_norm(x, weight, eps)"."""
        if (arguments := self.arguments) is None:
            return self.name
        return f"{self.name}({', '.join(each.arg for each in (*arguments.args, *arguments.kwonlyargs))})"


def split_entry(argument: str) -> tuple[str, str | None]:
    """FILE.py:NAME as its two parts. Ask only if no file has the whole as its name."""
    match = _WITH_ENTRY.fullmatch(argument)
    return (match[1], match[2]) if match else (argument, None)


def plain_name(entry: str) -> str:
    """What a function that answers this entry is called: Norm for Norm.apply, and norm for mylib::norm."""
    return re.split(r"\.|::", entry.removesuffix(".apply"))[-1]


@functools.lru_cache(maxsize=16)
def functions_in(text: str) -> tuple[Function, ...]:
    """In the order of the text. There are none in a text that does not parse."""
    tree = parse_or_none(text)
    found = {function.name: (function, node) for node in (tree.body if tree else ()) if (function := _read(node))}
    used = {name for function, node in found.values() for name in _names_used(node) - {function.name}}
    return tuple(replace(each, is_helper=name in used or name.startswith("_")) for name, (each, _) in found.items())


def find(text: str, name: str | None) -> Function | None:
    """The function that an entry names, or that its first part does."""
    by_name = {function.name: function for function in functions_in(text)}
    return by_name.get(name or "") or by_name.get((name or "").partition(".")[0])


def called(text: str, function: Function) -> Function:
    """The one whose code runs when this one is called."""
    return find(text, function.stands_for) or function


@functools.lru_cache(maxsize=256)
def launches_kernel(text: str, name: str) -> bool:
    """Whether a function, or anything that it uses, seems to reach a kernel that is not PyTorch's own."""
    tree = parse_or_none(text)
    definition = next((node for node in tree.body if name in binds(node)), None) if tree else None
    return bool(
        tree and definition and any(_LAUNCH.search(ast.unparse(node)) for node in needed(tree.body, definition))
    )


def obvious(text: str) -> Function | None:
    """The only function, or the only one that is not a helper of another."""
    every = functions_in(text)
    main = [function for function in every if not function.is_helper] or every
    return main[0] if len(main) == 1 else None


def how_to_choose(source: Source) -> str:
    """A sentence that lists a file's functions and says how one is named, or "" if it has none."""
    names = [function.name for function in sorted(functions_in(source.text), key=lambda each: each.is_helper)]
    if not names:
        return ""
    more = f" and {len(names) - MOST_LISTED} more" if len(names) > MOST_LISTED else ""
    listed = f"Its functions: {', '.join(names[:MOST_LISTED])}{more}."
    return f"{listed} Name one as FILE.py:NAME, such as {source.name}:{names[0]}."


def _read(node: ast.stmt) -> Function | None:
    match node:
        case ast.FunctionDef(name=name, args=arguments) if name not in INPUT_MAKERS and not name.startswith("test_"):
            decorators = [ast.unparse(getattr(each, "func", each)) for each in node.decorator_list]
            if not ast.unparse(arguments) or any(map(_NOT_CALLED.search, decorators)):
                return None
            is_operator = any(each.endswith(("custom_op", "triton_op")) for each in decorators)
            return Function(name, "operator" if is_operator else "function", node.lineno, node)
        case ast.ClassDef(name=name, bases=bases, body=body):
            methods = {each.name: each for each in body if isinstance(each, ast.FunctionDef)}
            is_autograd = any(ast.unparse(base).endswith("Function") for base in bases)
            if forward := methods.get("forward", methods.get("__call__")):
                kind: Kind = "autograd function" if is_autograd else "module"
                return Function(name, kind, node.lineno, forward, constructor=methods.get("__init__"))
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Attribute(value=ast.Name(id=owner), attr="apply")):
            return Function(name, "function", node.lineno, stands_for=owner)
        case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_wrapper(value):
            return Function(name, "function", node.lineno)
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr="define"), args=[ast.Constant(value=str(name)), _])):
            return Function(name, "operator", node.lineno) if "::" in name else None
    return None


def _is_wrapper(value: ast.expr) -> bool:
    return isinstance(value, ast.Attribute | ast.Call | ast.Lambda) and bool(_WRAPPERS.search(ast.unparse(value)))


def _names_used(node: ast.stmt) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _arguments_of(definition: ast.FunctionDef, is_method: bool) -> ast.arguments:
    own = definition.args
    positional = [*own.posonlyargs, *own.args][is_method:]
    return ast.arguments([], positional, own.vararg, own.kwonlyargs, own.kw_defaults, own.kwarg, own.defaults)


def _takes_context(definition: ast.FunctionDef) -> bool:
    positional = [*definition.args.posonlyargs, *definition.args.args]
    return bool(positional) and positional[0].arg in ("ctx", "context", "self", "_ctx", "_")
