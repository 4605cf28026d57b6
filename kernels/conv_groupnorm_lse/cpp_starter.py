"""Plain C++ loops, for a machine without a GPU.

One sample at a time is convolved into a scratch buffer, gated group by group in place, and reduced over its channels.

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

// The channels of a group are adjacent, so `values` is one run of `channels * plane` numbers.
void add_gate(float* values, int64_t channels, int64_t plane, const float* gamma, const float* beta, double eps) {
    const int64_t count = channels * plane;
    double mean = 0.0, variance = 0.0;
    for (int64_t i = 0; i < count; ++i) mean += static_cast<double>(values[i]) / count;
    for (int64_t i = 0; i < count; ++i) variance += (values[i] - mean) * (values[i] - mean) / count;
    const double inverse_deviation = 1.0 / std::sqrt(variance + eps);
    for (int64_t i = 0; i < count; ++i) {
        const float t = std::tanh((values[i] - mean) * inverse_deviation * gamma[i / plane] + beta[i / plane]);
        values[i] += t * (t + 3.0f) / 6.0f;  // hardswish, which never saturates for |t| <= 1
    }
}

float logsumexp(const float* values, int64_t count, int64_t step) {
    float peak = values[0], total = 0.0f;
    for (int64_t i = 1; i < count; ++i) peak = std::max(peak, values[i * step]);
    for (int64_t i = 0; i < count; ++i) total += std::exp(values[i * step] - peak);
    return peak + std::log(total);
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on the CPU");
    return tensor.contiguous();
}

torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps) {
    x = dense(x), weight = dense(weight), bias = dense(bias), gamma = dense(gamma), beta = dense(beta);
    TORCH_CHECK(x.dim() == 4 && x.size(1) == weight.size(1), "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(x.size(2) >= weight.size(2) && x.size(3) >= weight.size(2), "x is smaller than the filter");
    const int64_t batch = x.size(0), c_in = x.size(1), h = x.size(2), w = x.size(3);
    const int64_t c_out = weight.size(0), k = weight.size(2), group_size = c_out / groups;
    const int64_t out_h = h - k + 1, out_w = w - k + 1, plane = out_h * out_w;
    torch::Tensor out = torch::empty({batch, 1, out_h, out_w}, x.options());
    const float *in = x.data_ptr<float>(), *taps = weight.data_ptr<float>(), *shift = bias.data_ptr<float>();
    float* result = out.data_ptr<float>();

    std::vector<float> features(c_out * plane);
    for (int64_t n = 0; n < batch; ++n) {
        for (int64_t co = 0; co < c_out; ++co) {
            for (int64_t pixel = 0; pixel < plane; ++pixel) {
                const float* corner = in + (n * c_in * h + pixel / out_w) * w + pixel % out_w;
                float sum = shift[co];
                for (int64_t ci = 0; ci < c_in; ++ci)
                    for (int64_t ky = 0; ky < k; ++ky)
                        for (int64_t kx = 0; kx < k; ++kx)
                            sum += corner[(ci * h + ky) * w + kx] * taps[((co * c_in + ci) * k + ky) * k + kx];
                features[co * plane + pixel] = sum;
            }
        }
        for (int64_t c = 0; c < c_out; c += group_size) {
            const float *gammas = gamma.data_ptr<float>() + c, *betas = beta.data_ptr<float>() + c;
            add_gate(&features[c * plane], group_size, plane, gammas, betas, eps);
        }
        for (int64_t pixel = 0; pixel < plane; ++pixel)
            result[n * plane + pixel] = logsumexp(&features[pixel], c_out, plane);
    }
    return out;
}
"""

extension = load_inline(
    name="conv_groupnorm_lse_cpp_starter",
    cpp_sources=CPP_SOURCE,
    functions=["conv_groupnorm_lse"],
    extra_cflags=["-O2"],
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
