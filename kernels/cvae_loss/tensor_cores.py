"""Tensor cores take a tile through all layers, while the weights stream past as one tape.

A block owns 64 samples, whose activations stay in shared memory as fp16, scaled afresh at each layer. Each of its ten
warps owns 40 of a layer's 400 columns, so no two warps need the same weights, and those skip shared memory.
`pack_weights` lays them out as a tape in the order of use. A warp holds one round of the tape, five steps of depth 16,
in registers, and refills each step as soon as it has used it: the next layer's weights arrive during this one.

From Hopper on, each kernel starts while the one before it still runs, which hides the gaps between the launches.

It supports 784 inputs, 10 labels, 400 hidden units and 20 latents, at any batch size. The products take over
half its time, and waits for the input and at the ends of layers take the rest.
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

constexpr int INPUTS = 784, LABELS = 10, HIDDEN = 400, LATENTS = 20;
constexpr int WARPS = 10, THREADS = 32 * WARPS;
constexpr int ROWS = 64, BANDS = ROWS / 16;  // samples in a block, and the 16 that one product covers
constexpr int GROUPS = HIDDEN / WARPS / 8;   // of 8 columns in a warp
constexpr int STEPS = 5, ROUND = 16 * STEPS;  // a round of the tape, in steps and in depth
constexpr int CHUNK = 2 * ROUND, CHUNKS = 5;  // the input arrives in chunks of columns
constexpr int SLOTS = ROWS * CHUNK / 4 / THREADS;  // float4s of a chunk in a thread
constexpr int PITCH = HIDDEN + 8;                  // the padding spreads rows over the banks
constexpr int PACK_WARPS = 4;
constexpr float SMALLEST_UNIT = 0x1p-36f;  // so that an image divided by two units stays finite
constexpr unsigned ALL_LANES = 0xffffffff;

// Where each layer starts among all layers' columns, and on the tape. The heads are mean and log variance,
// interleaved. The output layer is padded to twice HIDDEN columns, and takes two passes.
constexpr int HEADS_COLUMN = HIDDEN, DECODER_COLUMN = HEADS_COLUMN + 2 * LATENTS;
constexpr int OUTPUT_COLUMN = DECODER_COLUMN + HIDDEN, COLUMNS = OUTPUT_COLUMN + 2 * HIDDEN;
constexpr int HEADS_ROUND = 2 * CHUNKS, DECODER_ROUND = HEADS_ROUND + 1, OUTPUT_ROUND = DECODER_ROUND + 1;
constexpr int ROUNDS = OUTPUT_ROUND + 2 * HIDDEN / ROUND;

// The order of `weights` and `biases`.
enum Layer { ENCODER, MEAN, LOG_VARIANCE, DECODER, OUTPUT, LAYERS };

struct Parameters {
    const float* weights[LAYERS];
    const float* biases[LAYERS];
};

struct Packed {
    uint2 tape[ROUNDS][WARPS][STEPS * GROUPS][32];
    float2 affine[COLUMNS];  // the unit of a column's weights, and its bias
};

struct Batch {
    const float *x, *y, *noise;
    int64_t size;
};

struct Shared {
    float4 raw[SLOTS][THREADS];  // each thread reads back only what it copied
    __half activations[ROWS][PITCH];
    float2 affine[OUTPUT_COLUMN];
    float peaks[WARPS];
};
static_assert(sizeof(Shared) <= 99 * 1024, "an RTX card gives a block no more");

struct Tape {
    uint2 held[STEPS][GROUPS];
    const uint2* lane_start;
    int round;
};

using Sums = float[BANDS][GROUPS][4];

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

// Starts a copy of four aligned floats to shared memory, or of zeros if they are not `valid`.
__device__ __forceinline__ void copy_float4(float* to, const float* from, bool valid) {
    const uint32_t address = __cvta_generic_to_shared(to);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(address), "l"(from), "r"(valid ? 16 : 0)
                 : "memory");
}

__device__ __forceinline__ void wait_for_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// From Hopper on, a kernel may start while the one before it runs, and wait only where it needs that one's results.
__device__ __forceinline__ void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

__device__ __forceinline__ void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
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

// One warp for each column of each layer; a lane takes pairs along the depth.
__global__ void __launch_bounds__(32 * PACK_WARPS) pack_weights(Parameters p, Packed* packed) {
    let_next_kernel_start();
    constexpr int PAIRS = (CHUNKS * CHUNK + 63) / 64;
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
        round = OUTPUT_ROUND + row / HIDDEN * (HIDDEN / ROUND);
        matrix = p.weights[OUTPUT], bias = p.biases[OUTPUT];
    } else if (column >= DECODER_COLUMN) {
        within = row = column - DECODER_COLUMN, depth = LATENTS + LABELS, round = DECODER_ROUND;
        matrix = p.weights[DECODER], bias = p.biases[DECODER];
    }

    const bool real = row < INPUTS;
    const float shift = real ? bias[row] : 0.0f;
    float values[2 * PAIRS], peak = 0.0f;
#pragma unroll
    for (int i = 0; i < 2 * PAIRS; ++i) {
        const int k = i / 2 * 64 + 2 * lane + i % 2;
        values[i] = real && k < depth ? matrix[row * depth + k] : 0.0f;
        peak = fmaxf(peak, fabsf(values[i]));
    }
    const float unit = fmaxf(unit_for(warp_peak(peak)), SMALLEST_UNIT);
    if (lane == 0) packed->affine[column] = make_float2(unit, shift);

    const int reader = within % 8 * 4 + lane % 4, group = within / 8, word = lane / 4 % 2;
#pragma unroll
    for (int i = 0; i < PAIRS; ++i) {
        const int step = 4 * i + lane / 8;
        if (step / STEPS * ROUND >= depth) continue;
        const uint32_t pair = to_halves(values[2 * i] * inverse_of(unit), values[2 * i + 1] * inverse_of(unit));
        if (head) {  // the whole depth of one group is one round, and two warps read it
            (&packed->tape[round][group][step][reader].x)[word] = pair;
            (&packed->tape[round][group + WARPS / 2][step][reader].x)[word] = pair;
        } else {
            const int place = step % STEPS * GROUPS + group % GROUPS;
            (&packed->tape[round + step / STEPS][group / GROUPS][place][reader].x)[word] = pair;
        }
    }
}

__device__ __forceinline__ void refill(Tape& tape, int step) {
    const uint2* from = tape.lane_start + min(tape.round, ROUNDS - 1) * (WARPS * STEPS * GROUPS * 32);
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) tape.held[step][group] = from[(step * GROUPS + group) * 32];
    __syncwarp();  // keeps the compiler from putting the loads off
}

__device__ __forceinline__ uint4 load_activations(const Shared& shared, int band, int depth) {
    return load_matrices(&shared.activations[16 * band + threadIdx.x % 16][depth + threadIdx.x % 32 / 16 * 8]);
}

// Multiplies the activations from `depth` by the round in hand, of which the first USED steps hold weights.
template <int USED>
__device__ __forceinline__ void multiply_round(const Shared& shared, Tape& tape, int depth, Sums& sums) {
    ++tape.round;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
        for (int band = 0; band < BANDS && step < USED; ++band) {
            const uint4 a = load_activations(shared, band, depth + 16 * step);
#pragma unroll
            for (int group = 0; group < GROUPS; ++group)
                mma(sums[band][group], a, tape.held[step][group].x, tape.held[step][group].y);
        }
        refill(tape, step);
    }
}

// The unit for the block's next activations. Past its barrier, no warp reads the last ones any more.
__device__ __forceinline__ float block_unit(Shared& shared, float peak) {
    peak = warp_peak(peak);
    if (threadIdx.x % 32 == 0) shared.peaks[threadIdx.x / 32] = peak;
    __syncthreads();
    return fmaxf(unit_for(warp_peak(shared.peaks[threadIdx.x % WARPS])), SMALLEST_UNIT);
}

__device__ __forceinline__ int64_t sample_of(int row) { return static_cast<int64_t>(blockIdx.x) * ROWS + row; }

__device__ __forceinline__ int rows_in_block(const Batch& batch) {
    return blockIdx.x + 1 < gridDim.x ? ROWS : batch.size - sample_of(0);
}

// The labels follow the image as columns 784 to 793, and zeros follow them.
__device__ __forceinline__ void fetch_chunk(Shared& shared, const Batch& batch, int chunk) {
    constexpr int APART = ROWS / SLOTS;  // a thread's rows
    const int column = chunk * CHUNK + threadIdx.x % (CHUNK / 4) * 4, row = threadIdx.x / (CHUNK / 4);
    const int rows = rows_in_block(batch) - row;
    if (column < INPUTS) {
        const float* from = batch.x + sample_of(row) * INPUTS + column;
#pragma unroll
        for (int slot = 0; slot < SLOTS; ++slot)
            copy_float4(&shared.raw[slot][threadIdx.x].x, from + slot * APART * INPUTS, slot * APART < rows);
    } else {
        const float* from = batch.y + sample_of(row) * LABELS + (column - INPUTS);
#pragma unroll
        for (int i = 0; i < 4 * SLOTS; ++i)
            copy_float(&shared.raw[i / 4][threadIdx.x].x + i % 4, from + i / 4 * APART * LABELS + i % 4,
                       i / 4 * APART < rows && column + i % 4 < INPUTS + LABELS);
    }
}

// Returns the unit of the sums. It grows with the largest input so far, and the sums shrink to match.
__device__ __forceinline__ float encode(Shared& shared, Tape& tape, const Batch& batch, Sums& sums) {
    float unit = 0.0f;
#pragma unroll 1
    for (int chunk = 0; chunk < CHUNKS; ++chunk) {
        wait_for_copies();
        float peak = 0.0f;
#pragma unroll 4
        for (int slot = 0; slot < SLOTS; ++slot) {
            const float4 v = shared.raw[slot][threadIdx.x];
            peak = fmaxf(fmaxf(peak, fmaxf(fabsf(v.x), fabsf(v.y))), fmaxf(fabsf(v.z), fabsf(v.w)));
        }
        const float grown = fmaxf(unit, block_unit(shared, peak)), inverse = inverse_of(grown);
        if (grown > unit) {
#pragma unroll
            for (int i = 0; i < BANDS * GROUPS * 4; ++i) sums[i / 4 / GROUPS][i / 4 % GROUPS][i % 4] *= unit * inverse;
        }
        unit = grown;
#pragma unroll 4
        for (int slot = 0; slot < SLOTS; ++slot) {
            const float4 v = shared.raw[slot][threadIdx.x];
            const int row = slot * (ROWS / SLOTS) + threadIdx.x / (CHUNK / 4), column = threadIdx.x % (CHUNK / 4) * 4;
            *reinterpret_cast<uint2*>(&shared.activations[row][column]) =
                make_uint2(to_halves(v.x * inverse, v.y * inverse), to_halves(v.z * inverse, v.w * inverse));
        }
        __syncthreads();
        if (chunk + 1 < CHUNKS) fetch_chunk(shared, batch, chunk + 1);
#pragma unroll 1
        for (int depth = 0; depth < CHUNK; depth += ROUND) multiply_round<STEPS>(shared, tape, depth, sums);
    }
    return unit;
}

// Turns a layer's sums into the next activations, through bias and ReLU, and returns their unit.
__device__ __forceinline__ float activate(Shared& shared, Sums& sums, float unit, int layer_column) {
    const int g = threadIdx.x % 32 / 4, first = threadIdx.x / 32 * 8 * GROUPS + threadIdx.x % 4 * 2;
    float peak = 0.0f;
#pragma unroll
    for (int c = 0; c < 2 * GROUPS; ++c) {
        const float2 affine = shared.affine[layer_column + first + c / 2 * 8 + c % 2];
#pragma unroll
        for (int row = 0; row < 2 * BANDS; ++row) {
            float& value = sums[row / 2][c / 2][row % 2 * 2 + c % 2];
            value = fmaxf(value * (unit * affine.x) + affine.y, 0.0f);
            peak = fmaxf(peak, value);
        }
    }
    unit = block_unit(shared, peak);
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
#pragma unroll
        for (int row = 0; row < 2 * BANDS; ++row) {
            const float* pair = &sums[row / 2][group][row % 2 * 2];
            *reinterpret_cast<uint32_t*>(&shared.activations[8 * row + g][first + 8 * group]) =
                to_halves(pair[0] * inverse_of(unit), pair[1] * inverse_of(unit));
        }
    }
    __syncthreads();
    return unit;
}

// Runs the heads, adds to `divergence`, makes [latents, labels] the activations, and returns their unit. A warp owns
// four latents of half the rows, and a lane gets both the mean and the log variance of one latent in four rows.
__device__ __forceinline__ float sample(Shared& shared, Tape& tape, const Batch& batch, float unit, float& divergence) {
    const int warp = threadIdx.x / 32, first_band = warp / (WARPS / 2) * 2;
    const int latent = warp % (WARPS / 2) * 4 + threadIdx.x % 4, first_row = 16 * first_band + threadIdx.x % 32 / 4;
    const int label = latent;  // the same lanes carry the labels and the zeros that pad them to a depth of 32
    float latents[4], labels[4], sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const int64_t n = sample_of(first_row + 8 * i);
        latents[i] = n < batch.size ? batch.noise[n * LATENTS + latent] : 0.0f;
        labels[i] = n < batch.size && label < LABELS ? batch.y[n * LABELS + label] : 0.0f;
    }
    ++tape.round;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
#pragma unroll
        for (int i = 0; i < 2 * GROUPS; ++i) {
            const uint4 a = load_activations(shared, first_band + i % 2, 16 * (step * GROUPS + i / 2));
            mma(sums[i % 2], a, tape.held[step][i / 2].x, tape.held[step][i / 2].y);
        }
        refill(tape, step);
    }

    const float2 for_mean = shared.affine[HEADS_COLUMN + 2 * latent];
    const float2 for_variance = shared.affine[HEADS_COLUMN + 2 * latent + 1];
    float peak = 0.0f;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        const float mean = sums[i / 2][i % 2 * 2] * (unit * for_mean.x) + for_mean.y;
        const float log_variance = sums[i / 2][i % 2 * 2 + 1] * (unit * for_variance.x) + for_variance.y;
        if (sample_of(first_row + 8 * i) < batch.size)
            divergence += (mean * mean + expm1f(log_variance) - log_variance) / 2;
        latents[i] = mean + latents[i] * expf(log_variance / 2);
        peak = fmaxf(peak, fmaxf(fabsf(latents[i]), fabsf(labels[i])));
    }
    unit = block_unit(shared, peak);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        shared.activations[first_row + 8 * i][latent] = __float2half(latents[i] * inverse_of(unit));
        shared.activations[first_row + 8 * i][LATENTS + label] = __float2half(labels[i] * inverse_of(unit));
    }
    __syncthreads();
    return unit;
}

// Runs the output layer from `pass_column`, and returns the lane's share of the squared error. The sums start as
// (bias - image) in their own unit: that way the image's loads have registers to land in, and all fly at once.
__device__ __forceinline__ float squared_error(const Shared& shared, Tape& tape, const Packed* packed,
                                               const Batch& batch, float unit, int pass_column) {
    const int first = pass_column + threadIdx.x / 32 * 8 * GROUPS + threadIdx.x % 4 * 2, g = threadIdx.x % 32 / 4;
    const int rows = rows_in_block(batch) - g;
    const float* image = batch.x + sample_of(g) * INPUTS + first;
    const float2* affine = &packed->affine[OUTPUT_COLUMN + first];
    Sums sums;
#pragma unroll
    for (int row = 0; row < 2 * BANDS; ++row) {
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            float2 pair = make_float2(0.0f, 0.0f);
            if (8 * row < rows && first + 8 * group < INPUTS)
                pair = *reinterpret_cast<const float2*>(image + 8 * row * INPUTS + 8 * group);
            sums[row / 2][group][row % 2 * 2] = pair.x, sums[row / 2][group][row % 2 * 2 + 1] = pair.y;
        }
    }
    __syncwarp();
#pragma unroll
    for (int c = 0; c < 2 * GROUPS; ++c) {
        const float2 column = affine[c / 2 * 8 + c % 2];
#pragma unroll
        for (int row = 0; row < 2 * BANDS; ++row) {
            float& value = sums[row / 2][c / 2][row % 2 * 2 + c % 2];
            value = (column.y - value) * inverse_of(unit * column.x);
        }
    }
#pragma unroll 1
    for (int depth = 0; depth < HIDDEN; depth += ROUND) multiply_round<STEPS>(shared, tape, depth, sums);

    float total = 0.0f;
#pragma unroll
    for (int c = 0; c < 2 * GROUPS; ++c) {
        const float column_unit = unit * affine[c / 2 * 8 + c % 2].x;
#pragma unroll
        for (int row = 0; row < 2 * BANDS; ++row) {
            const float error = sums[row / 2][c / 2][row % 2 * 2 + c % 2] * column_unit;
            if (8 * row < rows) total += error * error;
        }
    }
    return total;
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
    fetch_chunk(shared, batch, 0);
    wait_for_previous_kernel();
    let_next_kernel_start();
    for (int column = 2 * threadIdx.x; column < OUTPUT_COLUMN; column += 2 * THREADS)
        copy_float4(&shared.affine[column].x, &packed->affine[column].x, true);
    Tape tape;
    tape.lane_start = &packed->tape[0][threadIdx.x / 32][0][threadIdx.x % 32], tape.round = 0;
#pragma unroll
    for (int step = 0; step < STEPS; ++step) refill(tape, step);

    float reconstruction = 0.0f, divergence = 0.0f;
    Sums encoded = {};
    float unit = encode(shared, tape, batch, encoded);
    unit = activate(shared, encoded, unit, 0);
    unit = sample(shared, tape, batch, unit, divergence);

    Sums decoded = {};
    multiply_round<2>(shared, tape, 0, decoded);
    unit = activate(shared, decoded, unit, DECODER_COLUMN);
#pragma unroll 1
    for (int pass_column = 0; pass_column < INPUTS; pass_column += HIDDEN)
        reconstruction += squared_error(shared, tape, packed, batch, unit, pass_column);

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

// Lets the kernel start early if it was compiled with the instruction that waits for the one before it.
template <typename... Arguments>
void launch_early(void (*kernel)(Arguments...), int blocks, int threads, size_t shared_bytes, cudaStream_t stream,
                  Arguments... arguments) {
    cudaFuncAttributes compiled;
    C10_CUDA_CHECK(cudaFuncGetAttributes(&compiled, kernel));
    cudaLaunchAttribute early;
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t launch = {dim3(blocks), dim3(threads), shared_bytes, stream, &early,
                                       compiled.ptxVersion >= 90 ? 1u : 0u};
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
    if (reinterpret_cast<uintptr_t>(x.data_ptr()) % 16 != 0) x = x.clone();  // it is copied 16 bytes at a time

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
    name="cvae_loss_tensor_cores",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["cvae_loss"],
    extra_cuda_cflags=["-O3"],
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
