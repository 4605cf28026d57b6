"""Check Shapes finds faults that the usual size hides."""

from workbench.core.request import Request, Source

HEAD = "import torch\nimport torch.nn.functional as F\n"
MODEL = """\
class {}(torch.nn.Module):
    def __init__(self, shape):
        super().__init__()
    def forward(self, x):
        return {}
"""
ROWS = dict(reference="x * 2", constants="B, L = 4, 64", inputs="torch.rand(B, 3, L)", action="shapes")


def outcomes(result):
    return {case.label: case.outcome for case in result.shapes}


def test_a_right_kernel_passes_every_size_and_layout(judge):
    result = judge(**ROWS)
    assert result.status == "ok"
    assert set(outcomes(result).values()) == {"ok"}
    assert {"B=1, L=1", "B=2, L=131", "B=2, L=32, misaligned inputs"} <= set(outcomes(result))


def test_a_failure_is_reduced_to_the_smallest_size(judge):
    past_the_last_tile = "y = x * 2\nif x.shape[2] > 16:\n    y[..., x.shape[2] // 16 * 16 :] = 0\nreturn y"
    result = judge(**ROWS, candidate=past_the_last_tile)
    assert result.status == "incorrect"
    assert result.summary.startswith("The smallest case that fails is B=1, L=17.")
    assert result.check.outputs[0].shape == (1, 3, 17)


def test_ignoring_strides_fails_and_a_refusal_does_not(judge):
    refuses = "assert x.shape[2] % 2 == 0, 'even lengths only'\n"
    assert judge(**ROWS, candidate=refuses + "return x * 2").status == "ok"
    result = judge(**ROWS, candidate=refuses + "return x.as_strided([x.numel()], [1]).view(x.shape) * 2")
    assert result.status == "incorrect"
    assert outcomes(result)["B=2, L=7"] == "unsupported"
    assert outcomes(result)["B=2, L=32, transposed inputs"] == "incorrect"


def test_a_slip_in_the_code_is_no_refusal(judge):
    assert judge(**ROWS, candidate="x * 2 if x.shape[2] > 1 else undefined").status == "runtime_error"


def test_a_size_that_the_reference_refuses_is_skipped(judge):
    result = judge(**ROWS | {"reference": "F.avg_pool1d(x, 3)"})
    assert (result.status, outcomes(result)["B=2, L=2"]) == ("ok", "skipped")


def test_the_constants_that_kept_their_values_are_named(judge):
    result = judge(**ROWS | {"constants": "B, L = 4, 64\nGAIN = 2", "reference": "x * GAIN"})
    assert result.summary.endswith("Not checked at any other value: GAIN=2.")


def test_the_constructors_sizes_move_too_where_only_the_batch_is_free(engine):
    problem = f"{HEAD}B, C, L = 2, 8, 16\n{MODEL.format('Model', 'x * 2')}"
    problem += "def get_inputs():\n    return [torch.rand(B, C, L)]\ndef get_init_inputs():\n    return [(C, L)]\n"
    eights = "F.pad(x.flatten()[: x.numel() // 8 * 8] * 2, [0, x.numel() % 8]).view(x.shape)"
    sources = Source("new.py", HEAD + MODEL.format("ModelNew", eights)), Source("problem.py", problem)

    result = engine.run(Request("shapes", *sources, device="cpu"))

    assert result.summary.startswith("The smallest case that fails is B=1, C=1, L=1.")
    builds_later = f"{sources[0].text}def build(size):\n    torch.utils.cpp_extension.load_inline('e', str(size))\n"
    result = engine.run(Request("shapes", Source("new.py", builds_later), sources[1], device="cpu"))
    assert result.summary.endswith("Not checked at any other value: C=8, L=16.")
