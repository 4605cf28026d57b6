import re
import subprocess
import sys

import pytest

from workbench.compiler.lint import lint

pytestmark = pytest.mark.slow

KERNEL = "__global__ void k(float* y) { y[0] = 1; }\nvoid host() {}"


def lint_source(root, source, **options):
    return lint(
        "load_inline", (), {"name": "m", "cpp_sources": "", "cuda_sources": source, **options}, 3, root, "sm_90"
    )


def test_reports_registers(tmp_path):
    transcript = lint_source(tmp_path, KERNEL)
    assert (transcript.failed, transcript.call_line) == (False, 3)
    assert "Compiling entry function '_Z1kPf' for 'sm_90'" in transcript.log


def test_finds_a_typo_in_a_template_that_nothing_instantiates(tmp_path):
    transcript = lint_source(tmp_path, "template <class T>\n__global__ void k(T* y) { y[0] = oops; }")
    assert transcript.failed
    assert 'cuda.cu(5): error: identifier "oops" is undefined' in transcript.log


def test_says_nothing_where_it_cannot_judge(tmp_path):
    assert lint_source(tmp_path, KERNEL, no_such_argument=1) is None
    needs_torch = lint_source(tmp_path, KERNEL.replace("= 1", "= int(c10::ScalarType::Float)"))
    assert needs_torch is None or (not needs_torch.failed and "entry function" not in needs_torch.log)


def test_never_waits_for_a_header_to_be_precompiled(tmp_path):
    unusual = ["-fno-strict-overflow"]  # it needs a precompiled header of its own
    assert lint_source(tmp_path, None, cpp_sources="int f() { return oops; }", extra_cflags=unusual) is None


def test_builds_for_the_architecture_that_the_candidate_sets(tmp_path, monkeypatch):
    monkeypatch.delenv("TORCH_CUDA_ARCH_LIST", raising=False)
    hopper_only = '__global__ void k() { asm volatile("wgmma.fence.sync.aligned;"); }'
    assert lint_source(tmp_path, hopper_only).failed
    (tmp_path / "candidate.py").write_text('import os\nos.environ["TORCH_CUDA_ARCH_LIST"] = "9.0a"\n')
    assert not lint_source(tmp_path, hopper_only).failed


def test_a_chosen_architecture_wins_over_the_candidates_list(tmp_path):
    (tmp_path / "candidate.py").write_text('import os\nos.environ["TORCH_CUDA_ARCH_LIST"] = "Ada;8.0"\n')
    call = "load_inline", ("m", "", KERNEL), {}, 3, tmp_path, "sm_86"
    assert re.findall(r"for '(sm_\d+)'", lint(*call, arch_chosen=True).log) == ["sm_86"]
    assert re.findall(r"for '(sm_\d+)'", lint(*call).log) == ["sm_80"]


def test_does_not_import_torch():
    script = f"""import pathlib, sys
from workbench.compiler.lint import lint
assert lint("load_inline", ["m", "", {KERNEL!r}], {{}}, 1, pathlib.Path("/nowhere"), "sm_90")
assert "torch" not in sys.modules"""
    subprocess.run([sys.executable, "-c", script], check=True)
