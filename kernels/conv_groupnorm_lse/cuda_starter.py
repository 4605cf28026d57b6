"""One kernel for each step: convolution, group statistics, gate and logsumexp.

`convolve` gives each feature a thread. `group_statistics` gives each group of each sample a block. `gate_logsumexp`
gives each pixel a thread, which walks the channels with a running maximum.

It supports any size. The convolution's loads limit it, and the features cross memory four times.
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

constexpr int THREADS = 256;

struct Shape {
    int c_in, h, w, c_out, out_h, out_w, k;
};

__global__ void convolve(const float* x, const float* weight, const float* bias, float* features, Shape s,
                         int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const int ox = index % s.out_w;
    const int oy = index / s.out_w % s.out_h;
    const int co = index / s.out_w / s.out_h % s.c_out;
    const int64_t n = index / s.out_w / s.out_h / s.c_out;

    float sum = bias[co];
    for (int ci = 0; ci < s.c_in; ++ci) {
        const float* corner = x + ((n * s.c_in + ci) * s.h + oy) * s.w + ox;
        const float* taps = weight + (co * s.c_in + ci) * s.k * s.k;
        for (int ky = 0; ky < s.k; ++ky)
            for (int kx = 0; kx < s.k; ++kx) sum += corner[ky * s.w + kx] * taps[ky * s.k + kx];
    }
    features[index] = sum;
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

// The channels of a group are adjacent, so a group is one run of `count` numbers.
__global__ void group_statistics(const float* features, float* means, float* inverse_deviations, int64_t count,
                                 float eps) {
    const float* values = features + blockIdx.x * count;
    float sum = 0.0f;
    for (int64_t i = threadIdx.x; i < count; i += THREADS) sum += values[i];
    const float mean = block_sum(sum) / count;

    float squares = 0.0f;
    for (int64_t i = threadIdx.x; i < count; i += THREADS) squares += (values[i] - mean) * (values[i] - mean);
    const float variance = block_sum(squares) / count;
    if (threadIdx.x == 0) {
        means[blockIdx.x] = mean;
        inverse_deviations[blockIdx.x] = rsqrtf(variance + eps);
    }
}

__global__ void gate_logsumexp(const float* features, const float* means, const float* inverse_deviations,
                               const float* gamma, const float* beta, float* out, int channels, int groups,
                               int64_t plane, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const int64_t n = index / plane;
    const float* pixel = features + n * channels * plane + index % plane;

    float peak = -INFINITY, total = 0.0f;
    for (int c = 0; c < channels; ++c) {
        const int64_t group = n * groups + c / (channels / groups);
        const float feature = pixel[c * plane];
        const float t = tanhf((feature - means[group]) * inverse_deviations[group] * gamma[c] + beta[c]);
        const float value = feature + t * (t + 3.0f) / 6.0f;  // hardswish, which never saturates for |t| <= 1
        const float new_peak = fmaxf(peak, value);
        total = total * expf(peak - new_peak) + expf(value - new_peak);
        peak = new_peak;
    }
    out[index] = peak + logf(total);
}

unsigned blocks_for(int64_t threads) { return static_cast<unsigned>((threads + THREADS - 1) / THREADS); }

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps) {
    x = dense(x), weight = dense(weight), bias = dense(bias), gamma = dense(gamma), beta = dense(beta);
    TORCH_CHECK(x.dim() == 4 && x.size(1) == weight.size(1), "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(x.size(2) >= weight.size(2) && x.size(3) >= weight.size(2), "x is smaller than the filter");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.c_in = x.size(1), s.h = x.size(2), s.w = x.size(3), s.c_out = weight.size(0), s.k = weight.size(2);
    s.out_h = s.h - s.k + 1, s.out_w = s.w - s.k + 1;
    const int64_t batch = x.size(0), plane = static_cast<int64_t>(s.out_h) * s.out_w;
    torch::Tensor features = torch::empty({batch, s.c_out, plane}, x.options());
    torch::Tensor means = torch::empty({batch, groups}, x.options());
    torch::Tensor inverse_deviations = torch::empty({batch, groups}, x.options());
    torch::Tensor out = torch::empty({batch, 1, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    convolve<<<blocks_for(features.numel()), THREADS, 0, stream>>>(
        x.data_ptr<float>(), weight.data_ptr<float>(), bias.data_ptr<float>(), features.data_ptr<float>(), s,
        features.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    group_statistics<<<static_cast<unsigned>(batch * groups), THREADS, 0, stream>>>(
        features.data_ptr<float>(), means.data_ptr<float>(), inverse_deviations.data_ptr<float>(),
        s.c_out / groups * plane, static_cast<float>(eps));
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    gate_logsumexp<<<blocks_for(out.numel()), THREADS, 0, stream>>>(
        features.data_ptr<float>(), means.data_ptr<float>(), inverse_deviations.data_ptr<float>(),
        gamma.data_ptr<float>(), beta.data_ptr<float>(), out.data_ptr<float>(), s.c_out, static_cast<int>(groups),
        plane, out.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps);
"""

extension = load_inline(
    name="conv_groupnorm_lse_cuda_starter",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["conv_groupnorm_lse"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, groups: int, eps: float = 1e-5) -> None:
        super().__init__()
        # The layers only hold the parameters; they are never called.
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size=kernel_size)
        self.group_norm = nn.GroupNorm(num_groups=groups, num_channels=out_channels, eps=eps)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv, norm = self.conv, self.group_norm
        parameters = conv.weight, conv.bias, norm.weight, norm.bias
        return extension.conv_groupnorm_lse(x, *parameters, norm.num_groups, norm.eps)
