"""A forward pass and the backward pass through it."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.autograd.graph import _engine_run_backward, saved_tensors_hooks

from workbench.worker.models.backward import graph
from workbench.worker.models.backward.parameters import ParameterPlace
from workbench.worker.models.backward.plan import GradientPlan, is_differentiable
from workbench.worker.models.outputs import Named
from workbench.worker.runtime.tensors import cloned, copy_of, leaves, map_tensors, row_major_strides, tensors_in

Upstream = dict[str, torch.Tensor]  # by output


@contextmanager
def _unseen() -> Iterator[None]:
    """No mode watches or changes the workbench's own operators in here."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


class _Writable(torch.autograd.Function):
    """The same memory as a leaf. Unlike a leaf or a view of one, autograd lets a model update it in place."""

    @staticmethod
    def forward(context: Any, leaf: torch.Tensor) -> torch.Tensor:
        return leaf.data

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> torch.Tensor:
        return upstream


@dataclass
class Differentiated:
    """Stands in for a model. A call returns its outputs and then its gradients, which the check treats alike."""

    model: Callable[..., Any]
    plan: GradientPlan
    parameters: Mapping[str, ParameterPlace]  # by the gradient's name
    saves_in: torch.dtype | None = None  # the activations that the backward pass reads are rounded to this type
    between_passes: Callable[[], None] | None = None
    other_layer: Callable[[], None] | None = None  # a second forward pass, which comes before the backward pass
    # Return the tensors that the backward pass made, not autograd's copies, so that their writers can be found.
    keeps_originals: bool = False
    # What the last call showed.
    outputs_with_graph: dict[str, torch.dtype] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)  # gradients that were None, and are returned as zeros

    def __call__(self, *inputs: Any) -> Named:
        with closing(Step(self, list(inputs))) as step:
            with _rounding_saved(self.saves_in):
                step.forward()
            if self.other_layer:
                self.other_layer()
            # A backward may overwrite what its forward saved, the output included.
            outputs = map_tensors(lambda tensor: cloned(tensor.detach()), step.outputs())
            self.outputs_with_graph = {name: tensor.dtype for name, tensor in step.outputs_with_graph().items()}
            if self.between_passes:
                with _unseen():
                    self.between_passes()
            with step.keeping_originals() if self.keeps_originals else nullcontext():
                step.backward(step.upstream())
            gradients, self.absent = step.gradients()
        return Named(outputs | gradients)

    def bare_call(self, inputs: list[Any]) -> Callable[[], None]:
        """Both passes and nothing else, for a profiler. No value is checked, so one upstream serves every call."""
        with closing(Step(self, map_tensors(copy_of, inputs))) as rehearsal:
            rehearsal.forward()
            upstream = rehearsal.upstream()

        def call() -> None:
            with closing(Step(self, inputs)) as step:
                step.forward()
                step.backward(upstream)

        return call


class Step:
    """One forward and one backward pass. `forward` and `backward` do nothing else, so each can be timed."""

    def __init__(self, model: Differentiated, inputs: list[Any]) -> None:
        self._model = model
        self._plan = plan = model.plan
        self._leaves: dict[str, torch.Tensor] = {}
        self._returned: Any = None
        given = {}
        with _unseen(), torch.enable_grad():
            for place, tensor in tensors_in(inputs).items():
                if place in plan.inputs:
                    self._leaves[plan.inputs[place]] = leaf = tensor.detach().requires_grad_()
                    given[id(tensor)] = _Writable.apply(leaf) if place in plan.writable_inputs else leaf
                elif place in plan.writable_inputs or tensor.requires_grad:
                    given[id(tensor)] = tensor.detach()  # no graph may lead to it, or outlast this step on it
        self.inputs = map_tensors(lambda tensor: given.get(id(tensor), tensor), inputs)
        self._earlier_graphs = {held.grad_fn for _, _, held in self._held_graphs()}

    def forward(self) -> None:
        with torch.enable_grad():
            self._returned = self._model.model(*self.inputs)

    def outputs(self) -> dict[str, Any]:
        updated = {name: each for name, each in tensors_in(self.inputs).items() if name in self._plan.updated_inputs}
        return leaves(self._returned, "output") | updated

    def outputs_with_graph(self) -> dict[str, torch.Tensor]:
        tensors = {name: each for name, each in self.outputs().items() if isinstance(each, torch.Tensor)}
        return {name: tensor for name, tensor in tensors.items() if tensor.requires_grad and is_differentiable(tensor)}

    def upstream(self) -> Upstream:
        """New tensors each time, since a backward may overwrite them."""
        wanted = self._plan.outputs
        return {
            name: _upstream(self._plan, name, output, wanted[name] if wanted else output.dtype)
            for name, output in self.outputs_with_graph().items()
            if wanted is None or name in wanted
        }

    def backward(self, upstream: Upstream) -> None:
        """As `Tensor.backward`, which would put aside the mode that lets a CPU pass for a GPU.

        autograd would run a GPU's backward on a thread of its own. CUDA keeps a refused launch's error for each
        thread, and the rounding mode, Python's tracing and a crash's stack are each thread's own too.
        """
        if not upstream:
            return
        outputs = self.outputs()
        roots = tuple(outputs[name] for name in upstream)
        try:
            with torch.autograd.set_multithreading_enabled(False):
                _engine_run_backward(
                    roots, tuple(upstream.values()), False, False, (), allow_unreachable=True, accumulate_grad=True
                )
        except RuntimeError as error:
            graph.raise_on_its_line(error, roots)

    @contextmanager
    def keeping_originals(self) -> Iterator[None]:
        """Around `backward`: a gradient that arrives in one piece takes the place of autograd's copy of it."""
        holders = {id(place.holder): place.holder for place in self._places().values() if place.holder.requires_grad}
        arrived: dict[int, list[torch.Tensor | None]] = {key: [] for key in holders}
        with ExitStack() as hooks:
            for key, holder in holders.items():
                hooks.enter_context(holder.register_hook(arrived[key].append))
            yield
        for key, pieces in arrived.items():
            if len(pieces) == 1 and pieces[0] is not None:
                holders[key].grad = pieces[0].detach()  # it may be the holder itself, written over

    def gradients(self) -> tuple[dict[str, torch.Tensor], set[str]]:
        """Each one, and the names of those that were None. autograd means zeros by that, so they are zeros here."""
        places, held = self._places(), self.held_gradients()
        found = {
            name: place.within(held[name].to_dense()) if name in held else place.like.new_zeros(place.like.shape)
            for name, place in places.items()
        }
        return found, places.keys() - held.keys()

    def held_gradients(self) -> dict[str, torch.Tensor]:
        """Each `grad` that is not None, as it is. Parameters that the model has joined share one."""
        holders = {name: place.holder for name, place in self._places().items() if place.holder.is_leaf}
        return {name: _in_memory(holder.grad) for name, holder in holders.items() if holder.grad is not None}

    def judges(self, leaf: torch.Tensor) -> bool:
        return any(place.holder is leaf for place in self._places().values())

    def close(self) -> None:
        """State that this step has written, such as an RNN's, must not lead the next step into this one's graph."""
        for place in self._model.parameters.values():
            place.holder.grad = None
        for holder, name, tensor in self._held_graphs():
            if tensor.grad_fn in self._earlier_graphs:
                continue
            if tensor._is_view():
                holder[name] = tensor.detach()
            else:
                tensor.detach_()

    def _places(self) -> dict[str, ParameterPlace]:
        return {**{name: ParameterPlace(leaf, leaf) for name, leaf in self._leaves.items()}, **self._model.parameters}

    def _held_graphs(self) -> Iterator[tuple[dict[str, Any], str, torch.Tensor]]:
        """The model's buffers and attributes that have a graph, each with where it is kept."""
        model = self._model.model
        for module in model.modules() if isinstance(model, torch.nn.Module) else ():
            for holder in (module._buffers, vars(module)):
                for name, value in holder.items():
                    if isinstance(value, torch.Tensor) and value.grad_fn is not None:
                        yield holder, name, value


def _in_memory(gradient: torch.Tensor) -> torch.Tensor:
    """autograd has a kind of zeros without any memory, which is the gradient of `sgn`, for one."""
    if gradient._is_zerotensor():
        return torch.zeros(gradient.shape, dtype=gradient.dtype, device=gradient.device)
    return gradient


def _upstream(plan: GradientPlan, name: str, output: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """The same values whatever the arithmetic, since they are drawn in the type of the reference's own output."""
    shape = list(output.shape)
    with _unseen():
        device = output.device
        seed = zlib.crc32(f"upstream {name} {plan.seed}".encode())
        generator = None if output.is_meta else torch.Generator(device).manual_seed(seed)
        values = torch.randn(shape, generator=generator, device=device, dtype=dtype)
        values = values.to(output.dtype)
        if plan.awkward_upstream and output.numel() == 1:
            values.fill_(1)
    # Copied in sight of the modes, so that the candidate's has a guard band.
    if not plan.awkward_upstream:
        return values.clone()
    strides = [2 * stride for stride in row_major_strides(shape)]
    if sum(size > 1 for size in shape) > 1:
        strides = row_major_strides(shape[::-1])[::-1]
    return torch.empty_strided(shape, strides, dtype=output.dtype, device=device).copy_(values)


def _rounding_saved(dtype: torch.dtype | None) -> AbstractContextManager[Any]:
    """A 16-bit kernel saves activations in 16 bits, and statistics, such as a mean or a logsumexp, in 32."""
    if dtype is None:
        return nullcontext()

    def pack(tensor: torch.Tensor) -> tuple[torch.Tensor, bool]:
        is_activation = tensor.grad_fn is not None and "Logsumexp" not in tensor.grad_fn.name()
        return tensor.detach(), is_activation and tensor.dtype == torch.float32 and tensor.layout == torch.strided

    def unpack(packed: tuple[torch.Tensor, bool]) -> torch.Tensor:
        tensor, rounds = packed
        with _unseen():
            return tensor.to(dtype).float() if rounds else tensor

    return saved_tensors_hooks(pack, unpack)
