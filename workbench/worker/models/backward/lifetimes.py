"""Whether the outputs and gradients that a model hands over keep their values while training goes on."""

import sys
from collections.abc import Callable, Mapping
from contextlib import closing, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import torch

from workbench.worker.models.backward.step import Differentiated, Step
from workbench.worker.runtime.tensors import checksum_of_all, copy_of, map_tensors, tensors_in


@dataclass(frozen=True)
class Overwritten:
    """What changed after the model had handed it over, by name."""

    outputs: dict[str, torch.Size]  # by their own backward pass
    by_other_instance: list[str]  # gradients
    by_same_instance: list[str]
    accumulated: list[str]  # those of the last that autograd keeps as a parameter's `grad`, without copying them


class _Watched:
    """Tensors, with what they held when they were handed over."""

    def __init__(self, tensors: dict[str, torch.Tensor]) -> None:
        spared = _compiled_graph_memory()
        self.tensors = {
            name: each.detach()
            for name, each in _dense(tensors).items()
            if not any(each.data_ptr() in addresses for addresses in spared)
        }
        self._stored_bytes = {name: each.untyped_storage().nbytes() for name, each in self.tensors.items()}
        self._checksums = {name: checksum_of_all(each) for name, each in self.tensors.items()}

    def changed(self) -> list[str]:
        """A model may free a tensor's memory with `resize_(0)`. Reading it then would crash."""
        return [
            name
            for name, each in self.tensors.items()
            if each.untyped_storage().nbytes() < self._stored_bytes[name]
            or checksum_of_all(each) != self._checksums[name]
        ]


def find_overwritten(model: Differentiated, other: Differentiated, draw: Callable[[int], list[Any]]) -> Overwritten:
    """Trains for a few steps, each on inputs and upstream gradients of its own. `other` is a second instance."""

    def train(instance: Differentiated, seed: int, keeps_originals: bool) -> tuple[dict[str, torch.Size], _Watched]:
        plan = replace(instance.plan, seed=seed)
        with closing(Step(replace(instance, plan=plan), map_tensors(copy_of, draw(seed)))) as step:
            step.forward()
            outputs = _Watched(_own_outputs(step, instance))
            with step.keeping_originals() if keeps_originals else nullcontext():
                step.backward(step.upstream())
            return {name: outputs.tensors[name].shape for name in outputs.changed()}, _Watched(step.held_gradients())

    seed = model.plan.seed
    outputs, gradients = train(model, seed, keeps_originals=True)
    train(other, seed + 1, keeps_originals=False)
    by_other_instance = gradients.changed()
    _, as_kept = train(model, seed + 2, keeps_originals=False)
    by_same_instance = [name for name in gradients.changed() if name not in by_other_instance]
    accumulated = []
    if of_parameters := [name for name in by_same_instance if name in model.parameters]:
        train(model, seed + 3, keeps_originals=False)
        accumulated = [name for name in as_kept.changed() if name in of_parameters]
    return Overwritten(outputs, by_other_instance, by_same_instance, accumulated)


def _own_outputs(step: Step, model: Differentiated) -> dict[str, torch.Tensor]:
    """Without those that lie in an input which is not updated in place, since such inputs have rules of their own."""
    inputs = _dense(tensors_in(step.inputs))
    taken = {each.untyped_storage()._cdata for name, each in inputs.items() if name not in model.plan.updated_inputs}
    return {name: each for name, each in _dense(step.outputs()).items() if each.untyped_storage()._cdata not in taken}


def _dense(values: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    return {name: each for name, each in values.items() if torch.is_tensor(each) and each.layout == torch.strided}


def _compiled_graph_memory() -> list[range]:
    """The addresses of torch.compile's CUDA graphs.

    They reuse them in the next training step, which PyTorch documents, and keep the calls within one step apart.
    """
    trees = sys.modules.get("torch._inductor.cudagraph_trees")
    if trees is None or not torch.cuda.is_initialized():
        return []
    if (manager := trees.get_manager(torch.cuda.current_device(), create_if_none_exists=False)) is None:
        return []
    segments = trees.get_cudagraph_segments(manager.cuda_graphs_thread_pool)
    return [range(each["address"], each["address"] + each["total_size"]) for each in segments]
