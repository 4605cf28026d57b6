"""Each fix is applied to what the real compiler said, and the result is compiled again."""

import pytest
from msgspec.structs import replace

from workbench.core.request import Source
from workbench.core.result import Diagnostic
from workbench.diagnostics.diagnose import diagnose
from workbench.diagnostics.fixes import fixes_for
from workbench.diagnostics.hints import with_hint
from workbench.diagnostics.python_errors import runtime_hint

IMPORT = "from torch.utils.cpp_extension import load_inline\n"
DEFINITION = "'int f(int a /* count */,\\n int b) { return a; }'"
LOOP = "#pragma unroll 2 for (int i = 0; i < 4; i++) x[i] = 0;"

BROKEN = {
    "include, after the others": 'load_inline("e", r"""\n  #include <cstdio>\n#if 0\n#include <x>\n#endif\n'
    'float a = FLT_MAX;\n""")',
    "include, one line": "load_inline('e', 'float a = FLT_MAX;')",
    "include, one raw line": "load_inline('e', r'float a = FLT_MAX;')",
    "include, second of a list": "load_inline('e', ['int a;', f'''float b = {1} * FLT_MAX;'''])",
    "include, computed string": "load_inline('e', 'float a = FLT_MAX;'.expandtabs())",
    "pragmas": f'load_inline("e", "", r"""\n__global__ void k(float* x) {{ {LOOP} {LOOP} }}\n""")',
    "pragma in a macro": f'load_inline("e", "", """\n#define ZERO(x) \\\\\n {LOOP}\n'
    '__global__ void k(float* x) { ZERO(x) }""")',
    "no-break spaces": 'load_inline("e", "", "__global__ void k(float* x) {\\n\u00a0\u00a0x[0] =\u00a01; }")',
    "raw": 'load_inline("e", """\nconst char* a = "one\\n";\nconst char* b = "two\\n";\n""")',
    "raw would break another escape": 'load_inline("e", """\nconst char* a = "one\\n";\nchar b = \'\\\\0\';\n""")',
    "raw would join lines": 'load_inline("e", "#include <cstdio>\\nconst char* a = \\"one\\n\\";")',
    "declaration, empty string": f'load_inline("e", cpp_sources="", cuda_sources={DEFINITION}, functions=["f"])',
    "declaration, empty list": f'load_inline("e", [], {DEFINITION}, functions=["f"])',
    "declaration, other text": f'S = """\nint g(); // other"""\nload_inline("e", S, {DEFINITION}, functions=["f"])',
    "declaration, empty name": f'S = ""\nload_inline("e", S, {DEFINITION}, functions=["f"])',
}


@pytest.mark.parametrize("body", BROKEN.values(), ids=BROKEN)
def test_one_fix_makes_it_compile(build, body):
    text = f"{IMPORT}# é向\n{body}\n"
    error = diagnose(*build(text))[0]
    (fix,) = fixes_for(text, error)
    mended = fix.apply(text)
    assert not build(mended)[2].failed, mended
    assert fixes_for(mended, error) == []


def test_a_string_is_made_raw_only_when_that_changes_nothing_else(build):
    titles = [
        fixes_for(IMPORT + BROKEN[name], diagnose(*build(IMPORT + BROKEN[name]))[0])[0].title
        for name in ("raw", "raw would break another escape")
    ]
    assert ["raw" in title for title in titles] == [True, False]


def test_an_include_goes_into_a_local_file(build):
    header = Source("a.h", "#include <cstdio>\nfloat a = FLT_MAX;\n")
    (error,) = diagnose(*build(IMPORT + "load_inline('e', '#include \"a.h\"')", [header]))
    (fix,) = fixes_for(header.text, error)
    assert fix.apply(header.text) == "#include <cstdio>\n#include <cfloat>\nfloat a = FLT_MAX;\n"


def test_the_standard_is_raised(build):
    text = IMPORT + (
        "load_inline('e', '', '#if __cplusplus < 202002L\\n#error C++20 or later is required\\n#endif',\n"
        "    extra_cuda_cflags=['-std=c++17'])"
    )
    (fix,) = fixes_for(text, diagnose(*build(text))[0])
    assert not build(fix.apply(text))[2].failed


def test_a_declaration_is_made_to_match_its_definition(build):
    text = IMPORT + "load_inline('e', 'int f(int a);', 'int f(long a) { return 1; }')"
    candidate, files, transcript = build(text)
    (error,) = diagnose(candidate, files, replace(transcript, log="e.so: undefined symbol: _Z1fi", failed=True))
    (fix,) = fixes_for(text, error)
    assert "'int f(long a);'" in fix.apply(text)


def test_a_missing_import_goes_after_the_others():
    text = '"""Doc."""\nimport torch\n\nF.relu\n'
    error = with_hint(Diagnostic("error", "c.py", 4, 1, ""), runtime_hint("NameError", "name 'F' is not defined"))
    (fix,) = fixes_for(text, replace(error, hint="Any other words."))
    assert fix.apply(text) == '"""Doc."""\nimport torch\nimport torch.nn.functional as F\n\nF.relu\n'


def test_a_typo_has_no_fix(build):
    text = IMPORT + "load_inline('e', 'int a = oops;')"
    assert fixes_for(text, diagnose(*build(text))[0]) == []
