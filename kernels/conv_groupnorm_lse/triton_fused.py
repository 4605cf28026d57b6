"""Triton: the convolution runs twice on TF32 tensor cores, so that its channels never reach memory.

A program owns BLOCK output pixels of one image, with every channel, and gathers their patches 16 values at a time.
The first pass leaves each tile's mean and squared deviations, a small kernel merges them into each channel's scale and
shift, and the second pass applies those and reduces the channels.

It supports any input channels and filter, and output channels and groups that are powers of two, with 16 to 128
channels. Each value of a patch is a load of its own.
"""

import torch
import triton
import triton.language as tl
from torch import nn

RUNG = 5
REQUIRES = "sm_80"

BLOCK = 128
WARPS = 4
STAGES = 1


@triton.jit
def convolve(
    x, weight, bias, height, width, C_IN: tl.constexpr, C_OUT: tl.constexpr, SIZE: tl.constexpr, BLOCK: tl.constexpr
):
    """This program's features, as (BLOCK, C_OUT), with its image, its pixels and the number of pixels in an image."""
    out_width = width - SIZE + 1
    count = (height - SIZE + 1) * out_width
    tiles = tl.cdiv(count, BLOCK)
    image = (tl.program_id(0) // tiles).to(tl.int64)
    pixels = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    # Pixels past the end repeat the last one, which spares their loads a mask.
    clamped = tl.minimum(pixels, count - 1)
    corners = x + image * C_IN * height * width + (clamped // out_width * width + clamped % out_width)[:, None]
    channels = tl.arange(0, C_OUT)[None, :]

    PATCH: tl.constexpr = C_IN * SIZE * SIZE
    features = tl.zeros((BLOCK, C_OUT), tl.float32)
    for first in tl.static_range(0, PATCH, 16):
        taps = first + tl.arange(0, 16)
        offsets = (taps // (SIZE * SIZE) * height + taps // SIZE % SIZE) * width + taps % SIZE
        patches = tl.load(corners + offsets[None, :], mask=taps[None, :] < PATCH, other=0.0)
        weights = tl.load(weight + channels * PATCH + taps[:, None], mask=taps[:, None] < PATCH, other=0.0)
        features = tl.dot(patches, weights, features)
    return features + tl.load(bias + channels), image, pixels, count


@triton.jit
def tile_statistics(
    x,
    weight,
    bias,
    means,
    deviations,
    height,
    width,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    features, _, pixels, count = convolve(x, weight, bias, height, width, C_IN, C_OUT, SIZE, BLOCK)
    inside = (pixels < count)[:, None]
    mean = tl.sum(tl.where(inside, features, 0.0), axis=0) / tl.minimum(count - tl.min(pixels), BLOCK)
    centred = tl.where(inside, features - mean[None, :], 0.0)
    at = tl.program_id(0).to(tl.int64) * C_OUT + tl.arange(0, C_OUT)
    tl.store(means + at, mean)
    tl.store(deviations + at, tl.sum(centred * centred, axis=0))


@triton.jit
def merge_statistics(
    means,
    deviations,
    gamma,
    beta,
    scales,
    shifts,
    count,
    eps,
    C_OUT: tl.constexpr,
    GROUP: tl.constexpr,
    TILES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """A program merges the tiles of one group of one image."""
    image = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * GROUP + tl.arange(0, GROUP)
    tiles = tl.arange(0, TILES)[:, None]
    pixels = tl.minimum(tl.maximum(count - tiles * BLOCK, 0), BLOCK)
    at = (image * tl.cdiv(count, BLOCK) + tiles) * C_OUT + channels[None, :]
    tile_means = tl.load(means + at, mask=pixels > 0, other=0.0)
    mean = tl.sum(tile_means * pixels) / (count * GROUP)
    apart = tile_means - mean
    variance = tl.sum(tl.load(deviations + at, mask=pixels > 0, other=0.0) + apart * apart * pixels) / (count * GROUP)
    scale = tl.load(gamma + channels) * tl.rsqrt(variance + eps)
    tl.store(scales + image * C_OUT + channels, scale)
    tl.store(shifts + image * C_OUT + channels, tl.load(beta + channels) - mean * scale)


@triton.jit
def gate_and_reduce(
    x,
    weight,
    bias,
    scales,
    shifts,
    out,
    height,
    width,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
):
    features, image, pixels, count = convolve(x, weight, bias, height, width, C_IN, C_OUT, SIZE, BLOCK)
    at = image * C_OUT + tl.arange(0, C_OUT)[None, :]
    tanh = 2 * tl.sigmoid(2 * (features * tl.load(scales + at) + tl.load(shifts + at))) - 1
    # Between -1 and 1, hardswish never reaches its clamps.
    gated = features + tanh * (tanh + 3) * (1 / 6)
    peak = tl.max(gated, axis=1)
    total = tl.sum(tl.exp(gated - peak[:, None]), axis=1)
    tl.store(out + image * count + pixels, peak + tl.log(total), mask=pixels < count)


class ModelNew(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, groups: int, eps: float = 1e-5) -> None:
        super().__init__()
        if out_channels not in (16, 32, 64, 128):
            raise ValueError("this kernel supports only 16, 32, 64 or 128 output channels")
        # The layers only hold the parameters; they are never called.
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=kernel_size)
        self.group_norm = nn.GroupNorm(num_groups=groups, num_channels=out_channels, eps=eps)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, in_channels, height, width = x.shape
        channels, size, norm = self.conv.out_channels, self.conv.kernel_size[0], self.group_norm
        out = x.new_empty(batch, 1, height - size + 1, width - size + 1)
        count = out.shape[2] * out.shape[3]
        tiles = triton.cdiv(count, BLOCK)
        means, deviations = x.new_empty(2, batch, tiles, channels)
        scales, shifts = x.new_empty(2, batch, channels)

        layer = x.contiguous(), self.conv.weight, self.conv.bias
        sizes = height, width, in_channels, channels, size, BLOCK
        tile_statistics[(batch * tiles,)](*layer, means, deviations, *sizes, num_warps=WARPS, num_stages=STAGES)
        merge_statistics[batch, norm.num_groups](
            means,
            deviations,
            norm.weight,
            norm.bias,
            scales,
            shifts,
            count,
            norm.eps,
            channels,
            channels // norm.num_groups,
            triton.next_power_of_2(tiles),
            BLOCK,
        )
        gate_and_reduce[(batch * tiles,)](*layer, scales, shifts, out, *sizes, num_warps=WARPS, num_stages=STAGES)
        return out
