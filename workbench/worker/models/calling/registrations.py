"""Lets a file that defines `torch.library` operators be executed again, as a problem is for each of its sizes.

torch either refuses a second definition or destroys the first, which the earlier run of the file still calls. Here an
operator is defined once, and its kernels are those of the run whose code is running. Nothing is undone, since a
worker that has registered an operator is replaced after its job.
"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest import mock

from torch._library import custom_ops
from torch.library import Library, fallthrough_kernel

from workbench.worker.runtime.user_code import is_users

Slot = tuple[str, str]  # an operator, and what is registered for it: its schema, or its kernel for a dispatch key

# The methods of `Library` that may be called only once for an operator, each with its parameter that names it.
_ONCE = {"define": "schema", "_register_fake": "op_name", "_register_torch_dispatch_rule": "op_name"}

_registered: set[Slot] = set()
_problems_texts: dict[str, set[bytes]] = {}  # by operator: the problem's files that registered something for it
_active: dict[Slot, Callable[..., Any]] = {}
_libraries: list[Library] = []  # one that is collected takes its registrations along


class Registrations:
    """The kernels that one run of a file has registered."""

    def __init__(self, is_problem: bool) -> None:
        self._is_problem = is_problem
        self._kernels: dict[Slot, Callable[..., Any]] = {}

    def activate(self) -> None:
        _active.update(self._kernels)

    @contextmanager
    def recording(self) -> Iterator[None]:
        """Around the execution of the file."""
        create, implement = Library.__init__, Library.impl

        def created(library: Library, ns: str, kind: str, *rest: Any, **named: Any) -> None:
            if _calling_text() is not None:
                _libraries.append(library)
                kind = "FRAGMENT" if kind == "DEF" else kind
            create(library, ns, kind, *rest, **named)

        def implemented(library: Library, op_name: Any, fn: Any, dispatch_key: str = "", **named: Any) -> None:
            slot = _operator(library, op_name), dispatch_key or library.dispatch_key
            if (text := _calling_text()) is None:
                implement(library, op_name, fn, dispatch_key, **named)
                return
            if not self._is_problem and slot[0] not in _problems_texts and _replaces_torchs_kernel(slot, fn):
                raise RuntimeError(
                    f"A kernel that is registered for {slot[0]} would serve the reference too. Call it directly."
                )
            is_new = self._claim(slot, text)
            self._kernels[slot] = _active[slot] = fn
            if is_new:
                kernel = fn if fn is fallthrough_kernel else lambda *args, **kwargs: _active[slot](*args, **kwargs)
                implement(library, op_name, kernel, dispatch_key, **named)

        # Every file is executed in here, so one without operators must not depend on torch's private names.
        once: dict[str, Any] = {name: self._only_once(name) for name in _ONCE if hasattr(Library, name)}
        try:
            with mock.patch.multiple(Library, __init__=created, impl=implemented, **once):
                yield
        finally:
            for name, library in list(custom_ops.OPDEF_TO_LIB.items()) if _libraries else ():
                if library in _libraries:
                    del custom_ops.OPDEF_TO_LIB[name]  # or the next `custom_op` of that name destroys it

    def _only_once(self, method: str) -> Callable[..., Any]:
        register = getattr(Library, method)

        def registered(library: Library, *given: Any, **named: Any) -> Any:
            operator = _operator(library, given[0] if given else named[_ONCE[method]])
            if (text := _calling_text()) is None or self._claim((operator, method), text):
                if "_stacklevel" in named:  # which counts frames up to the user's
                    named["_stacklevel"] += 1
                return register(library, *given, **named)
            return operator.partition("::")[2]

        return registered

    def _claim(self, slot: Slot, text: bytes) -> bool:
        """Whether it is new. A kernel that the candidate added to the problem's operator would serve the reference."""
        operator = slot[0]
        if self._is_problem:
            _problems_texts.setdefault(operator, set()).add(text)
        elif text not in _problems_texts.get(operator, {text}):
            raise RuntimeError(f"The problem defines the operator {operator} too. Give the candidate's another name.")
        is_new = slot not in _registered
        _registered.add(slot)
        return is_new


def _replaces_torchs_kernel(slot: Slot, kernel: Callable[..., Any]) -> bool:
    """torch itself registers some on demand. `torch.library` only wraps other people's."""
    module = getattr(kernel, "__module__", None) or ""
    is_torchs_own = module.startswith("torch.") and module != "torch.library"
    return slot[0].startswith("aten::") and slot[1] != "Meta" and not is_torchs_own


def _operator(library: Library, subject: Any) -> str:
    """From a schema, a name or an overload."""
    name = subject if isinstance(subject, str) else subject.name()
    return f"{library.ns}::{name.partition('(')[0].strip().rpartition('::')[2]}"


def _calling_text() -> bytes | None:
    """The text of the user's file that is registering. None if an installed module is, as it is imported."""
    frame = sys._getframe().f_back
    while frame and not is_users(frame.f_code.co_filename):
        if frame.f_code.co_name == "<module>":
            return None
        frame = frame.f_back
    return Path(frame.f_code.co_filename).read_bytes() if frame else None
