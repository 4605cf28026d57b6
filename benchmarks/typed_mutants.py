"""Small CUDA operators with bf16, int8, index and in-place outputs, each with right variants and planted bugs.

Every kernel gives one warp a row of `x`, and every variant is one replacement in its text.
"""

from dataclasses import dataclass

from workbench.core.request import Source

_PROBLEM = """import torch

batch_size = 512
dim = 1000


class Model(torch.nn.Module):
    def forward(self, {arguments}):
        {reference}


def get_inputs():
    return [{inputs}]


def get_init_inputs():
    return []
"""

_CANDIDATE = '''import torch
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <cuda_bf16.h>
using bf16 = __nv_bfloat16;

__device__ float widen(bf16 value) {{ return __bfloat162float(value); }}
__device__ bf16 narrow(float value) {{ return __float2bfloat16(value); }}

__device__ float warp_sum(float value) {{
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(~0u, value, step);
    return value;
}}

__device__ float warp_max(float value) {{
    for (int step = 16; step; step /= 2) value = fmaxf(value, __shfl_xor_sync(~0u, value, step));
    return value;
}}

__global__ void rows(const void* first, void* second, void* third, int dim) {{
    const int row = blockIdx.x, lane = threadIdx.x;
{kernel}
}}

void launch(torch::Tensor x, torch::Tensor second, torch::Tensor third) {{
    rows<<<x.size(0), 32>>>(x.data_ptr(), second.data_ptr(), third.data_ptr(), x.size(1));
}}
"""
CPP = "void launch(torch::Tensor, torch::Tensor, torch::Tensor);"
extension = load_inline("typed", CPP, CUDA, functions=["launch"])


class ModelNew(torch.nn.Module):
    def forward(self, {arguments}):
        {forward}
'''

Change = tuple[str, str, str]  # what it is, the text that it replaces, and the new text


@dataclass(frozen=True)
class Operator:
    name: str
    arguments: str
    inputs: str
    reference: tuple[str, ...]
    forward: tuple[str, ...]
    kernel: str
    right: tuple[Change, ...]
    wrong: tuple[Change, ...]

    def problem(self) -> Source:
        reference = "\n        ".join(self.reference)
        return Source(
            f"{self.name}.py", _PROBLEM.format(arguments=self.arguments, reference=reference, inputs=self.inputs)
        )

    def candidate(self, old: str, new: str) -> Source:
        if old not in self.kernel:
            raise ValueError(f"The kernel of {self.name} no longer has {old!r}.")
        kernel, forward = self.kernel.replace(old, new, 1), "\n        ".join(self.forward)
        return Source("candidate.py", _CANDIDATE.format(kernel=kernel, arguments=self.arguments, forward=forward))


_AS_WRITTEN = ("as written", "", "")
_BF16_ROWS = "torch.randn(batch_size, dim).bfloat16()"

OPERATORS = (
    Operator(
        "bf16_layer_norm",
        "x, weight",
        f"{_BF16_ROWS}, torch.randn(dim).bfloat16()",
        ("return torch.nn.functional.layer_norm(x, [x.shape[1]], weight)",),
        ("y = torch.empty_like(x)", "extension.launch(x, weight, y)", "return y"),
        """
    const bf16* x = (const bf16*)first + row * dim;
    float sum = 0, squares = 0;
    for (int i = lane; i < dim; i += 32) sum += widen(x[i]);
    const float mean = warp_sum(sum) / dim;
    for (int i = lane; i < dim; i += 32) squares += (widen(x[i]) - mean) * (widen(x[i]) - mean);
    const float scale = rsqrtf(warp_sum(squares) / dim + 1e-5f);
    for (int column = lane; column < dim; column += 32) {
        const float normed = (widen(x[column]) - mean) * scale;
        ((bf16*)third)[row * dim + column] = narrow(normed * widen(((bf16*)second)[column]));
    }""",
        (
            _AS_WRITTEN,
            ("it rounds before the weight too", "narrow(normed *", "narrow(widen(narrow(normed)) *"),
            ("it divides by a square root", "rsqrtf(", "1 / sqrtf("),
        ),
        (
            ("the mean is not subtracted", "(widen(x[column]) - mean)", "widen(x[column])"),
            ("the epsilon is 1e-3", "1e-5f", "1e-3f"),
            ("the squares are not centred", "(widen(x[i]) - mean) * (widen(x[i]) - mean)", "powf(widen(x[i]), 2)"),
            (
                "the last partial warp is left out of the mean",
                "i < dim; i += 32) sum",
                "i < dim / 32 * 32; i += 32) sum",
            ),
            ("the last column is not written", "column < dim", "column < dim - 1"),
            ("the weight is indexed by the lane", "second)[column]", "second)[lane]"),
        ),
    ),
    Operator(
        "int8_quantize",
        "x",
        _BF16_ROWS,
        (
            "scale = x.float().abs().amax(1, keepdim=True) / 128",
            "return (x / scale).round().clamp(-128, 127).to(torch.int8), scale",
        ),
        (
            "q, scale = torch.empty_like(x, dtype=torch.int8), x.new_empty(len(x), 1, dtype=torch.float32)",
            "extension.launch(x, q, scale)",
            "return q, scale",
        ),
        """
    const bf16* x = (const bf16*)first + row * dim;
    float largest = 0;
    for (int i = lane; i < dim; i += 32) largest = fmaxf(largest, fabsf(widen(x[i])));
    const float scale = warp_max(largest) / 128;
    ((float*)third)[row] = scale;
    for (int column = lane; column < dim; column += 32) {
        const int step = rintf(widen(x[column]) / scale);
        ((signed char*)second)[row * dim + column] = min(step, 127);
    }""",
        (
            _AS_WRITTEN,
            ("it multiplies by the reciprocal", "/ scale)", "* (1 / scale))"),
            ("it divides approximately", "widen(x[column]) / scale", "__fdividef(widen(x[column]), scale)"),
        ),
        (
            ("it cuts off instead of rounding", "rintf(", "truncf("),
            ("+128 wraps", "min(step, 127)", "step"),
            ("-128 is clamped too", "min(step, 127)", "max(-127, min(step, 127))"),
            (
                "the last row's tail is zero",
                "= min(step, 127)",
                "= row == gridDim.x - 1 && column >= 992 ? 0 : min(step, 127)",
            ),
            ("the last row's tail is not written", "column < dim", "column < dim - 8 * (row == gridDim.x - 1)"),
            ("the scale ignores negative values", "fabsf(widen(x[i]))", "widen(x[i])"),
        ),
    ),
    Operator(
        "top_k_indices",
        "x",
        _BF16_ROWS,
        ("return x.topk(16).indices",),
        ("i = x.new_empty(len(x), 16, dtype=torch.int64)", "extension.launch(x, i, i)", "return i"),
        """
    const bf16* x = (const bf16*)first + row * dim;
    for (int column = lane; column < dim; column += 32) {
        int rank = 0;
        for (int i = 0; i < dim; ++i)
            rank += widen(x[i]) > widen(x[column]) || (widen(x[i]) == widen(x[column]) && i < column);
        long long index = column;
        if (rank < 16) ((long long*)second)[row * 16 + rank] = index;
    }""",
        (_AS_WRITTEN, ("the last of a tie comes first", "i < column", "i > column")),
        (
            ("ties share a rank, and leave a gap", "&& i < column", "&& false"),
            (
                "a tie gives its first index each time",
                "long long index = column;",
                "long long index = 0;\n        while (widen(x[index]) != widen(x[column])) ++index;",
            ),
            ("the last row is -1", "index = column", "index = row == gridDim.x - 1 ? -1 : column"),
            ("the last partial warp never outranks", "i < dim; ++i", "i < dim / 32 * 32; ++i"),
            ("the index is flat", "index = column", "index = row * dim + column"),
            ("the last two ranks are swapped", "row * 16 + rank", "row * 16 + (rank < 14 ? rank : 29 - rank)"),
        ),
    ),
    Operator(
        "residual_norm",
        "x, residual",
        "torch.randn(batch_size, dim), torch.randn(batch_size, dim)",
        ("residual += x", "return torch.nn.functional.layer_norm(residual, [x.shape[1]])"),
        ("y = torch.empty_like(x)", "extension.launch(x, residual, y)", "return y"),
        """
    const float* x = (const float*)first + row * dim;
    float* residual = (float*)second + row * dim;
    float sum = 0, squares = 0;
    for (int i = lane; i < dim; i += 32) sum += x[i] + residual[i];
    const float mean = warp_sum(sum) / dim;
    const float shift = mean;
    for (int i = lane; i < dim; i += 32) squares += (x[i] + residual[i] - shift) * (x[i] + residual[i] - shift);
    const float scale = rsqrtf(warp_sum(squares) / dim - (mean - shift) * (mean - shift) + 1e-5f);
    for (int column = lane; column < dim; column += 32) {
        const float added = x[column] + residual[column];
        ((float*)third)[row * dim + column] = (added - mean) * scale;
        residual[column] = added;
    }""",
        (
            _AS_WRITTEN,
            ("the mean is folded into a bias", "(added - mean) * scale", "fmaf(added, scale, -mean * scale)"),
        ),
        (
            ("the residual is not updated", "residual[column] = added;", ""),
            ("the residual gets the centred sum", "residual[column] = added", "residual[column] = added - mean"),
            (
                "the residual is stored through bf16",
                "residual[column] = added",
                "residual[column] = widen(narrow(added))",
            ),
            (
                "one element of the residual is skipped",
                "residual[column] = added",
                "if (row || column) residual[column] = added",
            ),
            ("the variance is taken in one pass", "shift = mean", "shift = 0"),
        ),
    ),
)
