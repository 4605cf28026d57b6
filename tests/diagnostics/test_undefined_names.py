from workbench.core.request import Source
from workbench.diagnostics.fixes import fixes_for
from workbench.diagnostics.undefined_names import undefined_names


def test_a_misspelled_name_is_placed_by_characters_and_mended():
    text = "def f(weight):\n    return 'größe', wieght\n"
    [found] = undefined_names(Source("c.py", text))
    assert (found.line, found.column, found.end_column) == (2, 21, 27)
    [fix] = fixes_for(text, found)
    assert fix.apply(text) == text.replace("wieght", "weight")
    assert not fixes_for(fix.apply(text), found)


def test_names_that_may_be_defined_are_left_alone():
    for text in ("from math import *\nsqrt(2)\n", "print(__file__)\n", "def f(): return g()\ndef g(): pass\n", "x = ("):
        assert undefined_names(Source("c.py", text)) == ()
