"""One launch runs both passes, so the statistics of later samples hide behind the exponentials of earlier ones.

The first pass needs memory and tensor cores, and the second the special-function unit. So a block does one tile of
each: it measures a tile, then finishes one that was measured a few hundred blocks earlier. The blocks of a
multiprocessor soon fall out of step, and fill each other's gaps.

A tile is 16 x 64 pixels in fp16, with a pixel's 8 channels in 16 bytes, as in `tensor_cores`. `wgmma` reads a row of 64
pixels and the weights straight from shared memory: a tap is an offset, and the distance between two taps is the
operand's stride. That frees the registers for each channel's constants, and the next row is multiplied while this one
is summed. The first pass leaves its converted tiles in L2, where the second finds them.

A logsumexp subtracts its peak only to keep the exponentials in range, and they nearly always are. So a warp sums them
as they come, and repeats the sum with the peak only if the total shows that it must.

It supports 8 -> 64 channels and a 3 x 3 filter, with any groups, batch and image size. A tanh and an exponential for
each feature set the pace, and 16 warps on a multiprocessor are too few to keep that unit busy all the time.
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

constexpr int C_IN = 8, C_OUT = 64, K = 3, TAPS = K * K;
constexpr int GROUPS = C_OUT / 8;               // of 8 channels, of which a lane holds two
constexpr int WARPS = 4, THREADS = 32 * WARPS;  // one warpgroup
constexpr int BLOCKS_AT_ONCE = 4;               // on a multiprocessor
constexpr int TILE_H = 16, TILE_W = 64;
constexpr int PITCH = TILE_W + K - 1, PIXELS = (TILE_H + K - 1) * PITCH;  // what a tile reads
constexpr int WEIGHT_ROWS = (TAPS + 1) * C_OUT;  // a product takes two taps, so a tap of zeros ends them
constexpr int LAG = 400;                         // blocks from the end of a sample's first pass to its second
constexpr int PACK_THREADS = C_OUT * C_IN;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f, LN_2 = 0.69314718f;

struct Shape {
    int h, w, out_h, out_w;
    int tiles_x, image_tiles, tiles;
    int lag;  // block b measures tile b and finishes tile b - lag
};

struct Operands {
    const float *x, *bias, *gamma, *beta;
    int group_size;
    double eps;
};

struct Weights {
    uint4 rows[WEIGHT_ROWS];  // [tap][output channel]: the 8 input channels
    float unit;
};

// What the first pass leaves of a tile.
struct Measured {
    uint4 pixels[PIXELS];
    double2 moments[C_OUT];  // each channel's sum and sum of squares
    float unit;              // of the products
};

struct Scratch {
    Weights* weights;
    Measured* measured;
    float2* norms;  // [sample][channel]: slope and offset
    int* started;   // counts the blocks
    int* progress;  // for each sample, its measured tiles, and one more when its norms are written
};

struct Shared {
    uint4 weights[WEIGHT_ROWS];
    union {
        uint4 pixels[PIXELS];
        float4 partial_moments[THREADS / 4][C_OUT / 2 + 4];  // the gap keeps writes free of bank conflicts
    };
    double means[C_OUT], variances[C_OUT];
    float2 constants[C_OUT];  // slope and offset of the norm
    float biases[C_OUT];      // in base 2
    int block;
};

struct Tile {
    int64_t n;
    int y, x;
};

// With g = lane / 4 and t = lane % 4, [i][2p + e] is channel 8i + 2t + e of pixel g + 8p among the warp's 16.
using Sums = float[GROUPS][4];

// Where an operand of 16-byte rows starts, and how many rows on its second tap does.
__device__ __forceinline__ uint64_t describe(const uint4* start, int distance) {
    return __cvta_generic_to_shared(start) / 16 % (1 << 14) | distance << 16 | 8ull << 32;
}

#define FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define ALL_SUMS FOUR(0), FOUR(1), FOUR(2), FOUR(3), FOUR(4), FOUR(5), FOUR(6), FOUR(7)

// Starts sums (64 x 64) = a (64 x 16) * b (16 x 64), plus the old sums if `add`.
__device__ __forceinline__ void wgmma(Sums& sums, uint64_t a, uint64_t b, bool add) {
    asm volatile(
        "{ .reg .pred add; setp.ne.b32 add, %34, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, "
        "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
        "%32, %33, add, 1, 1, 0, 0; }"
        : ALL_SUMS
        : "l"(a), "l"(b), "r"(static_cast<int>(add))
        : "memory");
}

__device__ __forceinline__ int offset_of(int tap) { return tap / K * PITCH + tap % K; }

// Starts to convolve row y of the tile. A row past the last repeats it, so that a loop can run ahead without a branch.
__device__ __forceinline__ void start_row(const Shared& shared, int y, Sums& sums) {
    const uint64_t a = describe(shared.pixels, 0) + min(y, TILE_H - 1) * PITCH, b = describe(shared.weights, C_OUT);
    asm volatile("wgmma.fence.sync.aligned;" : ALL_SUMS::"memory");
#pragma unroll
    for (int tap = 0; tap < TAPS; tap += 2) {
        const int distance = offset_of(min(tap + 1, TAPS - 1)) - offset_of(tap);
        wgmma(sums, a + offset_of(tap) + (distance << 16), b + tap * C_OUT, tap > 0);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Naming the sums keeps the compiler from reading them early.
__device__ __forceinline__ void wait_for_row(Sums& sums) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : ALL_SUMS::"memory");
}

// Starts a copy of 16-byte rows to shared memory.
template <int ROWS>
__device__ __forceinline__ void copy_rows(uint4 (&to)[ROWS], const uint4 (&from)[ROWS]) {
#pragma unroll
    for (int first = 0; first < ROWS; first += THREADS) {
        const int row = first + threadIdx.x;
        if (row >= ROWS) break;
        const uint32_t address = __cvta_generic_to_shared(&to[row]);
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(&from[row]) : "memory");
    }
}

// After this, `wgmma` sees all that the block has copied or written to shared memory.
__device__ __forceinline__ void publish_operands() {
    asm volatile("cp.async.wait_all; fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
}

// Adds one to a counter, and tells whether it had reached `count`. What the block has written travels with it.
__device__ __forceinline__ bool advance(int* counter, int count) {
    int before = -1;
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("atom.acq_rel.gpu.global.add.s32 %0, [%1], 1;" : "=r"(before) : "l"(counter) : "memory");
    return __syncthreads_or(before == count);
}

// The blocks that advance the counter all started earlier, so the wait ends.
__device__ __forceinline__ void wait_for(const int* counter, int count) {
    for (int seen = 0; threadIdx.x == 0 && seen < count;)
        asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(seen) : "l"(counter) : "memory");
    __syncthreads();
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

// One block, with a thread for each pair of an output and an input channel. It also clears the counters.
__global__ void pack_weights(const float* weight, Scratch scratch, int batch) {
    float values[TAPS + 1] = {}, peak = 0.0f;
#pragma unroll
    for (int tap = 0; tap < TAPS; ++tap) {
        values[tap] = weight[threadIdx.x * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[tap]));
    }
    const float unit = unit_for(block_peak<PACK_THREADS / 32>(peak));
    __half* packed = reinterpret_cast<__half*>(scratch.weights->rows);
#pragma unroll
    for (int tap = 0; tap <= TAPS; ++tap)
        packed[tap * PACK_THREADS + threadIdx.x] = __float2half(values[tap] * inverse_of(unit));
    if (threadIdx.x == 0) scratch.weights->unit = unit, *scratch.started = 0;
    for (int n = threadIdx.x; n < batch; n += PACK_THREADS) scratch.progress[n] = 0;
}

__device__ __forceinline__ Tile locate(unsigned index, const Shape& s) {
    const int place = index % s.image_tiles;
    return {index / s.image_tiles, place / s.tiles_x * TILE_H, place % s.tiles_x * TILE_W};
}

// Writes the tile's pixels as fp16, to shared memory and for the second pass, and returns their unit.
__device__ __forceinline__ float convert_tile(Shared& shared, Measured& measured, const float* x, const Shape& s,
                                              const Tile& tile) {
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
        if (pixel < PIXELS)
            measured.pixels[pixel] = shared.pixels[pixel] = eight_halves(values[round], inverse_of(unit));
    }
    return unit;
}

// `moments` has the sum and the sum of squares of the lane's two channels in each group. `columns` counts the pixels
// from the lane's first to the edge of the output.
__device__ __forceinline__ void add_row(float4 (&moments)[GROUPS], const Sums& sums, int columns) {
#pragma unroll
    for (int p = 0; p < 2; ++p) {
        if (8 * p >= columns) continue;
#pragma unroll
        for (int i = 0; i < GROUPS; ++i) {
            const float first = sums[i][2 * p], second = sums[i][2 * p + 1];
            moments[i].x += first, moments[i].y += first * first;
            moments[i].z += second, moments[i].w += second * second;
        }
    }
}

// The first pass. Two sets of sums take turns: one is multiplied while the other is added up.
__device__ __forceinline__ void measure_tile(Shared& shared, Measured& measured, const float* x, float weight_unit,
                                             const Shape& s, const Tile& tile) {
    const double unit = static_cast<double>(convert_tile(shared, measured, x, s, tile)) * weight_unit;
    publish_operands();

    const int rows = min(TILE_H, s.out_h - tile.y);
    const int columns = s.out_w - tile.x - (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4);
    float4 moments[GROUPS] = {};
    Sums even = {}, odd = {};
    start_row(shared, 0, even);
    wait_for_row(even);
#pragma unroll 1
    for (int y = 0; y < rows; y += 2) {
        start_row(shared, y + 1, odd);
        add_row(moments, even, columns);
        wait_for_row(odd);
        start_row(shared, y + 2, even);
        add_row(moments, odd, y + 1 < rows ? columns : 0);
        wait_for_row(even);
    }

    __syncthreads();  // the partial moments take the place of the pixels
#pragma unroll
    for (int i = 0; i < GROUPS; ++i) shared.partial_moments[threadIdx.x / 4][4 * i + threadIdx.x % 4] = moments[i];
    __syncthreads();
    float total = 0.0f;  // a channel's sum in even threads, and its squares in odd ones
#pragma unroll
    for (int part = 0; part < THREADS / 4; ++part)
        total += reinterpret_cast<const float*>(shared.partial_moments[part])[threadIdx.x];
    reinterpret_cast<double*>(measured.moments)[threadIdx.x] = total * (threadIdx.x % 2 ? unit * unit : unit);
    if (threadIdx.x == 0) measured.unit = unit;
}

// Turns a sample's moments into its norms, with a thread for each channel. The moments leave out the bias, which would
// cost the variance its digits; it joins here, in double precision.
__device__ __forceinline__ void write_norms(Shared& shared, const Measured* tiles, const Operands& in, const Shape& s,
                                            float2* norms) {
    const int c = threadIdx.x, first = c / in.group_size * in.group_size, end = first + in.group_size;
    if (c < C_OUT) {
        const double pixels = static_cast<double>(s.out_h) * s.out_w;
        double sum = 0.0, squares = 0.0;
#pragma unroll 8
        for (int tile = 0; tile < s.image_tiles; ++tile) {
            const double2 moment = __ldcg(&tiles[tile].moments[c]);
            sum += moment.x, squares += moment.y;
        }
        sum /= pixels;
        shared.means[c] = sum + in.bias[c];
        shared.variances[c] = fmax(squares / pixels - sum * sum, 0.0);
    }
    __syncthreads();
    if (c >= C_OUT) return;

    double mean = 0.0, variance = 0.0;
    for (int i = first; i < end; ++i) mean += shared.means[i];
    mean /= in.group_size;
    for (int i = first; i < end; ++i)
        variance += shared.variances[i] + (shared.means[i] - mean) * (shared.means[i] - mean);
    const double slope = in.gamma[c] * rsqrt(variance / in.group_size + in.eps);
    norms[c] = make_float2(slope, (in.bias[c] - mean) * slope + in.beta[c]);
}

// Four lanes share two pixels. Returns the sum of 2^(value - peak) over the channels of pixel lane % 2.
__device__ __forceinline__ float sum_exponentials(const Sums& values, float peak0, float peak1) {
    float total0 = 0.0f, total1 = 0.0f;
#pragma unroll
    for (int i = 0; i < GROUPS; ++i) {
        total0 += fast_exp2(values[i][0] - peak0) + fast_exp2(values[i][1] - peak0);
        total1 += fast_exp2(values[i][2] - peak1) + fast_exp2(values[i][3] - peak1);
    }
    const bool odd = threadIdx.x % 2;
    const float total = (odd ? total1 : total0) + __shfl_xor_sync(ALL_LANES, odd ? total0 : total1, 1);
    return total + __shfl_xor_sync(ALL_LANES, total, 2);
}

__device__ __forceinline__ float peak_of(const Sums& values, int p) {
    float peak = -INFINITY;
#pragma unroll
    for (int i = 0; i < GROUPS; ++i) peak = fmaxf(peak, fmaxf(values[i][2 * p], values[i][2 * p + 1]));
    peak = fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 1));
    return fmaxf(peak, __shfl_xor_sync(ALL_LANES, peak, 2));
}

// The logsumexp in base 2 of pixel lane % 2. Within these bounds, no term has overflowed and none that counts is lost.
__device__ __forceinline__ float logsumexp2(const Sums& values) {
    const float total = sum_exponentials(values, 0.0f, 0.0f);
    if (__all_sync(ALL_LANES, total > 0x1p-90f && total < 0x1p120f)) return __log2f(total);
    const float peak0 = peak_of(values, 0), peak1 = peak_of(values, 1);
    return (threadIdx.x % 2 ? peak1 : peak0) + __log2f(sum_exponentials(values, peak0, peak1));
}

// The second pass: the same convolution, then the gate and the logsumexp.
__device__ __forceinline__ void finish_tile(Shared& shared, const Measured& measured, const float2* norms,
                                            const float* bias, float* out, const Shape& s, const Tile& tile) {
    copy_rows(shared.pixels, measured.pixels);
    const float unit = __ldcg(&measured.unit);
    if (threadIdx.x < C_OUT) {
        const float2 norm = __ldcg(&norms[threadIdx.x]);
        shared.constants[threadIdx.x] = make_float2(norm.x * unit, norm.y);
        shared.biases[threadIdx.x] = bias[threadIdx.x] * LOG2_E;
    }
    publish_operands();

    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, column = tile.x + threadIdx.x / 32 * 16 + g + t % 2 * 8;
    float2 constants[GROUPS][2];
#pragma unroll
    for (int i = 0; i < 2 * GROUPS; ++i) constants[i / 2][i % 2] = shared.constants[i / 2 * 8 + 2 * t + i % 2];
    float* to = out + (tile.n * s.out_h + tile.y) * s.out_w + column;
    Sums sums = {}, values;
    start_row(shared, 0, sums);
    wait_for_row(sums);
#pragma unroll 1
    for (int y = 0; y < min(TILE_H, s.out_h - tile.y); ++y, to += s.out_w) {
#pragma unroll
        for (int i = 0; i < 4 * GROUPS; ++i) {
            const float2 c = constants[i / 4][i % 2];
            const float sum = sums[i / 4][i % 4], gate = fast_tanh(sum * c.x + c.y);
            // hardswish(gate) = gate * (gate + 3) / 6, as it never saturates for |gate| <= 1.
            values[i / 4][i % 4] = gate * (gate * (LOG2_E / 6) + LOG2_E / 2) + sum * (unit * LOG2_E);
        }
        start_row(shared, y + 1, sums);
        // Reading the biases only now keeps the compiler from putting the exponentials before the product.
#pragma unroll
        for (int i = 0; i < GROUPS; ++i) {
            const float2 pair = *reinterpret_cast<const float2*>(&shared.biases[8 * i + 2 * t]);
            values[i][0] += pair.x, values[i][1] += pair.y, values[i][2] += pair.x, values[i][3] += pair.y;
        }
        const float result = logsumexp2(values) * LN_2;
        if (t < 2 && column < s.out_w) *to = result;
        wait_for_row(sums);
    }
}

// Blocks are numbered in the order in which they really start, which blockIdx does not promise.
__global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE) convolve(Operands in, Scratch scratch, float* out, Shape s) {
    __shared__ Shared shared;
    if (threadIdx.x == 0) shared.block = atomicAdd(scratch.started, 1);
    copy_rows(shared.weights, scratch.weights->rows);
    __syncthreads();
    const int block = __shfl_sync(ALL_LANES, shared.block, 0);  // tells the compiler that all lanes agree

    if (block < s.tiles) {
        const Tile tile = locate(block, s);
        measure_tile(shared, scratch.measured[block], in.x, scratch.weights->unit, s, tile);
        if (advance(&scratch.progress[tile.n], s.image_tiles - 1)) {
            write_norms(shared, &scratch.measured[tile.n * s.image_tiles], in, s, &scratch.norms[tile.n * C_OUT]);
            advance(&scratch.progress[tile.n], s.image_tiles);
        }
    }
    if (block >= s.lag) {
        const Tile tile = locate(block - s.lag, s);
        wait_for(&scratch.progress[tile.n], s.image_tiles + 1);
        finish_tile(shared, scratch.measured[block - s.lag], &scratch.norms[tile.n * C_OUT], in.bias, out, s, tile);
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
    s.tiles_x = (s.out_w + TILE_W - 1) / TILE_W, s.image_tiles = (s.out_h + TILE_H - 1) / TILE_H * s.tiles_x;
    const int batch = x.size(0);
    s.tiles = batch * s.image_tiles, s.lag = std::min(s.image_tiles + LAG, s.tiles);
    torch::Tensor out = torch::empty({batch, 1, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor weights = torch::empty({sizeof(Weights) / sizeof(float)}, x.options());
    torch::Tensor measured = torch::empty({s.tiles, sizeof(Measured) / sizeof(float)}, x.options());
    torch::Tensor norms = torch::empty({batch, C_OUT, 2}, x.options());
    torch::Tensor counters = torch::empty({1 + batch}, x.options().dtype(torch::kInt32));
    const Scratch scratch = {static_cast<Weights*>(weights.data_ptr()), static_cast<Measured*>(measured.data_ptr()),
                             static_cast<float2*>(norms.data_ptr()), counters.data_ptr<int>(),
                             counters.data_ptr<int>() + 1};
    const Operands in = {x.data_ptr<float>(),    bias.data_ptr<float>(),           gamma.data_ptr<float>(),
                         beta.data_ptr<float>(), static_cast<int>(C_OUT / groups), eps};

    pack_weights<<<1, PACK_THREADS, 0, stream>>>(weight.data_ptr<float>(), scratch, batch);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    convolve<<<s.tiles + s.lag, THREADS, 0, stream>>>(in, scratch, out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor conv_groupnorm_lse(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, torch::Tensor gamma,
                                 torch::Tensor beta, int64_t groups, double eps);
"""

extension = load_inline(
    name="conv_groupnorm_lse_hopper_wgmma",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["conv_groupnorm_lse"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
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
