"""Gives a check its trials: kept ones where they still hold, and else new ones, which it keeps.

The truth and the bounds are what is kept. Weights, inputs and one plain run of the reference cost little, so they are
made anew each time, and must be what they were for the kept trial.
"""

import copy
import gc
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

import torch

from workbench.core.request import CheckSettings, Request
from workbench.worker.check.comparison import same_value
from workbench.worker.check.kept.key import job_key, outside_dependence
from workbench.worker.check.kept.snapshot import Snapshot
from workbench.worker.check.kept.store import KeptTrial, Store
from workbench.worker.check.measured_errors import MARGIN
from workbench.worker.check.trial import Trial, fair_trial
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.inputs import Distribution
from workbench.worker.models.outputs import comparable_tensors
from workbench.worker.models.reference import Reference
from workbench.worker.models.weights import slots
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import ReferenceFailed, is_out_of_memory
from workbench.worker.runtime.tensors import checksum_of_all, pieces

T = TypeVar("T")

# A trial of up to this size waits in host memory, from where it comes back in about a hundredth of a second.
SMALL_BYTES = 64 << 20
HEADROOM = 1.5  # times a check's peak memory, that the kept trials leave free
# The attributes of a reference that are given to it. All others are what it has learnt by running.
_GIVEN = ("problem", "device", "model", "state")


class Reuse:
    """One job's use of the kept trials. Without a request it keeps nothing."""

    def __init__(self, store: Store | None = None, request: Request | None = None) -> None:
        self._store = store or Store()
        self._started = time.monotonic()
        self._keeps = request is not None and _may_keep(request)
        self._job = job_key(request) if request and self._keeps else b""
        self._keeps_on_gpu = request is not None and request.kind.keeps_gpu_memory
        # Timing sizes itself by the free memory, and a tool's process cannot ask this one for any.
        needs_whole_gpu = request is not None and request.kind.runs_candidate and not self._keeps_on_gpu
        if needs_whole_gpu and self._store.drop(lambda each: each.is_on_gpu):
            torch.cuda.empty_cache()
        self.draws = self._store.draws if self._keeps else None
        self.reused = 0  # trials, since `start_check`
        self._peak_bytes = self._idle_bytes = 0

    def start_check(self, device: torch.device) -> None:
        self._start_counting(device)
        self.reused = self._peak_bytes = 0

    def peak_bytes(self, device: torch.device) -> int | None:
        """The most GPU memory that the check has held, without the trials that were only being kept."""
        if device.type != "cuda":
            return None
        return max(self._peak_bytes, torch.cuda.max_memory_allocated() - self._idle_bytes)

    def free_bytes(self, device: torch.device) -> int:
        """What would be free if nothing were kept."""
        return devices.free_bytes(device) + self._store.idle_bytes_on(device)

    def give_way(self) -> bool:
        """After running out of memory: drops every trial, and keeps none in this job. Says whether there was any."""
        self._keeps = False
        return self._store.drop()

    def giving_way(self, work: Callable[[], T]) -> T:
        """Does the work again if it runs out of memory while trials are kept."""
        try:
            return work()
        except Exception as error:
            if not is_out_of_memory(error) or not self.give_way():
                raise
        gc.collect()  # the error's traceback held that attempt's tensors
        torch.cuda.empty_cache()
        return work()

    @contextmanager
    def trial(
        self, reference: Reference, seed: int, distributions: Sequence[Distribution], settings: CheckSettings
    ) -> Iterator[Trial]:
        """As `fair_trial`. Inside, every run of the candidate must come before its outputs are compared."""
        if not self._keeps:
            self._start_counting(reference.device)
            yield fair_trial(reference, seed, distributions, settings)
            return
        weights = _weights_checksum(reference)
        size = repr(sorted(reference.problem.overrides.items()))
        key = seed, tuple(distributions), size, reference.device, weights, _learnt(reference)
        kept = self._store.find(self._job, key)
        self._start_counting(reference.device, kept)
        if restored := kept and _restored(kept, reference, seed):
            self.reused += 1
            trial, before = restored
        else:
            self._store.drop(lambda each: each is kept)
            kept = None
            self._start_counting(reference.device)
            trial = fair_trial(reference, seed, distributions, settings)
            if _truth_follows_candidate(trial):
                yield trial
                return
            trial.bounds.own_errors()  # or else it would be measured between two runs of the candidate
            before = Snapshot.of(trial)
        unjudged, bounds, learnt = copy.copy(trial), trial.bounds, _learnt(reference)
        sums = (kept.inputs_checksum, kept.own_outputs_checksum) if kept else _checksums(trial)
        entry = kept or KeptTrial(self._job, key, before, trial.distribution, learnt, *sums)
        entry.truths = [weakref.ref(truth) for truth in bounds.truths.values()]

        yield trial

        after = Snapshot.of(unjudged, before)
        if kept and after.data == before.data:
            return
        # Bounds are measured as a comparison needs them, by which time the candidate may have written anywhere.
        is_untouched = before.is_intact and checksum_of_all(bounds.inputs) == entry.inputs_checksum
        if is_untouched and _weights_checksum(reference) == weights and _learnt(reference) == learnt:
            self._keep(replace(entry, snapshot=after), reference.device)

    def _keep(self, entry: KeptTrial, device: torch.device) -> None:
        if entry.is_on_gpu and entry.sizes.get(device, 0) <= SMALL_BYTES:
            entry = replace(entry, snapshot=entry.snapshot.in_host_memory())
        if self._keeps_on_gpu or not entry.is_on_gpu:
            self._store.add(entry, self._started, int(HEADROOM * (self.peak_bytes(device) or 0)))

    def _start_counting(self, device: torch.device, used: KeptTrial | None = None) -> None:
        """The peak is taken anew whenever the kept trials that lie idle change."""
        if device.type == "cuda":
            self._peak_bytes = self.peak_bytes(device) or 0
            torch.cuda.reset_peak_memory_stats()
            self._idle_bytes = self._store.idle_bytes_on(device, but=used)


def _may_keep(request: Request) -> bool:
    """A statistical check runs the two models in turns, and its cost is not in the truth."""
    is_suited = request.kind.keeps_reference and request.problem is not None and request.check.random == "same"
    return is_suited and outside_dependence(request) is None


def _restored(kept: KeptTrial, reference: Reference, seed: int) -> tuple[Trial, Snapshot] | None:
    """None unless its tensors are intact, and the problem still gives the same inputs and the same outputs."""
    snapshot = kept.snapshot.at_home()
    if not snapshot.is_intact:
        return None
    inputs = input_sets.draw(reference.problem, reference.device, seed, kept.distribution)
    if checksum_of_all(inputs) != kept.inputs_checksum:
        return None
    known = _learnt(reference)
    _teach(reference, kept.learnt)
    with suppress(ReferenceFailed):  # a new trial finds out whether that makes it unfair
        trial = snapshot.trial(reference, inputs, reference.run(inputs, seed, "default"))
        is_same = checksum_of_all(trial.bounds.own_outputs) == kept.own_outputs_checksum
        if (is_same or _differs_by_chance(trial)) and _learnt(reference) == kept.learnt:
            return trial, Snapshot.of(trial, snapshot)
    _teach(reference, known)
    return None


def _differs_by_chance(trial: Trial) -> bool:
    """Whether the reference's runs differ among themselves, as with atomics, and this one is as near the truth."""
    bounds = trial.bounds
    if checksum_of_all(trial.reference.run(bounds.inputs, trial.seed, "default")) == checksum_of_all(
        bounds.own_outputs
    ):
        return False
    own = comparable_tensors(bounds.own_outputs)
    shapes = {name: truth.values.shape for name, truth in bounds.truths.items()}
    if bounds.decisions or shapes != {name: values.shape for name, values in own.items()}:
        return False
    errors = bounds.own_errors()
    return all(
        truth.finite and own[name].isfinite().all() and truth.distance(own[name]) <= MARGIN * errors[name]
        for name, truth in bounds.truths.items()
    )


def _truth_follows_candidate(trial: Trial) -> bool:
    """Where the reference overflows its own type, the truth is changed to suit a candidate that does the same."""
    for name, own in comparable_tensors(trial.bounds.own_outputs).items():
        truth = trial.bounds.truths.get(name)
        if truth is None or truth.values.shape != own.shape:
            return True
        for box in pieces(own):
            if not (finite := own[box].isfinite()).all() and not same_value(own[box], truth.values[box])[~finite].all():
                return True
    return False


def _checksums(trial: Trial) -> tuple[int, int]:
    return checksum_of_all(trial.bounds.inputs), checksum_of_all(trial.bounds.own_outputs)


def _weights_checksum(reference: Reference) -> int:
    reference.reset()
    return checksum_of_all([slot.tensor for slot in slots(reference.model)])


def _learnt(reference: Reference) -> dict[str, Any]:
    learnt = {name: value for name, value in vars(reference).items() if name not in _GIVEN}
    return copy.deepcopy(learnt | {"state": reference.state.changed})


def _teach(reference: Reference, learnt: dict[str, Any]) -> None:
    reference.reset()
    learnt = copy.deepcopy(learnt)
    reference.state.changed = learnt.pop("state")
    vars(reference).update(learnt)
