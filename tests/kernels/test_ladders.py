"""The shipped kernels, through the engine, as a user runs them."""

import pytest

from workbench import catalog
from workbench.core.request import Request, Source

PROBLEMS = [problem.name for problem in catalog.problems()]
GPU_RUNGS = [kernel for name in PROBLEMS for kernel in catalog.kernels(name) if kernel.requires != "cpu"]
CUDA_RUNGS = [kernel for kernel in GPU_RUNGS if not kernel.is_triton]
TRITON_RUNGS = [kernel for kernel in GPU_RUNGS if kernel.is_triton]
CVAE_WIDTHS = {"INPUT": 784, "LABELS": 10}
TUNED_RUNGS = [kernel for kernel in CUDA_RUNGS if kernel.requires.startswith("sm_")]
ARCHITECTURES = {"cuda": ["sm_80"], "sm_80": ["sm_80", "sm_89", "sm_120"], "sm_90a": ["sm_90"]}
ABOUT_THE_PROBLEM = {"weak_problem", "few_outputs"}  # warnings that no kernel can avoid
ODD_SIZES = {
    "conv_groupnorm_lse": {"N": "1", "H": "3", "W": "8"},
    "cvae_loss": {"N": "3"},
    "deconv2d_softmax": {"N": "3", "H": "1", "W": "2"},
    "deconv3d_softmax": {"N": "1", "D": "3", "H": "2", "W": "7"},
    "separable_conv1d": {"N": "3", "L": "5"},
}
# Fewer steps for the interpreter, and still a last block that is not full.
NARROW = {"cvae_loss": {"INPUT": "40", "HIDDEN": "24"}, "separable_conv1d": {"N": "2", "C_IN": "20", "C_OUT": "9"}}
# More tiles than an H100 takes at once, so that a block that stays on its multiprocessor reuses its buffers.
MANY_TILES = {
    "conv_groupnorm_lse": {"N": "600", "H": "3", "W": "8"},
    "deconv2d_softmax": {"N": "4", "H": "64", "W": "64"},
    "separable_conv1d": {"N": "2", "L": "5000"},
}


def label(value):
    return f"{value.problem}-{value.name}" if isinstance(value, catalog.Kernel) else None


@pytest.fixture
def run_on_gpu(engine):
    def run(action, kernel, problem=None, **fields):
        if not kernel.suits(engine.environment().gpus[0]):
            pytest.skip(f"needs {kernel.requires}")
        problem = problem or catalog.problem(kernel.problem).source
        return engine.run(Request(action, kernel.source, problem, device="cuda:0", **fields))

    return run


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_ladder_climbs_from_the_starters_to_a_portable_tuned_rung(name):
    assert [kernel.requires for kernel in catalog.kernels(name)][:4] == ["cpu", "cuda", "cuda", "sm_80"]


@pytest.mark.parametrize("name", PROBLEMS)
def test_the_cpp_starter_is_correct_at_the_small_size_and_an_odd_one(engine, name):
    sources = catalog.starter(name, gpu=False).source, catalog.problem(name).source
    for overrides in ({}, ODD_SIZES[name]):
        result = engine.run(Request("check", *sources, device="cpu", size="small", overrides=overrides))
        assert result.status == "ok", result.summary
        assert {finding.code for finding in result.findings} <= ABOUT_THE_PROBLEM


@pytest.mark.parametrize(
    ("kernel", "arch"), [(kernel, arch) for kernel in CUDA_RUNGS for arch in ARCHITECTURES[kernel.requires]], ids=label
)
def test_a_rung_builds_the_fast_way_without_warnings(engine, kernel, arch):
    result = engine.run(Request("compile", kernel.source, arch=arch))
    assert result.status == "ok", result.summary
    assert [(build.kind, build.note) for build in result.builds if build.kind == "stock" or build.note] == []
    assert [each.message for each in result.diagnostics if each.tool in ("nvcc", "g++")] == []
    assert {resources.arch.removesuffix("a") for resources in result.kernels} == {arch}


@pytest.mark.parametrize("kernel", TRITON_RUNGS, ids=label)
@pytest.mark.recent_triton
def test_a_triton_rung_compiles_and_is_correct_in_the_interpreter(engine, kernel):
    problem = catalog.problem(kernel.problem).source
    overrides = ODD_SIZES[kernel.problem] | NARROW.get(kernel.problem, {})
    result = engine.run(Request("check", kernel.source, problem, device="cpu", size="small", overrides=overrides))
    assert result.status == "ok", result.summary
    assert {finding.code for finding in result.findings} - ABOUT_THE_PROBLEM == {"interpreted"}


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", GPU_RUNGS, ids=label)
def test_a_rung_is_correct_at_full_size(run_on_gpu, kernel):
    result = run_on_gpu("check", kernel, size="full")
    assert result.status == "ok", result.summary
    assert {finding.code for finding in result.findings} <= ABOUT_THE_PROBLEM


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", GPU_RUNGS, ids=label)
def test_a_rung_takes_every_size_and_layout(run_on_gpu, kernel):
    result = run_on_gpu("shapes", kernel, size="small")
    assert result.status == "ok", result.summary
    assert "no_sizes" not in {finding.code for finding in result.findings}
    # A case is skipped where the reference itself fails.
    # A tuned rung may refuse layers of other widths.
    own_widths = [case for case in result.shapes if all(case.sizes.get(k, v) == v for k, v in CVAE_WIDTHS.items())]
    assert {case.outcome for case in own_widths} <= {"ok", "skipped"}


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", GPU_RUNGS, ids=label)
def test_the_sanitizers_find_nothing_in_a_rung(run_on_gpu, kernel):
    result = run_on_gpu("sanitize", kernel, size="small")
    assert result.status == "ok", result.summary


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", [kernel for kernel in TUNED_RUNGS if kernel.problem in MANY_TILES], ids=label)
def test_a_block_does_not_race_from_one_tile_to_the_next(run_on_gpu, kernel):
    overrides = MANY_TILES[kernel.problem]
    result = run_on_gpu("sanitize", kernel, size="small", overrides=overrides, sanitizer_tools=("racecheck",))
    assert result.status == "ok", result.summary


@pytest.mark.gpu
@pytest.mark.parametrize("factor", [1e-9, 1e6])
@pytest.mark.parametrize("kernel", TUNED_RUNGS, ids=label)
def test_a_tuned_rung_keeps_its_precision_beyond_the_range_of_fp16(run_on_gpu, kernel, factor):
    """The first layer's weights shrink as the inputs grow, so that the result still depends on both."""
    problem = catalog.problem(kernel.problem).source
    text = f"""{problem.text}
plain_inputs, plain_init = get_inputs, Model.__init__

def get_inputs():
    first, *rest = plain_inputs()
    return [first * {factor}, *rest]

def scaled_init(self, *arguments):
    plain_init(self, *arguments)
    weight = next(parameter for name, parameter in self.named_parameters() if name.endswith("weight"))
    weight.data[:, : globals().get("INPUT")] /= {factor}

Model.__init__ = scaled_init
"""
    result = run_on_gpu("check", kernel, Source(problem.name, text), size="small")
    assert result.status == "ok", result.summary
    assert "weak_problem" not in {finding.code for finding in result.findings}


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", TUNED_RUNGS, ids=label)
def test_a_tuned_rung_refuses_other_channel_counts(run_on_gpu, kernel):
    overrides = {"HIDDEN": "96"} if kernel.problem == "cvae_loss" else {"C_OUT": "48"}
    result = run_on_gpu("check", kernel, size="small", overrides=overrides)
    assert result.status == "runtime_error"
    assert "this kernel supports only" in result.summary
