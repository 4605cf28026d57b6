"""The text of the two halves. Of the compiler, only the preprocessor runs here."""

import contextlib
import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.compiler.base.errors import Unsplittable
from workbench.compiler.base.recipe import File
from workbench.compiler.split import expansion, launches
from workbench.compiler.split.flatten import FlatSource
from workbench.compiler.split.halves import Split
from workbench.source.cxx import lexer


def flat(text):
    return FlatSource(File("cuda.cu", text), lambda name, beside: None)


def preprocess(text):
    done = subprocess.run(["c++", "-E", "-P", "-w", "-undef", "-xc++", "-"], input=text, capture_output=True, text=True)
    if done.returncode:
        raise Unsplittable(done.stderr)
    return done.stdout


def halves(text):
    expansion.expand(source := flat(text), expansion.Preprocessor(preprocess, lambda: {"CUDA_VERSION"}))
    split = Split(source)
    return source.edited(split.host()[0]), source.edited(split.device("")[0])


def places(text):
    """The line and column at which a compiler would see each `mark` name."""
    found, line = {}, 1
    for row in text.split("\n"):
        if marker := re.match(r"#(?:line)? (\d+)", row):
            line = int(marker[1])
            continue
        found |= {name[0]: (line, name.start()) for name in re.finditer(r"mark\d+", row)}
        line += 1
    return found


@pytest.mark.parametrize(
    ("declaration", "on_host", "on_device"),
    [
        ("__device__ int f() { return probe; }", False, True),
        ("__host__ __device__ int f() { return probe; }", True, True),
        ("#define INLINE __device__ __forceinline__\nINLINE int f() { return probe; }", False, True),
        ("template <int N = (2 > 1)> __global__ void __cluster_dims__(2) k() { probe; }", False, True),
        ("struct S { __device__ S() : a{probe}, b(2) {} int a, b; };", False, True),
        ("struct S { __device__ int f(); static int g(at::Tensor t) { return probe; } };", True, False),
        ("constexpr int probe = 1; __global__ void k(int* y) { *y = probe; }", False, True),
        ("constexpr int probe = 1; __global__ void k(int* y) { *y = probe; } int f() { return probe; }", True, True),
        ("static torch::Tensor probe; __global__ void k() { int probe; }", True, True),
        ("using probe = cub::WarpReduce<float>;", False, True),
        ("static_assert(sizeof(probe) == 4);", True, False),
        ('namespace a::b { extern "C" { void f() try { probe; } catch (...) {} } }', True, False),
        ("#define MAKE(n) __global__ void k##n() { \\\n pro##be; }\nMAKE(1)\nvoid f() {}", False, True),
        (
            "template <int N> constexpr int v = 1; template <> constexpr int v<2> = probe; __device__ int d = v<2>;",
            False,
            True,
        ),
        ("struct K {}; template <> struct std::hash<K> { int probe; };", True, True),
        ("typedef T (A)[probe]; __device__ A a;", False, True),
        ("constexpr int (*f())() { return probe; } int g() { return 1; }", True, True),
        ("constexpr T (probe);", True, True),
        ("constexpr int N = probe; __global__ void k() {\n#pragma unroll N\nfor (;;); }", False, True),
        ('constexpr int N = probe; __global__ void k() { _Pragma("unroll N") for (;;); }', False, True),
        ("constexpr int N = probe; __device__ int d = N; void f() {\n#pragma omp parallel if(N)\n{} }", True, True),
        ("using T = probe; __device__ auto f() noexcept -> T { return 1; }", False, True),
        ("constexpr int x = probe, y alignas(8) = 2; __device__ int d = y;", False, True),
        ("const bool ready = probe(); __global__ void k() { int ready; }", True, True),
        ("const int n = [] { return probe; }(); __device__ int d = n;", True, True),
        ("const Starter<probe> ready; __global__ void k() { int ready; }", True, True),
        ("struct S { S() { probe; } } ready; __global__ void k() { int ready; }", True, True),
        ("struct S { static inline int n = probe(); __device__ int f(); };", True, True),
        ('extern "C" const int n = probe; __device__ int d = n;', True, True),
        ("static const int n = (probe + 1) * sizeof(int); __device__ int d = n;", False, True),
        ("struct S { static const int n = probe; __device__ int f(); };", False, True),
        ("constexpr int (f)(int) { return probe; }", True, True),
        ("#define FIELD at::Tensor pro##be;\nstruct S { FIELD __device__ int f(); };\nvoid f(S);", True, True),
        ("template struct S<probe>; __device__ S<int> s;", True, True),
        ("constexpr int N = probe; __global__ void k(int i) { while (i-->N); }", False, True),
        ("void f() {\n/* a\n b */ /* c */ #define N probe\n}\n__device__ int d = N;", True, True),
        ("#if 0\nit's { not code\n#endif\nvoid f() { probe; }", True, False),
    ],
)
def test_code_lands_in_the_half_that_needs_it(declaration, on_host, on_device):
    assert tuple("probe" in half for half in halves(declaration)) == (on_host, on_device)


@pytest.mark.parametrize(
    "callee", ["k", "::a::k", "k<T, (1 > 0), V<int>>", "(*table[i])", "table[i].k", "S<T>::template k<2>", "name##_k"]
)
def test_the_whole_callee_of_a_launch_is_found(callee):
    text = f"if (x) y(); else {callee}<<<n >> 1, f<3>>>>(a);"
    (launch,) = launches.find_launches(lexer.lex(text).tokens)
    assert text[launch.callee.start : launch.opening[0].start] == callee
    assert text[launch.opening[-1].end : launch.closing[0].start] == "n >> 1, f<3>"


@pytest.mark.parametrize(
    ("parameters", "names"),
    [
        ("void", []),
        ("const float* __restrict__ x, int n = f(1, 2)", ["x", "n"]),
        ("Pair<int, 2> p, float rows[][4], int (*f)(int, int)", ["p", "rows", "f"]),
        ("unsigned int, const ns::T", ["workbench_unnamed_0", "workbench_unnamed_1"]),
        ("const __grid_constant__ Map map, SHARED", ["map", "a", "b"]),
    ],
)
def test_a_stub_passes_every_parameter(parameters, names):
    host, _ = halves(f"#define SHARED int a, int b\n__global__ void k({parameters}) {{}}")
    assert re.findall(r"addressof\((\w+)\)", host) == names


def test_a_specialisation_is_never_dropped_from_under_a_kernel():
    text = """template <class T> struct Width { static constexpr int n = 1; };
    template <> struct Width<float> { static constexpr int n = 4; torch::Tensor cache; };
    __global__ void k(int* y) { *y = Width<float>::n; }"""
    with pytest.raises(Unsplittable, match="specialisation of Width"):
        halves(text)


PIECES = [
    "__global__ void k(int, float* y) {~MARK; '}'; ~}",
    "__device__ int d() { ~MARK; /* } */ }",
    'void h() { MARK;~k<<<MARK,~MARK>>>(~MARK, "<<<");~MARK; }',
    "struct S { __device__ int f() { return MARK; }~int g() { return MARK; } };",
    "\n#ifdef A\n__global__ void j() {\n#pragma unroll\nMARK; }\n#endif\n",
    "constexpr int c = MARK;",
]


@given(st.lists(st.sampled_from(PIECES), max_size=6), st.randoms())
def test_every_name_survives_in_some_half_on_its_line_and_column(pieces, random):
    numbers = iter(range(1000))
    text = re.sub("MARK", lambda _: f"mark{next(numbers)}", "~".join(pieces))
    text = re.sub("~", lambda _: random.choice([" ", "\n", "\n\n  ", " // {\n"]), text)
    host, device = map(places, halves(text))
    assert host | device == device | host == places(text)


@given(
    st.lists(
        st.sampled_from([*"{}()[]<>;,=:#\n\"'\\ ", "<<<", ">>>", "k", "__global__", "struct", "operator", "\n#define "])
    )
)
def test_any_text_is_split_or_refused(pieces):
    with contextlib.suppress(Unsplittable):
        halves(" ".join(pieces))


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("__global__ void k() { if (1) { }", "do not pair up"),
        ("struct S { int f(; };", "do not pair up"),
        ("bool operator<;", "operator has no parameters"),
        ("#define OPEN __device__ int f() {\nOPEN", "do not pair up"),
        ("#define A A, B\nint A;", "refers to itself"),
        ("#define CAT(a, b) a##b\n#define V(n) CAT(v, n)\nint V(CUDA_VERSION);", "value of a header's macro"),
        ("#ifdef __CUDA_ARCH__\n#define T A\n#else\n#define T B\n#endif\nT x;", "other things for the host"),
        ("__global__ void (k)(int) {}", "unusual way"),
        ("struct S <% int a; %>;", "digraphs"),
        ("int fo\\\no;", "broken over two lines"),
        ("int n; namespace a { const int n = sizeof(std::string); __device__ int d = n; }", "n needs torch"),
        ("struct S { static const int n = at::kInt; }; __device__ int d = S{}.n;", "member n needs torch"),
        ("auto f(K) { return 1; } __device__ int d = sizeof(f(K{}));", "asks about the function 'f'"),
        ("std::string f(K); __device__ int d = [](auto k) { return requires { f(k); }; }(K{});", "function 'f'"),
        ("#define TYPE(e) decltype(e)\nat::Tensor operator-(K); __global__ void k() { TYPE(-K{}) x; }", "function '-'"),
        ("struct K { __device__ auto f() { return 1; } }; int g() { return sizeof K{}.f(); }", "function 'f'"),
        ("struct S {" * 200 + "};" * 200, "nested too deeply"),
    ],
    ids=lambda text: text[:30],
)
def test_what_the_reader_could_not_read_is_refused(text, reason):
    with pytest.raises(Unsplittable, match=reason):
        halves(text)


@pytest.mark.parametrize(
    ("header", "reason"),
    [
        ('#pragma once\n#include "own.h"\nint a;', None),
        (
            '#if !defined(OWN)\n#define OWN\n#ifdef A\n#pragma once\n#else\n#endif\n#include "own.h"\nint a;\n#endif',
            None,
        ),
        ('#ifndef OWN\n#define OWN\n#include "own.h"\n#else\nint a;\n#endif', "includes itself"),
        ('#ifndef OWN\n#define OWN\n#include "own.h"\n#endif\nint a;', "includes itself"),
        ("#ifdef _MSC_VER\n#pragma once\n#endif\nint a;", "once under an #if"),
    ],
)
def test_a_header_is_skipped_only_where_the_preprocessor_would_skip_it(header, reason):
    with pytest.raises(Unsplittable, match=reason) if reason else contextlib.nullcontext():
        source = FlatSource(File("cuda.cu", '#include "own.h"'), lambda name, beside: File("own.h", header))
        assert preprocess(source.text).split() == ["int", "a;"]
