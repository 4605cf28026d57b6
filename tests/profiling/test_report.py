"""The ranking, on what Nsight Compute recorded of the planted kernels."""

import pytest

from tests.profiling import planted
from workbench.parsers import ncu_output, sass
from workbench.profiling import comparison, kernel_code, report


def time_of(kernel):
    return ncu_output.parse_metrics(planted.recordings()[kernel]["raw"])["gpu__time_duration.sum"]


@pytest.mark.parametrize("kernel", planted.CAUSES)
def test_a_planted_fault_is_named_first_and_on_its_line(kernel):
    first = planted.recorded_profile(kernel).bottlenecks[0]
    assert first.cause == planted.CAUSES[kernel] and first.line in planted.lines_to_blame(kernel)


@pytest.mark.parametrize("mended", [*planted.MENDED, "triton strided_load_mended"])
def test_a_mended_kernel_is_not_flagged_and_gains_about_what_was_estimated(mended):
    profile, faulty = planted.recorded_profile(mended), mended.removesuffix("_mended")
    assert not profile.bottlenecks and not [cost for cost in profile.lines if cost.has_fault]
    estimate = planted.recorded_profile(faulty).bottlenecks[0].gain
    assert estimate == pytest.approx(1 - time_of(mended) / time_of(faulty), abs=0.1)


@pytest.mark.parametrize("kernel", [*planted.CAUSES, *planted.MENDED, "triton strided_load"])
def test_the_figures_of_every_line_equal_nsight_computes_own(kernel):
    own = planted.ncu_line_figures(planted.recordings()[kernel]["source"])
    assert own and planted.line_figures(planted.recorded_profile(kernel)) == own


@pytest.mark.parametrize(
    ("kernel", "note"),
    [
        ("strided_load", "uncoalesced load: 8× the sectors"),
        ("strided_store", "uncoalesced store: 8× the sectors"),
        ("bank_conflict", "32-way bank conflict"),
        ("divergent_branch", "divergent: 16 of 32 threads active"),
        ("float64_literal", "float64: 0.999 is a double"),
    ],
)
def test_a_faulty_line_has_a_note_with_its_factor(kernel, note):
    notes = {cost.line: cost.note for cost in planted.recorded_profile(kernel).lines if cost.has_fault}
    assert notes == {planted.lines_to_blame(kernel)[0]: note}


def test_a_hot_line_without_a_fault_names_its_main_stall():
    hottest, second, *_ = planted.recorded_profile("bank_conflict_mended").lines
    assert (hottest.note, second.note) == ("waits for global memory", "waits at a barrier")


def test_triton_is_placed_on_its_python_lines_even_inside_its_library():
    first = planted.recorded_profile("triton strided_load").bottlenecks[0]
    assert [first.line] == planted.lines_to_blame("strided_load", planted.TRITON_CANDIDATE)
    hottest = planted.recorded_profile("triton strided_load_mended").lines[0]
    assert "tl.sum" in planted.TRITON_CANDIDATE.text.split("\n")[hottest.line - 1] and hottest.share > 0.8


@pytest.mark.parametrize(
    ("kernel", "limit"),
    [("spill_mended", "registers"), ("large_tile", "shared memory"), ("small_grid", "grid"), ("spill", None)],
)
def test_occupancy_says_what_limits_it(kernel, limit):
    occupancy = planted.recorded_profile(kernel).occupancy
    assert occupancy.limited_by == limit and 0 < occupancy.achieved <= occupancy.allowed + 0.01


def test_counts_go_onto_the_listing_with_the_same_instructions_and_no_other():
    right, wrong = (planted.recorded_profile(kernel).listing for kernel in ("bank_conflict", "strided_load"))
    counted = ncu_output.parse_instructions(planted.recordings()["bank_conflict"]["sass"])
    listing, _ = kernel_code.with_counters("k", "sm_90", [wrong, right], counted, lambda *_: None)
    assert listing == right
    assert dict(sass.instruction_mix(listing))["shared memory"] == 2 * 4096 * 4096 // 32


def test_a_report_that_lacks_metrics_or_instructions_is_not_used():
    pages = planted.recordings()["spill"]
    counted, metrics = ncu_output.parse_instructions(pages["sass"]), ncu_output.parse_metrics(pages["raw"])
    assert report.is_complete(counted, metrics)
    assert not report.is_complete(
        counted, {name: value for name, value in metrics.items() if "issue_active" not in name}
    )
    assert not report.is_complete([], metrics) and not report.is_complete(counted, ncu_output.parse_metrics(""))


def test_two_profiles_say_which_findings_went_stayed_or_came():
    load, store, conflict = map(planted.recorded_profile, ("strided_load", "strided_store", "bank_conflict"))
    assert "Still there: Uncoalesced store" in comparison.sentence(load, store)
    assert comparison.sentence(store, conflict).endswith(
        "No longer among the findings: Uncoalesced store, 8× the sectors needed. New: 32-way bank conflict."
    )
