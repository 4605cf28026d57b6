"""One thread for each output, then a second kernel for the softmax.

`deconvolve` gives each output element a thread, which gathers the inputs that reach it. `softmax_sigmoid` gives each
pixel a thread, which walks the channels. In both, neighbouring threads own neighbouring columns, so accesses coalesce.

It supports any size. Two loads for each multiply-add limit it, and the output crosses memory five times.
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
    int c_in, h, w, c_out, out_h, out_w, k, stride, padding;
};

__global__ void deconvolve(const float* x, const float* weight, const float* bias, float* out, Shape s, int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    const int ox = index % s.out_w;
    const int oy = index / s.out_w % s.out_h;
    const int co = index / s.out_w / s.out_h % s.c_out;
    const int64_t n = index / s.out_w / s.out_h / s.c_out;
    const int64_t plane = static_cast<int64_t>(s.h) * s.w;

    float sum = bias[co];
    // Input (iy, ix) reaches output (iy * stride - padding + ky, ix * stride - padding + kx).
    for (int ky = (oy + s.padding) % s.stride; ky < s.k; ky += s.stride) {
        for (int kx = (ox + s.padding) % s.stride; kx < s.k; kx += s.stride) {
            const int iy = (oy + s.padding - ky) / s.stride;
            const int ix = (ox + s.padding - kx) / s.stride;
            if (iy < 0 || iy >= s.h || ix < 0 || ix >= s.w) continue;
            const float* pixel = x + (n * s.c_in * s.h + iy) * s.w + ix;
            const float* tap = weight + (co * s.k + ky) * s.k + kx;
            for (int ci = 0; ci < s.c_in; ++ci) sum += pixel[ci * plane] * tap[ci * s.c_out * s.k * s.k];
        }
    }
    out[index] = sum;
}

__global__ void softmax_sigmoid(float* out, const float* bias, float scale, int channels, int64_t plane,
                                int64_t count) {
    const int64_t index = static_cast<int64_t>(blockIdx.x) * THREADS + threadIdx.x;
    if (index >= count) return;
    float* pixel = out + index / plane * channels * plane + index % plane;

    float peak = -INFINITY;
    for (int c = 0; c < channels; ++c) peak = fmaxf(peak, pixel[c * plane]);
    float total = 0.0f;
    for (int c = 0; c < channels; ++c) total += expf(pixel[c * plane] - peak);
    for (int c = 0; c < channels; ++c) {
        const float share = expf(pixel[c * plane] - peak) / total;
        pixel[c * plane] = 1.0f / (1.0f + expf(-scale * (share + bias[c])));
    }
}

unsigned blocks_for(int64_t threads) { return static_cast<unsigned>((threads + THREADS - 1) / THREADS); }

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale) {
    x = dense(x), weight = dense(weight), conv_bias = dense(conv_bias), bias = dense(bias);
    TORCH_CHECK(x.dim() == 4 && x.size(1) == weight.size(0), "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(bias.numel() == weight.size(1), "bias must have one value for each output channel");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.c_in = x.size(1), s.h = x.size(2), s.w = x.size(3);
    s.c_out = weight.size(1), s.k = weight.size(2), s.stride = stride, s.padding = padding;
    s.out_h = (s.h - 1) * stride - 2 * padding + s.k + output_padding;
    s.out_w = (s.w - 1) * stride - 2 * padding + s.k + output_padding;
    torch::Tensor out = torch::empty({x.size(0), s.c_out, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    deconvolve<<<blocks_for(out.numel()), THREADS, 0, stream>>>(
        x.data_ptr<float>(), weight.data_ptr<float>(), conv_bias.data_ptr<float>(), out.data_ptr<float>(), s,
        out.numel());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    const int64_t plane = static_cast<int64_t>(s.out_h) * s.out_w, pixels = x.size(0) * plane;
    softmax_sigmoid<<<blocks_for(pixels), THREADS, 0, stream>>>(
        out.data_ptr<float>(), bias.data_ptr<float>(), static_cast<float>(scale), s.c_out, plane, pixels);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale);
"""

extension = load_inline(
    name="deconv2d_softmax_cuda_starter",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["deconv2d_softmax"],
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
        bias_shape: tuple[int, ...],
        scaling_factor: float,
    ) -> None:
        super().__init__()
        # The layer only holds the parameters; it is never called.
        self.conv_transpose = nn.ConvTranspose2d(
            in_channels, out_channels, kernel_size, stride=stride, padding=padding, output_padding=output_padding
        )
        self.bias = nn.Parameter(torch.randn(*bias_shape))
        self.scaling_factor = scaling_factor

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        conv = self.conv_transpose
        geometry = conv.stride[0], conv.padding[0], conv.output_padding[0]
        return extension.deconv2d_softmax(x, conv.weight, conv.bias, self.bias, *geometry, self.scaling_factor)
