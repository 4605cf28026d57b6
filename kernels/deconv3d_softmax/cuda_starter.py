"""One kernel for each step: pool, transposed convolution, softmax.

`average_pool` and `deconvolve` give each of their outputs a thread. `softmax` gives each channel of each sample a
block, whose threads stride over the voxels and meet in block-wide reductions.

It supports any size. `deconvolve` limits it: it loads two values for each multiply-add.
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

struct Extent {
    int d, h, w;
};

struct Filter {
    int c_in, c_out, k, stride, padding;
};

struct Voxel {
    int64_t volume;  // sample * channels + channel
    int z, y, x;
};

__device__ Voxel locate(int64_t index, Extent e) {
    const int64_t row = index / e.w, plane = row / e.h;
    return {plane / e.d, static_cast<int>(plane % e.d), static_cast<int>(row % e.h), static_cast<int>(index % e.w)};
}

__device__ int64_t offset(int64_t volume, int z, int y, int x, Extent e) {
    return ((volume * e.d + z) * e.h + y) * e.w + x;
}

__global__ void average_pool(const float* x, Extent full, int pool, float* pooled, Extent small, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const Voxel v = locate(index, small);
    float sum = 0.0f;
    for (int dz = 0; dz < pool; ++dz)
        for (int dy = 0; dy < pool; ++dy)
            for (int dx = 0; dx < pool; ++dx)
                sum += x[offset(v.volume, v.z * pool + dz, v.y * pool + dy, v.x * pool + dx, full)];
    pooled[index] = sum / (pool * pool * pool);
}

__global__ void deconvolve(const float* pooled, Extent small, const float* weight, const float* bias, Filter f,
                           float low, float high, float* out, Extent large, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const Voxel v = locate(index, large);
    const int co = v.volume % f.c_out, taps = f.k * f.k * f.k;
    const int64_t n = v.volume / f.c_out, voxels = offset(1, 0, 0, 0, small);

    float sum = bias[co];
    // Input z reaches output z * stride - padding + kz, and likewise along y and x.
    for (int kz = (v.z + f.padding) % f.stride; kz < f.k; kz += f.stride) {
        for (int ky = (v.y + f.padding) % f.stride; ky < f.k; ky += f.stride) {
            for (int kx = (v.x + f.padding) % f.stride; kx < f.k; kx += f.stride) {
                const int z = (v.z + f.padding - kz) / f.stride;
                const int y = (v.y + f.padding - ky) / f.stride;
                const int x = (v.x + f.padding - kx) / f.stride;
                if (z < 0 || z >= small.d || y < 0 || y >= small.h || x < 0 || x >= small.w) continue;
                const float* voxel = pooled + offset(n * f.c_in, z, y, x, small);
                const float* tap = weight + co * taps + (kz * f.k + ky) * f.k + kx;
                for (int ci = 0; ci < f.c_in; ++ci) sum += voxel[ci * voxels] * tap[ci * f.c_out * taps];
            }
        }
    }
    out[index] = fminf(fmaxf(sum, low), high);
}

__device__ float combine(float a, float b, bool maximum) { return maximum ? fmaxf(a, b) : a + b; }

// Every thread of the block gets the maximum or the sum. The last barrier lets the next call reuse `partial`.
__device__ float block_reduce(float value, bool maximum) {
    __shared__ float partial[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value = combine(value, __shfl_xor_sync(0xffffffff, value, step), maximum);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
    __syncthreads();
    value = partial[0];
    for (int warp = 1; warp < THREADS / 32; ++warp) value = combine(value, partial[warp], maximum);
    __syncthreads();
    return value;
}

__global__ void softmax(float* out, const float* scale, int channels, int64_t voxels) {
    float* values = out + blockIdx.x * voxels;
    float peak = -INFINITY;
    for (int64_t i = threadIdx.x; i < voxels; i += THREADS) peak = fmaxf(peak, values[i]);
    peak = block_reduce(peak, true);

    float total = 0.0f;
    for (int64_t i = threadIdx.x; i < voxels; i += THREADS) total += expf(values[i] - peak);
    total = block_reduce(total, false);

    const float factor = scale[blockIdx.x % channels] / total;
    for (int64_t i = threadIdx.x; i < voxels; i += THREADS) values[i] = factor * expf(values[i] - peak);
}

unsigned blocks_for(int64_t threads) { return static_cast<unsigned>((threads + THREADS - 1) / THREADS); }

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor deconv3d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor scale,
                               int64_t pool, int64_t stride, int64_t padding, int64_t output_padding, double low,
                               double high) {
    x = dense(x), weight = dense(weight), bias = dense(bias), scale = dense(scale);
    TORCH_CHECK(x.dim() == 5 && x.size(1) == weight.size(0), "x must be (batch, in_channels, depth, height, width)");
    TORCH_CHECK(x.size(2) >= pool && x.size(3) >= pool && x.size(4) >= pool, "x is smaller than the pooling window");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    const int c_in = x.size(1), c_out = weight.size(1);
    const int k = weight.size(2), growth = k + output_padding - 2 * padding - stride;
    const Extent full = {static_cast<int>(x.size(2)), static_cast<int>(x.size(3)), static_cast<int>(x.size(4))};
    const int window = pool, step = stride;
    const Extent small = {full.d / window, full.h / window, full.w / window};
    const Extent large = {small.d * step + growth, small.h * step + growth, small.w * step + growth};
    const Filter filter = {c_in, c_out, k, step, static_cast<int>(padding)};
    torch::Tensor pooled = torch::empty({x.size(0), c_in, small.d, small.h, small.w}, x.options());
    torch::Tensor out = torch::empty({x.size(0), c_out, large.d, large.h, large.w}, x.options());
    if (out.numel() == 0) return out;

    average_pool<<<blocks_for(pooled.numel()), THREADS, 0, stream>>>(
        x.data_ptr<float>(), full, window, pooled.data_ptr<float>(), small, pooled.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    deconvolve<<<blocks_for(out.numel()), THREADS, 0, stream>>>(
        pooled.data_ptr<float>(), small, weight.data_ptr<float>(), bias.data_ptr<float>(), filter,
        static_cast<float>(low), static_cast<float>(high), out.data_ptr<float>(), large, out.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    const int64_t volumes = x.size(0) * c_out;
    softmax<<<static_cast<unsigned>(volumes), THREADS, 0, stream>>>(
        out.data_ptr<float>(), scale.data_ptr<float>(), c_out, out.numel() / volumes);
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
    name="deconv3d_softmax_cuda_starter",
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
