"""Compute the convolution twice, so that its 64 channels never reach memory.

The first pass gathers each channel's mean and variance, and the second applies the norm and reduces the channels. In
both, a thread owns two pixels and keeps their 64 channels in registers. The weights are in shared memory, where a warp
reads four at a time as a broadcast.

It supports 8 -> 64 channels and a 3 x 3 filter, with any groups, batch and image size. The multiply-adds limit it, as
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

constexpr int C_IN = 8, C_OUT = 64, K = 3, DEPTH = C_IN * K * K;
constexpr int THREADS = 128, WARPS = THREADS / 32;
constexpr int PIXELS = 2;  // in a thread, THREADS apart
constexpr unsigned ALL_LANES = 0xffffffff;

struct Shape {
    int h, w, out_w, plane, tiles;
};

__device__ int pixel_of(int p, const Shape& s) { return (blockIdx.x % s.tiles * PIXELS + p) * THREADS + threadIdx.x; }

// Fills `features`, without the bias. Those of a pixel past the end are zero.
__device__ __forceinline__ void convolve(const float* x, const float* weight, const Shape& s,
                                         float (&features)[PIXELS][C_OUT]) {
    __shared__ __align__(16) float weights[DEPTH][C_OUT + 4];  // the padding spreads the stores over the banks
    for (int i = threadIdx.x; i < C_OUT * DEPTH; i += THREADS) weights[i % DEPTH][i / DEPTH] = weight[i];
    __syncthreads();

    const float* corners[PIXELS];
    const int64_t n = blockIdx.x / s.tiles;
#pragma unroll
    for (int p = 0; p < PIXELS; ++p)
        corners[p] = x + (n * C_IN * s.h + pixel_of(p, s) / s.out_w) * s.w + pixel_of(p, s) % s.out_w;
    for (int ci = 0; ci < C_IN; ++ci) {
#pragma unroll
        for (int tap = 0; tap < K * K; ++tap) {
#pragma unroll
            for (int p = 0; p < PIXELS; ++p) {
                const float value = pixel_of(p, s) < s.plane ? corners[p][(ci * s.h + tap / K) * s.w + tap % K] : 0.0f;
#pragma unroll
                for (int c = 0; c < C_OUT; ++c) features[p][c] += value * weights[ci * K * K + tap][c];
            }
        }
    }
}

// The first pass: the sum and the sum of squares of each channel over a tile.
__global__ void __launch_bounds__(THREADS)
    tile_moments(const float* x, const float* weight, double2* moments, Shape s) {
    __shared__ float2 warp_moments[WARPS][C_OUT];
    float features[PIXELS][C_OUT] = {};
    convolve(x, weight, s, features);
#pragma unroll
    for (int c = 0; c < C_OUT; ++c) {
        float sum = 0.0f, squares = 0.0f;
#pragma unroll
        for (int p = 0; p < PIXELS; ++p) sum += features[p][c], squares += features[p][c] * features[p][c];
#pragma unroll
        for (int step = 1; step < 32; step *= 2) {
            sum += __shfl_xor_sync(ALL_LANES, sum, step);
            squares += __shfl_xor_sync(ALL_LANES, squares, step);
        }
        if (threadIdx.x % 32 == 0) warp_moments[threadIdx.x / 32][c] = make_float2(sum, squares);
    }
    __syncthreads();
    if (threadIdx.x >= C_OUT) return;
    double2 total = make_double2(0.0, 0.0);
    for (int warp = 0; warp < WARPS; ++warp) {
        total.x += warp_moments[warp][threadIdx.x].x;
        total.y += warp_moments[warp][threadIdx.x].y;
    }
    moments[static_cast<int64_t>(blockIdx.x) * C_OUT + threadIdx.x] = total;
}

// One block for each sample, and one thread for each channel. The tiles' moments leave out the bias, which would
// cost the variance its digits; it joins here, in double precision. Writes the norm as (slope, offset).
__global__ void group_norms(const double2* moments, int tiles, double pixels, const float* bias, const float* gamma,
                            const float* beta, int group_size, double eps, float2* norms) {
    __shared__ double means[C_OUT], variances[C_OUT];
    const int c = threadIdx.x, first = c / group_size * group_size;
    double sum = 0.0, squares = 0.0;
#pragma unroll 8
    for (int tile = 0; tile < tiles; ++tile) {
        const double2 moment = moments[(static_cast<int64_t>(blockIdx.x) * tiles + tile) * C_OUT + c];
        sum += moment.x, squares += moment.y;
    }
    sum /= pixels;
    means[c] = sum + bias[c];
    variances[c] = fmax(squares / pixels - sum * sum, 0.0);
    __syncthreads();

    double mean = 0.0, variance = 0.0;
    for (int i = first; i < first + group_size; ++i) mean += means[i];
    mean /= group_size;
    for (int i = first; i < first + group_size; ++i) variance += variances[i] + (means[i] - mean) * (means[i] - mean);
    const double slope = gamma[c] * rsqrt(variance / group_size + eps);
    norms[static_cast<int64_t>(blockIdx.x) * C_OUT + c] = make_float2(slope, (bias[c] - mean) * slope + beta[c]);
}

// The second pass: the same convolution, then the gate and the logsumexp.
__global__ void __launch_bounds__(THREADS)
    gate_logsumexp(const float* x, const float* weight, const float* bias, const float2* norms, float* out, Shape s) {
    const int64_t n = blockIdx.x / s.tiles;
    float values[PIXELS][C_OUT] = {};
    convolve(x, weight, s, values);
#pragma unroll
    for (int c = 0; c < C_OUT; ++c) {
        const float2 norm = norms[n * C_OUT + c];
#pragma unroll
        for (int p = 0; p < PIXELS; ++p) {
            const float gate = 1.0f - __fdividef(2.0f, 1.0f + __expf(2.0f * (values[p][c] * norm.x + norm.y)));  // tanh
            values[p][c] += bias[c] + gate * (gate + 3.0f) * (1.0f / 6);  // hardswish never saturates for |gate| <= 1
        }
    }
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
        float peak = values[p][0], total = 0.0f;
#pragma unroll
        for (int c = 1; c < C_OUT; ++c) peak = fmaxf(peak, values[p][c]);
#pragma unroll
        for (int c = 0; c < C_OUT; ++c) total += __expf(values[p][c] - peak);
        if (pixel_of(p, s) < s.plane) out[n * s.plane + pixel_of(p, s)] = peak + logf(total);
    }
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps) {
    x = dense(x), weight = dense(weight), bias = dense(bias), gamma = dense(gamma), beta = dense(beta);
    TORCH_CHECK(weight.size(1) == C_IN && weight.size(0) == C_OUT && weight.size(2) == K,
                "this kernel supports only 8 -> 64 channels and a 3 x 3 filter");
    TORCH_CHECK(x.dim() == 4 && x.size(1) == C_IN, "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(x.size(2) >= K && x.size(3) >= K, "x is smaller than the filter");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.h = x.size(2), s.w = x.size(3), s.out_w = s.w - K + 1, s.plane = (s.h - K + 1) * s.out_w;
    s.tiles = (s.plane + PIXELS * THREADS - 1) / (PIXELS * THREADS);
    const int batch = x.size(0), blocks = batch * s.tiles;
    torch::Tensor out = torch::empty({batch, 1, s.h - K + 1, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor moment_memory = torch::empty({blocks, C_OUT, 2}, x.options().dtype(torch::kFloat64));
    torch::Tensor norm_memory = torch::empty({batch, C_OUT, 2}, x.options());
    double2* moments = static_cast<double2*>(moment_memory.data_ptr());
    float2* norms = static_cast<float2*>(norm_memory.data_ptr());

    tile_moments<<<blocks, THREADS, 0, stream>>>(x.data_ptr<float>(), weight.data_ptr<float>(), moments, s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    group_norms<<<batch, C_OUT, 0, stream>>>(moments, s.tiles, s.plane, bias.data_ptr<float>(), gamma.data_ptr<float>(),
                                             beta.data_ptr<float>(), static_cast<int>(C_OUT / groups), eps, norms);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    gate_logsumexp<<<blocks, THREADS, 0, stream>>>(x.data_ptr<float>(), weight.data_ptr<float>(),
                                                   bias.data_ptr<float>(), norms, out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps);
"""

extension = load_inline(
    name="conv_groupnorm_lse_recompute",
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
