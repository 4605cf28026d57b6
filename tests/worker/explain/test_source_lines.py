from tests.worker.explain.kernels import line_of, triton
from workbench.source import triton_text
from workbench.worker.explain.source_lines import SourceLines


def test_a_line_of_a_triton_functions_own_file_is_put_on_the_candidates_line():
    candidate = triton("tl.store(out + i, y, i < n)  # here")
    definition = next(each for each in triton_text.definitions(candidate) if each.name == "twice")
    line = definition.text.split("\n").index("    tl.store(out + i, y, i < n)  # here") + 1
    places = [("/site/triton/language/standard.py", 40), (f"./{definition.own_file}", line)]
    assert SourceLines(candidate, (), None).innermost(places) == ("new.py", line_of(candidate, "# here"))
