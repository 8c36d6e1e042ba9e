"""Upper tails of the null distributions, as natural logarithms, so that nothing underflows.

A position's score is Exp(1) under the null when `rate` is 0, and Bernoulli(rate) otherwise.
"""

import math

import numpy as np

from wmledger.scoring.kernels import Floats, Indexes, helper

EXPONENTIAL = 0.0


@helper
def moments(rate: float) -> tuple[float, float]:
    """The null mean and variance of one position's score."""
    return (1.0, 1.0) if rate == EXPONENTIAL else (rate, rate * (1 - rate))


@helper
def log_gamma_tail(n: int, total: float) -> float:
    """ln P(Gamma(n) >= total), which is ln P(Poisson(total) < n). Sums the smaller side."""
    if total <= 0:
        return 0.0
    term = series = 1.0
    if total >= n:
        k = n - 1
        while k > 0 and term > 1e-17 * series:
            term *= k / total
            series += term
            k -= 1
        return (n - 1) * math.log(total) - total - math.lgamma(n) + math.log(series)
    k = n + 1
    while term > 1e-17 * series:
        term *= total / k
        series += term
        k += 1
    return math.log1p(-series * math.exp(n * math.log(total) - total - math.lgamma(n + 1)))


@helper
def _log_binomial_side(n: int, k: int, rate: float) -> float:
    """ln P(X >= k) for k at or above the mean, where the terms only shrink."""
    term = series = 1.0
    j = k
    while j < n and term > 1e-17 * series:
        term *= (n - j) / (j + 1) * rate / (1 - rate)
        series += term
        j += 1
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    return ways + k * math.log(rate) + (n - k) * math.log1p(-rate) + math.log(series)


@helper
def log_binomial_tail(n: int, k: int, rate: float) -> float:
    """ln P(Binomial(n, rate) >= k)."""
    if k <= 0:
        return 0.0
    if k >= n * rate:
        return _log_binomial_side(n, k, rate)
    return math.log1p(-math.exp(_log_binomial_side(n, n - k + 1, 1 - rate)))


@helper
def log_tail(n: int, total: float, rate: float) -> float:
    if rate == EXPONENTIAL:
        return log_gamma_tail(n, total)
    return log_binomial_tail(n, int(total + 0.5), rate)


def log_lattice_tail(points: Indexes, chances: Floats, counts: Indexes, total: int) -> float:
    """ln P(sum >= total), where `counts[c]` independent terms each take `points[c, b]` with `chances[b]`.

    The terms are tilted until the sum is centred on `total`, so that the tail is no longer small, and
    then convolved by FFT. What wraps round only adds, so the result is exact or conservative. A total
    that is plainly no evidence gets the Chernoff bound, which is quicker.
    """
    tops = points.max(axis=1)
    points, total = points - tops[:, None], total - int(counts @ tops)
    if total <= counts @ (points @ chances):
        return 0.0
    tilt = 0.0
    for _ in range(60):
        tilted = chances * np.exp(tilt * points)
        sums = tilted.sum(axis=1)
        tilted /= sums[:, None]
        means = (tilted * points).sum(axis=1)
        variance = float(counts @ (tilted * (points - means[:, None]) ** 2).sum(axis=1))
        bound, gap = float(counts @ np.log(sums)) - tilt * total, total - float(counts @ means)
        if gap**2 <= 0.01 * variance:
            break
        tilt = min(max(tilt + gap / variance, tilt / 2), 2 * tilt - 1 / points.min())
    else:
        return min(bound, 0.0)
    if bound > -1:
        return min(bound, 0.0)
    size = 1 << int(16 * math.sqrt(variance) - 2 * points.min()).bit_length()
    masses = np.zeros((len(points), size))
    np.add.at(masses, (np.arange(len(points))[:, None], points % size), tilted)
    summed = np.fft.irfft((np.fft.rfft(masses) ** counts[:, None]).prod(axis=0), size)
    return bound + math.log(np.roll(summed, -total) @ np.exp(-tilt * np.arange(size)))


def z_of(log_p: Floats) -> Floats:
    """Roughly the normal score with this tail, for tests that have no natural one."""
    square = np.maximum(-2 * log_p, 1)
    z: Floats = np.sqrt(np.maximum(square - np.log(2 * np.pi * square), 0))
    return z
