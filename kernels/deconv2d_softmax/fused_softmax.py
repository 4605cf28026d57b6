"""Keep a pixel's channels on the chip, so that the softmax joins the convolution.

Cell (oy, j) is the two outputs (oy, 2j - 1) and (oy, 2j), which read the same inputs, in columns j and j - 1. A block
owns 64 cells with all their channels. A lane takes two of the cells, and each of the eight warps 16 of the channels, so
a loaded weight serves two sums and a loaded input 32. The warps meet in shared memory for the softmax, and the output
is written once.

It supports 64 -> 128 channels and a 4 x 4 filter with stride 2 and padding 1, at any batch and image size. The
multiply-adds and the loads of the weights limit it.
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

constexpr int C_IN = 64, C_OUT = 128;
constexpr int WARPS = 8, THREADS = 32 * WARPS;
constexpr int CHANNELS = C_OUT / WARPS;  // in a thread
constexpr int CELLS = 2;                 // in a thread, 32 apart
constexpr int PIXELS = 2 * CELLS;

struct Shape {
    int h, w, out_h, out_w;
    int64_t cells;  // of one row parity, on a grid of (h + 1) x (w + 1) for each sample
};

struct Cell {
    int64_t n;
    int i, j;
    bool exists;
};

// Output row 2i - 1 + py takes input row i - dy through filter row py + 2dy. A filter row is one float4.
__device__ void convolve(const float* x, const float4* weight, const Shape& s, const Cell (&cells)[CELLS], int py,
                         int first_channel, float (&sums)[PIXELS][CHANNELS]) {
    for (int dy = 0; dy < 2; ++dy) {
        for (int ci = 0; ci < C_IN; ++ci) {
            float here[CELLS], left[CELLS];
#pragma unroll
            for (int k = 0; k < CELLS; ++k) {
                const int iy = cells[k].i - dy, j = cells[k].j;
                const bool inside = cells[k].exists && iy >= 0 && iy < s.h;
                const float* row = x + ((cells[k].n * C_IN + ci) * s.h + iy) * s.w;
                here[k] = inside && j < s.w ? row[j] : 0.0f;
                left[k] = inside && j > 0 ? row[j - 1] : 0.0f;
            }
#pragma unroll
            for (int c = 0; c < CHANNELS; ++c) {
                const float4 taps = weight[(ci * C_OUT + first_channel + c) * 4 + py + 2 * dy];
#pragma unroll
                for (int k = 0; k < CELLS; ++k) {
                    sums[2 * k][c] = fmaf(here[k], taps.x, fmaf(left[k], taps.z, sums[2 * k][c]));
                    sums[2 * k + 1][c] = fmaf(here[k], taps.y, fmaf(left[k], taps.w, sums[2 * k + 1][c]));
                }
            }
        }
    }
}

// Each warp takes the exponentials against its own maximum, so that one exchange is enough.
__device__ void softmax(float (&values)[PIXELS][CHANNELS]) {
    __shared__ float peaks[PIXELS][WARPS][32], totals[PIXELS][WARPS][32];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
        float peak = values[p][0], total = 0.0f;
#pragma unroll
        for (int c = 1; c < CHANNELS; ++c) peak = fmaxf(peak, values[p][c]);
#pragma unroll
        for (int c = 0; c < CHANNELS; ++c) {
            values[p][c] = __expf(values[p][c] - peak);
            total += values[p][c];
        }
        peaks[p][warp][lane] = peak, totals[p][warp][lane] = total;
    }
    __syncthreads();
#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
        float peak = peaks[p][0][lane], total = 0.0f;
        for (int other = 1; other < WARPS; ++other) peak = fmaxf(peak, peaks[p][other][lane]);
        for (int other = 0; other < WARPS; ++other)
            total += totals[p][other][lane] * __expf(peaks[p][other][lane] - peak);
        const float factor = __expf(peaks[p][warp][lane] - peak) / total;
#pragma unroll
        for (int c = 0; c < CHANNELS; ++c) values[p][c] *= factor;
    }
}

__global__ void __launch_bounds__(THREADS, 2)
    deconvolve(const float* x, const float4* weight, const float* conv_bias, const float* bias, float* out, Shape s,
               float scale) {
    const int py = blockIdx.x % 2, first_channel = threadIdx.x / 32 * CHANNELS;
    Cell cells[CELLS];
#pragma unroll
    for (int k = 0; k < CELLS; ++k) {
        const int64_t index = (static_cast<int64_t>(blockIdx.x / 2) * CELLS + k) * 32 + threadIdx.x % 32;
        const int64_t row = index / (s.w + 1);
        cells[k].n = row / (s.h + 1), cells[k].i = row % (s.h + 1), cells[k].j = index % (s.w + 1);
        cells[k].exists = index < s.cells;
    }

    float values[PIXELS][CHANNELS];
#pragma unroll
    for (int i = 0; i < PIXELS * CHANNELS; ++i)
        values[i / CHANNELS][i % CHANNELS] = conv_bias[first_channel + i % CHANNELS];
    convolve(x, weight, s, cells, py, first_channel, values);
    softmax(values);

#pragma unroll
    for (int p = 0; p < PIXELS; ++p) {
        const Cell& cell = cells[p / 2];
        const int oy = 2 * cell.i - 1 + py, ox = 2 * cell.j - 1 + p % 2;
        if (!cell.exists || oy < 0 || oy >= s.out_h || ox < 0 || ox >= s.out_w) continue;
#pragma unroll
        for (int c = 0; c < CHANNELS; ++c) {
            const float sigmoid = __fdividef(1.0f, 1.0f + __expf(-scale * (values[p][c] + bias[first_channel + c])));
            out[((cell.n * C_OUT + first_channel + c) * s.out_h + oy) * s.out_w + ox] = sigmoid;
        }
    }
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale) {
    x = dense(x), weight = dense(weight), conv_bias = dense(conv_bias), bias = dense(bias);
    TORCH_CHECK(weight.size(0) == C_IN && weight.size(1) == C_OUT && weight.size(2) == 4 && stride == 2 && padding == 1,
                "this kernel supports only 64 -> 128 channels and a 4 x 4 filter with stride 2 and padding 1");
    TORCH_CHECK(output_padding == 0 || output_padding == 1, "output_padding must be less than the stride");
    TORCH_CHECK(x.dim() == 4 && x.size(1) == C_IN, "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(bias.numel() == C_OUT, "bias must have one value for each output channel");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    if (reinterpret_cast<uintptr_t>(weight.data_ptr()) % 16 != 0) weight = weight.clone();  // it is read as float4

    Shape s;
    s.h = x.size(2), s.w = x.size(3), s.out_h = 2 * s.h + output_padding, s.out_w = 2 * s.w + output_padding;
    s.cells = x.size(0) * (s.h + 1) * (s.w + 1);
    torch::Tensor out = torch::empty({x.size(0), C_OUT, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    const unsigned blocks = 2 * ((s.cells + 32 * CELLS - 1) / (32 * CELLS));
    deconvolve<<<blocks, THREADS, 0, stream>>>(x.data_ptr<float>(), static_cast<const float4*>(weight.data_ptr()),
                                               conv_bias.data_ptr<float>(), bias.data_ptr<float>(),
                                               out.data_ptr<float>(), s, static_cast<float>(scale));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale);
"""

extension = load_inline(
    name="deconv2d_softmax_fused_softmax",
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
