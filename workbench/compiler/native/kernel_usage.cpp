// Notes which kernels a library's host code uses, and ends the process if it uses one that was left out of the build.
// The linker puts these functions in the place of the CUDA runtime's. link.py writes the table, and usage.py reads it.
#include <unistd.h>

#include <cstddef>

namespace {

constexpr int kMaxDynamicSharedBytes = 8, kSharedMemoryCarveout = 9;  // of cudaFuncAttribute

struct HostSymbol {
  const void* address;
  const void** slot;
};

struct Kernel {
  const HostSymbol* host;  // null after the last kernel
  const char* name;
  int is_left_out;
  int is_used;
  long shared_bytes;  // the most that was asked for while it is left out
};

struct Dim3 {
  unsigned x, y, z;
};

struct NodeParameters {
  const void* kernel;
};

}  // namespace

extern "C" __attribute__((visibility("hidden"))) char workbench_own_kernels[];
extern "C" __attribute__((visibility("hidden"))) const int workbench_left_out_exit_code;

static Kernel* kernels() { return reinterpret_cast<Kernel*>(workbench_own_kernels); }

// Registration does this for the kernels that were built.
__attribute__((constructor(101))) static void fill_slots() {
  for (Kernel* kernel = kernels(); kernel->host; ++kernel) *kernel->host->slot = kernel->host->address;
}

static Kernel* find(const void* address) {
  Kernel* kernel = kernels();
  while (kernel->host && kernel->host->address != address) ++kernel;
  return kernel->host ? kernel : nullptr;
}

// An error code could be ignored, and the host code could then wait forever for a kernel that never ran.
static void use(const void* address) {
  if (Kernel* kernel = find(address)) {
    if (kernel->is_left_out) _exit(workbench_left_out_exit_code);
    kernel->is_used = 1;
  }
}

// Each ends in a tail call, so the runtime's caller is still the user's code.
#define WATCH(name, kernel, parameters, arguments)                              \
  extern "C" int __real_##name parameters;                                      \
  extern "C" __attribute__((visibility("hidden"))) int __wrap_##name parameters { \
    use(kernel);                                                                \
    return __real_##name arguments;                                             \
  }
#define WATCH_LAUNCH(name)                                                                     \
  WATCH(name, kernel, (const void* kernel, Dim3 grid, Dim3 block, void** values, size_t shared, void* stream), \
        (kernel, grid, block, values, shared, stream))
#define WATCH_SECOND_OF_TWO(name) WATCH(name, kernel, (void* first, const void* kernel), (first, kernel))
#define WATCH_SECOND_OF_THREE(name) \
  WATCH(name, kernel, (void* first, const void* kernel, void* last), (first, kernel, last))

WATCH_LAUNCH(cudaLaunchKernel)
WATCH_LAUNCH(cudaLaunchKernel_ptsz)
WATCH_LAUNCH(cudaLaunchCooperativeKernel)
WATCH_LAUNCH(cudaLaunchCooperativeKernel_ptsz)
WATCH_SECOND_OF_THREE(cudaLaunchKernelExC)
WATCH_SECOND_OF_THREE(cudaLaunchKernelExC_ptsz)
WATCH_SECOND_OF_THREE(cudaOccupancyMaxActiveClusters)
WATCH_SECOND_OF_THREE(cudaOccupancyMaxPotentialClusterSize)
WATCH_SECOND_OF_TWO(cudaFuncGetAttributes)
WATCH_SECOND_OF_TWO(cudaGetFuncBySymbol)
WATCH(cudaFuncSetCacheConfig, kernel, (const void* kernel, int choice), (kernel, choice))
WATCH(cudaOccupancyMaxActiveBlocksPerMultiprocessor, kernel,
      (int* blocks, const void* kernel, int threads, size_t shared), (blocks, kernel, threads, shared))
WATCH(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags, kernel,
      (int* blocks, const void* kernel, int threads, size_t shared, unsigned flags),
      (blocks, kernel, threads, shared, flags))
WATCH(cudaGraphAddKernelNode, given ? given->kernel : nullptr,
      (void* node, void* graph, void* before, size_t count, const NodeParameters* given),
      (node, graph, before, count, given))
WATCH(cudaGraphKernelNodeSetParams, given ? given->kernel : nullptr, (void* node, const NodeParameters* given),
      (node, given))
WATCH(cudaGraphExecKernelNodeSetParams, given ? given->kernel : nullptr,
      (void* graph, void* node, const NodeParameters* given), (graph, node, given))

extern "C" int __real_cudaFuncSetAttribute(const void* kernel, int attribute, int value);

// Files often set up the shared memory of every instance, so that alone is no use of a kernel, unless it fails.
// What is asked of one that was left out is tried on the real kernel before a pass stands.
extern "C" __attribute__((visibility("hidden"))) int __wrap_cudaFuncSetAttribute(const void* address, int attribute,
                                                                                 int value) {
  bool is_size = attribute == kMaxDynamicSharedBytes && value >= 0;
  bool is_hint = attribute == kSharedMemoryCarveout && value >= -1 && value <= 100;
  Kernel* kernel = find(address);
  if (!is_size && !is_hint) use(address);
  if (kernel && kernel->is_left_out) {
    long most = kernel->shared_bytes;
    while (is_size && most < value) most = __sync_val_compare_and_swap(&kernel->shared_bytes, most, long{value});
    return 0;
  }
  int error = __real_cudaFuncSetAttribute(address, attribute, value);
  if (error) use(address);
  return error;
}
