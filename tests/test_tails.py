import numpy as np
import pytest
from scipy import special, stats

from wmledger.scoring import kernels, windows
from wmledger.scoring.schemes import aligned
from wmledger.scoring.tails import EXPONENTIAL, log_binomial_tail, log_gamma_tail, log_lattice_tail


@pytest.mark.parametrize("n", [1, 2, 17, 200, 16_000])
def test_the_gamma_tail_is_scipys(n):
    for z in (-0.9, -0.1, 0, 0.1, 3, 10, 25):
        total = n + z * n**0.5
        assert log_gamma_tail(n, total) == pytest.approx(stats.gamma.logsf(total, n), rel=1e-8, abs=1e-12)
    assert log_gamma_tail(n, 0) == 0


@pytest.mark.parametrize("rate", [0.05, 0.25, 0.5])
@pytest.mark.parametrize("n", [1, 20, 200])
def test_the_binomial_tail_is_scipys(n, rate):
    ours = [log_binomial_tail(n, k, rate) for k in range(n + 1)]
    assert ours == pytest.approx(stats.binom.logsf(np.arange(n + 1) - 1, n, rate), rel=1e-9, abs=1e-12)


def test_tails_too_small_for_a_float_keep_their_logarithm():
    assert log_gamma_tail(500, 5000) == pytest.approx(special.logsumexp(stats.poisson.logpmf(range(500), 5000)))
    assert log_binomial_tail(5000, 5000, 0.25) == pytest.approx(5000 * np.log(0.25))
    all_green = log_lattice_tail(np.array([[0, 3]]), np.array([0.75, 0.25]), np.array([5000]), 15_000)
    assert all_green == pytest.approx(5000 * np.log(0.25))


@pytest.mark.parametrize("seed", range(6))
def test_the_lattice_tail_is_that_of_plain_convolution(seed):
    rng = np.random.default_rng(seed)
    points, chances = np.sort(rng.integers(-9, 40, (4, 6))), rng.dirichlet(np.ones(6))
    counts = rng.integers(1, 3 + 3 * seed, 4)
    masses = np.ones(1)
    for row in points.repeat(counts, axis=0):
        masses = np.convolve(masses, np.bincount(row - row[0], chances))
    exact = np.log(np.cumsum(masses[::-1])[::-1])
    for above in np.linspace(0, len(masses) - 1, 60).astype(int):
        ours = log_lattice_tail(points, chances, counts, int(counts @ points[:, 0] + above))
        assert ours >= exact[above] - 1e-9
        if exact[above] < np.log(0.02):
            assert ours == pytest.approx(exact[above], abs=1e-6)


def both_ways(function, *arguments):
    return function.__wrapped__(*arguments), kernels._compile(function.__wrapped__)(*arguments)


@pytest.mark.parametrize("rate", [EXPONENTIAL, 0.25])
def test_interpreted_and_compiled_windows_agree(rate):
    draws = np.random.default_rng(0).random(1200)
    draws[500:700] **= 3
    scores = draws if rate == EXPONENTIAL else (draws < rate).astype(float)
    slow, fast = both_ways(windows._test, scores, np.array([0, 0, 1, 33, 300, 1200]), rate, True)
    np.testing.assert_allclose(slow, fast, rtol=0, atol=1e-10)
    slow, fast = both_ways(windows.find_passages, scores, rate, np.log(0.001))
    assert slow.tolist() == fast.tolist()
    np.testing.assert_allclose(slow, [[500, 700]], atol=25)


def test_interpreted_and_compiled_alignments_agree():
    rng = np.random.default_rng(0)
    keyed, rows, kinds = rng.integers(0, 65536, (9, 64), np.uint16), rng.integers(0, 9, 40), rng.integers(0, 3, 40)
    slow, fast = both_ways(aligned._forward, keyed, rows, kinds, aligned._ratios(0.09), 0.09, 16)
    np.testing.assert_allclose(slow, fast, rtol=0, atol=1e-10)


@pytest.mark.parametrize("rate", aligned.EDIT_RATES)
def test_each_alignment_ratio_has_mean_one_under_the_null(rate):
    np.testing.assert_allclose(aligned._ratios(rate).mean(axis=1), 1, atol=1e-12)
