"""Installed away from the checkout, the package has its files and works."""

import json
import os
import subprocess
import sys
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
