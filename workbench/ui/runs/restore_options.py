"""When a stored run is restored, offers to take over its size, precision and device too."""

from dataclasses import replace

from msgspec import structs

from workbench.history import Run
from workbench.ui.model.state import Store
from workbench.ui.widgets import Notices


def offer_restore_options(store: Store, run: Run, notices: Notices) -> None:
    """Post a notice if the run's options differ from the window's, with a button that applies them."""
    state, request = store.state, run.request
    size, precision = run.result.size or state.size, request.check.precision
    overrides = request.overrides | run.result.reduced
    if run.result.workloads:  # each was sized by itself
        size, overrides = state.size if request.size == "auto" else request.size, request.overrides
    elif run.result.reduced:
        size = "full"
    here = state.gpu.device if state.gpu else "cpu"
    devices = ["cpu", *(gpu.device for gpu in state.environment.gpus)] if state.environment else []
    device = run.result.device if run.result.device in devices else here
    now = state.size, state.problem_overrides, state.options.check.precision, here, state.backward
    if state.problem is None or (size, overrides, precision, device, request.backward) == now:
        return
    key = state.problem.key

    def use() -> None:
        options = store.state.options
        check = structs.replace(options.check, precision=precision)
        store.update(
            options=replace(options, size=size, check=check, device=options.device if device == here else device),
            overrides={**store.state.overrides, key: overrides},
        )
        store.set_backward(request.backward)
        notices.dismiss("restored")

    parts = [
        f"{size} size",
        *(f"{name}={value}" for name, value in overrides.items()),
        f"{precision} precision",
    ]
    if request.backward != state.backward:
        parts.append("with backward" if request.backward else "forward only")
    if device != here:
        parts.append(device)
    note = f"Run {run.entry.id} was under other conditions than the window's: {', '.join(parts)}."
    notices.post("restored", note, ("Use These", use), tone="accent")
