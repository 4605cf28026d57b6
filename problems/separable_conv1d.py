"""Filter each channel of a signal on its own, then mix the channels with a 1x1 convolution.

Memory sets the pace, so a fast kernel keeps the filtered signal on the chip.
"""

import torch
from torch import nn

N = 32  # batch
C_IN = 128
C_OUT = 256
L = 16384  # samples in a signal

PRESETS = {"small": {"N": 2, "L": 300}}


class Model(nn.Module):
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
        self.depthwise = nn.Conv1d(
            in_channels, in_channels, kernel_size, stride=stride, padding=padding, groups=in_channels, bias=bias
        )
        self.pointwise = nn.Conv1d(in_channels, out_channels, kernel_size=1, bias=bias)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        filtered = self.depthwise(x)
        return self.pointwise(filtered)


def get_inputs() -> list[torch.Tensor]:
    x = torch.rand((N, C_IN, L))
    return [x]


def get_init_inputs() -> list[object]:
    kernel_size, stride, padding = 9, 1, 4
    return [C_IN, C_OUT, kernel_size, stride, padding]
