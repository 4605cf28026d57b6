"""With a Triton from before the ones that the workbench can watch, nothing is said to be compiled."""

import importlib.metadata
import os

import pytest

from workbench.engine import Engine


@pytest.fixture
def old_tile(tile, tmp_path):
    """Its workers take the installed Triton for 3.4."""
    record = tmp_path / "triton-3.4.0.dist-info"
    record.mkdir()
    (record / "METADATA").write_text("Name: triton\nVersion: 3.4.0\n")
    # Triton finds its backends there.
    (record / "entry_points.txt").write_text(importlib.metadata.distribution("triton").read_text("entry_points.txt"))
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with Engine(variables={"PYTHONPATH": path}) as tile.engine:
        yield tile


def test_an_old_triton_is_named_and_nothing_is_compiled_or_interpreted(old_tile):
    results = [old_tile.run(action) for action in ("compile", "assembly", "check")]
    assert [(result.status, "With Triton 3.4.0" in result.summary) for result in results] == [("not_checked", True)] * 3
    typed = old_tile.run("lint", "y = x * scael")
    assert (typed.status, [each.tool for each in typed.diagnostics]) == ("not_checked", ["pyflakes"])
    [triton] = (each for each in old_tile.engine.environment().components if each.name == "Triton")
    assert (triton.state, triton.detail) == ("optional", results[0].summary)


@pytest.mark.gpu
def test_on_a_gpu_an_old_triton_gets_a_verdict_with_a_note(old_tile):
    results = [old_tile.run("check", body, device="cuda:0", arch=None) for body in ("y = x * scale", "y = x")]
    assert [result.status for result in results] == ["ok", "incorrect"], [result.summary for result in results]
    assert [finding.code for finding in results[0].findings] == ["old_triton"]
    assert old_tile.run("compile", device="cuda:0", arch=None).status == "not_checked"
