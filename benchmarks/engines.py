"""Runs many jobs at once, each thread with an engine of its own."""

import queue
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import TypeVar

from workbench.engine import Engine

Item = TypeVar("Item")
Answer = TypeVar("Answer")


def map_with_engines(work: Callable[[Engine, Item], Answer], items: Iterable[Item], count: int) -> list[Answer]:
    idle: queue.SimpleQueue[Engine] = queue.SimpleQueue()

    def borrow(item: Item) -> Answer:
        engine = idle.get()
        try:
            return work(engine, item)
        finally:
            idle.put(engine)

    with ExitStack() as stack, ThreadPoolExecutor(count) as pool:
        for _ in range(count):
            idle.put(stack.enter_context(Engine()))
        return list(pool.map(borrow, items))
