"""Finds who wrote an element, by running the candidate again with a watch on the element's memory."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from types import FrameType
from typing import Any

import torch

from workbench.core.events import OnEvent
from workbench.core.explanation import Origin, Writer
from workbench.worker.check.candidate_model import CandidateModel
from workbench.worker.explain.allocations import Allocations, Slot
from workbench.worker.explain.store_watch import ProbedKernels, StoreWatch
from workbench.worker.explain.substitutes import Launches
from workbench.worker.explain.write_log import WriteLog
from workbench.worker.models.outputs import named
from workbench.worker.runtime.faults import Fault
from workbench.worker.runtime.tensors import identical, tensors_in

LISTED_WRITERS = 16
MOST_COPIES = 3  # that are followed back, such as a `.contiguous()` and then a `.float()`


@dataclass
class _Pass:
    """One watched forward pass."""

    log: WriteLog
    allocations: Allocations
    slot: Slot | None = None  # of the element that is being explained
    output: torch.Tensor | None = None


class _Tracer:
    """Runs the candidate as the check did, watching one element at a time."""

    def __init__(
        self,
        model: CandidateModel,
        inputs: list[Any],
        seed: int,
        name: str,
        index: tuple[int, ...],
        kernels: ProbedKernels,
    ) -> None:
        self._kernels = kernels
        self._model = model
        self._candidate = model.candidate
        self._inputs = inputs
        self._seed = seed
        self._name = name
        self._index = index

    def run(self, watched: Slot | None) -> _Pass:
        log = WriteLog(self._candidate)
        made = _Pass(log, Allocations(self._candidate.device, log, watched))
        forward = self._model.forward

        def watched_model(*inputs: Any) -> Any:
            made.allocations.begin(inputs)
            with ExitStack() as watches:
                if watched:
                    watches.enter_context(self._watching_functions(made))
                if watched and self._candidate.device.type == "cuda":
                    stores = StoreWatch(self._candidate, self._kernels, log)
                    watches.enter_context(self._kernels.launches.watched_by(stores))
                with made.allocations:
                    returned = forward.model(*inputs)
            log.catch_up()
            output = (tensors_in(inputs) | named(returned)).get(self._name)
            if isinstance(output, torch.Tensor) and output.dim() == len(self._index):
                made.slot = made.allocations.slot(output, self._index)
            return returned

        self._model.forward = replace(forward, model=watched_model)
        try:
            made.output = self._model.run(self._inputs, self._seed)[0].get(self._name)
        finally:
            self._model.forward = forward
        return made

    @contextmanager
    def _watching_functions(self, made: _Pass) -> Iterator[None]:
        """Look at the element around each call of an extension's function, for writes that nothing else sees."""
        functions = {
            id(getattr(value, "__wrapped__", value))
            for library in self._candidate.builder.libraries
            for value in getattr(library.extension, "__dict__", {}).values()
        }

        def profile(frame: FrameType, event: str, function: Any) -> None:
            if event in ("c_call", "c_return") and id(function) in functions:
                made.log.catch_up()
                made.log.function = function.__name__ if event == "c_call" else None

        before = sys.getprofile()
        sys.setprofile(profile)
        try:
            yield
        finally:
            sys.setprofile(before)


def find_origin(
    model: CandidateModel,
    inputs: list[Any],
    seed: int,
    name: str,
    index: tuple[int, ...],
    value: torch.Tensor,
    on_event: OnEvent,
) -> Origin:
    """`value` is what the check found at `index` of the output `name`."""
    if model.differentiated:
        model.differentiated.keeps_originals = True
    try:
        with closing(ProbedKernels(Launches(model.candidate, on_event))) as kernels:
            return _trace(_Tracer(model, inputs, seed, name, index, kernels), index, value)
    except Fault as fault:
        return Origin(f"Its writer is not known, because the watched run failed. {fault.summary}")


def _trace(tracer: _Tracer, index: tuple[int, ...], value: torch.Tensor) -> Origin:
    # The first output stays alive, so that memory from outside torch's operators has its address again only if it is
    # the very same buffer.
    first = tracer.run(None)
    if first.slot is None:
        return Origin("Its writer is not known, because it is not an element of an ordinary tensor on this device.")
    watched = tracer.run(first.slot)
    if watched.slot != first.slot:
        return Origin("Its writer is not known, because the candidate puts it in another place in each run.")

    slot, copies = first.slot, list[Writer]()
    while len(copies) < MOST_COPIES and watched.log.writes == 1 and (source := first.allocations.copied_from(slot)):
        earlier = tracer.run(source)
        if not earlier.log.writes or earlier.slot != first.slot:
            break
        copies.insert(0, watched.log.writers[0])
        slot, watched = source, earlier

    log = watched.log
    sentences = [_who_wrote(log, slot), *(f"torch's {copy.kernel} then copied it{_at(copy)}." for copy in copies)]
    sentences += dict.fromkeys([*_contest(log), *log.remarks, *log.unwatched])
    if watched.output is not None and not identical(watched.output[index], value):
        sentences.append(f"In the watched run it came out as {float(watched.output[index]):.7g}.")
    if not log.writers:
        return Origin(" ".join(sentences))
    last = log.writers[-1]
    listed = (*log.writers[:-1][: LISTED_WRITERS - 1], last)
    return Origin(
        " ".join(sentences), last.kernel or None, last.file, last.line, last.block, last.thread, log.writes, listed
    )


def _who_wrote(log: WriteLog, slot: Slot) -> str:
    if not log.writers and slot.allocation is None:
        return "Nobody changed it in this call. Its memory outlives a call, so the value may be from an earlier call."
    if not log.writers and log.unwatched:
        return "Nothing changed it."
    if not log.writers:
        return "Nobody wrote it: it keeps what its memory held before."
    last = log.writers[-1]
    if log.writes == 1:
        nothing_later = ", and nothing changed it after that" if last.kind == "operator" else ""
        return f"It was written by {_described(last)}{nothing_later}."
    return (
        f"It was written {log.writes:,} times: first by {_described(log.writers[0])}, and last by {_described(last)}."
    )


def _contest(log: WriteLog) -> list[str]:
    """Plain stores by several threads of one launch have no order of their own."""
    last = log.writers[-1] if log.writers else None
    if last is None or last.kind != "store":
        return []
    rivals = [
        each for each in log.writers if (each.kind, each.kernel, each.launch) == ("store", last.kernel, last.launch)
    ]
    if len({(each.block, each.thread) for each in rivals}) == 1:
        return []
    return ["Several threads of one launch store to it, which is a race unless they agree or wait for each other."]


def _described(writer: Writer) -> str:
    match writer.kind:
        case "store" | "atomic":
            how = ", with an atomic" if writer.kind == "atomic" else ""
            return f"block {writer.block}, thread {writer.thread} of {writer.kernel}{_at(writer)}{how}"
        case "operator":
            return f"torch's {writer.kernel}{_at(writer)}"
        case "call" if writer.kernel:
            return f"the call of {writer.kernel}{_at(writer)}"
    return "code that could not be watched"


def _at(writer: Writer) -> str:
    return f" at line {writer.line} of {writer.file}" if writer.line else ""
