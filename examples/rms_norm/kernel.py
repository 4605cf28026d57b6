"""RMSNorm and its backward pass, which read and write bfloat16 and compute in float32.

With r = 1 / sqrt(mean(x²) + eps) for a row, and g for the upstream gradient:

    y       = x r weight
    dx      = r (g weight - x r² mean(g weight x))
    dweight = the sum over all rows of g x r

`normalize` and `input_gradient` give each row a block, whose threads take its columns in turns, eight at a time. The
forward pass saves r. `weight_gradient` gives each thread eight columns of 32 rows, and torch adds up those groups, so
there are no atomics and the result is the same on every run.

It supports any shape and layout; rows that are not aligned to 16 bytes go one column at a time. Memory traffic limits
it: the backward pass reads x and g once in each of its two kernels.
"""

from typing import Any

import torch
from torch.utils.cpp_extension import load_inline

# The device that this file runs on.
REQUIRES = "cuda"

CUDA_SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_bf16.h>

using bf16 = __nv_bfloat16;

constexpr int THREADS = 256;
constexpr int WIDE = 8;  // columns in one 16-byte access
constexpr int GROUP_ROWS = 32;

// N neighbouring columns, which one instruction loads or stores.
template <int N>
struct alignas(N * sizeof(bf16)) Pack {
    bf16 values[N];
};

template <int N>
__device__ void load(const bf16* from, float (&to)[N]) {
    const Pack<N> pack = *reinterpret_cast<const Pack<N>*>(from);
    for (int i = 0; i < N; ++i) to[i] = __bfloat162float(pack.values[i]);
}

template <int N>
__device__ void store(const float (&from)[N], bf16* to) {
    Pack<N> pack;
    for (int i = 0; i < N; ++i) pack.values[i] = __float2bfloat16(from[i]);
    *reinterpret_cast<Pack<N>*>(to) = pack;
}

// Every thread of the block gets the sum. A kernel may call it once.
__device__ float block_sum(float value) {
    __shared__ float warp_sums[THREADS / 32];
    for (int step = 16; step > 0; step /= 2) value += __shfl_xor_sync(0xffffffff, value, step);
    if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = value;
    __syncthreads();
    float sum = 0.0f;
    for (int warp = 0; warp < THREADS / 32; ++warp) sum += warp_sums[warp];
    return sum;
}

template <int N>
__global__ void normalize(const bf16* x, const bf16* weight, bf16* y, float* scales, int width, float eps) {
    const int64_t start = static_cast<int64_t>(blockIdx.x) * width;
    float xs[N], weights[N], ys[N];

    float squares = 0.0f;
    for (int column = threadIdx.x * N; column < width; column += THREADS * N) {
        load(x + start + column, xs);
        for (int i = 0; i < N; ++i) squares += xs[i] * xs[i];
    }
    const float scale = rsqrtf(block_sum(squares) / width + eps);
    if (threadIdx.x == 0) scales[blockIdx.x] = scale;

    // The row is still in the cache.
    for (int column = threadIdx.x * N; column < width; column += THREADS * N) {
        load(x + start + column, xs);
        load(weight + column, weights);
        for (int i = 0; i < N; ++i) ys[i] = xs[i] * scale * weights[i];
        store(ys, y + start + column);
    }
}

template <int N>
__global__ void input_gradient(const bf16* upstream, const bf16* x, const bf16* weight, const float* scales, bf16* dx,
                               int width) {
    const int64_t start = static_cast<int64_t>(blockIdx.x) * width;
    const float scale = scales[blockIdx.x];
    float gs[N], xs[N], weights[N], dxs[N];

    float dot = 0.0f;
    for (int column = threadIdx.x * N; column < width; column += THREADS * N) {
        load(upstream + start + column, gs);
        load(x + start + column, xs);
        load(weight + column, weights);
        for (int i = 0; i < N; ++i) dot += gs[i] * weights[i] * xs[i];
    }
    // Stretching a row does not change y, so the part of the gradient that lies along x is taken out.
    const float along_x = block_sum(dot) / width * scale * scale;

    for (int column = threadIdx.x * N; column < width; column += THREADS * N) {
        load(upstream + start + column, gs);
        load(x + start + column, xs);
        load(weight + column, weights);
        for (int i = 0; i < N; ++i) dxs[i] = scale * (gs[i] * weights[i] - xs[i] * along_x);
        store(dxs, dx + start + column);
    }
}

// Block (x, y) adds up the rows of group x, for the y-th run of THREADS * N columns.
template <int N>
__global__ void weight_gradient(const bf16* upstream, const bf16* x, const float* scales, float* group_sums,
                                int64_t rows, int width) {
    const int column = (blockIdx.y * THREADS + threadIdx.x) * N;
    if (column >= width) return;
    const int64_t group = blockIdx.x, first_row = group * GROUP_ROWS;
    const int64_t end_row = first_row + GROUP_ROWS < rows ? first_row + GROUP_ROWS : rows;
    float gs[N], xs[N], sums[N] = {};

    for (int64_t row = first_row; row < end_row; ++row) {
        load(upstream + row * width + column, gs);
        load(x + row * width + column, xs);
        for (int i = 0; i < N; ++i) sums[i] += gs[i] * xs[i] * scales[row];
    }
    for (int i = 0; i < N; ++i) group_sums[group * width + column + i] = sums[i];
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kBFloat16, "expected bfloat16 tensors on a GPU");
    return tensor.contiguous();
}

bf16* data(const torch::Tensor& tensor) { return static_cast<bf16*>(tensor.data_ptr()); }

// Whether each of its rows starts on a multiple of 16 bytes.
bool is_aligned(const torch::Tensor& tensor) {
    return tensor.size(-1) % WIDE == 0 && reinterpret_cast<uintptr_t>(tensor.data_ptr()) % sizeof(Pack<WIDE>) == 0;
}

std::vector<torch::Tensor> forward(torch::Tensor x, torch::Tensor weight, double eps) {
    x = dense(x);
    weight = dense(weight);
    TORCH_CHECK(x.numel() > 0 && weight.dim() == 1 && x.size(-1) == weight.size(0), "expected one weight a column");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const int width = weight.size(0);
    const int64_t rows = x.numel() / width;
    torch::Tensor y = torch::empty(x.sizes(), x.options());
    torch::Tensor scales = torch::empty({rows}, x.options().dtype(torch::kFloat32));

    float* r = scales.data_ptr<float>();
    if (is_aligned(x) && is_aligned(weight))
        normalize<WIDE><<<rows, THREADS, 0, stream>>>(data(x), data(weight), data(y), r, width, eps);
    else
        normalize<1><<<rows, THREADS, 0, stream>>>(data(x), data(weight), data(y), r, width, eps);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return {y, scales};
}

std::vector<torch::Tensor> backward(torch::Tensor upstream, torch::Tensor x, torch::Tensor weight,
                                    torch::Tensor scales) {
    upstream = dense(upstream);  // autograd may hand it over in any layout
    x = dense(x);
    weight = dense(weight);
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    const int width = weight.size(0);
    const int64_t rows = x.numel() / width, groups = (rows + GROUP_ROWS - 1) / GROUP_ROWS;
    torch::Tensor dx = torch::empty(x.sizes(), x.options());
    torch::Tensor group_sums = torch::empty({groups, width}, scales.options());

    const bf16* g = data(upstream);
    const float* r = scales.data_ptr<float>();
    float* sums = group_sums.data_ptr<float>();
    const bool is_wide = is_aligned(upstream) && is_aligned(x) && is_aligned(weight);
    const int block_columns = THREADS * (is_wide ? WIDE : 1);
    const dim3 grid(groups, (width + block_columns - 1) / block_columns);
    if (is_wide) {
        input_gradient<WIDE><<<rows, THREADS, 0, stream>>>(g, data(x), data(weight), r, data(dx), width);
        weight_gradient<WIDE><<<grid, THREADS, 0, stream>>>(g, data(x), r, sums, rows, width);
    } else {
        input_gradient<1><<<rows, THREADS, 0, stream>>>(g, data(x), data(weight), r, data(dx), width);
        weight_gradient<1><<<grid, THREADS, 0, stream>>>(g, data(x), r, sums, rows, width);
    }
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return {dx, group_sums.sum(0).to(torch::kBFloat16)};
}
"""

CPP_SOURCE = """
std::vector<torch::Tensor> forward(torch::Tensor x, torch::Tensor weight, double eps);
std::vector<torch::Tensor> backward(torch::Tensor upstream, torch::Tensor x, torch::Tensor weight,
                                    torch::Tensor scales);
"""

extension = load_inline(
    name="rms_norm",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["forward", "backward"],
    extra_cuda_cflags=["-O3"],
)


class RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, eps: float) -> torch.Tensor:
        y, scales = extension.forward(x, weight, eps)
        context.save_for_backward(x, weight, scales)
        return y

    @staticmethod
    def backward(context: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None]:
        dx, dweight = extension.backward(upstream, *context.saved_tensors)
        return dx, dweight, None


def rms_norm(x: torch.Tensor, weight: torch.Tensor, eps: float = 1e-5) -> torch.Tensor:
    return RmsNorm.apply(x, weight, eps)
