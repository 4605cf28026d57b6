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

A softmax subtracts its peak only to keep the exponentials in range. The largest input of a tile and the weights bound
its logits, so a tile whose bound is small enough skips that step.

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
constexpr int LOADS = 12;                    // of inputs for a chunk: [dy][32 input channels][3]
constexpr int AHEAD = 1;                     // loads by which the inputs run ahead of their products
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;
constexpr float SAFE_LOGIT = 64.0f;  // in base 2: exponentials of logits within +- this are far inside fp32's range

// These paddings keep shared memory free of bank conflicts.
constexpr int SLOT_PITCH = C_IN / 8 + 1;  // in 16-byte pieces
constexpr int ODD_SLOTS = SLOTS / 2 + 4;  // even slots come first, and odd ones start here
constexpr int PIXEL_PITCH = C_OUT + 4;

// Divides numbers from 0 to 2^31 - 1 with a product and a shift, where `/` takes some twenty instructions.
struct Divisor {
    unsigned multiplier, shift;
};

Divisor divisor_for(unsigned value) {
    unsigned shift = 0;
    while ((1ull << shift) < value) ++shift;
    return {static_cast<unsigned>((((1ull << shift) - value) << 32) / value + 1), shift};
}

__device__ __forceinline__ int divide(unsigned number, Divisor by) {
    return (__umulhi(number, by.multiplier) + number) >> by.shift;
}

struct Shape {
    int h, w, out_h, out_w;
    int pitch;  // cells in a row of the grid
    int image_tiles, tiles;
    Divisor by_pitch, by_image_tiles;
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
    alignas(16) float2 affine[C_OUT];  // unit of the weights and bias, in base 2
    float shift[C_OUT];                // the bias inside the sigmoid, times the slope
    float peaks[MATRIX_WARPS];
    float units[2];   // of the tiles in even and odd turns
    float safe_unit;  // tiles with a smaller unit have safe logits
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
__device__ __forceinline__ uint4 load_matrices(uint32_t address) {
    uint4 m;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(m.x), "=r"(m.y), "=r"(m.z), "=r"(m.w)
                 : "r"(address)
                 : "memory");
    return m;
}

__device__ __forceinline__ void store_pair(uint32_t address, float first, float second) {
    asm volatile("st.shared.v2.f32 [%0], {%1, %2};" ::"r"(address), "f"(first), "f"(second) : "memory");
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

// Stores unless the pixel's offset is negative. As an `if`, this would pull the arithmetic before it into a branch.
__device__ __forceinline__ void store_pixel(int offset, float* to, float value) {
    asm volatile("{ .reg .pred p; setp.ge.s32 p, %0, 0; @p st.global.f32 [%1], %2; }" ::"r"(offset), "l"(to),
                 "f"(value));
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

// The compiler knows that the result is the same in all lanes, and keeps what follows from it in uniform registers.
__device__ __forceinline__ int uniform(int value) { return __shfl_sync(ALL_LANES, value, 0); }

// threadIdx.y is 0, but the compiler takes the sum to differ between lanes. A pointer then steps by a multiple of it in
// one instruction, and not two.
__device__ __forceinline__ int per_lane(int value) { return value + threadIdx.y; }

// Inputs whose unit is below the result keep a channel's logits safe. Each lane brings the sum of the magnitudes of its
// weights, and a logit uses those of eight lanes.
__device__ __forceinline__ float safe_unit_for(float magnitudes, float bias) {
    return fmaxf((SAFE_LOGIT / LOG2_E - fabsf(bias)) / (8 * warp_peak(magnitudes)) / (1 << 15), 0.0f);
}

// The least of all channels' safe units, found by one warp.
__device__ __forceinline__ float least_of(const float* safe_units) {
    const float4 four = reinterpret_cast<const float4*>(safe_units)[threadIdx.x % 32];
    const float least = fminf(fminf(four.x, four.y), fminf(four.z, four.w));
    return __int_as_float(__reduce_min_sync(ALL_LANES, __float_as_int(least)));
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
// `units` has the places' own units, then their safe units for the inputs.
__global__ void pack_weights(const float* weight, const float* conv_bias, __half* packed, float* units) {
    const int place = blockIdx.x, co = channel_at(place), tap = threadIdx.x % TAPS, ky = tap / 4, kx = tap % 4;
    float values[C_IN / 2], peak = 0.0f, magnitudes = 0.0f;
#pragma unroll
    for (int i = 0; i < C_IN / 2; ++i) {
        values[i] = weight[((2 * i + threadIdx.x / TAPS) * C_OUT + co) * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[i]));
        magnitudes += fabsf(values[i]);
    }
    const float unit = unit_for(warp_peak(peak)), safe_unit = safe_unit_for(magnitudes, conv_bias[co]);
    if (threadIdx.x == 0) units[place] = unit, units[C_OUT + place] = safe_unit;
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
__device__ __forceinline__ Tile locate(int index, const Shape& s) {
    const int n = divide(index, s.by_image_tiles);
    return {n, (index - n * s.image_tiles) * ADVANCE - SECTOR / 2};
}

struct Cell {
    int i, j;
};

// All the cells before an image's first one are in row -1.
__device__ __forceinline__ Cell cell_at(int number, const Shape& s) {
    const int i = number < 0 ? -1 : divide(number, s.by_pitch);
    return {i, number - i * s.pitch};
}

struct Source {
    const float* from;
    bool valid;
};

// A matrix thread fetches half the channels of one slot in one of the two rows.
__device__ __forceinline__ Source source_of(const float* x, const Shape& s, int index) {
    const Tile tile = locate(index, s);
    const int slot = threadIdx.x % SLOTS, dy = threadIdx.x / SLOTS % 2, half = threadIdx.x / (2 * SLOTS);
    const Cell cell = cell_at(tile.first + slot - 1 - dy * s.pitch, s);
    const bool valid = index < s.tiles && cell.i >= 0 && cell.i < s.h && cell.j < s.w;
    const int halves = valid ? 2 * tile.n + half : 0, offset = valid ? cell.i * s.w + cell.j : 0;
    return {x + static_cast<int64_t>(halves) * (s.h * s.w) * (C_IN / 2) + offset, valid};
}

// Starts to copy the source's next channels. Between products, the copies go out while the tensor cores work.
template <int COUNT>
__device__ __forceinline__ void fetch_channels(Shared& shared, Source& source, const Shape& s, int first) {
#pragma unroll
    for (int c = first; c < first + COUNT; ++c, source.from += s.h * s.w)
        copy_float(&shared.raw[c][threadIdx.x], source.from, source.valid);
}

// Writes the thread's share of the fetched tile as multiples of `unit` in fp16, and returns its largest magnitude.
__device__ __forceinline__ float write_inputs(Shared& shared, float unit) {
    const int slot = threadIdx.x % SLOTS, dy = threadIdx.x / SLOTS % 2, half = threadIdx.x / (2 * SLOTS);
    uint4* to = &shared.inputs[dy][(slot % 2 * ODD_SLOTS + slot / 2) * SLOT_PITCH + 4 * half];
    float peaks[2] = {};
#pragma unroll
    for (int piece = 0; piece < 4; piece += 2) {
        float values[16];
#pragma unroll
        for (int c = 0; c < 16; ++c) {
            values[c] = shared.raw[8 * piece + c][threadIdx.x];
            peaks[c % 2] = fmaxf(peaks[c % 2], fabsf(values[c]));
        }
        to[piece] = eight_halves(values, inverse_of(unit));
        to[piece + 1] = eight_halves(values + 8, inverse_of(unit));
    }
    return fmaxf(peaks[0], peaks[1]);
}

// Turns the fetched tile into fp16, and returns its unit. That is often the last tile's, `guess`, so one pass both
// converts with it and finds the peak. A second pass follows if the guess was wrong.
__device__ __forceinline__ float convert_tile(Shared& shared, float guess) {
    wait_for_copies();
    sync_matrix_warps();  // every warp is done with the last tile's inputs
    const float peak = warp_peak(write_inputs(shared, guess));
    if (threadIdx.x % 32 == 0) shared.peaks[threadIdx.x / 32] = peak;
    sync_matrix_warps();
    const float unit = unit_for(warp_peak(shared.peaks[threadIdx.x % MATRIX_WARPS]));
    if (unit != guess) {
        write_inputs(shared, unit);
        sync_matrix_warps();
    }
    return unit;
}

__device__ __forceinline__ int logits_of(int pixel) { return pixel * PIXEL_PITCH + pixel / 8 * 8; }

// The compiler cannot see through a shuffle, so it keeps the result in a register and does not work it out again.
__device__ __forceinline__ uint32_t pinned_address(const void* pointer) {
    return __shfl_sync(ALL_LANES, static_cast<uint32_t>(__cvta_generic_to_shared(pointer)), threadIdx.x % 32);
}

// What a matrix lane reads and writes in the first chunk. All else lies at constant distances, which cost no register.
struct Places {
    uint32_t between, beside;  // the odd slots, each between an even and an odd cell, and the even slots
    uint32_t logits;
};

__device__ __forceinline__ Places places_of(Shared& shared) {
    const int lane = threadIdx.x % 32, place = threadIdx.x / 4 * 2;
    return {pinned_address(&shared.inputs[0][(ODD_SLOTS + lane % 8) * SLOT_PITCH + lane / 8]),
            pinned_address(&shared.inputs[0][(lane % 8 + lane / 16) * SLOT_PITCH + lane / 8 % 2]),
            pinned_address(&shared.logits[0][logits_of(lane % 4 * 8) + place])};
}

// The distance in bytes to a chunk's inputs, for the part that is [dy][32 input channels].
__device__ __forceinline__ int inputs_of(int chunk, int part) {
    return 16 * ((part / 2 * (ODD_SLOTS + SLOTS / 2) + 8 * chunk) * SLOT_PITCH + part % 2 * 4);
}

// Returns when the softmax warp has read the last chunk that was in this chunk's buffer.
__device__ __forceinline__ void wait_for_buffer(Shared& shared, int turn, int chunk) {
    wait_for(shared.logits_read[chunk ^ 2], chunk < 2 ? turn - 1 : turn);
}

// A tile's loads are numbered straight through its chunks. In each part, the slots between come second of three.
__device__ __forceinline__ uint4 load_inputs(const Places& places, int load) {
    const int distance = inputs_of(load / LOADS, load % LOADS / 3);
    return load_matrices(load % 3 == 1 ? places.between + distance : places.beside + distance + load % 3 * 16);
}

// sums[odd][px] covers the chunk's 8 even or 8 odd cells. With that split, the right-hand inputs of the even cells
// are the left-hand inputs of the odd ones, and three loads serve four products. Each load feeds all four sums in
// turn, since a product has to wait for the last one into the same sum. The first two chunks also fetch `source`.
__device__ __forceinline__ void multiply_chunk(Shared& shared, const Places& places, const uint4 (&weights)[FRAGMENTS],
                                               uint4 (&inputs)[AHEAD + 1], int turn, int chunk,
                                               float (&sums)[2][2][4], Source& source, const Shape& s) {
#pragma unroll
    for (int load = chunk * LOADS; load < (chunk + 1) * LOADS; ++load) {
        if (load % LOADS == LOADS - 2) wait_for_buffer(shared, turn, chunk);  // while products are under way
        if (load + AHEAD < CHUNKS * LOADS) inputs[(load + AHEAD) % (AHEAD + 1)] = load_inputs(places, load + AHEAD);
        const uint4 b = inputs[load % (AHEAD + 1)];
        const int part = load % LOADS / 3;
        const uint4 *right = &weights[part / 2 * 16 + part % 2 * 4], *left = right + 8;  // dx = 0 and 1
        if (load % 3 == 1) {
            for (int px = 0; px < 2; ++px) mma(sums[0][px], right[px], b.x, b.y);
            for (int px = 0; px < 2; ++px) mma(sums[1][px], left[px], b.x, b.y);
            for (int px = 0; px < 2; ++px) mma(sums[0][px], right[2 + px], b.z, b.w);
            for (int px = 0; px < 2; ++px) mma(sums[1][px], left[2 + px], b.z, b.w);
            if (chunk < 2) fetch_channels<4>(shared, source, s, 16 * chunk + 4 * part);
        } else {
            for (int px = 0; px < 2; ++px) mma(sums[0][px], left[load % 3 + px], b.x, b.y);
            for (int px = 0; px < 2; ++px) mma(sums[1][px], right[load % 3 + px], b.z, b.w);
        }
    }
}

__device__ __forceinline__ void hand_over(Shared& shared, const Places& places, int chunk, const float (&sums)[2][2][4],
                                          float unit) {
    const float4 affine = reinterpret_cast<const float4*>(shared.affine)[threadIdx.x / 4];  // of two places
    const uint32_t to = places.logits + chunk % 2 * sizeof(shared.logits[0]);
#pragma unroll
    for (int pixel = 0; pixel < 8; ++pixel) {
        const float(&sum)[4] = sums[pixel / 2 % 2][pixel % 2];
        store_pair(to + 4 * pixel * PIXEL_PITCH, sum[pixel / 4] * (unit * affine.x) + affine.y,
                   sum[2 + pixel / 4] * (unit * affine.z) + affine.w);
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
    const Places places = places_of(shared);

    float unit = 1.0f;
    for (int index = blockIdx.y, turn = 0; index < s.tiles; ++turn) {
        index += gridDim.y;
        source = source_of(x, s, index);
        unit = convert_tile(shared, unit);
        if (threadIdx.x == 0) shared.units[turn % 2] = unit;
        uint4 inputs[AHEAD + 1];
#pragma unroll
        for (int load = 0; load < AHEAD; ++load) inputs[load] = load_inputs(places, load);
#pragma unroll
        for (int chunk = 0; chunk < CHUNKS; ++chunk) {
            float sums[2][2][4] = {};
            multiply_chunk(shared, places, weights, inputs, turn, chunk, sums, source, s);
            hand_over(shared, places, chunk, sums, unit);
        }
    }
    wait_for_copies();
}

// Four partial results keep the chains short, here and in the sum.
__device__ __forceinline__ void subtract_peak(float (&values)[C_OUT]) {
    float peaks[4] = {values[0], values[1], values[2], values[3]};
#pragma unroll
    for (int c = 4; c < C_OUT; ++c) peaks[c % 4] = fmaxf(peaks[c % 4], values[c]);
    const float peak = fmaxf(fmaxf(peaks[0], peaks[1]), fmaxf(peaks[2], peaks[3]));
#pragma unroll
    for (int c = 0; c < C_OUT; ++c) values[c] -= peak;
}

// Replaces the logits by their exponentials, and returns the sum.
__device__ __forceinline__ float exponentiate(float (&values)[C_OUT]) {
    float totals[4] = {};
#pragma unroll
    for (int c = 0; c < C_OUT; ++c) {
        values[c] = fast_exp2(values[c]);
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
    const Cell cell = cell_at(tile.first + (pixel >> 1), s);
    const int oy = 2 * cell.i - 1 + blockIdx.x, ox = 2 * cell.j - 1 + (pixel & 1);
    return oy >= 0 && oy < s.out_h && ox >= 0 && ox < s.out_w ? oy * s.out_w + ox : -1;
}

// How far into its sector the first pixel of each of a tile's chunks lies, in class k. The grid's pitch keeps
// this true past the end of a row: the block's next row is as far on in pixels as in memory, modulo a sector.
__device__ __forceinline__ int phase_of(int k, Tile tile, const Shape& s) {
    return (k * (s.out_h * s.out_w % SECTOR) + 2 * tile.first - 1 + (blockIdx.x - 1) * s.out_w) % SECTOR;
}

// A lane whose pixel is in a sector that runs on into the next chunk leaves it to that chunk's warp, and stores the
// same lane's pixel of the chunk before instead. Returns the factor of that pixel.
__device__ __forceinline__ float trade_tails(Shared& shared, float (&values)[C_OUT], float factor, int turn, int chunk,
                                             Tile tile, const Shape& s) {
    const int from_end = 31 - threadIdx.x % 32;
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

__device__ __forceinline__ void run_softmax_warp(Shared& shared, float* out, const Shape& s, int chunk, float slope) {
    const int lane = threadIdx.x % 32, pixel = 32 * chunk + lane, plane = per_lane(s.out_h * s.out_w);

    for (int index = blockIdx.y, turn = 0; index < s.tiles; index += gridDim.y, ++turn) {
        const Tile tile = locate(index, s);
        const int own_offset = offset_of(pixel, tile, s), traded_offset = offset_of(pixel - 32, tile, s);

        alignas(16) float values[C_OUT];
        wait_for(shared.logits_written[chunk], turn);
        const bool safe = shared.units[turn % 2] < shared.safe_unit;
        copy_fours<C_OUT>(values, &shared.logits[chunk % 2][logits_of(lane)]);
        give(shared.logits_read[chunk]);
        if (!safe) subtract_peak(values);
        const float own_factor = slope * fast_reciprocal(exponentiate(values));
        const float traded_factor = trade_tails(shared, values, own_factor, turn, chunk, tile, s);

        float* image = out + static_cast<int64_t>(tile.n) * C_OUT * plane;
#pragma unroll
        for (int k = 0; k < SECTOR; ++k) {
            const int phase = phase_of(k, tile, s);
            const bool traded = lane + phase >= 32;
            const float factor = traded ? traded_factor : own_factor;
            // A sector belongs to the tile in whose advance it starts.
            const unsigned start = 32 * chunk + ((lane + phase) & (32 - SECTOR)) - phase;
            const int offset = start >= 2 * ADVANCE ? -1 : traded ? traded_offset : own_offset;
            float* to = image + static_cast<int64_t>(k) * plane + offset;
            __syncwarp();  // keeps the compiler from working so far ahead that it spills
#pragma unroll
            for (int c = k * CLASS; c < (k + 1) * CLASS; ++c, to += SECTOR * static_cast<int64_t>(plane))
                store_pixel(offset, to, 0.5f + 0.5f * fast_tanh(values[c] * factor + shared.shift[c]));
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
    const float safe_unit = least_of(units + C_OUT);
    if (threadIdx.x == 0) shared.safe_unit = safe_unit;
    __syncthreads();
    if (const int warp = uniform(threadIdx.x / 32); warp < MATRIX_WARPS)
        run_matrix_warp(shared, x, packed, s);
    else
        run_softmax_warp(shared, out, s, warp - MATRIX_WARPS, slope);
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
    s.by_pitch = divisor_for(s.pitch), s.by_image_tiles = divisor_for(s.image_tiles);
    torch::Tensor out = torch::empty({x.size(0), C_OUT, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor packed = torch::empty({weight.numel()}, x.options().dtype(torch::kFloat16));
    torch::Tensor units = torch::empty({2 * C_OUT}, x.options());
    pack_weights<<<C_OUT, 32, 0, stream>>>(weight.data_ptr<float>(), conv_bias.data_ptr<float>(),
                                           static_cast<__half*>(packed.data_ptr()), units.data_ptr<float>());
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
