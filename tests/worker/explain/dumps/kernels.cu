#include <cassert>
#include <cstdio>
#include <cstring>
#include <cuda_runtime.h>
__device__ __noinline__ void wait_here(long long start) {
    while (clock64() - start < 30000000000LL) {}
}
__global__ void hang(float* out) {
    long long start = clock64();
    if (threadIdx.x < 32)
        while (clock64() - start < 30000000000LL) {}
    __syncthreads();
    out[threadIdx.x] = 1;
}
__global__ void lone(float* out) {
    long long start = clock64();
    if (threadIdx.x == 5 && blockIdx.x == 1) wait_here(start);
    __syncwarp();
    out[threadIdx.x] = 1;
}
__global__ void stray(float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    out[i == 900 ? (size_t)i << 30 : i] = 2;
}
__global__ void strayload(float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    float v = out[i == 900 ? (size_t)i << 30 : i];
    for (int k = 0; k < 4; ++k) v = v * v + 1;
    out[i] = v;
}
__global__ void misaligned(float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    *(float4*)(out + 4 * i + (i == 900)) = make_float4(1, 2, 3, 4);
}
__global__ void shared(float* out) {
    __shared__ float s[128];
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    s[i == 900 ? 100000 : threadIdx.x] = i;
    __syncthreads();
    out[i] = s[127 - threadIdx.x];
}
__global__ void asserts(float* out) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    assert(i != 900);
    out[i] = 1;
}

// The dumps beside this file are of these kernels, built by nvcc 13.0 for sm_90 and run on an H100 with driver 580.
// Each is named after its kernel; idle is of a GPU with none. Folder names in them have been overwritten.
