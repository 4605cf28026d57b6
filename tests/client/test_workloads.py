"""A problem's workloads, through a real worker."""

import math

import pytest
from msgspec.structs import replace

from workbench.core.events import Interim
from workbench.core.request import Request, Source, Workload, WorkloadChoice
from workbench.core.tiles import TileQuery

PROBLEM = """
from torch import bfloat16, float32, nn, randn

ROWS, WIDTH, DTYPE, SCALE = 4, 16, float32, 2.0
WORKLOADS = {
    "even": {"WIDTH": 24},
    "odd": {"ROWS": 3, "WIDTH": 13},
    "bf16": {"DTYPE": bfloat16},
}

class Model(nn.Module):
    def forward(self, x):
        return x.sum(-1) * 2

def get_inputs():
    return [randn(ROWS, WIDTH, dtype=DTYPE) * SCALE]
"""
RIGHT = "return (x.double().sum(-1) * 2).to(x.dtype)"
DROPS_THE_TAIL = "return x[:, : x.shape[1] // 8 * 8].sum(-1) * 2"


def request(body, action="check", more="", names=(), added=(), **fields):
    candidate = f"import os, torch\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {body}\n"
    files = Source("mine.py", candidate), Source("sums.py", PROBLEM + more)
    return Request(action, *files, device="cpu", workloads=WorkloadChoice(names, added), **fields)


def statuses(result):
    return {row.name: row.status for row in result.workloads}


def test_every_workload_is_checked_at_its_own_shape_and_precision(engine):
    events = []
    result = engine.run(request(RIGHT), events.append)
    assert (result.status, result.summary) == ("ok", "Correct at all 3 workloads.")
    inputs = [row.result.tensors[0] for row in result.workloads]
    assert [(x.shape, x.dtype) for x in inputs] == [((4, 24), "float32"), ((3, 13), "float32"), ((4, 16), "bfloat16")]
    assert [row.result.check.precision for row in result.workloads] == ["tf32", "tf32", "half"]
    so_far = [event.result for event in events if isinstance(event, Interim)]
    assert [list(statuses(each).values()).count("ok") for each in so_far] == [0, 1, 2, 3]
    assert [each.status for each in so_far[:-1]] == ["not_checked"] * 3


def test_one_wrong_workload_fails_the_run_and_is_named(engine):
    result = engine.run(request(DROPS_THE_TAIL))
    assert statuses(result) == {"even": "ok", "odd": "incorrect", "bf16": "ok"}
    assert (result.status, result.workload, result.allclose_passed) == ("incorrect", "odd", False)
    assert result.summary.startswith("Fails at 1 of 3 workloads. At odd: ")
    assert result.check.outputs[0].shape == (3,)


@pytest.mark.parametrize(
    ("fields", "run"),
    [
        ({"names": ("even",)}, ["even"]),
        ({"names": ("bf*", "even")}, ["even", "bf16"]),
        ({"names": ("odd",), "overrides": {"WIDTH": "8"}}, ["odd"]),
        ({"size": "full"}, []),
        ({"overrides": {"WIDTH": "8"}}, []),
    ],
)
def test_names_or_a_size_narrow_the_run(engine, fields, run):
    result = engine.run(request(DROPS_THE_TAIL, **fields))
    assert (result.status, list(statuses(result))) == ("ok", run)
    assert ("workloads_not_run" in [finding.code for finding in result.findings]) == (not run)


def test_a_preset_never_takes_the_place_of_a_workloads_values_and_a_change_is_named(engine):
    more = "PRESETS = {'few': {'ROWS': 2, 'WIDTH': 8}}"
    result = engine.run(request(RIGHT, more=more, names=("even",), size="few"))
    assert result.tensors[0].shape == (2, 24) and result.summary.startswith("At workload even (with ROWS=2)")


@pytest.mark.gpu
def test_a_cuda_fault_in_one_workload_loses_no_other(engine):
    faults = f"x.shape[1] == 13 and x[torch.tensor([99], device=x.device)].cpu()\n        {RIGHT}"
    result = engine.run(replace(request(faults, "bench", compile_modes=()), device="cuda:0"))
    assert statuses(result) == {"even": "ok", "odd": "runtime_error", "bf16": "ok"}
    assert result.workloads[0].timings and result.workloads[2].timings and not result.timings


def test_earlier_workloads_keep_their_heatmaps_until_another_candidate_runs(engine):
    rows = engine.run(request(DROPS_THE_TAIL)).workloads
    queries = [TileQuery(row.result.check.token, 0, None, 0) for row in rows]
    assert [engine.tile(query).width for query in queries] == [4, 3, 4]
    engine.run(request(RIGHT, names=("even",)))
    assert not any(map(engine.tile, queries))


def test_a_constant_that_no_workload_sets_applies_to_all(engine):
    assert engine.run(request(DROPS_THE_TAIL, overrides={"SCALE": "3.0"})).status == "incorrect"


def test_a_workload_that_cannot_be_checked_is_no_pass(engine):
    result = engine.run(request(RIGHT, names=("even", "typo"), added=(Workload("typo", {"WIDHT": "8"}),)))
    assert statuses(result) == {"even": "ok", "typo": "not_checked"}
    assert result.status == "not_checked" and "no constant WIDHT" in result.summary


@pytest.mark.parametrize(
    ("more", "names", "says"),
    [
        ("", ("nope",), "no workload nope. Its workloads: even, odd, bf16."),
        ("WORKLOADS = [1]", (), "must be a dict"),
        ("WORKLOADS['x'] = 3", (), "The workload x must be a dict"),
        ("WORKLOADS['x'] = {'ROWS': print}", (), "In the workload x, ROWS is a"),
        ("CHECK_ONLY_WORKLOADS = ['evn']", (), "must list names from WORKLOADS"),
        ("WORKLOADS = {str(n): {} for n in range(501)}", (), "the limit is 500"),
    ],
)
def test_bad_workloads_are_refused_with_the_cause(engine, more, names, says):
    result = engine.run(request(RIGHT, more=more, names=names))
    assert result.status == "not_checked" and says in result.summary


def test_a_crash_in_one_workload_loses_no_other(engine):
    result = engine.run(request(f"x.shape[1] == 13 and os.abort()\n        {RIGHT}"))
    assert statuses(result) == {"even": "ok", "odd": "crashed", "bf16": "ok"}
    assert (result.status, result.diagnostics[0].line) == ("crashed", 4)


def test_a_benchmark_gives_the_geometric_mean_of_the_timed_workloads(engine):
    result = engine.run(request(RIGHT, "bench", "CHECK_ONLY_WORKLOADS = ['odd']"))
    even, odd, bf16 = (row.result.timings for row in result.workloads)
    assert not odd and statuses(result)["odd"] == "ok"
    assert result.timings[1].speedup.ratio == pytest.approx(math.sqrt(even[1].speedup.ratio * bf16[1].speedup.ratio))
    assert "Geometric mean of the 2 that are timed" in result.summary


def test_a_buffer_that_is_kept_from_another_workload_fails_and_fails_again_when_repeated(engine):
    def keeping(key):
        buffer = f"globals().setdefault({key}, torch.empty(len(x)))"
        return request(f"return {buffer}.copy_(x.sum(-1) * 2).clone()", names=("even", "odd"))

    assert engine.run(keeping("f'kept{len(x)}'")).summary == "Correct at both chosen workloads."
    stale = keeping("'kept'")
    result = engine.run(stale)
    assert statuses(result) == {"even": "runtime_error", "odd": "ok"} and result.workloads[0].after == "odd"
    assert "stale_between_workloads" in [finding.code for finding in result.findings]
    assert engine.run(replace(stale, workloads=WorkloadChoice(("even",), after="odd"))).status == "runtime_error"


def test_the_shown_trial_keeps_its_outputs_when_the_candidate_reuses_their_buffer(engine):
    answer = "(x.double().sum(-1) * (2.000004 if x.std() > 30 else 2)).float()"
    result = engine.run(
        request(f"return globals().setdefault('kept', torch.empty(4)).copy_({answer})", names=("even",))
    )
    assert (result.status, result.check.shown_trial, result.check.outputs[0].wrong) == ("ok", 2, 0)


def test_a_candidate_that_is_built_for_each_workloads_constants_need_not_serve_another(engine):
    assert engine.run(request("return x.view(ROWS, WIDTH).sum(-1) * 2", names=("even", "odd"))).status == "ok"


def test_a_huge_workload_is_reduced_on_a_cpu_keeps_its_tail_and_says_so(engine):
    huge = request(RIGHT, more="WORKLOADS = {'huge': {'ROWS': 65536, 'WIDTH': 8195}}")
    result = engine.run(huge)
    assert result.workloads[0].reduced == {"ROWS": "32", "WIDTH": "35"}
    assert result.status == "ok" and "huge (reduced to ROWS=32, WIDTH=35)" in result.summary
    assert engine.run(replace(huge, candidate=request(DROPS_THE_TAIL).candidate)).status == "incorrect"


def test_explain_follows_the_first_workload_that_fails(engine):
    result = engine.run(request(DROPS_THE_TAIL, "explain"))
    assert (result.status, result.workload, len(result.workloads)) == ("incorrect", "odd", 3)
    assert result.explanation


def test_a_job_that_takes_one_size_says_which_workload_it_took(engine):
    result = engine.run(request(RIGHT, "shapes"))
    assert list(statuses(result)) == ["even"]
    assert result.summary.startswith("At workload even") and result.summary.endswith("the other 2 were not run.")
