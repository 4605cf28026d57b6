"""A second check reuses the reference's side of the first, and gives just what a first check would."""

import textwrap

import msgspec
import pytest
import torch
from msgspec.structs import replace
from torch import nn

from workbench.core.layout import Layout, Place
from workbench.core.request import CheckSettings, ElementChoice, Request, Source, WorkloadChoice
from workbench.worker.check.kept import store as stores
from workbench.worker.check.kept.key import job_key, outside_dependence
from workbench.worker.check.kept.snapshot import Sealed, Snapshot
from workbench.worker.models.kept_draws import KeptDraws
from workbench.worker.runtime.tensors import checksum, checksum_of_all

CPU = torch.device("cpu")
DEVICES = ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)]
# A problem that names `os` is not kept, so each of its checks is a first one.
UNKEPT = "; import os"
NORMED = "self.linear = nn.Linear(100, 16)\nself.norm = nn.BatchNorm1d(16)"
# The tensors that the worker keeps, as a stray pointer might find them.
KEPT_TENSORS = """
import gc
def found(name):
    return [each for each in gc.get_objects() if type(each).__name__ == name]
def kept_tensors():
    return [sealed.tensor for trial in found("KeptTrial") for sealed in trial.snapshot.tensors]
"""


@pytest.fixture
def sizes(request, lasting_worker):
    """Constants that no other test has, since all share one worker."""
    return f"NAME = {request.node.name!r}; B, L = 24, 100"


def outcome(result):
    """All of a result that is not a measure of its cost."""
    check = result.check and replace(result.check, token="", seconds=0, peak_memory_bytes=None, reused_trials=0)
    return msgspec.json.encode(replace(result, elapsed_s=0, source_hash="", check=check))


EDITS = {
    "layers": (
        dict(reference="self.norm(self.linear(x))", init=NORMED),
        ["self.norm(self.linear(x.bfloat16().float()))", "F.batch_norm(self.linear(x), None, None, training=True)"],
    ),
    "ties": (
        dict(reference="(x * 7.3).round(), (x * 1.1).topk(3).indices"),
        ["(x.half() * 7.3).round().float(), x.topk(3).indices", "(x.double() * 7.3).round().float(), x.topk(3)[1]"],
    ),
    "few outputs": (dict(reference="x.exp().sum()"), ["x.exp().sum() * 1.001", "x.exp().flip(0).sum()"]),
    "updated input": (
        dict(reference="x += 1\nreturn self.norm(self.linear(x))", init=NORMED),
        ["self.norm(self.linear(x + 1))"],
    ),
    "dropout": (dict(reference="F.dropout(x, 0.5)"), ["x"]),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("case", EDITS)
def test_each_check_of_a_run_of_edits_gives_what_a_first_check_gives(judge, sizes, case, device):
    problem, edits = EDITS[case]
    firsts = {
        each: judge(**problem, candidate=each, constants=sizes + UNKEPT, device=device) for each in (None, *edits)
    }
    assert {each.status for each in firsts.values()} == {"ok", "incorrect"}
    assert not any(each.check.reused_trials for each in firsts.values())
    assert "state_differs" not in {finding.code for finding in firsts[None].findings}
    for step, candidate in enumerate([*edits, None, *reversed(edits), None]):
        result = judge(**problem, candidate=candidate, constants=sizes, device=device)
        assert outcome(result) == outcome(firsts[candidate]), (step, candidate)
        assert bool(result.check.reused_trials) == (step > 0)
    assert result.check.reused_trials == len(result.check.trials)


def test_gradients_are_kept_apart_from_the_forward_trials_and_still_fail_a_wrong_backward(judge, sizes):
    problem = dict(reference="x * x", fields=dict(backward=True))
    wrong = "x * x.detach()"
    right = judge(**problem, constants=sizes)
    assert (right.status, right.check.reused_trials) == ("ok", 0)
    second = judge(**problem, candidate=wrong, constants=sizes)
    assert (second.status, second.check.reused_trials) == ("incorrect", len(second.check.trials))
    assert outcome(second) == outcome(judge(**problem, candidate=wrong, constants=sizes + UNKEPT))


def test_workloads_that_take_turns_are_each_kept_with_their_own_values(judge, sizes):
    constants = f"{sizes}; SCALE = 2; WORKLOADS = {{'two': {{'SCALE': 2}}, 'three': {{'SCALE': 3}}}}"
    seen = []
    for name in ("two", "three", "two", "three"):
        result = judge("x * SCALE", "x * 2", constants=constants, fields=dict(workloads=WorkloadChoice((name,))))
        seen.append((result.status, result.check.reused_trials))
    assert seen == [("ok", 0), ("incorrect", 0), ("ok", 5), ("incorrect", 1)]


def test_both_models_get_their_usual_weights_from_kept_draws(judge, sizes):
    problem = dict(reference="self.wide(x)[:, :8]", init="self.wide = nn.Linear(100, 42_000)")
    unkept = judge(**problem, constants=f"{sizes}; B = 2{UNKEPT}")
    counting = "assert found('_Draw')"
    kept = judge(
        **problem, constants=f"{sizes}; B = 2", prelude=KEPT_TENSORS, own_init=f"{problem['init']}\n{counting}"
    )
    assert kept.status == "ok", kept.summary
    assert kept.check.allclose.passed and outcome(kept) == outcome(unkept)


def test_another_text_size_or_setting_is_worked_out_anew_and_the_old_one_stays(judge, sizes):
    assert judge("x * 2", constants=sizes).status == "ok"
    changes = [dict(seed=1), dict(precision="fp32"), dict(fields=dict(overrides={"B": "5"}))]
    assert [judge("x * 2", constants=sizes, **change).check.reused_trials for change in changes] == [0, 0, 0]
    edited = judge("x * 3", "x * 2", constants=sizes)
    assert (edited.status, edited.check.reused_trials) == ("incorrect", 0)
    assert judge("x * 2", "x + x", constants=sizes).check.reused_trials == 5


def test_a_reference_that_overflows_its_type_excuses_each_candidate_on_its_own(judge, sizes):
    problem = dict(reference="(x * 100).exp()", constants=sizes)
    assert judge(**problem).status == "ok"
    edit = "(x * 100).exp().nan_to_num()"
    assert outcome(judge(**problem, candidate=edit)) == outcome(
        judge(**problem | dict(constants=sizes + UNKEPT), candidate=edit)
    )


def test_a_kept_truth_that_was_overwritten_is_not_used(judge, sizes):
    assert judge("x * 2", constants=sizes).status == "ok"
    judge("x * 2", "[each.zero_() for each in kept_tensors()]\nreturn x * 0", constants=sizes, prelude=KEPT_TENSORS)
    result = judge("x * 2", "x * 0", constants=sizes)
    assert (result.status, result.check.reused_trials) == ("incorrect", 0)


@pytest.mark.parametrize("target", ["trial.bounds.inputs[0]", "trial.reference.model.linear.weight"])
def test_bounds_that_were_measured_after_a_stray_write_are_not_kept(judge, sizes, target):
    problem = dict(reference="self.linear(x)", init=NORMED, constants=sizes)
    stray = f"y = self.linear(x)\nfor trial in found('Trial'):\n    {target}.mul_(2)\nreturn y"
    judge(**problem, candidate=stray, prelude=KEPT_TENSORS)
    result = judge(**problem, candidate="self.linear(x) * 1.05")
    assert (result.status, result.check.shown_trial, result.check.reused_trials) == ("incorrect", 0, 0)


def test_a_truth_from_a_problem_that_the_candidate_had_changed_is_not_used(judge, sizes):
    problem = dict(reference="x * SCALE", constants=f"{sizes}; SCALE = 2")
    patch = "import sys\nsys.modules['workbench_problem'].SCALE = 3"
    assert judge(**problem, candidate="x * 3", prelude=patch).status == "ok"
    result = judge(**problem, candidate="x * 3")
    assert (result.status, result.check.reused_trials) == ("incorrect", 0)


def test_a_reference_whose_runs_differ_by_rounding_is_still_kept(judge, sizes):
    generator = "self.order = torch.Generator()\nself.order.manual_seed(SEED.item())"
    problem = dict(
        reference="x[:, torch.randperm(100, generator=self.order)].sum(1)",
        constants=f"{sizes}; SEED = torch.randint(1000, ())",
        init=generator,
        own_init="pass",
        candidate="x.sum(1)",
    )
    assert judge(**problem).status == "ok"
    again = judge(**problem)
    assert again.status == "ok" and again.check.reused_trials


@pytest.mark.parametrize("device", DEVICES)
def test_empty_memory_never_holds_the_answer(judge, sizes, device):
    assert judge("x * 2", constants=sizes, device=device).status == "ok"
    result = judge("x * 2", "torch.empty_like(x)", constants=sizes, device=device)
    assert result.check.reused_trials == 1 and result.check.outputs[0].unwritten == 2400


@pytest.mark.parametrize("where", ["candidate", "own_init"])
def test_kept_trials_give_way_before_a_check_is_sliced_or_reduced(judge, sizes, where):
    assert judge("x * 2", constants=sizes).status == "ok"
    short = "if kept_tensors():\n    raise MemoryError\n" + ("return x * 2" if where == "candidate" else "")
    result = judge("x * 2", constants=sizes, prelude=KEPT_TENSORS, **{where: short})
    assert outcome(result) == outcome(judge("x * 2", constants=sizes + UNKEPT))


@pytest.mark.parametrize("device", DEVICES)
def test_a_click_after_a_failed_check_reuses_its_trials(judge, sizes, device):
    problem = dict(reference="x * 2", candidate="x.abs() * 2", constants=sizes, device=device)
    failed = judge(**problem)
    clicked = judge(**problem, action="explain", fields=dict(element=ElementChoice(0, (3, 7))))
    assert (clicked.status, clicked.check.trials) == ("incorrect", failed.check.trials)
    assert (clicked.check.reused_trials, clicked.explanation.index) == (2, (3, 7))


def test_kept_trials_give_way_to_the_search_for_a_step(judge, sizes):
    short = "if found('StepSearch') and kept_tensors():\n    raise MemoryError\nreturn x.sin() * 3"
    result = judge("x.sin() * 2", short, constants=sizes, prelude=KEPT_TENSORS, action="explain")
    assert result.explanation.steps.agrees.name == "sin"


def test_a_failure_stands_although_the_job_passes_when_it_is_run_again_with_more_memory(judge, sizes):
    racy = """
        if not timed and found("Bench"):
            timed.append(True)
            raise MemoryError
        return x * 2 if timed else x * 3
    """
    result = judge("x * 2", racy, constants=sizes, prelude=f"{KEPT_TENSORS}timed = []", action="bench")
    assert result.status == "incorrect" and "out_of_memory" in {finding.code for finding in result.findings}


def request_for(problem="import torch", **fields):
    return Request("check", Source("new.py", "a"), Source("problem.py", textwrap.dedent(problem)), **fields)


def test_every_field_of_a_request_is_in_the_key_but_the_candidates():
    base, unrelated = request_for(), {"action", "candidate", "local_files", "timeout_s", "workloads"}
    unrelated |= {"arch", "stock_build", "element", "compile_modes", "cuda_graph", "time_if_wrong", "vary"}
    for name in set(Request.__struct_fields__) - unrelated - {"problem_files", "layout"}:
        assert job_key(replace(base, **{name: "changed"})) != job_key(base), name
    for name in CheckSettings.__struct_fields__:
        assert job_key(replace(base, check=replace(base.check, **{name: "changed"}))) != job_key(base), name
    edited = replace(base, action="bench", candidate=Source("b.py", "b"), local_files=(Source("b.cuh", ""),))
    assert job_key(edited) == job_key(base)


def test_the_problems_files_are_in_the_key_even_where_the_candidate_sends_them():
    old, new = Source("helper.py", "A = 1"), Source("helper.py", "A = 2")
    base = request_for(problem_files=(old,), local_files=(old,), layout=Layout(shared=True))
    changed = [replace(base, problem_files=(new,)), replace(base, local_files=(new,))]
    assert len({job_key(each) for each in (base, *changed)}) == 3
    assert job_key(replace(base, layout=Layout(Place(name="other.py"), shared=True))) == job_key(base)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("import torch.nn as nn\nfrom einops import rearrange\ndef f(input): return input", None),
        ("import numpy as np\nnp.random.default_rng(3)\nif __name__ == '__main__':\n    import os", None),
        ("import helper\nsizes = {}\ndef f(sizes): sizes[0] = 1", None),
        ("from time import time", "time"),
        ("def f():\n    import os", "os"),
        ("import my_installed_layers", "my_installed_layers"),
        ("import torch\ntorch.load('/data/w.pt')", "load"),
        ("from numpy import loadtxt as read", "loadtxt"),
        ("open('/data/scale').read()", "open"),
        ("import numpy as np\nnp.random.default_rng()", "default_rng"),
        ("tables = {}\ndef f(n): tables[n] = n", "tables"),
        ("def f():\n    global calls", "calls"),
    ],
)
def test_a_problem_that_reaches_outside_its_files_is_recognised(text, name):
    assert outside_dependence(request_for(text, problem_files=(Source("helper.py", "import math"),))) == name


def test_a_helper_may_reach_outside_and_a_module_of_the_candidates_may_stand_in_for_a_package():
    assert outside_dependence(request_for("import a", problem_files=(Source("a.py", "import time"),))) == "time"
    assert outside_dependence(request_for("import einops", local_files=(Source("einops.py", ""),))) == "einops"


def kept_trial(name, used_at):
    snapshot = Snapshot(b"", (Sealed(torch.empty(100, dtype=torch.uint8), 0, CPU),))
    return stores.KeptTrial(name, (), snapshot, None, {}, 0, 0, used_at)


def test_the_store_takes_a_share_of_the_free_memory_and_gives_it_back(monkeypatch):
    store, room, now = stores.Store(), 900, stores.time.monotonic()
    monkeypatch.setattr(stores.devices, "free_bytes", lambda device: room - store.bytes_on(device))

    def names():
        return [each.job for each in store._trials]

    for step, name in enumerate("abc"):
        store.add(kept_trial(name, now + step), spared_since=now)
    assert names() == ["a", "b"]  # those of one job do not push each other out
    store.add(kept_trial("d", now + 3), spared_since=now + 3)
    assert names() == ["b", "d"]
    room = 500
    assert store.make_way() and names() == ["d"]
    monkeypatch.setattr(stores, "UNUSED_LIMIT_S", -10)
    assert not store.make_way()


def test_kept_draws_give_the_weights_and_the_generator_of_a_plain_build():
    def build(seed, mode):
        torch.manual_seed(seed)
        with mode:
            model = nn.Sequential(nn.Linear(256, 256), nn.Linear(256, 256), nn.Embedding(256, 256))
        return checksum_of_all([*model.parameters(), torch.rand(1)])

    draws = KeptDraws()
    for seed in (0, 0, 1, 0):
        assert build(seed, draws.for_reference(seed)) == build(seed, torch.no_grad())
    assert len(draws._draws) == 6
    draws.clear()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
@pytest.mark.parametrize("count", [7, 1 << 20])
def test_a_checksum_shows_one_change_to_all_elements_and_ignores_where_they_lie(dtype, count, device):
    values = torch.rand(count + 1, device=device).to(dtype)[1:]
    changed = [values, -values, values * 2, values.flip(0), torch.zeros_like(values), torch.ones_like(values)]
    assert len({checksum(each) for each in changed}) == len(changed)
    assert checksum(values) == checksum(values.clone()) == checksum(torch.stack([values, values], 1)[:, 0])


LARGE = dict(reference="x * 2", constants="B, L = 4096, 4096 * 2", device="cuda:0")  # a truth of 256 MiB


@pytest.mark.gpu
def test_large_truths_stay_on_the_gpu_without_counting_as_a_peak_or_a_leak(judge, lasting_worker):
    unkept = judge(**LARGE | dict(constants=LARGE["constants"] + UNKEPT))
    first, second, third = (judge(**LARGE, candidate=each) for each in ("x * 2", "x + x", "2 * x"))
    assert [each.check.reused_trials for each in (first, second, third)] == [0, 5, 5]
    assert first.check.peak_memory_bytes == pytest.approx(unkept.check.peak_memory_bytes, rel=0.2)
    assert second.check.peak_memory_bytes <= 1.1 * first.check.peak_memory_bytes
    for index in ((0, 0), (3, 7)):
        clicked = judge(**LARGE, action="explain", fields=dict(element=ElementChoice(0, index)))
        assert clicked.check.reused_trials == 5
    judge("x * 2", action="shapes", device="cuda:0")
    assert judge(**LARGE).check.reused_trials == 0


@pytest.mark.gpu
def test_a_stray_write_on_the_gpu_is_not_carried_into_the_next_check(judge, lasting_worker):
    assert judge(**LARGE, seed=1).status == "ok"
    stray = "for each in kept_tensors():\n    each[(0,) * each.dim()] = 9\nreturn x * 2"
    judge(**LARGE, seed=1, candidate=stray, prelude=KEPT_TENSORS)
    result = judge(**LARGE, seed=1)
    assert (result.status, result.check.reused_trials) == ("ok", 0)


@pytest.mark.gpu
def test_a_candidate_gets_the_gpu_memory_that_was_kept(judge, lasting_worker):
    assert judge(**LARGE, seed=2).status == "ok"
    greedy = "if kept_tensors():\n    torch.empty(1 << 40, dtype=torch.uint8, device='cuda')\nreturn x * 2"
    result = judge(**LARGE, seed=2, candidate=greedy, prelude=KEPT_TENSORS)
    assert (result.status, result.reduced, result.check.truth) == ("ok", {}, "float64")
    assert "checked_in_slices" not in {finding.code for finding in result.findings}
    assert judge(**LARGE, seed=2).check.reused_trials == 0


def test_a_checksum_is_of_the_values_of_a_tensor_that_is_only_marked_as_negated():
    values = torch.randn(8, dtype=torch.cfloat)
    assert checksum(values.conj().imag) == checksum(-values.imag) != checksum(values.imag)
