"""The reference for `kernels.py`. KERNEL names the kernel to launch, and so the operation to compute."""

import torch
from torch import nn

KERNEL = "strided_load"
SIDE = 4096  # a multiple of 256, up to 4096


def relax(x, rounds):
    for _ in range(rounds):
        x = x * 0.999 + 0.001
    return x


def decay(x, rounds):
    for _ in range(rounds):
        x = x * 0.998 + x.abs() * 0.001
    return x


class Model(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel.removesuffix("_mended")

    def forward(self, x):
        if self.kernel == "strided_load":
            return x.reshape(-1, 64).sum(1)
        if self.kernel in ("bank_conflict", "strided_store"):
            return x.t().contiguous()
        if self.kernel == "divergent_branch":
            return torch.stack([relax(x[:, 0::2], 128), decay(x[:, 1::2], 128)], 2).flatten(1)
        if self.kernel in ("spill", "local_array"):
            columns = x.reshape(64 if self.kernel == "spill" else len(x) // 64, -1)
            return (columns - columns.mean(0)).reshape(x.shape)
        if self.kernel == "contended_atomic":
            return x.reshape(-1, 4096).sum(1)
        if self.kernel == "integer_division":
            return x.roll((1, 1), (0, 1))
        return relax(x, 16)


def get_inputs():
    return [torch.rand(SIDE, SIDE)]


def get_init_inputs():
    return [KERNEL]
