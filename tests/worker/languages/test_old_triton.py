"""With a Triton from before the ones that the workbench can watch, nothing is said to be compiled."""

import os

import pytest

from workbench.engine import Engine


@pytest.mark.slow
def test_an_old_triton_is_named_and_nothing_is_compiled_or_interpreted(tile, tmp_path):
    (tmp_path / "triton-3.4.0.dist-info").mkdir()
    (tmp_path / "triton-3.4.0.dist-info" / "METADATA").write_text("Name: triton\nVersion: 3.4.0\n")
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    with Engine(variables={"PYTHONPATH": path}) as tile.engine:
        results = [tile.run(action, device="cpu") for action in ("compile", "assembly", "check")]
    assert [(result.status, "With Triton 3.4.0" in result.summary) for result in results] == [("not_checked", True)] * 3
