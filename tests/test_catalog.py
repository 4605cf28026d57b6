import pytest

from workbench import catalog
from workbench.core.environment import Gpu
from workbench.core.request import Source
from workbench.source import constants


@pytest.mark.parametrize("problem", catalog.problems(), ids=lambda problem: problem.name)
def test_the_small_preset_shrinks_only_batch_and_spatial_sizes(problem):
    full = constants.constants(problem.source.text)
    small = constants.presets(problem.source.text)["small"]
    assert small.keys() <= {"N", "D", "H", "W", "L"}
    assert all(value < int(full[name]) for name, value in small.items())


@pytest.mark.parametrize(
    ("requires", "suited"),
    [
        ("cpu", [None]),
        ("cuda", ["sm_75", "sm_89", "sm_90", "sm_120"]),
        ("sm_80", ["sm_89", "sm_90", "sm_120"]),
        ("sm_90a", ["sm_90"]),
    ],
)
def test_a_kernel_suits_the_devices_that_run_it(requires, suited):
    kernel = catalog.Kernel("problem", "name", "", requires, Source("name.py", ""))
    archs = [None, "sm_75", "sm_89", "sm_90", "sm_120"]
    assert [arch for arch in archs if kernel.suits(arch and Gpu("cuda:0", "card", arch, 0))] == suited
