"""Upsample with a transposed 2D convolution, then softmax over channels, bias, scale and sigmoid.

The output is eight times the size of the input, so a fast kernel writes it exactly once.
"""

import torch
from torch import nn

N = 128  # batch
C_IN = 64
C_OUT = 128
H = 64
W = 64

PRESETS = {"small": {"N": 2, "H": 9, "W": 11}}


class Model(nn.Module):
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
        self.conv_transpose = nn.ConvTranspose2d(
            in_channels, out_channels, kernel_size, stride=stride, padding=padding, output_padding=output_padding
        )
        self.bias = nn.Parameter(torch.randn(*bias_shape))
        self.scaling_factor = scaling_factor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.conv_transpose(x)
        x = torch.softmax(x, dim=1)
        x = x + self.bias
        x = x * self.scaling_factor
        return torch.sigmoid(x)


def get_inputs() -> list[torch.Tensor]:
    x = torch.rand((N, C_IN, H, W))
    return [x]


def get_init_inputs() -> list[object]:
    kernel_size, stride, padding, output_padding = 4, 2, 1, 1
    bias_shape, scaling_factor = (C_OUT, 1, 1), 2.0
    return [C_IN, C_OUT, kernel_size, stride, padding, output_padding, bias_shape, scaling_factor]
