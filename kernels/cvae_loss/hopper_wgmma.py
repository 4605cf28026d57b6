"""Hopper's copy engine streams the weights, and warpgroup products read them in place.

As in `tensor_cores`, a block takes 64 samples through all the layers, with the activations in shared memory as scaled
fp16 and the weights packed as a tape. Here no weight passes through a register. Each of two warpgroups owns 200 of a
layer's 400 columns and has two buffers: the copy engine fills one with a round of the tape while `wgmma` reads the
other, and the tape runs on across the ends of layers. The registers that this frees hold the next chunk of the input,
and later the images for the loss, so those loads too overlap the products.

It supports 784 inputs, 10 labels, 400 hidden units and 20 latents, at any batch size. Every block reads all the
weights from the L2 cache, and that limits it.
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

constexpr int INPUTS = 784, LABELS = 10, HIDDEN = 400, LATENTS = 20, HEADS = 2 * LATENTS;
constexpr int GROUPS = 2, GROUP_THREADS = 128, THREADS = GROUPS * GROUP_THREADS, WARPS = THREADS / 32;
constexpr int ROWS = 64;                // samples in a block
constexpr int WIDTH = HIDDEN / GROUPS;  // a warpgroup's columns
constexpr int PITCH = ROWS + 1;         // the padding spreads pieces over the banks
constexpr int PACK_WARPS = 4;
constexpr unsigned ALL_LANES = 0xffffffff;

// Depths, in pieces of 8 halves: of a round of the tape, of a chunk of the input, and of the decoder's input.
constexpr int ROUND = 10, CHUNK = 2 * ROUND, CHUNKS = 5, DECODER_DEPTH = 4;
constexpr int SLOTS = ROWS * CHUNK / THREADS;  // pieces of a chunk in a thread

// Where each layer starts among all layers' columns, and on the tape. The heads are mean and log variance,
// interleaved. The output layer is padded to twice HIDDEN columns, and takes two passes.
constexpr int HEADS_COLUMN = HIDDEN, DECODER_COLUMN = HEADS_COLUMN + HEADS;
constexpr int OUTPUT_COLUMN = DECODER_COLUMN + HIDDEN, COLUMNS = OUTPUT_COLUMN + 2 * HIDDEN;
constexpr int HEADS_ROUND = 2 * CHUNKS, DECODER_ROUND = HEADS_ROUND + 1, OUTPUT_ROUND = DECODER_ROUND + 1;
constexpr int PASS_ROUNDS = HIDDEN / 8 / ROUND, ROUNDS = OUTPUT_ROUND + 2 * PASS_ROUNDS;

// The order of `weights` and `biases`.
enum Layer { ENCODER, MEAN, LOG_VARIANCE, DECODER, OUTPUT, LAYERS };

struct Parameters {
    const float* weights[LAYERS];
    const float* biases[LAYERS];
};

// Operands are [piece][row or column], which `wgmma` reads without a swizzle. All the heads fit one round.
using Round = uint4[ROUND * WIDTH];

struct Packed {
    Round tape[ROUNDS][GROUPS];
    float2 affine[COLUMNS];  // the unit of a column's weights, and its bias
};

struct Batch {
    const float *x, *y, *noise;
    int64_t size;
};

struct Shared {
    Round buffers[GROUPS][2];
    uint4 activations[HIDDEN / 8][PITCH];
    float2 affine[COLUMNS];
    uint64_t arrivals[GROUPS][2];  // an mbarrier for each buffer
    float peaks[WARPS];
};

// With g = lane / 4 and t = lane % 4, [i] has columns 8i + 2t and 8i + 2t + 1 of the warp's row g, then of row g + 8.
using Sums = float[WIDTH / 8][4];
using HeadSums = float[HEADS / 8][4];

// Where an operand starts, the distance between its pieces, and that between its groups of 8 rows.
__device__ __forceinline__ uint64_t describe(const uint4* start, int rows) {
    return __cvta_generic_to_shared(start) / 16 % (1 << 14) | static_cast<uint64_t>(rows) << 16 | 8ull << 32;
}

#define FOUR(i) "+f"(sums[i][0]), "+f"(sums[i][1]), "+f"(sums[i][2]), "+f"(sums[i][3])
#define TWENTY(i) FOUR(i), FOUR(i + 1), FOUR(i + 2), FOUR(i + 3), FOUR(i + 4)
#define HUNDRED TWENTY(0), TWENTY(5), TWENTY(10), TWENTY(15), TWENTY(20)

// Starts sums (64 x 200) += a (64 x 16) * b (16 x 200).
__device__ __forceinline__ void wgmma(Sums& sums, uint64_t a, uint64_t b) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n200k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
        "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, "
        "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, "
        "%60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "
        "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99}, "
        "%100, %101, 1, 1, 1, 0, 0;"
        : HUNDRED
        : "l"(a), "l"(b)
        : "memory");
}

__device__ __forceinline__ void wgmma(HeadSums& sums, uint64_t a, uint64_t b) {
    asm volatile(
        "wgmma.mma_async.sync.aligned.m64n40k16.f32.f16.f16 "
        "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19}, "
        "%20, %21, 1, 1, 1, 0, 0;"
        : TWENTY(0)
        : "l"(a), "l"(b)
        : "memory");
}

// An empty statement that claims to change the sums, so that the compiler moves no use of them past it.
template <int N>
__device__ __forceinline__ void pin(float (&sums)[N][4]) {
#pragma unroll
    for (int i = 0; i < N; ++i) asm volatile("" : FOUR(i)::"memory");
}

__device__ __forceinline__ void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

__device__ __forceinline__ void finish_products() {
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Ordinary writes to shared memory need this fence before `wgmma` or the copy engine uses them.
__device__ __forceinline__ void publish_operands() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ __forceinline__ void sync_group() {
    asm volatile("bar.sync %0, %1;" ::"r"(1 + threadIdx.x / GROUP_THREADS), "n"(GROUP_THREADS) : "memory");
}

__device__ __forceinline__ void create_arrival(uint64_t* arrival) {
    const uint32_t barrier = __cvta_generic_to_shared(arrival);
    asm volatile("mbarrier.init.shared::cta.b64 [%0], 1;" ::"r"(barrier) : "memory");
}

// Hands a copy to the copy engine. The barrier's phase ends when all the bytes have arrived.
__device__ __forceinline__ void copy_in_bulk(void* to, const void* from, int bytes, uint64_t* arrival) {
    const uint32_t address = __cvta_generic_to_shared(to), barrier = __cvta_generic_to_shared(arrival);
    asm volatile(
        "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(address),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

__device__ __forceinline__ bool has_arrived(uint64_t* arrival, int phase) {
    const uint32_t barrier = __cvta_generic_to_shared(arrival);
    uint32_t done;
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done)
                 : "r"(barrier), "r"(phase % 2)
                 : "memory");
    return done;
}

// A kernel may start while the one before it runs, and wait only where it needs that one's results.
__device__ __forceinline__ void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }

__device__ __forceinline__ void wait_for_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }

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

// One warp for each column of each layer; a lane takes whole pieces of its depth.
__global__ void __launch_bounds__(32 * PACK_WARPS) pack_weights(Parameters p, Packed* packed) {
    constexpr int PIECES = (CHUNKS * CHUNK + 31) / 32;
    let_next_kernel_start();
    const int column = blockIdx.x * PACK_WARPS + threadIdx.x / 32, lane = threadIdx.x % 32;
    const bool head = column >= HEADS_COLUMN && column < DECODER_COLUMN;
    const float *matrix = p.weights[ENCODER], *bias = p.biases[ENCODER];
    int within = column, row = column, depth = INPUTS + LABELS, round = 0;
    if (head) {
        within = column - HEADS_COLUMN, row = within / 2, depth = HIDDEN, round = HEADS_ROUND;
        matrix = within % 2 ? p.weights[LOG_VARIANCE] : p.weights[MEAN];
        bias = within % 2 ? p.biases[LOG_VARIANCE] : p.biases[MEAN];
    } else if (column >= OUTPUT_COLUMN) {
        row = column - OUTPUT_COLUMN, within = row % HIDDEN, depth = HIDDEN;
        round = OUTPUT_ROUND + row / HIDDEN * PASS_ROUNDS;
        matrix = p.weights[OUTPUT], bias = p.biases[OUTPUT];
    } else if (column >= DECODER_COLUMN) {
        within = row = column - DECODER_COLUMN, depth = LATENTS + LABELS, round = DECODER_ROUND;
        matrix = p.weights[DECODER], bias = p.biases[DECODER];
    }

    const bool real = row < INPUTS;
    const float shift = real ? bias[row] : 0.0f;
    float values[8 * PIECES], peak = 0.0f;
#pragma unroll
    for (int i = 0; i < 8 * PIECES; ++i) {
        const int k = 8 * (i / 8 * 32 + lane) + i % 8;
        values[i] = real && k < depth ? matrix[row * depth + k] : 0.0f;
        peak = fmaxf(peak, fabsf(values[i]));
    }
    const float unit = unit_for(warp_peak(peak));
    if (lane == 0) packed->affine[column] = make_float2(unit, shift);
#pragma unroll
    for (int i = 0; i < PIECES; ++i) {
        const int piece = 32 * i + lane;
        if (8 * piece >= depth) continue;
        const uint4 halves = eight_halves(&values[8 * i], inverse_of(unit));
        if (head) {
            for (int group = 0; group < GROUPS; ++group) packed->tape[round][group][piece * HEADS + within] = halves;
        } else {
            packed->tape[round + piece / ROUND][within / WIDTH][piece % ROUND * WIDTH + within % WIDTH] = halves;
        }
    }
}

// What a warpgroup needs to work along the tape.
struct Tape {
    Shared& shared;
    const Packed* packed;
    int round;
};

__device__ __forceinline__ void request_round(const Tape& tape, int round) {
    if (threadIdx.x % GROUP_THREADS != 0 || round >= ROUNDS) return;
    const int group = threadIdx.x / GROUP_THREADS, pieces = round == DECODER_ROUND ? DECODER_DEPTH : ROUND;
    copy_in_bulk(tape.shared.buffers[group][round % 2], tape.packed->tape[round][group], pieces * WIDTH * sizeof(uint4),
                 &tape.shared.arrivals[group][round % 2]);
}

// Adds PIECES of the activations, from `first_piece`, times the next round; then sends its buffer for another.
template <int PIECES, int N>
__device__ __forceinline__ void multiply_round(Tape& tape, int first_piece, float (&sums)[N][4]) {
    const int group = threadIdx.x / GROUP_THREADS;
    const uint64_t a = describe(tape.shared.activations[first_piece], PITCH);
    const uint64_t b = describe(tape.shared.buffers[group][tape.round % 2], 8 * N);
    while (!has_arrived(&tape.shared.arrivals[group][tape.round % 2], tape.round / 2)) {}
    pin(sums);
    begin_products();
#pragma unroll
    for (int piece = 0; piece < PIECES; piece += 2) wgmma(sums, a + piece * PITCH, b + piece * 8 * N);
    finish_products();
    pin(sums);
    sync_group();
    request_round(tape, tape.round++ + 2);
}

// The unit for the block's next activations. Past its barrier, no warp reads the last ones any more.
__device__ __forceinline__ float block_unit(Shared& shared, float peak) {
    peak = warp_peak(peak);
    if (threadIdx.x % 32 == 0) shared.peaks[threadIdx.x / 32] = peak;
    __syncthreads();
    return unit_for(warp_peak(shared.peaks[threadIdx.x % WARPS]));
}

__device__ __forceinline__ void publish_activations() {
    publish_operands();
    __syncthreads();
}

__device__ __forceinline__ int64_t sample_of(int row) { return static_cast<int64_t>(blockIdx.x) * ROWS + row; }

// The first of the two rows, 8 apart, in a lane's sums.
__device__ __forceinline__ int lane_row() { return threadIdx.x / 32 % 4 * 16 + threadIdx.x % 32 / 4; }

// Four lanes share a row. The labels follow the image as columns 784 to 793, and zeros follow them.
__device__ __forceinline__ void fetch_chunk(float (&fetched)[SLOTS][8], const Batch& batch, int chunk) {
    // Rows past the batch repeat its last sample, and are left out of the losses.
    const int64_t n = sample_of(threadIdx.x / 4) < batch.size ? sample_of(threadIdx.x / 4) : batch.size - 1;
#pragma unroll
    for (int slot = 0; slot < SLOTS; ++slot) {
        const int column = 8 * (chunk * CHUNK + 4 * slot + threadIdx.x % 4);
        float* v = fetched[slot];
        if (slot + 1 < SLOTS || column < INPUTS) {
            const float4* from = reinterpret_cast<const float4*>(batch.x + n * INPUTS + column);
            const float4 low = from[0], high = from[1];
            v[0] = low.x, v[1] = low.y, v[2] = low.z, v[3] = low.w;
            v[4] = high.x, v[5] = high.y, v[6] = high.z, v[7] = high.w;
        } else {
#pragma unroll
            for (int i = 0; i < 8; ++i)
                v[i] = column + i < INPUTS + LABELS ? batch.y[n * LABELS + column + i - INPUTS] : 0.0f;
        }
    }
}

// Returns the unit of the sums. It grows with the largest input so far, and the sums shrink to match.
__device__ __forceinline__ float encode(Tape& tape, const Batch& batch, float (&fetched)[SLOTS][8], Sums& sums) {
    float unit = 0.0f;
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        float peak = 0.0f;
#pragma unroll
        for (int i = 0; i < 8 * SLOTS; ++i) peak = fmaxf(peak, fabsf(fetched[i / 8][i % 8]));
        const float grown = fmaxf(unit, block_unit(tape.shared, peak)), inverse = inverse_of(grown);
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot)
            tape.shared.activations[4 * slot + threadIdx.x % 4][threadIdx.x / 4] = eight_halves(fetched[slot], inverse);
        publish_activations();
        if (chunk + 1 < CHUNKS) fetch_chunk(fetched, batch, chunk + 1);
#pragma unroll
        for (int i = 0; i < WIDTH / 2; ++i) sums[i / 4][i % 4] *= unit * inverse;
        unit = grown;
        multiply_round<ROUND>(tape, 0, sums);
        multiply_round<ROUND>(tape, ROUND, sums);
    }
    return unit;
}

// Gives the sums their true scale and their bias. `first_column` is the warpgroup's, among all layers' columns.
template <int N>
__device__ __forceinline__ void add_bias(const Shared& shared, float (&sums)[N][4], float unit, int first_column) {
    const float2* columns = &shared.affine[first_column + threadIdx.x % 4 * 2];
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const float4 pair = *reinterpret_cast<const float4*>(columns + 8 * i);
#pragma unroll
        for (int p = 0; p < 4; p += 2) {
            sums[i][p] = sums[i][p] * (unit * pair.x) + pair.y;
            sums[i][p + 1] = sums[i][p + 1] * (unit * pair.z) + pair.w;
        }
    }
}

// Turns a layer's sums into the next activations, through bias and ReLU, and returns their unit.
__device__ __forceinline__ float activate(Shared& shared, Sums& sums, float unit, int layer_column) {
    const int first = threadIdx.x / GROUP_THREADS * WIDTH;
    add_bias(shared, sums, unit, layer_column + first);
    float peaks[4] = {};
#pragma unroll
    for (int i = 0; i < WIDTH / 2; ++i) peaks[i % 4] = fmaxf(peaks[i % 4], sums[i / 4][i % 4]);
    unit = block_unit(shared, fabsf(fmaxf(fmaxf(peaks[0], peaks[1]), fmaxf(peaks[2], peaks[3]))));
#pragma unroll
    for (int i = 0; i < WIDTH / 4; ++i) {
        const float* pair = &sums[i / 2][i % 2 * 2];
        (&shared.activations[first / 8 + i / 2][lane_row() + i % 2 * 8].x)[threadIdx.x % 4] =
            to_halves(fmaxf(pair[0], 0.0f) * inverse_of(unit), fmaxf(pair[1], 0.0f) * inverse_of(unit));
    }
    publish_activations();
    return unit;
}

// Both warpgroups compute the heads, and each goes on with one of a lane's two rows.
__device__ __forceinline__ int latent_row() { return lane_row() + threadIdx.x / GROUP_THREADS * 8; }

// A lane owns columns 4i + t of the decoder's input: latents, then labels, then zeros. A latent starts as its noise.
__device__ __forceinline__ void fetch_decoder_input(float (&input)[2 * DECODER_DEPTH], const Batch& batch) {
    const int64_t n = sample_of(latent_row());
#pragma unroll
    for (int i = 0; i < 2 * DECODER_DEPTH; ++i) {
        const int column = 4 * i + threadIdx.x % 4;
        const float* from =
            4 * i < LATENTS ? batch.noise + n * LATENTS + column : batch.y + n * LABELS + column - LATENTS;
        input[i] = n < batch.size && column < LATENTS + LABELS ? *from : 0.0f;
    }
}

// Runs the heads, adds to `divergence`, makes `input` the activations, and returns their unit.
__device__ __forceinline__ float sample(Tape& tape, float (&input)[2 * DECODER_DEPTH], float unit, float& divergence) {
    HeadSums sums = {};
    multiply_round<HIDDEN / 8>(tape, 0, sums);
    add_bias(tape.shared, sums, unit, HEADS_COLUMN);
    const bool second = threadIdx.x >= GROUP_THREADS;
#pragma unroll
    for (int i = 0; i < LATENTS / 4; ++i) {
        const float mean = second ? sums[i][2] : sums[i][0], log_variance = second ? sums[i][3] : sums[i][1];
        divergence += (mean * mean + expm1f(log_variance) - log_variance) / 2;
        input[i] = mean + input[i] * expf(log_variance / 2);
    }
    float peak = 0.0f;
#pragma unroll
    for (int i = 0; i < 2 * DECODER_DEPTH; ++i) peak = fmaxf(peak, fabsf(input[i]));
    unit = block_unit(tape.shared, peak);
#pragma unroll
    for (int i = 0; i < 2 * DECODER_DEPTH; ++i) {
        __half* piece = reinterpret_cast<__half*>(&tape.shared.activations[i / 2][latent_row()]);
        piece[i % 2 * 4 + threadIdx.x % 4] = __float2half(input[i] * inverse_of(unit));
    }
    publish_activations();
    return unit;
}

// Runs the output layer from `pass_column`, and returns the lane's share of the squared error.
__device__ __forceinline__ float squared_error(Tape& tape, const Batch& batch, float unit, int pass_column) {
    const int first = pass_column + threadIdx.x / GROUP_THREADS * WIDTH;
    const int64_t n = sample_of(lane_row());
    const float* image = batch.x + n * INPUTS + first + threadIdx.x % 4 * 2;
    float2 targets[WIDTH / 8][2] = {};
    Sums sums = {};
#pragma unroll
    for (int round = 0; round < PASS_ROUNDS; ++round) {
#pragma unroll
        for (int k = 0; k < ROUND; ++k) {  // a fifth of the targets, so that their loads never queue up
            const int i = round * ROUND / 2 + k / 2, half = k % 2;
            if (n + 8 * half < batch.size && first + 8 * i < INPUTS)
                targets[i][half] = *reinterpret_cast<const float2*>(image + 8 * half * INPUTS + 8 * i);
        }
        multiply_round<ROUND>(tape, round * ROUND, sums);
    }
    add_bias(tape.shared, sums, unit, OUTPUT_COLUMN + first);

    float totals[2] = {};
#pragma unroll
    for (int k = 0; k < WIDTH / 4; ++k) {
        const float left = sums[k / 2][k % 2 * 2] - targets[k / 2][k % 2].x;
        const float right = sums[k / 2][k % 2 * 2 + 1] - targets[k / 2][k % 2].y;
        totals[k % 2] += left * left + right * right;
    }
    return (n < batch.size ? totals[0] : 0.0f) + (n + 8 < batch.size ? totals[1] : 0.0f);
}

__device__ __forceinline__ float2 warp_sum(float2 pair) {
    for (int step = 1; step < 32; step *= 2) {
        pair.x += __shfl_xor_sync(ALL_LANES, pair.x, step);
        pair.y += __shfl_xor_sync(ALL_LANES, pair.y, step);
    }
    return pair;
}

// Writes each warp's reconstruction loss and divergence.
__global__ void __launch_bounds__(THREADS, 1) forward(Batch batch, const Packed* packed, float2* warp_losses) {
    extern __shared__ uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    float fetched[SLOTS][8], decoder_input[2 * DECODER_DEPTH];
    if (threadIdx.x < 2 * GROUPS) create_arrival(&shared.arrivals[threadIdx.x / 2][threadIdx.x % 2]);
    publish_activations();
    fetch_chunk(fetched, batch, 0);
    fetch_decoder_input(decoder_input, batch);

    wait_for_previous_kernel();
    let_next_kernel_start();
    Tape tape = {shared, packed, 0};
    request_round(tape, 0);
    request_round(tape, 1);
#pragma unroll
    for (int column = 0; column < COLUMNS; column += THREADS)
        if (column + threadIdx.x < COLUMNS) shared.affine[column + threadIdx.x] = packed->affine[column + threadIdx.x];

    float reconstruction = 0.0f, divergence = 0.0f;
    Sums encoded = {};
    float unit = encode(tape, batch, fetched, encoded);
    unit = activate(shared, encoded, unit, 0);
    unit = sample(tape, decoder_input, unit, divergence);
    if (sample_of(latent_row()) >= batch.size) divergence = 0.0f;

    Sums decoded = {};
    multiply_round<DECODER_DEPTH>(tape, 0, decoded);
    unit = activate(shared, decoded, unit, DECODER_COLUMN);
#pragma unroll 1
    for (int pass_column = 0; pass_column < INPUTS; pass_column += HIDDEN)
        reconstruction += squared_error(tape, batch, unit, pass_column);

    const float2 total = warp_sum(make_float2(reconstruction, divergence));
    if (threadIdx.x % 32 == 0) warp_losses[blockIdx.x * WARPS + threadIdx.x / 32] = total;
}

// One block. The fixed order makes the result the same on every run.
__global__ void mean_losses(const float2* warp_losses, int count, float samples, float* losses) {
    __shared__ float2 partial[WARPS];
    wait_for_previous_kernel();
    float2 total = make_float2(0.0f, 0.0f);
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += THREADS) {
        const float2 part = __ldcg(warp_losses + i);
        total.x += part.x, total.y += part.y;
    }
    total = warp_sum(total);
    if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = total;
    __syncthreads();
    total = warp_sum(threadIdx.x < WARPS ? partial[threadIdx.x] : make_float2(0.0f, 0.0f));
    if (threadIdx.x > 0) return;
    losses[0] = (total.x + total.y) / samples, losses[1] = total.x / samples, losses[2] = total.y / samples;
}

// Lets the kernel start before the one ahead of it in the stream has finished.
template <typename... Arguments>
void launch_early(void (*kernel)(Arguments...), int blocks, int threads, size_t shared_bytes, cudaStream_t stream,
                  Arguments... arguments) {
    cudaLaunchAttribute early;
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t launch = {dim3(blocks), dim3(threads), shared_bytes, stream, &early, 1};
    C10_CUDA_CHECK(cudaLaunchKernelEx(&launch, kernel, arguments...));
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases) {
    x = dense(x), y = dense(y), noise = dense(noise);
    for (torch::Tensor& weight : weights) weight = dense(weight);
    for (torch::Tensor& bias : biases) bias = dense(bias);
    TORCH_CHECK(weights[OUTPUT].size(0) == INPUTS && weights[OUTPUT].size(1) == HIDDEN &&
                    weights[MEAN].size(0) == LATENTS && weights[ENCODER].size(1) == INPUTS + LABELS,
                "this kernel supports only 784 inputs, 10 labels, 400 hidden units and 20 latents");
    TORCH_CHECK(x.dim() == 2 && x.size(1) == INPUTS, "x must be (batch, input_dim)");
    TORCH_CHECK(y.dim() == 2 && y.size(0) == x.size(0) && y.size(1) == LABELS, "y must be (batch, label_dim)");
    TORCH_CHECK(x.size(0) > 0, "the mean loss of an empty batch is undefined");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    if (reinterpret_cast<uintptr_t>(x.data_ptr()) % 16 != 0) x = x.clone();  // it is read 16 bytes at a time

    Parameters parameters;
    for (int layer = 0; layer < LAYERS; ++layer) {
        parameters.weights[layer] = weights[layer].data_ptr<float>();
        parameters.biases[layer] = biases[layer].data_ptr<float>();
    }
    const Batch batch = {x.data_ptr<float>(), y.data_ptr<float>(), noise.data_ptr<float>(), x.size(0)};
    const int blocks = (batch.size + ROWS - 1) / ROWS;
    torch::Tensor packed_memory = torch::empty({sizeof(Packed) / sizeof(float)}, x.options());
    torch::Tensor loss_memory = torch::empty({blocks, WARPS, 2}, x.options()), losses = torch::empty({3}, x.options());
    Packed* packed = static_cast<Packed*>(packed_memory.data_ptr());
    float2* warp_losses = static_cast<float2*>(loss_memory.data_ptr());

    C10_CUDA_CHECK(cudaFuncSetAttribute(forward, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
    pack_weights<<<COLUMNS / PACK_WARPS, 32 * PACK_WARPS, 0, stream>>>(parameters, packed);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    launch_early(forward, blocks, THREADS, sizeof(Shared), stream, batch, static_cast<const Packed*>(packed),
                 warp_losses);
    launch_early(mean_losses, 1, THREADS, 0, stream, static_cast<const float2*>(warp_losses), blocks * WARPS,
                 static_cast<float>(batch.size), losses.data_ptr<float>());
    return losses;
}
"""

CPP_SOURCE = r"""
torch::Tensor cvae_loss(torch::Tensor x, torch::Tensor y, torch::Tensor noise, std::vector<torch::Tensor> weights,
                        std::vector<torch::Tensor> biases);
"""

extension = load_inline(
    name="cvae_loss_hopper_wgmma",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["cvae_loss"],
    extra_cuda_cflags=["-O3", "-gencode=arch=compute_90a,code=sm_90a"],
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
