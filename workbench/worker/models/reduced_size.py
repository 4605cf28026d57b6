"""The sizes to try, largest first, when a problem does not fit in the device's memory."""

from collections.abc import Iterator
from contextlib import suppress

import torch

from workbench.worker.models.dimensions import free_dimensions, resized
from workbench.worker.models.problem import Problem
from workbench.worker.models.small_size import META, Bulk, bulk, halvings, is_valid
from workbench.worker.runtime import device as devices
from workbench.worker.runtime.faults import Fault, OutOfMemory

# Both models hold the weights, and so does the truth's in float64, whatever the batch.
BYTES_A_WEIGHT = 20
LEAST_BATCH = 2
LEAST_EXTENT = 8
_LEAST_GAIN = 0.9


def reduced_sizes(problem: Problem, device: torch.device) -> Iterator[Problem]:
    """The batch goes down first, then the spatial sizes. What the model is built for changes only if it must."""
    free_bytes = devices.free_bytes(device)
    with suppress(Fault, OutOfMemory):
        while True:
            size = bulk(problem, META)
            has_room_for_weights = size.weights * BYTES_A_WEIGHT < free_bytes
            smaller = (has_room_for_weights and _with_fewer_inputs(problem)) or _with_smaller_model(problem, size)
            if not (smaller := smaller or _with_fewer_inputs(problem)):
                return
            problem = smaller
            if bulk(problem, META).largest_input <= free_bytes:  # else not even a byte an element would fit
                yield problem


def _with_fewer_inputs(problem: Problem) -> Problem | None:
    free = sorted(free_dimensions(problem), key=lambda each: (each.is_batch, each.value(problem)), reverse=True)
    for dimension in free:
        value = dimension.value(problem)
        equal = [each for each in free if each.value(problem) == value and not each.is_batch]
        # Equal sizes, such as a height and a width, move together before they move alone.
        for group in ([dimension],) if dimension.is_batch else (equal, [dimension]):
            if (lower := _next_below(value)) >= (LEAST_BATCH if dimension.is_batch else LEAST_EXTENT):
                with suppress(Fault, OutOfMemory):
                    if _runs(smaller := resized(problem, dict.fromkeys(group, lower)), problem):
                        return smaller
    return None


def _with_smaller_model(problem: Problem, size: Bulk) -> Problem | None:
    for values in halvings(problem):
        with suppress(Fault, OutOfMemory):
            smaller = resized(problem, values)
            if sum(bulk(smaller, META)) <= _LEAST_GAIN * sum(size) and _runs(smaller, problem):
                return smaller
    return None


def _runs(smaller: Problem, larger: Problem) -> bool:
    """Where shapes alone cannot show that either size runs, the check will."""
    return is_valid(smaller) or not is_valid(larger)


def _next_below(value: int) -> int:
    """The next of …, 64, 48, 32, 24, …: kernels often rely on sizes that divide evenly."""
    power = 1 << max(0, (value - 1).bit_length() - 1)
    return power * 3 // 2 if power * 3 // 2 < value else power if power < value else 0
