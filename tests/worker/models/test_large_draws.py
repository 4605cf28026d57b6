"""Large weights, with the CPU in the GPU's place."""

import pytest
import torch

from workbench.worker.models import large_draws
from workbench.worker.models.large_draws import LargeDraws

SIDE = 100


@pytest.fixture(autouse=True)
def small_threshold(monkeypatch):
    monkeypatch.setattr(large_draws, "LARGE", SIDE * SIDE // 2)


def drawn(make, seed=0):
    torch.manual_seed(seed)
    with LargeDraws(torch.device("cpu")) as draws:
        return make().detach(), draws.used


def legacy_layer():
    return torch.nn.init.kaiming_uniform_(torch.nn.Parameter(torch.Tensor(SIDE, SIDE)), a=5**0.5)


@pytest.mark.parametrize(
    ("one", "other", "mean", "deviation"),
    [
        (lambda: torch.nn.Linear(SIDE, SIDE).weight, legacy_layer, 0, (3 * SIDE) ** -0.5),
        (lambda: torch.randn(SIDE, SIDE) * 2 + 1, lambda: torch.empty(SIDE, SIDE).normal_(1, 2), 1, 2),
        (lambda: torch.rand(SIDE, SIDE), lambda: torch.rand_like(torch.empty(SIDE, SIDE)), 0.5, 12**-0.5),
    ],
)
def test_ways_to_draw_that_agree_in_torch_still_agree(one, other, mean, deviation):
    (values, used), (others, _) = drawn(one), drawn(other)
    assert used
    torch.testing.assert_close(values, others)
    assert (values.mean(), values.std()) == pytest.approx((mean, deviation), abs=0.05 * deviation)
    assert not torch.equal(*values.chunk(2))
    assert not torch.equal(values, drawn(one, seed=1)[0])


def test_small_draws_are_torchs_own():
    values, used = drawn(lambda: torch.randn(SIDE))
    torch.manual_seed(0)
    assert not used and torch.equal(values, torch.randn(SIDE))
