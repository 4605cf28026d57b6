"""Chooses, each time that a trial runs out of memory, the next way to need less."""

from workbench.core.request import CheckSettings, InputLayout
from workbench.worker.check.low_memory.slicing import Slicing, find_slicing
from workbench.worker.models import inputs as input_sets
from workbench.worker.models.reference import Held, Reference
from workbench.worker.runtime import device as devices

# What goes to host memory, in turn. Those that are read least go first.
_OFFLOADED_WHOLE: tuple[Held, ...] = ("reference's outputs", "truth", "candidate's outputs", "inputs")
_OFFLOADED_IN_SLICES: tuple[Held, ...] = ("candidate's outputs", "inputs")


class Economy:
    """What one check has given up so far. Each step holds for all later trials."""

    def __init__(self, reference: Reference, seed: int, settings: CheckSettings, layout: InputLayout) -> None:
        self._reference = reference
        self._seed = seed
        self._settings = settings
        self._is_as_given = layout == "as given"
        self.slicing: Slicing | None = None

    def start_gradients(self) -> None:
        self.slicing = None  # a parameter's gradient is a sum over all the slices
        self._reference.shares_inputs = False  # a backward pass may overwrite them

    def stop_slicing(self) -> None:
        self.slicing = None
        self._reference.may_narrow_to_fit = True

    def tighten(self) -> bool:
        """False if nothing is left to give up. It raises if the reference's own pass does not fit."""
        reference = self._reference
        devices.release_cache(reference.device)
        if self.slicing:
            self.slicing.rows_at_once = None
            return self._offload_next(_OFFLOADED_IN_SLICES)
        if not reference.may_narrow_to_fit:
            self._run_bare_reference()
            if self._is_as_given and not reference.gradients:
                self.slicing = find_slicing(reference, self._seed, self._settings)
            reference.may_narrow_to_fit = self.slicing is None
            return True
        if not self._is_as_given or self._settings.random != "same":
            return False
        if not reference.shares_inputs and reference.may_share_inputs:
            reference.shares_inputs = True
            return True
        if self._offload_next(_OFFLOADED_WHOLE):
            return True
        is_widest = reference.truth_arithmetic == "float64"
        return is_widest and reference.fall_back("the problem does not fit in memory in float64")

    def _run_bare_reference(self) -> None:
        reference = self._reference
        reference.reset()
        reference.forward().run(input_sets.draw(reference.problem, reference.device, self._seed))
        reference.state.note_changes()

    def _offload_next(self, order: tuple[Held, ...]) -> bool:
        waiting = [held for held in order if held not in self._reference.offloads]
        self._reference.offloads.update(waiting[:1])
        return bool(waiting)
