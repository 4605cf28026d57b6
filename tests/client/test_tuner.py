import pytest

from workbench.core.events import Interim
from workbench.core.request import Request, Source
from workbench.source import tunables

PROBLEM = Source(
    "double.py",
    "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x):\n        return x * 2\n"
    "def get_inputs():\n    return [torch.rand(64)]\n",
)
CANDIDATE = '''import torch
from torch.utils.cpp_extension import load_inline
extension = load_inline("double_it", """
constexpr int FACTOR = 3;  // tune: 2, 3, two
torch::Tensor run(torch::Tensor x) { return x * FACTOR; }
""", functions=["run"])
class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.run(x)
'''


def test_each_variant_is_built_checked_and_timed_or_listed_with_its_cause(engine):
    heard = []
    result = engine.run(Request("tune", Source("mine.py", CANDIDATE), PROBLEM, device="cpu"), heard.append)
    outcomes = [(v.values["FACTOR"], v.status, bool(v.timing), v.is_current) for v in result.variants]
    assert outcomes == [
        ("2", "ok", True, False),
        ("3", "incorrect", False, True),
        ("two", "compile_error", False, False),
    ]
    assert "time of a wrong kernel" not in result.variants[1].summary
    assert "two" in result.variants[2].summary
    assert (result.status, "FACTOR=2" in result.summary) == ("ok", True)
    assert [len(event.result.variants) for event in heard if isinstance(event, Interim)] == [1, 2, 3]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("x = 1\n", "Nothing is marked"),
        ("x = 1\nf(x)  # tune: 1, 2\n", "must follow one constant"),
        ("x = 1\ny = 2  # tune:\n", "List the values"),
        ("x = 1  # tune: 1,2,3,4,5,6,7,8,9\ny = 1  # tune: 1,2,3,4,5,6,7,8\n", "72 variants"),
    ],
)
def test_a_mark_that_cannot_be_followed_is_explained(engine, text, words):
    result = engine.run(Request("tune", Source("mine.py", text), PROBLEM))
    assert (result.status, words in result.summary) == ("not_checked", True)
    assert [diagnostic.line for diagnostic in result.diagnostics] == [2] * ("tune" in text)


def test_marks_are_found_in_cuda_and_python_and_only_their_values_change():
    text = (
        "#define TILE (8 * 2) // tune: 16, 32\n"
        "    const int rows = 4;  // tune: 2, 4\n"
        "// const int rows = 4;  // tune: 1\n"
        "rows = 8  # tune: 8, 16\n"
    )
    assert [(each.name, each.value) for each in tunables.find(text)] == [
        ("TILE", "(8 * 2)"),
        ("rows", "4"),
        ("rows:4", "8"),
    ]
    changed = tunables.applied(text, {"TILE": "32", "rows:4": "16"})
    assert changed == text.replace("(8 * 2)", "32").replace("rows = 8", "rows = 16")
    assert len(tunables.combinations(text)) == 1 + 8
