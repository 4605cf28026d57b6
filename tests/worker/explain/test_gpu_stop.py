"""Core dumps that were recorded on an H100, against a new build of their kernels."""

import lzma
import shutil
from pathlib import Path

import pytest

from workbench.compiler.base import toolchain
from workbench.compiler.base.recipe import read_call
from workbench.core.request import Source
from workbench.parsers import gpu_core_dump
from workbench.parsers.elf import NotElf
from workbench.worker.explain.gpu_stop import explain_dump
from workbench.worker.explain.job_notes import JobNotes, Library

DUMPS = Path(__file__).parent / "dumps"


def dump(name):
    return lzma.decompress((DUMPS / f"{name}.core.xz").read_bytes())


def notes_for(folder, *flags):
    if toolchain.torch_cuda_version() != "13.0":
        pytest.skip("another nvcc makes other instructions than the recorded ones")
    source = Path(shutil.copy(DUMPS / "kernels.cu", folder))
    recipe = read_call("load", ("kernels", [source]), {"extra_cuda_cflags": list(flags)}, folder)
    library = Library(source, source, 0, recipe, "9.0", recipe.transcript(None, "", False))
    return JobNotes(Source("new.py", ""), (Source("kernels.cu", source.read_text()),), (library,))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "lines", "message"),
    [
        ("hang", [11, 12], "32 threads are running on line 11; 96 threads are waiting at the barrier on line 12."),
        ("lone", [6, 17], "block (1, 0, 0), thread (5, 0, 0) is running on line 6; 31 threads are waiting for the"),
        ("strayload", [27], "one of the threads (0, 0, 0) to (31, 0, 0) of block (7, 0, 0) used an illegal address"),
        ("asserts", [44], "block (7, 0, 0), thread (4, 0, 0) failed an assert at line 44."),
    ],
)
def test_threads_are_put_on_their_lines(tmp_path, name, lines, message):
    found = explain_dump(dump(name), notes_for(tmp_path))
    assert [line for _, line, _ in found.marks] == lines
    assert found.message.startswith(f"In {name}, {message}")


@pytest.mark.slow
def test_a_build_with_other_instructions_gives_no_line(tmp_path):
    found = explain_dump(dump("strayload"), notes_for(tmp_path, "-fmad=false"))
    assert (found.marks, found.message[-24:]) == ((), "used an illegal address.")


def test_an_idle_gpu_and_a_kernel_that_is_not_the_users_say_nothing():
    notes = JobNotes(Source("new.py", ""), ())
    assert [explain_dump(dump(name), notes) for name in ("idle", "hang")] == [None, None]


def test_a_dump_that_is_still_being_written_is_refused():
    whole = dump("hang")
    assert len(gpu_core_dump.parse(whole)[0].threads) == 128
    for length in (0, 10, 64, 8192, len(whole) - 1):
        with pytest.raises(NotElf):
            gpu_core_dump.parse(whole[:length])
