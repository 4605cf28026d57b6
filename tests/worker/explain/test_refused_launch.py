from dataclasses import replace

import pytest

from workbench.worker.explain.refused_launch import KernelLimits, what_is_wrong

PLAIN = KernelLimits(1024, 32, 0, 49152, 232448)


@pytest.mark.parametrize(
    ("grid", "block", "shared_bytes", "limits", "words"),
    [
        ([0, 1, 1], [32, 1, 1], 0, {}, "grid has 0 blocks along x"),
        ([1, 70000, 1], [32, 1, 1], 0, {}, "70,000 blocks along y, and must have from 1 to 65,535"),
        ([1, 1, 1], [1, 1, 128], 0, {}, "128 threads along z, and must have from 1 to 64"),
        ([1, 1, 1], [64, 32, 1], 0, {}, "2,048 threads, and the limit is 1,024"),
        ([1, 1, 1], [1024, 1, 1], 0, {"threads": 512, "registers": 128}, "128 registers a thread"),
        ([1, 1, 1], [32, 1, 1], 60000, {}, "60,000 bytes of shared memory, and the limit is 49,152 without opting"),
        ([1, 1, 1], [32, 1, 1], 48000, {"static_shared_bytes": 4096, "dynamic_shared_bytes": 45056}, "4,096 static"),
        ([1, 1, 1], [32, 1, 1], 90000, {"dynamic_shared_bytes": 65536}, "has opted in to 65,536"),
        ([1, 1, 1], [32, 1, 1], 300000, {}, "this GPU has 232,448"),
    ],
)
def test_the_number_that_is_over_its_limit_is_named(grid, block, shared_bytes, limits, words):
    assert words in what_is_wrong(grid, block, shared_bytes, replace(PLAIN, **limits))


def test_a_launch_at_every_limit_has_nothing_wrong():
    assert what_is_wrong([2**31 - 1, 65535, 65535], [16, 1, 64], 49152, PLAIN) is None
