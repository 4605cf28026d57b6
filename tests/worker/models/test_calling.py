"""Functions, classes and operators as reference and candidate, with keywords and output buffers."""

import pytest

from workbench.core.request import Request, Source

HEAD = "import torch\nfrom torch import nn\nN = 12\n"
PLAIN = "[torch.randn(4, N), torch.randn(N)]"
WITH_BUFFER = "[torch.randn(4, N), torch.randn(N), torch.empty(4, N)]"
RETURNS = "def f(x, w, shift=0.5): return x * w + shift"
WRITES = "def f(x, w, out): torch.add(x * w, 0.5, out=out)"
WRITES_SOME = "def f(x, w, out): out[:, :-1] = (x * w + 0.5)[:, :-1]"
AUTOGRAD = """
class f(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, scale=1, shift=0.5): return x * w * scale + shift
"""
MODULE = """
class f(nn.Module):
    def forward(self, x, w, *, shift=0.5): return x * w + shift
"""
LINEAR = """
class f(nn.Module):
    def __init__(self, n=3, power=1):
        super().__init__()
        self.fc, self.norm, self.power = nn.Linear(n, n), nn.LayerNorm(n), power
    def forward(self, x): return self.norm(self.fc(x)) ** self.power
def get_init_inputs(): return [[N], {"power": 2}]
"""


@pytest.fixture
def check(engine):
    def check(reference, candidate, inputs=PLAIN, entry="f", action="check"):
        problem = Source("ops.py", f"{HEAD}{reference}\ndef get_inputs(): return {inputs}\n", "f")
        return engine.run(Request(action, Source("mine.py", HEAD + candidate, entry), problem, device="cpu"))

    return check


def codes(result):
    return {finding.code for finding in result.findings}


@pytest.mark.parametrize(
    ("reference", "candidate", "inputs"),
    [
        (RETURNS, MODULE, "{'w': torch.randn(N), 'x': torch.randn(4, N), 'shift': 3}"),
        (MODULE, AUTOGRAD, f"{PLAIN}, {{'shift': 3}}"),
        (AUTOGRAD, RETURNS, f"[{PLAIN}, {{'shift': 3}}]"),
    ],
)
def test_keywords_reach_both_sides(check, reference, candidate, inputs):
    assert check(reference, candidate, inputs).status == "ok"
    assert check(reference, "def f(x, w, shift): return x * w + 0.5", inputs).status == "incorrect"


def test_a_dict_and_a_list_that_the_reference_takes_whole_stay_whole(check):
    nested = "def f(xs, options): return xs[0] * xs[1] + options['shift']"
    assert check(nested, nested, f"[{PLAIN}, {{'shift': 3}}]").status == "ok"
    batch = "def f(batch): return batch['x'] * 2"
    assert check(batch, batch, "{'x': torch.randn(N)}").status == "ok"


@pytest.mark.parametrize(
    ("reference", "inputs"),
    [
        (RETURNS, PLAIN),
        (WRITES, WITH_BUFFER),
        ("def f(x, w): return x * w + 0.5", f"{PLAIN}, {{'out': torch.empty(4, N)}}"),
    ],
)
def test_either_side_may_write_a_buffer_and_what_it_leaves_out_is_caught(check, reference, inputs):
    for right in (WRITES, "def f(x, w): return x * w + 0.5"):
        assert check(reference, right, inputs).status == "ok"
    assert "unwritten_output" in codes(check(reference, WRITES_SOME, inputs))
    assert "unwritten_output" in codes(check(reference, "def f(x, w, out): return x * w + 0.5", inputs))


def test_a_nested_buffer_is_poisoned(check):
    inputs = "[(torch.randn(N), torch.empty(N))]"
    reference = "def f(data): return data[1].copy_(data[0] * 2)"
    assert check(reference, "def f(data): data[1][:] = data[0] + data[0]", inputs).status == "ok"
    assert "unwritten_output" in codes(check(reference, "def f(data): data[1][1:] = data[0][1:] * 2", inputs))


def test_a_returned_view_of_a_whole_buffer_is_that_buffer(check):
    reference = "def f(x, w, out): return torch.mul(x, w, out=out).view_as(x)"
    assert check(reference, "def f(x, w): return x * w", WITH_BUFFER).status == "ok"


def test_what_is_returned_beside_a_buffer_is_judged_too(check):
    reference = "def f(x, w, out):\n    out.copy_(x * w)\n    return x + w"
    assert check(reference, reference, WITH_BUFFER).status == "ok"
    assert check(reference, reference.replace("x + w", "x - w"), WITH_BUFFER).status == "incorrect"


def test_a_buffer_may_come_first_and_the_references_defaults_are_supplied(check):
    assert check(RETURNS, "def f(out, x, w, shift): out.copy_(x * w + shift)").status == "ok"


def test_a_function_gets_the_weights_that_it_names(check):
    right = """def f(x, fc_weight, fc_bias, norm_weight, norm_bias, eps, power):
    return torch.layer_norm(x @ fc_weight.T + fc_bias, [N], norm_weight, norm_bias, eps) ** power"""
    assert check(LINEAR, right, "[torch.randn(4, N)]").status == "ok"
    assert check(LINEAR, right.replace("[N], norm_weight", "[N], None"), "[torch.randn(4, N)]").status == "incorrect"


def test_two_functions_of_one_file(engine):
    text = (
        f"{HEAD}{RETURNS}\ndef g(x, w): return 0.5 + w * x\ndef h(x, w): return x * w\ndef get_inputs(): return {PLAIN}"
    )

    def status(entry):
        request = Request("check", Source("ops.py", text, entry), Source("ops.py", text, "f"), device="cpu")
        return engine.run(request).status

    assert [status(entry) for entry in "ghf"] == ["ok", "incorrect", "compile_error"]


def test_a_name_that_leads_nowhere_gets_the_files_functions(check):
    two = f"{RETURNS}\ndef g(x, w): return x"
    for entry in ("missing", "N", None):
        result = check(RETURNS, two, entry=entry)
        assert result.status == "compile_error"
        assert "Its functions: f, g. Name one as FILE.py:NAME, such as mine.py:f." in result.summary


def test_a_file_with_only_the_references_namesake_needs_no_name(check):
    assert check(RETURNS, RETURNS, entry=None).status == "ok"


@pytest.mark.parametrize("action", ["compile", "shapes", "explain"])
def test_other_jobs_follow_a_buffer_to_their_sizes(check, action):
    assert check(RETURNS, WRITES, action=action).status == "ok"


OPERATORS = """
WORKLOADS = {"narrow": {"N": 8}, "wide": {"N": 24}}

@torch.library.custom_op("calling::mean", mutates_args=())
def f(x: torch.Tensor, w: torch.Tensor, *, shift: float = 0.5) -> torch.Tensor:
    return ((x * w).float().sum(-1) / N + shift).to(x.dtype)

library = torch.library.Library("calling_low", "DEF")
library.define(schema="mean(Tensor x, Tensor w, Tensor(a!) into, float shift) -> ()")
library.impl("mean", lambda x, w, into, shift: into.copy_((x * w).mean(-1) + shift).sum().item() and None, "CPU")
"""


def test_operators_of_one_file_follow_its_sizes_and_no_candidate_replaces_the_references(engine):
    text = f"{HEAD}{OPERATORS}\ndef get_inputs(): return {PLAIN}, {{'shift': 2.0}}\n"
    problem = Source("ops.py", text, "f")
    result = engine.run(Request("check", Source("ops.py", text, "calling_low::mean"), problem, device="cpu"))
    assert [row.status for row in result.workloads] == ["ok", "ok"], result.summary

    edited = Source("mine.py", text.replace("/ N + shift", "/ N"), "f")
    result = engine.run(Request("check", edited, problem, device="cpu"))
    assert "defines the operator calling::mean too" in result.summary and result.status != "ok"


def test_no_candidate_replaces_a_kernel_of_torchs(check):
    replacing = "library = torch.library.Library('aten', 'IMPL')\nlibrary.impl('sinh', lambda x: x * 2, 'CPU')\n"
    result = check("def f(x, w): return x.sinh()", replacing + "def f(x, w): return torch.sinh(x)")
    assert result.status != "ok" and "aten::sinh would serve the reference" in result.summary


def test_a_function_with_other_parameters_is_told_how_it_is_called(check):
    (mark,) = check(RETURNS, "def f(x, w, tile): return x").diagnostics
    assert mark.line == 4 and "It is called as f(x, w)." in mark.hint


def test_a_reference_that_gives_no_answer_passes_nothing(check):
    assert check("def f(x, w): x * w", "def f(x, w): pass").status == "not_checked"


@pytest.mark.gpu
def test_buffers_and_keywords_on_a_gpu(engine):
    problem = Source("ops.py", f"{HEAD}{WRITES}\ndef get_inputs(): return {PLAIN}, {{'out': torch.empty(4, N)}}", "f")

    def run(action, code):
        return engine.run(Request(action, Source("mine.py", HEAD + code, "f"), problem, cuda_graph=True))

    assert "unwritten_output" in codes(run("check", WRITES_SOME))
    timed = run("bench", "def f(x, w): return x * w + 0.5")
    assert [timing.name for timing in timed.graph_timings] == ["candidate", "eager", "compile"], timed.findings
