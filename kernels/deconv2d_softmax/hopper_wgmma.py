"""Hopper's warpgroup product holds a pixel's channels together, and a queue keeps the stores in order.

The cells and their numbering are those of `tensor_cores`: cell (i, j) is the outputs (2i - 1 + py, 2j - 1 + px), on a
grid that reads as zeros outside the image. Hopper's shared memory holds all the weights of one py, 128 KB, and one
`wgmma` multiplies 64 cells by both px and all channels. So a tile needs only one warpgroup, and a pixel's softmax only
four lanes. The warpgroups of a block work on tiles of their own, and fill each other's gaps.

Planes of 129 x 129 start anywhere in a 32-byte sector, but channels that are equal modulo 8, a class, start at the same
place. So the results pass through shared memory, a warp stores one class from the start of a sector, and tiles overlap
by a sector. Only the ends of rows are then partial, and the other py fills those.

That is cheap if it happens while the sector is still in L2. With a fixed share of the tiles each, multiprocessors drift
too far apart. So warpgroups draw their tiles from a counter, and the py that gets ahead pauses.

It supports 64 -> 128 channels and a 4 x 4 filter with stride 2 and padding 1, at any batch and image size. The softmax
and the sigmoid limit it, with two special functions for each output, and memory is close behind.
"""

import torch
from torch import nn
from torch.utils.cpp_extension import load_inline

RUNG = 4
REQUIRES = "sm_90a"

CUDA_SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <climits>

constexpr int C_IN = 64, C_OUT = 128, TAPS = 16;
constexpr int GROUPS = 3, GROUP_THREADS = 128, THREADS = GROUPS * GROUP_THREADS;
constexpr int SLOTS = 64;         // input pixels in each of a tile's two rows
constexpr int CELLS = SLOTS - 1;  // cell c reads slots c and c + 1
constexpr int PIXELS = 2 * SLOTS;
constexpr int SECTOR = 8;                    // floats; also the number of classes of channels
constexpr int ADVANCE = CELLS - SECTOR / 2;  // cells from one tile to the next
constexpr int PIECES = C_IN / 8;             // of 16 bytes in an input pixel
constexpr int COLUMNS = 2 * C_OUT;           // of the product: column 8i + 2t + px is channel_at(i, t)
constexpr int ROUNDS = 4;                    // in which the results leave, each with STAGED values of i
constexpr int STAGED = 32 / ROUNDS;
constexpr int FETCH_ROUND = 3;  // in which the next tile's inputs are loaded, into the registers of stored results
constexpr int SLACK = 16;       // tiles by which one py may lead the other
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;

struct Shape {
    int h, w, out_h, out_w;
    int pitch;  // cells in a row of the grid
    int image_tiles, tiles;
};

// Operands are [16-byte piece of the depth][row], which `wgmma` reads without a swizzle, from any first row.
struct Weights {
    uint4 pieces[4 * PIECES][COLUMNS];  // the depth is [dy][dx][input channel]
};

struct Workspace {
    union {
        uint4 inputs[2][PIECES][SLOTS + 1];
        float4 staged[STAGED / 4][4 * (PIXELS + 2)];  // four values of i, at staged_row(t) + pixel
    };
    int offsets[PIXELS];  // of the pixels in a plane, or -1
    float peaks[4];
    int next;  // the warpgroup's next tile
};

struct Shared {
    Weights weights;
    Workspace workspaces[GROUPS];
    alignas(16) float2 affine[4][32 + 2];  // [t][i]: unit of the weights and bias, in base 2
    float shift[4][32 + 4];                // the bias inside the sigmoid, times the slope
};

// [i][2 * (cell g + 8 rather than g) + px], with g = lane / 4 among the warp's 16 cells and t = lane % 4.
using Sums = float[32][4];

// Where an operand starts, the distance between its pieces, and that between its groups of 8 rows.
__device__ __forceinline__ uint64_t describe(const uint4* start, int rows) {
    return __cvta_generic_to_shared(start) / 16 % (1 << 14) | static_cast<uint64_t>(rows) << 16 | 8ull << 32;
}

#define FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define THIRTY_TWO(i) FOUR(i), FOUR(i + 1), FOUR(i + 2), FOUR(i + 3), FOUR(i + 4), FOUR(i + 5), FOUR(i + 6), FOUR(i + 7)
#define ALL_SUMS THIRTY_TWO(0), THIRTY_TWO(8), THIRTY_TWO(16), THIRTY_TWO(24)

// Starts sums (64 x 256) = a (64 x 16) * b (16 x 256), plus the old sums if ADD.
template <bool ADD>
__device__ __forceinline__ void wgmma(Sums& sums, uint64_t a, uint64_t b) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n256k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, "
        "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, "
        "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, "
        "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "
        "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, "
        "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127}, "
        "%128, %129, %130, 1, 1, 0, 0;"
        : ALL_SUMS
        : "l"(a), "l"(b), "n"(ADD ? 1 : 0)
        : "memory");
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Naming the sums keeps the compiler from reading them early.
__device__ __forceinline__ void finish_products(Sums& sums) {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
}

// Ordinary writes to shared memory need this fence before `wgmma` reads them.
__device__ __forceinline__ void publish_operands() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void sync_group() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / GROUP_THREADS), "n"(GROUP_THREADS) : "memory");
}

// As an `if`, this would pull the arithmetic before it into a branch.
__device__ __forceinline__ void store_if(bool valid, float* to, float value) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p st.global.f32 [%0], %1; }" ::"l"(to), "f"(value),
                 "r"(static_cast<int>(valid)));
}

__device__ __forceinline__ void prefetch(const float* address) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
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

// Lane t of four holds the classes t and t + 4.
__device__ __forceinline__ int channel_at(int i, int t) { return i % 16 * SECTOR + i / 16 * 4 + t; }

// One warp for each output channel. `packed` has the weights of py = 0, then those of py = 1, and `drawn` counts
// the tiles of each.
__global__ void pack_weights(const float* weight, Weights* packed, float* units, unsigned* drawn) {
    const int co = channel_at(blockIdx.x / 4, blockIdx.x % 4);
    const int tap = threadIdx.x % TAPS, ky = tap / 4, kx = tap % 4, half = threadIdx.x / TAPS;
    float values[C_IN / 2], peak = 0.0f;
#pragma unroll
    for (int i = 0; i < C_IN / 2; ++i) {
        values[i] = weight[((half * C_IN / 2 + i) * C_OUT + co) * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[i]));
    }
    const float unit = unit_for(warp_peak(peak));
    if (threadIdx.x == 0) units[co] = unit;
    if (threadIdx.x == 0 && co < 2) drawn[co] = 0;
    const int first = (ky / 2 * 2 + kx / 2) * PIECES + half * PIECES / 2, column = 2 * blockIdx.x + kx % 2;
#pragma unroll
    for (int piece = 0; piece < PIECES / 2; ++piece)
        packed[ky % 2].pieces[first + piece][column] = eight_halves(&values[8 * piece], inverse_of(unit));
}

struct Tile {
    int n, first;  // the image, and the first cell in it
};

// Tiles overlap by a sector, and an image's first one starts a sector early.
__device__ __forceinline__ Tile locate(unsigned tile, const Shape& s) {
    return {static_cast<int>(tile / s.image_tiles), static_cast<int>(tile % s.image_tiles) * ADVANCE - SECTOR / 2};
}

// How many tiles this py and the other had drawn. Every warpgroup also has a first tile, which it does not draw.
struct Ticket {
    int mine, others;
};

// The compiler would share an atomicAdd out among the lanes, and wait for its result on the spot.
__device__ __forceinline__ Ticket draw(unsigned* drawn) {
    const int mine = atomicInc(&drawn[blockIdx.x], INT_MAX);
    return {mine, static_cast<int>(__ldcg(&drawn[1 - blockIdx.x]))};
}

// The ticket's tile. The py that is ahead pauses, so that its rows reach L2 together with those between them.
__device__ __forceinline__ int redeem(Ticket ticket) {
    const int lead = ticket.mine - ticket.others - SLACK;
    if (lead > 0) __nanosleep(min(lead, 64) * 32);
    return GROUPS * gridDim.y + ticket.mine;
}

// A thread fetches all the channels of one slot in one of the two rows.
__device__ __forceinline__ void fetch_tile(float (&fetched)[C_IN], const float* x, const Shape& s, int index) {
    const Tile tile = locate(index, s);
    const int slot = threadIdx.x % SLOTS, dy = threadIdx.x / SLOTS % 2, plane = s.h * s.w;
    const unsigned cell = tile.first + slot - 1 - dy * s.pitch, i = cell / s.pitch, j = cell % s.pitch;
    const bool valid = index < s.tiles && i < s.h && j < s.w;  // before the first cell, i is huge
    const float* from = x + static_cast<int64_t>(tile.n) * C_IN * plane + (i * s.w + j);
#pragma unroll
    for (int c = 0; c < C_IN; ++c, from += plane) fetched[c] = valid ? *from : 0.0f;
}

// Writes the fetched tile as fp16, and returns its unit.
__device__ __forceinline__ float convert_tile(Workspace& space, const float (&fetched)[C_IN]) {
    float peak = 0.0f;
#pragma unroll
    for (int c = 0; c < C_IN; ++c) peak = fmaxf(peak, fabsf(fetched[c]));
    peak = warp_peak(peak);
    if (threadIdx.x % 32 == 0) space.peaks[threadIdx.x / 32 % 4] = peak;
    sync_group();  // also: every warp has stored the last tile
    const float unit = unit_for(warp_peak(space.peaks[threadIdx.x % 4]));
#pragma unroll
    for (int piece = 0; piece < PIECES; ++piece)
        space.inputs[threadIdx.x / SLOTS % 2][piece][threadIdx.x % SLOTS] =
            eight_halves(&fetched[8 * piece], inverse_of(unit));
    publish_operands();
    return unit;
}

// Where a tile's pixel lies in a plane, or -1 if it lies outside.
__device__ __forceinline__ int offset_of(int pixel, Tile tile, const Shape& s) {
    const int cell = tile.first + (pixel >> 1);
    const int oy = 2 * (cell / s.pitch) - 1 + blockIdx.x, ox = 2 * (cell % s.pitch) - 1 + (pixel & 1);
    return oy >= 0 && oy < s.out_h && ox >= 0 && ox < s.out_w ? oy * s.out_w + ox : -1;
}

// How far into its sector a tile's first pixel lies, in class k. The grid's pitch keeps
// this true past the end of a row: the block's next row is as far on in pixels as in memory, modulo a sector.
__device__ __forceinline__ int phase_of(int k, Tile tile, const Shape& s) {
    return (k * (s.out_h * s.out_w % SECTOR) + 2 * tile.first - 1 + (blockIdx.x - 1) * s.out_w) % SECTOR;
}

// Starts a tile's inputs on their way to L2: a thread takes half a row of one channel.
__device__ __forceinline__ void prefetch_inputs(const float* x, const Shape& s, int index) {
    const Tile tile = locate(index, s);
    const unsigned cell = max(tile.first, 0) + threadIdx.x / C_IN % 2 * 32, i = cell / s.pitch, j = cell % s.pitch;
    const int64_t volume = static_cast<int64_t>(tile.n) * C_IN + threadIdx.x % C_IN;
    if (index < s.tiles && i < s.h) prefetch(x + (volume * s.h + i) * s.w + min(j, s.w - 1));
}

__device__ __forceinline__ void multiply_tile(const Workspace& space, const Weights& weights, Sums& sums) {
    const uint64_t a = describe(space.inputs[0][0], SLOTS + 1), b = describe(weights.pieces[0], COLUMNS);
    begin_products();
    wgmma<false>(sums, a + 1, b);
#pragma unroll
    for (int piece = 2; piece < 4 * PIECES; piece += 2) {
        const int dy = piece / PIECES / 2, dx = piece / PIECES % 2;
        wgmma<true>(sums, a + (dy * PIECES + piece % PIECES) * (SLOTS + 1) + 1 - dx, b + piece * COLUMNS);
    }
    finish_products(sums);
}

// Turns the sums into exponentials, and sets `factors` to slope / total for each of the lane's four pixels.
__device__ __forceinline__ void softmax(const Shared& shared, Sums& values, float unit, float slope,
                                        float (&factors)[4]) {
    float peaks[4];
#pragma unroll
    for (int i = 0; i < 32; ++i) {
        const float2 affine = shared.affine[threadIdx.x % 4][i];
#pragma unroll
        for (int p = 0; p < 4; ++p) {
            values[i][p] = values[i][p] * (unit * affine.x) + affine.y;
            peaks[p] = i == 0 ? values[i][p] : fmaxf(peaks[p], values[i][p]);
        }
    }
#pragma unroll
    for (int p = 0; p < 4; ++p) {
        float peak = fmaxf(peaks[p], __shfl_xor_sync(ALL_LANES, peaks[p], 1)), total = 0.0f;
        peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 2));
#pragma unroll
        for (int i = 0; i < 32; ++i) {
            values[i][p] = fast_exp2(values[i][p] - peak);
            total += values[i][p];
        }
        total += __shfl_xor_sync(ALL_LANES, total, 1);
        total += __shfl_xor_sync(ALL_LANES, total, 2);
        factors[p] = slope * fast_reciprocal(total);
    }
}

// The gaps keep 16-byte writes free of bank conflicts.
__device__ __forceinline__ int staged_row(int t) { return t * (PIXELS + 1) + t / 2 * 2; }

// Stages the tanh's arguments for the channels from i = `first`.
__device__ __forceinline__ void stage(const Shared& shared, Workspace& space, const Sums& values,
                                      const float (&factors)[4], int first) {
    const int t = threadIdx.x % 4, pixel = threadIdx.x / 32 % 4 * 32 + threadIdx.x % 32 / 4 * 2;
#pragma unroll
    for (int i = first; i < first + STAGED; i += 4) {
        const float4 shift = *reinterpret_cast<const float4*>(&shared.shift[t][i]);
#pragma unroll
        for (int p = 0; p < 4; ++p)
            space.staged[i % STAGED / 4][staged_row(t) + pixel + p / 2 * 16 + p % 2] =
                make_float4(values[i][p] * factors[p] + shift.x, values[i + 1][p] * factors[p] + shift.y,
                            values[i + 2][p] * factors[p] + shift.z, values[i + 3][p] * factors[p] + shift.w);
    }
}

// Warp t stores what the lanes t staged. That is all of one class, so skipping a few pixels puts lane 0 at the start
// of a sector in every channel. A sector belongs to the tile in whose advance it starts.
__device__ __forceinline__ void store_staged(const Workspace& space, float* out, const Shape& s, Tile tile, int first) {
    const int lane = threadIdx.x % 32, t = threadIdx.x / 32 % 4, channel = channel_at(first, t);
    const int plane = s.out_h * s.out_w, skipped = -phase_of(channel_at(first / 16 * 16, t), tile, s) & (SECTOR - 1);
    float* planes = out + (static_cast<int64_t>(tile.n) * C_OUT + channel) * plane;
#pragma unroll
    for (int start = 0; start < PIXELS; start += 32) {
        const int pixel = min(start + skipped + lane, PIXELS - 1), offset = space.offsets[pixel];
        const bool mine = offset >= 0 && start + skipped + lane / SECTOR * SECTOR < 2 * ADVANCE;
        float* to = planes + offset;
#pragma unroll
        for (int i = 0; i < STAGED; i += 4) {
            const float4 four = space.staged[i / 4][staged_row(t) + pixel];
            const float arguments[4] = {four.x, four.y, four.z, four.w};
#pragma unroll
            for (int k = 0; k < 4; ++k, to += SECTOR * static_cast<int64_t>(plane))
                store_if(mine, to, 0.5f + 0.5f * fast_tanh(arguments[k]));
        }
    }
}

// blockIdx.x is py.
__global__ void __launch_bounds__(THREADS, 1)
    deconvolve(const float* x, const Weights* packed, const float* units, const float* conv_bias, const float* bias,
               float* out, unsigned* drawn, Shape s, float scale) {
    extern __shared__ uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    Workspace& space = shared.workspaces[threadIdx.x / GROUP_THREADS];

    const float slope = scale / 2;  // sigmoid(scale * v) = (1 + tanh(slope * v)) / 2
    if (threadIdx.x < C_OUT) {
        const int t = threadIdx.x % 4, i = threadIdx.x / 4, c = channel_at(i, t);
        shared.affine[t][i] = make_float2(units[c] * LOG2_E, conv_bias[c] * LOG2_E);
        shared.shift[t][i] = slope * bias[c];
    }
#pragma unroll 16
    for (int i = threadIdx.x; i < 4 * PIECES * COLUMNS; i += THREADS)
        shared.weights.pieces[i / COLUMNS][i % COLUMNS] = __ldg(&packed[blockIdx.x].pieces[i / COLUMNS][i % COLUMNS]);
    publish_operands();
    __syncthreads();

    const int member = threadIdx.x % GROUP_THREADS;
    int index = blockIdx.y + threadIdx.x / GROUP_THREADS * gridDim.y;
    float fetched[C_IN];
    fetch_tile(fetched, x, s, index);
    while (index < s.tiles) {
        const Tile tile = locate(index, s);
        const float unit = convert_tile(space, fetched);
        space.offsets[member] = offset_of(member, tile, s);
        sync_group();
        prefetch_inputs(x, s, index + GROUPS * gridDim.y);  // one tile's time ahead: any more, and L2 drops them

        Sums values;
        float factors[4];
        multiply_tile(space, shared.weights, values);
        softmax(shared, values, unit, slope, factors);
        Ticket ticket = {};
#pragma unroll
        for (int round = 0; round < ROUNDS; ++round) {
            sync_group();
            stage(shared, space, values, factors, round * STAGED);
            if (member == 0 && round == FETCH_ROUND - 2) ticket = draw(drawn);
            if (member == 0 && round == FETCH_ROUND) space.next = redeem(ticket);
            sync_group();
            if (round == FETCH_ROUND) fetch_tile(fetched, x, s, index = space.next);
            store_staged(space, out, s, tile, round * STAGED);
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

    torch::Tensor packed_memory = torch::empty({weight.numel()}, x.options().dtype(torch::kFloat16));
    torch::Tensor units = torch::empty({C_OUT}, x.options());
    torch::Tensor counters = torch::empty({2}, x.options().dtype(torch::kInt32));
    Weights* packed = static_cast<Weights*>(packed_memory.data_ptr());
    unsigned* drawn = static_cast<unsigned*>(counters.data_ptr());
    pack_weights<<<C_OUT, 32, 0, stream>>>(weight.data_ptr<float>(), packed, units.data_ptr<float>(), drawn);
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    int processors = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, x.get_device()));
    C10_CUDA_CHECK(cudaFuncSetAttribute(deconvolve, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
    const dim3 grid(2, std::clamp(processors / 2, 1, (s.tiles + GROUPS - 1) / GROUPS));
    deconvolve<<<grid, THREADS, sizeof(Shared), stream>>>(
        x.data_ptr<float>(), packed, units.data_ptr<float>(), conv_bias.data_ptr<float>(), bias.data_ptr<float>(),
        out.data_ptr<float>(), drawn, s, static_cast<float>(scale));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor deconv2d_softmax(torch::Tensor x, torch::Tensor weight, torch::Tensor conv_bias, torch::Tensor bias,
                               int64_t stride, int64_t padding, int64_t output_padding, double scale);
"""

extension = load_inline(
    name="deconv2d_softmax_hopper_wgmma",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["deconv2d_softmax"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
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
