"""Convolve, add a gated group norm of the result to itself, and reduce the channels with logsumexp.

The output has one channel, so the convolution's 64 never need to reach memory.
"""

import torch
from torch import nn
from torch.nn import functional

N = 128  # batch
C_IN = 8
C_OUT = 64
H = 128
W = 128

PRESETS = {"small": {"N": 2, "H": 21, "W": 27}}


class Model(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, groups: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=kernel_size)
        self.group_norm = nn.GroupNorm(num_groups=groups, num_channels=out_channels, eps=eps)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.conv(x)
        gate = functional.hardswish(torch.tanh(self.group_norm(features)))
        return torch.logsumexp(features + gate, dim=1, keepdim=True)


def get_inputs() -> list[torch.Tensor]:
    x = torch.rand((N, C_IN, H, W))
    return [x]


def get_init_inputs() -> list[object]:
    kernel_size, groups = 3, 16
    return [C_IN, C_OUT, kernel_size, groups]
