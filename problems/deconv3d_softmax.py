"""Pool a volume, upsample it with a transposed 3D convolution, clamp, and take a scaled softmax over all voxels.

Every output is near 1e-5, which a fixed tolerance cannot tell from zero.
"""

import torch
from torch import nn

N = 32  # batch
C_IN = 32
C_OUT = 64
D = 32
H = 64
W = 64

PRESETS = {"small": {"N": 2, "D": 4, "H": 10, "W": 12}}


class Model(nn.Module):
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
        self.avg_pool = nn.AvgPool3d(kernel_size=pool_kernel_size)
        self.conv_transpose = nn.ConvTranspose3d(
            in_channels, out_channels, kernel_size, stride=stride, padding=padding, output_padding=output_padding
        )
        self.scale = nn.Parameter(torch.ones((1, out_channels, 1, 1, 1)))
        self.clamp_min = clamp_min
        self.clamp_max = clamp_max

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.avg_pool(x)
        x = self.conv_transpose(x)
        x = torch.clamp(x, self.clamp_min, self.clamp_max)
        x = torch.softmax(x.flatten(start_dim=2), dim=-1).reshape(x.shape)
        return self.scale * x


def get_inputs() -> list[torch.Tensor]:
    x = torch.rand((N, C_IN, D, H, W))
    return [x]


def get_init_inputs() -> list[object]:
    kernel_size, stride, padding, output_padding = 3, 2, 1, 1
    pool_kernel_size, clamp_min, clamp_max = 2, 0.0, 1.0
    return [C_IN, C_OUT, kernel_size, stride, padding, output_padding, pool_kernel_size, clamp_min, clamp_max]
