"""Set-up chooses what suits the machine. Installed away from the checkout, the package has its files and works."""

import json
import os
import platform
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[1]


@pytest.mark.slow
def test_an_installed_wheel_has_its_files_and_runs_a_check(tmp_path):
    def run(*command, **environment):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    site = tmp_path / "site"
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", "--no-deps", "--no-index", "--no-build-isolation", "--wheel-dir", tmp_path, CHECKOUT)
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", "--target", site, *tmp_path.glob("*.whl"))

    for folder in ("problems", "kernels", "resources", "docs"):
        shipped = {path.name for path in (CHECKOUT / folder).rglob("*.*") if "__pycache__" not in path.parts}
        assert shipped
        assert shipped <= {path.name for path in (site / "workbench" / "data" / folder).rglob("*.*")}

    program = site / "bin" / "kernel-workbench"
    problem = json.loads(run(program, "problems", "--json", PYTHONPATH=str(site)))["problems"][-1]
    starter = problem["kernels"][0]["path"]
    assert Path(starter).is_relative_to(site)
    result = json.loads(run(program, "check", problem["name"], starter, "--json", PYTHONPATH=str(site)))
    assert (result["status"], result["findings"]) == ("ok", [])


@pytest.mark.slow
def test_the_headless_wheel_is_the_same_package_without_qt(tmp_path):
    def build(project):
        command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path / project.name]
        subprocess.run(command, cwd=project, check=True, capture_output=True)
        wheel = zipfile.ZipFile(next((tmp_path / project.name).glob("*.whl")))
        metadata = wheel.read(next(name for name in wheel.namelist() if name.endswith("/METADATA"))).decode()
        return set(wheel.namelist()), set(metadata.splitlines())

    (files, metadata), (headless_files, headless_metadata) = build(CHECKOUT), build(CHECKOUT / "headless")
    assert headless_files == files
    assert headless_metadata < metadata
    assert "Requires-Dist: torch>=2.8" in headless_metadata
    assert [line for line in headless_metadata if re.search("(?i)pyside|pyqt", line) and "extra" not in line] == []


def requirements_for(tmp_path, driver, *arguments, torch_cuda=None, torch_version="2.9.1"):
    """What set-up would install, with this answer from nvidia-smi. -S hides the torch that is installed here."""
    if driver:
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\nprintf '{driver}\\n'\n")
        (tmp_path / "nvidia-smi").chmod(0o755)
    if torch_cuda:
        (tmp_path / "torch").mkdir()
        (tmp_path / "torch" / "__init__.py").touch()
        (tmp_path / "torch" / "version.py").write_text(
            f"__version__ = '{torch_version}'\ncuda: Optional[str] = '{torch_cuda}'\n"
        )
    command = [sys.executable, "-S", CHECKOUT / "scripts" / "requirements.py", *arguments]
    environment = os.environ | {"PATH": str(tmp_path), "PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    return done.stdout.split() if done.returncode == 0 else done.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the default builds of torch differ by processor")
@pytest.mark.parametrize(
    ("driver", "torch", "has_nvcc_wheel"),
    [
        (None, "torch>=2.11", True),
        ("580.65.06, 8.9", "torch>=2.11", True),
        ("570.86.15, 8.9", "torch>=2.8,<2.11", False),
        ("580.65.06, 9.0\\n580.65.06, 7.0", "torch>=2.8,<2.11", False),
    ],
)
def test_set_up_chooses_the_torch_that_the_driver_and_every_card_run(tmp_path, driver, torch, has_nvcc_wheel):
    listed = requirements_for(tmp_path, driver)
    assert listed[0] == torch
    assert any(each.startswith("cuda-toolkit") for each in listed) == has_nvcc_wheel


@pytest.mark.parametrize(("driver", "says"), [("470.256.02", "Update it to 525"), ("570.86.15, 6.1", "sm_61")])
def test_set_up_downloads_nothing_that_cannot_run(tmp_path, driver, says):
    assert says in requirements_for(tmp_path, driver)


def test_the_users_own_torch_stays_whatever_the_card(tmp_path):
    assert requirements_for(tmp_path, "570.86.15, 6.1", torch_cuda="12.6")[0] == "torch>=2.8"


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the default builds of torch differ by processor")
def test_a_torch_that_is_too_old_to_stay_gives_way_to_one_that_the_driver_runs(tmp_path):
    listed = requirements_for(tmp_path, "550.54.14, 8.9", torch_cuda="12.4", torch_version="2.6.0+cu124")
    assert listed[0] == "torch>=2.8,<2.11"


def test_the_users_own_torch_gets_the_nvcc_of_its_very_cuda(tmp_path):
    listed = requirements_for(tmp_path, "580.65.06, 9.0", torch_cuda="13.0")
    assert listed[:2] == ["torch>=2.8", "cuda-toolkit[nvcc,cccl,crt,nvvm]==13.0.*"]


def test_the_tests_go_without_the_sanitizer_only_where_there_is_no_gpu(tmp_path):
    (sanitizer,) = requirements_for(tmp_path, None, "--sanitizer", "only")
    for_tests = requirements_for(tmp_path, None, "dev", "--sanitizer", "with-gpu")
    assert sanitizer not in for_tests
    assert {"pytest", "ray>=2.40"} <= set(for_tests)
    assert sanitizer in requirements_for(tmp_path, "580.65.06, 9.0", "dev", "--sanitizer", "with-gpu")
