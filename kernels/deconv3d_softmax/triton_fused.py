"""Triton: the convolution runs twice on TF32 tensor cores, first for the softmax's sum and then for the output.

The clamp bounds the exponent, so the softmax needs no maximum. Along an axis, output 2i reads input i with tap 1, and
output 2i + 1 reads input i with tap 2 and input i + 1 with tap 0. A program owns BLOCK pooled voxels, every channel and
one parity of depth and of height. It keeps even and odd columns apart, and interleaves them to store whole runs.

It supports a 3 x 3 x 3 filter with stride 2, padding 1 and output padding 1 after pooling by 2, and channel counts
that are powers of two from 16 to 64. A program makes at most four steps, too few to hide their loads.
"""

import torch
import triton
import triton.language as tl
from torch import nn

RUNG = 5
REQUIRES = "sm_80"

POOL_BLOCK = 16
BLOCK = 128
WARPS = 8
STAGES = 2


@triton.jit
def pool(x, pooled, x_depth, x_height, x_width, C_IN: tl.constexpr, BLOCK: tl.constexpr):
    """Averages each 2 x 2 x 2, and puts the channels last, as TF32 tensor cores want the axis that they sum."""
    height, width = x_height // 2, x_width // 2
    count = x_depth // 2 * height * width
    tiles = tl.cdiv(count, BLOCK)
    sample = (tl.program_id(0) // tiles).to(tl.int64)
    voxels = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)[None, :]
    channels = tl.arange(0, C_IN)[:, None]
    d, h, w = voxels // (height * width), voxels // width % height, voxels % width
    corners = x + (sample * C_IN + channels) * x_depth * x_height * x_width + 2 * ((d * x_height + h) * x_width + w)
    total = tl.zeros((C_IN, BLOCK), tl.float32)
    for part in tl.static_range(8):
        offset = (part // 4 * x_height + part // 2 % 2) * x_width + part % 2
        total += tl.load(corners + offset, mask=voxels < count, other=0.0)
    tl.store(pooled + (sample * count + voxels) * C_IN + channels, total / 8, mask=voxels < count)


@triton.jit
def deconvolve(
    pooled,  # (batch, depth, height, width, C_IN)
    weight,  # (3, 3, 3, C_OUT, C_IN)
    bias,
    factors,  # what to multiply each sample's channels by; None in the pass that sums
    out,  # the output, or else each program's sums
    low,
    high,
    depth,
    height,
    width,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    BLOCK: tl.constexpr,
):
    count = depth * height * width
    tiles = tl.cdiv(count, BLOCK)
    odd_d, odd_h = tl.program_id(0) // 2 % 2, tl.program_id(0) % 2
    first_voxel = tl.program_id(0) // 4 % tiles * BLOCK
    sample = (tl.program_id(0) // 4 // tiles).to(tl.int64)
    voxels = first_voxel + tl.arange(0, BLOCK)[:, None]
    d, h, w = voxels // (height * width), voxels // width % height, voxels % width
    inputs, channels = tl.arange(0, C_IN), tl.arange(0, C_OUT)
    pooled += sample * count * C_IN

    even = tl.zeros((BLOCK, C_OUT), tl.float32) + tl.load(bias + channels)[None, :]
    odd = even
    for step in range((1 + odd_d) * (1 + odd_h)):
        next_d, next_h = step >> odd_h, step & odd_h
        inside = (d + next_d < depth) & (h + next_h < height)
        row = pooled + (voxels + (next_d * height + next_h) * width) * C_IN + inputs[None, :]
        here = tl.load(row, mask=inside, other=0.0)
        beside = tl.load(row + C_IN, mask=inside & (w + 1 < width), other=0.0)
        tap = (1 + odd_d - 2 * next_d) * 9 + (1 + odd_h - 2 * next_h) * 3
        weights = weight + (tap * C_OUT + channels[None, :]) * C_IN + inputs[:, None]
        even = tl.dot(here, tl.load(weights + C_OUT * C_IN), even)
        odd = tl.dot(here, tl.load(weights + 2 * C_OUT * C_IN), odd)
        odd = tl.dot(beside, tl.load(weights), odd)
    even, odd = tl.exp(tl.clamp(even, low, high) - high), tl.exp(tl.clamp(odd, low, high) - high)

    if factors is None:
        sums = tl.sum(tl.where(voxels < count, even + odd, 0.0), axis=0)
        tl.store(out + tl.program_id(0).to(tl.int64) * C_OUT + channels, sums)
    else:
        factor = tl.load(factors + sample * C_OUT + channels)[None, :]
        values = tl.interleave((even * factor).T, (odd * factor).T)
        halves = 2 * first_voxel + tl.arange(0, 2 * BLOCK)[None, :]
        line, column = halves // (2 * width), halves % (2 * width)
        at = ((line // height * 2 + odd_d) * 2 * height + line % height * 2 + odd_h) * 2 * width + column
        tl.store(out + (sample * C_OUT + channels[:, None]) * 8 * count + at, values, mask=halves < 2 * count)


class ModelNew(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        padding: int,
        output_padding: int,
        pool_kernel_size: int,
        clamp_min: float,
        clamp_max: float,
    ) -> None:
        super().__init__()
        if (kernel_size, stride, padding, output_padding, pool_kernel_size) != (3, 2, 1, 1, 2):
            raise ValueError("this kernel supports only pooling by 2 and a filter of 3 with stride 2 and paddings 1")
        if not {in_channels, out_channels} <= {16, 32, 64}:
            raise ValueError("this kernel supports only 16, 32 or 64 channels")
        if not 0 <= clamp_max - clamp_min <= 60:
            raise ValueError("this kernel supports only a clamp whose ends are at most 60 apart")
        # The layer only holds the parameters; it is never called.
        self.conv_transpose = nn.ConvTranspose3d(
            in_channels, out_channels, kernel_size, stride=stride, padding=padding, output_padding=output_padding
        )
        self.scale = nn.Parameter(torch.ones((1, out_channels, 1, 1, 1)))
        self.clamp = float(clamp_min), float(clamp_max)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, in_channels = x.shape[:2]
        out_channels = self.conv_transpose.out_channels
        depth, height, width = (size // 2 for size in x.shape[2:])
        count = depth * height * width
        pooled = x.new_empty(batch, count, in_channels)
        pool[(batch * triton.cdiv(count, POOL_BLOCK),)](x.contiguous(), pooled, *x.shape[2:], in_channels, POOL_BLOCK)

        programs = 4 * triton.cdiv(count, BLOCK)
        layer = pooled, self.conv_transpose.weight.permute(2, 3, 4, 1, 0).contiguous(), self.conv_transpose.bias
        sizes = *self.clamp, depth, height, width, in_channels, out_channels, BLOCK
        sums = x.new_empty(batch, programs, out_channels)
        deconvolve[(batch * programs,)](*layer, None, sums, *sizes, num_warps=WARPS, num_stages=STAGES)
        factors = self.scale.view(1, out_channels) / sums.sum(dim=1)
        out = x.new_empty(batch, out_channels, 2 * depth, 2 * height, 2 * width)
        deconvolve[(batch * programs,)](*layer, factors, out, *sizes, num_warps=WARPS, num_stages=STAGES)
        return out
