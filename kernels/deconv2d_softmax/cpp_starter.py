"""Plain C++ loops, for a machine without a GPU.

Each output pixel gathers the input pixels that reach it, into one value for each channel, and takes their softmax.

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

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on the CPU");
    return tensor.contiguous();
}

torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale) {
    x = dense(x), weight = dense(weight), conv_bias = dense(conv_bias), bias = dense(bias);
    TORCH_CHECK(x.dim() == 4 && x.size(1) == weight.size(0), "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(bias.numel() == weight.size(1), "bias must have one value for each output channel");
    const int64_t batch = x.size(0), c_in = x.size(1), h = x.size(2), w = x.size(3);
    const int64_t c_out = weight.size(1), k = weight.size(2);
    const int64_t out_h = (h - 1) * stride - 2 * padding + k + output_padding;
    const int64_t out_w = (w - 1) * stride - 2 * padding + k + output_padding;
    torch::Tensor out = torch::empty({batch, c_out, out_h, out_w}, x.options());
    const float *in = x.data_ptr<float>(), *taps = weight.data_ptr<float>(), *shift = bias.data_ptr<float>();
    float* result = out.data_ptr<float>();

    std::vector<float> pixel(c_out);
    for (int64_t n = 0; n < batch; ++n) {
        for (int64_t oy = 0; oy < out_h; ++oy) {
            for (int64_t ox = 0; ox < out_w; ++ox) {
                std::copy_n(conv_bias.data_ptr<float>(), c_out, pixel.begin());
                // Input (iy, ix) reaches output (iy * stride - padding + ky, ix * stride - padding + kx).
                for (int64_t ky = (oy + padding) % stride; ky < k; ky += stride) {
                    for (int64_t kx = (ox + padding) % stride; kx < k; kx += stride) {
                        const int64_t iy = (oy + padding - ky) / stride, ix = (ox + padding - kx) / stride;
                        if (iy < 0 || iy >= h || ix < 0 || ix >= w) continue;
                        for (int64_t ci = 0; ci < c_in; ++ci) {
                            const float value = in[((n * c_in + ci) * h + iy) * w + ix];
                            for (int64_t co = 0; co < c_out; ++co)
                                pixel[co] += value * taps[((ci * c_out + co) * k + ky) * k + kx];
                        }
                    }
                }
                const float peak = *std::max_element(pixel.begin(), pixel.end());
                float total = 0.0f;
                for (float& value : pixel) {
                    value = std::exp(value - peak);
                    total += value;
                }
                for (int64_t co = 0; co < c_out; ++co) {
                    const float logit = static_cast<float>(scale) * (pixel[co] / total + shift[co]);
                    result[((n * c_out + co) * out_h + oy) * out_w + ox] = 1.0f / (1.0f + std::exp(-logit));
                }
            }
        }
    }
    return out;
}
"""

extension = load_inline(
    name="deconv2d_softmax_cpp_starter",
    cpp_sources=CPP_SOURCE,
    functions=["deconv2d_softmax"],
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
