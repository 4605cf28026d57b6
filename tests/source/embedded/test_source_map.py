"""Python itself makes each string; the map must find the one `Z` in it where the text has it."""

import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.core.request import Source
from workbench.source.embedded.evaluator.traced import NOWHERE
from workbench.source.embedded.source_map import SourceMap


def located(body):
    text = f"from torch.utils.cpp_extension import load_inline\n{body}\nload_inline('e', '', S)\n"
    names = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        exec(body, names)
    sources, line, offset = SourceMap(Source("c.py", text), ()), text.count("\n"), names["S"].index("Z")
    trace = sources.trace(names["S"], line, "cuda_sources")
    exact = trace is not None and trace.origins[offset] != NOWHERE
    origin = trace.origins[offset] if exact else sources.guess(names["S"], offset, line)
    return origin == text.index("Z"), exact


PLAIN = ["a", " ", "\t", "é", "向", "🙂", "#", "%", "\\n", "\\\\", "\\t", "\\x41", "\\101", "\\d", "\\\n", "\\'", '\\"']


@st.composite
def literal(draw, marked):
    prefix, quote = (
        draw(st.sampled_from(["", "r", "f", "rf", "Fr", "u"])),
        draw(st.sampled_from(["'", '"', "'''", '"""'])),
    )
    pieces = [*PLAIN, "{{", "}}", "{n}", "{n:>{n}}", "{n!r}", "{ {1: 2}[1] }", *(["\n"] if len(quote) == 3 else [])]
    pieces += [] if "r" in prefix.lower() else ["\\N{DEGREE SIGN}", "\\u00e9"]
    part = st.lists(st.sampled_from(pieces), max_size=6).map("".join)
    return f"{prefix}{quote}{draw(part)}{'Z' * marked}{draw(part)}{quote}"


@given(literal(False), literal(True), literal(False), st.sampled_from([" ", "\n\t", " # é 'x'\n", " + ", " \\\n"]))
def test_any_run_of_literals_is_traced_exactly(first, second, third, gap):
    assert located(f"n = 3\né = 1; S = ({first}{gap}{second}{gap}{third})") == (True, True)


@pytest.mark.parametrize(
    "body",
    [
        "A = 'a\\nb'\nB = 'Z'\nS = A + B + A",
        "S = 'a'\nS += 'b Z'",
        "S = 'T x;\\nT Z;'.replace('T', 'long\\ndouble')",
        "S = 'a BODY b'.replace('BODY', 'Z')",
        "S = '%d %% %s\\nZ' % (12345, 'a\\nb')",
        "S = '%(a)s Z' % {'a': 'long'}",
        "S = '{{ {0} {name:>9} }} Z'.format('a\\nb', name=1)",
        "B = 'x Z'\nS = f'{1 + 1} {{{B}}}'",
        "S = '\\n'.join(['a', 'b Z', 'c'])",
        "import textwrap\nS = textwrap.dedent('''\n    a\n  \n      Z\n    ''').strip()",
        "from string import Template\nS = Template('$a $$ ${a} Z').substitute(a='many')",
        "def make(n):\n    return f'int a{n}; ' + 'Z'\nS = ''.join(make(n) for n in range(3))",
        "S = 'a // cut\\nb Z'.split('// cut')[1][1:]",
        "import os\nS = f'''int first = {os.getpid()};\nint Z = {os.getpid()};'''",
    ],
)
def test_a_computed_string_is_traced_exactly(body):
    assert located(body) == (True, True)


@pytest.mark.parametrize(
    "body",
    [
        "import re\nS = re.sub('T+', 'unsigned long', '''\nT a = 1;\nT b = Z + a;\nT c = 2;\n''')",
        "S = bytes('''\nint a;\n\tint Z;\n'''.expandtabs(), 'ascii').decode()",
        "A = '''\nint a;\nint b = Y;\n'''\nB = '''\nint c;\nint b = Z;\n'''\nS = ''.join(map(str, [A, B]))",
    ],
)
def test_a_string_that_cannot_be_followed_is_aligned(body):
    assert located(body) == (True, False)


def test_of_equal_lines_the_one_with_the_same_neighbours_is_chosen():
    text = 'A = """\nint a;\nx = y;\nint b;\n"""\nB = """\nint c;\nx = y;\nint d;\n"""\n'
    sources, compiled = SourceMap(Source("c.py", text), ()), "// made\nint c;\nx = y;\nint d;\n"
    assert sources.position(sources.guess(compiled, compiled.index("y"))) == ("c.py", 8, 5)
    assert sources.guess("something_else(entirely)", 0) == NOWHERE


def test_equal_strings_of_two_calls_keep_their_own_places():
    text = "from torch.utils.cpp_extension import load_inline\nload_inline('a', 'int x;')\nload_inline('b', 'int x;')\n"
    sources = SourceMap(Source("c.py", text), ())
    assert [sources.position(sources.trace("int x;", line, "cpp_sources").origins[0]).line for line in (2, 3)] == [2, 3]
