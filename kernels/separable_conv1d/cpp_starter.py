"""Plain C++ loops, for a machine without a GPU.

Each channel is filtered into a scratch row, which is then added to every output channel with its mixing weight.

It supports any size, runs on one core, and is meant for the small preset.
"""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

# The device that this file runs on.
REQUIRES = "cpu"

CPP_SOURCE = r"""
#include <vector>

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on the CPU");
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
    torch::Tensor out = torch::zeros({batch, c_out, out_length}, x.options());
    const float *in = x.data_ptr<float>(), *taps = depthwise.data_ptr<float>(), *mix = pointwise.data_ptr<float>();
    float* result = out.data_ptr<float>();

    std::vector<float> filtered(out_length);
    for (int64_t n = 0; n < batch; ++n) {
        for (int64_t ci = 0; ci < c_in; ++ci) {
            const float* signal = in + (n * c_in + ci) * length;
            for (int64_t t = 0; t < out_length; ++t) {
                float sum = 0.0f;
                for (int64_t tap = 0; tap < k; ++tap) {
                    const int64_t source = t * stride - padding + tap;
                    if (source >= 0 && source < length) sum += signal[source] * taps[ci * k + tap];
                }
                filtered[t] = sum;
            }
            for (int64_t co = 0; co < c_out; ++co) {
                float* row = result + (n * c_out + co) * out_length;
                for (int64_t t = 0; t < out_length; ++t) row[t] += mix[co * c_in + ci] * filtered[t];
            }
        }
    }
    return out;
}
"""

extension = load_inline(
    name="separable_conv1d_cpp_starter",
    cpp_sources=CPP_SOURCE,
    functions=["separable_conv1d"],
    extra_cflags=["-O2"],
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
