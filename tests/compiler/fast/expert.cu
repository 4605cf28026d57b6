// One of everything that is hard to split. The differential tests build it both ways.
#include <ATen/cuda/CUDAContext.h>
#include <cooperative_groups.h>
#include <cublas_v2.h>
#include <cuda_bf16.h>
#include <mma.h>

#include <cfloat>
#include <cub/block/block_reduce.cuh>
#include <vector>

namespace cg = cooperative_groups;
using namespace nvcuda;

#define TILE 64
#define DEVICE_INLINE __device__ __forceinline__
#define LAUNCH(kernel, ...) \
  kernel<<<1, TILE, 0, at::cuda::getCurrentCUDAStream()>>>(__VA_ARGS__)
#define SCALING_KERNEL(name, factor)                      \
  __global__ void name##_kernel(const float* x, float* y) { \
    y[threadIdx.x] = x[threadIdx.x] * factor;             \
  }

constexpr int kLargeShared = 96 * 1024;
__constant__ float coefficients[4];
static __device__ int launches_so_far = 0;

struct Affine {
  float scale;
  double shift;
  char flag;
  DEVICE_INLINE float operator()(float v) const { return v * scale + shift + flag; }
  static Affine of(const torch::Tensor& x) { return {float(x.numel()), 0.25, 1}; }
};

struct Square {
  __device__ float operator()(float v) const { return v * v; }
};

enum class Mode { Low, High };

__host__ __device__ inline int blocks_for(int n) { return (n + TILE - 1) / TILE; }

SCALING_KERNEL(triple, 3.0f)

namespace {
__device__ float offset;

template <class Op, Mode mode>
__global__ void __launch_bounds__(TILE) apply(const float* __restrict__ x, float* y, Op op, int) {
  y[threadIdx.x] = mode == Mode::High ? op(x[threadIdx.x]) + offset : std::max(op(x[threadIdx.x]), -FLT_MAX);
}
}  // namespace

namespace ops {
template <typename scalar_t>
__global__ void twice(const scalar_t* x, scalar_t* y) {
  y[threadIdx.x] = x[threadIdx.x] + x[threadIdx.x] * scalar_t(std::exp(1.0f));
}
}  // namespace ops

static __global__ void polynomial(const float* x, float* y) {
  extern __shared__ float staged[];
  staged[kLargeShared / 4 - 1 - threadIdx.x] = x[threadIdx.x];
  cg::this_thread_block().sync();
  float v = staged[kLargeShared / 4 - TILE + threadIdx.x], sum;
  asm("fma.rn.f32 %0, %1, %2, %3;" : "=f"(sum) : "f"(v), "f"(coefficients[1]), "f"(coefficients[0]));
  y[threadIdx.x] = sum + blocks_for(threadIdx.x);
}

extern "C" __global__ void total(const float* x, float* y) {
  using Reduce = cub::BlockReduce<float, TILE>;
  __shared__ Reduce::TempStorage storage;
  float sum = Reduce(storage).Sum(x[threadIdx.x]);
  if (threadIdx.x == 0) y[0] = sum + atomicAdd(&launches_so_far, 1);
}

__global__ void rounded(const float* x, float* y) {
#if __CUDA_ARCH__ >= 800
  y[threadIdx.x] = __bfloat162float(__float2bfloat16(x[threadIdx.x]));
#else
  y[threadIdx.x] = __half2float(__float2half(x[threadIdx.x]));
#endif
}

__global__ void rounded(const half* a, float* y, int stride) {
  wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
  wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> right;
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> product;
  wmma::fill_fragment(product, 0.0f);
  wmma::load_matrix_sync(left, a, stride);
  wmma::load_matrix_sync(right, a, stride);
  wmma::mma_sync(product, left, right, product);
  wmma::store_matrix_sync(y, product, stride, wmma::mem_row_major);
}

__global__ void through_accessor(torch::PackedTensorAccessor32<float, 1, torch::RestrictPtrTraits> y) {
  y[threadIdx.x] = threadIdx.x;
}

std::vector<torch::Tensor> run(torch::Tensor x) {
  std::vector<torch::Tensor> outputs;
  auto next = [&] { return outputs.emplace_back(torch::zeros_like(x)).data_ptr<float>(); };
  const float* in = x.data_ptr<float>();
  const float table[4] = {1.5f, rsqrtf(2.0f), 0, 0}, shift = min(7, max(2, TILE));
  cudaMemcpyToSymbol(coefficients, table, sizeof table);
  cudaMemcpyToSymbol(offset, &shift, sizeof shift);

  LAUNCH(triple_kernel, in, next());
  apply<Affine, Mode::High><<<blocks_for(TILE), TILE>>>(in, next(), Affine::of(x), 0);
  auto by_pointer = apply<Square, Mode::Low>;
  by_pointer<<<1, TILE>>>(in, next(), Square{}, 0);
  cudaFuncSetAttribute(polynomial, cudaFuncAttributeMaxDynamicSharedMemorySize, kLargeShared);
  polynomial<<<1, TILE, kLargeShared>>>(in, next());
  float* out = next();
  void* arguments[] = {&in, &out};
  cudaLaunchKernel((void*)total, 1, TILE, arguments, 0, nullptr);
  rounded<<<1, TILE>>>(in, next());
  auto halves = x.to(torch::kHalf);
  rounded<<<1, 32>>>(reinterpret_cast<const half*>(halves.data_ptr<at::Half>()), next(), 16);
  next();
  through_accessor<<<1, TILE>>>(outputs.back().packed_accessor32<float, 1, torch::RestrictPtrTraits>());
  for (auto type : {torch::kFloat, torch::kHalf, torch::kBFloat16}) {
    auto from = x.to(type), to = outputs.emplace_back(torch::zeros_like(from));
    AT_DISPATCH_FLOATING_TYPES_AND2(at::kHalf, at::kBFloat16, type, "twice", [&] {
      ops::twice<scalar_t><<<1, TILE>>>(from.data_ptr<scalar_t>(), to.data_ptr<scalar_t>());
    });
  }
  cublasScopy(at::cuda::getCurrentCUDABlasHandle(), TILE, in, 2, next(), 1);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return outputs;
}
