"""The test of a sum of scores, over each whole sequence and over windows of it at several scales.

Scores come as per-position tail probabilities q, scored -ln q, when `rate` is EXPONENTIAL, and as
0 or 1 otherwise. The windows depend only on a sequence's length, so a union bound over them holds.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from wmledger.scoring.kernels import Floats, Indexes, helper, kernel
from wmledger.scoring.tails import EXPONENTIAL, log_tail, moments
from wmledger.scoring.weights import log_weighted_p

BLOCK = 16
"""Windows are whole blocks. The product of a block's tails, each at least 2^-54, cannot underflow."""
WHOLE_SHARES = {512: 0.8, 1024: 0.2}
"""The share of alpha that the whole sequence keeps when windows are tried too, by positions scored.
A long text that is marked throughout has evidence to spare; a passage within one does not."""
USUAL_BLOCKS = 6, 24
USUAL_SHARES = 3
"""Windows as long as a usual answer, 96 to 384 positions, get this many times the alpha of other scales."""
STRENGTH = 0.85
"""The best window overstates a mark, and a mark is uneven, so a passage need only be this part as strong."""
SWITCH_NATS = 9.0
"""What it costs a segmentation to enter or leave a marked passage."""


class Tests(NamedTuple):
    """One key's results; every array has an entry for each sequence."""

    log_p: Floats
    """Corrected for all that was tried within the sequence."""
    z: Floats
    scored: Floats
    tried: Floats


@helper
def _block_totals(scores: Floats, start: int, stop: int, rate: float, totals: Floats) -> int:
    """Fill `totals` with running sums by block; return the number of blocks."""
    blocks = (stop - start + BLOCK - 1) // BLOCK
    for b in range(blocks):
        part = scores[start + b * BLOCK : min(stop, start + (b + 1) * BLOCK)]
        if rate != EXPONENTIAL:
            totals[b + 1] = totals[b] + part.sum()
            continue
        product = 1.0
        if len(part) == BLOCK:
            for i in range(0, BLOCK, 4):
                product *= (part[i] * part[i + 1]) * (part[i + 2] * part[i + 3])
        else:
            for i in range(len(part)):
                product *= part[i]
        totals[b + 1] = totals[b] - math.log(product)
    return blocks


@helper
def _best_window(totals: Floats, blocks: int, rate: float) -> tuple[float, int, int, int]:
    """The corrected ln p of the best window, its first block, its size, and how many were tried."""
    mean, variance = moments(rate)
    best, best_start, best_size, shares, tried, size = 0.0, 0, blocks, 0, 0, 2
    while 3 * size <= 2 * blocks:
        stride, last = max(1, size // 4), blocks - size
        top, top_start, count = totals[blocks] - totals[last], last, 1
        for start in range(0, last, stride):
            count += 1
            if totals[start + size] - totals[start] > top:
                top, top_start = totals[start + size] - totals[start], start
        # A short last block counts as full, and a weak window as no evidence; both are conservative.
        n, share = size * BLOCK, USUAL_SHARES if USUAL_BLOCKS[0] <= size <= USUAL_BLOCKS[1] else 1
        if top > n * mean + 2 * math.sqrt(n * variance):
            log_p = log_tail(n, top, rate) + math.log(count / share)
            if log_p < best:
                best, best_start, best_size = log_p, top_start, size
        shares += share
        tried += count
        size = size // 2 * 3 if size & (size - 1) == 0 else size // 3 * 4
    return best + math.log(max(shares, 1)), best_start, best_size, tried


@kernel(lambda scores, bounds, *_: len(scores) // 2 + 50 * len(bounds))
def _test(scores: Floats, bounds: Indexes, rate: float, scan: bool) -> Floats:
    """Rows: ln p of the whole, z, positions scored, ln p of the best window, windows tried."""
    out = np.zeros((5, len(bounds) - 1))
    totals = np.zeros(len(scores) // BLOCK + 2)
    mean, variance = moments(rate)
    for s in range(len(bounds) - 1):
        n = bounds[s + 1] - bounds[s]
        if n == 0:
            continue
        blocks = _block_totals(scores, bounds[s], bounds[s + 1], rate, totals)
        out[0, s] = log_tail(n, totals[blocks], rate)
        out[1, s] = (totals[blocks] - n * mean) / math.sqrt(n * variance)
        out[2, s] = n
        if scan:
            out[3, s], _, _, out[4, s] = _best_window(totals, blocks, rate)
    return out


def sum_tests(scores: Floats, bounds: Indexes, rate: float, scan: bool, weights: Floats | None = None) -> Tests:
    whole, z, scored, window, tried = _test(scores, bounds, rate, scan)
    if weights is not None:
        whole = np.array([log_weighted_p(scores[a:b], weights[a:b], rate) for a, b in pairwise(bounds)])
    if scan:
        share = np.interp(scored, list(WHOLE_SHARES), list(WHOLE_SHARES.values()))
        shared = np.minimum(whole - np.log(share), window - np.log(1 - share))
        whole = np.where(tried > 0, np.minimum(shared, 0), whole)
    return Tests(whole, z, scored, tried + 1)


@helper
def _segment(gains: Floats) -> Indexes:
    """Viterbi over marked and unmarked: the alternating starts and ends of the marked stretches."""
    n = len(gains)
    switched = np.zeros((2, n), np.bool_)
    outside = inside = 0.0
    for i in range(n):
        switched[0, i], switched[1, i] = inside - SWITCH_NATS > outside, outside - SWITCH_NATS > inside
        outside, inside = max(outside, inside - SWITCH_NATS), max(inside, outside - SWITCH_NATS) + gains[i]
    state = 1 if inside >= outside else 0
    edges = np.empty(n + 2, np.int64)
    count = state
    edges[0] = n
    for i in range(n - 1, -1, -1):
        if switched[state, i]:
            edges[count], count, state = i, count + 1, 1 - state
    edges[count] = 0
    return edges[: count + state][::-1].copy()


@kernel(lambda scores, *_: 3 * len(scores))
def find_passages(scores: Floats, rate: float, log_alpha: float) -> Indexes:
    """(start, end) rows for the marked passages of one sequence that has already been flagged.

    This only places evidence; it adds none. The strongest passage is always returned, and another
    only if it would have been flagged by itself.
    """
    n = len(scores)
    totals = np.zeros(n // BLOCK + 2)
    blocks = _block_totals(scores, 0, n, rate, totals)
    window, start, size, tried = _best_window(totals, blocks, rate)
    if log_tail(n, totals[blocks], rate) <= window:
        start, size = 0, blocks
    low, high = start * BLOCK, min(n, (start + size) * BLOCK)
    mean, _ = moments(rate)
    marked = mean + max(0.02, ((totals[start + size] - totals[start]) / (high - low) - mean) * STRENGTH)
    values = -np.log(scores) if rate == EXPONENTIAL else scores
    if rate == EXPONENTIAL:
        gains = (1 - 1 / marked) * values - math.log(marked)
    else:
        marked = min(marked, (1 + rate) / 2)
        gains = values * math.log(marked / rate) + (1 - values) * math.log((1 - marked) / (1 - rate))
    found = _segment(gains).reshape(-1, 2)
    if len(found) == 0:
        return np.array([[low, high]])
    log_ps = np.zeros(len(found))
    for i in range(len(found)):
        log_ps[i] = log_tail(found[i, 1] - found[i, 0], values[found[i, 0] : found[i, 1]].sum(), rate)
    passages: Indexes = found[log_ps <= max(log_ps.min(), log_alpha - math.log(tried + 1))]
    return passages
