"""Plain C++ loops, for a machine without a GPU.

One sample at a time goes through all five layers, and the two losses are summed in double precision.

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

// The order of `weights` and `biases`.
enum Layer { ENCODER, MEAN, LOG_VARIANCE, DECODER, OUTPUT };

std::vector<float> linear(const std::vector<float>& in, const torch::Tensor& weight, const torch::Tensor& bias,
                          bool relu) {
    const float *matrix = weight.data_ptr<float>(), *shift = bias.data_ptr<float>();
    std::vector<float> out(weight.size(0));
    for (size_t row = 0; row < out.size(); ++row) {
        float sum = shift[row];
        for (size_t k = 0; k < in.size(); ++k) sum += in[k] * matrix[row * in.size() + k];
        out[row] = relu ? std::max(sum, 0.0f) : sum;
    }
    return out;
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cpu() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on the CPU");
    return tensor.contiguous();
}

torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases) {
    x = dense(x), y = dense(y), noise = dense(noise);
    for (torch::Tensor& weight : weights) weight = dense(weight);
    for (torch::Tensor& bias : biases) bias = dense(bias);
    TORCH_CHECK(x.dim() == 2 && x.size(1) == weights[OUTPUT].size(0), "x must be (batch, input_dim)");
    TORCH_CHECK(y.dim() == 2 && y.size(0) == x.size(0) && x.size(1) + y.size(1) == weights[ENCODER].size(1),
                "y must be (batch, label_dim)");
    TORCH_CHECK(x.size(0) > 0, "the mean loss of an empty batch is undefined");
    const int64_t batch = x.size(0), inputs = x.size(1), labels = y.size(1), latents = noise.size(1);

    double reconstruction = 0.0, divergence = 0.0;
    for (int64_t n = 0; n < batch; ++n) {
        const float* image = x.data_ptr<float>() + n * inputs;
        const float* label = y.data_ptr<float>() + n * labels;
        const float* draw = noise.data_ptr<float>() + n * latents;

        std::vector<float> joined(image, image + inputs);
        joined.insert(joined.end(), label, label + labels);
        const std::vector<float> encoded = linear(joined, weights[ENCODER], biases[ENCODER], true);
        const std::vector<float> mean = linear(encoded, weights[MEAN], biases[MEAN], false);
        const std::vector<float> log_variance = linear(encoded, weights[LOG_VARIANCE], biases[LOG_VARIANCE], false);

        std::vector<float> latent(latents);
        for (int64_t i = 0; i < latents; ++i) {
            latent[i] = mean[i] + draw[i] * std::exp(log_variance[i] / 2);
            divergence += (mean[i] * mean[i] + std::expm1(log_variance[i]) - log_variance[i]) / 2;
        }
        latent.insert(latent.end(), label, label + labels);
        const std::vector<float> hidden = linear(latent, weights[DECODER], biases[DECODER], true);
        const std::vector<float> decoded = linear(hidden, weights[OUTPUT], biases[OUTPUT], false);
        for (int64_t i = 0; i < inputs; ++i) reconstruction += (decoded[i] - image[i]) * (decoded[i] - image[i]);
    }

    torch::Tensor losses = torch::empty({3}, x.options());
    float* result = losses.data_ptr<float>();
    result[0] = (reconstruction + divergence) / batch;
    result[1] = reconstruction / batch;
    result[2] = divergence / batch;
    return losses;
}
"""

extension = load_inline(
    name="cvae_loss_cpp_starter",
    cpp_sources=CPP_SOURCE,
    functions=["cvae_loss"],
    extra_cflags=["-O2"],
)


class ModelNew(nn.Module):
    def __init__(self, input_dim: int, label_dim: int, hidden_dim: int, latent_dim: int) -> None:
        super().__init__()
        # The layers only hold the parameters; they are never called.
        self.enc = nn.Sequential(nn.Linear(input_dim + label_dim, hidden_dim), nn.ReLU())
        self.enc_mu = nn.Linear(hidden_dim, latent_dim)
        self.enc_logvar = nn.Linear(hidden_dim, latent_dim)
        self.dec = nn.Sequential(
            nn.Linear(latent_dim + label_dim, hidden_dim), nn.ReLU(), nn.Linear(hidden_dim, input_dim)
        )

    def forward(self, x: torch.Tensor, y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        # One draw of the reference's shape from torch's generator, so that equal seeds give equal noise.
        noise = torch.randn(x.shape[0], self.enc_mu.out_features, device=x.device)
        layers = self.enc[0], self.enc_mu, self.enc_logvar, self.dec[0], self.dec[2]
        weights, biases = [layer.weight for layer in layers], [layer.bias for layer in layers]
        return extension.cvae_loss(x, y, noise, weights, biases).unbind()
