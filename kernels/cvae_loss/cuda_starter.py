"""One kernel for each layer, with tiles in shared memory.

`linear` gives each output a thread; a block stages 16 x 16 tiles of the input and the weights. It reads its input from
two tensors side by side, which saves the concatenation. `sample_losses` gives each sample a block, and `mean_losses`
adds them up in one block, in a fixed order, so the result is the same on every run.

It supports any size. Shared-memory loads limit it: two for each multiply-add.
"""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

# The device that this file runs on.
REQUIRES = "cuda"

CUDA_SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>

constexpr int TILE = 16;
constexpr int THREADS = TILE * TILE;

// The order of `weights` and `biases`.
enum Layer { ENCODER, MEAN, LOG_VARIANCE, DECODER, OUTPUT };

// out = [left, right] * weight^T + bias
__global__ void linear(const float* left, int left_width, const float* right, int right_width, const float* weight,
                       const float* bias, float* out, int64_t rows, int columns, bool relu) {
    __shared__ float in_tile[TILE][TILE];
    __shared__ float weight_tile[TILE][TILE + 1];  // the padding spreads a column over the banks
    const int tx = threadIdx.x % TILE, ty = threadIdx.x / TILE, depth = left_width + right_width;
    const int64_t row = static_cast<int64_t>(blockIdx.x) * TILE + ty;
    const int first_column = blockIdx.y * TILE;

    float sum = 0.0f;
    for (int start = 0; start < depth; start += TILE) {
        const int k = start + tx;
        float value = 0.0f;
        if (row < rows && k < depth)
            value = k < left_width ? left[row * left_width + k] : right[row * right_width + k - left_width];
        in_tile[ty][tx] = value;
        weight_tile[ty][tx] = first_column + ty < columns && k < depth ? weight[(first_column + ty) * depth + k] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE; ++i) sum += in_tile[ty][i] * weight_tile[tx][i];
        __syncthreads();
    }
    const int column = first_column + tx;
    if (row < rows && column < columns) {
        sum += bias[column];
        out[row * columns + column] = relu ? fmaxf(sum, 0.0f) : sum;
    }
}

__global__ void draw_latent(const float* mean, const float* log_variance, const float* noise, float* latent,
                            int64_t count) {
    const int64_t i = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (i < count) latent[i] = mean[i] + noise[i] * expf(log_variance[i] / 2);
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

// Writes each sample's reconstruction loss and KL divergence side by side.
__global__ void sample_losses(const float* x, const float* decoded, int inputs, const float* mean,
                              const float* log_variance, int latents, float* per_sample) {
    const int64_t n = blockIdx.x;
    float reconstruction = 0.0f, divergence = 0.0f;
    for (int i = threadIdx.x; i < inputs; i += THREADS) {
        const float error = decoded[n * inputs + i] - x[n * inputs + i];
        reconstruction += error * error;
    }
    for (int i = threadIdx.x; i < latents; i += THREADS) {
        const float m = mean[n * latents + i], v = log_variance[n * latents + i];
        divergence += (m * m + expm1f(v) - v) / 2;
    }
    reconstruction = block_sum(reconstruction);
    divergence = block_sum(divergence);
    if (threadIdx.x == 0) {
        per_sample[2 * n] = reconstruction;
        per_sample[2 * n + 1] = divergence;
    }
}

__global__ void mean_losses(const float* per_sample, int64_t batch, float* losses) {
    float reconstruction = 0.0f, divergence = 0.0f;
    for (int64_t n = threadIdx.x; n < batch; n += THREADS) {
        reconstruction += per_sample[2 * n];
        divergence += per_sample[2 * n + 1];
    }
    reconstruction = block_sum(reconstruction) / batch;
    divergence = block_sum(divergence) / batch;
    if (threadIdx.x == 0) {
        losses[0] = reconstruction + divergence;
        losses[1] = reconstruction;
        losses[2] = divergence;
    }
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

// `right` may be undefined: the layer then reads `left` alone.
torch::Tensor apply_layer(const torch::Tensor& left, const torch::Tensor& right, const torch::Tensor& weight,
                          const torch::Tensor& bias, bool relu, cudaStream_t stream) {
    const int64_t rows = left.size(0);
    const int columns = weight.size(0), left_width = left.size(1), right_width = right.defined() ? right.size(1) : 0;
    torch::Tensor out = torch::empty({rows, columns}, left.options());
    const dim3 grid((rows + TILE - 1) / TILE, (columns + TILE - 1) / TILE);
    linear<<<grid, THREADS, 0, stream>>>(
        left.data_ptr<float>(), left_width, right.defined() ? right.data_ptr<float>() : nullptr, right_width,
        weight.data_ptr<float>(), bias.data_ptr<float>(), out.data_ptr<float>(), rows, columns, relu);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}

torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases) {
    x = dense(x), y = dense(y), noise = dense(noise);
    for (torch::Tensor& weight : weights) weight = dense(weight);
    for (torch::Tensor& bias : biases) bias = dense(bias);
    TORCH_CHECK(x.dim() == 2 && x.size(1) == weights[OUTPUT].size(0), "x must be (batch, input_dim)");
    TORCH_CHECK(y.dim() == 2 && y.size(0) == x.size(0) && x.size(1) + y.size(1) == weights[ENCODER].size(1),
                "y must be (batch, label_dim)");
    TORCH_CHECK(x.size(0) > 0, "the mean loss of an empty batch is undefined");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const int64_t batch = x.size(0);
    const torch::Tensor none;

    torch::Tensor encoded = apply_layer(x, y, weights[ENCODER], biases[ENCODER], true, stream);
    torch::Tensor mean = apply_layer(encoded, none, weights[MEAN], biases[MEAN], false, stream);
    torch::Tensor log_variance = apply_layer(encoded, none, weights[LOG_VARIANCE], biases[LOG_VARIANCE], false, stream);

    torch::Tensor latent = torch::empty_like(mean);
    draw_latent<<<static_cast<unsigned>((latent.numel() + THREADS - 1) / THREADS), THREADS, 0, stream>>>(
        mean.data_ptr<float>(), log_variance.data_ptr<float>(), noise.data_ptr<float>(), latent.data_ptr<float>(),
        latent.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    torch::Tensor hidden = apply_layer(latent, y, weights[DECODER], biases[DECODER], true, stream);
    torch::Tensor decoded = apply_layer(hidden, none, weights[OUTPUT], biases[OUTPUT], false, stream);

    torch::Tensor per_sample = torch::empty({batch, 2}, x.options());
    sample_losses<<<static_cast<unsigned>(batch), THREADS, 0, stream>>>(
        x.data_ptr<float>(), decoded.data_ptr<float>(), static_cast<int>(x.size(1)), mean.data_ptr<float>(),
        log_variance.data_ptr<float>(), static_cast<int>(mean.size(1)), per_sample.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    torch::Tensor losses = torch::empty({3}, x.options());
    mean_losses<<<1, THREADS, 0, stream>>>(per_sample.data_ptr<float>(), batch, losses.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return losses;
}
"""

CPP_SOURCE = r"""
torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases);
"""

extension = load_inline(
    name="cvae_loss_cuda_starter",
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
