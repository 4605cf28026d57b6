"""The declaration reader, and the questions that are answered with it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.source.cxx import declarations, lexer, lookup
from workbench.source.cxx.macros import Macros

WORDS = ["f", "struct", "enum", "namespace", "operator", "catch", "asm", '"s"', "::", "\n#define f ", "\n"]
any_text = st.lists(st.sampled_from([*"{}()[]<>;,=:*", *WORDS]), max_size=40).map(" ".join)
DEFINITIONS = {
    "template <int N = (2 > 1)> __global__ void __launch_bounds__(64) NAME(V<int> v) { if (v) { g(); } }": "kernel",
    "\n#define ON_GPU __device__ inline\nON_GPU float NAME() { return '}'; }": "device function",
    "namespace a::b { auto NAME(int n = 1) -> int { for (;;) {} } }": "function",
    "struct alignas(16) NAME final : public Base<int> { int member() { return 0; } };": "struct",
    "enum class NAME : int { a, b };": "struct",
    "void NAME(int); int table[] = {1, 2};": None,
    "\n#if 0\n__global__ void NAME() {}\n#endif\n": None,
}


def read(text):
    tokens, directives = lexer.lex(text)
    return declarations.read(tokens, Macros(directives))


def defined(text):
    return [(name.text, kind) for name, kind in lookup.definitions(text)]


@given(any_text)
def test_any_text_is_read_into_declarations_that_do_not_overlap(text):
    position = 0
    for declaration in read(text).declarations:
        assert position <= declaration.start < declaration.end
        position = declaration.end
    offsets = [*lookup.declared_at(text, "f"), *(function.name_start for function in lookup.functions(text, "f"))]
    assert all(text[offset] == "f" for offset in offsets)
    assert all(strings[0].text == '"s"' for strings in lookup.assembly_strings(text))


@given(st.lists(st.sampled_from(list(DEFINITIONS)), max_size=6))
def test_every_live_definition_is_found_in_order(pieces):
    text = " ".join(piece.replace("NAME", f"n{number}") for number, piece in enumerate(pieces))
    expected = [(f"n{number}", DEFINITIONS[piece]) for number, piece in enumerate(pieces) if DEFINITIONS[piece]]
    assert (defined(text), read(text).unreadable) == (expected, [])


@pytest.mark.parametrize(
    ("broken", "bracket"),
    [("void a() { if (x) { y(); }", 9), ("void a(int n { }", 6), ("void a() { } }", 13), ("namespace n {", 12)],
)
def test_a_lone_bracket_is_reported_and_what_follows_is_still_found(broken, bracket):
    text = broken + "\n__global__ void k() {}"
    place = read(text).unreadable[0]
    assert (place.kind, place.token.start) == ("unpaired bracket", bracket)
    assert [one for one in defined(text) if one[0] != "a"] == [("k", "kernel")]


def test_a_function_has_its_signature_and_a_call_is_not_one():
    text = "int f(int);\nnamespace n { static T<int>\n f( int a, // why\n int b ) { return f(a); } }\nint x = f(1);"
    found = [(one.signature, one.defined, one.nested) for one in lookup.functions(text, "f")]
    assert found == [("int f(int)", False, False), ("static T<int> f(int a, int b)", True, True)]


@pytest.mark.parametrize("broken", ["struct S { int a; }", "void k int n) { g(n); }", "void k(int n { g(n); }"])
def test_a_typo_in_one_definition_stays_out_of_the_next_signature(broken):
    assert [one.signature for one in lookup.functions(broken + " int f() {}", "f")] == ["int f()"]


def test_every_lookup_skips_dead_code():
    text = "#if 0\n__global__ void k(int n) {}\n#else\n__global__ void k(int n) {}\n#endif"
    live = text.rindex("k(")
    assert [function.name_start for function in lookup.functions(text, "k")] == [live]
    assert (lookup.first_mention(text, "k"), lookup.declared_at(text, "n")) == (live, [text.rindex("n)")])


@pytest.mark.parametrize("code", ["T v;", "T* v = 0;", "f(T &v)", "V<T> v(3);", "int a = f(1, 2), *v;", "#define v 1"])
def test_a_declared_name_is_found(code):
    assert lookup.declared_at(code, "v") == [code.index("v")]


@pytest.mark.parametrize("code", ["return v;", "a = n * v;", "f(n*v)", "int a = f(1, v, 2);", "a > v;", "// int v;"])
def test_a_use_is_not_a_declaration(code):
    assert lookup.declared_at(code, "v") == []


def test_assembly_strings_stop_at_the_operands():
    text = '#define WAIT asm("wait;")\nvoid f() { asm volatile("a;" "b;" :: "r"(x)); puts("c"); }'
    found = [[token.text for token in strings] for strings in lookup.assembly_strings(text)]
    assert found == [['"wait;"'], ['"a;"', '"b;"']]
