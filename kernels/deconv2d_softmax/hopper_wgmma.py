"""Hopper's warpgroup product holds a pixel's channels together, and stores fill whole sectors.

The cells and their numbering are those of `tensor_cores`: cell (i, j) is the outputs (2i - 1 + py, 2j - 1 + px), on a
grid of (H + 1) x (W + 1) whose last row and column read as zeros. Hopper's shared memory holds all the weights of one
py, 128 KB, and one `wgmma` multiplies 64 cells by both px and all channels. So a tile needs only one warpgroup, and a
pixel's softmax only four lanes. The warpgroups of a block work on tiles of their own, and fill each other's gaps.

Planes are 129 x 129, so every channel starts at another place in its 32-byte sector, and a partly written sector is
slow: L2 may have to read the rest from memory. So the results pass through shared memory and are read back rotated, by
another amount for each channel, and tiles overlap by a sector. Only the ends of rows are then partial.

It supports 64 -> 128 channels and a 4 x 4 filter with stride 2 and padding 1, at any batch and image size. Writing the
output limits it, the ends of rows most of all.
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

constexpr int C_IN = 64, C_OUT = 128, TAPS = 16;
constexpr int GROUPS = 3, GROUP_THREADS = 128, THREADS = GROUPS * GROUP_THREADS;
constexpr int SLOTS = 64;         // input pixels in each of a tile's two rows
constexpr int CELLS = SLOTS - 1;  // cell c reads slots c and c + 1
constexpr int PIXELS = 2 * SLOTS;
constexpr int SECTOR = 8;                    // floats
constexpr int ADVANCE = CELLS - SECTOR / 2;  // cells from one tile to the next
constexpr int PIECES = C_IN / 8;    // of 16 bytes in an input pixel
constexpr int COLUMNS = 2 * C_OUT;  // of the product: column 8i + 2t + px is channel i + 32t
constexpr int ROUNDS = 4;           // in which the results leave, each with STAGED values of i
constexpr int STAGED = 32 / ROUNDS;
constexpr unsigned ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.44269504f;

struct Shape {
    int h, w, out_h, out_w, cells, tiles;
};

// Operands are [16-byte piece of the depth][row], which `wgmma` reads without a swizzle, from any first row.
struct Weights {
    uint4 pieces[4 * PIECES][COLUMNS];  // the depth is [dy][dx][input channel]
};

struct Workspace {
    union {
        uint4 inputs[2][PIECES][SLOTS + 1];
        float staged[STAGED][4][PIXELS + 8];  // [i][t][pixel]; the padding spreads t over the banks
    };
    float* targets[PIXELS];  // where a pixel's channel 0 goes, or null
    float peaks[4];
    unsigned phase;  // of pixel 0 in its sector, in floats
};

struct Shared {
    Weights weights;
    Workspace workspaces[GROUPS];
    float2 affine[32][4];  // unit of the weights and bias, in base 2
    float shift[32][4];    // the bias inside the sigmoid, as an exponent of 2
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

// One warp for each output channel. `packed` has the weights of py = 0, then those of py = 1.
__global__ void pack_weights(const float* weight, Weights* packed, float* units) {
    const int co = blockIdx.x, tap = threadIdx.x % TAPS, ky = tap / 4, kx = tap % 4, half = threadIdx.x / TAPS;
    float values[C_IN / 2], peak = 0.0f;
#pragma unroll
    for (int i = 0; i < C_IN / 2; ++i) {
        values[i] = weight[((half * C_IN / 2 + i) * C_OUT + co) * TAPS + tap];
        peak = fmaxf(peak, fabsf(values[i]));
    }
    const float unit = unit_for(warp_peak(peak));
    if (threadIdx.x == 0) units[co] = unit;
    const int first = (ky / 2 * 2 + kx / 2) * PIECES + half * PIECES / 2, column = co % 32 * 8 + co / 32 * 2 + kx % 2;
#pragma unroll
    for (int piece = 0; piece < PIECES / 2; ++piece)
        packed[ky % 2].pieces[first + piece][column] = eight_halves(&values[8 * piece], inverse_of(unit));
}

struct Cell {
    int n, i, j;
};

__device__ __forceinline__ Cell locate(unsigned index, const Shape& s) {
    const unsigned row = index / (s.w + 1), n = row / (s.h + 1);
    return {static_cast<int>(n), static_cast<int>(row - n * (s.h + 1)), static_cast<int>(index - row * (s.w + 1))};
}

// Tiles overlap by a sector, and the first one starts a sector early.
__device__ __forceinline__ int first_cell(int tile) { return tile * ADVANCE - SECTOR / 2; }

// A thread fetches all the channels of one slot in one of the two rows.
__device__ __forceinline__ void fetch_tile(float (&fetched)[C_IN], const float* x, const Shape& s, int tile) {
    const int index = first_cell(tile) + threadIdx.x % SLOTS - 1 - threadIdx.x / SLOTS % 2 * (s.w + 1);
    const int plane = s.h * s.w;
    const Cell cell = locate(index, s);
    const bool valid = index >= 0 && index < s.cells && cell.i < s.h && cell.j < s.w;
    const float* from = x + static_cast<int64_t>(cell.n) * C_IN * plane + (cell.i * s.w + cell.j);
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

// A thread finds the place of one of the tile's pixels.
__device__ __forceinline__ void find_targets(Workspace& space, float* out, const Shape& s, int tile) {
    const int pixel = threadIdx.x % PIXELS, index = first_cell(tile) + pixel / 2;
    const Cell cell = locate(index, s);
    const int oy = 2 * cell.i - 1 + blockIdx.x, ox = 2 * cell.j - 1 + pixel % 2;
    const bool valid = index >= 0 && index < s.cells && oy >= 0 && oy < s.out_h && ox >= 0 && ox < s.out_w;
    const int64_t offset = (static_cast<int64_t>(cell.n) * C_OUT * s.out_h + oy) * s.out_w + ox;
    space.targets[pixel] = valid ? out + offset : nullptr;
    if (pixel == 0) space.phase = offset;
}

// The sector at the end of a row is shared with the next row, which another block writes. A thread brings its
// channel's two such sectors into L2, where half a write would otherwise have to wait for memory.
__device__ __forceinline__ void prefetch_seams(const float* out, const Shape& s, int tile) {
    const Cell cell = locate(max(first_cell(tile), 0), s);
    if (cell.j + CELLS <= s.w || tile >= s.tiles) return;
    const int64_t volume = static_cast<int64_t>(cell.n) * C_OUT + threadIdx.x % C_OUT;
    for (int oy = 2 * cell.i + blockIdx.x, last = min(oy + 1, s.out_h - 1); oy <= last; ++oy) {
        const int64_t start = (volume * s.out_h + oy) * s.out_w;
        if (start % SECTOR != 0) prefetch(out + start);
    }
}

// Starts a tile's inputs on their way to L2: a thread takes half a row of one channel.
__device__ __forceinline__ void prefetch_inputs(const float* x, const Shape& s, int tile) {
    const int index = first_cell(tile) + threadIdx.x / C_IN % 2 * 32;
    const Cell cell = locate(index, s);
    const int64_t volume = static_cast<int64_t>(cell.n) * C_IN + threadIdx.x % C_IN;
    if (index < s.cells && cell.i < s.h) prefetch(x + (volume * s.h + cell.i) * s.w + min(cell.j, s.w - 1));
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
        const float2 affine = shared.affine[i][threadIdx.x % 4];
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

// Stages the sigmoid's exponents for the channels from i = `first`.
__device__ __forceinline__ void stage(const Shared& shared, Workspace& space, const Sums& values,
                                      const float (&factors)[4], int first) {
    const int t = threadIdx.x % 4, pixel = threadIdx.x / 32 % 4 * 32 + threadIdx.x % 32 / 4 * 2;
#pragma unroll
    for (int i = 0; i < STAGED; ++i) {
        const float shift = shared.shift[first + i][t];
#pragma unroll
        for (int p = 0; p < 4; p += 2)
            *reinterpret_cast<float2*>(&space.staged[i][t][pixel + 8 * p]) = make_float2(
                values[first + i][p] * factors[p] + shift, values[first + i][p + 1] * factors[p + 1] + shift);
    }
}

// A warp stores four channels at a time. They are 32 planes apart, so their sectors start at the same pixels, and
// one rotation gives lane 0 such a start in all of them. A sector belongs to the tile in whose advance it starts.
__device__ __forceinline__ void store_staged(const Workspace& space, int plane, int first) {
#pragma unroll
    for (int k = 0; k < STAGED; k += 4) {
        const int i = k + threadIdx.x / 32 % 4;
        const unsigned channel = first + i, rotation = -(space.phase + channel * plane) % SECTOR;
#pragma unroll
        for (int start = 0; start < PIXELS; start += 32) {
            const unsigned pixel = (start + threadIdx.x % 32 + rotation) % PIXELS;
            float* target = space.targets[pixel];
            const unsigned within = (reinterpret_cast<uintptr_t>(target) / sizeof(float) + channel * plane) % SECTOR;
            const bool mine = target != nullptr && pixel - within < 2 * ADVANCE;
#pragma unroll
            for (int t = 0; t < 4; ++t) {
                const float sigmoid = fast_reciprocal(1.0f + fast_exp2(space.staged[i][t][pixel]));
                store_if(mine, target + static_cast<int64_t>(first + i + 32 * t) * plane, sigmoid);
            }
        }
    }
}

// blockIdx.x is py.
__global__ void __launch_bounds__(THREADS, 1)
    deconvolve(const float* x, const Weights* packed, const float* units, const float* conv_bias, const float* bias,
               float* out, Shape s, float scale) {
    extern __shared__ uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    Workspace& space = shared.workspaces[threadIdx.x / GROUP_THREADS];
    const int first_tile = blockIdx.y + threadIdx.x / GROUP_THREADS * gridDim.y, step = gridDim.y * GROUPS;

    const float slope = -scale * LOG2_E;  // sigmoid(scale * v) = 1 / (1 + 2^(slope * v))
    if (threadIdx.x < C_OUT) {
        const int c = threadIdx.x;
        shared.affine[c % 32][c / 32] = make_float2(units[c] * LOG2_E, conv_bias[c] * LOG2_E);
        shared.shift[c % 32][c / 32] = slope * bias[c];
    }
#pragma unroll 16
    for (int i = threadIdx.x; i < 4 * PIECES * COLUMNS; i += THREADS)
        shared.weights.pieces[i / COLUMNS][i % COLUMNS] = __ldg(&packed[blockIdx.x].pieces[i / COLUMNS][i % COLUMNS]);
    publish_operands();
    __syncthreads();

    for (int tile = first_tile; tile < s.tiles; tile += step) {
        float fetched[C_IN];
        fetch_tile(fetched, x, s, tile);
        const float unit = convert_tile(space, fetched);
        find_targets(space, out, s, tile);
        sync_group();
        prefetch_inputs(x, s, tile + step);
        prefetch_seams(out, s, tile);

        Sums values;
        float factors[4];
        multiply_tile(space, shared.weights, values);
        softmax(shared, values, unit, slope, factors);
#pragma unroll
        for (int first = 0; first < 32; first += STAGED) {
            sync_group();
            stage(shared, space, values, factors, first);
            sync_group();
            store_staged(space, s.out_h * s.out_w, first);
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
    s.cells = cells, s.tiles = (cells + SECTOR / 2 + ADVANCE - 1) / ADVANCE;
    torch::Tensor out = torch::empty({x.size(0), C_OUT, s.out_h, s.out_w}, x.options());
    if (out.numel() == 0) return out;

    torch::Tensor packed_memory = torch::empty({weight.numel()}, x.options().dtype(torch::kFloat16));
    torch::Tensor units = torch::empty({C_OUT}, x.options());
    Weights* packed = static_cast<Weights*>(packed_memory.data_ptr());
    pack_weights<<<C_OUT, 32, 0, stream>>>(weight.data_ptr<float>(), packed, units.data_ptr<float>());
    C10_CUDA_KERNEL_LAUNCH_CHECK();

    int processors = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, x.get_device()));
    C10_CUDA_CHECK(cudaFuncSetAttribute(deconvolve, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
    const dim3 grid(2, std::clamp(processors / 2, 1, (s.tiles + GROUPS - 1) / GROUPS));
    deconvolve<<<grid, THREADS, sizeof(Shared), stream>>>(x.data_ptr<float>(), packed, units.data_ptr<float>(),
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
