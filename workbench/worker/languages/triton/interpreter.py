"""Runs a launch on the CPU, with Triton's interpreter.

TRITON_INTERPRET would replace the compiler for the whole process. Here the interpreter is in place for one launch at a
time, so the same kernel is also compiled, and its errors are the compiler's.
"""

import ast
import functools
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any
from unittest import mock

import numpy as np
import torch
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as cuda_libdevice
from triton.language.semantic import TritonSemantic
from triton.runtime import interpreter
from triton.runtime.jit import JITFunction

from workbench.worker.languages.triton.arithmetic import GpuArithmetic, Unsupported, in_float32, rounded

_SAME_IN_TORCH = (
    "acos acosh asin asinh atan atan2 atanh ceil copysign cos cosh erf erfc erfinv exp exp2 expm1 floor fmod hypot "
    "isinf isnan lgamma log log10 log1p log2 pow rsqrt sin sinh sqrt tan tanh trunc abs"
)
_LIBDEVICE: dict[str, Callable[..., torch.Tensor]] = {
    **{name: getattr(torch, name) for name in _SAME_IN_TORCH.split()},
    **{f"fast_{name}f": getattr(torch, name) for name in ("exp", "log", "log2", "sin", "cos", "tan", "pow")},
    "fast_dividef": torch.div,
    "rint": torch.round,
    "nearbyint": torch.round,
    "round": lambda value: torch.trunc(value.double() + 0.5 * torch.sign(value)).to(value.dtype),
}
_LARGEST_GRID = (2**31 - 1, 65535, 65535)


def checked_grid(grid: Any) -> list[int]:
    """Its three extents. Raises for a grid that a GPU would refuse, since the interpreter would run it."""
    if not isinstance(grid, tuple | list) or not 1 <= len(grid) <= 3:
        raise TypeError(f"The grid must be a tuple of one to three integers, not {grid!r}")
    try:
        extents = [*map(operator.index, grid), 1, 1][:3]
    except TypeError:
        raise TypeError(f"The grid {grid!r} must hold integers. Divide with triton.cdiv") from None
    if all(extents) and any(map(operator.gt, extents, _LARGEST_GRID)):
        raise ValueError(f"The grid {grid!r} is larger than a GPU allows, which is {_LARGEST_GRID}")
    return extents


def launch(kernel: Any, extents: Sequence[int], arguments: Mapping[str, Any]) -> None:
    """Raises `Unsupported`, `WildStore`, or whatever else the interpreter stumbles over."""
    if kernel.is_gluon():
        raise Unsupported("it cannot run Gluon")
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch(), np.errstate(all="ignore"):
        builder = GpuArithmetic(list(_storages(tuple(arguments.values()))))
        with _interpreting(builder):
            constant = {parameter.name for parameter in kernel.params if parameter.is_constexpr}
            given = {name: value if name in constant else _argument(value) for name, value in arguments.items()}
            builder.set_grid_dim(*extents)
            for z, y, x in itertools.product(*map(range, reversed(extents))):
                builder.set_grid_idx(x, y, z)
                kernel(**given)


def _storages(value: Any) -> Iterator[tuple[int, int]]:
    if isinstance(value, torch.Tensor):
        storage = value.untyped_storage()
        yield storage.data_ptr(), storage.data_ptr() + storage.nbytes()
    elif isinstance(value, tuple):
        for item in value:
            yield from _storages(item)
    elif hasattr(value, "base"):  # a tensor descriptor, or a tensor seen as another type
        yield from _storages(value.base)


def _argument(value: Any) -> Any:
    """A GPU receives a Python float as a float32, which then decides the type of what it is multiplied with."""
    if isinstance(value, float):
        return tl.tensor(rounded(np.array([value]), tl.float32), tl.float32)
    return interpreter._implicit_cvt(value)


def _tensor(value: Any) -> Any:
    return interpreter.interpreter_semantic.to_tensor(value, False)


@contextmanager
def _interpreting(builder: GpuArithmetic) -> Iterator[None]:
    made: dict[int, Callable[..., Any]] = {}  # by id, since hashing a function would walk the patched language

    def call(jit: Any, *args: Any, **kwargs: Any) -> Any:
        if id(jit) not in made:
            made[id(jit)] = _as_python(jit)
        return made[id(jit)](*args, **kwargs)

    replacements: list[tuple[Any, str, Any]] = [
        (tl.tensor, "__index__", _index),
        (JITFunction, "__call__", call),
        # Some methods of a block, such as `sum`, are Triton functions.
        (JITFunction, "__get__", _bound),
    ]
    for owner, names in ((interpreter.ReduceOps, ("sum", "min_max")), (interpreter.ScanOps, ("cumsum", "cumprod"))):
        replacements += [(owner, name, in_float32(getattr(owner, name))) for name in names]
    for module, (name, function) in itertools.product((libdevice, cuda_libdevice), _LIBDEVICE.items()):
        replacements.append((module, name, functools.partial(_elementwise, function)))
    with ExitStack() as stack:
        semantic = TritonSemantic(builder)
        stack.enter_context(
            mock.patch.multiple(interpreter, interpreter_builder=builder, interpreter_semantic=semantic)
        )
        # Triton patches the modules that a function's globals hold.
        stack.callback(interpreter._patch_lang(SimpleNamespace(__globals__={"tl": tl, "core": tl.core})).restore)
        ours = interpreter._LangPatchScope()
        stack.callback(ours.restore)
        for replacement in replacements:
            ours.set_attr(*replacement)
        yield


def _index(scalar: Any) -> int:
    return int(scalar.handle.data.item())


def _bound(jit: Any, block: Any, owner: type | None = None) -> Any:
    return jit if block is None else MethodType(jit, block)


def _elementwise(function: Callable[..., torch.Tensor], *operands: Any) -> Any:
    tensors = [_tensor(operand) for operand in operands]
    values = function(*(torch.from_numpy(np.array(tensor.handle.data)) for tensor in tensors)).numpy()
    dtype = tl.int1 if values.dtype == np.bool_ else tensors[0].dtype
    is_block = any(tensor.shape for tensor in tensors)
    return tl.tensor(rounded(values, dtype), tl.block_type(dtype, list(values.shape)) if is_block else dtype)


def _logical(is_and: bool, first: Any, second: Callable[[], Any]) -> Any:
    if isinstance(first, tl.tensor):
        return first.logical_and(second()) if is_and else first.logical_or(second())
    return second() if bool(first) == is_and else first


def _extreme(plain: Callable[..., Any], name: str, *values: Any) -> Any:
    blocks = any(isinstance(value, tl.tensor) for value in values)
    return functools.reduce(getattr(tl, name), values) if blocks else plain(*values)


_AS_COMPILED = {
    "_workbench_tensor": _tensor,
    "_workbench_logical": _logical,
    "_workbench_not": lambda value: value == 0 if isinstance(value, tl.tensor) else not value,
    "_workbench_counter": lambda counts: map(_tensor, counts),
    "min": functools.partial(_extreme, min, "minimum"),
    "max": functools.partial(_extreme, max, "maximum"),
}


def _call(name: str, *arguments: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(f"_workbench_{name}", ast.Load()), list(arguments), [])


class _AsCompiled(ast.NodeTransformer):
    """Python's own constructs, given the meaning that the compiler gives them: on blocks, `and` is elementwise."""

    def visit_Assign(self, node: ast.Assign) -> ast.AST:
        node.value = _call("tensor", self.visit(node.value))
        return node

    def visit_BoolOp(self, node: ast.BoolOp) -> ast.AST:
        result: ast.expr = self.visit(node.values[0])
        for value in map(self.visit, node.values[1:]):
            later = ast.Lambda(ast.arguments([], [], None, [], [], None, []), value)
            result = _call("logical", ast.Constant(isinstance(node.op, ast.And)), result, later)
        return ast.copy_location(result, node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        self.generic_visit(node)
        return _call("not", node.operand) if isinstance(node.op, ast.Not) else node

    def visit_For(self, node: ast.For) -> ast.AST:
        self.generic_visit(node)
        match node.iter:
            case ast.Call(func=ast.Name(id="range") | ast.Attribute(attr="range")):
                node.iter = _call("counter", node.iter)
        return node


def _as_python(jit: Any) -> Callable[..., Any]:
    """The function that the interpreter calls. Make it while the interpreter is in place."""
    names = {**_AS_COMPILED, **jit.get_capture_scope()}
    for name, value in names.items():
        if isinstance(value, FunctionType) and value.__module__.startswith("triton.language"):
            names[name] = getattr(sys.modules[value.__module__], value.__name__, value)  # imported by its own name
    function = FunctionType(_code(jit.src, jit.fn.__code__.co_filename), names, argdefs=jit.fn.__defaults__)
    function.__kwdefaults__ = jit.fn.__kwdefaults__
    return function


@functools.lru_cache(maxsize=256)
def _code(text: str, file: str) -> Any:
    tree = ast.fix_missing_locations(_AsCompiled().visit(ast.parse(text)))
    # A compiled kernel ignores its asserts too.
    module = compile(tree, file, "exec", dont_inherit=True, optimize=1)
    return next(constant for constant in module.co_consts if getattr(constant, "co_name", "") == tree.body[0].name)
