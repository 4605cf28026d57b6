"""TF32 tensor cores with the weights in registers, while the next tile loads.

A block stays on its multiprocessor and takes tiles of 64 samples, in two steps.

1. Filter: a thread owns 16 samples of two input channels, and writes them to shared memory, rounded to TF32.
2. Mix: a warp owns 32 output channels, whose weights fill 128 registers a thread for the whole launch. Samples are the
   rows of the product, ordered so that a lane ends with four adjacent ones and stores them in one piece.

The copy of the next tile starts between the steps, as does a prefetch of the one after it into L2, so memory reads
and writes while the tensor cores work.

It supports 128 -> 256 channels and 9 taps with stride 1 and padding 4, at any batch and length. Memory limits it.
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

#include <algorithm>

constexpr int C_IN = 128, C_OUT = 256, TAPS = 9, HALO = TAPS / 2;
constexpr int THREADS = 256;
constexpr int TILE = 64;                    // samples
constexpr int SPAN = TILE + 2 * HALO;       // samples that a tile reads
constexpr int PAIRS = C_IN / 2;             // of input channels: c and c + PAIRS
constexpr int RUN = TILE * PAIRS / THREADS;  // samples that a thread filters
constexpr int STEPS = C_IN / 8;             // of the product's depth
constexpr int GROUPS = 4;                   // of 8 output channels in a warp

struct Shape {
    int64_t length;
    int tiles_per_signal, tiles;
};

// A float4 of `filtered` is two samples of a pair of channels, which is what a lane gives the tensor cores.
// The paddings keep 16-byte accesses to neighbouring rows in different banks.
struct Shared {
    float raw[C_IN][SPAN + 4];
    float4 filtered[PAIRS][TILE / 2 + 1];
};
static_assert(sizeof(Shared) <= 99 * 1024, "an RTX card gives a block no more");

// sum (16 x 8) += a (16 x 8) * b (8 x 8). With g = lane / 4 and t = lane % 4, a lane holds rows g and g + 8 of a at
// depths t and t + 4, column g of b at the same depths, and columns 2t and 2t + 1 of rows g and g + 8 of the sum.
__device__ __forceinline__ void mma_tf32(float (&sum)[4], float4 a, float2 b) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
        : "r"(__float_as_uint(a.x)), "r"(__float_as_uint(a.y)), "r"(__float_as_uint(a.z)), "r"(__float_as_uint(a.w)),
          "r"(__float_as_uint(b.x)), "r"(__float_as_uint(b.y)));
}

// Tensor cores would cut the low bits off, which doubles the error and biases it.
__device__ __forceinline__ float round_to_tf32(float value) {
    uint32_t bits;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
    return __uint_as_float(bits);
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

// WIDTH is the number of floats in one access to global memory: 4 if every row is aligned for that, or else 1.
template <int WIDTH>
__device__ __forceinline__ void fetch_tile(Shared& shared, const float* x, const Shape& s, int tile) {
    const float* signals = x + tile / s.tiles_per_signal * (C_IN * s.length);
    const int64_t start = static_cast<int64_t>(tile % s.tiles_per_signal) * TILE - HALO;
#pragma unroll 3
    for (int i = threadIdx.x * WIDTH; i < C_IN * SPAN; i += THREADS * WIDTH) {
        const int channel = i / SPAN, column = i % SPAN;
        const bool valid = start + column >= 0 && start + column < s.length;
        const float* from = valid ? signals + channel * s.length + start + column : x;
        if (WIDTH == 4)
            copy_float4(&shared.raw[channel][column], from, valid);
        else
            copy_float(&shared.raw[channel][column], from, valid);
    }
}

// Starts a tile on its way to L2, a cache line for each thread. Shared memory has no room for a second copy.
__device__ __forceinline__ void prefetch_tile(const float* x, const Shape& s, int tile) {
    const int64_t signal = static_cast<int64_t>(tile / s.tiles_per_signal) * C_IN + threadIdx.x / 2;
    const int64_t sample = static_cast<int64_t>(tile % s.tiles_per_signal) * TILE + threadIdx.x % 2 * (TILE / 2);
    if (tile >= s.tiles || sample >= s.length) return;
    asm volatile("prefetch.global.L2 [%0];" ::"l"(x + signal * s.length + sample));
}

__device__ __forceinline__ void filter_tile(Shared& shared, const float (&taps)[2][TAPS]) {
    const int pair = threadIdx.x % PAIRS, start = threadIdx.x / PAIRS * RUN;
    float sums[2][RUN] = {};
#pragma unroll
    for (int c = 0; c < 2; ++c) {
        float window[RUN + 2 * HALO];
#pragma unroll
        for (int i = 0; i < RUN + 2 * HALO; i += 4) {
            const float4 four = *reinterpret_cast<const float4*>(&shared.raw[pair + c * PAIRS][start + i]);
            window[i] = four.x, window[i + 1] = four.y, window[i + 2] = four.z, window[i + 3] = four.w;
        }
#pragma unroll
        for (int i = 0; i < RUN; ++i)
#pragma unroll
            for (int tap = 0; tap < TAPS; ++tap) sums[c][i] += window[i + tap] * taps[c][tap];
    }
#pragma unroll
    for (int i = 0; i < RUN; i += 2)
        shared.filtered[pair][(start + i) / 2] = make_float4(round_to_tf32(sums[0][i]), round_to_tf32(sums[0][i + 1]),
                                                             round_to_tf32(sums[1][i]), round_to_tf32(sums[1][i + 1]));
}

template <int WIDTH>
__device__ __forceinline__ void store_samples(float* to, float4 four, int64_t remaining) {
    if (WIDTH == 4) {
        if (remaining > 0) __stwb(reinterpret_cast<float4*>(to), four);  // a plain store would be split
    } else {
        if (remaining > 0) to[0] = four.x;
        if (remaining > 1) to[1] = four.y;
        if (remaining > 2) to[2] = four.z;
        if (remaining > 3) to[3] = four.w;
    }
}

// Any order of the depth gives the same product. This one, pairs 0, 1, 4, 5 and then 2, 3, 6, 7, avoids bank conflicts.
__device__ __forceinline__ int pair_of(int step, int t) { return step / 2 * 8 + step % 2 * 2 + t / 2 * 4 + t % 2; }

// Mixes 32 samples from column `start`. Rows g and g + 8 of the two products are samples 4g to 4g + 3, and depths t
// and t + 4 are the two channels of a pair. `rows` is the warp's first output channel at `start`.
template <int WIDTH>
__device__ __forceinline__ void mix_samples(const Shared& shared, const float2 (&weights)[STEPS][GROUPS], int start,
                                            float* rows, int64_t length, int64_t remaining) {
    const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    float sums[GROUPS][2][4] = {};
#pragma unroll
    for (int step = 0; step < STEPS; ++step) {
        const float4* samples = &shared.filtered[pair_of(step, t)][start / 2 + 2 * g];
        const float4 first = samples[0], second = samples[1];
#pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            mma_tf32(sums[group][0], first, weights[step][group]);
            mma_tf32(sums[group][1], second, weights[step][group]);
        }
    }
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
#pragma unroll
        for (int column = 0; column < 2; ++column) {
            const float(&sum)[2][4] = sums[group];
            const float4 four = make_float4(sum[0][column], sum[0][2 + column], sum[1][column], sum[1][2 + column]);
            store_samples<WIDTH>(rows + (8 * group + 2 * t + column) * length + 4 * g, four, remaining - 4 * g);
        }
    }
}

template <int WIDTH>
__global__ void __launch_bounds__(THREADS, 1)
    filter_and_mix(const float* x, const float* depthwise, const float* pointwise, float* out, Shape s) {
    extern __shared__ uint4 memory[];
    Shared& shared = *reinterpret_cast<Shared*>(memory);
    fetch_tile<WIDTH>(shared, x, s, blockIdx.x);

    const int first_channel = threadIdx.x / 32 * 8 * GROUPS, g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
    float taps[2][TAPS];
#pragma unroll
    for (int i = 0; i < 2 * TAPS; ++i)
        taps[i / TAPS][i % TAPS] = depthwise[(threadIdx.x % PAIRS + i / TAPS * PAIRS) * TAPS + i % TAPS];
    float2 weights[STEPS][GROUPS];
#pragma unroll
    for (int group = 0; group < GROUPS; ++group) {
#pragma unroll
        for (int step = 0; step < STEPS; ++step) {
            const float* pair = pointwise + (first_channel + 8 * group + g) * C_IN + pair_of(step, t);
            weights[step][group] = make_float2(round_to_tf32(pair[0]), round_to_tf32(pair[PAIRS]));
        }
    }

    for (int tile = blockIdx.x; tile < s.tiles; tile += gridDim.x) {
        wait_for_copies();
        __syncthreads();  // the tile has arrived, and the last one is mixed
        filter_tile(shared, taps);
        __syncthreads();
        if (tile + gridDim.x < s.tiles) fetch_tile<WIDTH>(shared, x, s, tile + gridDim.x);
        prefetch_tile(x, s, tile + 2 * gridDim.x);

        const int64_t n = tile / s.tiles_per_signal, first = static_cast<int64_t>(tile % s.tiles_per_signal) * TILE;
        float* rows = out + (n * C_OUT + first_channel) * s.length + first;
#pragma unroll 1
        for (int start = 0; start < TILE; start += 32)
            mix_samples<WIDTH>(shared, weights, start, rows + start, s.length, s.length - first - start);
    }
}

torch::Tensor dense(const torch::Tensor& tensor) {
    TORCH_CHECK(tensor.is_cuda() && tensor.scalar_type() == torch::kFloat32, "expected float32 tensors on a GPU");
    return tensor.contiguous();
}

torch::Tensor separable_conv1d(torch::Tensor x, torch::Tensor depthwise, torch::Tensor pointwise, int64_t stride,
                               int64_t padding) {
    x = dense(x), depthwise = dense(depthwise), pointwise = dense(pointwise);
    TORCH_CHECK(pointwise.size(1) == C_IN && pointwise.size(0) == C_OUT && depthwise.size(2) == TAPS && stride == 1 &&
                    padding == HALO,
                "this kernel supports only 128 -> 256 channels and 9 taps with stride 1 and padding 4");
    TORCH_CHECK(x.dim() == 3 && x.size(1) == C_IN, "x must be (batch, in_channels, length)");
    const c10::cuda::CUDAGuard guard(x.device());
    const cudaStream_t stream = c10::cuda::getCurrentCUDAStream();

    Shape s;
    s.length = x.size(2), s.tiles_per_signal = (s.length + TILE - 1) / TILE, s.tiles = x.size(0) * s.tiles_per_signal;
    torch::Tensor out = torch::empty({x.size(0), C_OUT, s.length}, x.options());
    if (out.numel() == 0) return out;

    int processors = 0;
    C10_CUDA_CHECK(cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, x.get_device()));
    const bool aligned = s.length % 4 == 0 && reinterpret_cast<uintptr_t>(x.data_ptr()) % 16 == 0;
    const auto kernel = aligned ? filter_and_mix<4> : filter_and_mix<1>;
    C10_CUDA_CHECK(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared)));
    kernel<<<std::min(processors, s.tiles), THREADS, sizeof(Shared), stream>>>(
        x.data_ptr<float>(), depthwise.data_ptr<float>(), pointwise.data_ptr<float>(), out.data_ptr<float>(), s);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return out;
}
"""

CPP_SOURCE = r"""
torch::Tensor separable_conv1d(torch::Tensor x, torch::Tensor depthwise, torch::Tensor pointwise, int64_t stride,
                               int64_t padding);
"""

extension = load_inline(
    name="separable_conv1d_tensor_cores",
    cpp_sources=CPP_SOURCE,
    cuda_sources=CUDA_SOURCE,
    functions=["separable_conv1d"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int,
        stride: int = 1,
        padding: int = 0,
        bias: bool = False,
    ) -> None:
        super().__init__()
        if bias:
            raise ValueError("This kernel has no bias terms: construct it with bias=False.")
        # The layers only hold the parameters; they are never called.
        self.depthwise = nn.Conv1d(
            in_channels, in_channels, kernel_size, stride=stride, padding=padding, groups=in_channels, bias=False
        )
        self.pointwise = nn.Conv1d(in_channels, out_channels, kernel_size=1, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        stride, padding = self.depthwise.stride[0], self.depthwise.padding[0]
        return extension.separable_conv1d(x, self.depthwise.weight, self.pointwise.weight, stride, padding)
