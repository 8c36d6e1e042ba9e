"""Upper tails of the two null distributions, as natural logarithms, so that nothing underflows.

A position's score is Exp(1) under the null when `rate` is 0, and Bernoulli(rate) otherwise.
"""

import math

import numpy as np

from wmledger.scoring.kernels import Floats, helper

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


@helper
def _cumulants(weights: Floats, tilt: float, rate: float) -> tuple[float, float, float]:
    """The weighted sum's cumulant generating function at `tilt`, and its first two derivatives."""
    if rate == EXPONENTIAL:
        scaled = weights / (1 - tilt * weights)
        return -np.log1p(-tilt * weights).sum(), scaled.sum(), (scaled * scaled).sum()
    odds = rate * np.exp(tilt * weights)
    green = odds / (1 - rate + odds)
    return np.log(1 - rate + odds).sum(), (weights * green).sum(), (weights**2 * green * (1 - green)).sum()


@helper
def log_weighted_tail(weights: Floats, total: float, rate: float) -> float:
    """ln P(sum of weight x score >= total).

    Exponential scores use the Lugannani-Rice saddlepoint formula. Bernoulli scores lie on a lattice,
    where that can be optimistic, so they get the Chernoff bound. Near or below the mean it is 0.
    """
    _, mean, variance = _cumulants(weights, 0.0, rate)
    if variance == 0 or total <= mean + 0.25 * math.sqrt(variance):
        return 0.0
    low, high = 0.0, (1.0 if rate == EXPONENTIAL else 100.0) / weights.max()
    for _ in range(50):
        tilt = (low + high) / 2
        value, slope, curvature = _cumulants(weights, tilt, rate)
        low, high = (tilt, high) if slope < total else (low, tilt)
    exponent: float = value - tilt * total
    if rate != EXPONENTIAL:
        return exponent
    root = math.sqrt(-2 * exponent)
    # The normal tail over the normal density; past 30, erfc underflows and the series is as good.
    mills = 1 / root - 1 / root**3 + 3 / root**5
    if root < 30:
        mills = math.erfc(root / math.sqrt(2)) * math.exp(-exponent) * math.sqrt(math.pi / 2)
    return exponent + math.log((mills + 1 / (tilt * math.sqrt(curvature)) - 1 / root) / math.sqrt(2 * math.pi))


def z_of(log_p: Floats) -> Floats:
    """Roughly the normal score with this tail, for tests that have no natural one."""
    square = np.maximum(-2 * log_p, 1)
    z: Floats = np.sqrt(np.maximum(square - np.log(2 * np.pi * square), 0))
    return z
