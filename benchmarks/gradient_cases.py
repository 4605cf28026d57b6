"""Operators with a hand-written backward, each with changes that keep it right and changes that plant a bug."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from workbench.core.request import Source

Change = tuple[str, str, str]  # what it does, a piece of the candidate's text, and what takes its place
AS_WRITTEN: Change = ("as written", "", "")
EXAMPLE = Path(__file__).parents[1] / "examples" / "rms_norm"
_HEAD = "import torch\nimport torch.nn.functional as F\nfrom torch import nn\n"


@dataclass(frozen=True)
class Operator:
    name: str
    problem: Source
    candidate: Source
    right: tuple[Change, ...]
    wrong: tuple[Change, ...]
    needs_gpu: bool = False

    def changed(self, change: Change) -> Source:
        _, old, new = change
        assert not old or self.candidate.text.count(old) == 1, change
        return replace(self.candidate, text=self.candidate.text.replace(old, new))


def _indented(code: str, depth: int) -> str:
    return textwrap.indent(textwrap.dedent(code).strip("\n"), " " * depth)


def _function(arguments: str, forward: str, backward: str, upstream: str = "g") -> str:
    return (
        f"class Op(torch.autograd.Function):\n    @staticmethod\n    def forward(ctx, {arguments}):\n"
        f"{_indented(forward, 8)}\n    @staticmethod\n    def backward(ctx, {upstream}):\n{_indented(backward, 8)}\n"
    )


def _operator(
    name: str,
    arguments: str,
    inputs: str,
    reference: str,
    passes: tuple[str, ...],
    right: tuple[Change, ...],
    wrong: tuple[Change, ...],
) -> Operator:
    """`passes` is the candidate's forward, its backward, and with several outputs the backward's arguments."""
    problem = f"{_HEAD}def get_inputs():\n    return [{inputs}]\ndef op({arguments}):\n{_indented(reference, 4)}\n"
    candidate = f"{_HEAD}{_function(arguments, *passes)}def op({arguments}):\n    return Op.apply({arguments})\n"
    sources = Source("problem.py", problem, entry="op"), Source("candidate.py", candidate, entry="op")
    return Operator(name, *sources, (AS_WRITTEN, *right), wrong)


def _rms_norm(dtype: str, right: tuple[Change, ...], wrong: tuple[Change, ...]) -> Operator:
    return _operator(
        f"RMSNorm, {dtype}",
        "x, w",
        f"torch.randn(512, 200, dtype=torch.{dtype}), torch.randn(200, dtype=torch.{dtype})",
        "return (x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-5) * w).to(x.dtype)",
        (
            """
            ctx.save_for_backward(x, w)
            return F.rms_norm(x.float(), w.shape, w.float(), 1e-5).to(x.dtype)
            """,
            """
            x, w = ctx.saved_tensors
            r = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-5)
            unit, inner = x * r, g.float() * w
            dw = (g * unit).sum(0)
            dx = r * (inner - unit * (inner * unit).mean(-1, keepdim=True))
            return dx, dw
            """,
        ),
        right,
        wrong,
    )


_LAYER_NORM = (
    _HEAD
    + """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(96)
    def forward(self, x):
        return self.norm(x)
def get_inputs():
    return [torch.randn(300, 96)]
"""
)
_OWN_LAYER_NORM = (
    _HEAD
    + _function(
        "x, gamma, beta",
        """
        variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
        r = torch.rsqrt(variance + 1e-5)
        ctx.save_for_backward((x - mean) * r, r, gamma)
        return (x - mean) * r * gamma + beta
        """,
        """
        unit, r, gamma = ctx.saved_tensors
        inner = g * gamma
        dx = r * (inner - inner.mean(-1, keepdim=True) - unit * (inner * unit).mean(-1, keepdim=True))
        return dx, (g * unit).sum(0), g.sum(0)
        """,
    )
    + """
class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.gamma, self.beta = nn.Parameter(torch.ones(96)), nn.Parameter(torch.zeros(96))
    def forward(self, x):
        return Op.apply(x, self.gamma, self.beta)
"""
)

_MLP = (
    _HEAD
    + """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 256), nn.Linear(256, 32)
    def forward(self, x):
        return self.down(self.up(x).relu())
def get_inputs():
    return [torch.randn(256, 64)]
"""
)
_OWN_MLP = (
    _HEAD
    + "def factor(t):\n    return t\n"
    + _function(
        "x, w, b",
        """
        y = (factor(x) @ factor(w) + b).relu()
        ctx.save_for_backward(x, w, y)
        return y
        """,
        """
        x, w, y = ctx.saved_tensors
        g = g * (y > 0)
        return factor(g) @ factor(w).T, factor(x).T @ factor(g), g.sum(0)
        """,
    )
    + """
class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        up, self.down = nn.Linear(64, 256), nn.Linear(256, 32)
        self.transposed, self.shift = nn.Parameter(up.weight.detach().T.contiguous()), up.bias
    def forward(self, x):
        return self.down(Op.apply(x, self.transposed, self.shift))
"""
)

OPERATORS = [
    _rms_norm(
        "bfloat16",
        (
            ("writes dx over the upstream gradient", "return dx, dw", "return g.copy_(dx), dw"),
            ("keeps the normalized row in bfloat16", "= x * r,", "= (x * r).bfloat16().float(),"),
        ),
        (
            ("returns g * 0", "return dx, dw", "return g * 0, dw"),
            ("leaves out the part along x", " - unit * (inner * unit).mean(-1, keepdim=True)", ""),
            ("drops the last row from dw", "(g * unit).sum(0)", "(g * unit)[:-1].sum(0)"),
            ("adds dw up in bfloat16, row by row", "(g * unit).sum(0)", "sum((g * unit).bfloat16())"),
            ("returns None for dw", "return dx, dw", "return dx, None"),
            ("ignores the upstream's strides", "x, w = ctx", "g = g.as_strided(g.shape, (200, 1))\n        x, w = ctx"),
        ),
    ),
    _rms_norm(
        "float32",
        (("adds dw up row by row", "(g * unit).sum(0)", "sum(g * unit)"),),
        (
            ("recomputes r without eps", "keepdim=True) + 1e-5)", "keepdim=True))"),
            ("divides by width - 1", "(inner * unit).mean(-1, keepdim=True)", "(inner * unit).sum(-1, True) / 199"),
            (
                "never writes dx's last row",
                "return dx, dw",
                "out = torch.empty_like(x); out[:-1] = dx[:-1]; return out, dw",
            ),
        ),
    ),
    Operator(
        "LayerNorm with renamed parameters",
        Source("problem.py", _LAYER_NORM),
        Source("candidate.py", _OWN_LAYER_NORM),
        (AS_WRITTEN,),
        (
            ("takes gamma for 1, which it starts as", "inner = g * gamma", "inner = g"),
            ("leaves out the mean's term", " - inner.mean(-1, keepdim=True)", ""),
            ("swaps dgamma and dbeta", "(g * unit).sum(0), g.sum(0)", "g.sum(0), (g * unit).sum(0)"),
        ),
    ),
    Operator(
        "MLP with a transposed weight",
        Source("problem.py", _MLP),
        Source("candidate.py", _OWN_MLP),
        (
            AS_WRITTEN,
            ("multiplies in TF32", "return t\n", "return (t.view(torch.int32) & -8192).view(torch.float32)\n"),
        ),
        (
            ("masks with y >= 0", "(y > 0)", "(y >= 0)"),
            ("masks with y > 0.05", "(y > 0)", "(y > 0.05)"),
            ("makes dw 3% too large", "factor(x).T @ factor(g)", "1.03 * x.T @ g"),
            ("drops the last row from dw", "factor(x).T @ factor(g)", "x[:-1].T @ g[:-1]"),
        ),
    ),
    _operator(
        "SwiGLU",
        "a, b",
        "torch.randn(64, 300), torch.randn(64, 300)",
        "return F.silu(a) * b",
        (
            "ctx.save_for_backward(a, b)\nreturn a * a.sigmoid() * b",
            """
            a, b = ctx.saved_tensors
            s = a.sigmoid()
            slope = s * (1 - s)
            return g * b * (s + a * slope), g * a * s
            """,
        ),
        (("takes the sigmoid from tanh", "s = a.sigmoid()", "s = (a / 2).tanh() / 2 + 0.5"),),
        (
            ("takes silu's slope for the sigmoid", "(s + a * slope)", "s"),
            ("overflows in the sigmoid's slope", "s * (1 - s)", "a.exp() / (1 + a.exp()).square()"),
        ),
    ),
    _operator(
        "Cross entropy",
        "logits, labels",
        "torch.randn(48, 500), torch.randint(-1, 12, (48,))",
        "return F.cross_entropy(logits, labels, ignore_index=-1)",
        (
            "ctx.save_for_backward(logits, labels)\nreturn F.cross_entropy(logits, labels, ignore_index=-1)",
            """
            logits, labels = ctx.saved_tensors
            counts = (labels >= 0)[:, None]
            error = logits.softmax(-1) - F.one_hot(labels.clamp(min=0), 500)
            return error * counts / counts.sum() * g, None
            """,
        ),
        (("recomputes from the logsumexp", "logits.softmax(-1)", "(logits - logits.logsumexp(-1, True)).exp()"),),
        (
            ("takes the upstream gradient for 1", " * g, None", ", None"),
            ("averages over the ignored rows too", "counts.sum()", "len(counts)"),
            ("gives ignored rows a gradient", "error * counts", "error"),
            ("is wrong only where the upstream is 1", " * g, None", " * (g if g != 1 else 2), None"),
        ),
    ),
    _operator(
        "Causal attention, bfloat16",
        "q, k, v",
        "*(torch.randn(2, 2, 48, 32, dtype=torch.bfloat16) for _ in range(3))",
        """
        scores = q.float() @ k.float().mT / 32**0.5
        scores = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf)
        return (scores.softmax(-1) @ v.float()).to(q.dtype)
        """,
        (
            """
            out = F.scaled_dot_product_attention(q.float(), k.float(), v.float(), is_causal=True).to(q.dtype)
            ctx.save_for_backward(q, k, v, out)
            return out
            """,
            """
            q, k, v, out, g = (each.float() for each in (*ctx.saved_tensors, g))
            scores = q @ k.mT / 32**0.5
            p = scores.masked_fill(torch.ones_like(scores, dtype=torch.bool).triu(1), -torch.inf).softmax(-1)
            ds = (p * (g @ v.mT - (g * out).sum(-1, True))).bfloat16().float()
            return ds @ k / 32**0.5, ds.mT @ q / 32**0.5, p.bfloat16().float().mT @ g
            """,
        ),
        (),
        (
            ("leaves the scale out of dk", "ds.mT @ q / 32**0.5", "ds.mT @ q"),
            ("masks one position too few", ".triu(1)", ".triu(2)"),
        ),
    ),
    _operator(
        "Row maximum, bfloat16",
        "x",
        "torch.randn(512, 256, dtype=torch.bfloat16)",
        "return x.amax(-1)",
        (
            "ctx.save_for_backward(x)\nreturn x.amax(-1)",
            """
            (x,) = ctx.saved_tensors
            is_largest = x == x.amax(-1, True)
            return is_largest / is_largest.sum(-1, True) * g[:, None]
            """,
        ),
        (("gives all to the first of a tie", "x == x.amax(-1, True)", "F.one_hot(x.argmax(-1), 256)"),),
        (("gives all to each of a tie", " / is_largest.sum(-1, True)", ""),),
    ),
    _operator(
        "Clamp, bfloat16",
        "x",
        "torch.randn(64, 256, dtype=torch.bfloat16)",
        "return x.clamp(-1, 1)",
        ("ctx.save_for_backward(x)\nreturn x.clamp(-1, 1)", "(x,) = ctx.saved_tensors\nreturn g * (x.abs() <= 1)"),
        (("takes the other side at the limits", "<= 1", "< 1"),),
        (("masks by the output", "x.abs()", "x.clamp(-1, 1).abs()"),),
    ),
    _operator(
        "Dropout",
        "x",
        "torch.randn(64, 256)",
        "return x * (torch.rand_like(x) > 0.25) / 0.75",
        ("ctx.kept = torch.rand_like(x) > 0.25\nreturn x * ctx.kept / 0.75", "return g * ctx.kept / 0.75"),
        (),
        (("draws a new mask", "g * ctx.kept", "g * (torch.rand_like(g) > 0.25)"),),
    ),
    _operator(
        "Residual updated in place",
        "x, residual",
        "torch.randn(64, 128), torch.randn(64, 128)",
        "return residual.add_(x).tanh(), residual",
        (
            """
            y = residual.add_(x).tanh()
            ctx.mark_dirty(residual)
            ctx.save_for_backward(y)
            return y, residual
            """,
            "(y,) = ctx.saved_tensors\ntotal = g * (1 - y * y) + g_residual\nreturn total, total",
            "g, g_residual",
        ),
        (),
        (("ignores the residual's upstream gradient", " + g_residual", ""),),
    ),
    _operator(
        "Embedding",
        "table, ids",
        "torch.randn(100, 64), torch.randint(100, (256,))",
        "return F.embedding(ids, table)",
        ("ctx.ids = ids\nreturn table[ids]", "return g.new_zeros(100, 64).index_add_(0, ctx.ids, g), None"),
        (),
        (("keeps one row of a repeated index", "index_add_", "index_copy_"),),
    ),
    Operator(
        "The CUDA example",
        Source("problem.py", (EXAMPLE / "problem.py").read_text(), entry="rms_norm"),
        Source("kernel.py", (EXAMPLE / "kernel.py").read_text(), entry="rms_norm"),
        (AS_WRITTEN,),
        (
            ("has one r too few along x", "/ width * scale * scale", "/ width * scale"),
            ("leaves the weight out of the row's sum", "dot += gs[i] * weights[i] * xs[i]", "dot += gs[i] * xs[i]"),
            ("skips each group's last row", "row < end_row;", "row < end_row - 1;"),
            ("takes one r for a whole group", "scales[row]", "scales[first_row]"),
            ("drops the last, partial group", "(rows + GROUP_ROWS - 1) / GROUP_ROWS", "rows / GROUP_ROWS"),
            ("ignores the upstream's strides", "upstream = dense(upstream);", ""),
        ),
        needs_gpu=True,
    ),
]
