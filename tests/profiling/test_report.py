"""The ranking, on what Nsight Compute recorded of the planted kernels."""

import pytest

from tests.profiling import planted
from workbench.parsers import ncu_output, sass
from workbench.profiling import comparison, kernel_code
from workbench.profiling.completeness import is_complete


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
    barrier = planted.CANDIDATE.text.split("\n").index("    __syncthreads();", hottest.line) + 1
    assert (hottest.note, second.note) == ("waits for global memory", f"waits at a barrier (line {barrier})")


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


def has_all_counters(pages):
    return is_complete(ncu_output.parse_instructions(pages["sass"]), ncu_output.parse_metrics(pages["raw"]))


def test_every_recording_is_complete_and_an_empty_page_is_not():
    assert all(map(has_all_counters, planted.recordings().values()))
    assert not any(has_all_counters(planted.recordings()["spill"] | {page: ""}) for page in ("sass", "raw"))


@pytest.mark.parametrize(
    ("kernel", "page", "counter"),
    [
        ("spill", "raw", "issue_active"),
        ("bank_conflict", "raw", "l1tex__throughput"),
        ("float64_literal", "raw", "pipe_xu"),
        ("float64_literal", "raw", "pipe_fp64"),
        ("strided_load", "sass", "Sectors Global"),
        ("strided_load_mended", "sass", "Global Ideal"),
        ("bank_conflict", "sass", "Wavefronts Shared"),
        ("spill", "sass", "Sectors Local"),
        ("divergent_branch", "sass", "Thread Instructions"),
        ("one_load_a_thread", "sass", "stall_"),
    ],
)
def test_a_report_that_lacks_the_counter_of_a_fault_is_not_used(kernel, page, counter):
    pages = planted.recordings()[kernel]
    assert not has_all_counters(pages | {page: pages[page].replace(counter, "other")})


@pytest.mark.parametrize(
    ("kernel", "metrics", "words"),
    [
        ("bank_conflict_mended", {}, "bound by device memory"),
        ("divergent_branch_mended", {}, "bound by instruction issue"),
        ("bank_conflict_mended", {"l1tex__throughput.avg.pct_of_peak_sustained_active": 99}, "from registers"),
    ],
)
def test_a_kernel_with_no_fault_is_told_what_bounds_it(kernel, metrics, words):
    profile = planted.recorded_profile(kernel, metrics)
    assert not profile.bottlenecks and words in profile.all_clear


def test_a_block_of_one_thread_is_a_fault_although_no_branch_diverges():
    profile = planted.recorded_profile("divergent_branch_mended", {"launch__block_size": 1})
    assert profile.bottlenecks[0].cause == "small_block"


def test_two_profiles_say_which_findings_went_stayed_or_came():
    load, store, conflict = map(planted.recorded_profile, ("strided_load", "strided_store", "bank_conflict"))
    assert "Still there: Uncoalesced store" in comparison.sentence(load, store)
    assert comparison.sentence(store, conflict).endswith(
        "No longer among the findings: Uncoalesced store, 8× the sectors needed. New: 32-way bank conflict."
    )
