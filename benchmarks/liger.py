"""Checks Liger-Kernel's operations, forward and backward, against plain PyTorch references.

The kernels are imported from a checkout of https://github.com/linkedin/Liger-Kernel. On a CPU they run small, in
Triton's interpreter.
"""

import argparse
import textwrap
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from engines import map_with_engines

from workbench.core.request import Request, Source
from workbench.engine import Engine
from workbench.source import projects

SIZES = {"cpu": "ROWS, WIDTH, VOCABULARY = 12, 96, 200", "cuda": "ROWS, WIDTH, VOCABULARY = 1024, 1536, 8200"}
_RMS = "(x.float() * torch.rsqrt(x.float().square().mean(-1, keepdim=True) + 1e-6))"
_LABELS = "torch.randint(VOCABULARY, (ROWS,)).where(torch.arange(ROWS) % 5 > 0, -100)"
_LOGITS = "draw(ROWS, VOCABULARY)"


@dataclass(frozen=True)
class Operation:
    module: str  # in liger_kernel.ops
    arguments: str
    inputs: str
    reference: str
    call: str
    marks: str = ""  # constants of the problem


OPERATIONS = [
    Operation(
        "rms_norm",
        "x, w",
        "draw(ROWS, WIDTH), draw(WIDTH)",
        f"return w * {_RMS}.to(x.dtype)",
        "LigerRMSNormFunction.apply(x, w, 1e-6)",
    ),
    Operation(
        "fused_add_rms_norm",
        "y, residual, w",
        "draw(ROWS, WIDTH), draw(ROWS, WIDTH), draw(WIDTH)",
        f"x = y + residual\nreturn w * {_RMS}.to(x.dtype), x",
        "LigerFusedAddRMSNormFunction.apply(y, residual, w, 1e-6)",
    ),
    Operation(
        "layer_norm",
        "x, w, b",
        "draw(ROWS, WIDTH), draw(WIDTH), draw(WIDTH)",
        "return F.layer_norm(x, w.shape, w, b, 1e-6)",
        "LigerLayerNormFunction.apply(x, w, b, 1e-6)",
    ),
    Operation(
        "poly_norm",
        "x, w, b",
        "draw(ROWS, WIDTH), draw(3), draw()",
        """
        powers = [x.float() ** n for n in (3, 2, 1)]
        units = [each * torch.rsqrt(each.square().mean(-1, keepdim=True) + 1e-6) for each in powers]
        return (w[0] * units[0] + w[1] * units[1] + w[2] * units[2] + b).to(x.dtype)
        """,
        "LigerPolyNormFunction.apply(x, w, b, 1e-6)",
    ),
    Operation(
        "dyt",
        "x, alpha, gamma, beta",
        "draw(ROWS, WIDTH), draw(1), draw(WIDTH), draw(WIDTH)",
        "return gamma * torch.tanh(alpha * x) + beta",
        "LigerDyTFunction.apply(x, alpha, gamma, beta)",
    ),
    Operation(
        "swiglu",
        "a, b",
        "draw(ROWS, WIDTH), draw(ROWS, WIDTH)",
        "return F.silu(a) * b",
        "LigerSiLUMulFunction.apply(a, b)",
    ),
    Operation(
        "geglu",
        "a, b",
        "draw(ROWS, WIDTH), draw(ROWS, WIDTH)",
        "return F.gelu(a, approximate='tanh') * b",
        "LigerGELUMulFunction.apply(a, b)",
    ),
    Operation(
        "relu_squared", "x", "draw(ROWS, WIDTH)", "return x.relu().square()", "LigerReLUSquaredFunction.apply(x)"
    ),
    Operation("softmax", "x", "draw(ROWS, WIDTH)", "return x.softmax(-1)", "LigerSoftmaxFunction.apply(x)"),
    Operation(
        "sparsemax",
        "x",
        "draw(ROWS, WIDTH)",
        """
        ranked = x.float().sort(-1, descending=True).values
        limits = (ranked.cumsum(-1) - 1) / torch.arange(1, WIDTH + 1, device=x.device)
        return (x.float() - limits.amax(-1, keepdim=True)).relu().to(x.dtype)
        """,
        "LigerSparsemaxFunction.apply(x, -1)",
    ),
    Operation(
        "rope",
        "q, k, cos, sin",
        "*(draw(2, heads, ROWS, 64) for heads in (4, 2)), *(draw(1, ROWS, 32).repeat(1, 1, 2) for _ in range(2))",
        "return tuple(x * cos + torch.cat([-x[..., 32:], x[..., :32]], -1) * sin for x in (q, k))",
        "LigerRopeFunction.apply(q, k, cos, sin)",
        'NO_GRADIENT = ("cos", "sin")',
    ),
    Operation(
        "cross_entropy",
        "logits, labels",
        f"{_LOGITS}, {_LABELS}",
        "return F.cross_entropy(logits, labels)",
        "LigerCrossEntropyFunction.apply(logits, labels, None)[0]",
        'SCRATCH_INPUTS = ("logits",)  # its forward pass stores the gradient there',
    ),
    Operation(
        "fused_linear_cross_entropy",
        "x, w, labels",
        f"draw(ROWS, WIDTH), draw(VOCABULARY, WIDTH) / WIDTH**0.5, {_LABELS}",
        "return F.cross_entropy((x @ w.T).float(), labels)",
        "LigerFusedLinearCrossEntropyFunction.apply(x, w, labels)[0]",
    ),
    Operation(
        "kl_div",
        "log_q, p",
        f"{_LOGITS}.log_softmax(-1), {_LOGITS}.softmax(-1)",
        "return F.kl_div(log_q.float(), p.float(), reduction='batchmean')",
        "LigerKLDivLossFunction.apply(log_q, p)",
        'NO_GRADIENT = ("p",)',
    ),
    Operation(
        "jsd",
        "log_q, log_p",
        f"{_LOGITS}.log_softmax(-1), {_LOGITS}.log_softmax(-1)",
        """
        logs = log_q.float(), log_p.float()
        log_mean = torch.logaddexp(*logs) - math.log(2)
        return (sum((each.exp() * (each - log_mean)).sum() for each in logs) / (2 * ROWS)).to(log_q.dtype)
        """,
        "LigerJSDFunction.apply(log_q, log_p)",
        'NO_GRADIENT = ("log_p",)\nINPUT_RANGE = (-80, 80)  # it gives NaN where both probabilities underflow',
    ),
    Operation(
        "tvd",
        "p, q",
        f"{_LOGITS}.softmax(-1), {_LOGITS}.softmax(-1)",
        "return ((p - q).abs() / 2).sum(-1).float().mean()",
        "LigerTVDLossFunction.apply(p, q)",
        'NO_GRADIENT = ("q",)',
    ),
]


def request_for(operation: Operation, dtype: str, checkout: Path, device: str) -> Request:
    problem = (
        f"import math\nimport torch\nimport torch.nn.functional as F\n{SIZES[device.partition(':')[0]]}\n"
        f"{operation.marks}\ndef draw(*shape):\n    return torch.randn(shape, dtype=torch.{dtype})\n"
        f"def get_inputs():\n    return [{operation.inputs}]\n"
        f"def reference({operation.arguments}):\n"
        f"{textwrap.indent(textwrap.dedent(operation.reference).strip(), '    ')}\n"
    )
    candidate = (
        f"from liger_kernel.ops.{operation.module} import {operation.call.partition('.')[0]}\n"
        f"def candidate({operation.arguments}):\n    return {operation.call}\n"
    )
    sources = Source("candidate.py", candidate, entry="candidate"), Source("problem.py", problem, entry="reference")
    request = Request("check", *sources, device=device, size="full", backward=True)
    # As if the file lay beside the package, which is then sent with it.
    return projects.attached(request, projects.read(checkout / "src" / "candidate.py", candidate), projects.Project())


def judge(checkout: Path, device: str, engine: Engine, case: tuple[Operation, str]) -> bool:
    operation, dtype = case
    result = engine.run(request_for(operation, dtype, checkout, device))
    warnings = ", ".join(dict.fromkeys(finding.code for finding in result.findings if finding.severity == "warning"))
    print(f"| {operation.module} | {dtype} | {result.status} | {result.summary} | {warnings} |", flush=True)
    return result.status == "ok"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="of Liger-Kernel; only src/liger_kernel is read")
    parser.add_argument("--device", default="cuda:0", help="cuda:N or cpu")
    parser.add_argument("--dtype", action="append", help="float32 and bfloat16, unless given")
    parser.add_argument("--jobs", type=int, default=1, help="checks at once")
    parser.add_argument("--only", default="", help="a part of an operation's name")
    args = parser.parse_args()
    dtypes = args.dtype or ["float32", "bfloat16"]
    cases = [(operation, dtype) for dtype in dtypes for operation in OPERATIONS if args.only in operation.module]
    print("| Operation | Type | Status | Said | Warnings |\n|---|---|---|---|---|")
    passed = map_with_engines(partial(judge, args.checkout.resolve(), args.device), cases, args.jobs)
    print()
    for dtype in dtypes:
        of_type = [outcome for outcome, case in zip(passed, cases, strict=True) if case[1] == dtype]
        print(f"{dtype}: {sum(of_type)} of {len(of_type)} pass.")


if __name__ == "__main__":
    main()
