"""Times in words."""

import pytest

from workbench.core.durations import duration


@pytest.mark.parametrize(
    ("milliseconds", "beside_ms", "text"),
    [
        (0.04334, None, "43.3 µs"),
        (0.09999, None, "100 µs"),
        (0.9999, None, "1.00 ms"),
        (1.5, None, "1.50 ms"),
        (2500, None, "2.50 s"),
        (0.407, 1.06, "0.407 ms"),
        (9.3, 0.5, "9,300 µs"),
    ],
)
def test_a_time_has_three_digits_in_its_own_unit_or_its_neighbours(milliseconds, beside_ms, text):
    assert duration(milliseconds, beside_ms) == text
