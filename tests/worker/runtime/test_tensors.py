"""A sample stands for its whole tensor, and a comparison of many for that of each."""

import math
import random

import pytest
import torch

from workbench.worker.check.comparison import Truth
from workbench.worker.runtime.tensors import are_identical, bits, cloned, sample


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


@pytest.mark.parametrize("seed", range(20))
def test_of_many_tensors_exactly_those_with_a_changed_bit_differ(seed):
    chance = random.Random(seed)
    pairs, expected = [], []
    for _ in range(40):
        dtype = chance.choice([torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64])
        saved = torch.full(chance.choice([(), (0,), (1,), (3, 5), (5000,)]), math.nan).to(dtype)
        tensor, is_changed = cloned(saved), bool(saved.numel()) and chance.random() < 0.3
        if is_changed:
            bits(tensor).view(-1)[chance.choice([0, -1])] ^= 2
        pairs.append((tensor.t(), saved.t()) if chance.random() < 0.2 else (tensor, saved))
        expected.append(not is_changed)
    assert list(are_identical(pairs)) == expected


def test_equal_bits_in_another_shape_or_type_are_not_identical():
    zeros = torch.zeros(2, 3)
    others = zeros.view(3, 2), zeros.int(), -zeros, zeros.to_sparse()
    assert list(are_identical([(zeros, other) for other in others])) == [False, False, False, True]
