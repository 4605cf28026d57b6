"""Judges a batch on a Ray cluster: one actor for each GPU, or for each node on CPUs, and each actor owns a station."""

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
from workbench.batch.jobs import BatchError, Outcome, Outcomes, Say
from workbench.core.edition import edition
from workbench.core.request import Request
from workbench.core.result import Result

POLL_S = 0.2
SURVEY_EVERY_S = 1.0
CONNECT_LIMIT_S = 10.0
NODE_WAIT_S = 120.0  # long enough for a restarted node to come back
MOST_ATTEMPTS = 3
MOST_FAILED_STARTS = 3


def _actor_class() -> type:
    """Made in a function, so that Ray sends its code: a node without the workbench can then say so itself."""

    class Actor:
        def start(self, node: str, on_gpu: bool, builders: int) -> str:
            import psutil

            from workbench.batch.device_queue import Station
            from workbench.core.edition import edition

            threading.Thread(target=self._end_with, args=(os.getppid(),), daemon=True).start()
            if "OMP_NUM_THREADS" not in psutil.Process(os.getppid()).environ():
                os.environ.pop("OMP_NUM_THREADS", None)  # Ray's own 1 would have eager timed on a single core
            self._station = Station(node, os.environ["CUDA_VISIBLE_DEVICES"] if on_gpu else None, builders)
            return edition()

        def judge(self, request: Any) -> Any:
            return self._station.judge(request, threading.Event())

        def _end_with(self, raylet: int) -> None:
            """Ray leaves the actors of a killed node running, and this one's workers would hold their GPU."""
            while os.getppid() == raylet:
                time.sleep(POLL_S)
            os._exit(1)

    return Actor


@dataclass
class _Seat:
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
        lost = list(self.running.values())
        if self.actor is not None:
            ray.kill(self.actor)
        self.actor, self.starting, self.running = None, None, {}
        return lost


class ClusterPool:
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

    def __call__(self, requests: Sequence[Request], say: Say, cancel: threading.Event) -> Outcomes:
        say(f"Connecting to {self._address}")
        with redirect_stdout(sys.stderr), self._connected():  # Ray prints the news of its nodes
            has_gpus = ray.cluster_resources().get("GPU", 0) >= 1
            if self._device == "cuda" and not has_gpus:
                raise BatchError(f"The cluster at {self._address} has no GPU.")
            dispatch = _Dispatch(requests, has_gpus and self._device != "cpu", self._builders, say)
            try:
                while dispatch.unfinished and not cancel.is_set():
                    yield from dispatch.step()
            except RayError as error:
                raise BatchError(f"The cluster stopped answering: {_last_line(error)}") from None
            finally:
                with suppress(RayError, ConnectionError):
                    dispatch.close()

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


class _Dispatch:
    """Hands out jobs as actors have room, and takes back those of an actor that is lost."""

    def __init__(self, requests: Sequence[Request], on_gpu: bool, builders: int | None, say: Say) -> None:
        self._requests = requests
        self._on_gpu = on_gpu
        self._builders = builders
        self._say = say
        self._class: Any = ray.remote(_actor_class())
        self._waiting = deque(range(len(requests)))
        self._losses: Counter[int] = Counter()
        self._seats: dict[tuple[str, int], _Seat] = {}
        self._surveyed_at = -SURVEY_EVERY_S
        self._staffed_at = time.monotonic()

    @property
    def unfinished(self) -> bool:
        return bool(self._waiting) or any(seat.running for seat in self._seats.values())

    def step(self) -> Iterator[tuple[int, Outcome]]:
        if time.monotonic() - self._surveyed_at >= SURVEY_EVERY_S:
            yield from self._survey()
        for seat in self._seats.values():
            self._hand_out(seat)
        calls = {call: seat for seat in self._seats.values() for call in (seat.starting, *seat.running) if call}
        if not calls:
            time.sleep(POLL_S)
        elif ready := ray.wait(list(calls), timeout=POLL_S)[0]:
            seat = calls[ready[0]]
            yield from self._admit(seat) if ready[0] == seat.starting else self._collect(seat, ready[0])

    def close(self) -> None:
        for seat in self._seats.values():
            seat.vacate()

    def _survey(self) -> Iterator[tuple[int, Outcome]]:
        """Nodes come and go."""
        self._surveyed_at = time.monotonic()
        nodes = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        for key in [key for key in self._seats if key[0] not in nodes]:
            yield from self._lose(self._seats.pop(key))
        for identity, node in nodes.items():
            cores, gpus = node["Resources"].get("CPU", 0), int(node["Resources"].get("GPU", 0))
            count = gpus if self._on_gpu else int(cores > 0)
            total = builders_for(cores) if self._builders is None else self._builders
            name = f"{node['NodeManagerHostname']} ({identity[:8]})"
            for number in range(count):
                self._seats.setdefault((identity, number), _Seat(identity, name, total and max(1, total // count)))
        fit = [seat for seat in self._seats.values() if seat.refusal is None]
        for seat in fit:
            if seat.actor is None:
                self._start(seat)
        if self._seats and not fit:
            raise BatchError(f"No node can judge. {next(iter(self._seats.values())).refusal}")
        if fit:
            self._staffed_at = self._surveyed_at
        elif self._surveyed_at - self._staffed_at > NODE_WAIT_S:
            raise BatchError(f"The cluster has had no node with a {self._resource} for {NODE_WAIT_S:g} s.")
        if not any(seat.running for seat in fit):
            self._say(f"Waiting for a {self._resource} of the cluster")

    @property
    def _resource(self) -> str:
        return "GPU" if self._on_gpu else "CPU"

    def _start(self, seat: _Seat) -> None:
        seat.actor = self._class.options(
            num_cpus=0 if self._on_gpu else 1,
            num_gpus=int(self._on_gpu),
            max_concurrency=depth(seat.builders),
            scheduling_strategy=NodeAffinitySchedulingStrategy(seat.node, soft=False),
        ).remote()
        seat.starting = seat.actor.start.remote(seat.name, self._on_gpu, seat.builders)

    def _admit(self, seat: _Seat) -> Iterator[tuple[int, Outcome]]:
        try:
            theirs = ray.get(seat.starting)
        except RayTaskError as error:
            advice = "Install this version of Kernel Workbench in the Python that runs Ray there."
            yield from self._refuse(seat, f"{seat.name} cannot run the workbench: {_last_line(error)}. {advice}")
        except RayError as error:
            seat.vacate()
            seat.failed_starts += 1
            if seat.failed_starts >= MOST_FAILED_STARTS:
                yield from self._refuse(seat, f"An actor does not start on {seat.name}: {_last_line(error)}.")
        else:
            seat.starting, seat.failed_starts = None, 0
            self._say("")
            if theirs != (ours := edition()):
                yield from self._refuse(seat, f"{seat.name} has Kernel Workbench {theirs}, and this machine {ours}.")

    def _hand_out(self, seat: _Seat) -> None:
        while seat.actor is not None and seat.starting is None and self._waiting:
            # A last attempt runs alone: if a candidate is what ends its node, its neighbours must not pay for it.
            together = [self._waiting[0], *seat.running.values()]
            last_attempt = any(self._losses[index] == MOST_ATTEMPTS - 1 for index in together)
            if len(seat.running) >= (1 if last_attempt else depth(seat.builders)):
                return
            index = self._waiting.popleft()
            seat.running[seat.actor.judge.remote(self._requests[index])] = index

    def _collect(self, seat: _Seat, call: Any) -> Iterator[tuple[int, Outcome]]:
        try:
            outcome: Outcome = ray.get(call)
        except RayTaskError as error:
            yield from self._refuse(seat, f"{seat.name} failed: {_last_line(error)}.")
        except RayError:
            yield from self._lose(seat)
        else:
            index = seat.running.pop(call)
            yield index, replace(outcome, attempts=self._losses[index] + 1)

    def _refuse(self, seat: _Seat, why: str) -> Iterator[tuple[int, Outcome]]:
        seat.refusal = why
        self._say(why)
        yield from self._lose(seat)

    def _lose(self, seat: _Seat) -> Iterator[tuple[int, Outcome]]:
        lost = seat.vacate()
        if lost and seat.refusal is None:
            self._say(f"{seat.name} was lost. Its jobs are tried again.")
            self._losses.update(lost)
        for index in lost:
            if self._losses[index] < MOST_ATTEMPTS:
                self._waiting.append(index)
            else:
                result = Result("not_checked", f"Its node or actor was lost {MOST_ATTEMPTS} times while it was judged.")
                yield index, Outcome(result, place=seat.name, attempts=MOST_ATTEMPTS)


def _last_line(error: BaseException) -> str:
    cause = error.cause if isinstance(error, RayTaskError) else error
    return (str(cause).strip().splitlines() or [type(cause).__name__])[-1].rstrip(".")
