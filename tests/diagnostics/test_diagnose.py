"""Real nvcc, ptxas and g++ on planted mistakes. In a candidate, `§` marks where the first error must land."""

import subprocess

import pytest
from msgspec.structs import replace

from workbench.core.request import Source
from workbench.core.transcript import Transcript
from workbench.diagnostics.diagnose import diagnose, kernel_resources, place

IMPORT = "from torch.utils.cpp_extension import load_inline\n"


def cuda(body, prefix="r", flags=()):
    return f'{IMPORT}S = {prefix}"""\n{body}\n"""\nload_inline("e", "", S, extra_cuda_cflags={list(flags)})\n'


def cpp(body):
    return f'{IMPORT}S = r"""\n{body}\n"""\nload_inline("e", S)\n'


def kernel(statements, **options):
    return cuda(f"__global__ void k(float* x, int n) {{\n{statements}\n}}", **options)


def marked(text):
    before = text[: text.index("§")]
    return before.count("\n") + 1, len(before) - before.rfind("\n")


@pytest.fixture
def errors(build):
    def run(text):
        found = [d for d in diagnose(*build(text.replace("§", ""))) if d.severity == "error"]
        assert (found[0].file, found[0].line, found[0].column) == ("candidate.py", *marked(text)), found
        return found

    return run


COLUMNS = {
    "comments, tabs and wide characters": kernel('\t/* 向量 é */ if (n  <  3)\tprintf("é向 %f",   §oops);'),
    "macros earlier on the line": cuda("#define N (4 * 64)\n__global__ void k(float* x) { x[N] = x[N + 1] + §oops; }"),
    "the second of equal tokens": kernel("x[0] = x[1] + §n[1] + x[1];".replace("§n[1]", "n[§1]")),
    "a macro's definition": cuda("#define F(v) ((v) + \\\n  §oops)\n__global__ void k(float* x) { x[0] = F(1); }"),
    "a macro call over several lines": cuda(
        "#define RUN(...) __VA_ARGS__()\n__global__ void k(float* x) {\n RUN([&] {\n  x[0] = 1;\n"
        "  x[1] = §oops;\n  x[2] = 1;\n });\n}"
    ),
    "a line of thousands of characters": kernel("x[0] += 1.f; " * 400 + "x[1] = §oops; " + "x[0] += 1.f; " * 50),
    "lines that Python joined": kernel("x[0] = \\\n 1 + \\\n\t§oops; // a\\n// b", prefix=""),
    "a line that C++ joins": kernel("x[0] = \\\n 1 + \\\n\t§oops;"),
    "g++, tabs and wide characters": cpp("int f(int a) {\n\t/* 向量 é */ return a +\t§;\n}"),
    "g++, a macro's argument": cpp("#define F(v) ((v) + 1)\nint f() { return F(§oops); }"),
    "g++, a library's template": cpp(
        "#include <algorithm>\nstruct A {};\nvoid f(A* a) {\n  std::max_element§(a, a + 2);\n}"
    ),
    "nvcc, a library's template": cuda(
        "#include <cuda/std/array>\n__global__ void k() {\n  §cuda::std::array<void, 3> a;\n}"
    ),
}


@pytest.mark.parametrize("text", COLUMNS.values(), ids=COLUMNS)
def test_the_error_lands_on_its_line_and_column(errors, text):
    assert len(errors(text)) == 1


def test_the_whole_token_is_underlined(errors):
    (error,) = errors(kernel("x[0] = §oops + 1;"))
    assert (error.end_column - error.column, error.tool) == (4, "nvcc")


HINTS = {
    "raw string": kernel('printf(§"done\\n");\nx[0] = 1;', prefix=""),
    "line of its own": kernel("x[0] = 0; §#pragma unroll\nfor (int i = 0; i < 4; i++) x[i] = 0;"),
    "#include <cfloat>": kernel("x[0] = §FLT_MAX;\nx[1] = FLT_MAX;"),
    "#include <cuda_fp16.h>": kernel("§half h;"),
    "#include <mma.h>": cuda("using namespace §nvcuda;"),
    "Move kernels": cpp("§__global__ void k() {}"),
    "further down": cuda("__global__ void k() { §later(); }\n__device__ void later() {}"),
    "48 KB": cuda("__global__ void §k(float* x) { __shared__ float s[20000]; s[*(int*)x] = 1; *x = s[3]; }"),
    "compute_90a": kernel('asm volatile("membar.gl;");\nasm volatile("§wgmma.fence.sync.aligned;");'),
    "not defined": cuda("__device__ float §f(float);\n__global__ void k(float* x) { *x = f(1); }"),
    "never closed": cuda("__global__ void k(float* x) §{\n if (*x) {\n x[0] = 1;\n}"),
    "extra_cuda_cflags to nvcc": kernel("", flags=["§--no-such-flag"]),
    "Check the name": cuda("#include §<no_such_header.h>"),
}


@pytest.mark.parametrize(("words", "text"), HINTS.items(), ids=HINTS)
def test_a_common_mistake_gives_one_error_with_a_hint(errors, words, text):
    (error,) = errors(text)
    assert words in error.hint


def test_independent_errors_are_all_kept_and_unused_variables_are_not(build):
    found = diagnose(*build(kernel("int a = one;\nint b = two;")))
    assert [(d.severity, d.line) for d in found] == [("error", 4), ("error", 5)]


def test_a_flood_of_errors_is_cut_short_and_says_so(build):
    found = diagnose(*build(kernel("\n".join(f"x[0] = oops{i};" for i in range(26)))))
    assert [d.severity for d in found] == ["error"] * 20 + ["note"]
    assert "6 more" in found[-1].message


def test_an_error_in_the_binding_points_at_the_call(errors):
    text = f'{IMPORT}S = "int f(int a) {{ return a; }}"\nm = §load_inline(\n "e", "", S,\n functions=["f", "g"])\n'
    declared, misspelt = errors(text)
    assert declared.hint.endswith("int f(int a);")
    assert "no source defines" in misspelt.hint


def test_a_broken_declaration_is_not_also_blamed_on_the_binding(errors):
    assert len(errors(f'{IMPORT}load_inline("e", "§itn f(int a);", functions=["f"])\n')) == 1


def test_an_error_in_a_local_header_lands_there(build):
    header = Source("inc/parts.cuh", "// parts\n__device__ int f() { return   oops; }\n")
    (error,) = diagnose(*build(cuda('#include "inc/parts.cuh"'), [header]))
    assert (error.file, error.line, error.column) == ("inc/parts.cuh", 2, 31)


def test_a_source_read_from_a_local_file_lands_there(build):
    text = f'{IMPORT}from pathlib import Path\nload_inline("e", (Path(__file__).parent / "a.cpp").read_text())\n'
    (error,) = diagnose(*build(text, [Source("a.cpp", "\nint f() { return oops; }\n")]))
    assert (error.file, error.line, error.column) == ("a.cpp", 2, 18)


def test_a_standard_that_a_header_refuses_points_at_the_flag(build):
    header = Source("new.h", "#if __cplusplus < 202002L\n#error C++20 or later is required\n#endif\n")
    text = cuda('#include "new.h"', flags=["-O3", "§-std=c++17"])
    (error,) = diagnose(*build(text.replace("§", ""), [header]))
    assert (error.line, error.column) == marked(text)
    assert "-std=c++17" in error.hint


@pytest.mark.parametrize(
    ("definition", "words"),
    [
        ("int f(long a) { return 1; }", "int f(long a)"),
        ("static int f(int a) { return 1; }", "static"),
        ("", "no source"),
    ],
)
def test_a_symbol_that_the_loader_misses_points_at_its_declaration(build, definition, words):
    text = f'{IMPORT}load_inline("e", "int §f(int a);", "{definition}")\n'
    candidate, files, transcript = build(text.replace("§", ""))
    (error,) = diagnose(candidate, files, replace(transcript, log="e.so: undefined symbol: _Z1fi\n", failed=True))
    assert (error.line, error.column, error.message) == (*marked(text), "undefined symbol: f(int)")
    assert words in error.hint


@pytest.mark.slow
def test_a_file_that_the_candidate_wrote_is_found_by_the_line_that_the_compiler_shows(tmp_path):
    code = "int f(int value) {\n    return value + oops;\n}\n"
    (tmp_path / "made.cpp").write_text(code)
    log = subprocess.run(["g++", "-fsyntax-only", tmp_path / "made.cpp"], capture_output=True, text=True).stderr
    candidate = Source("c.py", f'S = """\n{code}"""\nbuild(S)\n')
    (error,) = diagnose(candidate, (), Transcript("e", 6, (), (), log, True))
    assert (error.line, error.column) == (3, 20)


@pytest.mark.parametrize("log", ["", "Killed\nninja: build stopped: subcommand failed.\n"])
def test_a_failure_that_no_tool_explains_is_an_error_at_the_call(log):
    candidate = Source("c.py", f'{IMPORT}m = load_inline("e", "")\n')
    (error,) = diagnose(candidate, (), Transcript("e", 2, (), (), log, True))
    assert (error.severity, error.line, error.column) == ("error", 2, 5)
    assert ("Killed" if log else "nothing") in error.message


def test_a_good_build_gives_warnings_resources_and_places(build):
    built = build(
        cuda(
            "namespace ops {\ntemplate <int N>\n__global__ void tile(float* x) {\n"
            "  __shared__ float s[N]; s[threadIdx.x] = *x; __syncthreads(); *x = s[1];\n}\n"
            "template __global__ void tile<64>(float*);\n}\n"
            'extern "C" __global__ void __launch_bounds__(64) plain(float* x) {\n'
            "  int idle; float a[50]; for (int i = 0; i < x[0]; i++) a[i] = x[i]; *x = a[(int)x[1]];\n}"
        )
    )
    assert [(d.severity, d.line, d.column) for d in diagnose(*built)] == [("warning", 11, 7)]
    tile, plain = kernel_resources(*built)
    assert (tile.name, tile.line, tile.arch, tile.shared_bytes) == ("ops::tile<64>", 5, "sm_90", 256)
    assert (plain.name, plain.line, plain.stack_bytes, plain.spill_bytes) == ("plain", 10, 200, 0)
    assert 0 < tile.registers < 64
    candidate, files, transcript = built
    assert place(candidate, files, [transcript], "/tmp/b/cuda.cu", 8) == ("candidate.py", 6, 3)
    assert place(candidate, files, [transcript], "cuda.cu", 1) is None
    assert place(candidate, files, [transcript], "cuda.cu", 999) is None
