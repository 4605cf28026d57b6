"""Encode, sample and decode a batch with a conditional VAE, and return its total, reconstruction and KL loss.

The layers are small, so launches and round trips to memory cost more than the arithmetic.
"""

import torch
from torch import nn
from torch.nn import functional

N = 8192  # batch
INPUT = 784
LABELS = 10
HIDDEN = 400
LATENT = 20

PRESETS = {"small": {"N": 70}}


class Model(nn.Module):
    def __init__(self, input_dim: int, label_dim: int, hidden_dim: int, latent_dim: int) -> None:
        super().__init__()
        self.enc = nn.Sequential(
            nn.Linear(input_dim + label_dim, hidden_dim),
            nn.ReLU(),
        )
        self.enc_mu = nn.Linear(in_features=hidden_dim, out_features=latent_dim)
        self.enc_logvar = nn.Linear(in_features=hidden_dim, out_features=latent_dim)
        self.dec = nn.Sequential(
            nn.Linear(latent_dim + label_dim, hidden_dim),
            nn.ReLU(),
            nn.Linear(hidden_dim, input_dim),
        )

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        encoded = self.enc(torch.cat((x, y), dim=1))
        mean = self.enc_mu(encoded)
        log_variance = self.enc_logvar(encoded)
        latent = mean + torch.randn_like(mean) * torch.exp(log_variance / 2)
        decoded = self.dec(torch.cat((latent, y), dim=1))

        reconstruction = torch.sum((decoded - x) ** 2, dim=1).mean()
        divergence = torch.sum(mean**2 + torch.exp(log_variance) - log_variance - 1, dim=1).mean() / 2
        return reconstruction + divergence, reconstruction, divergence


def get_inputs() -> list[torch.Tensor]:
    images = torch.rand((N, INPUT))
    labels = torch.randint(0, LABELS, (N,))
    return [images, functional.one_hot(labels, num_classes=LABELS).float()]


def get_init_inputs() -> list[object]:
    return [INPUT, LABELS, HIDDEN, LATENT]
