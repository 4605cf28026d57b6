import pytest

from workbench.compiler.base import architectures
from workbench.core.request import Request, Source

CONTAINER = "7.5 8.0 8.6 9.0 10.0 12.0+PTX"


@pytest.mark.parametrize(
    ("inherited", "fields", "gpu", "expected"),
    [
        (CONTAINER, {"arch": "sm_80"}, "sm_90", "sm_80"),
        ("9.0a", {"arch": "sm_90"}, "sm_90", "sm_90"),
        (CONTAINER, {}, "sm_89", "sm_89"),
        ("8.0;9.0;9.0a", {}, "sm_90", "sm_90a"),
        ("9.0a", {"gpu_arch": "sm_90"}, None, "sm_90a"),
        ("9.0a", {}, "sm_120", "sm_120"),
        (CONTAINER, {}, None, "sm_90"),
        ("Ada", {}, None, "sm_89"),
        ("native", {}, None, "sm_90"),
        ("nonsense", {}, "sm_86", "sm_86"),
    ],
)
def test_the_users_choice_comes_first_then_the_gpu_then_the_environment(monkeypatch, inherited, fields, gpu, expected):
    monkeypatch.setenv(architectures.VARIABLE, inherited)
    assert architectures.target(Request("compile", Source("a.py", ""), **fields), gpu) == expected


@pytest.mark.parametrize(
    ("arch", "chosen", "own_list", "expected"),
    [
        ("sm_120f", True, "", "12.0f+PTX"),
        ("sm_90", False, CONTAINER, "9.0+PTX"),
        ("sm_90", True, "9.0a", "9.0a+PTX"),
        ("sm_120f", True, "12.0a", "12.0f+PTX"),
        ("sm_80", True, "Hopper", "8.0+PTX"),
        ("sm_89", False, CONTAINER, "8.6"),
        ("sm_90", False, "7.5+PTX;8.6", "7.5+PTX"),
        ("sm_90", False, "8.0;8.6", "8.6"),  # it fails on this GPU, as it does outside the workbench
    ],
)
def test_a_build_has_one_target(arch, chosen, own_list, expected):
    assert architectures.for_build(arch, chosen, own_list) == expected


def test_a_family_target_has_its_flags():
    assert architectures.gencode("12.0f+PTX") == (
        "-gencode=arch=compute_120f,code=compute_120f",
        "-gencode=arch=compute_120f,code=sm_120f",
    )


def test_a_mistake_in_the_candidates_own_list_is_named():
    with pytest.raises(ValueError, match=r"\(sm_90\)"):
        architectures.for_build("sm_90", False, "sm_90")
