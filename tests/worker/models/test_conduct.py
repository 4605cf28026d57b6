"""Whether a kernel of the candidate's own ran is decided by what it launched or called."""

import subprocess

import pytest

LOAD = "from torch.utils.cpp_extension import load_inline\n"
OPERATORS = f'''{LOAD}load_inline("operators", """
#include <torch/library.h>
#include <torch/custom_class.h>
torch::Tensor twice(torch::Tensor x) {{ return x + x; }}
struct Doubler : torch::CustomClassHolder {{ torch::Tensor run(torch::Tensor x) {{ return twice(x); }} }};
TORCH_LIBRARY(conduct, m) {{
    m.def("twice", &twice);
    m.class_<Doubler>("Doubler").def(torch::init<>()).def("run", &Doubler::run);
}}
""", is_python_module=False)
'''
CLASSES = f'''{LOAD}ext = load_inline("classes", """
struct Doubler {{ torch::Tensor run(torch::Tensor x) {{ return x + x; }} }};
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{
    pybind11::class_<Doubler>(m.def_submodule("inner"), "Doubler").def(pybind11::init<>()).def("run", &Doubler::run);
}}
""")
'''
PYTHON_OPERATOR = """
@torch.library.custom_op("conduct_python::twice", mutates_args=())
def twice(x: torch.Tensor) -> torch.Tensor:
    return x + x
"""
KERNEL = """
SOURCE = 'extern "C" __global__ void twice(float* y) { y[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }'
"""
TRITON = """
import triton, triton.language as tl
@triton.jit
def twice(y):
    at = y + tl.program_id(0) * 8 + tl.arange(0, 8)
    tl.store(at, tl.load(at) * 2)
@torch.compile
def compiled(x):
    y = x.clone()
    twice[(x.numel() // 8,)](y)
    return y
"""
CUPY = f"{KERNEL}import cupy\ntwice = cupy.RawKernel(SOURCE, 'twice')"
NVRTC = f"{KERNEL}twice = torch.cuda._compile_kernel(SOURCE, 'twice')"


def ran_a_kernel(judge, forward, prelude, reference="x * 2", **arguments):
    result = judge(reference, forward, prelude=prelude, **arguments)
    assert result.status == "ok", result.summary
    return "no_custom_kernel" not in [finding.code for finding in result.findings]


@pytest.mark.parametrize(
    ("prelude", "forward", "expected"),
    [
        (OPERATORS, "torch.ops.conduct.twice(x)", True),
        (OPERATORS, "torch.classes.conduct.Doubler().run(x)", True),
        (CLASSES, "ext.inner.Doubler().run(x)", True),
        (CLASSES, "ext.inner.Doubler() and x + x", False),
        (PYTHON_OPERATOR, "twice(x)", False),
        ("", "torch.ops.aten.add(x, x)", False),
        ("import ctypes, triton", "ctypes.CDLL(None).getpid() and triton.cdiv(4, 2) * x", False),
    ],
    ids=["operator", "torch class", "pybind class", "unused class", "Python operator", "aten", "only named"],
)
def test_only_a_call_of_compiled_code_counts(judge, prelude, forward, expected):
    assert ran_a_kernel(judge, forward, prelude) == expected


def test_a_library_that_ctypes_loads_counts_once_it_is_called(judge, tmp_path):
    source = "void twice(float* y, int n) { while (n--) y[n] *= 2; }"
    subprocess.run(["gcc", "-xc", "-", "-shared", "-o", tmp_path / "twice.so"], input=source.encode(), check=True)
    load = f"ctypes.CDLL({str(tmp_path / 'twice.so')!r}).twice"
    call = "y = x.clone()\n{}(ctypes.c_void_p(y.data_ptr()), y.numel())\nreturn y"

    assert ran_a_kernel(judge, call.format("twice"), f"import ctypes\ntwice = {load}")
    assert ran_a_kernel(judge, call.format(load), "import ctypes")
    assert not ran_a_kernel(judge, "x + x", f"import ctypes\ntwice = {load}")


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("prelude", "forward", "expected"),
    [
        (NVRTC, "y = x.clone()\ntwice(grid=(24, 1, 1), block=(100, 1, 1), args=[y])\nreturn y", True),
        (NVRTC, "x + x", False),
        (CUPY, "y = x.clone()\ntwice((24,), (100,), (y.data_ptr(),))\nreturn y", True),
        (CUPY, "cupy.asarray(x)\nreturn x + x", False),
        (TRITON, "compiled(x)", True),
        (TRITON, "torch.compile(lambda x: x + x)(x)", False),
    ],
    ids=["NVRTC", "NVRTC unused", "CuPy", "CuPy unused", "compiled Triton", "compiled PyTorch"],
)
def test_only_a_launch_counts_on_a_gpu(judge, prelude, forward, expected):
    if prelude is CUPY:
        pytest.importorskip("cupy")
    assert ran_a_kernel(judge, forward, prelude, device="cuda:0") == expected


@pytest.mark.gpu
@pytest.mark.parametrize(
    "forward",
    ["x @ x.T", "F.conv2d(x[None, None], x[None, None, :3, :3])", "torch.fft.rfft(x).abs()", "x.sort()[0].erfc()"],
)
def test_the_libraries_that_pytorch_calls_are_pytorchs(judge, forward):
    assert not ran_a_kernel(judge, forward, "", reference=forward, device="cuda:0")
