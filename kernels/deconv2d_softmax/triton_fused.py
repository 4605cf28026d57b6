"""Triton: a TF32 matrix product over each 2 x 2 of inputs, with the softmax applied before the only store.

The four outputs from (2i - 1, 2j - 1) to (2i, 2j) read the same four inputs, from (i - 1, j - 1) to (i, j): call
that cell (i, j). A program owns BLOCK cells and one of their two rows, with every channel. It keeps the left and the
right outputs apart, since they have different weights, and interleaves them to store whole runs of a row.

It supports a 4 x 4 filter with stride 2, padding 1 and output padding 1, and channel counts that are powers of two
from 32 to 128. Every program reads half of the weights from L2.
"""

import torch
import triton
import triton.language as tl
from torch import nn

RUNG = 5
REQUIRES = "sm_80"

BLOCK = 64
BLOCK_IN = 32
WARPS = 4
STAGES = 2


@triton.jit
def activate(logits, bias, scale):
    """Softmax over the channels of each pixel, then bias, scale and sigmoid."""
    powers = tl.exp(logits - tl.max(logits, axis=1)[:, None])
    shares = powers * (1 / tl.sum(powers, axis=1))[:, None]
    return tl.sigmoid((shares + bias[None, :]) * scale)


@triton.jit
def deconv2d_softmax(
    x,  # (batch, height, width, C_IN)
    weight,  # (4, 4, C_OUT, C_IN)
    conv_bias,
    bias,
    out,
    scale,
    height,
    width,
    C_IN: tl.constexpr,
    C_OUT: tl.constexpr,
    BLOCK: tl.constexpr,
    BLOCK_IN: tl.constexpr,
):
    tiles = tl.cdiv((height + 1) * (width + 1), BLOCK)
    lower = tl.program_id(0) % 2
    first_cell = tl.program_id(0) // 2 % tiles * BLOCK
    image = (tl.program_id(0) // 2 // tiles).to(tl.int64)
    cells = first_cell + tl.arange(0, BLOCK)
    channels = tl.arange(0, C_OUT)
    x += image * height * width * C_IN

    left = tl.zeros((BLOCK, C_OUT), tl.float32) + tl.load(conv_bias + channels)[None, :]
    right = left
    for step in range(4 * C_IN // BLOCK_IN):
        up, back = step // 2 % 2, step % 2
        inputs = step // 4 * BLOCK_IN + tl.arange(0, BLOCK_IN)
        i, j = cells // (width + 1) - up, cells % (width + 1) - back
        inside = (i >= 0) & (i < height) & (j >= 0) & (j < width)
        pixels = tl.load(x + (i * width + j)[:, None] * C_IN + inputs[None, :], mask=inside[:, None], other=0.0)
        tap = (lower + 2 * up) * 4 + 2 * back
        weights = weight + (tap * C_OUT + channels[None, :]) * C_IN + inputs[:, None]
        left = tl.dot(pixels, tl.load(weights), left)
        right = tl.dot(pixels, tl.load(weights + C_OUT * C_IN), right)

    shift = tl.load(bias + channels)
    out_height, out_width = 2 * height + 1, 2 * width + 1
    planes = out + (image * C_OUT + channels[:, None]) * out_height * out_width
    values = tl.interleave(activate(left, shift, scale).T, activate(right, shift, scale).T)
    halves = 2 * first_cell + tl.arange(0, 2 * BLOCK)[None, :]
    row, column = halves // (2 * width + 2) * 2 + lower - 1, halves % (2 * width + 2) - 1
    tl.store(planes + (row * out_width + column), values, mask=(row >= 0) & (row < out_height) & (column >= 0))


class ModelNew(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int,
        padding: int,
        output_padding: int,
        bias_shape: tuple[int, ...],
        scaling_factor: float,
    ) -> None:
        super().__init__()
        if (kernel_size, stride, padding, output_padding) != (4, 2, 1, 1):
            raise ValueError("this kernel supports only a 4 x 4 filter with stride 2, padding 1 and output padding 1")
        if not {in_channels, out_channels} <= {32, 64, 128}:
            raise ValueError("this kernel supports only 32, 64 or 128 channels")
        # The layer only holds the parameters; it is never called.
        self.conv_transpose = nn.ConvTranspose2d(
            in_channels, out_channels, kernel_size, stride=stride, padding=padding, output_padding=output_padding
        )
        self.bias = nn.Parameter(torch.randn(*bias_shape))
        self.scaling_factor = scaling_factor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        batch, in_channels, height, width = x.shape
        out_channels = self.conv_transpose.out_channels
        out = x.new_empty(batch, out_channels, 2 * height + 1, 2 * width + 1)
        # TF32 tensor cores want the summed axis, the input channels, adjacent in both factors.
        deconv2d_softmax[(batch * triton.cdiv((height + 1) * (width + 1), BLOCK) * 2,)](
            x.permute(0, 2, 3, 1).contiguous(),
            self.conv_transpose.weight.permute(2, 3, 1, 0).contiguous(),
            self.conv_transpose.bias,
            self.bias,
            out,
            self.scaling_factor,
            height,
            width,
            in_channels,
            out_channels,
            BLOCK,
            BLOCK_IN,
            num_warps=WARPS,
            num_stages=STAGES,
        )
        return out
