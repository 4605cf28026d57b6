// Sits between an extension and the CUDA runtime's launch functions, and records the stack when host code crashes.
// hooks.py builds and loads it. It needs none of CUDA's headers, so it also builds where there is no toolkit.
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

namespace {

constexpr int kMostFrames = 64;

struct Dim3 {
  unsigned x, y, z;
};

// The first fields of cudaLaunchConfig_t.
struct Shape {
  Dim3 grid, block;
  size_t shared_bytes;
};

struct Launch {
  const void* kernel;  // a host stub, or a cudaKernel_t
  const void* caller;
  Shape shape;
};

}  // namespace

extern "C" {
Launch workbench_refused;  // the last launch that failed
void* workbench_refused_stack[kMostFrames];
// Returns the kernel to launch in its place.
const void* (*workbench_before_launch)(const Launch*);
void (*workbench_after_launch)(int error);
int workbench_stack_file = -1;
}

namespace {

template <class Start>
int watched(const Launch& launch, Start start) {
  int error = start(workbench_before_launch ? workbench_before_launch(&launch) : launch.kernel);
  if (error) {
    workbench_refused = launch;
    memset(workbench_refused_stack, 0, sizeof workbench_refused_stack);
    backtrace(workbench_refused_stack, kMostFrames);
  }
  if (workbench_after_launch) workbench_after_launch(error);
  return error;
}

void* originals[8];

template <int Number>
int launch_plain(const void* kernel, Dim3 grid, Dim3 block, void** arguments, size_t shared_bytes, void* stream) {
  auto original = reinterpret_cast<decltype(&launch_plain<Number>)>(originals[Number]);
  return watched({kernel, __builtin_return_address(0), {grid, block, shared_bytes}},
                 [&](const void* chosen) { return original(chosen, grid, block, arguments, shared_bytes, stream); });
}

template <int Number>
int launch_configured(const Shape* config, const void* kernel, void** arguments) {
  auto original = reinterpret_cast<decltype(&launch_configured<Number>)>(originals[Number]);
  return watched({kernel, __builtin_return_address(0), config ? *config : Shape{}},
                 [&](const void* chosen) { return original(config, chosen, arguments); });
}

const struct {
  const char* name;
  void* replacement;
} kLaunchers[] = {
    {"cudaLaunchKernel", (void*)launch_plain<0>},
    {"cudaLaunchKernel_ptsz", (void*)launch_plain<1>},
    {"__cudaLaunchKernel", (void*)launch_plain<2>},
    {"__cudaLaunchKernel_ptsz", (void*)launch_plain<3>},
    {"cudaLaunchCooperativeKernel", (void*)launch_plain<4>},
    {"cudaLaunchCooperativeKernel_ptsz", (void*)launch_plain<5>},
    {"cudaLaunchKernelExC", (void*)launch_configured<6>},
    {"cudaLaunchKernelExC_ptsz", (void*)launch_configured<7>},
};

// An address from the dynamic section, which the loader relocates on some systems and not on others.
template <class T>
const T* dynamic_entry(const link_map* library, long tag) {
  for (auto* entry = library->l_ld; entry->d_tag != DT_NULL; ++entry) {
    auto address = entry->d_un.d_ptr;
    if (entry->d_tag == tag) return (const T*)(address < library->l_addr ? library->l_addr + address : address);
  }
  return nullptr;
}

size_t dynamic_value(const link_map* library, long tag) {
  for (auto* entry = library->l_ld; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag == tag) return entry->d_un.d_val;
  }
  return 0;
}

// Points the library's imports of the launch functions at ours.
void redirect_imports(void* handle, const link_map* library) {
  auto* symbols = dynamic_entry<Elf64_Sym>(library, DT_SYMTAB);
  auto* names = dynamic_entry<char>(library, DT_STRTAB);
  auto* imports = dynamic_entry<Elf64_Rela>(library, DT_JMPREL);
  size_t count = dynamic_value(library, DT_PLTRELSZ) / sizeof(Elf64_Rela), page = sysconf(_SC_PAGESIZE);
  for (size_t i = 0; i < count; ++i) {
    const char* name = names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name;
    for (size_t number = 0; number < sizeof originals / sizeof *originals; ++number) {
      if (strcmp(name, kLaunchers[number].name) != 0) continue;
      void* original = dlsym(handle, name);
      if (!originals[number]) originals[number] = original;
      size_t slot = library->l_addr + imports[i].r_offset;
      // An extension with another copy of the runtime keeps its own.
      if (original && original == originals[number] &&
          mprotect((void*)(slot / page * page), page, PROT_READ | PROT_WRITE) == 0) {
        *(void**)slot = kLaunchers[number].replacement;
      }
    }
  }
}

struct sigaction earlier_actions[NSIG];

void record_stack(int number) {
  void* frames[kMostFrames];
  int count = backtrace(frames, kMostFrames);
  constexpr int kOwnFrames = 2;  // this function, and the return from the signal
  if (workbench_stack_file >= 0 && count > kOwnFrames) {
    (void)!write(workbench_stack_file, frames + kOwnFrames, (count - kOwnFrames) * sizeof *frames);
  }
  sigaction(number, &earlier_actions[number], nullptr);
  raise(number);
}

}  // namespace

// Hooks a library that is loaded, and returns the address at which it is.
extern "C" size_t workbench_hook_library(const char* path) {
  void* handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
  link_map* library = nullptr;
  if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &library) != 0) return 0;
  redirect_imports(handle, library);
  return library->l_addr;
}

extern "C" const char* workbench_library_at(const void* address) {
  Dl_info found;
  return dladdr(address, &found) ? found.dli_fname : "";
}

// Python's own handler, which prints the Python stack, runs after ours.
extern "C" void workbench_hook_signals() {
  void* frame;
  backtrace(&frame, 1);  // its first call loads the unwinder, which a signal handler must not do
  struct sigaction action = {};
  action.sa_handler = record_stack;
  action.sa_flags = SA_ONSTACK | SA_NODEFER;
  const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
  for (int number : fatal) sigaction(number, &action, &earlier_actions[number]);
}
