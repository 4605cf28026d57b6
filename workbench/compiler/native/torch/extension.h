// Stands in for torch's header of this name in units that need only tensors and plain bindings.
#pragma once
#pragma GCC system_header

#include <torch/cuda.h>
#include <torch/version.h>
#include <workbench_bindings.h>

namespace torch {
template <class R, class... A>
workbench_bindings::Function wrap_pybind_function(R (*function)(A...)) {
  return workbench_bindings::describe(function, true);
}
}  // namespace torch

#define WORKBENCH_MODULE(name, variable)                             \
  static void workbench_bindings_fill(workbench_bindings::Module&);  \
  extern "C" __attribute__((visibility("default"))) PyObject* PyInit_##name() { \
    return workbench_bindings::create_module(#name, workbench_bindings_fill);   \
  }                                                                  \
  void workbench_bindings_fill(workbench_bindings::Module& variable)
#define PYBIND11_MODULE(name, variable) WORKBENCH_MODULE(name, variable)
