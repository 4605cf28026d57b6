"""Triton: ROWS samples go through the encoder in one kernel and the decoder in another, on TF32 tensor cores.

An encoder program owns ROWS samples and BLOCK hidden units, and leaves their share of the mean and the log variance.
A decoder program owns ROWS samples and BLOCK outputs. It adds up the shares, draws the latent, and computes the
decoder's hidden layer anew, which is cheap and keeps it out of memory. A last program sums the losses.

It supports any sizes with up to 32 latents and 16 labels. The first layer's rows are not 16-byte aligned, so
its weights load in small pieces.
"""

import torch
import triton
import triton.language as tl
from torch import nn

RUNG = 5
REQUIRES = "sm_80"

ROWS = 128
BLOCK = 128
STEP = 32
WARPS = 8
STAGES = 3


@triton.jit
def load_tile(matrix, rows, columns, row_count, column_count, row_stride):
    """Those rows and columns of a matrix, with zeros past its edges."""
    inside = (rows < row_count)[:, None] & (columns < column_count)[None, :]
    return tl.load(matrix + rows[:, None] * row_stride + columns[None, :], mask=inside, other=0.0)


@triton.jit
def load_bias(bias, units, count):
    return tl.load(bias + units, mask=units < count, other=0.0)[None, :]


@triton.jit
def encode(
    x,
    y,
    weight,
    bias,
    mean_weight,
    variance_weight,
    shares,  # (batch, blocks of hidden units, mean and log variance, 32)
    batch,
    INPUT: tl.constexpr,
    LABELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    LATENT: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    units = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    labels, latents = tl.arange(0, 16), tl.arange(0, 32)

    label_weights = load_tile(weight + INPUT, units, labels, HIDDEN, LABELS, INPUT + LABELS)
    hidden = tl.dot(load_tile(y, rows, labels, batch, LABELS, LABELS), label_weights.T)
    for first in range(0, INPUT, STEP):
        inputs = first + tl.arange(0, STEP)
        weights = load_tile(weight, units, inputs, HIDDEN, INPUT, INPUT + LABELS)
        hidden = tl.dot(load_tile(x, rows, inputs, batch, INPUT, INPUT), weights.T, hidden)
    hidden = tl.maximum(hidden + load_bias(bias, units, HIDDEN), 0.0)

    share = shares + (rows[:, None] * tl.num_programs(1) + tl.program_id(1)) * 64 + latents[None, :]
    mean = tl.dot(hidden, load_tile(mean_weight, latents, units, LATENT, HIDDEN, HIDDEN).T)
    tl.store(share, mean, mask=rows[:, None] < batch)
    log_variance = tl.dot(hidden, load_tile(variance_weight, latents, units, LATENT, HIDDEN, HIDDEN).T)
    tl.store(share + 32, log_variance, mask=rows[:, None] < batch)


@triton.jit
def decode(
    x,
    y,
    noise,
    shares,
    mean_bias,
    variance_bias,
    hidden_weight,
    hidden_bias,
    out_weight,
    out_bias,
    sums,  # (programs, reconstruction and divergence)
    batch,
    INPUT: tl.constexpr,
    LABELS: tl.constexpr,
    HIDDEN: tl.constexpr,
    LATENT: tl.constexpr,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
    STEP: tl.constexpr,
):
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    outputs = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    labels, latents = tl.arange(0, 16), tl.arange(0, 32)

    SHARES: tl.constexpr = (HIDDEN + BLOCK - 1) // BLOCK
    mean, log_variance = load_bias(mean_bias, latents, LATENT), load_bias(variance_bias, latents, LATENT)
    for share in tl.static_range(SHARES):
        mean += load_tile(shares + share * 64, rows, latents, batch, 32, SHARES * 64)
        log_variance += load_tile(shares + share * 64 + 32, rows, latents, batch, 32, SHARES * 64)
    divergence = tl.sum(tl.where(rows[:, None] < batch, mean * mean + tl.exp(log_variance) - log_variance - 1, 0.0))
    latent = mean + load_tile(noise, rows, latents, batch, LATENT, LATENT) * tl.exp(log_variance / 2)
    label = load_tile(y, rows, labels, batch, LABELS, LABELS)

    decoded = tl.zeros((ROWS, BLOCK), tl.float32)
    for first in range(0, HIDDEN, STEP):
        units = first + tl.arange(0, STEP)
        hidden = tl.dot(latent, load_tile(hidden_weight, units, latents, HIDDEN, LATENT, LATENT + LABELS).T)
        label_weights = load_tile(hidden_weight + LATENT, units, labels, HIDDEN, LABELS, LATENT + LABELS)
        hidden = tl.maximum(tl.dot(label, label_weights.T, hidden) + load_bias(hidden_bias, units, HIDDEN), 0.0)
        decoded = tl.dot(hidden, load_tile(out_weight, outputs, units, INPUT, HIDDEN, HIDDEN).T, decoded)
    error = decoded + load_bias(out_bias, outputs, INPUT) - load_tile(x, rows, outputs, batch, INPUT, INPUT)

    sums += 2 * (tl.program_id(0) * tl.num_programs(1) + tl.program_id(1))
    tl.store(sums, tl.sum(tl.where(rows[:, None] < batch, error * error, 0.0)))
    # Every block of outputs finds the same divergence, so only the first counts it.
    tl.store(sums + 1, tl.where(tl.program_id(1) == 0, divergence / 2, 0.0))


@triton.jit
def mean_losses(sums, losses, count, batch, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    reconstruction = tl.sum(tl.load(sums + 2 * at, mask=at < count, other=0.0)) / batch
    divergence = tl.sum(tl.load(sums + 2 * at + 1, mask=at < count, other=0.0)) / batch
    tl.store(losses, reconstruction + divergence)
    tl.store(losses + 1, reconstruction)
    tl.store(losses + 2, divergence)


class ModelNew(nn.Module):
    def __init__(self, input_dim: int, label_dim: int, hidden_dim: int, latent_dim: int) -> None:
        super().__init__()
        if label_dim > 16 or latent_dim > 32:
            raise ValueError("this kernel supports only up to 16 labels and 32 latents")
        self.sizes = input_dim, label_dim, hidden_dim, latent_dim
        # The layers only hold the parameters; they are never called.
        self.enc = nn.Sequential(nn.Linear(input_dim + label_dim, hidden_dim), nn.ReLU())
        self.enc_mu = nn.Linear(hidden_dim, latent_dim)
        self.enc_logvar = nn.Linear(hidden_dim, latent_dim)
        self.dec = nn.Sequential(
            nn.Linear(latent_dim + label_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, input_dim)
        )

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        x, y, batch = x.contiguous(), y.contiguous(), x.shape[0]
        input_dim, _, hidden_dim, latent_dim = self.sizes
        sizes = batch, *self.sizes, ROWS, BLOCK, STEP
        (encoder, _), (hidden, _, output), mean, variance = self.enc, self.dec, self.enc_mu, self.enc_logvar

        grid = triton.cdiv(batch, ROWS), triton.cdiv(hidden_dim, BLOCK)
        shares = x.new_empty(batch, grid[1], 2, 32)
        parameters = encoder.weight, encoder.bias, mean.weight, variance.weight
        encode[grid](x, y, *parameters, shares, *sizes, num_warps=WARPS, num_stages=STAGES)

        # One draw of the reference's shape from torch's generator, so that equal seeds give equal noise.
        noise = torch.randn(batch, latent_dim, device=x.device)
        grid = grid[0], triton.cdiv(input_dim, BLOCK)
        programs = grid[0] * grid[1]
        sums, losses = x.new_empty(programs, 2), x.new_empty(3)
        parameters = mean.bias, variance.bias, hidden.weight, hidden.bias, output.weight, output.bias
        decode[grid](x, y, noise, shares, *parameters, sums, *sizes, num_warps=WARPS, num_stages=STAGES)
        mean_losses[(1,)](sums, losses, programs, batch, triton.next_power_of_2(programs))
        return losses.unbind()
