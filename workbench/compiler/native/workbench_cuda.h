// Lets g++ compile the host half of a CUDA file: it supplies what nvcc would declare, and the launch stubs.
#pragma once
#pragma GCC system_header

// cuda_runtime.h keeps its templates for kernels and symbols for nvcc. The two headers skipped are for devices only.
#define __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__
#include <cuda_runtime_api.h>
#include <channel_descriptor.h>
#include <driver_functions.h>
#include <library_types.h>
#include <vector_functions.h>
#define __COMMON_FUNCTIONS_H__
#define __DEVICE_FUNCTIONS_H__
#define __DEVICE_LAUNCH_PARAMETERS_H__
#define __CUDACC__
#include <cuda_runtime.h>
#undef __CUDACC__

#include <assert.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <new>

// The host versions of rsqrtf, erfinv and so on.
#define __CUDA_INTERNAL_COMPILATION__
// Python.h defines this from 3.12 on, and CUDA 13.0 then takes every glibc to have sinpi. nvcc reads it before Python.h.
#pragma push_macro("__STDC_WANT_IEC_60559_FUNCS_EXT__")
#undef __STDC_WANT_IEC_60559_FUNCS_EXT__
#include <crt/math_functions.h>
#pragma pop_macro("__STDC_WANT_IEC_60559_FUNCS_EXT__")
#undef __func__
#undef __CUDA_INTERNAL_COMPILATION__
#undef __CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__

#define WORKBENCH_INTEGERS(R, A, B)                          \
  inline R min(A a, B b) { return (R)a < (R)b ? (R)a : (R)b; } \
  inline R max(A a, B b) { return (R)a > (R)b ? (R)a : (R)b; }
#define WORKBENCH_UNSIGNED(T)                            \
  WORKBENCH_INTEGERS(unsigned T, unsigned T, unsigned T) \
  WORKBENCH_INTEGERS(unsigned T, T, unsigned T)          \
  WORKBENCH_INTEGERS(unsigned T, unsigned T, T)
#define WORKBENCH_REALS(R, A, B)                           \
  inline R min(A a, B b) { return std::fmin((R)a, (R)b); } \
  inline R max(A a, B b) { return std::fmax((R)a, (R)b); }
WORKBENCH_INTEGERS(int, int, int)
WORKBENCH_INTEGERS(long, long, long)
WORKBENCH_INTEGERS(long long, long long, long long)
WORKBENCH_UNSIGNED(int)
WORKBENCH_UNSIGNED(long)
WORKBENCH_UNSIGNED(long long)
WORKBENCH_REALS(float, float, float)
WORKBENCH_REALS(double, double, double)
WORKBENCH_REALS(double, float, double)
WORKBENCH_REALS(double, double, float)

// Every kernel that the host names gets a stub, even in dead code, so the device unit instantiates what nvcc would.
#undef __global__
#define __global__ __attribute__((used))
#undef __launch_bounds__
#define __launch_bounds__(...)
#undef __cluster_dims__
#define __cluster_dims__(...)
#undef __block_size__
#define __block_size__(...)
#undef __maxnreg__
#define __maxnreg__(...)
#undef __grid_constant__
#define __grid_constant__

extern "C" {
unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block = 1, size_t shared_bytes = 0, CUstream_st* stream = 0);
cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared_bytes, void* stream);
}

// A template, so that it is compiled with the unit's own default stream.
template <class Arguments>
static void workbench_launch(const void* kernel, Arguments arguments) {
  dim3 grid, block;
  size_t shared_bytes;
  cudaStream_t stream;
  if (__cudaPopCallConfiguration(&grid, &block, &shared_bytes, &stream) == cudaSuccess) {
    (void)cudaLaunchKernel(kernel, grid, block, arguments, shared_bytes, stream);
  }
}

// The body of a kernel on the host. Registration stores the stub's own address in the slot.
#define WORKBENCH_STUB(...)                                      \
  static const void* volatile workbench_slot __attribute__((used)); \
  void* workbench_arguments[] = {__VA_ARGS__};                   \
  ::workbench_launch(workbench_slot, workbench_arguments);
