import pytest

from workbench.diagnostics import hints
from workbench.diagnostics.python_errors import runtime_hint


@pytest.mark.parametrize(
    ("what", "target", "cure"),
    [
        ("Instruction 'setmaxnreg.inc'", "sm_120", "code=sm_120a"),
        ("Instruction 'mma with block scale'", "sm_120", "code=sm_120a"),
        ("Feature '.kind::f8f6f4'", "sm_121", "code=sm_121a"),
        ("Instruction 'tcgen05.fence'", "sm_100", "code=sm_100a"),
        ("Instruction 'wgmma.fence'", "sm_90", "code=sm_90a"),
        ("Instruction 'wgmma.fence'", "sm_120", "only for Hopper"),
        ("Instruction 'mma with block scale'", "sm_100a", "RTX 5090"),
        ("Instruction 'setmaxnreg.dec'", "sm_89", "sm_89 does not have it"),
    ],
)
def test_the_cure_for_an_instruction_depends_on_the_target(what, target, cure):
    assert cure in hints.for_message(f"{what} not supported on .target '{target}'")


def test_a_launch_that_timed_out_names_the_displays_watchdog():
    assert "watchdog" in runtime_hint("RuntimeError", "CUDA error: the launch timed out and was terminated")
