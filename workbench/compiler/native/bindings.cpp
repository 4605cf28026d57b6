// Gives described functions to pybind11. Its own casters and dispatcher do the work, so conversions, docstrings
// and error messages are those of the stock build.
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/utils/pybind.h>
#include <workbench_bindings.h>

namespace workbench_bindings {
namespace {

namespace pyd = pybind11::detail;

// Holds a caster, which owns the converted value, or a result.
struct Slot {
  alignas(std::max_align_t) char bytes[128];
  void (*destroy)(void*) = nullptr;

  ~Slot() {
    if (destroy) destroy(bytes);
  }
};

template <class T>
struct Conversion {
  struct Argument {
    pyd::make_caster<T> caster;
    std::optional<T> value;
  };
  static_assert(sizeof(Argument) <= sizeof(Slot::bytes));

  static void* from_python(py::handle object, bool convert, Slot& slot) {
    auto* argument = new (slot.bytes) Argument();
    slot.destroy = [](void* held) { static_cast<Argument*>(held)->~Argument(); };
    if (!argument->caster.load(object, convert)) return nullptr;
    return &argument->value.emplace(pyd::cast_op<T>(std::move(argument->caster)));
  }

  static py::handle to_python(Slot& slot, py::handle parent) {
    slot.destroy = [](void* held) { static_cast<T*>(held)->~T(); };
    T& value = *reinterpret_cast<T*>(slot.bytes);
    return pyd::make_caster<T>::cast(std::move(value), py::return_value_policy::move, parent);
  }

  static constexpr auto parameter_text = pyd::type_descr(pyd::make_caster<T>::name);
  static constexpr auto result_text = pyd::make_caster<T>::name;
};

struct Type {
  void* (*from_python)(py::handle, bool, Slot&);
  py::handle (*to_python)(Slot&, py::handle);
  const char* parameter_text;
  const char* result_text;
};

template <class... T>
constexpr std::array<Type, sizeof...(T)> types_of(List<T...>) {
  return {{{Conversion<T>::from_python, Conversion<T>::to_python, Conversion<T>::parameter_text.text,
            Conversion<T>::result_text.text}...}};
}

constexpr auto kTypes = types_of(Plain{});

void call_with_torch_errors(const Function& function, void** arguments, void* result) {
  HANDLE_TH_ERRORS
  function.call(function.address, arguments, result);
  END_HANDLE_TH_ERRORS_PYBIND
}

py::handle dispatch(pyd::function_call& call) {
  const Function& function = *static_cast<const Function*>(call.func.data[0]);
  const int count = function.parameter_count;
  std::unique_ptr<Slot[]> slots(new Slot[count]);
  c10::SmallVector<void*, 32> arguments(count);
  for (int i = 0; i < count; ++i) {
    arguments[i] = kTypes[function.parameters[i]].from_python(call.args[i], call.args_convert[i], slots[i]);
    if (!arguments[i]) return PYBIND11_TRY_NEXT_OVERLOAD;
  }
  Slot result;
  if (function.torch_errors) {
    call_with_torch_errors(function, arguments.data(), result.bytes);
  } else {
    function.call(function.address, arguments.data(), result.bytes);
  }
  return function.result == kVoid ? py::none().release() : kTypes[function.result].to_python(result, call.parent);
}

struct Bound : py::cpp_function {
  Bound(py::handle module, const char* name, const Function& function, const char* doc) {
    auto record = make_function_record();
    record->data[0] = new Function(function);
    record->free_data = [](pyd::function_record* own) { delete static_cast<Function*>(own->data[0]); };
    record->impl = dispatch;
    record->nargs_pos = function.parameter_count;
    record->name = const_cast<char*>(name);
    record->doc = const_cast<char*>(doc);
    record->scope = module;
    py::object sibling = py::getattr(module, name, py::none());
    record->sibling = sibling;

    std::string signature = "(";
    for (int i = 0; i < function.parameter_count; ++i) {
      signature += i ? ", " : "";
      signature += kTypes[function.parameters[i]].parameter_text;
    }
    signature += ") -> ";
    signature += function.result == kVoid ? "None" : kTypes[function.result].result_text;
    const std::type_info* no_classes[] = {nullptr};
    initialize_generic(std::move(record), signature.c_str(), no_classes, function.parameter_count);
  }
};

}  // namespace

Module& Module::def(const char* name, const Function& function, const char* doc) {
  py::setattr(object, name, Bound(object, name, function, doc));
  return *this;
}

PyObject* create_module(const char* name, void (*fill)(Module&)) {
  try {
    pyd::get_internals();
    auto* definition = new PyModuleDef{PyModuleDef_HEAD_INIT, name};
    auto module = py::reinterpret_steal<py::object>(PyModule_Create(definition));
    if (!module) return nullptr;
    Module described{module.ptr(), nullptr};
    fill(described);
    if (described.docstring) module.attr("__doc__") = described.docstring;
    return module.release().ptr();
  } catch (py::error_already_set& error) {
    error.restore();
  } catch (const std::exception& error) {
    PyErr_SetString(PyExc_ImportError, error.what());
  }
  return nullptr;
}

}  // namespace workbench_bindings
