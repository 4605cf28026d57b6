"""Take a tile of the batch through all the layers in one kernel.

A block owns 16 samples, whose activations stay in shared memory; only two losses for each block reach memory. A thread
owns two columns of a layer for all 16 samples, so a loaded weight serves 16 sums, and the activations are broadcasts.
The weights are transposed first, so that neighbouring threads read neighbouring ones.

It supports 784 inputs, 10 labels, 400 hidden units and 20 latents, at any batch size. The multiply-adds limit it, as
they run on ordinary cores.
"""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

RUNG = 2
REQUIRES = "cuda"

CUDA_SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

constexpr int INPUTS = 784, LABELS = 10, HIDDEN = 400, LATENTS = 20;
constexpr int ROWS = 16;                        // samples in a block
constexpr int OWNERS = HIDDEN / 2;              // threads that own two columns each, OWNERS apart
constexpr int THREADS = (OWNERS + 31) / 32 * 32;
constexpr int PITCH = ROWS + 4;  // activations are [column][row]; the padding spreads columns over the banks

// The order of `weights` and `biases`.
enum Layer { ENCODER, MEAN, LOG_VARIANCE, DECODER, OUTPUT, LAYERS };

struct Parameters {
    const float* transposed[LAYERS];  // [depth][column]
    const float* biases[LAYERS];
};

struct Batch {
    const float *x, *y, *noise;
    int64_t size;
};

using Activations = float[HIDDEN][PITCH];

__global__ void transpose(const float* in, float* out, int rows, int columns) {
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index < rows * columns) out[index] = in[index % rows * columns + index / rows];
}

__device__ int64_t sample_of(int row) { return static_cast<int64_t>(blockIdx.x) * ROWS + row; }

// Copies `count` columns of the block's rows of a matrix `width` wide. Rows past the batch are zero.
__device__ void load_columns(float (*to)[PITCH], const float* from, int width, int count, int64_t samples) {
    for (int i = threadIdx.x; i < ROWS * count; i += THREADS) {
        const int64_t n = sample_of(i / count);
        to[i % count][i / count] = n < samples ? from[n * width + i % count] : 0.0f;
    }
}

// Adds the first `depth` activations times two columns of weights. Columns past `width` repeat the last one.
__device__ void accumulate(const Activations& in, const float* weights, int depth, int width, int first_column,
                           float (&sums)[2][ROWS]) {
    if (threadIdx.x >= OWNERS) return;
    const int left = first_column + threadIdx.x, right = min(left + OWNERS, width - 1);
#pragma unroll 8
    for (int k = 0; k < depth; ++k) {
        const float pair[2] = {weights[k * width + left], weights[k * width + right]};
#pragma unroll
        for (int i = 0; i < 2 * ROWS; ++i) sums[i / ROWS][i % ROWS] += pair[i / ROWS] * in[k][i % ROWS];
    }
}

// Replaces the activations by the layer's, through bias and ReLU.
__device__ void activate(Activations& out, const float (&sums)[2][ROWS], const float* bias) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * ROWS; ++i) {
        const int column = threadIdx.x + i / ROWS * OWNERS;
        if (threadIdx.x < OWNERS) out[column][i % ROWS] = fmaxf(sums[i / ROWS][i % ROWS] + bias[column], 0.0f);
    }
    __syncthreads();
}

// Runs the heads, makes [latents, labels] the activations, and returns the thread's share of the divergence.
// A thread owns one latent of two samples.
__device__ float sample(Activations& activations, const Parameters& p, const Batch& batch) {
    const int latent = threadIdx.x % LATENTS, row = threadIdx.x / LATENTS * 2;
    float latents[2] = {}, divergence = 0.0f;
    if (row < ROWS) {
        float means[2] = {}, log_variances[2] = {};
#pragma unroll 8
        for (int k = 0; k < HIDDEN; ++k) {
#pragma unroll
            for (int i = 0; i < 2; ++i) {
                means[i] += activations[k][row + i] * p.transposed[MEAN][k * LATENTS + latent];
                log_variances[i] += activations[k][row + i] * p.transposed[LOG_VARIANCE][k * LATENTS + latent];
            }
        }
#pragma unroll
        for (int i = 0; i < 2; ++i) {
            if (sample_of(row + i) >= batch.size) continue;
            const float mean = means[i] + p.biases[MEAN][latent];
            const float log_variance = log_variances[i] + p.biases[LOG_VARIANCE][latent];
            latents[i] = mean + batch.noise[sample_of(row + i) * LATENTS + latent] * expf(log_variance / 2);
            divergence += (mean * mean + expm1f(log_variance) - log_variance) / 2;
        }
    }
    __syncthreads();
    if (row < ROWS) activations[latent][row] = latents[0], activations[latent][row + 1] = latents[1];
    load_columns(activations + LATENTS, batch.y, LABELS, LABELS, batch.size);
    __syncthreads();
    return divergence;
}

// Every thread of the block gets the sum. The last barrier lets the next call reuse `partial`.
__device__ float block_sum(float value) {
    __shared__ float partial[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0.0f;
    for (int warp = 0; warp < THREADS / 32; ++warp) sum += partial[warp];
    __syncthreads();
    return sum;
}

__global__ void __launch_bounds__(THREADS, 4) forward(Batch batch, Parameters p, float2* block_losses) {
    __shared__ __align__(16) Activations activations;

    // The input is twice as wide as the buffer, so it goes through in two parts.
    float encoded[2][ROWS] = {};
    load_columns(activations, batch.x, INPUTS, HIDDEN, batch.size);
    __syncthreads();
    accumulate(activations, p.transposed[ENCODER], HIDDEN, HIDDEN, 0, encoded);
    __syncthreads();
    load_columns(activations, batch.x + HIDDEN, INPUTS, INPUTS - HIDDEN, batch.size);
    load_columns(activations + (INPUTS - HIDDEN), batch.y, LABELS, LABELS, batch.size);
    __syncthreads();
    accumulate(activations, p.transposed[ENCODER] + HIDDEN * HIDDEN, INPUTS + LABELS - HIDDEN, HIDDEN, 0, encoded);
    activate(activations, encoded, p.biases[ENCODER]);

    float divergence = sample(activations, p, batch), reconstruction = 0.0f;
    float decoded[2][ROWS] = {};
    accumulate(activations, p.transposed[DECODER], LATENTS + LABELS, HIDDEN, 0, decoded);
    activate(activations, decoded, p.biases[DECODER]);

    for (int first_column = 0; first_column < INPUTS; first_column += HIDDEN) {
        float output[2][ROWS] = {};
        accumulate(activations, p.transposed[OUTPUT], HIDDEN, INPUTS, first_column, output);
#pragma unroll
        for (int i = 0; i < 2 * ROWS; ++i) {
            const int column = first_column + threadIdx.x + i / ROWS * OWNERS;
            const int64_t n = sample_of(i % ROWS);
            if (threadIdx.x >= OWNERS || column >= INPUTS || n >= batch.size) continue;
            const float error = output[i / ROWS][i % ROWS] + p.biases[OUTPUT][column] - batch.x[n * INPUTS + column];
            reconstruction += error * error;
        }
    }
    reconstruction = block_sum(reconstruction), divergence = block_sum(divergence);
    if (threadIdx.x == 0) block_losses[blockIdx.x] = make_float2(reconstruction, divergence);
}

// One block. The fixed order makes the result the same on every run.
__global__ void mean_losses(const float2* block_losses, int blocks, int64_t samples, float* losses) {
    float reconstruction = 0.0f, divergence = 0.0f;
    for (int block = threadIdx.x; block < blocks; block += THREADS) {
        reconstruction += block_losses[block].x;
        divergence += block_losses[block].y;
    }
    reconstruction = block_sum(reconstruction) / samples, divergence = block_sum(divergence) / samples;
    if (threadIdx.x == 0) losses[0] = reconstruction + divergence, losses[1] = reconstruction, losses[2] = divergence;
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases) {
    x = dense(x), y = dense(y), noise = dense(noise);
    for (torch::Tensor& weight : weights) weight = dense(weight);
    for (torch::Tensor& bias : biases) bias = dense(bias);
    TORCH_CHECK(weights[OUTPUT].size(0) == INPUTS && weights[OUTPUT].size(1) == HIDDEN &&
                    weights[MEAN].size(0) == LATENTS && weights[ENCODER].size(1) == INPUTS + LABELS,
                "this kernel supports only 784 inputs, 10 labels, 400 hidden units and 20 latents");
    TORCH_CHECK(x.dim() == 2 && x.size(1) == INPUTS, "x must be (batch, input_dim)");
    TORCH_CHECK(y.dim() == 2 && y.size(0) == x.size(0) && y.size(1) == LABELS, "y must be (batch, label_dim)");
    TORCH_CHECK(x.size(0) > 0, "the mean loss of an empty batch is undefined");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Parameters parameters;
    torch::Tensor transposed[LAYERS];
    for (int layer = 0; layer < LAYERS; ++layer) {
        const int rows = weights[layer].size(0), columns = weights[layer].size(1);
        transposed[layer] = torch::empty({columns, rows}, x.options());
        transpose<<<(rows * columns + THREADS - 1) / THREADS, THREADS, 0, stream>>>(
            weights[layer].data_ptr<float>(), transposed[layer].data_ptr<float>(), rows, columns);
        C10_CUDA_KERNEL_LAUNCH_CHECK();
        parameters.transposed[layer] = transposed[layer].data_ptr<float>();
        parameters.biases[layer] = biases[layer].data_ptr<float>();
    }

    const Batch batch = {x.data_ptr<float>(), y.data_ptr<float>(), noise.data_ptr<float>(), x.size(0)};
    const int blocks = (batch.size + ROWS - 1) / ROWS;
    torch::Tensor loss_memory = torch::empty({blocks, 2}, x.options()), losses = torch::empty({3}, x.options());
    float2* block_losses = static_cast<float2*>(loss_memory.data_ptr());
    forward<<<blocks, THREADS, 0, stream>>>(batch, parameters, block_losses);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    mean_losses<<<1, THREADS, 0, stream>>>(block_losses, blocks, batch.size, losses.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return losses;
}
"""

CPP_SOURCE = r"""
torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases);
"""

extension = load_inline(
    name="cvae_loss_fused_layers",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["cvae_loss"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, input_dim: int, label_dim: int, hidden_dim: int, latent_dim: int) -> None:
        super().__init__()
        # The layers only hold the parameters; they are never called.
        self.enc = nn.Sequential(nn.Linear(input_dim + label_dim, hidden_dim), nn.ReLU())
        self.enc_mu = nn.Linear(hidden_dim, latent_dim)
        self.enc_logvar = nn.Linear(hidden_dim, latent_dim)
        self.dec = nn.Sequential(
            nn.Linear(latent_dim + label_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, input_dim)
        )

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # One draw of the reference's shape from torch's generator, so that equal seeds give equal noise.
        noise = torch.randn(x.shape[0], self.enc_mu.out_features, device=x.device)
        layers = self.enc[0], self.enc_mu, self.enc_logvar, self.dec[0], self.dec[2]
        weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers]
        return extension.cvae_loss(x, y, noise, weights, biases).unbind()
