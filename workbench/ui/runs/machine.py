"""The machine that the window's runs go to: this computer, or the host that the settings name."""

from collections.abc import Callable
from typing import TypeVar

from PySide6.QtCore import QObject, Signal

from workbench.core.environment import Environment
from workbench.core.events import Event, Stage
from workbench.core.host import host_fault
from workbench.core.result import Result
from workbench.core.tiles import Tile, TileQuery
from workbench.engine import Engine
from workbench.ui.model.state import State, Store
from workbench.ui.tasks import Task, Tasks

T = TypeVar("T")


class Machine(QObject):
    """Holds the engine of the chosen machine, and keeps its environment and connection up to date in the store."""

    logged = Signal(str)

    def __init__(self, parent: QObject, store: Store, local: Engine, tasks: Tasks) -> None:
        """`local` is borrowed. A host's engine is this object's own, and ends when another machine is chosen."""
        super().__init__(parent)
        self._store, self._local, self._tasks = store, local, tasks
        self._preparation: Task | None = None
        self._started = False
        self.engine = local
        if (settings := store.state.settings).host:
            store.set_options(device=settings.host_device)
        store.watch(lambda state: state.settings.host, self._switch_host)
        store.watch(lambda state: state.options.device, self._switch_device)

    def start(self) -> None:
        """Start the workers and ask what their machine has. After a failure, this tries again."""
        self._started, engine, device = True, self.engine, self._store.state.options.device
        if engine.host is None:
            self._tasks.call(lambda: engine.warm(device), lambda _: None)
            self._tasks.call(engine.environment, self._while_current(self._on_environment))
            return

        def connect() -> Environment:
            environment = engine.environment()
            engine.warm(device)  # only now, so that a login that fails is tried once
            return environment

        self._store.update(connecting=True, host_error=None)
        self._tasks.call(
            connect, self._while_current(self._on_environment), self._while_current(self._on_connection_failed)
        )

    def tile(self, query: TileQuery) -> Tile | None:
        return self.engine.tile(query)

    def update_connection(self, result: Result) -> None:
        """Note from a run's result that the host has become unreachable, or that it is back."""
        if message := host_fault(result):
            self._store.update(host_error=message)
        elif self._store.state.host_error and result.device:
            self.start()

    def close(self) -> None:
        if self.engine is not self._local:
            self.engine.close()

    def _switch_host(self, state: State) -> None:
        host, left = state.settings.host, self.engine
        if host is None and left is self._local:
            return
        self.engine = Engine(self._local.history, host) if host else self._local
        if left is not self._local:
            self._tasks.call(left.close, lambda _: None)
        if self._preparation:
            self._preparation.cancel.set()
        self._preparation = None
        # While the window is in use, its starter stays as it is until the new machine has answered.
        device = state.settings.host_device
        expects_gpu = state.on_gpu if self._started else device != "cpu"
        self._store.update(
            environment=None, expects_gpu=expects_gpu, preparing=None, connecting=bool(host), host_error=None
        )
        self._store.set_options(device=device)
        if self._started:
            self.start()

    def _switch_device(self, state: State) -> None:
        if state.settings.host:
            self._store.set_settings(host_device=state.options.device)
        if self._started and state.environment and not state.host_error:
            engine = self.engine
            self._tasks.call(lambda: engine.warm(state.options.device), lambda _: None)

    def _while_current(self, act: Callable[[T], None]) -> Callable[[T], None]:
        """Wrap a callback so that it does nothing if another machine has been chosen by the time it is called."""
        engine = self.engine
        return lambda answer: act(answer) if self.engine is engine else None

    def _on_environment(self, environment: Environment) -> None:
        if self._store.state.options.device not in ("auto", "cpu", *(gpu.device for gpu in environment.gpus)):
            self._store.set_options(device="auto")
        self._store.update(environment=environment, connecting=False, host_error=None)
        if self._store.state.settings.precompile_headers and self._preparation is None:
            current = self._while_current
            self._preparation = self._tasks.stream(
                self.engine.prepare,
                current(self._prepared),
                current(self._on_preparation_events),
                current(self._not_prepared),
            )

    def _on_connection_failed(self, error: Exception) -> None:
        self._store.update(connecting=False, host_error=str(error))

    def _on_preparation_events(self, events: list[Event]) -> None:
        if stages := [event for event in events if isinstance(event, Stage)]:
            self._store.update(preparing=stages[-1])

    def _prepared(self, _: object) -> None:
        self._preparation = None
        self._store.update(preparing=None)

    def _not_prepared(self, error: Exception) -> None:
        self.logged.emit(f"The headers could not be precompiled: {error}\n")
        self._prepared(None)
