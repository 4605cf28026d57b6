"""Code that was copied out of a terminal's log."""

from workbench.core.request import Source
from workbench.diagnostics.diagnose import diagnose
from workbench.diagnostics.fixes import fixes_for
from workbench.diagnostics.python_errors import syntax_error


def test_colour_codes_in_python_are_named_and_removed():
    text = "\x1b[1;32mx\x1b[0m = 1\x1b[K\n"
    error = syntax_error(Source("c.py", text))
    (fix,) = fixes_for(text, error)
    assert "colour codes" in error.hint and fix.apply(text) == "x = 1\n"


def test_colour_codes_in_cpp_are_named_and_removed(build):
    clean = 'from torch.utils.cpp_extension import load_inline\nload_inline("e", "int a;")\n'
    text = clean.replace("int", "\x1b[32mint\x1b[0m")
    (fix,) = fixes_for(text, diagnose(*build(text))[0])
    assert fix.apply(text) == clean
