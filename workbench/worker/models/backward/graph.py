"""Reads an autograd graph for the backward functions that are not PyTorch's."""

import ast
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NoReturn

import torch

from workbench.worker.runtime.faults import GradientRefused


def nodes(outputs: Iterable[torch.Tensor]) -> Iterator[Any]:
    waiting: list[Any] = [output.grad_fn for output in outputs]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
            yield node


def leaves(outputs: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    """The tensors that a backward pass would give a gradient."""
    return (node.variable for node in nodes(outputs) if node.name().endswith("::AccumulateGrad"))


def own_backward(function: type[torch.autograd.Function]) -> Callable[..., Any] | None:
    """The Python function that a user wrote as its backward, directly or through `register_autograd`."""
    backward = function.backward if function.vjp is torch.autograd.Function.vjp else function.vjp
    if function.__name__.startswith("GeneratedBackwardFor_"):
        backward = _registered(backward)
    if backward is None or (getattr(backward, "__module__", "") or "").startswith(("torch.", __package__)):
        return None
    return inspect.unwrap(backward)  # type: ignore[no-any-return]


def _registered(backward: Any) -> Any:
    """torch.library wraps the function that was registered, once more for an operator that takes lists."""
    # inspect.getclosurevars would disassemble it, and every check asks this of dozens of torch's own operators.
    cells = zip(backward.__code__.co_freevars, backward.__closure__ or (), strict=True)
    enclosed = {name: cell.cell_contents for name, cell in cells}
    if "orig_backward" in enclosed:
        return _registered(enclosed["orig_backward"])
    return getattr(enclosed.get("info"), "_backward_fn", None)


def is_own(node: Any) -> bool:
    if function := getattr(node, "_forward_cls", None):
        return own_backward(function) is not None
    return "CppNode" in node.name()


def raise_on_its_line(error: RuntimeError, outputs: Iterable[torch.Tensor]) -> NoReturn:
    """autograd refuses a gradient after the backward has returned, so its error passes through no line of the user's.

    This raises it again from the first line of the backward that it names.
    """
    for node in nodes(outputs):
        function = getattr(node, "_forward_cls", None)
        if function and f" {node.name()} returned " in str(error) and (backward := own_backward(function)):
            with suppress(OSError, TypeError):
                lines, first = inspect.getsourcelines(backward)
                line = first + next((at for at, text in enumerate(lines) if text.lstrip().startswith("def ")), 0)
                place: dict[str, Any] = {"lineno": line, "end_lineno": line + 1, "col_offset": 0, "end_col_offset": 0}
                statement = ast.Raise(ast.Name("refusal", ast.Load(), **place), None, **place)
                code = compile(ast.Module([statement], []), inspect.getfile(backward), "exec")
                exec(code.replace(co_name=backward.__name__), {"refusal": GradientRefused(str(error))})
    raise error
