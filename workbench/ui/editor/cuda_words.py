"""The vocabulary of CUDA C++ and of torch's C++ API, for colouring, completion and signatures."""

KEYWORDS = frozenset(
    """alignas alignof asm auto break case catch class const const_cast consteval constexpr continue decltype default
    delete do dynamic_cast else enum explicit extern false for friend goto if inline mutable namespace new noexcept
    nullptr operator private protected public register reinterpret_cast return sizeof static static_assert static_cast
    struct switch template this throw true try typedef typename union using virtual volatile while""".split()  # noqa: SIM905
)

TYPES = frozenset(
    """bool char double float int long short signed unsigned void size_t ptrdiff_t uintptr_t int8_t int16_t int32_t
    int64_t uint8_t uint16_t uint32_t uint64_t dim3 half half2 __half __half2 __nv_bfloat16 __nv_bfloat162 scalar_t
    cudaStream_t cudaError_t cudaEvent_t cudaDeviceProp CUtensorMap Tensor TensorOptions IntArrayRef""".split()  # noqa: SIM905
    + [f"{base}{width}" for base in ("char", "uchar", "short", "int", "uint", "float", "double") for width in (2, 3, 4)]
)

BUILTINS = frozenset(
    """__global__ __device__ __host__ __shared__ __constant__ __managed__ __restrict__ __forceinline__ __noinline__
    __launch_bounds__ __align__ __grid_constant__ __cluster_dims__ threadIdx blockIdx blockDim gridDim warpSize
    __syncthreads __syncwarp""".split()  # noqa: SIM905
)
