"""What a candidate sees of the builder, with C++ alone."""

import ctypes
import subprocess
import sys
import warnings

import pytest
import torch
from torch.utils import cpp_extension

from workbench.compiler.base import tools
from workbench.compiler.builder import Builder, BuildFailed, ToolMissing
from workbench.core.events import Log, Stage

BARE = {"no_implicit_headers": True, "is_python_module": False}
COUNTER = "inline int& count() { static int n = START; return n; }\nint next() { return ++count(); }"


def builder_in(root, on_load=lambda module, cuda: None):
    return Builder(root, root / "candidate.py", "sm_90", False, lambda event: None, on_load)


def test_going_back_to_earlier_code_runs_that_code_with_fresh_statics(build, no_stock):
    results = []
    for start in (10, 20, 10):
        built = build("same", COUNTER.replace("START", str(start)), functions=["next"])
        results.append((built.extension.next(), built.extension.next()))
    assert results == [(11, 12), (21, 22), (11, 12)]
    assert (built.kind, built.extension.__name__, built.builder.taints_process) == ("cached", "same", False)


def test_stock_builds_share_no_statics_either(build):
    source = COUNTER.replace("int next", 'extern "C" int next')
    libraries = [build("same", source.replace("START", start), stock=True, **BARE).extension for start in "121"]
    assert [ctypes.CDLL(library).next() for library in libraries] == [2, 3, 2]


def test_a_cached_build_runs_no_tool_under_any_name_and_replays_its_warnings(build, monkeypatch, fresh):
    source = f'#warning mind {fresh}\nextern "C" int f() {{ return 1; }}'
    first = build("one", source, extra_cflags=[""], **BARE)
    assert any(isinstance(event, Stage) for event in first.events)
    monkeypatch.setattr(tools.ToolRunner, "run", None)
    second = build("another", source, **BARE)
    assert second.kind == "cached"
    assert f"main.cpp:1:2: warning: #warning mind {fresh}" in second.log
    assert [event.text for event in second.events if isinstance(event, Log)] == [first.log]


def test_a_build_is_still_cached_in_another_process(build, tmp_path, fresh):
    source = f"int f() {{ return {fresh}; }}"
    assert build("one", source, **BARE).kind == "host"
    script = f"""
from pathlib import Path
from workbench.compiler.builder import Builder
builder = Builder(Path.cwd(), Path("c.py"), "sm_90", False, print, lambda *loaded: None)
builder.build_unreached("load_inline", ["one", {source!r}], {BARE!r}, 1)
print(builder.attempts[0].build.kind)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path) == "cached\n"


def test_plain_signatures_convert_and_fail_as_pybind_does(build, no_stock):
    source = """
    std::tuple<torch::Tensor, torch::Tensor> mix(const torch::Tensor& x, std::optional<torch::Tensor> y, int n,
                                                 double s, std::vector<int64_t> shape, bool warn) {
      TORCH_CHECK_INDEX(n >= 0, "n is ", n);
      if (warn) TORCH_WARN("careful");
      return {x * s + n, y.value_or(x).reshape(shape)};
    }
    void clear(torch::Tensor& x) { x.zero_(); }
    float magnitude(float v) { return abs(v); }
    std::string echo(std::string text) { if (text.empty()) throw std::invalid_argument("empty"); return text; }
    """
    module = build("plain", source, functions=["mix", "clear", "magnitude", "echo"], extra_cflags=["-O1"]).extension
    x = torch.ones(2)
    scaled, shaped = module.mix(x, None, 1, 2, (2, 1), False)
    assert (scaled.tolist(), shaped.shape) == ([3, 3], (2, 1))
    assert (module.magnitude(-1.5), module.echo("é"), module.clear(x), x.sum()) == (1.5, "é", None, 0)
    with pytest.raises(IndexError, match=r"^n is -1$"):
        module.mix(x, x, -1, 2, [2], False)
    with pytest.raises(RuntimeError, match="empty"):
        module.echo("")
    for wrong in (1.5, 2**40):
        with pytest.raises(TypeError, match=r"mix\(\): incompatible function arguments"):
            module.mix(x, x, wrong, 2, [2], False)
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        module.mix(x, x, 1, 2, [2], True)
    assert "careful" in str(heard[0].message)


@pytest.mark.parametrize(("flags", "optimised"), [([], 0), (["-O3"], 1)])
def test_one_precompiled_header_serves_every_optimisation_level(build, no_stock, flags, optimised):
    source = """static inline int is_folded(int v) { return __builtin_constant_p(v); }
    int folded() { return is_folded(1); }
    int told() {
    #ifdef __OPTIMIZE__
      return 1;
    #endif
      return 0;
    }"""
    module = build("levels", source, functions=["folded", "told"], extra_cflags=flags).extension
    assert (module.folded(), module.told()) == (optimised, optimised)


@pytest.mark.gpu  # for its host: precompiling all of torch/extension.h takes minutes on a small machine
def test_pybind_features_get_the_real_header(build, no_stock):
    source = """struct Box { int v; };
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
      py::class_<Box>(m, "Box").def(py::init<int>()).def_readonly("v", &Box::v);
      m.def("add", [](int a, int b) { return a + b; }, py::arg("a"), py::arg("b") = 2);
    }"""
    built = build("classes", source)
    assert (built.extension.Box(3).v, built.extension.add(a=1), built.builder.taints_process) == (3, 3, True)
    unusual = build("unusual", "std::map<int, char> f() { return {{1, 'a'}}; }", functions=["f"])
    assert unusual.extension.f() == {1: "a"}


@pytest.mark.slow
def test_a_swallowed_failure_is_recorded_once_with_its_line_and_never_cached(tmp_path):
    text = f"""from torch.utils.cpp_extension import load_inline
for _ in range(2):
    try:
        load_inline("bad", ["int a;", "int b = c;"], **{BARE!r})
    except RuntimeError as error:
        message = str(error)
"""
    for _ in range(2):
        builder, scope = builder_in(tmp_path), {}
        with builder.installed():
            exec(compile(text, tmp_path / "candidate.py", "exec"), scope)
        (attempt,) = builder.attempts
        assert (attempt.build, attempt.transcript.call_line, attempt.transcript.failed) == (None, 4, True)
        assert "main.cpp:2:9: error: 'c' was not declared" in attempt.transcript.log
        assert scope["message"].startswith("Error building extension 'bad'")


@pytest.mark.slow
def test_a_repeated_call_returns_the_same_module_and_torch_gets_its_function_back(tmp_path):
    original, loaded = cpp_extension.load_inline, []
    builder = builder_in(tmp_path, lambda module, cuda: loaded.append((module, cuda)))
    with builder.installed():
        first, second = (cpp_extension.load_inline("m", COUNTER.replace("START", "10"), functions="next") for _ in "12")
    assert first is second
    assert loaded == [(first, False)]
    assert len(builder.attempts) == 1
    assert cpp_extension.load_inline is original


def test_a_missing_compiler_is_not_a_fault_of_the_source(tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    builder = builder_in(tmp_path)
    with builder.installed(), pytest.raises(ToolMissing) as caught:
        cpp_extension.load_inline("m", "int a;")
    assert not isinstance(caught.value, BuildFailed)
    assert "no-such-compiler, which CXX names, was not found" in builder.missing_tool
    assert builder.attempts == []


def test_an_unreached_call_with_a_missing_file_is_a_failed_attempt(tmp_path):
    builder = builder_in(tmp_path)
    builder.build_unreached("load", ["m", ["absent.cu"]], {}, 7)
    (attempt,) = builder.attempts
    assert (attempt.transcript.call_line, attempt.transcript.failed) == (7, True)
    assert "absent.cu" in attempt.transcript.log


@pytest.mark.parametrize("stock", [False, True])
def test_a_header_edit_is_seen_and_paths_may_hold_spaces(build, tmp_path, monkeypatch, stock):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "my cache"))
    call = {"extra_include_paths": ["my headers"], "stock": stock, **BARE}
    cuda = '#include <outer.h>\n__global__ void k(int* y) { *y = VALUE; }\nextern "C" int f() { return VALUE; }'
    for value in (1, 2):
        files = {"my headers/outer.h": '#include "inner.h"', "my headers/inner.h": f"#define VALUE {value}"}
        assert ctypes.CDLL(build("spaces", "", cuda, files=files, **call).extension).f() == value


def test_build_directory_gets_the_library_under_its_name(build, no_stock, tmp_path):
    build("kept", COUNTER.replace("START", "10"), functions=["next"], build_directory=str(tmp_path))
    assert cpp_extension._import_module_from_library("kept", str(tmp_path), True).next() == 11


@pytest.mark.parametrize("variable", ["CUDA_INC_PATH", "NVCC_APPEND_FLAGS"])
def test_a_header_that_the_environment_finds_is_part_of_the_key(tmp_path, monkeypatch, variable):
    from workbench.compiler.base.context import BuildContext
    from workbench.compiler.base.recipe import read_call

    monkeypatch.setenv(variable, f"-Xcompiler=-O2,-I{tmp_path}" if "FLAGS" in variable else str(tmp_path))
    recipe = read_call("load_inline", ["m", "", "#if __has_include(<outer.h>)\n#endif"], {}, tmp_path / "job")
    keys = set()
    for name, text in [("other.h", ""), ("outer.h", '#include "inner.h"'), ("inner.h", "1"), ("inner.h", "22")]:
        (tmp_path / name).write_text(text)
        keys.add(BuildContext(None, None, None, recipe, "9.0", False).key(stock=False))
    assert len(keys) == 4


def test_a_header_that_comes_and_goes_is_seen_by_has_include(build, no_stock):
    files = {"a.cpp": 'extern "C" int f() {\n#if __has_include("extra.h")\nreturn 1;\n#endif\nreturn 0; }'}
    call = {"function": "load", "is_python_module": False}
    built = [build("has", ["a.cpp"], files=files | extra, **call) for extra in ({}, {"extra.h": ""}, {})]
    assert [ctypes.CDLL(one.extension).f() for one in built] == [0, 1, 0]


def test_a_library_taints_by_what_it_registers_and_not_by_its_words(build, no_stock, fresh):
    words = build("words", "// TORCH_LIBRARY\nint f() { return 1; }", functions=["f"])
    hidden = f"#define OPS(how) TORCH_##how(own{fresh}, m)\nOPS(LIBRARY) {{}}\nint f() {{ return 1; }}"
    assert (words.builder.taints_process, build("ops", hidden, functions=["f"]).builder.taints_process) == (False, True)
