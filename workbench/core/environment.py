"""What the worker's machine has, as `doctor` shows it."""

from typing import Literal

from workbench.core.record import Record


class Gpu(Record):
    device: str  # "cuda:0"
    name: str
    arch: str  # "sm_90"
    memory_bytes: int


class Component(Record):
    name: str
    state: Literal["ok", "missing", "optional"]  # "optional": absent, and only some features need it
    detail: str
    remedy: str | None = None


class Environment(Record):
    gpus: tuple[Gpu, ...]
    components: tuple[Component, ...]


class CacheUsage(Record):
    path: str
    entries: int
    size_bytes: int
    limit_bytes: int
