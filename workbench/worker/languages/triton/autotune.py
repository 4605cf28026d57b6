"""Watches `@triton.autotune`, and remembers each configuration's time until its kernel or its arguments change."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from triton.runtime.autotuner import Autotuner
from triton.runtime.jit import JITFunction

from workbench.core.performance import Autotuning, TunedConfig
from workbench.source.triton_text import Definition
from workbench.worker.languages.triton import store
from workbench.worker.languages.triton.functions import Functions
from workbench.worker.languages.triton.keys import described, source_key

_BENCH = Autotuner._bench


@dataclass
class _Tuning:
    """One kernel at one value of its key."""

    definition: Definition | None
    key: str
    stored_ms: dict[str, float | None]  # by configuration; None for one that cannot run
    times_ms: dict[str, float] = field(default_factory=dict)
    measured: bool = False

    @property
    def best(self) -> str | None:
        runnable = {config: time_ms for config, time_ms in self.times_ms.items() if time_ms < math.inf}
        return min(runnable, key=runnable.__getitem__, default=None)


def _label(config: Any) -> str:
    settings = {name: value for name, value in config.all_kwargs().items() if (name, value) != ("num_ctas", 1)}
    return ", ".join(f"{name}={getattr(value, '__name__', value)}" for name, value in settings.items())


class Autotuners:
    """`device_name` is None where times would mean nothing. The first configuration that runs is then taken."""

    def __init__(self, functions: Functions, device_name: str | None, checks_the_rest: bool) -> None:
        self._functions = functions
        self._device_name = device_name
        self._checks_the_rest = checks_the_rest
        self._tunings: dict[tuple[str, ...], _Tuning] = {}
        self.trying: str | None = None  # the configuration that is being tried
        self.front_end_only = False  # it will not be chosen, and is only checked for errors

    @contextmanager
    def installed(self) -> Iterator[None]:
        def bench(tuner: Any, *args: Any, config: Any, **meta: Any) -> float:
            self.trying = _label(config)
            try:
                return self._time(tuner, {**tuner.nargs, **meta}, lambda: _BENCH(tuner, *args, config=config, **meta))
            finally:
                self.trying, self.front_end_only = None, False

        def without_tritons_cache(tuner: Any, key: object, configs: object, benchmark: Callable[[], None]) -> bool:
            benchmark()
            return False

        with mock.patch.multiple(Autotuner, _bench=bench, check_disk_cache=without_tritons_cache):
            yield

    def is_chosen(self, definition: Definition, config: str) -> bool:
        """If none could run, all count, since their errors are then the kernel's."""
        return any(each.definition == definition and each.best in (config, None) for each in self._tunings.values())

    def _time(self, tuner: Any, arguments: Mapping[str, Any], bench: Callable[[], Any]) -> float:
        kernel, config, heuristics = tuner.fn, self.trying, list[Any]()
        assert config is not None
        while not isinstance(kernel, JITFunction):
            heuristics += getattr(kernel, "values", {}).items()
            kernel = kernel.fn
        try:
            key = (
                "autotune",
                self._device_name or "",
                source_key(kernel),
                described([*arguments.values(), *heuristics]),
            )
        except Exception:
            self._functions.forget_hashes()
            return _once(tuner, bench)  # the build meets the same error, and reports it
        if key not in self._tunings:
            shown = ", ".join(f"{name}={described(arguments[name])}" for name in tuner.keys if name in arguments)
            stored = store.read(dict[str, float | None], *key) if self._device_name else None
            self._tunings[key] = _Tuning(self._functions.of(kernel), shown, stored or {})
        tuning = self._tunings[key]
        if self._device_name is None:
            time_ms = self._untimed(tuning, tuner, bench)
        elif config in tuning.stored_ms:
            time_ms = tuning.stored_ms[config] or math.inf
            # Tuning runs a kernel many times over. Running it once more keeps the fault of one that adds to its output
            # without `reset_to_zero`, so that the verdict does not depend on what is remembered.
            if time_ms == min(each or math.inf for each in tuning.stored_ms.values()):
                _once(tuner, bench)
        else:
            time_ms, tuning.measured = _median(bench()), True
            tuning.stored_ms[config] = time_ms if time_ms < math.inf else None
            store.write(tuning.stored_ms, *key)
        tuning.times_ms[config] = time_ms
        return time_ms

    def _untimed(self, tuning: _Tuning, tuner: Any, bench: Callable[[], Any]) -> float:
        if tuning.best in (None, self.trying):
            return _once(tuner, bench)
        if self._checks_the_rest:
            self.front_end_only = True
            _once(tuner, bench)
        return math.inf

    def report(self) -> tuple[Autotuning, ...]:
        found = []
        for tuning in self._tunings.values():
            if self._device_name and (definition := tuning.definition) and tuning.times_ms:
                ranked = sorted(tuning.times_ms.items(), key=lambda item: item[1])
                configs = tuple(TunedConfig(name, time_ms if time_ms < math.inf else None) for name, time_ms in ranked)
                place = definition.source.name, definition.line
                found.append(Autotuning(definition.name, *place, tuning.key, configs, not tuning.measured))
        return tuple(found)


def _median(timing: float | Sequence[float]) -> float:
    return float(timing[0] if isinstance(timing, Sequence) else timing)


def _once(tuner: Any, bench: Callable[[], Any]) -> float:
    """Try the configuration in one launch, with its hooks. 0 if it ran, and infinity if it cannot."""
    with mock.patch.dict(vars(tuner), do_bench=lambda launch, quantiles: launch() or 0.0):
        return _median(bench())
