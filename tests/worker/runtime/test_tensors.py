"""A sample stands for its whole tensor."""

import math

import pytest
import torch

from workbench.worker.check.comparison import Truth
from workbench.worker.runtime.tensors import sample


@pytest.mark.parametrize("shape", [(1 << 20,), (64, 128, 256), (3, 5, 7, 1001), (65537,), (1000, 1000)], ids=str)
def test_a_sample_covers_every_stretch_and_every_column_evenly(shape):
    tensor = torch.arange(torch.Size(shape).numel()).view(shape)
    places = sample(tensor)
    assert len(places.unique()) == len(places) == 1 << 16
    stretches = torch.bincount(places * 64 // tensor.numel(), minlength=64)
    assert stretches.min() > 0.9 * stretches.max()
    assert len((places % shape[-1]).unique()) == min(shape[-1], len(places))


def test_the_places_do_not_depend_on_the_layout():
    tensor = torch.arange(1 << 18).view(512, 512)
    assert torch.equal(sample(tensor), sample(tensor.T.contiguous().T))


def test_the_end_of_a_long_ramp_is_not_taken_for_a_mask():
    truth = Truth(torch.linspace(0, 1e6, 1 << 20, dtype=torch.float64))
    assert truth.masked_from == math.inf and truth.rms == pytest.approx(1e6 / math.sqrt(3))
