"""One kernel for each layer, one thread for each output.

Neighbouring threads own neighbouring samples, so accesses to the signal coalesce and a warp shares each weight.

It supports any size. `mix_channels` limits it: it loads two values for each multiply-add.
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
    int64_t length, out_length;
    int c_in, c_out, k, stride, padding;
};

__global__ void filter_channels(const float* x, const float* taps, float* filtered, Shape s, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const int64_t t = index % s.out_length;
    const int64_t row = index / s.out_length;
    const int channel = row % s.c_in;

    float sum = 0.0f;
    for (int tap = 0; tap < s.k; ++tap) {
        const int64_t source = t * s.stride - s.padding + tap;
        if (source >= 0 && source < s.length) sum += x[row * s.length + source] * taps[channel * s.k + tap];
    }
    filtered[index] = sum;
}

__global__ void mix_channels(const float* filtered, const float* weight, float* out, Shape s, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const int64_t t = index % s.out_length;
    const int co = index / s.out_length % s.c_out;
    const int64_t n = index / s.out_length / s.c_out;

    const float* column = filtered + n * s.c_in * s.out_length + t;
    float sum = 0.0f;
    for (int ci = 0; ci < s.c_in; ++ci) sum += column[ci * s.out_length] * weight[co * s.c_in + ci];
    out[index] = sum;
}

unsigned blocks_for(int64_t threads) { return static_cast<unsigned>((threads + THREADS - 1) / THREADS); }

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor separable_conv1d(torch::Tensor x, torch::Tensor depthwise, torch::Tensor pointwise, int64_t stride,
                               int64_t padding) {
    x = dense(x), depthwise = dense(depthwise), pointwise = dense(pointwise);
    TORCH_CHECK(x.dim() == 3 && x.size(1) == depthwise.size(0), "x must be (batch, in_channels, length)");
    const int64_t batch = x.size(0), c_in = x.size(1), length = x.size(2);
    const int64_t c_out = pointwise.size(0), k = depthwise.size(2);
    TORCH_CHECK(length + 2 * padding >= k, "the padded signal is shorter than the filter");
    const int64_t out_length = (length + 2 * padding - k) / stride + 1;
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.length = length, s.out_length = out_length;
    s.c_in = c_in, s.c_out = c_out, s.k = k, s.stride = stride, s.padding = padding;
    torch::Tensor filtered = torch::empty({batch, c_in, out_length}, x.options());
    torch::Tensor out = torch::empty({batch, c_out, out_length}, x.options());
    if (out.numel() == 0) return out;

    filter_channels<<<blocks_for(filtered.numel()), THREADS, 0, stream>>>(
        x.data_ptr<float>(), depthwise.data_ptr<float>(), filtered.data_ptr<float>(), s, filtered.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    mix_channels<<<blocks_for(out.numel()), THREADS, 0, stream>>>(
        filtered.data_ptr<float>(), pointwise.data_ptr<float>(), out.data_ptr<float>(), s, out.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor separable_conv1d(torch::Tensor x, torch::Tensor depthwise, torch::Tensor pointwise, int64_t stride,
                               int64_t padding);
"""

extension = load_inline(
    name="separable_conv1d_cuda_starter",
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
