"""Compute the convolution twice, so that the output is written once and never read.

The clamp bounds the exponent, so the softmax needs no maximum, only a sum. The first pass finds that sum, and the
second writes the output.

Cell (z, y, x) is the 2 x 2 x 2 outputs from (2z, 2y, 2x). Along each axis, tap 1 takes the cell's own voxel to the even
output, and taps 2 and 0 take that voxel and the next to the odd one. A thread owns 8 channels of one cell, 64 sums in
registers; the block's weights are in shared memory, where a warp reads each as a broadcast.

It supports 32 -> 64 channels, pooling by 2, a 3 x 3 x 3 filter with stride 2, padding 1 and output padding 1, and a
clamp up to 60 wide, at any batch and volume size. The multiply-adds limit it, as they run on ordinary cores.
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

constexpr int C_IN = 32, C_OUT = 64, TAPS = 27;
constexpr int THREADS = 256, WARPS = THREADS / 32;
constexpr int CHANNELS = 8, PARTS = C_OUT / CHANNELS;  // PARTS blocks share a tile's channels
constexpr double WIDEST_CLAMP = 60.0;                  // the sum of e^60 over any volume fits fp32
constexpr unsigned ALL_LANES = 0xffffffff;

struct Shape {
    int full_d, full_h, full_w, d, h, w, cells, tiles;
};

struct Operands {
    const float *pooled, *weight, *bias;
    float low, high;
};

__global__ void average_pool(const float* x, float* pooled, Shape s, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const int cell = index % s.cells, z = cell / s.w / s.h, y = cell / s.w % s.h;
    const float* corner = x + ((index / s.cells * s.full_d + 2 * z) * s.full_h + 2 * y) * s.full_w + cell % s.w * 2;
    float sum = 0.0f;
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += corner[(i / 4 * s.full_h + i / 2 % 2) * s.full_w + i % 2];
    pooled[index] = sum / 8;
}

// Bits 2, 1 and 0 of a neighbour or an output say whether it is one further along z, y and x.
__device__ void convolve(const float* voxel, const float (&weights)[C_IN][TAPS][CHANNELS], const Shape& s, int z, int y,
                         int x, float (&sums)[8][CHANNELS]) {
    for (int ci = 0; ci < C_IN; ++ci, voxel += s.cells) {
        float neighbours[8];
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const int dz = i / 4, dy = i / 2 % 2, dx = i % 2;
            neighbours[i] = z + dz < s.d && y + dy < s.h && x + dx < s.w ? voxel[(dz * s.h + dy) * s.w + dx] : 0.0f;
        }
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) {
            const int kz = tap / 9, ky = tap / 3 % 3, kx = tap % 3;
            const int from = 4 * (kz == 0) + 2 * (ky == 0) + (kx == 0), to = 4 * (kz != 1) + 2 * (ky != 1) + (kx != 1);
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c) sums[to][c] += neighbours[from] * weights[ci][tap][c];
        }
    }
}

// The first pass writes each warp's sums to `result`, as [sample][channel][warp]. The second writes the output there.
template <bool WRITE>
__global__ void __launch_bounds__(THREADS, 2) deconvolve(Operands in, const float* factors, float* result, Shape s) {
    __shared__ __align__(16) float weights[C_IN][TAPS][CHANNELS];
    const int first_channel = blockIdx.x % PARTS * CHANNELS, tile = blockIdx.x / PARTS % s.tiles;
    for (int i = threadIdx.x; i < C_IN * CHANNELS * TAPS; i += THREADS) {
        const int ci = i / (CHANNELS * TAPS), c = i / TAPS % CHANNELS, tap = i % TAPS;
        weights[ci][tap][c] = in.weight[(ci * C_OUT + first_channel + c) * TAPS + tap];
    }
    __syncthreads();

    const int64_t n = blockIdx.x / PARTS / s.tiles;
    const int cell = tile * THREADS + threadIdx.x, z = cell / s.w / s.h, y = cell / s.w % s.h, x = cell % s.w;
    float sums[8][CHANNELS] = {};
    convolve(in.pooled + n * C_IN * s.cells + cell, weights, s, z, y, x, sums);

#pragma unroll
    for (int c = 0; c < CHANNELS; ++c) {
        const int64_t volume = n * C_OUT + first_channel + c;
        const float bias = in.bias[first_channel + c];
        float e[8], total = 0.0f;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            e[i] = __expf(fminf(fmaxf(sums[i][c] + bias, in.low), in.high) - in.low);
            total += cell < s.cells ? e[i] : 0.0f;
        }
        if (!WRITE) {
            for (int step = 1; step < 32; step *= 2) total += __shfl_xor_sync(ALL_LANES, total, step);
            if (threadIdx.x % 32 == 0) result[(volume * s.tiles + tile) * WARPS + threadIdx.x / 32] = total;
        } else if (cell < s.cells) {
            const float factor = factors[volume];
#pragma unroll
            for (int i = 0; i < 8; i += 2) {
                const int64_t row = ((volume * s.d + z) * 2 + i / 4) * 2 * s.h + 2 * y + i / 2 % 2;
                reinterpret_cast<float2*>(result)[row * s.w + x] = make_float2(e[i] * factor, e[i + 1] * factor);
            }
        }
    }
}

// One warp for each channel of each sample. The fixed order makes the result the same on every run.
__global__ void softmax_factors(const float* sums, const float* scale, float* factors, int count) {
    float total = 0.0f;
    for (int i = threadIdx.x; i < count; i += 32) total += sums[static_cast<int64_t>(blockIdx.x) * count + i];
    for (int step = 1; step < 32; step *= 2) total += __shfl_xor_sync(ALL_LANES, total, step);
    if (threadIdx.x == 0) factors[blockIdx.x] = scale[blockIdx.x % C_OUT] / total;
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor deconv3d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor scale,
                               int64_t pool, int64_t stride, int64_t padding, int64_t output_padding, double low,
                               double high) {
    x = dense(x), weight = dense(weight), bias = dense(bias), scale = dense(scale);
    TORCH_CHECK(weight.size(0) == C_IN && weight.size(1) == C_OUT && weight.size(2) == 3 && pool == 2 && stride == 2 &&
                    padding == 1 && output_padding == 1,
                "this kernel supports only 32 -> 64 channels, pooling by 2, and a 3 x 3 x 3 filter with stride 2, "
                "padding 1 and output padding 1");
    TORCH_CHECK(low < high && high - low <= WIDEST_CLAMP, "this kernel supports only a clamp up to 60 wide");
    TORCH_CHECK(x.dim() == 5 && x.size(1) == C_IN, "x must be (batch, in_channels, depth, height, width)");
    TORCH_CHECK(x.size(2) >= pool && x.size(3) >= pool && x.size(4) >= pool, "x is smaller than the pooling window");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.full_d = x.size(2), s.full_h = x.size(3), s.full_w = x.size(4);
    s.d = s.full_d / 2, s.h = s.full_h / 2, s.w = s.full_w / 2;
    s.cells = s.d * s.h * s.w, s.tiles = (s.cells + THREADS - 1) / THREADS;
    const int batch = x.size(0), blocks = batch * s.tiles * PARTS;
    torch::Tensor out = torch::empty({batch, C_OUT, 2 * s.d, 2 * s.h, 2 * s.w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor pooled = torch::empty({batch, C_IN, s.cells}, x.options());
    average_pool<<<static_cast<unsigned>((pooled.numel() + THREADS - 1) / THREADS), THREADS, 0, stream>>>(
        x.data_ptr<float>(), pooled.data_ptr<float>(), s, pooled.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    Operands in;
    in.pooled = pooled.data_ptr<float>(), in.weight = weight.data_ptr<float>(), in.bias = bias.data_ptr<float>();
    in.low = low, in.high = high;
    torch::Tensor sums = torch::empty({batch, C_OUT, s.tiles * WARPS}, x.options());
    torch::Tensor factors = torch::empty({batch, C_OUT}, x.options());
    deconvolve<false><<<blocks, THREADS, 0, stream>>>(in, nullptr, sums.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    softmax_factors<<<batch * C_OUT, 32, 0, stream>>>(sums.data_ptr<float>(), scale.data_ptr<float>(),
                                                      factors.data_ptr<float>(), s.tiles * WARPS);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    deconvolve<true><<<blocks, THREADS, 0, stream>>>(in, factors.data_ptr<float>(), out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor deconv3d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor scale,
                               int64_t pool, int64_t stride, int64_t padding, int64_t output_padding, double low,
                               double high);
"""

extension = load_inline(
    name="deconv3d_softmax_recompute",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["deconv3d_softmax"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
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
        # The layer only holds the parameters; it is never called.
        self.conv_transpose = nn.ConvTranspose3d(
            in_channels, out_channels, kernel_size, stride=stride, padding=padding, output_padding=output_padding
        )
        self.scale = nn.Parameter(torch.ones((1, out_channels, 1, 1, 1)))
        self.pool = pool_kernel_size
        self.clamp = clamp_min, clamp_max

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv = self.conv_transpose
        geometry = self.pool, conv.stride[0], conv.padding[0], conv.output_padding[0]
        return extension.deconv3d_softmax(x, conv.weight, conv.bias, self.scale, *geometry, *self.clamp)
