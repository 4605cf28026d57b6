"""Makes valid CUDA programs, from a seed, whose values change if a split loses a declaration or a macro.

A program is a few features. Each declares things and gives a constant expression, which a kernel stores and a host
function returns. In a feature's text `@` stands for a suffix that is its own, and `$a` to `$d` for small numbers.
"""

import dataclasses
import random
import re


@dataclasses.dataclass(frozen=True)
class Feature:
    pieces: tuple[str, ...]  # unrelated host code may come between them
    value: str
    needs_torch: bool = False


def feature(*texts: str, needs_torch: bool = False) -> Feature:
    return Feature(texts[:-1], texts[-1], needs_torch)


TRAIT = "template <class T> struct Tr@ { static constexpr int v = $a; };"
SPECIALISE = "#define SPEC@(T, n) template <> struct Tr@<T> { static constexpr int v = n; };"
PADDED = "struct P@ { char c; int i; };"
FEATURES = [
    # Specialisations and overloads, which take effect without being named.
    feature("template <class T> constexpr int w@ = $a;", "template <> constexpr int w@<float> = $b;", "w@<float>"),
    feature("template <class T> constexpr int w@ = $a;", "template <class T> constexpr int w@<T*> = $b;", "w@<int*>"),
    feature("template <int N> constexpr int w@{$a};", "template <> constexpr int w@<(2 > 1)>{$b};", "w@<1>"),
    feature(TRAIT, "template <class T> struct Tr@<const T> final { enum { v = $b }; };", "Tr@<const int>::v"),
    feature(f"namespace n@ {{ {TRAIT} }}", "template <> struct n@::Tr@<int> { enum { v = $b }; };", "n@::Tr@<int>::v"),
    feature(
        "template <class T> struct M@ { static constexpr int f() { return $a; } };",
        "template <> constexpr int M@<char>::f() { return $b; }",
        "M@<char>::f()",
    ),
    feature(
        "template <class T> constexpr int f@() { return $a; }",
        "template <> constexpr int f@<long>() { return $b; }",
        "f@<long>()",
    ),
    feature("constexpr int f@(double) { return $a; }", "constexpr int (f@)(float) { return $b; }", "f@(1.f)"),
    feature(
        "struct K@ {};",
        "template <> struct std::numeric_limits<K@> { static constexpr int digits = $a; };",
        "std::numeric_limits<K@>::digits",
    ),
    feature(
        "struct K@ {};", "namespace std { template <> struct is_void<K@> : true_type {}; }", "std::is_void<K@>::value"
    ),
    feature("enum E@ { e@ = $a };", "constexpr int operator+(E@, E@) { return $b; }", "e@ + e@"),
    feature('constexpr int operator""_u@(unsigned long long n) { return n + $a; }', "7_u@"),
    feature(
        "struct R@ { int v[2] = {$a, $b}; };",
        "constexpr const int* begin(const R@& r) { return r.v; }",
        "constexpr const int* end(const R@& r) { return r.v + 2; }",
        "constexpr int sum@() { int s = 0; for (int v : R@{}) s += v; return s; }",
        "sum@()",
    ),
    feature(
        "template <class T> struct B@ { constexpr B@(T) {} int v = sizeof(T); };", "B@(char) -> B@<long>;", "B@('c').v"
    ),
    feature(
        "struct K@ {};",
        "__device__ int operator-(K@) { return 0; }",
        "template <class T, class = void> constexpr int has@ = $a;",
        "template <class T> constexpr int has@<T, decltype(void(-T{}))> = $b;",
        "has@<K@>",
    ),
    # Declarators and scopes.
    feature(
        "template <int, int> constexpr int g@(int x) { return x; }",
        "constexpr int a@ = g@<1, 2>($a), b@ = $b;",
        "a@ + b@",
    ),
    feature("constexpr int n@ = $a;", "constexpr int a@(n@), b@(n@ + $b);", "b@"),
    feature("constexpr int x@ = $a;", "namespace s@ { constexpr int (x@) = $b; constexpr int y@ = x@; }", "s@::y@"),
    feature(
        "constexpr int f@(double) { return $a; }",
        "namespace s@ { constexpr int f@(int) { return $b; } }",
        "using namespace s@;",
        "f@(1)",
    ),
    feature("typedef struct { char c[$a]; } T@, *Tp@;", "typedef T@ (A@)[2];", "sizeof(A@)"),
    feature("enum : int { a@ = $a, b@ };", "b@"),
    feature("constexpr int one@() { return $a; }", "constexpr int (*pick@())() { return one@; }", "pick@()()"),
    # Macros that declare.
    feature(TRAIT, SPECIALISE, "#define ALL@(X) X(float, $b) X(double, $c)", "ALL@(SPEC@)", "Tr@<double>::v"),
    feature(
        TRAIT,
        "#define LIST@ X(int, $b) X(char, $c)",
        "#define X(T, n) template <> struct Tr@<T> { enum { v = n }; };\nLIST@\n#undef X",
        "#define X(T, n) constexpr int T##_@ = n;\nLIST@\n#undef X",
        "Tr@<int>::v + char_@",
    ),
    feature(
        "#define NAME@ f@",
        "constexpr int f@(double) { return $a; }",
        "constexpr int NAME@(int) { return $b; }",
        "f@(1)",
    ),
    feature("#define EMPTY@", "struct S@ EMPTY@ { char c[$a]; };", "sizeof(S@)"),
    feature("#define OPEN@ namespace m@ {\n#define CLOSE@ }", "OPEN@ constexpr int v = $a; CLOSE@", "m@::v"),
    feature(
        "#define FIELDS@(X) X(a) X(b)\n#define FIELD@(n) int n[$a];", "struct S@ { FIELDS@(FIELD@) };", "sizeof(S@)"
    ),
    feature("#define SIZE@(T) size@_##T", "constexpr int size@_half = $a;", "SIZE@(half)"),
    feature("#define MEMBER@ get()", "struct S@ { constexpr int get() const { return $a; } };", "S@{}.MEMBER@"),
    feature(
        "#define SAME@(...) __VA_ARGS__",
        TRAIT,
        "SAME@(template <> struct Tr@<int> { enum { u, v = $b }; };)",
        "Tr@<int>::v",
    ),
    feature(
        TRAIT,
        "#define NEXT@ } template <> struct Tr@<int> { enum { v = $b }; }; void after@() {",
        "void before@() { NEXT@ }",
        "Tr@<int>::v",
    ),
    feature(
        '#define KERNEL@(n) __global__ void made@_##n(int* o) { _Pragma("unroll") for (int i = n; i--;) o[i] = i; }',
        "KERNEL@(2) KERNEL@(3)",
        "void start@() { made@_2<<<1, 1>>>(nullptr); }",
        "$a",
    ),
    feature(
        "template <int N> __global__ void many@(int* o) { *o = N + $a; }",
        "#define EACH@(X) X(1) X(2)\n#define INSTANCE@(n) template __global__ void many@<n>(int*);",
        "EACH@(INSTANCE@)",
        "$b",
    ),
    feature(
        "constexpr int times@ = 2;",
        "__global__ void loop@(int* o) {\n#pragma unroll times@\nfor (int i = 0; i < o[0]; i++) o[i + 1] += $a; }",
        "$b",
    ),
    # Pragmas that outlast the code around them.
    feature(
        '#define ON@ _Pragma("pack(push, 1)")\n#define OFF@ _Pragma("pack(pop)")', "ON@", PADDED, "OFF@", "sizeof(P@)"
    ),
    feature("void on@() {\n#pragma pack(push, 2)\n}", PADDED, "#pragma pack(pop)", "sizeof(P@)"),
    feature("#define DO@(x) _Pragma(#x)", "void on@() { DO@(pack(push, 1)) }", PADDED, "DO@(pack(pop))", "sizeof(P@)"),
    feature('#define V@ $a\n#pragma push_macro("V@")\n#undef V@\n#define V@ $b', '#pragma pop_macro("V@")', "V@"),
    feature("__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ + __CUDACC_VER_BUILD__"),
    # Things that only the host can have.
    feature(
        "struct S@ { int n = $a; static int of(const torch::Tensor& t) { return t.dim(); } };",
        "S@{}.n",
        needs_torch=True,
    ),
    feature(
        "#define OP@(name) torch::Tensor name(torch::Tensor x) { return x; }",
        TRAIT,
        SPECIALISE,
        "OP@(op@) SPEC@(int, $b)",
        "Tr@<int>::v",
        needs_torch=True,
    ),
    feature(TRAIT, "template <> struct Tr@<at::Half> { enum { v = $b }; };", "Tr@<at::Half>::v", needs_torch=True),
]
CONDITIONS = [
    "__CUDACC_VER_MAJOR__ >= 11",
    "__CUDACC_VER_BUILD__ > 0",
    "defined(__NVCC__)",
    "defined __CUDACC__ && !defined(__clang__)",
    "defined(__CUDACC_RELAXED_CONSTEXPR__)",
    "defined(__CUDA_ARCH_LIST__)",
    "defined(__CUDA_ARCH__)",
    "__CUDA_ARCH__ >= 800 && CUDART_VERSION >= 11000",
    "CUDA_VERSION >= 11000",
    "TORCH_VERSION_MAJOR >= 2",
    "defined(TORCH_CHECK)",
    "defined(CUB_VERSION)",
    "defined(__DEVICE_FUNCTIONS_H__)",
    "defined(FLT_MAX)",
    "__has_include(<cub/version.cuh>)",
    "__cplusplus >= 201703L",
]
HOST_CODE = [
    "int other@() { return 1; }",
    "static int count@ = 0;\nint next@() { return ++count@; }",
    "template <class T> T same@(T x) { return x; }",
    "struct Host@ { int f() { return 2; } };",
    "// a comment with a }",
]
HEADERS = "#include <limits>\n#include <type_traits>\n#include <cuda.h>\n#include <torch/version.h>\n"


def _conditional(chooser: random.Random) -> Feature:
    first, second = chooser.sample(CONDITIONS, 2)
    pieces = []
    if "defined" not in first and "__has" not in first and chooser.random() < 0.5:
        pieces, first = [f"#define ASK@(x) (x && {first})"], "ASK@(1)"
    branch = chooser.choice(["#define V@ {}", "constexpr int V@ = {};", "enum {{ V@ = {} }};"]).format
    lines = [f"#if {first}", branch("$a"), f"#elif {second}", branch("$b"), "#else", branch("$c"), "#endif"]
    return Feature((*pieces, "\n".join(lines)), "V@")


def program(seed: int, with_torch: bool) -> str:
    """Defines `kernel_SEED` and `host_SEED`, which store three values each. Programs can share a file."""
    chooser = random.Random(seed)
    usable = [one for one in FEATURES if with_torch or not one.needs_torch]
    if seed // 100 % 2:  # a file that pastes names keeps more in both halves, which could hide a loss
        usable = [one for one in usable if "##" not in "".join(one.pieces)]
    # The first goes by the seed, so that a run of seeds meets every feature.
    features = [usable[seed % len(usable)], chooser.choice(usable), _conditional(chooser)]
    chooser.shuffle(features)
    lines, stores = [], []
    for place, one in enumerate(features):
        pieces = []
        for number, piece in enumerate(one.pieces):
            pieces += [piece, chooser.choice(HOST_CODE).replace("@", f"@_{number}")][: chooser.randint(1, 2)]
        text = "\n".join([*pieces, f"o[{place}] = {one.value};"]).replace("@", f"_{seed}_{place}")
        for letter, number in zip("abcd", chooser.sample(range(2, 99), 4), strict=True):
            text = re.sub(rf"\${letter}", str(number), text)
        declarations, _, store = text.rpartition("\n")
        lines.append(declarations)
        stores.append(store)
    body = " ".join(stores)
    lines.append(f'extern "C" __global__ void kernel_{seed}(int* o) {{ {body} }}')
    lines.append(f'extern "C" void host_{seed}(int* o) {{ {body} }}')
    return "\n".join(lines) + "\n"


def source(seeds: list[int], with_torch: bool) -> str:
    headers = "#include <torch/types.h>\n" * with_torch + HEADERS
    return headers + "".join(program(seed, with_torch) for seed in seeds)
