"""Does the time to read and split a CUDA file grow in step with its size?

    python benchmarks/split_time.py [--size 1000]

Prints the least processor time of three tries, for each shape of file at that size and at four times it. A ratio near
4 is linear. Python's collector is off meanwhile: its passes over all objects come in steps, which blur the ratio.
"""

import argparse
import contextlib
import functools
import time
import timeit

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.base.recipe import File
from workbench.compiler.split.flatten import FlatSource
from workbench.compiler.split.halves import Split
from workbench.source.cxx import lexer

# Each is repeated, with `@` for its number and `^` for the one before.
SHAPES = {
    "kernels": "__global__ void k@(float* y, int) { y[0] = @; }\nvoid run@(float* y) { k@<<<1, 1>>>(y, 0); }\n",
    "a chain of macros": "#define M@ (M^ + 1)\n__device__ int f@() { return M@; }\n__device__ M@ v@;\n",
    "a chain of torch's types": "using T@ = std::vector<T^>;\nstruct S@ { S^ s; T@ t; };\n",
    "conditionals": "#if __CUDA_ARCH__ > @\n__device__ int v@;\n#endif\n",
    "unclosed comments": "/* int v@;\n",
    "unclosed raw strings": 'R"x( int v@;\n',
}


def split(text: str) -> None:
    flat = FlatSource(File("cuda.cu", text), lambda name, beside: None)
    lexer.without_layout(flat.text)
    lexer.code_only(text)
    with contextlib.suppress(Unsplittable):
        halves = Split(flat)
        flat.edited(halves.host()[0])
        flat.edited(halves.device("")[0])


def seconds(shape: str, count: int) -> float:
    text = "".join(shape.replace("@", str(number + 1)).replace("^", str(number)) for number in range(count))
    return min(timeit.repeat(functools.partial(split, text), timer=time.process_time, repeat=3, number=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=1000)
    size = parser.parse_args().size
    for name, shape in SHAPES.items():
        small, large = (seconds(shape, count) for count in (size, 4 * size))
        print(f"{name}: {small:.2f} s, then {large:.2f} s; ratio {large / small:.1f}", flush=True)


if __name__ == "__main__":
    main()
