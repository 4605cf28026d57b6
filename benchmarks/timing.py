"""Whether the benchmark can be trusted: its medians beside triton's do_bench, and a model against itself."""

import torch
from triton.testing import do_bench

from workbench import catalog
from workbench.core.request import Request, Source
from workbench.engine import Engine


def do_bench_ms(problem: Source) -> float:
    names: dict = {}
    exec(problem.text, names)
    with torch.device("cuda"), torch.no_grad():
        model, inputs = names["Model"](*names["get_init_inputs"]()), names["get_inputs"]()
    with torch.no_grad():
        return do_bench(lambda: model(*inputs), warmup=100, rep=500, return_mode="median")


def main() -> None:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = True
    print("| Problem | eager ms | do_bench ms | Ratio | Against itself | Floor ms |\n|---|---|---|---|---|---|")
    with Engine() as engine:
        for problem in catalog.problems():
            itself = Source("itself.py", f"{problem.source.text}\nModelNew = Model\n")
            result = engine.run(Request("bench", itself, problem.source, device="cuda:0", compile_modes=()))
            assert result.status == "ok" and result.roofline, result.summary
            eager, theirs = result.timings[1], do_bench_ms(problem.source)
            assert eager.speedup
            figures = eager.median_ms, theirs, eager.median_ms / theirs, eager.speedup.ratio, result.roofline.floor_ms
            print(f"| {problem.name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)
    print(f"\n{result.device_name}, torch {torch.__version__}")


if __name__ == "__main__":
    main()
