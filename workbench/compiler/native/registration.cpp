// Tells the CUDA runtime which host symbol stands for which kernel or variable, as nvcc's generated code does.
// link.py writes the images, and symbols.py the host symbols, which the parts of one source share.
#include <cstddef>
#include <cstdlib>

extern "C" {
void** __cudaRegisterFatBinary(const void* wrapper);
void __cudaRegisterFatBinaryEnd(void** handle);
void __cudaUnregisterFatBinary(void** handle);
void __cudaRegisterFunction(void** handle, const void* host, const char* device, const char* name, int thread_limit,
                            void* thread, void* block, void* block_size, void* grid_size, int* warp_size);
void __cudaRegisterVar(void** handle, const void* host, const char* device, const char* name, int external, size_t size,
                       int constant, int global);
}

namespace {

struct HostSymbol {
  const void* address;
  const void** slot;  // null for a variable
  size_t size;
};

struct DeviceSymbol {
  const char* name;
  size_t is_constant;
  size_t host_row;
};

struct Image {
  const void* wrapper;  // null after the last image
  const HostSymbol* host;
  const DeviceSymbol* device;
  size_t count;
  void** handle;
};

}  // namespace

extern "C" __attribute__((visibility("hidden"))) char workbench_images[];

static void unregister_images() {
  for (auto* image = reinterpret_cast<Image*>(workbench_images); image->wrapper; ++image) {
    __cudaUnregisterFatBinary(image->handle);
  }
}

// The priority puts this before the user's own static initialisers, which may launch kernels.
__attribute__((constructor(101))) static void register_images() {
  for (auto* image = reinterpret_cast<Image*>(workbench_images); image->wrapper; ++image) {
    image->handle = __cudaRegisterFatBinary(image->wrapper);
    for (size_t i = 0; i < image->count; ++i) {
      const HostSymbol& host = image->host[image->device[i].host_row];
      const char* name = image->device[i].name;
      if (host.slot) {
        *host.slot = host.address;
        __cudaRegisterFunction(image->handle, host.address, name, name, -1, nullptr, nullptr, nullptr, nullptr, nullptr);
      } else {
        __cudaRegisterVar(image->handle, host.address, name, name, 0, host.size, image->device[i].is_constant, 0);
      }
    }
    __cudaRegisterFatBinaryEnd(image->handle);
  }
  std::atexit(unregister_images);
}
