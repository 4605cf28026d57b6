import textwrap
import uuid
from dataclasses import dataclass

import pytest

from workbench.core.request import Request, Source

PROBLEM = """\
import torch
class Model(torch.nn.Module):
    def forward(self, x):
        return {reference}
def get_inputs():
    return [torch.randn(32, 32){cast}]
"""
CANDIDATE = """\
import torch
import triton
import triton.language as tl
{prelude}
{decorators}@triton.jit
def tile(source, out, scale, N: tl.constexpr):
    rows = tl.arange(0, N)
    at = rows[:, None] * 32 + rows[None, :]
    x = tl.load(source + at)
{body}
    tl.store(out + at, y)

class ModelNew(torch.nn.Module):
    def __init__(self):
        super().__init__()
        {constructor}

    def forward(self, x):
        assert x.is_cuda and x.device.type == "cuda"
        out = torch.empty(x.shape, dtype=x.dtype, device="cuda")
{launch}
        return out
"""


@dataclass
class Tile:
    """A Triton candidate whose kernel loads a 32 x 32 matrix as `x`, and stores the `y` that a test's code makes."""

    engine: object
    name: str
    text: str = ""

    def run(
        self,
        action,
        body="y = x * scale",
        reference="x * 1.5",
        *,
        prelude="",
        decorators="",
        constructor="",
        launch="tile[(1,)](x, out, 1.5, N=32)",
        dtype=None,
        problem=True,
        **fields,
    ):
        body, launch = (textwrap.indent(textwrap.dedent(code).strip(), " " * n) for code, n in ((body, 4), (launch, 8)))
        self.text = CANDIDATE.format(
            prelude=prelude, decorators=decorators, body=body, constructor=constructor, launch=launch
        )
        text = PROBLEM.format(reference=reference, cast=f".to(torch.{dtype})" if dtype else "")
        sources = Source(self.name, self.text), Source("problem.py", text) if problem else None
        defaults = {"device": "cpu", "size": "full", "arch": "sm_90"}
        return self.engine.run(Request(action, *sources, **defaults | fields))

    def line(self, number):
        return self.text.split("\n")[number - 1].strip()

    def marked(self, diagnostic):
        """The text that a diagnostic underlines."""
        return self.text.split("\n")[diagnostic.line - 1][diagnostic.column - 1 : diagnostic.end_column - 1]


@pytest.fixture
def tile(engine):
    return Tile(engine, f"{uuid.uuid4().hex}.py")  # a name of its own, since launches are remembered by it
