"""The reference's side of one trial as plain data, which holds nothing of the job that worked it out."""

import io
import pickle
from dataclasses import dataclass, replace
from typing import Any

import torch

from workbench.worker.check.trial import Trial
from workbench.worker.models.outputs import Outputs
from workbench.worker.models.reference import Reference
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.tensors import checksum


def _renewed(reference: Reference, inputs: list[Any], own_outputs: Outputs) -> dict[str, Any]:
    """What each job makes anew, and a snapshot only names."""
    return {"reference": reference, "problem": reference.problem, "inputs": inputs, "own outputs": own_outputs}


class _Writer(pickle.Pickler):
    def __init__(self, file: io.BytesIO, renewed: dict[str, Any]) -> None:
        super().__init__(file)
        self._names = {id(value): name for name, value in renewed.items()}
        self.tensors: dict[int, torch.Tensor] = {}
        self._numbers: dict[int, int] = {}

    def persistent_id(self, value: Any) -> str | int | None:
        if not isinstance(value, torch.Tensor):
            return self._names.get(id(value))
        self.tensors[id(value)] = value
        return self._numbers.setdefault(id(value), len(self._numbers))


class _Reader(pickle.Unpickler):
    def __init__(self, data: bytes, renewed: dict[str, Any], tensors: list[torch.Tensor]) -> None:
        super().__init__(io.BytesIO(data))
        self._renewed = renewed
        self._tensors = tensors

    def persistent_load(self, name: str | int) -> Any:
        return self._renewed[name] if isinstance(name, str) else self._tensors[name]


@dataclass(frozen=True, eq=False)
class Sealed:
    """A tensor with its checksum, taken before any candidate could have written to it."""

    tensor: torch.Tensor
    checksum: int
    home: torch.device  # where the check needs it

    @property
    def is_intact(self) -> bool:
        return checksum(self.tensor) == self.checksum

    def on(self, device: torch.device) -> "Sealed":
        return replace(self, tensor=self.tensor.to(device))


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A pickled trial, with its tensors beside it."""

    data: bytes
    tensors: tuple[Sealed, ...]

    @classmethod
    def of(cls, trial: Trial, earlier: "Snapshot | None" = None) -> "Snapshot":
        """A tensor that is in the `earlier` snapshot keeps the checksum that it has there."""
        file = io.BytesIO()
        writer = _Writer(file, _renewed(trial.reference, trial.bounds.inputs, trial.bounds.own_outputs))
        writer.dump(trial)
        known = {id(each.tensor): each for each in earlier.tensors} if earlier else {}
        sealed = (known.get(key) or Sealed(each, checksum(each), each.device) for key, each in writer.tensors.items())
        return cls(file.getvalue(), tuple(sealed))

    def trial(self, reference: Reference, inputs: list[Any], own_outputs: Outputs) -> Trial:
        tensors = [each.tensor for each in self.tensors]
        trial: Trial = _Reader(self.data, _renewed(reference, inputs, own_outputs), tensors).load()
        return trial

    @property
    def is_intact(self) -> bool:
        return all(each.is_intact for each in self.tensors)

    def in_host_memory(self) -> "Snapshot":
        return replace(self, tensors=tuple(each.on(devices.CPU) for each in self.tensors))

    def at_home(self) -> "Snapshot":
        return replace(self, tensors=tuple(each.on(each.home) for each in self.tensors))

    def bytes_by_device(self) -> dict[torch.device, int]:
        """Of whole storages, since a view holds on to all of its base."""
        storages = {(s.device, s.data_ptr()): s.nbytes() for s in (e.tensor.untyped_storage() for e in self.tensors)}
        sizes = {devices.CPU: len(self.data)}
        for (device, _), size in storages.items():
            sizes[device] = sizes.get(device, 0) + size
        return sizes
