"""Writes a problem's file from a function, a description of its arguments, and a few sizes and dtypes."""

import ast
import builtins
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from workbench.source import functions
from workbench.source.dependencies import DEFINITIONS, binds, needed
from workbench.source.functions import Function
from workbench.source.python_text import parse_or_none

Kind = Literal["normal", "uniform", "indices", "mask", "buffer", "value", "default"]

KIND_TITLES: dict[Kind, str] = {
    "normal": "Tensor",
    "uniform": "Tensor, 0 to 1",
    "indices": "Indices",
    "mask": "Mask",
    "buffer": "Output buffer",
    "value": "Value",
    "default": "Its default",
}
DTYPES = {"float32": "fp32", "bfloat16": "bf16", "float16": "fp16"}  # each with its name in a workload's
MOST_SHAPES = 16
EXAMPLE = """\
import torch


def rms_norm(x, weight, eps=1e-6):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)
"""

_MATRIX = "ROWS, WIDTH"
# One round size and one odd one, on a GPU and on a CPU.
_FIRST_SIZES = {"ROWS": ("4096, 37", "64, 37"), "WIDTH": ("4096, 1000", "256, 100")}
# The first pattern that matches a parameter's whole name says what it probably is.
_GUESSES: tuple[tuple[str, Kind, str], ...] = (
    (r"out|output_?\d|out_\w+|\w+_out", "buffer", _MATRIX),
    (r"w|weight|bias|gamma|beta", "normal", "WIDTH"),
    (r"targets?|labels?|index|indices|\w*ids", "indices", "ROWS < WIDTH"),
    (r"\w*mask", "mask", _MATRIX),
    (r"eps|epsilon", "value", "1e-6"),
    (r"dim|axis", "value", "-1"),
    (r"alpha|scale|temperature", "value", "0.5"),
    (r"\w*(size|features|channels|dim|shape)", "value", "WIDTH"),
    (r"dtype", "value", "DTYPE"),
)
_REFERENCE_WORDS = {"ref", "reference", "torch", "pytorch", "naive", "eager", "native", "baseline"}
_HARNESS_WORDS = {"test", "check", "verify", "bench", "benchmark", "profile", "plot", "main"}
_BY_ANNOTATION = {"int": "2", "float": "0.5", "bool": "True", "str": '""'}
_SHAPE_NODES = (ast.Name, ast.Constant, ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.FloorDiv, ast.Load)
_WRITTEN_NAMES = {"DTYPE", "MODEL_DTYPE", "WORKLOADS", *functions.INPUT_MAKERS}


class DraftError(Exception):
    """The message is for the user. `field` is the argument or the size that it is about."""

    def __init__(self, message: str, field: "Argument | str | None" = None) -> None:
        super().__init__(message)
        self.field = field


@dataclass(frozen=True)
class Argument:
    """One parameter of the function, or of its class's constructor, and what it is given."""

    name: str
    kind: Kind
    text: str = ""  # a shape such as "ROWS, WIDTH"; for indices "ROWS < WIDTH"; or a value
    has_default: bool = False
    keyword_only: bool = False
    for_constructor: bool = False


@dataclass(frozen=True)
class Draft:
    """What the New Problem form holds."""

    code: str
    function: Function
    arguments: Sequence[Argument]
    sizes: Mapping[str, str]  # each name in a shape, with its values: "1024, 37"
    dtypes: Sequence[str]


def excerpt(text: str, name: str) -> str:
    """A function of a file with the imports, constants and helpers that it needs."""
    tree = parse_or_none(text)
    definition = next((node for node in reversed(tree.body) if name in binds(node)), None) if tree else None
    if tree is None or definition is None:
        return text
    parts = needed(tree.body, definition)
    used = {node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)}
    imports = filter(None, (_used_part(node, used) for node in tree.body))
    lines, pieces = text.split("\n"), []
    for node in parts:
        first = min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))
        piece = "\n".join(lines[first - 1 : node.end_lineno])
        pieces.append(f"\n\n{piece}\n\n\n" if isinstance(node, DEFINITIONS) else f"{piece}\n")
    whole = "\n".join(imports) + "\n\n" + "".join(dict.fromkeys(pieces))
    return re.sub(r"\n{4,}", "\n\n\n", whole).strip() + "\n"


def _used_part(node: ast.stmt, used: set[str]) -> str | None:
    """An import, without the names that nothing uses."""
    if not isinstance(node, ast.Import | ast.ImportFrom):
        return None
    module = getattr(node, "module", None)
    keeps = {*used, "*"}
    names = [a for a in node.names if module == "__future__" or (a.asname or a.name).partition(".")[0] in keeps]
    if not names:
        return None
    return ast.unparse(ast.Import(names) if isinstance(node, ast.Import) else ast.ImportFrom(module, names, node.level))


def likely_candidate(text: str, reference: Function, others: Sequence[Function]) -> Function | None:
    """What the user has probably come to check: a function that launches a kernel, or is named after the reference."""
    subject = _subject(reference.name)

    def signs(function: Function) -> tuple[bool, bool]:
        return functions.launches_kernel(text, function.name), bool(subject) and subject in _subject(function.name)

    # What the reference itself calls is no candidate.
    used = {function.name for function in functions.functions_in(excerpt(text, reference.name))}
    operations = [each for each in others if _HARNESS_WORDS.isdisjoint(each.name.lower().split("_"))]
    likely = [each for each in operations if each.name not in used and any(signs(each))]
    return max(likely, key=lambda each: (*signs(each), not each.is_helper), default=None)


def _subject(name: str) -> str:
    """The same for rms_norm_ref, torch_rms_norm and RMSNorm."""
    return "".join(word for word in name.lower().split("_") if word not in _REFERENCE_WORDS)


def guessed_arguments(code: str, function: Function) -> list[Argument]:
    """A first description of each parameter, from its name, its annotation and its default."""
    lists = [(function.constructor_arguments, True), (functions.called(code, function).arguments, False)]
    found = []
    for arguments, for_constructor in lists:
        if arguments is None:
            continue
        defaults = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults]
        for at, (parameter, default) in enumerate(zip(arguments.args, defaults, strict=False)):
            found.append(_guess(parameter, default, False, for_constructor, is_first=at == 0))
        for parameter, default in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
            found.append(_guess(parameter, default, True, for_constructor, is_first=False))
    return found


def _guess(
    parameter: ast.arg, default: ast.expr | None, keyword_only: bool, for_constructor: bool, is_first: bool
) -> Argument:
    annotation = ast.unparse(parameter.annotation) if parameter.annotation else ""
    matches = ((kind, text) for pattern, kind, text in _GUESSES if re.fullmatch(pattern, parameter.arg, re.IGNORECASE))
    kind, text = next(matches, ("normal", _MATRIX))
    if kind != "value" and (for_constructor or annotation in _BY_ANNOTATION):
        kind, text = "value", _BY_ANNOTATION.get(annotation, "WIDTH")
    elif is_first and not for_constructor and kind != "buffer":
        kind, text = "normal", _MATRIX
    if default is not None:
        kind, text = "default", text if ast.unparse(default) == "None" else ast.unparse(default)
    return Argument(parameter.arg, kind, text, default is not None, keyword_only, for_constructor)


def first_sizes(name: str, on_gpu: bool) -> str:
    return _FIRST_SIZES[name][0 if on_gpu else 1] if name in _FIRST_SIZES else "64"


def size_names(code: str, arguments: Sequence[Argument]) -> list[str]:
    """The names in the shapes, and those in the values that nothing else defines. An unreadable text has none."""
    tree = parse_or_none(code)
    known = {"torch", "DTYPE", *dir(builtins), *(_defined_names(tree) if tree else ())}
    names: list[str] = []
    for argument in sorted(arguments, key=lambda each: each.for_constructor):
        if argument.kind != "default" and (parsed := parse_or_none(argument.text.strip())):
            nodes = sorted((n for n in ast.walk(parsed) if isinstance(n, ast.Name)), key=lambda n: n.col_offset)
            names += [node.id for node in nodes if node.id not in known]
    return list(dict.fromkeys(names))


def problem_text(draft: Draft, file_name: str) -> str:
    """Raises `DraftError`."""
    tree = parse_or_none(draft.code)
    assert tree, "the form finds no function in a text that does not parse"
    if taken := _defined_names(tree) & _WRITTEN_NAMES:
        raise DraftError(f"The code defines {min(taken)}, which New Problem writes. Remove or rename it.")
    if not draft.dtypes:
        raise DraftError("Choose at least one dtype.")
    given = [each for each in draft.arguments if not each.for_constructor]
    makers = [_maker("get_inputs", given)]
    if constructor := [each for each in draft.arguments if each.for_constructor and each.kind != "default"]:
        makers.append(_maker("get_init_inputs", constructor, all_keywords=True))
    shapes = _shapes({name: draft.sizes.get(name, "") for name in size_names(draft.code, draft.arguments)})
    constants = [f"{name} = {value}" for name, value in shapes[0].items()] + [f"DTYPE = torch.{draft.dtypes[0]}"]
    if draft.function.kind == "module":
        constants.append("MODEL_DTYPE = DTYPE  # of both models' weights")
    name = draft.function.name
    docstring = f'"""The reference for {name}.\n\n    kernel-workbench check FILE:{name} CANDIDATE.py:FUNCTION\n"""'
    head = docstring.replace("FILE", re.sub(r'["\\]', "_", file_name), 1)
    code = _with_torch(draft.code, tree).strip()
    workloads = "".join(f"    {row},\n" for row in _workloads(shapes, draft.dtypes))
    data = "\n".join(constants) + f"\n\nWORKLOADS = {{\n{workloads}}}"
    return f"{head}\n\n" + "\n\n\n".join([code, data, *makers]) + "\n"


def _with_torch(code: str, tree: ast.Module) -> str:
    """The code with `import torch`, and without a docstring of its own ahead of any `__future__` import."""
    lines = code.split("\n")
    leading = tree.body[:1] if ast.get_docstring(tree) is not None else []
    futures = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "__future__"]
    imports = [alias for node in tree.body if isinstance(node, ast.Import) for alias in node.names]
    if not any(alias.name.partition(".")[0] == "torch" and not alias.asname for alias in imports):
        after = max((node.end_lineno or 0 for node in (*leading, *futures)), default=0)
        starts_with_definition = isinstance(tree.body[len(leading) + len(futures)], DEFINITIONS)
        lines.insert(after, "import torch" + "\n\n" * starts_with_definition)
    return "\n".join(lines[(leading[0].end_lineno or 0) if leading and futures else 0 :])


def _defined_names(tree: ast.Module) -> set[str]:
    imports = [alias for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom) for alias in node.names]
    names = {(alias.asname or alias.name).partition(".")[0] for alias in imports}
    return names.union(*map(binds, tree.body), (node.name for node in tree.body if isinstance(node, DEFINITIONS)))


def _shapes(sizes: Mapping[str, str]) -> list[dict[str, int]]:
    """The first values of all the names go together, then the second, and so on. A short list repeats its last."""
    values = {}
    for name, text in sizes.items():
        if not re.fullmatch(r"[1-9]\d{0,11}([ ,]+[1-9]\d{0,11})*", text.strip(" ,"), re.ASCII):
            raise DraftError(f"Give {name} one or more sizes, such as 1024, 37.", name)
        values[name] = [int(each) for each in re.findall(r"\d+", text)]
        if len(values[name]) > MOST_SHAPES:
            raise DraftError(f"{name} has over {MOST_SHAPES} sizes. Add the rest to the file's WORKLOADS.", name)
    count = max(map(len, values.values()), default=1)
    return [{name: each[min(at, len(each) - 1)] for name, each in values.items()} for at in range(count)]


def _workloads(shapes: list[dict[str, int]], dtypes: Sequence[str]) -> list[str]:
    rows = {}
    for dtype in dtypes:
        for shape in shapes:
            name = f"{'x'.join(map(str, shape.values()))} {DTYPES[dtype]}".strip()
            values = [*(f'"{constant}": {value}' for constant, value in shape.items()), f'"DTYPE": torch.{dtype}']
            rows[name] = f'"{name}": {{{", ".join(values)}}}'
    return list(rows.values())


def _maker(name: str, arguments: Sequence[Argument], all_keywords: bool = False) -> str:
    """After an argument that is left to its default, the others can only be keywords."""
    lines, positional, keywords = [f"def {name}():"], [], []
    for argument in arguments:
        all_keywords |= argument.kind == "default" or argument.keyword_only
        if argument.kind == "default":
            continue
        value = _expression(argument)
        # A local name would hide a size or a value of the same name.
        if argument.kind != "value" and not any(re.search(rf"\b{argument.name}\b", each.text) for each in arguments):
            lines.append(f"    {argument.name} = {value}")
            value = argument.name
        if all_keywords:
            keywords.append(f'"{argument.name}": {value}')
        else:
            positional.append(value)
    listed, named = f"[{', '.join(positional)}]", f"{{{', '.join(keywords)}}}"
    returned = f"{listed}, {named}" if positional and keywords else named if keywords else listed
    return "\n".join([*lines, f"    return {returned}"])


def _expression(argument: Argument) -> str:
    text = argument.text.strip()
    if argument.kind == "value":
        match parse_or_none(text):
            case ast.Module(body=[ast.Expr(value=value)]):
                return ast.unparse(value) if isinstance(value, ast.Tuple) or "#" in text else text.rstrip(";")
        raise DraftError(f"Give {argument.name} a Python value, such as 0.5, True or WIDTH.", argument)
    if argument.kind == "indices":
        shape, _, limit = text.partition("<")
        below = _lengths(limit, argument, "a shape and then its limit, such as ROWS < WIDTH")
        if len(below) != 1:
            raise DraftError(f"Give {argument.name} one limit, as in ROWS < WIDTH.", argument)
        return f"torch.randint({below[0]}, [{', '.join(_lengths(shape, argument, 'a shape before its <'))}])"
    shape = ", ".join(_lengths(text, argument, "a shape, such as ROWS, WIDTH or 2 * WIDTH")) or "()"
    if argument.kind == "mask":
        return f"torch.rand({shape}) < 0.5"
    factory = {"normal": "randn", "uniform": "rand", "buffer": "empty"}[argument.kind]
    return f"torch.{factory}({shape}, dtype=DTYPE)"


def _lengths(text: str, argument: Argument, wanted: str) -> list[str]:
    match parse_or_none(text.strip()):
        case ast.Module(body=[ast.Expr(value=value)]):
            lengths = value.elts if isinstance(value, ast.Tuple | ast.List) else [value]
            nodes = [node for length in lengths for node in ast.walk(length)]
            if all(isinstance(node, _SHAPE_NODES) and type(getattr(node, "value", 0)) is int for node in nodes):
                return list(map(ast.unparse, lengths))
    raise DraftError(f"Give {argument.name} {wanted}.", argument)
