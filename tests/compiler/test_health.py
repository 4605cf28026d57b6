import pytest

from workbench.compiler import health
from workbench.compiler.base import toolchain, toolkits

pytestmark = pytest.mark.slow


def inspected(archs=("sm_90",)):
    return {component.name: component for component in health.components(archs)}


def test_this_machine_builds():
    assert [name for name, component in inspected().items() if component.state == "missing"] == []


def test_a_version_is_not_read_from_a_path(tmp_path, monkeypatch):
    tool = tmp_path / "cuda-gdb"
    tool.write_text("#!/bin/sh\necho exec: /opt/bin/cuda-gdb-python3.12-tui\necho NVIDIA cuda-gdb 13.0\n")
    tool.chmod(0o755)
    find_tool = toolchain.find_tool
    monkeypatch.setattr(toolchain, "find_tool", lambda name: tool if name == tool.name else find_tool(name))
    assert inspected()["cuda-gdb"].detail == f"13.0 at {tool}"


@pytest.mark.parametrize(("name", "state"), [("ncu", "optional"), ("ninja", "missing")])
def test_a_tool_that_is_there_but_does_not_start_is_not_well(tmp_path, monkeypatch, name, state):
    """A toolkit's ncu is a script, which stays when Nsight Compute itself is left out."""
    tool = tmp_path / name
    tool.write_text("#!/bin/sh\necho its folder is not under cuda-12.8 >&2\nexit 1\n")
    tool.chmod(0o755)
    find_tool = toolchain.find_tool
    monkeypatch.setattr(toolchain, "find_tool", lambda name: tool if name == tool.name else find_tool(name))
    component = inspected()[name]
    assert component.state == state and component.remedy
    assert component.detail.startswith(f"{tool} does not start: its folder is not under cuda-12.8")


def test_a_missing_compiler_comes_with_a_remedy(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    components = inspected()
    assert (components["nvcc"].state, components["g++"].state) == ("ok", "missing")
    assert "no-such-compiler" in components["g++"].detail
    assert "apt install g++" in components["g++"].remedy


def test_tools_that_are_all_there_but_cannot_build_are_not_well(monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--no-such-option")
    trial = inspected()["Trial build"]
    assert trial.state == "missing"
    assert "--no-such-option" in trial.detail


def test_an_nvcc_that_the_headers_refuse_is_not_well(tmp_path, monkeypatch):
    if toolkits.major(toolchain.toolkit().version) < 13:
        pytest.skip("the headers of CUDA 12 do not check")
    (tmp_path / "newer.h").write_text("#undef __CUDACC_VER_MINOR__\n#define __CUDACC_VER_MINOR__ 99\n")
    monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-include {tmp_path / 'newer.h'}")
    trial = inspected()["Trial build"]
    assert "incompatible" in trial.detail and "cuda-toolkit[" in trial.remedy


def test_a_cache_that_cannot_be_written_is_not_well(tmp_path, monkeypatch):
    (tmp_path / "a file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a file"))
    assert "XDG_CACHE_HOME" in inspected()["Trial build"].remedy


def test_a_gpu_that_nvcc_does_not_serve_is_not_well():
    nvcc = inspected(["sm_35"])["nvcc"]
    assert (nvcc.state, "cannot build for sm_35" in nvcc.remedy) == ("missing", True)
