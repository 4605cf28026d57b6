"""The strided load of `kernels.py` and its mended twin, in Triton."""

import triton
import triton.language as tl
from torch import nn


@triton.jit
def strided_load(x, y, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    total = tl.zeros([ROWS], tl.float32)
    for column in range(64):
        total += tl.load(x + rows * 64 + column)  # slow: strided_load
    tl.store(y + rows, total)


@triton.autotune([triton.Config({}, num_warps=warps) for warps in (1, 4)], key=[])
@triton.jit
def strided_load_mended(x, y, ROWS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    tile = tl.load(x + rows[:, None] * 64 + tl.arange(0, 64)[None, :])
    tl.store(y + rows, tl.sum(tile, 1))


class ModelNew(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel, self.rows = (strided_load, 128) if kernel == "strided_load" else (strided_load_mended, 32)

    def forward(self, x):
        y = x.new_empty(x.numel() // 64)
        self.kernel[(len(y) // self.rows,)](x.contiguous(), y, ROWS=self.rows)
        return y
