"""Waits on a condition, for the tests that watch other processes."""

import time


def wait_until(condition, limit_s=60):
    deadline = time.monotonic() + limit_s
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
