"""Times each problem's Triton rung beside eager PyTorch and torch.compile, at full size. It needs an NVIDIA GPU.

    python benchmarks/triton_rungs.py

All three run in this process, with TF32 allowed, under triton's do_bench. `pytest tests/kernels` checks the rungs.
"""

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import ModuleType

import torch
from triton.testing import do_bench

from workbench import catalog
from workbench.paths import shipped_dir


def load(name: str, path: Path) -> ModuleType:
    specification = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


def forwards(name: str) -> list[Callable[[], object]]:
    """Eager, compiled and Triton, each called once."""
    problem = load(name, shipped_dir("problems") / f"{name}.py")
    rung = load(f"{name}_rung", shipped_dir("kernels") / name / "triton_fused.py")
    with torch.device("cuda"):
        arguments, inputs = problem.get_init_inputs(), problem.get_inputs()
        eager, ours = problem.Model(*arguments), rung.ModelNew(*arguments)
    calls = [partial(model, *inputs) for model in (eager, torch.compile(eager), ours)]
    for call in calls:
        call()
    return calls


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    torch.set_grad_enabled(False)
    print(f"{torch.cuda.get_device_name()}\n")
    print("| Problem | Eager, ms | torch.compile, ms | `triton_fused`, ms | Against eager | Against torch.compile |")
    print("|---|--:|--:|--:|--:|--:|")
    for problem in catalog.problems():
        eager, compiled, ours = (do_bench(call, rep=50, return_mode="median") for call in forwards(problem.name))
        times = f"{eager:.3g} | {compiled:.3g} | {ours:.3g}"
        print(f"| {problem.name} | {times} | {eager / ours:.2f}× | {compiled / ours:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
