"""Tracing a wait to its cause, on pieces of SASS as the tuned deconv2d_softmax rungs have them."""

import pytest

from tests.profiling import planted
from workbench.core.performance import Listing
from workbench.parsers import ncu_output, sass
from workbench.parsers.ncu_output import Counted
from workbench.profiling import report, text
from workbench.profiling.kernel_code import Instruction, KernelCode

POLL = "SYNCS.PHASECHK.TRANS64.TRYWAIT P0, [R160+URZ+0x17cd0], R7"
LOAD, STORE = "LDG.E.128 R8, desc[UR6][R2.64]", "@P0 STG.E desc[UR6][R12.64], R47"


def profile_of(instructions, stall, metrics=None, sectors=0, callers=()):
    """Each instruction has a line of its own, and only the last one waits. No unit is busy, unless `metrics` say so."""
    listed = []
    for row, each in enumerate(instructions):
        waits = {stall: 100} if row == len(instructions) - 1 else {}
        accessed = sectors if "G.E" in each else 0
        counted = Counted(each, sum(waits.values()), waits, 1, 32, accessed, accessed)
        listed.append(Instruction(sass.decode(each), ("k.py", row + 1), row, counted, frozenset(callers)))
    recorded = ncu_output.parse_metrics(planted.recordings()["bank_conflict_mended"]["raw"])
    idle = {name: 1 for name in recorded if "pct_of_peak" in name and "warps_active" not in name}
    code = KernelCode(Listing("k", "sass", "sm_90", ()), listed, {})
    return report.from_counters(code, recorded | idle | (metrics or {}))


@pytest.mark.parametrize(
    ("instructions", "reported", "stall", "note"),
    [
        ([POLL, "IABS R6, R22", "@!P0 BRA 0x1450"], "long_sb", "mbarrier", "waits at an mbarrier"),
        ([LOAD, STORE, "FMNMX R12, RZ, |R11|, !PT"], "long_sb", "long_sb", "waits for global memory"),
        ([STORE, "FADD R1, R2, R3", "FFMA R47, R25, R35, 0.5"], "long_sb", "operands", "to read its registers"),
        ([STORE, "FADD R1, R2, R3", "IADD3.X R13, R5, R6, RZ"], "long_sb", "operands", "to read its registers"),
        (["BAR.SYNC 0x1, 0x100", "FADD R1, R2, R3", "F2I R11, R11"], "barrier", "barrier", "waits at a barrier"),
    ],
)
def test_a_wait_is_named_for_its_cause_and_points_to_its_line(instructions, reported, stall, note):
    profile = profile_of(instructions, reported)
    assert [(found.stall, found.line) for found in profile.bottlenecks if found.stall] == [(stall, 1)]
    hottest = profile.lines[0]
    assert hottest.note.endswith(f"{note} (line 1)")
    assert (hottest.line, hottest.stall, hottest.samples) == (3, reported, 100)


@pytest.mark.parametrize(
    "instructions",
    [
        [POLL, "ISETP.NE.AND P0, PT, R4, RZ, PT", "@!P0 BRA 0x1450"],
        [LOAD, "MOV R9, RZ", "FADD R1, R9, R3"],
        [STORE, "MOV R47, RZ", "FFMA R47, R25, R35, 0.5"],
    ],
)
def test_an_instruction_whose_register_was_replaced_since_is_not_blamed(instructions):
    assert profile_of(instructions, "long_sb").lines[0].note == "waits for global memory"


def test_a_hot_line_in_an_inlined_function_names_its_caller():
    profile = profile_of(["MUFU.EX2 R1, R1"], "wait", callers=[("k.py", 40)])
    assert any(line.startswith("100% k.py:1 (called from line 40): ") for line in text.lines(profile, {}))


@pytest.mark.parametrize(("access", "advice"), [(STORE, "write each value once"), (LOAD, "reuse more")])
def test_a_kernel_that_mostly_stores_is_not_told_to_reuse_its_loads(access, advice):
    busy = {"lts__throughput.avg.pct_of_peak_sustained_elapsed": 81}
    assert advice in profile_of([access], "lg", busy, sectors=4).bound
