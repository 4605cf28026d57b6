"""The trials that a worker keeps between jobs, within a share of the memory that is free."""

import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch

from workbench.worker.check.comparison import Truth
from workbench.worker.check.kept.snapshot import Snapshot
from workbench.worker.models.inputs import Distribution
from workbench.worker.models.kept_draws import KeptDraws
from workbench.worker.runtime import device as devices

SHARE = 1 / 4  # of the memory that would be free with nothing kept
# A container's limit may be far below what the host has free.
HOST_LIMIT_BYTES = 2 << 30
MOST_TRIALS = 256
UNUSED_LIMIT_S = 600.0


@dataclass(eq=False)
class KeptTrial:
    """A trial's snapshot, with what it was worked out from."""

    job: bytes  # the problem and the settings
    key: tuple[Any, ...]  # the trial, the size, the weights, and what the reference had learnt before it
    snapshot: Snapshot
    distribution: Distribution
    learnt: dict[str, Any]  # what the reference knew of itself afterwards
    inputs_checksum: int
    own_outputs_checksum: int
    used_at: float = field(default_factory=time.monotonic)
    # While one of these lives, a check holds the tensors anyway.
    truths: list[weakref.ref[Truth]] = field(default_factory=list)

    @cached_property
    def sizes(self) -> dict[torch.device, int]:
        return self.snapshot.bytes_by_device()

    @property
    def is_on_gpu(self) -> bool:
        return any(device.type == "cuda" for device in self.sizes)


class Store:
    """The least recently used trials go first."""

    def __init__(self) -> None:
        self._trials: list[KeptTrial] = []
        self.draws = KeptDraws()

    def find(self, job: bytes, key: tuple[Any, ...]) -> KeptTrial | None:
        found = next((each for each in self._trials if each.job == job and each.key == key), None)
        if found:
            found.used_at = time.monotonic()
        return found

    def add(self, trial: KeptTrial, spared_since: float, needed_bytes: int = 0) -> None:
        """Keeps it if that leaves a GPU the `needed_bytes`, without dropping any that was used since `spared_since`.

        Workloads that take turns would otherwise each push out the one that is needed next.
        """
        self.drop(lambda each: each.job == trial.job and each.key == trial.key)
        spared = [trial, *(each for each in self._trials if each.used_at >= spared_since)]
        limits = {device: self._limit(device, size, needed_bytes) for device, size in trial.sizes.items()}
        if len(spared) > MOST_TRIALS or any(_total(spared, device) > limit for device, limit in limits.items()):
            return
        self._trials.append(trial)
        for device, limit in limits.items():
            while self.bytes_on(device) > limit:
                self._drop_oldest(device)
        if len(self._trials) > MOST_TRIALS:
            self._drop_oldest(devices.CPU)

    def drop(self, is_dropped: Callable[[KeptTrial], bool] = lambda trial: True) -> bool:
        """Says whether there was any to drop."""
        count = len(self._trials)
        self._trials = [each for each in self._trials if not is_dropped(each)]
        return len(self._trials) < count

    def bytes_on(self, device: torch.device) -> int:
        return _total(self._trials, device)

    def idle_bytes_on(self, device: torch.device, but: KeptTrial | None = None) -> int:
        """Of the trials that no check holds."""
        idle = [each for each in self._trials if each is not but and not any(truth() for truth in each.truths)]
        return _total(idle, device)

    def make_way(self) -> bool:
        """Between jobs, gives back what is old, or what others have come to need. Says whether anything is left."""
        if self.drop(lambda each: time.monotonic() - each.used_at > UNUSED_LIMIT_S):
            torch.cuda.empty_cache()
            if not self._trials:
                self.draws.clear()
        for device in {device for each in self._trials for device in each.sizes}:
            devices.release_cache(device)  # what a heatmap's tile has left there would count as stranded
            while (kept := self.bytes_on(device)) and kept + _stranded_bytes(device) > self._limit(device):
                self._drop_oldest(device)
                devices.release_cache(device)
        return bool(self._trials)

    def _limit(self, device: torch.device, new_bytes: int = 0, needed_bytes: int = 0) -> int:
        room = devices.free_bytes(device) + self.bytes_on(device) + new_bytes
        return min(int(SHARE * room), room - needed_bytes if device.type == "cuda" else HOST_LIMIT_BYTES)

    def _drop_oldest(self, device: torch.device) -> None:
        self._trials.remove(min((each for each in self._trials if device in each.sizes), key=lambda each: each.used_at))


def _total(trials: list[KeptTrial], device: torch.device) -> int:
    return sum(each.sizes.get(device, 0) for each in trials)


def _stranded_bytes(device: torch.device) -> int:
    """The unused parts of the allocator's blocks, which no other process can have while a tensor lies in them."""
    return torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device) if device.type == "cuda" else 0
