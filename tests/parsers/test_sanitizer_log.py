from hypothesis import given
from hypothesis import strategies as st

from workbench.parsers import sanitizer_log

RACE = """\
========= COMPUTE-SANITIZER
========= Error: Race reported between Read access at block_sum(float)+0x850 in cuda.cu:14
=========     and Write access at block_sum(float)+0xa10 in my folder/cuda.cu:16 [896 hazards]
=========
The candidate ran to its end.
========= RACECHECK SUMMARY: 1 hazard displayed (1 error, 0 warnings)
"""
CLEAN = "========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n"


def test_a_race_names_both_accesses_once():
    (report,) = sanitizer_log.parse(RACE + RACE)
    assert report.accesses == ((("cuda.cu", 14),), (("my folder/cuda.cu", 16),))
    assert report.message == "A race on shared memory between a read and a write."


def test_a_severity_in_capitals_is_read():
    (report,) = sanitizer_log.parse(RACE.replace("Error: Race", "WARNING: Race"))
    assert (report.severity, len(report.accesses)) == ("warning", 2)


def test_a_deadlock_is_a_fault_on_its_line():
    (report,) = sanitizer_log.parse(
        "========= Deadlock detected in Cuda::barrier wait called by threads starting at (64,0,0) in block (3,0,0), "
        "(active mask: 0xffff), barrier address: 0x10 at stage(float *)+0x2a0 in cuda.cu:31\n"
    )
    assert (report.severity, report.accesses) == ("error", ((("cuda.cu", 31),),))
    assert "(64,0,0) in block (3,0,0)" in report.message


def test_only_a_summary_of_no_errors_is_a_pass():
    assert (sanitizer_log.parse(CLEAN), sanitizer_log.completed(CLEAN)) == ([], True)
    assert not sanitizer_log.completed(RACE)
    refused = "========= Error: Device not supported.\n========= ERROR SUMMARY: 1 error\n"
    assert not sanitizer_log.completed(refused)
    assert sanitizer_log.failure_reason(refused) == "Error: Device not supported."


@given(st.lists(st.text(st.characters(categories=["L", "N", "P", "Zs"])), min_size=6, max_size=6))
def test_what_the_candidate_prints_in_between_changes_nothing(noise):
    mixed = "".join(f"{line}\nprinted {text}\n" for line, text in zip(RACE.splitlines(), noise, strict=True))
    assert sanitizer_log.parse(mixed) == sanitizer_log.parse(RACE)


def test_a_bad_access_and_a_failed_assert_name_their_block_and_thread():
    log = (
        "cuda.cu:44: void asserts(float *): block: [7,1,0], thread: [4,0,2] Assertion `i != 900` failed.\n"
        "========= Invalid __global__ write of size 4 bytes\n"
        "=========     at stray(float *)+0x90 in cuda.cu:23\n"
        "=========     by thread (5,0,1) in block (8,2,0)\n"
        "=========     Access to 0x82ae76802600 is out of bounds\n"
    )
    (failed,), (access,) = sanitizer_log.failed_asserts(log), sanitizer_log.parse(log)
    assert (failed.accesses, failed.block, failed.thread) == (((("cuda.cu", 44),),), (7, 1, 0), (4, 0, 2))
    assert (access.accesses, access.block, access.thread) == (((("cuda.cu", 23),),), (8, 2, 0), (5, 0, 1))
    assert access.message == "Invalid __global__ write of size 4 bytes. Address is out of bounds."
