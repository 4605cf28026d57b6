"""Triton: the filter feeds a TF32 matrix product, so the filtered signal never reaches memory.

A program owns BLOCK_L samples of one signal and BLOCK_OUT output channels. It filters BLOCK_IN input channels at a
time, and multiplies the result by their pointwise weights. The taps read almost the same samples, which come from L1.

It supports any channels, filter, stride and padding, without bias terms. Each tap is one more unaligned load.
"""

import torch
import triton
import triton.language as tl
from torch import nn

RUNG = 5
REQUIRES = "sm_80"

BLOCK_L = 64
BLOCK_IN = 16
BLOCK_OUT = 256
WARPS = 4
STAGES = 1


@triton.jit
def separable_conv1d(
    x,
    depthwise,
    pointwise,
    out,
    length,
    out_length,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    TAPS: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    BLOCK_L: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
):
    tiles = tl.cdiv(out_length, BLOCK_L)
    signal = (tl.program_id(0) // tiles).to(tl.int64)
    samples = tl.program_id(0) % tiles * BLOCK_L + tl.arange(0, BLOCK_L)[None, :]
    outputs = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)[:, None]
    x += signal * C_IN * length
    out += signal * C_OUT * out_length

    mixed = tl.zeros((BLOCK_OUT, BLOCK_L), tl.float32)
    for first in range(0, C_IN, BLOCK_IN):
        channels = first + tl.arange(0, BLOCK_IN)
        exists = channels < C_IN
        filtered = tl.zeros((BLOCK_IN, BLOCK_L), tl.float32)
        for tap in tl.static_range(TAPS):
            at = samples * STRIDE + tap - PADDING
            inside = (at >= 0) & (at < length) & exists[:, None]
            values = tl.load(x + channels[:, None] * length + at, mask=inside, other=0.0)
            filtered += values * tl.load(depthwise + channels * TAPS + tap, mask=exists, other=0.0)[:, None]
        used = exists[None, :] & (outputs < C_OUT)
        weights = tl.load(pointwise + outputs * C_IN + channels[None, :], mask=used, other=0.0)
        mixed = tl.dot(weights, filtered, mixed)
    tl.store(out + outputs * out_length + samples, mixed, mask=(samples < out_length) & (outputs < C_OUT))


class ModelNew(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if bias:
            raise ValueError("This kernel has no bias terms: construct it with bias=False.")
        # The layers only hold the parameters; they are never called.
        self.depthwise = nn.Conv1d(
            in_channels, in_channels, kernel_size, stride=stride, padding=padding, groups=in_channels, bias=False
        )
        self.pointwise = nn.Conv1d(in_channels, out_channels, kernel_size=1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, in_channels, length = x.shape
        out_channels = self.pointwise.out_channels
        taps, stride, padding = self.depthwise.kernel_size[0], self.depthwise.stride[0], self.depthwise.padding[0]
        out_length = (length + 2 * padding - taps) // stride + 1
        out = x.new_empty(batch, out_channels, out_length)
        grid = batch * triton.cdiv(out_length, BLOCK_L), triton.cdiv(out_channels, BLOCK_OUT)
        separable_conv1d[grid](
            x.contiguous(),
            self.depthwise.weight,
            self.pointwise.weight,
            out,
            length,
            out_length,
            in_channels,
            out_channels,
            taps,
            stride,
            padding,
            BLOCK_L,
            BLOCK_IN,
            BLOCK_OUT,
            num_warps=WARPS,
            num_stages=STAGES,
        )
        return out
