"""Tiny problems in other people's formats, written to a folder."""

import json

TASK = """\
files:
  - {name: submission.py, source: "@SUBMISSION@"}
  - {name: reference.py, source: reference.py}
  - {name: utils.py, source: ../shared.py}
  - {name: eval.py, source: ../missing_harness.py}
lang: py
tests:
  - {size: 7, seed: 1}
  - {size: 40, seed: 2}
benchmarks:
  - {size: 40, seed: 3}
"""
SHARED = """\
def matches(reference, atol):
    def check(data, output):
        error = (reference(data) - output).abs().max().item()
        return error <= atol, f"off by {error:.1g}"
    return check
"""
DOUBLING = """\
import torch
from utils import matches

def generate_input(size, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    return torch.randn(size, device="cuda", generator=generator), torch.empty(size, device="cuda")

def ref_kernel(data):
    x, out = data
    out[...] = 2 * x
    return out

check_implementation = matches(ref_kernel, atol=0.5)
"""
# Either root is right.
ROOTS = """\
import torch

def generate_input(size, seed):
    return torch.rand(size, device="cuda", generator=torch.Generator("cuda").manual_seed(seed))

def ref_kernel(data):
    return data.sqrt()

def check_implementation(data, output):
    return "not a root" if ((output * output - data).abs() > 1e-5).any() else ""
"""
SCALING = "import torch\n\ndef run(x, norm_weight, shift):\n    return x * norm_weight + shift\n"
TOP = """\
import torch

class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.randn(width))

    def forward(self, x):
        return torch.mul(x, self.weight) + self.training

ROWS = 4
WIDTH = 8

def get_inputs():
    return [torch.randn(ROWS, WIDTH)]

def get_init_inputs():
    return [WIDTH]
"""


def written(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    return folder


def gpu_mode_task(root, reference=DOUBLING, task=TASK):
    written(root, {"shared.py": SHARED})
    return written(root / "double", {"task.yml": task, "reference.py": reference})


def sol_problem(root, workloads=None, **changes):
    matrix = {"shape": ["rows", "width"], "dtype": "float32"}
    definition = {
        "name": "scale",
        "axes": {
            "rows": {"type": "var"},
            "half": {"type": "const", "value": 8},
            "width": {"type": "expr", "expression": "2 * half"},
        },
        "inputs": {
            "x": matrix,
            "norm_weight": {"shape": ["width"], "dtype": "float32"},
            "shift": {"shape": None, "dtype": "float32"},
        },
        "outputs": {"y": matrix},
        "reference": SCALING,
    }
    workloads = workloads or [{"axes": {"rows": 3}, "inputs": {"shift": {"type": "scalar", "value": 0.5}}}]
    files = {
        "definition.json": json.dumps(definition | changes),
        "workload.jsonl": "\n".join(map(json.dumps, workloads)),
    }
    return written(root / "scale", files)


def sol_solution(sources, entry_point="kernel.py::run", **spec):
    listed = [{"path": path, "content": content} for path, content in sources.items()]
    spec = {"languages": ["pytorch"], "entry_point": entry_point, **spec}
    return json.dumps({"name": "mine", "definition": "scale", "author": "me", "spec": spec, "sources": listed})


def shape_sweep(root, **files):
    usual = {
        "reference.py": TOP,
        "shapes.py": 'SHAPES = [{"rows": 3, "WIDTH": 20}]',
        "problem.yaml": "tolerance: {torch.float32: 5e-2}\nforbidden: [torch.mul]\n",
    }
    return written(root / "01_scale", usual | {f"{name}.py": text for name, text in files.items()})
