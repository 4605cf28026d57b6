"""Every run starts from the state that was kept, whatever the last one did to the model's tensors."""

import pytest
import torch
from torch import nn

from workbench.worker.models.weights import State, slots

CHANGES = {
    "written": lambda model: model.first.add_(1),
    "replaced": lambda model: setattr(model, "first", model.second),
    "pointed at another buffer": lambda model: setattr(model.first, "data", model.second),
    "set to another buffer": lambda model: model.first.set_(model.second),
    "grown": lambda model: setattr(model.first, "data", model.first.repeat(2, 1)),
    "resized": lambda model: model.first.resize_(64, 64).fill_(7),
    "transposed": lambda model: model.first.t_(),
    "widened": lambda model: setattr(model.first, "data", model.first.double()),
}


def model_with(**buffers):
    model = nn.Module()
    for name, tensor in buffers.items():
        model.register_buffer(name, tensor)
    return model, State(model, slots(model))


@pytest.mark.parametrize("change", CHANGES)
def test_a_buffer_is_put_back(change):
    model, state = model_with(first=torch.zeros(2, 3), second=torch.ones(2, 3))
    for _ in range(2):
        CHANGES[change](model)
        state.note_changes()
        state.restore(state.changed)
        assert state.changed == {"first"}
        torch.testing.assert_close([model.first, model.second], [torch.zeros(2, 3), torch.ones(2, 3)], rtol=0, atol=0)


def test_putting_back_a_buffer_spares_the_output_that_it_was_pointed_at():
    model, state = model_with(last=torch.zeros(3))
    model.last.data = output = torch.ones(3)
    state.note_changes()
    state.restore(state.changed)
    assert (model.last.tolist(), output.tolist()) == ([0, 0, 0], [1, 1, 1])


def test_a_candidate_keeps_the_type_in_which_it_packed_a_constant():
    model, state = model_with(table=torch.ones(3))
    model.table.data = model.table.half()
    state.restore(set())
    assert model.table.dtype == torch.float16 and model.table.tolist() == [1, 1, 1]


def test_buffers_are_compared_under_autocast():
    model, state = model_with(first=torch.zeros(3).half(), second=torch.ones(3).half())
    model.first.add_(1)
    with torch.autocast("cpu", torch.bfloat16):
        state.note_changes()
    assert state.changed == {"first"}


def test_a_view_that_autograd_would_refuse_is_put_back():
    both = torch.ones(2, 3, requires_grad=True) * 2
    model, state = model_with(both=both, row=both.unbind()[0])
    both.add_(1)
    state.restore(set())
    assert model.row.tolist() == [2, 2, 2]


def test_a_buffer_that_comes_to_share_memory_does_not_widen_the_bound(judge):
    forward = "y = x * self.scale + self.last\nself.last.data = self.scale\nreturn y"
    init = "self.register_buffer('last', torch.zeros(100))\nself.register_buffer('scale', torch.rand(100))"
    right, wrong = (judge(forward, forward + factor, init=init) for factor in ("", " * 1.01"))
    assert right.status == "ok" and {finding.code for finding in right.findings} == {"no_custom_kernel"}
    assert wrong.status == "incorrect" and "plain inputs" in wrong.summary


def test_buffers_of_any_kind_that_are_left_alone_have_not_changed():
    _, state = model_with(parameter=nn.Parameter(torch.ones(3)), sparse=torch.eye(3).to_sparse(), empty=torch.ones(0))
    state.note_changes()
    assert not state.changed
