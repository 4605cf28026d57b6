"""Plain C++ loops, for a machine without a GPU.

Each pooled voxel is scattered into the outputs that it reaches; then each channel is clamped and normalised in place.

It supports any size, runs on one core, and is meant for the small preset.
"""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

# The device that this file runs on.
REQUIRES = "cpu"

CPP_SOURCE = r"""
#include <algorithm>
#include <cmath>
#include <vector>

struct Extent {
    int d, h, w;
    int64_t voxels() const { return static_cast<int64_t>(d) * h * w; }
    int64_t at(int z, int y, int x) const { return (static_cast<int64_t>(z) * h + y) * w + x; }
    bool holds(int z, int y, int x) const { return z >= 0 && z < d && y >= 0 && y < h && x >= 0 && x < w; }
};

void average_pool(const float* volume, Extent full, int pool, float* pooled, Extent small) {
    std::fill_n(pooled, small.voxels(), 0.0f);
    for (int z = 0; z < small.d * pool; ++z)
        for (int y = 0; y < small.h * pool; ++y)
            for (int x = 0; x < small.w * pool; ++x)
                pooled[small.at(z / pool, y / pool, x / pool)] += volume[full.at(z, y, x)] / (pool * pool * pool);
}

// Adds one input channel's share to one output channel. Input z reaches output z * stride - padding + kz.
void scatter(const float* pooled, Extent small, const float* taps, int k, int stride, int padding, float* out,
             Extent large) {
    for (int tap = 0; tap < k * k * k; ++tap) {
        const int dz = tap / (k * k) - padding, dy = tap / k % k - padding, dx = tap % k - padding;
        for (int z = 0; z < small.d; ++z)
            for (int y = 0; y < small.h; ++y)
                for (int x = 0; x < small.w; ++x) {
                    const int oz = z * stride + dz, oy = y * stride + dy, ox = x * stride + dx;
                    if (large.holds(oz, oy, ox)) out[large.at(oz, oy, ox)] += pooled[small.at(z, y, x)] * taps[tap];
                }
    }
}

void clamped_softmax(float* values, int64_t count, float low, float high, float scale) {
    for (int64_t i = 0; i < count; ++i) values[i] = std::min(std::max(values[i], low), high);
    const float peak = *std::max_element(values, values + count);
    double total = 0.0;
    for (int64_t i = 0; i < count; ++i) total += std::exp(values[i] - peak);
    for (int64_t i = 0; i < count; ++i) values[i] = scale * std::exp(values[i] - peak) / total;
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on the CPU");
    return tensor.contiguous();
}

torch::Tensor deconv3d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor scale,
                               int64_t pool, int64_t stride, int64_t padding, int64_t output_padding, double low,
                               double high) {
    x = dense(x), weight = dense(weight), bias = dense(bias), scale = dense(scale);
    TORCH_CHECK(x.dim() == 5 && x.size(1) == weight.size(0), "x must be (batch, in_channels, depth, height, width)");
    TORCH_CHECK(x.size(2) >= pool && x.size(3) >= pool && x.size(4) >= pool, "x is smaller than the pooling window");
    const int64_t batch = x.size(0), c_in = x.size(1), c_out = weight.size(1);
    const int k = weight.size(2), growth = k + output_padding - 2 * padding - stride;
    const Extent full = {static_cast<int>(x.size(2)), static_cast<int>(x.size(3)), static_cast<int>(x.size(4))};
    const int window = pool, step = stride;
    const Extent small = {full.d / window, full.h / window, full.w / window};
    const Extent large = {small.d * step + growth, small.h * step + growth, small.w * step + growth};
    torch::Tensor out = torch::empty({batch, c_out, large.d, large.h, large.w}, x.options());

    std::vector<float> pooled(c_in * small.voxels());
    for (int64_t n = 0; n < batch; ++n) {
        for (int64_t ci = 0; ci < c_in; ++ci) {
            const float* volume = x.data_ptr<float>() + (n * c_in + ci) * full.voxels();
            average_pool(volume, full, pool, &pooled[ci * small.voxels()], small);
        }
        for (int64_t co = 0; co < c_out; ++co) {
            float* channel = out.data_ptr<float>() + (n * c_out + co) * large.voxels();
            std::fill_n(channel, large.voxels(), bias.data_ptr<float>()[co]);
            for (int64_t ci = 0; ci < c_in; ++ci) {
                const float* taps = weight.data_ptr<float>() + (ci * c_out + co) * k * k * k;
                scatter(&pooled[ci * small.voxels()], small, taps, k, stride, padding, channel, large);
            }
            clamped_softmax(channel, large.voxels(), low, high, scale.data_ptr<float>()[co]);
        }
    }
    return out;
}
"""

extension = load_inline(
    name="deconv3d_softmax_cpp_starter",
    cpp_sources=CPP_SOURCE,
    functions=["deconv3d_softmax"],
    extra_cflags=["-O2"],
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
