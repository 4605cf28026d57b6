"""Both passes of the convolution run on tensor cores, while memory is busy with other samples.

A sample goes through three steps. POOL stores each pooled voxel's 32 channels as fp16, SUM convolves and adds up the
exponentials, and WRITE convolves again and writes the output. SUM needs almost no memory traffic and the others little
else, so one launch mixes the blocks of all three, each step a few samples behind the one before. A counter for each
sample tells a block when the step before it is complete.

Cell (z, y, x) is the 2 x 2 x 2 outputs from (2z, 2y, 2x). Along each axis, tap 1 takes the cell's own voxel to the even
output, and taps 2 and 0 take that voxel and the next to the odd one. So 27 small products make a cell, and none
multiplies a stuffed zero. A block brings 16 x 32 cells to a common unit in shared memory. A warp owns 8 channels, whose
weights fill 108 registers a thread, and takes 16 cells at a time; a lane ends with four adjacent outputs of a row.

It supports 32 -> 64 channels, pooling by 2, a 3 x 3 x 3 filter with stride 2, padding 1 and output padding 1, and a
clamp up to 60 wide, at any batch and volume size. Memory limits it.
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

#include <algorithm>

constexpr int C_IN = 32, C_OUT = 64, TAPS = 27;
constexpr int PIECES = C_IN / 8;  // of 16 bytes in a voxel
constexpr int WARPS = 4, THREADS = 32 * WARPS, PARTS = C_OUT / (8 * WARPS);  // PARTS blocks share a tile
constexpr int TILE_H = 16, TILE_W = 32;                                      // cells
constexpr int LINES = 2 * (TILE_H + 1), VOXELS = LINES * (TILE_W + 1);       // what a tile reads
constexpr int ODD = TILE_W / 2 + 4;  // a line holds its even voxels, and from here, in other banks, its odd ones
constexpr int LINE_PITCH = ODD + TILE_W / 2;
constexpr int HEAD_START = 192;        // blocks of one step, at least, before the next step follows
constexpr double WIDEST_CLAMP = 60.0;  // the sum of e^60 over any volume fits fp32
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;

enum Step { POOL, SUM, WRITE, STEPS };

struct Shape {
    int full_d, full_h, full_w, d, h, w, tiles_y, tiles_x;
    int batch, lag;  // samples by which each step trails the one before
    int64_t voxels;  // pooled, in the whole batch
};

struct Operands {
    const float* x;
    const uint4* weights;  // [8 channels][tap][lane]
    const float* weight_units;
    const float *bias, *scale;
    float low, range;  // of the clamp
};

// What blocks leave for later ones.
struct Scratch {
    uint4* voxels;  // [piece][voxel]
    float* voxel_units;
    float* tile_sums;  // [sample][channel][tile]
    int* started;      // blocks
    int* finished;     // [sample]: its blocks, of all steps
};

using Lines = uint4[LINES][PIECES][LINE_PITCH];
static_assert(sizeof(Lines) < 99 * 1024, "an RTX card gives a block no more");

struct Tile {
    int n, z, y, x;
    int index, part;  // among the sample's tiles, and among the tile's blocks
};

// sum (16 x 8, fp32) += a (16 x 16, fp16) * b (16 x 8, fp16). With g = lane / 4 and t = lane % 4, a lane holds
// columns 2t and 2t + 1 of the sum: row g in sum[0] and sum[1], row g + 8 in sum[2] and sum[3].
__device__ __forceinline__ void mma(float (&sum)[4], uint4 a, uint32_t b0, uint32_t b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b0), "r"(b1));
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

__device__ __forceinline__ uint32_t to_halves(float low, float high) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ uint4 eight_halves(const float* v, float factor) {
    return make_uint4(to_halves(v[0] * factor, v[1] * factor), to_halves(v[2] * factor, v[3] * factor),
                      to_halves(v[4] * factor, v[5] * factor), to_halves(v[6] * factor, v[7] * factor));
}

__device__ __forceinline__ uint32_t scale_halves(uint32_t pair, __half2 factor) {
    const __half2 product = __hmul2(reinterpret_cast<const __half2&>(pair), factor);
    return reinterpret_cast<const uint32_t&>(product);
}

// One warp for each output channel, and one lane for each input channel.
__global__ void pack_weights(const float* weight, __half* packed, float* units) {
    const int co = blockIdx.x, ci = threadIdx.x;
    float values[TAPS], peak = 0.0f;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        values[tap] = weight[(ci * C_OUT + co) * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[tap]));
    }
    const float unit = unit_for(warp_peak(peak));
    if (ci == 0) units[co] = unit;
    const int lane = co % 8 * 4 + ci % 8 / 2, element = ci / 8 * 2 + ci % 2;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap)
        packed[((co / 8 * TAPS + tap) * 32 + lane) * 8 + element] = __float2half(values[tap] * inverse_of(unit));
}

// WIDE means that the input's rows are aligned for 8-byte loads, and the output's for 16-byte stores.
template <bool WIDE>
__device__ __forceinline__ float2 load_pair(const float* from) {
    return WIDE ? __ldcs(reinterpret_cast<const float2*>(from)) : make_float2(from[0], from[1]);
}

// A thread pools one voxel at a time, and stores its 32 channels as fp16 with a unit of their own.
template <bool WIDE>
__device__ __forceinline__ void pool_tile(const float* input, const Scratch& scratch, const Shape& s,
                                          const Tile& tile) {
    const int64_t plane = static_cast<int64_t>(s.full_h) * s.full_w, volume = s.full_d * plane;
#pragma unroll 1
    for (int voxel = tile.part * THREADS + threadIdx.x; voxel < TILE_H * TILE_W; voxel += PARTS * THREADS) {
        const int y = tile.y + voxel / TILE_W, x = tile.x + voxel % TILE_W;
        if (y >= s.h || x >= s.w) continue;
        const float* corner = input + tile.n * (C_IN * volume) + 2 * (tile.z * plane + y * s.full_w + x);
        float means[C_IN], peak = 0.0f;
#pragma unroll
        for (int c = 0; c < C_IN; ++c, corner += volume) {
            float sum = 0.0f;
#pragma unroll
            for (int line = 0; line < 4; ++line) {
                const float2 pair = load_pair<WIDE>(corner + line / 2 * plane + line % 2 * s.full_w);
                sum = sum + pair.x + pair.y;
            }
            means[c] = sum / 8;
            peak = fmaxf(peak, fabsf(means[c]));
        }
        const int64_t index = ((static_cast<int64_t>(tile.n) * s.d + tile.z) * s.h + y) * s.w + x;
        const float unit = unit_for(peak);
        scratch.voxel_units[index] = unit;
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece)
            scratch.voxels[piece * s.voxels + index] = eight_halves(&means[8 * piece], inverse_of(unit));
    }
}

// Fills `lines` with the tile's voxels, all in the largest of their units, and returns that unit.
__device__ __forceinline__ float load_tile(Lines& lines, const Scratch& scratch, const Shape& s, const Tile& tile) {
    constexpr int ROUNDS = (VOXELS + THREADS - 1) / THREADS;
    __shared__ float peaks[WARPS];
    uint4 pieces[ROUNDS][PIECES] = {};
    float units[ROUNDS] = {}, unit = 0.0f;
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const int voxel = round * THREADS + threadIdx.x, line = voxel / (TILE_W + 1);
        const int z = tile.z + line % 2, y = tile.y + line / 2, x = tile.x + voxel % (TILE_W + 1);
        if (line < LINES && z < s.d && y < s.h && x < s.w) {
            const int64_t index = ((static_cast<int64_t>(tile.n) * s.d + z) * s.h + y) * s.w + x;
            units[round] = scratch.voxel_units[index];
#pragma unroll
            for (int piece = 0; piece < PIECES; ++piece)
                pieces[round][piece] = scratch.voxels[piece * s.voxels + index];
        }
    }
#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) unit = fmaxf(unit, units[round]);
    unit = warp_peak(unit);
    if (threadIdx.x % 32 == 0) peaks[threadIdx.x / 32] = unit;
    __syncthreads();
    unit = warp_peak(peaks[threadIdx.x % WARPS]);

#pragma unroll
    for (int round = 0; round < ROUNDS; ++round) {
        const int voxel = round * THREADS + threadIdx.x, line = voxel / (TILE_W + 1), x = voxel % (TILE_W + 1);
        if (line >= LINES) continue;
        const __half2 ratio = __float2half2_rn(units[round] * inverse_of(unit));
#pragma unroll
        for (int piece = 0; piece < PIECES; ++piece) {
            const uint4 p = pieces[round][piece];
            lines[line][piece][x % 2 * ODD + x / 2] = make_uint4(scale_halves(p.x, ratio), scale_halves(p.y, ratio),
                                                                 scale_halves(p.z, ratio), scale_halves(p.w, ratio));
        }
    }
    __syncthreads();
    return unit;
}

// Convolves 16 cells from (y, x) in the tile, into sums[2 pz + py][px]. Rows g and g + 8 are cells 2g and 2g + 1.
__device__ __forceinline__ void multiply_cells(const Lines& lines, const uint4 (&weights)[TAPS], int y, int x,
                                               float (&sums)[4][2][4]) {
    const int lane = threadIdx.x % 32;
#pragma unroll
    for (int neighbour = 0; neighbour < 8; ++neighbour) {
        const int dz = neighbour / 4, dy = neighbour / 2 % 2, dx = neighbour % 2;
        const int shift = lane / 8 % 2 + dx, column = shift % 2 * ODD + shift / 2 + x / 2 + lane % 8;
#pragma unroll
        for (int step = 0; step < 2; ++step) {
            const uint4 a = load_matrices(&lines[2 * (y + dy) + dz][2 * step + lane / 16][column]);
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) {
                const int kz = tap / 9, ky = tap / 3 % 3, kx = tap % 3;
                if ((kz == 0) != dz || (ky == 0) != dy || (kx == 0) != dx) continue;
                const uint4 b = weights[tap];
                mma(sums[2 * (kz != 1) + (ky != 1)][kx != 1], a, step ? b.z : b.x, step ? b.w : b.y);
            }
        }
    }
}

// Rows are 2w floats long, so 8-byte stores are always aligned.
template <bool WIDE>
__device__ __forceinline__ void store_cells(float* to, const float (&e)[4], int x, int w) {
    if (WIDE && x < w) __stcs(reinterpret_cast<float4*>(to), make_float4(e[0], e[1], e[2], e[3]));
    if (!WIDE && x < w) __stcs(reinterpret_cast<float2*>(to), make_float2(e[0], e[1]));
    if (!WIDE && x + 1 < w) __stcs(reinterpret_cast<float2*>(to + 2), make_float2(e[2], e[3]));
}

// Over the eight lanes that share a channel. The fixed order makes the result the same on every run.
__device__ __forceinline__ float channel_sum(float value) {
#pragma unroll
    for (int step = 4; step < 32; step *= 2) value += __shfl_xor_sync(ALL_LANES, value, step);
    return value;
}

// Convolves a tile, and either leaves the sums of its exponentials or writes its outputs.
template <Step STEP, bool WIDE>
__device__ __forceinline__ void convolve_tile(const Operands& in, const Scratch& scratch, float* out, const Shape& s,
                                              const Tile& tile, const Lines& lines, float unit) {
    const int tiles = s.d * s.tiles_y * s.tiles_x;
    const int lane = threadIdx.x % 32, group = tile.part * WARPS + threadIdx.x / 32;
    uint4 weights[TAPS];
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) weights[tap] = in.weights[(group * TAPS + tap) * 32 + lane];

    // With the clamp's ends mapped to 0 and 1, scaling, bias and clamp are one saturating multiply-add.
    const int channel = 8 * group + lane % 4 * 2;
    const int64_t volume = static_cast<int64_t>(tile.n) * C_OUT + channel;
    const float steepness = in.range * LOG2_E;
    float slope[2], offset[2], factor[2] = {1.0f, 1.0f}, totals[2] = {};
#pragma unroll
    for (int c = 0; c < 2; ++c) {
        slope[c] = __fdividef(unit * in.weight_units[channel + c], in.range);
        offset[c] = __fdividef(in.bias[channel + c] - in.low, in.range);
    }
    float* tile_sums = scratch.tile_sums + volume * tiles;
    if (STEP == WRITE) {
        float2 total = {};
#pragma unroll 4
        for (int i = lane / 4; i < tiles; i += 8)
            total.x += __ldcg(&tile_sums[i]), total.y += __ldcg(&tile_sums[tiles + i]);
        factor[0] = in.scale[channel] / channel_sum(total.x), factor[1] = in.scale[channel + 1] / channel_sum(total.y);
    }

    const int rows = min(TILE_H, s.h - tile.y), out_w = 2 * s.w, out_plane = 2 * s.h * out_w;
    const int64_t out_volume = static_cast<int64_t>(2 * s.d) * out_plane;
    float* corner = out + ((volume * s.d + tile.z) * 2 * out_plane + 2 * tile.y * out_w);
#pragma unroll 2
    for (int strip = 0; strip < rows * (TILE_W / 16); ++strip) {
        const int y = strip / (TILE_W / 16), first = strip % (TILE_W / 16) * 16, x = tile.x + first + lane / 4 * 2;
        float sums[4][2][4] = {};
        multiply_cells(lines, weights, y, first, sums);
#pragma unroll
        for (int c = 0; c < 2; ++c) {
            float left = 0.0f, right = 0.0f;
#pragma unroll
            for (int line = 0; line < 4; ++line) {
                float e[4];
#pragma unroll
                for (int i = 0; i < 4; ++i) {
                    const float clamped = __saturatef(sums[line][i % 2][i / 2 * 2 + c] * slope[c] + offset[c]);
                    e[i] = fast_exp2(clamped * steepness) * factor[c];
                }
                left += e[0] + e[1], right += e[2] + e[3];
                const int within = line / 2 * out_plane + (2 * y + line % 2) * out_w + 2 * x;
                if (STEP == WRITE) store_cells<WIDE>(corner + c * out_volume + within, e, x, s.w);
            }
            totals[c] += (x < s.w ? left : 0.0f) + (x + 1 < s.w ? right : 0.0f);
        }
    }
    if (STEP == WRITE) return;
    const float first = channel_sum(totals[0]), second = channel_sum(totals[1]);
    if (lane < 4) tile_sums[tile.index] = first, tile_sums[tiles + tile.index] = second;
}

// What the blocks that were counted wrote is visible after this. They all started earlier, so the wait ends.
__device__ __forceinline__ void wait_for_blocks(const int* finished, int count) {
    for (int seen = 0; threadIdx.x == 0 && seen < count;)
        asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(finished) : "memory");
    __syncthreads();
}

__device__ __forceinline__ void count_block(int* finished) {
    __syncthreads();
    if (threadIdx.x == 0) asm volatile("red.release.gpu.global.add.s32 [%0], 1;" ::"l"(finished) : "memory");
}

// Blocks are numbered in the order in which they really start, which blockIdx does not promise.
template <bool WIDE>
__global__ void __launch_bounds__(THREADS, 2) deconvolve(Operands in, Scratch scratch, float* out, Shape s) {
    extern __shared__ uint4 memory[];
    __shared__ unsigned job;  // [sample][tile][step][part]
    Lines& lines = *reinterpret_cast<Lines*>(memory);
    if (threadIdx.x == 0) job = atomicAdd(scratch.started, 1);
    __syncthreads();

    const int tiles = s.d * s.tiles_y * s.tiles_x, part = job % PARTS, step = job / PARTS % STEPS;
    const int n = job / (STEPS * PARTS) / tiles - step * s.lag, index = job / (STEPS * PARTS) % tiles;
    if (n < 0 || n >= s.batch) return;
    const int row = index / s.tiles_x;
    const Tile tile = {n, row / s.tiles_y, row % s.tiles_y * TILE_H, index % s.tiles_x * TILE_W, index, part};

    if (step == POOL) {
        pool_tile<WIDE>(in.x, scratch, s, tile);
    } else {
        wait_for_blocks(&scratch.finished[n], step * tiles * PARTS);
        const float unit = load_tile(lines, scratch, s, tile);
        if (step == WRITE) return convolve_tile<WRITE, WIDE>(in, scratch, out, s, tile, lines, unit);
        convolve_tile<SUM, WIDE>(in, scratch, out, s, tile, lines, unit);
    }
    count_block(&scratch.finished[n]);
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor deconv3d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor scale,
                               int64_t pool, int64_t stride, int64_t padding, int64_t output_padding, double low,
                               double high) {
    x = dense(x), weight = dense(weight), bias = dense(bias), scale = dense(scale);
    TORCH_CHECK(weight.size(0) == C_IN && weight.size(1) == C_OUT && weight.size(2) == 3 && pool == 2 && stride == 2 &&
                    padding == 1 && output_padding == 1,
                "this kernel supports only 32 -> 64 channels, pooling by 2, and a 3 x 3 x 3 filter with stride 2, "
                "padding 1 and output padding 1");
    TORCH_CHECK(low < high && high - low <= WIDEST_CLAMP, "this kernel supports only a clamp up to 60 wide");
    TORCH_CHECK(x.dim() == 5 && x.size(1) == C_IN, "x must be (batch, in_channels, depth, height, width)");
    TORCH_CHECK(x.size(2) >= pool && x.size(3) >= pool && x.size(4) >= pool, "x is smaller than the pooling window");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.full_d = x.size(2), s.full_h = x.size(3), s.full_w = x.size(4);
    s.d = s.full_d / 2, s.h = s.full_h / 2, s.w = s.full_w / 2;
    s.tiles_y = (s.h + TILE_H - 1) / TILE_H, s.tiles_x = (s.w + TILE_W - 1) / TILE_W;
    const int batch = x.size(0), tiles = s.d * s.tiles_y * s.tiles_x;
    s.voxels = x.size(0) * s.d * s.h * s.w;
    torch::Tensor out = torch::empty({batch, C_OUT, 2 * s.d, 2 * s.h, 2 * s.w}, x.options());
    if (out.numel() == 0) return out;

    const auto halves = x.options().dtype(torch::kFloat16);
    torch::Tensor packed = torch::empty({weight.numel()}, halves), weight_units = torch::empty({C_OUT}, x.options());
    torch::Tensor counters = torch::empty({1 + batch}, x.options().dtype(torch::kInt32));
    C10_CUDA_CHECK(cudaMemsetAsync(counters.data_ptr(), 0, counters.numel() * sizeof(int), stream));
    pack_weights<<<C_OUT, 32, 0, stream>>>(weight.data_ptr<float>(), static_cast<__half*>(packed.data_ptr()),
                                           weight_units.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    Operands in;
    in.x = x.data_ptr<float>(), in.bias = bias.data_ptr<float>(), in.scale = scale.data_ptr<float>();
    in.weights = static_cast<const uint4*>(packed.data_ptr()), in.weight_units = weight_units.data_ptr<float>();
    in.low = low, in.range = high - low;
    torch::Tensor voxels = torch::empty({s.voxels, C_IN}, halves), voxel_units = torch::empty({s.voxels}, x.options());
    torch::Tensor tile_sums = torch::empty({batch, C_OUT, tiles}, x.options());
    const Scratch scratch = {static_cast<uint4*>(voxels.data_ptr()), voxel_units.data_ptr<float>(),
                             tile_sums.data_ptr<float>(), counters.data_ptr<int>(), counters.data_ptr<int>() + 1};

    s.batch = batch, s.lag = std::min(batch, 1 + (HEAD_START - 1) / (tiles * PARTS));
    const int blocks = (batch + (STEPS - 1) * s.lag) * tiles * STEPS * PARTS;
    const bool wide = s.full_w % 4 == 0 && reinterpret_cast<uintptr_t>(in.x) % sizeof(float2) == 0;
    const auto kernel = wide ? deconvolve<true> : deconvolve<false>;
    C10_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Lines)));
    kernel<<<blocks, THREADS, sizeof(Lines), stream>>>(in, scratch, out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor deconv3d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor scale,
                               int64_t pool, int64_t stride, int64_t padding, int64_t output_padding, double low,
                               double high);
"""

extension = load_inline(
    name="deconv3d_softmax_tensor_cores",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["deconv3d_softmax"],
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
