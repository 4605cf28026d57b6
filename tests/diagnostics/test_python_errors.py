import pytest

from workbench.core.request import Source
from workbench.diagnostics.python_errors import binding_mismatch, runtime_hint, syntax_error


@pytest.mark.parametrize(
    ("text", "line", "column", "words"),
    [
        ("é = '向量'; x = = 1\n", 1, 15, "invalid syntax"),
        ("class A:\n def f(self):\n return 1\n", 3, 2, "flattened"),
        ("x = 1\nreturn x\n", 2, 1, "outside function"),
        ("é = '向量'; return 1\n", 1, 11, "outside function"),
        ("x = 1\nS = '''\nint a;\n", 2, 5, "cut short"),
        ("if x:\n\u00a0y = 1\n", 2, 1, "no-break space"),
        ("#include <a.h>\n__global__ void k() {}\n", 2, 12, "not Python"),
        ("x = \0", 1, 1, "null"),
    ],
)
def test_a_syntax_error_is_placed_in_characters_and_explained(text, line, column, words):
    error = syntax_error(Source("c.py", text))
    assert (error.file, error.line, error.column) == ("c.py", line, column)
    assert words in f"{error.message} {error.hint}"


def test_sound_python_is_not_run_and_gives_no_warning(recwarn):
    assert syntax_error(Source("c.py", "S = '\\d'\nraise SystemExit\n")) is None
    assert not recwarn


@pytest.mark.parametrize(
    ("kind", "message", "words"),
    [
        ("AcceleratorError", "CUDA error: an illegal memory access was encountered", "Sanitize"),
        ("RuntimeError", "CUDA error: invalid configuration argument", "1,024"),
        ("RuntimeError", "CUDA error: invalid argument", "48 KB"),
        ("RuntimeError", "expected scalar type Float but found Half", "holds Half"),
        ("AttributeError", "module 'ext' has no attribute 'run'", "add 'run'"),
    ],
)
def test_a_common_run_time_error_has_a_hint(kind, message, words):
    assert words in runtime_hint(kind, message)


def test_another_has_none():
    assert runtime_hint("AttributeError", "module 'torch' has no attribute 'rleu'") is None


def test_a_bindings_refusal_says_what_it_takes_and_what_it_was_given():
    message = (
        "run(): incompatible function arguments. The following argument types are supported:\n"
        "    1. (arg0: torch.Tensor, arg1: typing.SupportsInt) -> torch.Tensor\n\n"
        "Invoked with: Parameter containing:\ntensor([[1., 2.],\n        [3., 4.]], size=(2, 2)), (3, 3)"
    )
    assert binding_mismatch(message) == (
        "run() got incompatible function arguments. It takes (torch.Tensor, int), and was given (Tensor, (3, 3))"
    )
    assert binding_mismatch("run() takes no arguments") is None
