"""RMSNorm in bfloat16, as in Llama: each row over its root mean square, times a weight for each column."""

import torch

ROWS, WIDTH = 4096, 4096
WORKLOADS = {
    "prefill": {"ROWS": 4096, "WIDTH": 4096},
    "narrow": {"ROWS": 16384, "WIDTH": 1024},
    "decode": {"ROWS": 8, "WIDTH": 8192},
    "odd": {"ROWS": 333, "WIDTH": 1001},
}


def get_inputs() -> list[torch.Tensor]:
    return [torch.randn(ROWS, WIDTH, dtype=torch.bfloat16), torch.randn(WIDTH, dtype=torch.bfloat16)]


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-5) -> torch.Tensor:
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps) * weight).to(x.dtype)
