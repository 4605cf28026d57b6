"""Which files open read-only."""

from pathlib import Path

import pytest

from workbench.ui.documents.buffer import is_library_header


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/home/me/env/lib/python3.12/site-packages/torch/include/ATen/Tensor.h", True),
        ("/usr/include/c++/12/vector", True),
        ("/home/me/miniforge3/envs/gpu/targets/x86_64-linux/include/vector_types.h", True),
        ("/home/me/kernels/include/tile.cuh", False),
    ],
)
def test_only_a_librarys_header_is_read_only(path, expected):
    assert is_library_header(Path(path)) == expected
