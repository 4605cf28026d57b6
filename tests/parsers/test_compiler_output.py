"""The logs are recorded from nvcc 13, g++ 12 and GNU ld."""

from hypothesis import given, settings
from hypothesis import strategies as st

from workbench.core.request import Source
from workbench.core.transcript import Segment, Transcript, Unit
from workbench.diagnostics import columns
from workbench.diagnostics.diagnose import diagnose, kernel_resources
from workbench.parsers import mangled_names, ptxas_usage
from workbench.parsers.compiler_output import Place, parse
from workbench.source.python_text import Lines

NVCC = """\
/b/cuda.cu(17): error: no instance of overloaded function "g" matches the argument list
            argument types are: (int, int)
    g(1,2);
    ^
/b/cuda.cu(10): note #3322-D: number of parameters of function "g(int)" does not match the call
  __attribute__((device)) void g(int a){}
                               ^

/b/cuda.cu(9): error: expression must have class type but it has type "float"
  template <class T> __attribute__((device)) T f(T a) { return a.foo(); }
                                                               ^
          detected during instantiation of "T f(T) [with T=float]" at line 16

At end of source: error: expected a "}"
3 errors detected in the compilation of "/b/cuda.cu".
"""
GCC = """\
In file included from /usr/include/c++/12/bits/stl_algobase.h:71,
                 from main.cpp:1:
/usr/include/c++/12/bits/predefined_ops.h: In instantiation of 'bool less(I, I) [with I = A*]':
main.cpp:8:26:   required from here
/usr/include/c++/12/bits/predefined_ops.h:45:23: error: no match for 'operator<' (operand types are 'A' and 'A')
main.cpp: In function 'int f(int)':
main.cpp:3:22: error: 'qq' was not declared in this scope
    3 | #define TW(v) ((v) + qq)
      |                      ^~
main.cpp:8:6: note: in expansion of macro 'TW'
"""
LINKER = """\
/usr/bin/ld: a.o: in function `f()':
a.cpp:(.text+0x0): multiple definition of `f()'; b.o:a.cpp:(.text+0x0): first defined here
/usr/bin/ld: cannot find -lfoo: No such file or directory
collect2: error: ld returned 1 exit status
"""
PTXAS = """\
ptxas /tmp/c.ptx, line 29; error   : Unknown modifier '.bar'
ptxas fatal   : Ptx assembly aborted due to errors
ptxas info    : Compiling entry function '_Z1kPf' for 'sm_90'
ptxas info    : Function properties for _Z1kPf
    16 bytes stack frame, 8 bytes spill stores, 4 bytes spill loads
ptxas info    : Used 10 registers, used 1 barriers, 400 bytes smem
"""


def test_nvcc():
    overload, template, end = parse(NVCC)
    assert overload.text.endswith("list; argument types are: (int, int)")
    assert overload.place == Place("/b/cuda.cu", 17, echo="  g(1,2);", caret=2)
    assert overload.notes[0].place.line == 10
    assert template.chain == [Place("/b/cuda.cu", 16)]
    assert (end.severity, end.place) == ("error", None)


def test_gcc():
    library, macro = parse(GCC)
    assert [(place.file, place.line) for place in library.chain[::2]] == [("main.cpp", 8), ("main.cpp", 1)]
    assert (macro.place.column, macro.place.echo, macro.chain) == (22, "#define TW(v) ((v) + qq)", [])


def test_colours_and_typographic_quotes_change_nothing():
    assert parse(GCC.replace("error:", "\x1b[01;31m\x1b[Kerror:\x1b[m").replace("'qq'", "‘qq’")) == parse(GCC)


def test_the_linker_and_ptxas():
    assert [message.text for message in parse(LINKER + PTXAS)] == [
        "multiple definition of 'f()'",
        "cannot find -lfoo",
        "Unknown modifier '.bar'",
    ]
    assert ptxas_usage.parse(PTXAS) == [("_Z1kPf", "sm_90", 10, 400, 8, 16)]


def test_mangled_names():
    assert mangled_names.short_name("_ZN1n1tILi3EfEEvPT0_") == "n::t<3, float>"
    assert mangled_names.short_name("_ZN34_GLOBAL__N__a47f4d25_4_b_cu__Z1kPf2anEv") == "an"
    assert mangled_names.demangle("no _Znonsense here") == "no _Znonsense here"


def test_gcc_counts_bytes_when_it_cannot_show_the_line():
    line = "\t/* 向 */ x;"
    assert columns.offset_of(Lines(line), Place("f", 1, 12)) == line.index("x")
    assert columns.offset_of(Lines(line), Place("f", 1, 18, echo=line)) == line.index("x")


@given(
    st.lists(
        st.tuples(st.sampled_from(["x", "y", "+", "(", ")", "1.f"]), st.sampled_from([" ", "\t ", "/* é */"])),
        min_size=1,
    ),
    st.data(),
)
def test_a_caret_finds_its_token_whatever_the_spacing(parts, data):
    index = data.draw(st.integers(0, len(parts) - 1))
    caret = sum(len(token) + 1 for token, _ in parts[:index])
    place = Place("f", 1, echo=" ".join(token for token, _ in parts), caret=caret)
    written = ["".join(part) for part in parts]
    assert columns.offset_of(Lines("".join(written)), place) == len("".join(written[:index]))


@settings(max_examples=50)
@given(
    st.lists(st.sampled_from((NVCC + GCC + LINKER + PTXAS).splitlines()) | st.text(max_size=20)), st.text('ab(){\n"#')
)
def test_any_log_of_a_failed_build_gives_an_error_inside_the_file(log, code):
    text = f"from torch.utils.cpp_extension import load_inline\nload_inline('e', {code!r}, {code!r})"
    units = [Unit(name, f"//\n{code}", (Segment(2, code, "cpp_sources"),)) for name in ("main.cpp", "cuda.cu")]
    built = Source("c.py", text), (), Transcript("e", 2, tuple(units), (), "\n".join(log), True)
    found = diagnose(*built)
    assert found[0].severity == "error"
    assert all(1 <= d.column <= len(text.split("\n")[d.line - 1]) for d in found)
    assert kernel_resources(*built) == ()
