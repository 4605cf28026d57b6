"""Finding toolkits and compilers. Folders and scripts stand in for the installs that this machine does not have."""

import os
import sys

import pytest

from workbench.compiler.base import host_compilers, toolchain, toolkits
from workbench.compiler.base.errors import ToolMissing


def script(path, body=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


def toolkit_in(home, version, include="include"):
    script(home / "bin" / "nvcc")
    (home / include / "crt").mkdir(parents=True)
    (home / include / "cuda_runtime_api.h").write_text(f"#define CUDART_VERSION  {version}\n")
    (home / include / "crt" / "host_config.h").write_text("#error gcc versions later than 14 are not supported!\n")
    return home


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A torch for CUDA 12.8, with no wheel, compiler or toolkit but those that the test puts below the folder."""
    for variable in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "CXX", "CC", "NVCC_CCBIN", "NVCC_PREPEND_FLAGS"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path / "path"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    everywhere = toolkits.homes
    monkeypatch.setattr(toolkits, "homes", lambda cuda: [one for one in everywhere(cuda) if tmp_path in one.parents])
    monkeypatch.setattr(toolchain, "torch_cuda_version", lambda: "12.8")
    monkeypatch.setattr(toolchain, "wheel_home", lambda: None)
    monkeypatch.setattr(toolchain, "_wheel_folders", lambda pattern: sorted((tmp_path / "nvidia").glob(pattern)))
    monkeypatch.setattr(toolchain, "find_toolkit", toolchain.find_toolkit.__wrapped__)
    return tmp_path


def test_a_toolkit_of_another_cuda_is_refused_by_name_with_a_command_that_works(machine, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolkit_in(machine / "cuda-13", 13000)))
    with pytest.raises(ToolMissing, match=r"cuda-13 is CUDA 13\.0, which does not match torch's CUDA 12\.8") as refusal:
        toolchain.toolkit()
    own = toolkits.own_home("12.8")
    assert f"conda create -y -p {own} -c conda-forge cuda-version=12.8 cuda-nvcc" in str(refusal.value)
    assert toolchain.find_cuda_home() is None
    toolkit_in(own, 12080)
    assert toolchain.cuda_home() == own


@pytest.mark.slow
def test_condas_headers_are_found_under_targets(machine, monkeypatch):
    include = f"targets/{os.uname().machine}-linux/include"
    monkeypatch.setenv("CONDA_PREFIX", str(toolkit_in(machine / "env", 12060, include)))
    assert toolchain.toolkit() == (machine / "env", machine / "env" / include, "12.6")


@pytest.mark.slow
def test_nvcc_is_asked_for_the_toolkit_behind_a_script(tmp_path):
    real = toolchain.toolkit()
    script(tmp_path / "bin" / "nvcc", f'exec "{real.nvcc}" "$@"')
    assert toolkits.at(tmp_path) == (real.home.resolve(), real.include.resolve(), real.version)


def test_the_listers_of_cuda_13_serve_a_torch_for_cuda_12(machine):
    lister = script(machine / "nvidia" / "cu13" / "bin" / "cuobjdump")
    assert toolchain.find_tool("cuobjdump") == lister


def test_a_sanitizer_wheel_without_its_launcher_hides_no_other(machine, monkeypatch):
    wheel = machine / "nvidia" / "cu13"
    monkeypatch.setattr(toolchain, "wheel_home", lambda: wheel)
    from_wheel = script(wheel / "compute-sanitizer" / "compute-sanitizer")
    script(wheel / "bin" / "compute-sanitizer")
    system = script(machine / "path" / "compute-sanitizer")
    monkeypatch.setattr(toolchain.sysconfig, "get_path", lambda name: str(machine / "scripts"))
    assert toolchain.find_tool("compute-sanitizer") == system
    script(wheel / "compute-sanitizer" / "TreeLauncherSubreaper")
    assert toolchain.find_tool("compute-sanitizer") == from_wheel


def test_a_launcher_in_cxx_is_skipped(machine, monkeypatch):
    compiler = script(machine / "path" / "g++", "echo 12")
    monkeypatch.setenv("CXX", "ccache g++")
    assert toolchain.cxx() == compiler
    monkeypatch.setenv("CXX", "g++ -m32")
    with pytest.raises(ToolMissing, match="must name one compiler"):
        toolchain.cxx()


def test_a_compiler_too_new_for_nvcc_is_named_or_replaced(machine, monkeypatch):
    monkeypatch.setenv("CUDA_HOME", str(toolkit_in(machine / "cuda", 12080)))
    script(machine / "path" / "c++", "echo 16")
    with pytest.raises(ToolMissing, match=r"nvcc 12\.8 accepts g\+\+ up to 14, and .*c\+\+ is 16\. Install g\+\+-14"):
        host_compilers.require_accepted(toolchain.toolkit())

    older = script(machine / "path" / "g++-13", "echo 13")
    host_compilers.require_accepted(toolchain.toolkit())
    assert (toolchain.cxx(), toolchain.nvcc_host_compiler()) == (older, older)

    gcc, twin = (script(machine / "gcc" / name, "echo 12.2.0") for name in ("my-gcc", "my-g++"))
    monkeypatch.setenv("CC", str(gcc))
    assert (toolchain.cxx(), toolchain.nvcc_host_compiler()) == (twin, gcc)
    monkeypatch.setenv("NVCC_PREPEND_FLAGS", f"-ccbin={twin}")
    assert toolchain.nvcc_host_compiler() is None


@pytest.mark.slow
def test_headers_are_precompiled_again_only_for_a_folder_that_hides_one(tmp_path, monkeypatch):
    monkeypatch.delenv("CPATH", raising=False)
    header, build = toolchain.header_identity(), toolchain.identity(False)
    (tmp_path / "my_own_library.h").touch()
    monkeypatch.setenv("CPATH", str(tmp_path))
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--use_fast_math")
    assert toolchain.header_identity() == header
    assert toolchain.identity(False) != build
    (tmp_path / "vector").touch()
    assert toolchain.header_identity() != header


def test_the_remedy_for_cuda_13_is_the_wheel_of_torchs_own_version():
    assert toolkits.remedy("13.2").endswith(
        f"{sys.executable} -m pip install 'cuda-toolkit[nvcc,cccl,crt,nvvm]==13.2.*'"
    )
