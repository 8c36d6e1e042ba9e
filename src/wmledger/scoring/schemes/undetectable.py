"""Christ, Gunn and Zamir (2024): an unmarked opening seeds the Gumbel-max of all the rest.

Two outputs share keyed values only if they share a whole opening, which has a probability of at most
2^-opening_bits. The detector does not know where the opening ended, so it tries every length. Keyed
values depend on the last few tokens rather than on the index, so edits after the opening are survived.

Every length is tried on a short probe, and only the likeliest on the whole text. The correction is
for all lengths, so skipping the others can only make the p-value larger.
"""

from typing import Any

import numpy as np

from wmledger.scoring.grams import Batch, Grams
from wmledger.scoring.kernels import Floats, Hashes, Indexes, Symbols, absorb, kernel
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes.base import GramSampler, Sampler, Scheme
from wmledger.scoring.schemes.gumbel import Gumbel, GumbelConfig, OpeningBits
from wmledger.scoring.tails import EXPONENTIAL, z_of
from wmledger.scoring.windows import Tests, sum_tests

MAX_OPENING = 256
"""An output that has drawn too little entropy by this token stays unmarked."""
PROBE = 128
"""The positions after an opening on which it is first tried."""
FINALISTS = 8


@kernel(lambda tokens: 2 * len(tokens))
def _prefix_hashes(tokens: Symbols) -> Hashes:
    hashes = np.ones(len(tokens) + 1, np.uint64)
    for i in range(len(tokens)):
        hashes[i + 1] = absorb(hashes[i], tokens[i])
    return hashes


@kernel(lambda openings, starts, bounds, *_: int(bounds[-1]) // 50 + 5 * len(starts))
def _seeded_blocks(openings: Hashes, starts: Indexes, bounds: Indexes, blocks: Hashes) -> Hashes:
    """Rows [bounds[k], bounds[k + 1]) are the blocks from starts[k] on, as seeded by openings[k]."""
    out = np.empty((bounds[-1], 2), np.uint64)
    for k in range(len(openings)):
        part = blocks[starts[k] : starts[k] + bounds[k + 1] - bounds[k]]
        out[bounds[k] : bounds[k + 1], 0] = part[:, 0] ^ openings[k]
        out[bounds[k] : bounds[k + 1], 1] = part[:, 1]
    return out


class UndetectableConfig(GumbelConfig, frozen=True, kw_only=True):
    opening_bits: OpeningBits = 32.0


class Undetectable(Gumbel):
    name = "undetectable"
    config_type = UndetectableConfig
    passages = Scheme.passages

    def seeded_tails(self, grams: Grams, openings: Hashes, starts: Indexes, bounds: Indexes) -> Floats:
        return self.prf.uniforms(_seeded_blocks(openings, starts, bounds, grams.blocks))

    def _log_ps(self, grams: Grams, openings: Hashes, starts: Indexes, stops: Any, weights: Floats | None) -> Floats:
        """Each opening's test, over the counted positions [start, stop)."""
        bounds = np.append(0, np.cumsum(stops - starts))
        if weights is not None:
            weights = weights[grams.at[np.arange(bounds[-1]) + (starts - bounds[:-1]).repeat(stops - starts)]]
        return sum_tests(self.seeded_tails(grams, openings, starts, bounds), bounds, EXPONENTIAL, False, weights).log_p

    def test(self, batch: Batch, scan: bool = True) -> Tests:
        grams = batch.fresh_contexts(self.width)
        log_p, tried = np.zeros(len(batch)), np.ones(len(batch))
        for s in np.flatnonzero(np.diff(grams.bounds)):
            start, low, high = batch.bounds[s], grams.bounds[s], grams.bounds[s + 1]
            openings = _prefix_hashes(batch.data[start : batch.bounds[s + 1] - 1][:MAX_OPENING])
            # Opening length k owns the counted positions from k on.
            starts = low + np.searchsorted(grams.at[low:high], start + np.arange(len(openings)))
            probes = self._log_ps(grams, openings, starts, np.minimum(starts + PROBE, high), None)
            best = np.argsort(probes, kind="stable")[:FINALISTS]
            least = self._log_ps(grams, openings[best], starts[best], high, batch.weights).min()
            log_p[s], tried[s] = min(0, least + np.log(len(openings))), len(openings)
        return Tests(log_p, z_of(log_p), np.diff(grams.bounds).astype(np.float64), tried)

    def sampler(self, rng: np.random.Generator) -> Sampler:
        return _SeededSampler(self, rng)


class _SeededSampler(GramSampler):
    scheme: Undetectable
    opening: Hashes | None = None

    def mark(self, grams: Grams, probabilities: Floats) -> Floats:
        if self.opening is None:
            if len(self.tokens) > MAX_OPENING:
                return probabilities
            self.opening = _prefix_hashes(np.array(self.tokens, np.uint32))[-1:]
        bounds = np.array([0, len(probabilities)])
        return gumbel_max(probabilities, self.scheme.seeded_tails(grams, self.opening, bounds[:1], bounds))
