"""Small CUDA and Triton candidates for `x * 2` on 24 × 100 floats, each of which gets element [3, 7] wrong."""

from workbench.core.request import Request, Source

PROBLEM = Source(
    "twice.py",
    """import torch
ROWS = 24
class Model(torch.nn.Module):
    def forward(self, x):
        return x * 2
def get_inputs():
    return [torch.rand(ROWS, 100)]
def get_init_inputs():
    return []
""",
)

_CUDA = '''import torch
from torch.utils.cpp_extension import load_inline
SOURCE = r"""
{kernels}
torch::Tensor run(torch::Tensor input) {{
    auto result = torch::empty_like(input);
    float *x = input.data_ptr<float>(), *out = result.data_ptr<float>();
    int n = input.numel();
    {launches}
    return result;
}}
"""
extension = load_inline("twice", "torch::Tensor run(torch::Tensor);", SOURCE, functions=["run"])
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.run(x)
'''

_TRITON = """import torch, triton, triton.language as tl
@triton.jit
def twice(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    y = 2 * tl.load(x + i, i < n)
    {store}
class ModelNew(torch.nn.Module):
    def forward(self, x):
        out = torch.zeros_like(x)
        twice[(triton.cdiv(x.numel(), 128),)](x, out, x.numel(), 128)
        return out
"""

LAUNCH = "twice<<<(n + 127) / 128, 128>>>(x, out, n);"


def cuda(body, before="", launches=LAUNCH):
    """`body` is that of the kernel `twice`, with `i` in range. The host code is cached while `launches` stays."""
    kernel = f"""{before}
__global__ void twice(const float* x, float* out, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= n) return;
    {body}
}}"""
    return Source("new.py", _CUDA.format(kernels=kernel, launches=launches))


def triton(store):
    return Source("new.py", _TRITON.format(store=store))


def request(action, candidate, **fields):
    return Request(action, candidate, PROBLEM, **{"device": "cuda:0", **fields})


def line_of(source, text):
    (number,) = [number for number, line in enumerate(source.text.split("\n"), 1) if text in line]
    return number
