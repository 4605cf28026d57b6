"""Kernels with one planted cause of slowness each. A comment that starts with `slow:` marks the lines to blame.

A kernel whose name ends in `_mended` computes the same without that cause.
"""

from torch import nn
from torch.utils.cpp_extension import load_inline

CUDA_SOURCE = r"""
#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

__device__ int thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void strided_load(const float* x, float* y, int side) {
    const int row = thread_index();
    float sum = 0.0f;
    for (int column = 0; column < 64; ++column) {
        sum += x[row * 64 + column];  // slow: strided_load
    }
    y[row] = sum;
}

__global__ void strided_load_mended(const float* x, float* y, int side) {
    const float4 v = reinterpret_cast<const float4*>(x)[thread_index()];
    float sum = v.x + v.y + v.z + v.w;
    for (int step = 8; step > 0; step /= 2) sum += __shfl_down_sync(~0u, sum, step);
    if (threadIdx.x % 16 == 0) y[thread_index() / 16] = sum;
}

__global__ void bank_conflict(const float* x, float* y, int side) {
    __shared__ float tile[32][32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int top = blockIdx.y * 32, left = blockIdx.x * 32;
    for (int i = 0; i < 32; i += 8) tile[warp + i][lane] = x[(top + warp + i) * side + left + lane];
    __syncthreads();
    for (int i = 0; i < 32; i += 8) {
        const float value = tile[lane][warp + i];  // slow: bank_conflict
        y[(left + warp + i) * side + top + lane] = value;
    }
}

__global__ void bank_conflict_mended(const float* x, float* y, int side) {
    __shared__ float tile[32][33];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int top = blockIdx.y * 32, left = blockIdx.x * 32;
    for (int i = 0; i < 32; i += 8) tile[warp + i][lane] = x[(top + warp + i) * side + left + lane];
    __syncthreads();
    for (int i = 0; i < 32; i += 8) {
        const float value = tile[lane][warp + i];
        y[(left + warp + i) * side + top + lane] = value;
    }
}

__global__ void divergent_branch(const float* x, float* y, int side) {
    const int index = thread_index();
    float v = x[index];
    if (index % 2 == 0) {  // slow: divergent_branch
        for (int round = 0; round < 128; ++round) v = v * 0.999f + 0.001f;
    } else {
        for (int round = 0; round < 128; ++round) v = v * 0.998f + fabsf(v) * 0.001f;
    }
    y[index] = v;
}

__global__ void divergent_branch_mended(const float* x, float* y, int side) {
    float2 v = reinterpret_cast<const float2*>(x)[thread_index()];
    for (int round = 0; round < 128; ++round) v.x = v.x * 0.999f + 0.001f;
    for (int round = 0; round < 128; ++round) v.y = v.y * 0.998f + fabsf(v.y) * 0.001f;
    reinterpret_cast<float2*>(y)[thread_index()] = v;
}

__global__ void __launch_bounds__(256, 8) spill(const float* x, float* y, int side) {
    const int columns = side * side / 64, column = thread_index();
    float values[64], sum = 0.0f;
    for (int i = 0; i < 64; ++i) sum += values[i] = x[i * columns + column];  // slow: spill
    for (int i = 0; i < 64; ++i) y[i * columns + column] = values[i] - sum / 64;  // slow: spill
}

__global__ void __launch_bounds__(256) spill_mended(const float* x, float* y, int side) {
    const int columns = side * side / 64, column = thread_index();
    float values[64], sum = 0.0f;
    for (int i = 0; i < 64; ++i) sum += values[i] = x[i * columns + column];
    for (int i = 0; i < 64; ++i) y[i * columns + column] = values[i] - sum / 64;
}

__global__ void float64_literal(const float* x, float* y, int side) {
    float4 v = reinterpret_cast<const float4*>(x)[thread_index()];
    float* parts = &v.x;
    for (int round = 0; round < 16; ++round) {
        for (int i = 0; i < 4; ++i) parts[i] = parts[i] * 0.999 + 0.001f;  // slow: float64_literal
    }
    reinterpret_cast<float4*>(y)[thread_index()] = v;
}

__global__ void float64_literal_mended(const float* x, float* y, int side) {
    float4 v = reinterpret_cast<const float4*>(x)[thread_index()];
    float* parts = &v.x;
    for (int round = 0; round < 16; ++round) {
        for (int i = 0; i < 4; ++i) parts[i] = parts[i] * 0.999f + 0.001f;
    }
    reinterpret_cast<float4*>(y)[thread_index()] = v;
}

__device__ float relax(float v) {
    for (int round = 0; round < 16; ++round) v = v * 0.999f + 0.001f;
    return v;
}

__global__ void narrow_loads(const float* x, float* y, int side) {
    const int first = thread_index() * 4;
    float parts[4];
    for (int i = 0; i < 4; ++i) parts[i] = __ldg(x + first + i);  // slow: narrow_loads
    reinterpret_cast<float4*>(y)[thread_index()] = {relax(parts[0]), relax(parts[1]), relax(parts[2]), relax(parts[3])};
}

__global__ void one_load_a_thread(const float* x, float* y, int side) {
    const float v = x[thread_index()];  // slow: one_load_a_thread
    y[thread_index()] = relax(v);
}

__global__ void strided_store(const float* x, float* y, int side) {
    const int row = blockIdx.y, column = thread_index();
    const float value = x[row * side + column];
    y[column * side + row] = value;  // slow: strided_store
}

__global__ void local_array(const float* x, float* y, int side) {
    const int rows = side / 64, columns = side * 64, column = thread_index();
    float values[64], sum = 0.0f;
    for (int i = 0; i < rows; ++i) sum += values[i] = x[i * columns + column];  // slow: local_array
    for (int i = 0; i < rows; ++i) y[i * columns + column] = values[i] - sum / rows;  // slow: local_array
}

__global__ void small_grid(const float* x, float* y, int side) {  // slow: small_grid
    for (int i = thread_index(); i < side * side; i += gridDim.x * blockDim.x) y[i] = relax(x[i]);
}

__global__ void large_tile(const float* x, float* y, int side) {  // slow: large_tile
    __shared__ float tile[11000];
    tile[threadIdx.x] = x[thread_index()];
    __syncthreads();
    y[thread_index()] = relax(tile[threadIdx.x]);
}

__global__ void contended_atomic(const float* x, float* y, int side) {
    const float value = x[thread_index()];
    atomicAdd(y + thread_index() / 4096, value);  // slow: contended_atomic
}

__global__ void integer_division(const float* x, float* y, int side) {
    const int64_t index = thread_index(), wide = side;
    const int64_t row = (index / wide + wide - 1) % wide, column = (index + wide - 1) % wide;  // slow: integer_division
    y[index] = x[row * wide + column];
}

torch::Tensor launch(std::string name, torch::Tensor input) {
    struct Launch { void (*kernel)(const float*, float*, int); dim3 grid; int threads = 256; };
    const torch::Tensor x = input.contiguous();
    const int side = x.size(0), count = x.numel();
    const std::map<std::string, Launch> launches = {
        {"strided_load", {strided_load, dim3(count / 64 / 256)}},
        {"strided_load_mended", {strided_load_mended, dim3(count / 4 / 256)}},
        {"bank_conflict", {bank_conflict, dim3(side / 32, side / 32)}},
        {"bank_conflict_mended", {bank_conflict_mended, dim3(side / 32, side / 32)}},
        {"divergent_branch", {divergent_branch, dim3(count / 256)}},
        {"divergent_branch_mended", {divergent_branch_mended, dim3(count / 2 / 256)}},
        {"spill", {spill, dim3(count / 64 / 256)}},
        {"spill_mended", {spill_mended, dim3(count / 64 / 256)}},
        {"float64_literal", {float64_literal, dim3(count / 4 / 256)}},
        {"float64_literal_mended", {float64_literal_mended, dim3(count / 4 / 256)}},
        {"narrow_loads", {narrow_loads, dim3(count / 4 / 256)}},
        {"one_load_a_thread", {one_load_a_thread, dim3(count / 256)}},
        {"strided_store", {strided_store, dim3(side / 256, side)}},
        {"local_array", {local_array, dim3(side * 64 / 256)}},
        {"small_grid", {small_grid, dim3(16)}},
        {"large_tile", {large_tile, dim3(count / 64), 64}},
        {"contended_atomic", {contended_atomic, dim3(count / 256)}},
        {"integer_division", {integer_division, dim3(count / 256)}},
    };
    torch::Tensor y = name.rfind("strided_load", 0) == 0 ? torch::empty({count / 64}, x.options())
                      : name == "contended_atomic"       ? torch::zeros({count / 4096}, x.options())
                                                         : torch::empty_like(x);
    const Launch chosen = launches.at(name);
    chosen.kernel<<<chosen.grid, chosen.threads, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), y.data_ptr<float>(), side);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    return y;
}
"""

extension = load_inline(
    name="planted_faults",
    cpp_sources="torch::Tensor launch(std::string name, torch::Tensor input);",
    cuda_sources=CUDA_SOURCE,
    functions=["launch"],
)


class ModelNew(nn.Module):
    def __init__(self, kernel):
        super().__init__()
        self.kernel = kernel

    def forward(self, x):
        return extension.launch(self.kernel, x)
