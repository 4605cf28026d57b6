// What a unit needs to export plain functions to Python without compiling pybind11.
// The unit describes each function; bindings.cpp, compiled once, hands the description to pybind11.
#pragma once
#pragma GCC system_header

#include <Python.h>
#include <torch/types.h>

#pragma GCC visibility push(hidden)
namespace workbench_bindings {

template <class... T>
struct List {};

// A function is plain if its parameters and result are all in this list.
using Plain = List<at::Tensor, bool, int, long, long long, unsigned, unsigned long, unsigned long long, float, double,
                   std::string, at::IntArrayRef, at::Scalar, at::ScalarType, std::vector<at::Tensor>, std::vector<int>,
                   std::vector<long>, std::vector<double>, std::optional<at::Tensor>, std::optional<long>,
                   std::optional<double>, std::tuple<at::Tensor, at::Tensor>,
                   std::tuple<at::Tensor, at::Tensor, at::Tensor>,
                   std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>>;

constexpr int kVoid = -1;

template <class Wanted, class... T>
constexpr int index_in(List<T...>) {
  static_assert((std::is_same_v<Wanted, T> || ...), "workbench_bindings: this type needs pybind11");
  int index = 0;
  (void)((std::is_same_v<Wanted, T> || (++index, false)) || ...);
  return index;
}

struct Function {
  void (*address)();
  // Calls `address` with the values that `arguments` points to, and constructs its result at `result`.
  void (*call)(void (*address)(), void** arguments, void* result);
  const int* parameters;
  int parameter_count;
  int result;
  bool torch_errors;  // torch's translation of exceptions and warnings
};

template <class R, class... A, size_t... I>
void call_with(R (*function)(A...), void** arguments, void* result, std::index_sequence<I...>) {
  if constexpr (std::is_void_v<R>) {
    function(std::forward<A>(*static_cast<std::decay_t<A>*>(arguments[I]))...);
  } else {
    new (result) std::decay_t<R>(function(std::forward<A>(*static_cast<std::decay_t<A>*>(arguments[I]))...));
  }
}

template <class R, class... A>
Function describe(R (*function)(A...), bool torch_errors) {
  static constexpr int parameters[] = {index_in<std::decay_t<A>>(Plain{})..., kVoid};
  int result = kVoid;
  if constexpr (!std::is_void_v<R>) result = index_in<std::decay_t<R>>(Plain{});
  auto call = [](void (*address)(), void** arguments, void* result) {
    call_with(reinterpret_cast<R (*)(A...)>(address), arguments, result, std::index_sequence_for<A...>{});
  };
  return {reinterpret_cast<void (*)()>(function), call, parameters, sizeof...(A), result, torch_errors};
}

struct Module {
  PyObject* object;
  const char* docstring;

  Module& def(const char* name, const Function& function, const char* doc = nullptr);

  template <class R, class... A>
  Module& def(const char* name, R (*function)(A...), const char* doc = nullptr) {
    return def(name, describe(function, false), doc);
  }

  const char*& doc() { return docstring; }
};

PyObject* create_module(const char* name, void (*fill)(Module&));

}  // namespace workbench_bindings
#pragma GCC visibility pop
