"""The types, constants and options of a run's launches, kept so that an edited kernel compiles from its text."""

import ast
from collections.abc import Mapping
from typing import Any

import triton.language as tl
from triton.compiler.compiler import make_backend
from triton.runtime.jit import JITFunction

from workbench.core.record import Record
from workbench.core.request import Request
from workbench.source import triton_text
from workbench.worker.languages.triton import store


class Launch(Record):
    """One specialisation of a kernel. The values are Python literals, which keep tuples apart from lists."""

    kernel: str
    signature: str
    constants: str  # by the path of the argument: (kind, value)
    attributes: str  # what is known of the other arguments, such as their alignment
    options: str  # those that are not Triton's defaults
    failed: bool = False
    tuned_out: bool = False  # a configuration that the autotuner did not choose


class Recording(Record):
    host: str  # `host_digest` of the text that ran
    situation: str
    launches: tuple[Launch, ...]


def situation_of(request: Request) -> str:
    """What decides a run's launches besides the candidate."""
    problem = request.problem and request.problem.digest
    return repr((problem, request.device, request.size, request.overrides, request.workloads.added))


def _key(request: Request) -> tuple[str, ...]:
    return "launches", request.candidate.name, request.problem.name if request.problem else ""


def save(request: Request, launches: list[Launch]) -> None:
    """Kernels that this run did not reach, perhaps because an earlier one failed, keep the launches they had."""
    host, reached = triton_text.host_digest(triton_text.python_files(request)), {each.kernel for each in launches}
    if (last := load(request)) and last.host == host:
        launches = [*launches, *(launch for launch in last.launches if launch.kernel not in reached)]
    store.write(Recording(host, situation_of(request), tuple(launches)), *_key(request))


def load(request: Request) -> Recording | None:
    return store.read(Recording, *_key(request))


def chosen_options(target: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    defaults = vars(make_backend(target).parse_options({}))
    return {name: value for name, value in options.items() if value != defaults.get(name)}


def describe(source: Any, target: Any, options: Mapping[str, Any]) -> Launch | None:
    """None for a launch with an argument that has no literal, such as a named tuple or a layout."""
    constants = {path: _encoded(value) for path, value in source.constants.items()}
    parts = repr(source.signature), repr(constants), repr(source.attrs), repr(chosen_options(target, options))
    try:
        for part in parts:
            ast.literal_eval(part)
    except (ValueError, SyntaxError):
        return None
    return Launch(source.name, *parts)


def restore(
    launch: Launch, kernels: Mapping[str, Any], changes: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]] | None:
    """Triton's source and options for a launch, with `changes` to its constants and options.

    None if a function that it needs is not among `kernels`, or if the kernel's parameters are no longer the same.
    """
    kernel, signature = kernels.get(launch.kernel), ast.literal_eval(launch.signature)
    if kernel is None or list(signature) != kernel.arg_names:
        return None
    constants = {}
    for path, (kind, value) in ast.literal_eval(launch.constants).items():
        if kind == "function" and value not in kernels:
            return None
        constants[path] = {"function": kernels.get, "dtype": tl.dtype, "float": float}.get(kind, lambda same: same)(
            value
        )
    for index, parameter in enumerate(kernel.params):
        if parameter.is_constexpr and (index,) not in constants:
            return None
        if parameter.is_constexpr and parameter.name in changes:
            constants[index,] = changes[parameter.name]
    options = ast.literal_eval(launch.options) | {name: changes[name] for name in changes if name not in signature}
    kernel.create_binder()  # which chooses between Triton's and Gluon's kind of source
    return kernel.ASTSource(kernel, signature, constants, ast.literal_eval(launch.attributes)), options


def _encoded(value: Any) -> tuple[str, Any]:
    if isinstance(value, JITFunction):
        return "function", value.__name__
    if type(value) is tl.dtype:
        return "dtype", value.name
    return ("float", repr(value)) if isinstance(value, float) else ("literal", value)
