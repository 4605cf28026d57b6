"""Both passes of the convolution run on tensor cores, with the weights in registers.

A block scales a tile of 16 x 64 pixels into fp16 in shared memory, with a pixel's 8 channels in 16 bytes. That is one
row of a tensor-core matrix, so a tap is just an offset and the patches are never built. A warp owns a strip 16 pixels
wide and walks down it, with all the weights in 72 registers a thread. A lane ends with 16 channels of two pixels, and
four lanes share a pixel's logsumexp.

It supports 8 -> 64 channels and a 3 x 3 filter, with any groups, batch and image size. The tensor cores limit the
first pass, and the special-function unit, with a tanh and an exponential for each feature, limits the second.
"""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

RUNG = 3
REQUIRES = "sm_80"

CUDA_SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

constexpr int C_IN = 8, C_OUT = 64, K = 3, TAPS = K * K;
constexpr int GROUPS = C_OUT / 8;  // of 8 channels, the width of one product
constexpr int WARPS = 4, THREADS = 32 * WARPS;
constexpr int TILE_H = 16, TILE_W = 16 * WARPS;
constexpr int PITCH = TILE_W + K - 1, PIXELS = (TILE_H + K - 1) * PITCH;  // what a tile reads
constexpr int PACK_THREADS = C_OUT * C_IN;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.69314718f;

struct Shape {
    int h, w, out_h, out_w, tiles_x, tiles;
};

struct Weights {
    uint32_t pairs[GROUPS][TAPS][32];  // lane 4g + t holds input channels 2t and 2t + 1 of output channel g
    float unit;
};

struct Tile {
    int64_t n;
    int y, x;
};

// sum (16 x 8, fp32) += a (16 x 16, fp16) * b (16 x 8, fp16). With g = lane / 4 and t = lane % 4, a lane holds
// columns 2t and 2t + 1 of the sum: row g in sum[0] and sum[1], row g + 8 in sum[2] and sum[3].
__device__ __forceinline__ void mma(float (&sum)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
}

// The same, for a depth of 8.
__device__ __forceinline__ void mma_shallow(float (&sum)[4], uint32_t a0, uint32_t a1, uint32_t b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a0), "r"(a1), "r"(b));
}

// Loads four 8 x 8 fp16 matrices from shared memory. Lanes 8m to 8m + 7 point at the 16-byte rows of matrix m.
__device__ __forceinline__ uint4 load_matrices(const void* row) {
    const uint32_t address = __cvta_generic_to_shared(row);
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
    return m;
}

__device__ __forceinline__ float fast_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

// Its relative error is at most 2^-11, that of rounding to TF32.
__device__ __forceinline__ float fast_tanh(float value) {
    asm("tanh.approx.f32 %0, %0;" : "+f"(value));
    return value;
}

// fp16 has TF32's mantissa but little range, so operands are stored as multiples of a unit: the power of two that
// puts the largest of them, `peak`, between 2^14 and 2^15. Dividing by it is exact.
__device__ __forceinline__ float unit_for(float peak) {
    const int exponent = __float_as_int(peak) >> 23;
    return __int_as_float(max(exponent - 14, 1) << 23);
}

__device__ __forceinline__ float inverse_of(float unit) { return __int_as_float((254 << 23) - __float_as_int(unit)); }

// For magnitudes only: floats without a sign order as their bits do.
__device__ __forceinline__ float warp_peak(float magnitude) {
    return __int_as_float(__reduce_max_sync(ALL_LANES, __float_as_int(magnitude)));
}

// Once in a kernel, as nothing guards `peaks` against a second call.
template <int BLOCK_WARPS>
__device__ __forceinline__ float block_peak(float magnitude) {
    __shared__ float peaks[BLOCK_WARPS];
    magnitude = warp_peak(magnitude);
    if (threadIdx.x % 32 == 0) peaks[threadIdx.x / 32] = magnitude;
    __syncthreads();
    return warp_peak(peaks[threadIdx.x % BLOCK_WARPS]);
}

__device__ __forceinline__ uint32_t to_halves(float low, float high) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ uint4 eight_halves(const float* v, float factor) {
    return make_uint4(to_halves(v[0] * factor, v[1] * factor), to_halves(v[2] * factor, v[3] * factor),
                      to_halves(v[4] * factor, v[5] * factor), to_halves(v[6] * factor, v[7] * factor));
}

// One block, with a thread for each pair of an output and an input channel.
__global__ void pack_weights(const float* weight, Weights* packed) {
    float values[TAPS], peak = 0.0f;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        values[tap] = weight[threadIdx.x * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[tap]));
    }
    const float unit = unit_for(block_peak<PACK_THREADS / 32>(peak));
    if (threadIdx.x == 0) packed->unit = unit;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        __half* fragment = reinterpret_cast<__half*>(packed->pairs[threadIdx.x / 64][tap]);
        fragment[threadIdx.x % 64] = __float2half(values[tap] * inverse_of(unit));
    }
}

__device__ __forceinline__ Tile this_tile(const Shape& s) {
    const int index = blockIdx.x % s.tiles;
    return {blockIdx.x / s.tiles, index / s.tiles_x * TILE_H, index % s.tiles_x * TILE_W};
}

// Writes the tile's pixels as fp16, and returns their unit. The caller synchronises.
__device__ __forceinline__ float load_tile(uint4 (&pixels)[PIXELS], const float* x, const Shape& s, const Tile& tile) {
    constexpr int ROUNDS = (PIXELS + THREADS - 1) / THREADS;
    const int plane = s.h * s.w;
    const float* image = x + tile.n * C_IN * plane;
    float values[ROUNDS][C_IN], peak = 0.0f;
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        // Past the edge, a repeat of the nearest pixel needs no branch and reaches no output.
        const int pixel = min(round * THREADS + static_cast<int>(threadIdx.x), PIXELS - 1);
        const int row = min(tile.y + pixel / PITCH, s.h - 1), column = min(tile.x + pixel % PITCH, s.w - 1);
        const float* from = image + (row * s.w + column);
#pragma unroll
        for (int c = 0; c < C_IN; ++c, from += plane) {
            values[round][c] = *from;
            peak = fmaxf(peak, fabsf(values[round][c]));
        }
    }
    const float unit = unit_for(block_peak<WARPS>(peak));
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const int pixel = round * THREADS + threadIdx.x;
        if (pixel < PIXELS) pixels[pixel] = eight_halves(values[round], inverse_of(unit));
    }
    return unit;
}

__device__ __forceinline__ void load_weights(uint32_t (&weights)[GROUPS][TAPS], const Weights* packed) {
#pragma unroll
    for (int group = 0; group < GROUPS; ++group)
#pragma unroll
        for (int tap = 0; tap < TAPS; ++tap) weights[group][tap] = packed->pairs[group][tap][threadIdx.x % 32];
}

// Convolves row y of the warp's strip, two taps to a product. The masks can blank the lane's pixels, g and g + 8.
__device__ __forceinline__ void convolve_row(const uint4 (&pixels)[PIXELS], const uint32_t (&weights)[GROUPS][TAPS],
                                             int y, float (&sums)[GROUPS][4], uint32_t mask0, uint32_t mask1) {
    const int lane = threadIdx.x % 32;
    const uint4* corner = &pixels[y * PITCH + threadIdx.x / 32 * 16 + lane % 16];
#pragma unroll
    for (int tap = 0; tap < TAPS; tap += 2) {
        const int next = tap + 1 < TAPS ? tap + 1 : tap;
        uint4 a = load_matrices(corner + (lane < 16 ? tap / K * PITCH + tap % K : next / K * PITCH + next % K));
        a.x &= mask0, a.y &= mask1, a.z &= mask0, a.w &= mask1;
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            if (next > tap)
                mma(sums[group], a, weights[group][tap], weights[group][next]);
            else
                mma_shallow(sums[group], a.x, a.y, weights[group][tap]);
        }
    }
}

// The first pass: the sum and the sum of squares of each channel over a tile.
__global__ void __launch_bounds__(THREADS, 3)
    tile_moments(const float* x, const Weights* packed, double2* moments, Shape s) {
    __shared__ uint4 pixels[PIXELS];
    __shared__ float2 strips[WARPS][C_OUT];
    const Tile tile = this_tile(s);
    const double unit = static_cast<double>(load_tile(pixels, x, s, tile)) * packed->unit;
    uint32_t weights[GROUPS][TAPS];
    load_weights(weights, packed);
    __syncthreads();

    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, column = tile.x + 16 * warp + lane / 4;
    const uint32_t mask0 = column < s.out_w ? ~0u : 0u, mask1 = column + 8 < s.out_w ? ~0u : 0u;
    float2 totals[GROUPS][2] = {};
#pragma unroll 1
    for (int y = 0; y < min(TILE_H, s.out_h - tile.y); ++y) {
        float sums[GROUPS][4] = {};
        convolve_row(pixels, weights, y, sums, mask0, mask1);
#pragma unroll
        for (int i = 0; i < 4 * GROUPS; ++i) {
            const float value = sums[i / 4][i % 4];
            totals[i / 4][i % 2].x += value;
            totals[i / 4][i % 2].y += value * value;
        }
    }
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; ++i) {
        float2 total = totals[i / 2][i % 2];
#pragma unroll
        for (int step = 4; step < 32; step *= 2) {
            total.x += __shfl_xor_sync(ALL_LANES, total.x, step);
            total.y += __shfl_xor_sync(ALL_LANES, total.y, step);
        }
        if (lane < 4) strips[warp][i / 2 * 8 + 2 * lane + i % 2] = total;
    }
    __syncthreads();
    if (threadIdx.x >= C_OUT) return;
    float sum = 0.0f, squares = 0.0f;
    for (int strip = 0; strip < WARPS; ++strip) {
        sum += strips[strip][threadIdx.x].x;
        squares += strips[strip][threadIdx.x].y;
    }
    moments[static_cast<int64_t>(blockIdx.x) * C_OUT + threadIdx.x] = make_double2(sum * unit, squares * unit * unit);
}

// One block for each sample, and one thread for each channel. The tiles' moments leave out the bias, which would
// cost the variance its digits; it joins here, in double precision. Writes the norm as (slope, offset).
__global__ void group_norms(const double2* moments, int tiles, double pixels, const float* bias, const float* gamma,
                            const float* beta, int group_size, double eps, float2* norms) {
    __shared__ double means[C_OUT], variances[C_OUT];
    const int c = threadIdx.x, first = c / group_size * group_size;
    double sum = 0.0, squares = 0.0;
#pragma unroll 8
    for (int tile = 0; tile < tiles; ++tile) {
        const double2 moment = moments[(static_cast<int64_t>(blockIdx.x) * tiles + tile) * C_OUT + c];
        sum += moment.x, squares += moment.y;
    }
    sum /= pixels;
    means[c] = sum + bias[c];
    variances[c] = fmax(squares / pixels - sum * sum, 0.0);
    __syncthreads();

    double mean = 0.0, variance = 0.0;
    for (int i = first; i < first + group_size; ++i) mean += means[i];
    mean /= group_size;
    for (int i = first; i < first + group_size; ++i) variance += variances[i] + (means[i] - mean) * (means[i] - mean);
    const double slope = gamma[c] * rsqrt(variance / group_size + eps);
    norms[static_cast<int64_t>(blockIdx.x) * C_OUT + c] = make_float2(slope, (bias[c] - mean) * slope + beta[c]);
}

// The peak, and the sum of 2^(value - peak), of the pixel at `first` and `first + 1` in four neighbouring lanes.
__device__ __forceinline__ float2 peak_and_total(const float (&values)[GROUPS][4], int first) {
    float peak = fmaxf(values[0][first], values[0][first + 1]), total = 0.0f;
#pragma unroll
    for (int group = 1; group < GROUPS; ++group)
        peak = fmaxf(peak, fmaxf(values[group][first], values[group][first + 1]));
    peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 1));
    peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 2));
#pragma unroll
    for (int group = 0; group < GROUPS; ++group)
        total += fast_exp2(values[group][first] - peak) + fast_exp2(values[group][first + 1] - peak);
    total += __shfl_xor_sync(ALL_LANES, total, 1);
    total += __shfl_xor_sync(ALL_LANES, total, 2);
    return make_float2(peak, total);
}

// The second pass: the same convolution, then the gate and the logsumexp.
__global__ void __launch_bounds__(THREADS, 3)
    gate_logsumexp(const float* x, const Weights* packed, const float* bias, const float2* norms, float* out, Shape s) {
    __shared__ uint4 pixels[PIXELS];
    __shared__ float4 constants[C_OUT];  // slope and offset of the norm, then of the feature in base 2
    const Tile tile = this_tile(s);
    const float unit = load_tile(pixels, x, s, tile) * packed->unit;
    uint32_t weights[GROUPS][TAPS];
    load_weights(weights, packed);
    if (threadIdx.x < C_OUT) {
        const float2 norm = norms[tile.n * C_OUT + threadIdx.x];
        constants[threadIdx.x] = make_float4(norm.x * unit, norm.y, unit * LOG2_E, bias[threadIdx.x] * LOG2_E);
    }
    __syncthreads();

    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, column = tile.x + threadIdx.x / 32 * 16 + g + t % 2 * 8;
    float* to = out + (tile.n * s.out_h + tile.y) * s.out_w + column;
#pragma unroll 1
    for (int y = 0; y < min(TILE_H, s.out_h - tile.y); ++y, to += s.out_w) {
        float values[GROUPS][4] = {};
        convolve_row(pixels, weights, y, values, ~0u, ~0u);
#pragma unroll
        for (int i = 0; i < 4 * GROUPS; ++i) {
            const float4 c = constants[i / 4 * 8 + 2 * t + i % 2];
            float& value = values[i / 4][i % 4];
            const float gate = fast_tanh(value * c.x + c.y);
            // hardswish(gate) = gate * (gate + 3) / 6, as it never saturates for |gate| <= 1.
            value = gate * (gate * (LOG2_E / 6) + LOG2_E / 2) + (value * c.z + c.w);
        }
        const float2 left = peak_and_total(values, 0), right = peak_and_total(values, 2);
        const float2 mine = t == 0 ? left : right;
        if (t < 2 && column < s.out_w) *to = (mine.x + __log2f(mine.y)) * LN_2;
    }
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps) {
    x = dense(x), weight = dense(weight), bias = dense(bias), gamma = dense(gamma), beta = dense(beta);
    TORCH_CHECK(weight.size(1) == C_IN && weight.size(0) == C_OUT && weight.size(2) == K,
                "this kernel supports only 8 -> 64 channels and a 3 x 3 filter");
    TORCH_CHECK(x.dim() == 4 && x.size(1) == C_IN, "x must be (batch, in_channels, height, width)");
    TORCH_CHECK(x.size(2) >= K && x.size(3) >= K, "x is smaller than the filter");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.h = x.size(2), s.w = x.size(3), s.out_h = s.h - K + 1, s.out_w = s.w - K + 1;
    s.tiles_x = (s.out_w + TILE_W - 1) / TILE_W, s.tiles = (s.out_h + TILE_H - 1) / TILE_H * s.tiles_x;
    const int batch = x.size(0), blocks = batch * s.tiles;
    torch::Tensor out = torch::empty({batch, 1, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor packed_memory = torch::empty({sizeof(Weights) / sizeof(float)}, x.options());
    torch::Tensor moment_memory = torch::empty({blocks, C_OUT, 2}, x.options().dtype(torch::kFloat64));
    torch::Tensor norm_memory = torch::empty({batch, C_OUT, 2}, x.options());
    Weights* packed = static_cast<Weights*>(packed_memory.data_ptr());
    double2* moments = static_cast<double2*>(moment_memory.data_ptr());
    float2* norms = static_cast<float2*>(norm_memory.data_ptr());

    pack_weights<<<1, PACK_THREADS, 0, stream>>>(weight.data_ptr<float>(), packed);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    tile_moments<<<blocks, THREADS, 0, stream>>>(x.data_ptr<float>(), packed, moments, s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    group_norms<<<batch, C_OUT, 0, stream>>>(moments, s.tiles, static_cast<double>(s.out_h) * s.out_w,
                                             bias.data_ptr<float>(), gamma.data_ptr<float>(), beta.data_ptr<float>(),
                                             static_cast<int>(C_OUT / groups), eps, norms);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    gate_logsumexp<<<blocks, THREADS, 0, stream>>>(x.data_ptr<float>(), packed, bias.data_ptr<float>(), norms,
                                                   out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps);
"""

extension = load_inline(
    name="conv_groupnorm_lse_tensor_cores",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["conv_groupnorm_lse"],
    extra_cuda_cflags=["-O3"],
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
