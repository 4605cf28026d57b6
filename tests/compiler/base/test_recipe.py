"""Our copy of torch's conventions, held against the torch that is installed."""

import inspect
import re
import shlex

import pytest
from torch.utils import cpp_extension

from workbench.compiler import stock
from workbench.compiler.base import cache, flags, recipe, toolchain
from workbench.compiler.base.context import BuildContext
from workbench.compiler.base.tools import ToolRunner


@pytest.mark.parametrize("function", ["load_inline", "load"])
def test_parameters_are_those_of_torch(function):
    def described(signature):
        return [(name, parameter.default) for name, parameter in signature.parameters.items()]

    assert described(recipe.signature(function)) == described(inspect.signature(getattr(cpp_extension, function)))


def test_a_parameter_of_a_newer_torch_is_accepted_and_noted(tmp_path, monkeypatch):
    (tmp_path / "utils").mkdir()
    (tmp_path / "utils" / "cpp_extension.py").write_text("def load_inline(name,\n    verbose=False, novel=False):\n")
    monkeypatch.setattr(recipe.toolchain, "torch_dir", lambda: tmp_path)
    for cached in ("_newer_parameters", "signature"):
        monkeypatch.setattr(recipe, cached, getattr(recipe, cached).__wrapped__)
    assert recipe.read_call("load_inline", ["m", ""], {"novel": False}, tmp_path).newer_arguments == ()
    assert recipe.read_call("load_inline", ["m", ""], {"novel": True}, tmp_path).newer_arguments == ("novel=True",)


@pytest.mark.parametrize(
    "options",
    [
        {"functions": ["f", "g"], "extra_cuda_cflags": ["", "-O3 --use_fast_math"]},
        {"functions": {"f": "doc"}, "with_pytorch_error_handling": False, "extra_cuda_cflags": ["-arch=sm_80"]},
        {"no_implicit_headers": True, "extra_cuda_cflags": ["-std=c++17"]},
    ],
)
def test_generated_files_and_nvcc_flags_are_those_of_torch(tmp_path, options):
    read = recipe.read_call("load_inline", ["m", ["int f();\n", "int g();"], "// é\nint f();"], options, tmp_path)
    with cache.Lease() as lease:
        stock.write_build_files(BuildContext(lease, print, ToolRunner(), read, "8.6;9.0a+PTX", False), tmp_path)
    for unit in read.units:
        assert (tmp_path / unit.name).read_text() == unit.text
        for segment in unit.segments:
            assert unit.text.split("\n", segment.first_line - 1)[-1].startswith(segment.text)
    theirs = shlex.split(re.search(r"^cuda_cflags = (.*)", (tmp_path / "build.ninja").read_text(), re.MULTILINE)[1])
    theirs = {
        flag for flag in theirs if not flag.startswith(("-Xcompiler=", "-Xptxas", "-v", "-DTORCH_EXTENSION_NAME"))
    }
    theirs = {flag for flag in theirs if not flag.startswith("-DPYBIND11_")}  # torch 2.8 alone has these
    if toolchain.cuda_include() != (assumed := toolchain.cuda_home() / "include"):  # conda's layout
        theirs = theirs - {str(assumed)} | {str(toolchain.cuda_include())}
    assert theirs == {*flags.system_flags(True), *flags.device(read, "8.6;9.0a+PTX")}


def test_the_host_half_gets_what_nvcc_would_pass_on(tmp_path):
    given = ["-Xptxas -O1", "-O3", "-D A=1", "-DB", "-Xcompiler=-fopenmp,-Wall", "--default-stream", "per-thread", "-G"]
    host = flags.host(recipe.read_call("load_inline", ["m", "", "x"], {"extra_cuda_cflags": given}, tmp_path), True)
    assert host.variant[1:] == ("-fopenmp",)
    assert host.others[-5:] == ("-O3", "-DA=1", "-DB", "-Wall", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1")
    assert "-O1" not in host.others


@pytest.mark.parametrize(
    ("name", "source", "compiled_as"),
    [
        ("mine", "PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {}", recipe.NEUTRAL_NAME),
        ("mine", "PYBIND11_MODULE(mine, m) {}", "mine"),
        ("mine", "TORCH_LIBRARY(TORCH_EXTENSION_NAME, m) {}", "mine"),
        ("not-a-name", "", "not-a-name"),
    ],
)
def test_the_name_is_compiled_in_only_where_it_can_matter(tmp_path, name, source, compiled_as):
    assert recipe.read_call("load_inline", [name, source], {}, tmp_path).module_name([]) == compiled_as
