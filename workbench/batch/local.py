"""Judges a batch on this machine, with one device queue for each GPU."""

import os
import queue
import re
import socket
import threading
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

import pynvml

from workbench.batch.device_queue import DeviceQueue, builders_for, depth
from workbench.batch.jobs import BatchError, Judgement, Judgements
from workbench.core.events import OnEvent
from workbench.core.request import Request

POLL_S = 0.1


class LocalPool:
    """A `Pool` on this machine's GPUs, or on its CPU."""

    def __init__(self, device: str = "auto", builders: int | None = None) -> None:
        """`device` is "cpu", "cuda:N", "cuda" for every GPU, or "auto". `builders` is for the whole machine."""
        self._gpus = _chosen_gpus(device, _visible_gpus())
        total = builders_for(len(os.sched_getaffinity(0))) if builders is None else builders
        self._builders = max(1, total // len(self._gpus)) if total else 0

    def __call__(self, requests: Sequence[Request], on_event: OnEvent, cancel: threading.Event) -> Judgements:
        waiting: queue.SimpleQueue[int] = queue.SimpleQueue()
        for index in range(len(requests)):
            waiting.put(index)
        ended: queue.SimpleQueue[tuple[int, Judgement] | Exception] = queue.SimpleQueue()
        stop = threading.Event()

        def feed(device_queue: DeviceQueue) -> None:
            try:
                while not stop.is_set():
                    index = waiting.get_nowait()
                    judgement = device_queue.judge(requests[index], stop)
                    if judgement.result.status != "cancelled":
                        ended.put((index, judgement))
            except queue.Empty:
                pass
            except Exception as error:
                ended.put(error)

        with ExitStack() as stack:
            machine = socket.gethostname()
            device_queues = [
                stack.enter_context(closing(DeviceQueue(machine, gpu, self._builders, on_event))) for gpu in self._gpus
            ]
            stack.callback(stop.set)
            feeders = [threading.Thread(target=feed, args=(each,)) for each in device_queues * depth(self._builders)]
            for feeder in feeders:
                feeder.start()
            while not cancel.is_set() and (any(feeder.is_alive() for feeder in feeders) or not ended.empty()):
                with suppress(queue.Empty):
                    if isinstance(end := ended.get(timeout=POLL_S), Exception):
                        raise end
                    yield end
        for feeder in feeders:
            feeder.join()
        while not ended.empty():  # what ended as the batch was stopped need not be done again
            if not isinstance(end := ended.get(), Exception):
                yield end


def _visible_gpus() -> list[str]:
    """As entries of CUDA_VISIBLE_DEVICES. The driver's library counts them without the seconds that torch takes."""
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
        pynvml.nvmlShutdown()
    except pynvml.NVMLError:
        return []
    return visible_among(count, os.environ.get("CUDA_VISIBLE_DEVICES"))


def visible_among(count: int, setting: str | None) -> list[str]:
    """CUDA reads the variable up to its first entry that names no GPU."""
    every = [str(index) for index in range(count)]
    found = []
    for entry in every if setting is None else map(str.strip, setting.split(",")):
        if entry not in every and not entry.startswith(("GPU-", "MIG-")):
            break
        found.append(entry)
    return list(dict.fromkeys(found))


def _chosen_gpus(device: str, gpus: list[str]) -> Sequence[str | None]:
    if device == "cpu" or (device == "auto" and not gpus):
        return [None]
    if not (match := re.fullmatch(r"auto|cuda(?::(\d+))?", device)):
        raise BatchError(f"{device} is not a device. Use cpu, cuda for every GPU, or cuda:0 for the first.")
    if not (chosen := gpus if match[1] is None else gpus[int(match[1]) :][:1]):
        have = f"its GPUs end at cuda:{len(gpus) - 1}" if gpus else "it has no GPU"
        raise BatchError(f"This machine has no {device}: {have}. `kernel-workbench doctor` shows more.")
    return chosen
