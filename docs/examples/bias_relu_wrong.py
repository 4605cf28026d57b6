import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
__global__ void bias_relu(float* x, float* bias, float* out, int columns) {
    int row = blockIdx.y;
    int column = blockIdx.x * blockDim.x + threadIdx.x;
    if (column >= columns) return;
    int bias_index = threadIdx.x;
    float sum = x[row * columns + column] + bias[bias_index];
    out[row * columns + column] = fmaxf(sum, 0);
}

torch::Tensor run(torch::Tensor x, torch::Tensor bias) {
    auto out = torch::empty_like(x);
    dim3 grid((x.size(1) + 63) / 64, x.size(0));
    bias_relu<<<grid, 64>>>(x.data_ptr<float>(), bias.data_ptr<float>(),
                            out.data_ptr<float>(), x.size(1));
    return out;
}
"""
declaration = "torch::Tensor run(torch::Tensor, torch::Tensor);"
extension = load_inline("bias_relu", declaration, SOURCE, functions=["run"])


class ModelNew(torch.nn.Module):
    def forward(self, x: torch.Tensor, bias: torch.Tensor) -> torch.Tensor:
        return extension.run(x, bias)
