"""Keeps the random numbers of the reference's weights, which the CPU's generator draws one by one.

A check builds up to three models from one seed, and the next check the same three. A draw is reused only from the very
state of the generator that gave it, and leaves the state that it left then, so a constructor sees no difference.
"""

import ctypes
import os
import tempfile
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import IO, Any

import torch

from workbench.worker.models.operators import OperatorMode

LEAST_ELEMENTS = 1 << 15  # of one draw that is worth keeping
# Of all of a model's draws. For fewer, it would cost more to watch the candidate's constructor than it saves.
LEAST_MODEL_ELEMENTS = 1 << 22
LIMIT_BYTES = 1 << 30

_FILLS = (torch.ops.aten.uniform_.default, torch.ops.aten.normal_.default)


@dataclass(frozen=True)
class _Draw:
    offset: int
    state_after: bytes


class KeptDraws:
    """They lie in a file with no name, where no stray write reaches them and the system can page them out."""

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._draws: dict[tuple[Any, ...], _Draw] = {}
        self._size = 0
        self._owner: object = None
        self._model_elements = 0  # that the last reference drew

    def for_reference(self, owner: object) -> AbstractContextManager[Any]:
        """When the `owner` changes, the draws of earlier ones may have to make room."""
        self._model_elements = 0
        if self._size > LIMIT_BYTES // 2 and owner != self._owner:
            self.clear()
        self._owner = owner
        return _Replaying(self, keeps_new=True)

    def for_candidate(self) -> AbstractContextManager[Any]:
        return _Replaying(self, keeps_new=False) if self._model_elements >= LEAST_MODEL_ELEMENTS else nullcontext()

    def clear(self) -> None:
        if self._file:
            self._file.close()
        self._file, self._draws, self._size = None, {}, 0

    def fill(self, tensor: torch.Tensor, operator: Any, arguments: list[Any], keeps_new: bool) -> None:
        key = operator, *arguments, tensor.numel(), tensor.dtype, _generator_state()
        memory = (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())
        draw = self._draws.get(key)
        if draw and self._file and os.preadv(self._file.fileno(), [memory], draw.offset) == tensor.nbytes:
            torch.set_rng_state(torch.frombuffer(bytearray(draw.state_after), dtype=torch.uint8))
        else:
            operator(tensor, *arguments)
            if keeps_new:
                self._keep(key, memoryview(memory))
        self._model_elements += keeps_new * tensor.numel()

    def _keep(self, key: tuple[Any, ...], values: memoryview) -> None:
        if self._size + values.nbytes > LIMIT_BYTES:
            return
        with suppress(OSError):  # a full disk
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115 - `clear` closes it
            if os.pwrite(self._file.fileno(), values, self._size) == values.nbytes:
                self._draws[key] = _Draw(self._size, _generator_state())
                self._size += values.nbytes


class _Replaying(OperatorMode):
    def __init__(self, draws: KeptDraws, keeps_new: bool) -> None:
        super().__init__()
        self._draws = draws
        self._keeps_new = keeps_new

    def call(self, operator: Any, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if operator not in _FILLS or kwargs.get("generator") is not None or not _is_worth_keeping(args[0]):
            return operator(*args, **kwargs)
        self._draws.fill(args[0], operator, args[1:], self._keeps_new)
        return args[0]


def _is_worth_keeping(tensor: torch.Tensor) -> bool:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_cpu and tensor.layout == torch.strided
    return is_plain and tensor.is_floating_point() and tensor.is_contiguous() and tensor.numel() >= LEAST_ELEMENTS


def _generator_state() -> bytes:
    return torch.get_rng_state().numpy().tobytes()
