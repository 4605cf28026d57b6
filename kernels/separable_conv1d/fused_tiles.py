"""Filter straight into the tiles of a matrix product, so that the filtered signal stays on the chip.

A block owns 64 samples of 256 output channels, and walks the input channels 16 at a time. It filters those into shared
memory, beside their mixing weights. Then each thread adds to its 8 x 8 sums in registers: 16 values loaded for 64
multiply-adds.

It supports any size. The multiply-adds limit it, as they run on ordinary cores.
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

constexpr int THREADS = 256;
constexpr int SAMPLES = 64, CHANNELS = THREADS;  // of the output in a block
constexpr int DEPTH = 16;                        // input channels in shared memory at a time
constexpr int PATCH = 8;                         // a thread's sums are PATCH x PATCH

struct Shape {
    int64_t length, out_length;
    int c_in, c_out, k, stride, padding, tiles;
};

__device__ float filter(const float* signal, const float* taps, int64_t t, const Shape& s) {
    const int64_t start = t * s.stride - s.padding;
    float sum = 0.0f;
    if (start >= 0 && start + s.k <= s.length) {
        for (int tap = 0; tap < s.k; ++tap) sum += signal[start + tap] * taps[tap];
    } else {
        for (int tap = 0; tap < s.k; ++tap)
            if (start + tap >= 0 && start + tap < s.length) sum += signal[start + tap] * taps[tap];
    }
    return sum;
}

// `mixing` is the pointwise weight transposed, (c_in, c_out), so that its loads coalesce.
__global__ void __launch_bounds__(THREADS, 2)
    filter_and_mix(const float* x, const float* depthwise, const float* mixing, float* out, Shape s) {
    // A thread's samples are 8 apart, so that its stores coalesce; here they lie side by side, to load as float4.
    __shared__ __align__(16) float filtered[DEPTH][PATCH][SAMPLES / PATCH + 4];
    __shared__ __align__(16) float weights[DEPTH][CHANNELS];
    const int64_t n = blockIdx.x / s.tiles, first_sample = static_cast<int64_t>(blockIdx.x % s.tiles) * SAMPLES;
    const int first_channel = blockIdx.y * CHANNELS, column = threadIdx.x % PATCH, row = threadIdx.x / PATCH * PATCH;

    float sums[PATCH][PATCH] = {};
    for (int start = 0; start < s.c_in; start += DEPTH) {
        for (int i = threadIdx.x; i < DEPTH * SAMPLES; i += THREADS) {
            const int ci = start + i / SAMPLES, t = i % SAMPLES;
            const float* signal = x + (n * s.c_in + ci) * s.length;
            filtered[i / SAMPLES][t % PATCH][t / PATCH] =
                ci < s.c_in ? filter(signal, depthwise + ci * s.k, first_sample + t, s) : 0.0f;
        }
        const int co = first_channel + threadIdx.x;
#pragma unroll
        for (int d = 0; d < DEPTH; ++d)
            weights[d][threadIdx.x] = start + d < s.c_in && co < s.c_out ? mixing[(start + d) * s.c_out + co] : 0.0f;
        __syncthreads();
#pragma unroll 4
        for (int d = 0; d < DEPTH; ++d)
#pragma unroll
            for (int i = 0; i < PATCH; ++i)
#pragma unroll
                for (int j = 0; j < PATCH; ++j) sums[i][j] += weights[d][row + i] * filtered[d][column][j];
        __syncthreads();
    }

#pragma unroll
    for (int i = 0; i < PATCH; ++i) {
#pragma unroll
        for (int j = 0; j < PATCH; ++j) {
            const int co = first_channel + row + i;
            const int64_t t = first_sample + j * PATCH + column;
            if (co < s.c_out && t < s.out_length) out[(n * s.c_out + co) * s.out_length + t] = sums[i][j];
        }
    }
}

__global__ void transpose(const float* in, float* out, int rows, int columns) {
    const int index = blockIdx.x * THREADS + threadIdx.x;
    if (index < rows * columns) out[index] = in[index % rows * columns + index / rows];
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor separable_conv1d(torch::Tensor x, torch::Tensor depthwise, torch::Tensor pointwise, int64_t stride,
                               int64_t padding) {
    x = dense(x), depthwise = dense(depthwise), pointwise = dense(pointwise);
    TORCH_CHECK(x.dim() == 3 && x.size(1) == depthwise.size(0), "x must be (batch, in_channels, length)");
    TORCH_CHECK(x.size(2) + 2 * padding >= depthwise.size(2), "the padded signal is shorter than the filter");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.c_in = x.size(1), s.c_out = pointwise.size(0), s.k = depthwise.size(2), s.stride = stride, s.padding = padding;
    s.length = x.size(2), s.out_length = (s.length + 2 * padding - s.k) / stride + 1;
    s.tiles = (s.out_length + SAMPLES - 1) / SAMPLES;
    torch::Tensor out = torch::empty({x.size(0), s.c_out, s.out_length}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor mixing = torch::empty({s.c_in, s.c_out}, x.options());
    transpose<<<(s.c_in * s.c_out + THREADS - 1) / THREADS, THREADS, 0, stream>>>(
        pointwise.data_ptr<float>(), mixing.data_ptr<float>(), s.c_out, s.c_in);
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    const dim3 grid(x.size(0) * s.tiles, (s.c_out + CHANNELS - 1) / CHANNELS);
    filter_and_mix<<<grid, THREADS, 0, stream>>>(x.data_ptr<float>(), depthwise.data_ptr<float>(),
                                                 mixing.data_ptr<float>(), out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor separable_conv1d(torch::Tensor x, torch::Tensor depthwise, torch::Tensor pointwise, int64_t stride,
                               int64_t padding);
"""

extension = load_inline(
    name="separable_conv1d_fused_tiles",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["separable_conv1d"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if bias:
            raise ValueError("This kernel has no bias terms: construct it with bias=False.")
        # The layers only hold the parameters; they are never called.
        self.depthwise = nn.Conv1d(
            in_channels, in_channels, kernel_size, stride=stride, padding=padding, groups=in_channels, bias=False
        )
        self.pointwise = nn.Conv1d(in_channels, out_channels, kernel_size=1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stride, padding = self.depthwise.stride[0], self.depthwise.padding[0]
        return extension.separable_conv1d(x, self.depthwise.weight, self.pointwise.weight, stride, padding)
