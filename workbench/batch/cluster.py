"""Judges a batch on a Ray cluster: one actor for each GPU, or for each node on CPUs, each with a device queue."""

import logging
import os
import re
import signal
import socket
import sys
import threading
import time
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any

import ray
from msgspec.structs import replace
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from workbench.batch.device_queue import builders_for, depth
from workbench.batch.jobs import BatchError, Judgement, Judgements
from workbench.core.edition import edition
from workbench.core.events import Log, OnEvent, Stage
from workbench.core.request import Request
from workbench.core.result import Result

POLL_S = 0.2
REFRESH_EVERY_S = 1.0
CONNECT_LIMIT_S = 10.0
NODE_WAIT_S = 120.0  # long enough for a restarted node to come back
MOST_ATTEMPTS = 3
MOST_FAILED_STARTS = 3


def _actor_class() -> type:
    """Made in a function, so that Ray sends its code: a node without the workbench can then say so itself."""

    class Actor:
        def start(self, node: str, on_gpu: bool, builders: int) -> str:
            import psutil

            from workbench.batch.device_queue import DeviceQueue
            from workbench.core.edition import edition

            threading.Thread(target=self._end_with, args=(os.getppid(),), daemon=True).start()
            if "OMP_NUM_THREADS" not in psutil.Process(os.getppid()).environ():
                os.environ.pop("OMP_NUM_THREADS", None)  # Ray's own 1 would have eager timed on a single core
            self._device_queue = DeviceQueue(node, os.environ["CUDA_VISIBLE_DEVICES"] if on_gpu else None, builders)
            return edition()

        def judge(self, request: Any) -> Any:
            return self._device_queue.judge(request, threading.Event())

        def _end_with(self, raylet: int) -> None:
            """Ray leaves the actors of a killed node running, and this one's workers would hold their GPU."""
            while os.getppid() == raylet:
                time.sleep(POLL_S)
            os._exit(1)

    return Actor


@dataclass
class _Slot:
    """A GPU or a node, and the actor on it. Ending an actor closes its workers' pipes, which ends them too."""

    node: str
    name: str
    builders: int
    actor: Any = None
    starting: Any = None
    running: dict[Any, int] = field(default_factory=dict)
    failed_starts: int = 0
    refusal: str | None = None

    def vacate(self) -> list[int]:
        """End the actor, and return the indices of the jobs that it had."""
        lost = list(self.running.values())
        if self.actor is not None:
            ray.kill(self.actor)
        self.actor, self.starting, self.running = None, None, {}
        return lost


class ClusterPool:
    """A `Pool` on the nodes of a Ray cluster, which may join and leave during a batch."""

    def __init__(self, address: str, device: str = "auto", builders: int | None = None) -> None:
        """`builders` is for each node."""
        if device not in ("auto", "cpu", "cuda"):
            raise BatchError(f"On a Ray cluster the device is auto, cpu or cuda, not {device}.")
        # Ray reads some other words as an order to start a cluster of its own.
        self._endpoint = re.fullmatch(r"(?:ray://)?(?:\[([^\]]+)\]|([^:/\s]+)):(\d{1,5})", address)
        if address != "auto" and (self._endpoint is None or int(self._endpoint[3]) > 65535):
            raise BatchError(f"{address!r} is not a Ray address. Give HOST:PORT, ray://HOST:PORT or auto.")
        self._address = address
        self._device = device
        self._builders = builders

    def __call__(self, requests: Sequence[Request], on_event: OnEvent, cancel: threading.Event) -> Judgements:
        on_event(Stage(f"Connecting to {self._address}"))
        with redirect_stdout(sys.stderr), self._connected():  # Ray prints the news of its nodes
            has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
            if self._device == "cuda" and not has_gpus:
                raise BatchError(f"The cluster at {self._address} has no GPU.")
            dispatcher = _Dispatcher(requests, has_gpus and self._device != "cpu", self._builders, on_event)
            try:
                while dispatcher.unfinished and not cancel.is_set():
                    yield from dispatcher.step()
            except RayError as error:
                raise BatchError(f"The cluster stopped answering: {_last_line(error)}") from None
            finally:
                with suppress(RayError, ConnectionError):
                    dispatcher.close()

    @contextmanager
    def _connected(self) -> Iterator[None]:
        on_terminate = signal.getsignal(signal.SIGTERM)
        try:
            if endpoint := self._endpoint:  # Ray would go on trying for minutes
                socket.create_connection((endpoint[1] or endpoint[2], int(endpoint[3])), CONNECT_LIMIT_S).close()
            ray.init(self._address, logging_level=logging.ERROR, log_to_driver=False)
        except (OSError, RuntimeError, ValueError, RayError) as error:
            raise BatchError(f"Cannot join the Ray cluster at {self._address}: {_last_line(error)}") from None
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_terminate)  # Ray has put an exit in its place
        try:
            yield
        finally:
            ray.shutdown()


class _Dispatcher:
    """Hands out jobs as actors have room, and takes back those of an actor that is lost."""

    def __init__(self, requests: Sequence[Request], on_gpu: bool, builders: int | None, on_event: OnEvent) -> None:
        self._requests = requests
        self._on_gpu = on_gpu
        self._builders = builders
        self._on_event = on_event
        self._class: Any = ray.remote(_actor_class())
        self._waiting = deque(range(len(requests)))
        self._losses: Counter[int] = Counter()
        self._slots: dict[tuple[str, int], _Slot] = {}
        self._refreshed_at = -REFRESH_EVERY_S
        self._had_node_at = time.monotonic()

    @property
    def unfinished(self) -> bool:
        return bool(self._waiting) or any(slot.running for slot in self._slots.values())

    def step(self) -> Iterator[tuple[int, Judgement]]:
        if time.monotonic() - self._refreshed_at >= REFRESH_EVERY_S:
            yield from self._refresh_nodes()
        for slot in self._slots.values():
            self._hand_out(slot)
        calls = {call: slot for slot in self._slots.values() for call in (slot.starting, *slot.running) if call}
        if not calls:
            time.sleep(POLL_S)
        elif ready := ray.wait(list(calls), timeout=POLL_S)[0]:
            slot = calls[ready[0]]
            yield from self._admit(slot) if ready[0] == slot.starting else self._collect(slot, ready[0])

    def close(self) -> None:
        for slot in self._slots.values():
            slot.vacate()

    def _refresh_nodes(self) -> Iterator[tuple[int, Judgement]]:
        """Give each new node an actor, and take back the jobs of the nodes that have gone."""
        self._refreshed_at = time.monotonic()
        nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        for key in [key for key in self._slots if key[0] not in nodes]:
            yield from self._lose(self._slots.pop(key))
        for identity, node in nodes.items():
            cores, gpus = node["Resources"].get("CPU", 0), int(node["Resources"].get("GPU", 0))
            count = gpus if self._on_gpu else int(cores > 0)
            total = builders_for(cores) if self._builders is None else self._builders
            name = f"{node['NodeManagerHostname']} ({identity[:8]})"
            for number in range(count):
                self._slots.setdefault((identity, number), _Slot(identity, name, total and max(1, total // count)))
        fit = [slot for slot in self._slots.values() if slot.refusal is None]
        for slot in fit:
            if slot.actor is None:
                self._start(slot)
        if self._slots and not fit:
            raise BatchError(f"No node can judge. {next(iter(self._slots.values())).refusal}")
        if fit:
            self._had_node_at = self._refreshed_at
        elif self._refreshed_at - self._had_node_at > NODE_WAIT_S:
            raise BatchError(f"The cluster has had no node with a {self._resource} for {NODE_WAIT_S:g} s.")
        if not any(slot.running for slot in fit):
            self._on_event(Stage(f"Waiting for a {self._resource} of the cluster"))

    @property
    def _resource(self) -> str:
        return "GPU" if self._on_gpu else "CPU"

    def _start(self, slot: _Slot) -> None:
        slot.actor = self._class.options(
            num_cpus=0 if self._on_gpu else 1,
            num_gpus=int(self._on_gpu),
            max_concurrency=depth(slot.builders),
            scheduling_strategy=NodeAffinitySchedulingStrategy(slot.node, soft=False),
        ).remote()
        slot.starting = slot.actor.start.remote(slot.name, self._on_gpu, slot.builders)

    def _admit(self, slot: _Slot) -> Iterator[tuple[int, Judgement]]:
        try:
            theirs = ray.get(slot.starting)
        except RayTaskError as error:
            advice = "Install this version of Kernel Workbench in the Python that runs Ray there."
            yield from self._refuse(slot, f"{slot.name} cannot run the workbench: {_last_line(error)}. {advice}")
        except RayError as error:
            slot.vacate()
            slot.failed_starts += 1
            if slot.failed_starts >= MOST_FAILED_STARTS:
                yield from self._refuse(slot, f"An actor does not start on {slot.name}: {_last_line(error)}.")
        else:
            slot.starting, slot.failed_starts = None, 0
            self._on_event(Stage(""))
            if theirs != (ours := edition()):
                yield from self._refuse(slot, f"{slot.name} has Kernel Workbench {theirs}, and this machine {ours}.")

    def _hand_out(self, slot: _Slot) -> None:
        while slot.actor is not None and slot.starting is None and self._waiting:
            # A last attempt runs alone: if a candidate is what ends its node, its neighbours must not pay for it.
            together = [self._waiting[0], *slot.running.values()]
            last_attempt = any(self._losses[index] == MOST_ATTEMPTS - 1 for index in together)
            if len(slot.running) >= (1 if last_attempt else depth(slot.builders)):
                return
            index = self._waiting.popleft()
            slot.running[slot.actor.judge.remote(self._requests[index])] = index

    def _collect(self, slot: _Slot, call: Any) -> Iterator[tuple[int, Judgement]]:
        try:
            judgement: Judgement = ray.get(call)
        except RayTaskError as error:
            yield from self._refuse(slot, f"{slot.name} failed: {_last_line(error)}.")
        except RayError:
            yield from self._lose(slot)
        else:
            index = slot.running.pop(call)
            yield index, replace(judgement, attempts=self._losses[index] + 1)

    def _refuse(self, slot: _Slot, why: str) -> Iterator[tuple[int, Judgement]]:
        slot.refusal = why
        self._on_event(Log(f"{why}\n"))
        yield from self._lose(slot)

    def _lose(self, slot: _Slot) -> Iterator[tuple[int, Judgement]]:
        lost = slot.vacate()
        if lost and slot.refusal is None:
            self._on_event(Log(f"{slot.name} was lost. Its jobs are tried again.\n"))
            self._losses.update(lost)
        for index in lost:
            if self._losses[index] < MOST_ATTEMPTS:
                self._waiting.append(index)
            else:
                result = Result("not_checked", f"Its node or actor was lost {MOST_ATTEMPTS} times while it was judged.")
                yield index, Judgement(result, place=slot.name, attempts=MOST_ATTEMPTS)


def _last_line(error: BaseException) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return (str(cause).strip().splitlines() or [type(cause).__name__])[-1].rstrip(".")
