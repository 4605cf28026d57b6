"""Tensor-core warps keep the weights in registers and feed softmax warps.

Cell (i, j) is the 2 x 2 outputs (2i - 1 + py, 2j - 1 + px). All four read the same inputs (i - dy, j - dx), through tap
(py + 2dy, px + 2dx), so the layer is one matrix product of depth 4 x 64. An image's cells are numbered straight through
a grid of at least (H + 1) x (W + 1), which reads as zeros outside the image: rows 129 wide then waste nothing.

A block stays on its multiprocessor, serves one py, and takes tiles of 63 cells.

- Eight matrix warps own 16 channels each, and hold those weights in 128 registers a thread. They scale a tile's inputs
  into fp16 and multiply it in four chunks of 16 cells. Between products, they start the copies of the next tile.
- Four softmax warps take a chunk each through shared memory. A lane owns one pixel with all its 128 channels, so the
  softmax needs no communication and a warp's stores are contiguous.

Signals pass the chunks along, so tensor cores, exponentials and stores all run at the same time.

A partly written 32-byte sector is slow, and planes of 129 x 129 start anywhere in one. But channels that are equal
modulo 8, a class, start at the same place. For each class, a softmax warp leaves its last few pixels to the next warp,
and tiles overlap by a sector, so that only the ends of rows are partial.

It supports 64 -> 128 channels and a 4 x 4 filter with stride 2 and padding 1, at any batch and image size. The matrix
warps limit it: the weights leave them few registers in which to hide latency.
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

constexpr int C_IN = 64, C_OUT = 128, TAPS = 16;
constexpr int MATRIX_WARPS = 8, MATRIX_THREADS = 32 * MATRIX_WARPS;
constexpr int CHUNKS = 4;  // in a tile, and there is a softmax warp for each
constexpr int THREADS = MATRIX_THREADS + 32 * CHUNKS;
constexpr int SLOTS = 16 * CHUNKS;  // input pixels in each of a tile's two rows
constexpr int CELLS = SLOTS - 1;    // cell c reads slots c and c + 1
constexpr int FRAGMENTS = 32;       // of weights in a warp: [dy][dx][16 input channels][px]
constexpr int SECTOR = 8;           // floats; also the number of classes of channels
constexpr int CLASS = C_OUT / SECTOR;        // channels in a class
constexpr int ADVANCE = CELLS - SECTOR / 2;  // cells from one tile to the next
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;

// These paddings keep shared memory free of bank conflicts.
constexpr int SLOT_PITCH = C_IN / 8 + 1;  // in 16-byte pieces
constexpr int ODD_SLOTS = SLOTS / 2 + 4;  // even slots come first, and odd ones start here
constexpr int PIXEL_PITCH = C_OUT + 4;

struct Shape {
    int h, w, out_h, out_w;
    int pitch;  // cells in a row of the grid
    int image_tiles, tiles;
};

// An mbarrier, whose phases are the block's turns, one for each tile. `bar.arrive` would serve too, but racecheck
// reports a race on whatever is handed over with it.
using Signal = uint64_t;

struct Shared {
    float raw[C_IN / 2][MATRIX_THREADS];  // each thread reads back only what it copied
    uint4 inputs[2][(ODD_SLOTS + SLOTS / 2) * SLOT_PITCH];
    float logits[2][32 * PIXEL_PITCH + 32];
    float tails[CHUNKS - 1][SECTOR - 1][PIXEL_PITCH];  // a chunk's last pixels: exponentials, then their factor
    Signal logits_written[CHUNKS], logits_read[CHUNKS], tail_written[CHUNKS - 1], tail_read[CHUNKS - 1];
    float2 affine[C_OUT];  // unit of the weights and bias, in base 2
    float shift[C_OUT];    // the bias inside the sigmoid, times the slope
    float peaks[MATRIX_WARPS];
};
static_assert(sizeof(Shared) <= 99 * 1024, "an RTX card gives a block no more");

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

// Starts a copy of one float to shared memory, or of a zero if it is not `valid`.
__device__ __forceinline__ void copy_float(float* to, const float* from, bool valid) {
    const uint32_t address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(address), "l"(from), "r"(valid ? 4 : 0)
                 : "memory");
}

__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

__device__ __forceinline__ void sync_matrix_warps() {
    asm volatile("bar.sync 1, %0;" ::"n"(MATRIX_THREADS) : "memory");
}

__device__ __forceinline__ void create(Signal& signal, int threads) {
    const uint32_t address = __cvta_generic_to_shared(&signal);
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(threads) : "memory");
}

__device__ __forceinline__ void give(Signal& signal) {
    const uint32_t address = __cvta_generic_to_shared(&signal);
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address) : "memory");
}

#if __CUDA_ARCH__ >= 900
#define POLL "mbarrier.try_wait"  // sleeps between polls
#else
#define POLL "mbarrier.test_wait"
#endif

// Returns when all the signal's threads have given it in this turn, and at once for turn -1.
__device__ __forceinline__ void wait_for(Signal& signal, int turn) {
    const uint32_t address = __cvta_generic_to_shared(&signal);
    for (uint32_t done = 0; !done;)
        asm volatile("{ .reg .pred p; " POLL ".parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                     : "=r"(done)
                     : "r"(address), "r"(turn & 1)
                     : "memory");
}

// As an `if`, this would pull the arithmetic before it into a branch.
__device__ __forceinline__ void store_if(bool valid, float* to, float value) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f32 [%0], %1; }" ::"l"(to), "f"(value),
                 "r"(static_cast<int>(valid)));
}

__device__ __forceinline__ float fast_exp2(float value) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
    return value;
}

__device__ __forceinline__ float fast_reciprocal(float value) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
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

__device__ __forceinline__ uint32_t to_halves(float low, float high) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
}

__device__ __forceinline__ uint4 eight_halves(const float* v, float factor) {
    return make_uint4(to_halves(v[0] * factor, v[1] * factor), to_halves(v[2] * factor, v[3] * factor),
                      to_halves(v[4] * factor, v[5] * factor), to_halves(v[6] * factor, v[7] * factor));
}

// On chip the channels are sorted by class.
__device__ __forceinline__ int channel_at(int place) { return place % CLASS * SECTOR + place / CLASS; }

// One warp for each output channel writes its weights in the order in which the matrix warps load them.
// Rows g and g + 8 of a fragment are the adjacent places 2g and 2g + 1.
__global__ void pack_weights(const float* weight, __half* packed, float* units) {
    const int place = blockIdx.x, co = channel_at(place), tap = threadIdx.x % TAPS, ky = tap / 4, kx = tap % 4;
    float values[C_IN / 2], peak = 0.0f;
#pragma unroll
    for (int i = 0; i < C_IN / 2; ++i) {
        values[i] = weight[((2 * i + threadIdx.x / TAPS) * C_OUT + co) * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[i]));
    }
    const float unit = unit_for(warp_peak(peak));
    if (threadIdx.x == 0) units[place] = unit;
#pragma unroll
    for (int i = 0; i < C_IN / 2; ++i) {
        const int ci = 2 * i + threadIdx.x / TAPS;
        const int warp = ky % 2 * MATRIX_WARPS + place / 16, lane = place % 16 / 2 * 4 + ci % 8 / 2;
        const int fragment = ky / 2 * 16 + kx / 2 * 8 + ci / 16 * 2 + kx % 2;
        const int element = ci % 16 / 8 * 4 + place % 2 * 2 + ci % 2;
        packed[((warp * FRAGMENTS + fragment) * 32 + lane) * 8 + element] = __float2half(values[i] * inverse_of(unit));
    }
}

struct Tile {
    int n, first;  // the image, and the first cell in it
};

// Tiles overlap by a sector, and an image's first one starts a sector early.
__device__ __forceinline__ Tile locate(unsigned tile, const Shape& s) {
    return {static_cast<int>(tile / s.image_tiles), static_cast<int>(tile % s.image_tiles) * ADVANCE - SECTOR / 2};
}

struct Source {
    const float* from;
    bool valid;
};

// A matrix thread fetches half the channels of one slot in one of the two rows.
__device__ __forceinline__ Source source_of(const float* x, const Shape& s, int index) {
    const Tile tile = locate(index, s);
    const int slot = threadIdx.x % SLOTS, dy = threadIdx.x / SLOTS % 2, half = threadIdx.x / (2 * SLOTS);
    const unsigned cell = tile.first + slot - 1 - dy * s.pitch, i = cell / s.pitch, j = cell % s.pitch;
    const bool valid = index < s.tiles && i < s.h && j < s.w;  // before the first cell, i is huge
    const int plane = s.h * s.w;
    return {valid ? x + static_cast<int64_t>(2 * tile.n + half) * (C_IN / 2) * plane + (i * s.w + j) : x, valid};
}

// Starts to copy the source's next channels. Between products, the copies go out while the tensor cores work.
template <int COUNT>
__device__ __forceinline__ void fetch_channels(Shared& shared, Source& source, const Shape& s, int first) {
#pragma unroll
    for (int c = first; c < first + COUNT; ++c, source.from += s.h * s.w)
        copy_float(&shared.raw[c][threadIdx.x], source.from, source.valid);
}

// Turns the fetched tile into fp16, and returns its unit.
__device__ __forceinline__ float convert_tile(Shared& shared) {
    wait_for_copies();
    float peak = 0.0f;
#pragma unroll
    for (int c = 0; c < C_IN / 2; ++c) peak = fmaxf(peak, fabsf(shared.raw[c][threadIdx.x]));
    peak = warp_peak(peak);
    if (threadIdx.x % 32 == 0) shared.peaks[threadIdx.x / 32] = peak;
    sync_matrix_warps();  // also: every warp is done with the last tile's inputs
    const float unit = unit_for(warp_peak(shared.peaks[threadIdx.x % MATRIX_WARPS]));

    const int slot = threadIdx.x % SLOTS, dy = threadIdx.x / SLOTS % 2, half = threadIdx.x / (2 * SLOTS);
    uint4* to = &shared.inputs[dy][(slot % 2 * ODD_SLOTS + slot / 2) * SLOT_PITCH + 4 * half];
#pragma unroll
    for (int piece = 0; piece < 4; ++piece) {
        float values[8];
#pragma unroll
        for (int c = 0; c < 8; ++c) values[c] = shared.raw[8 * piece + c][threadIdx.x];
        to[piece] = eight_halves(values, inverse_of(unit));
    }
    return unit;
}

// sums[odd][px] covers the chunk's 8 even or 8 odd cells. With that split, the right-hand inputs of the even cells
// are the left-hand inputs of the odd ones, and three loads serve four products. Each load feeds all four sums in
// turn, since a product has to wait for the last one into the same sum. The first two chunks also fetch `source`.
__device__ __forceinline__ void multiply_chunk(Shared& shared, const uint4 (&weights)[FRAGMENTS], int chunk,
                                               float (&sums)[2][2][4], Source& source, const Shape& s) {
    const int lane = threadIdx.x % 32, row = 8 * chunk + lane % 8;
    const int inner = (ODD_SLOTS + row) * SLOT_PITCH + lane / 8, outer = (row + lane / 16) * SLOT_PITCH + lane / 8 % 2;
#pragma unroll
    for (int part = 0; part < 4; ++part) {
        const int dy = part / 2, half = part % 2;
        const uint4 between = load_matrices(&shared.inputs[dy][inner + 4 * half]);
#pragma unroll
        for (int step = 0; step < 2; ++step) {
            const uint4 beside = load_matrices(&shared.inputs[dy][outer + 4 * half + 2 * step]);
            const uint4 *right = &weights[dy * 16 + (2 * half + step) * 2], *left = right + 8;  // dx = 0 and 1
            const uint32_t b0 = step ? between.z : between.x, b1 = step ? between.w : between.y;
            for (int px = 0; px < 2; ++px) mma(sums[0][px], right[px], b0, b1);
            for (int px = 0; px < 2; ++px) mma(sums[1][px], left[px], b0, b1);
            for (int px = 0; px < 2; ++px) mma(sums[0][px], left[px], beside.x, beside.y);
            for (int px = 0; px < 2; ++px) mma(sums[1][px], right[px], beside.z, beside.w);
        }
        if (chunk < 2) fetch_channels<4>(shared, source, s, 16 * chunk + 4 * part);
    }
}

__device__ __forceinline__ int logits_of(int pixel) { return pixel * PIXEL_PITCH + pixel / 8 * 8; }

__device__ __forceinline__ void hand_over(Shared& shared, int turn, int chunk, const float (&sums)[2][2][4],
                                          float unit) {
    const int lane = threadIdx.x % 32, place = threadIdx.x / 32 * 16 + lane / 4 * 2;
    const float2 first = shared.affine[place], second = shared.affine[place + 1];
    float* to = &shared.logits[chunk % 2][logits_of(lane % 4 * 8) + place];
    wait_for(shared.logits_read[chunk ^ 2], chunk < 2 ? turn - 1 : turn);  // the last chunk in this buffer
#pragma unroll
    for (int pixel = 0; pixel < 8; ++pixel) {
        const float(&sum)[4] = sums[pixel / 2 % 2][pixel % 2];
        *reinterpret_cast<float2*>(to + pixel * PIXEL_PITCH) = make_float2(
            sum[pixel / 4] * (unit * first.x) + first.y, sum[2 + pixel / 4] * (unit * second.x) + second.y);
    }
    give(shared.logits_written[chunk]);
}

__device__ __forceinline__ void run_matrix_warp(Shared& shared, const float* x, const uint4* packed, const Shape& s) {
    Source source = source_of(x, s, blockIdx.y);
    fetch_channels<C_IN / 2>(shared, source, s, 0);
    uint4 weights[FRAGMENTS];
    const uint4* mine = packed + (blockIdx.x * MATRIX_WARPS + threadIdx.x / 32) * FRAGMENTS * 32 + threadIdx.x % 32;
#pragma unroll
    for (int i = 0; i < FRAGMENTS; ++i) weights[i] = mine[32 * i];

    for (int tile = blockIdx.y, turn = 0; tile < s.tiles; tile += gridDim.y, ++turn) {
        const float unit = convert_tile(shared);
        sync_matrix_warps();
        source = source_of(x, s, tile + gridDim.y);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; ++chunk) {
            float sums[2][2][4] = {};
            multiply_chunk(shared, weights, chunk, sums, source, s);
            hand_over(shared, turn, chunk, sums, unit);
        }
    }
    wait_for_copies();
}

// Replaces the logits by their exponentials, and returns the sum. Four partial results keep the chains short.
__device__ __forceinline__ float exponentiate(float (&values)[C_OUT]) {
    float peaks[4] = {values[0], values[1], values[2], values[3]}, totals[4] = {};
#pragma unroll
    for (int c = 4; c < C_OUT; ++c) peaks[c % 4] = fmaxf(peaks[c % 4], values[c]);
    const float peak = fmaxf(fmaxf(peaks[0], peaks[1]), fmaxf(peaks[2], peaks[3]));
#pragma unroll
    for (int c = 0; c < C_OUT; ++c) {
        values[c] = fast_exp2(values[c] - peak);
        totals[c % 4] += values[c];
    }
    return (totals[0] + totals[1]) + (totals[2] + totals[3]);
}

template <int COUNT>
__device__ __forceinline__ void copy_fours(float* to, const float* from) {
#pragma unroll
    for (int i = 0; i < COUNT; i += 4) *reinterpret_cast<float4*>(to + i) = *reinterpret_cast<const float4*>(from + i);
}

// Where a tile's pixel lies in a plane, or -1 if it lies outside.
__device__ __forceinline__ int offset_of(int pixel, Tile tile, const Shape& s) {
    const int cell = tile.first + (pixel >> 1);
    const int oy = 2 * (cell / s.pitch) - 1 + blockIdx.x, ox = 2 * (cell % s.pitch) - 1 + (pixel & 1);
    return oy >= 0 && oy < s.out_h && ox >= 0 && ox < s.out_w ? oy * s.out_w + ox : -1;
}

// How far into its sector the first pixel of each of a tile's chunks lies, in class k. The grid's pitch keeps
// this true past the end of a row: the block's next row is as far on in pixels as in memory, modulo a sector.
__device__ __forceinline__ int phase_of(int k, Tile tile, const Shape& s) {
    return (k * (s.out_h * s.out_w % SECTOR) + 2 * tile.first - 1 + (blockIdx.x - 1) * s.out_w) % SECTOR;
}

// A lane whose pixel is in a sector that runs on into the next chunk leaves it to that chunk's warp, and stores the
// same lane's pixel of the chunk before instead. Returns the factor of that pixel.
__device__ __forceinline__ float trade_tails(Shared& shared, float (&values)[C_OUT], float factor, int turn, Tile tile,
                                             const Shape& s) {
    const int lane = threadIdx.x % 32, chunk = threadIdx.x / 32 - MATRIX_WARPS, from_end = 31 - lane;
    const bool in_tail = from_end < SECTOR - 1;
    if (chunk < CHUNKS - 1) {
        wait_for(shared.tail_read[chunk], turn - 1);
        if (in_tail) {
            copy_fours<C_OUT>(shared.tails[chunk][from_end], values);
            shared.tails[chunk][from_end][C_OUT] = factor;
        }
        give(shared.tail_written[chunk]);
    }
    if (chunk > 0) {
        wait_for(shared.tail_written[chunk - 1], turn);
#pragma unroll
        for (int k = 0; k < SECTOR; ++k)
            if (from_end < phase_of(k, tile, s))
                copy_fours<CLASS>(&values[k * CLASS], &shared.tails[chunk - 1][from_end][k * CLASS]);
        if (in_tail) factor = shared.tails[chunk - 1][from_end][C_OUT];
        give(shared.tail_read[chunk - 1]);
    }
    return factor;
}

__device__ __forceinline__ void run_softmax_warp(Shared& shared, float* out, const Shape& s, float slope) {
    const int lane = threadIdx.x % 32, pixel = threadIdx.x - MATRIX_THREADS, chunk = pixel / 32;
    const int plane = s.out_h * s.out_w;

    for (int index = blockIdx.y, turn = 0; index < s.tiles; index += gridDim.y, ++turn) {
        const Tile tile = locate(index, s);
        const int own_offset = offset_of(pixel, tile, s), traded_offset = offset_of(pixel - 32, tile, s);

        alignas(16) float values[C_OUT];
        wait_for(shared.logits_written[chunk], turn);
        copy_fours<C_OUT>(values, &shared.logits[chunk % 2][logits_of(lane)]);
        give(shared.logits_read[chunk]);
        const float own_factor = slope * fast_reciprocal(exponentiate(values));
        const float traded_factor = trade_tails(shared, values, own_factor, turn, tile, s);

#pragma unroll
        for (int k = 0; k < SECTOR; ++k) {
            const int phase = phase_of(k, tile, s);
            const bool traded = lane + phase >= 32;
            const int offset = traded ? traded_offset : own_offset;
            const float factor = traded ? traded_factor : own_factor;
            // A sector belongs to the tile in whose advance it starts.
            const int start = pixel - (traded ? 32 : 0) - (lane + phase) % SECTOR;
            const bool mine = offset >= 0 && start >= 0 && start < 2 * ADVANCE;
            float* to = out + (static_cast<int64_t>(tile.n) * C_OUT + k) * plane + offset;
            __syncwarp();  // keeps the compiler from working so far ahead that it spills
#pragma unroll
            for (int c = k * CLASS; c < (k + 1) * CLASS; ++c, to += SECTOR * static_cast<int64_t>(plane))
                store_if(mine, to, 0.5f + 0.5f * fast_tanh(values[c] * factor + shared.shift[c]));
        }
    }
}

// blockIdx.x is py, and blockIdx.y the first tile.
__global__ void __launch_bounds__(THREADS, 1)
    deconvolve(const float* x, const uint4* packed, const float* units, const float* conv_bias, const float* bias,
               float* out, Shape s, float scale) {
    extern __shared__ uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    const float slope = scale / 2;  // sigmoid(scale * v) = (1 + tanh(slope * v)) / 2
    if (threadIdx.x < C_OUT) {
        const int channel = channel_at(threadIdx.x);
        shared.affine[threadIdx.x] = make_float2(units[threadIdx.x] * LOG2_E, conv_bias[channel] * LOG2_E);
        shared.shift[threadIdx.x] = slope * bias[channel];
    }
    if (const int chunk = threadIdx.x; chunk < CHUNKS) {
        create(shared.logits_written[chunk], MATRIX_THREADS), create(shared.logits_read[chunk], 32);
        if (chunk < CHUNKS - 1) create(shared.tail_written[chunk], 32), create(shared.tail_read[chunk], 32);
    }
    __syncthreads();
    if (threadIdx.x < MATRIX_THREADS)
        run_matrix_warp(shared, x, packed, s);
    else
        run_softmax_warp(shared, out, s, slope);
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
    const int64_t cells = x.size(0) * (x.size(2) + 1) * (x.size(3) + 1);
    TORCH_CHECK(cells < (1 << 29), "this kernel supports only batches of fewer than 2^29 input pixels");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.h = x.size(2), s.w = x.size(3), s.out_h = 2 * s.h + output_padding, s.out_w = 2 * s.w + output_padding;
    s.pitch = s.w + 1 + ((s.out_w - s.w - 1) & 3);  // see phase_of
    s.image_tiles = ((s.h + 1) * s.pitch + SECTOR / 2 + ADVANCE - 1) / ADVANCE, s.tiles = x.size(0) * s.image_tiles;
    torch::Tensor out = torch::empty({x.size(0), C_OUT, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor packed = torch::empty({weight.numel()}, x.options().dtype(torch::kFloat16));
    torch::Tensor units = torch::empty({C_OUT}, x.options());
    pack_weights<<<C_OUT, 32, 0, stream>>>(weight.data_ptr<float>(), static_cast<__half*>(packed.data_ptr()),
                                           units.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    int processors = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, x.get_device()));
    C10_CUDA_CHECK(cudaFuncSetAttribute(deconvolve, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
    const dim3 grid(2, std::clamp(processors / 2, 1, s.tiles));
    deconvolve<<<grid, THREADS, sizeof(Shared), stream>>>(
        x.data_ptr<float>(), static_cast<const uint4*>(packed.data_ptr()), units.data_ptr<float>(),
        conv_bias.data_ptr<float>(), bias.data_ptr<float>(), out.data_ptr<float>(), s, static_cast<float>(scale));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale);
"""

extension = load_inline(
    name="deconv2d_softmax_tensor_cores",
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
