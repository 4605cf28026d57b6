import math
import random

from workbench import sampling


def test_the_interval_holds_the_true_median_95_times_in_100():
    draws = random.Random(0)
    intervals = [sampling.median_interval([draws.lognormvariate(0, 1) for _ in range(60)]) for _ in range(1000)]
    assert 0.95 <= sum(low <= 1 <= high for low, high in intervals) / 1000 <= 0.995


def test_steady_samples_stop_early_and_noisy_ones_at_the_time_cap():
    steady, noisy = [1.0, 1.001] * 10, [1.0, 2.0] * 50
    assert sampling.enough(steady, 0)
    assert not sampling.enough(steady[:-1], 0)
    assert not sampling.enough(noisy, 0)
    assert sampling.enough(noisy, sampling.TIME_CAP_S)
    assert not sampling.enough([900.0], 100)


def test_a_difference_is_claimed_only_when_the_intervals_are_apart():
    eager = sampling.summarize("eager", [1.9, 2.0, 2.1])
    assert sampling.against(sampling.summarize("candidate", [1.0] * 3), eager) == "2.00× faster than eager"
    assert sampling.against(sampling.summarize("candidate", [4.0] * 3), eager) == "2.00× slower than eager"
    assert sampling.against(sampling.summarize("candidate", [1.95] * 3), eager) == "no clear difference from eager"


def test_no_count_of_samples_that_ends_a_benchmark_covers_less_than_95_in_100():
    for count in range(1, 300):
        samples = list(range(count))
        if sampling.enough(samples, sampling.TIME_CAP_S):
            below = sampling.median_interval(samples)[0]
            misses = 2 * sum(math.comb(count, fewer) for fewer in range(below + 1)) / 2**count
            assert misses <= 0.05, count
