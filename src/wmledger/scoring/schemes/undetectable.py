"""Christ, Gunn and Zamir (2024): an unmarked opening seeds the Gumbel-max of all the rest.

Two outputs share keyed values only if they share a whole opening, which has a probability of at most
2^-opening_bits. The detector does not know where the opening ended, so it tries every length. Keyed
values depend on the last few tokens rather than on the index, so edits after the opening are survived.
"""

import numpy as np

from wmledger.scoring.grams import Batch, Grams, pack
from wmledger.scoring.kernels import Floats, Hashes, Symbols, absorb, kernel
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes.base import GramSampler, Sampler, Scheme
from wmledger.scoring.schemes.gumbel import Gumbel, GumbelConfig, OpeningBits
from wmledger.scoring.tails import EXPONENTIAL, z_of
from wmledger.scoring.windows import Tests, sum_tests

MAX_OPENING = 256
"""An output that has drawn too little entropy by this token stays unmarked."""


@kernel(lambda tokens: 2 * len(tokens))
def _prefix_hashes(tokens: Symbols) -> Hashes:
    hashes = np.ones(len(tokens) + 1, np.uint64)
    for i in range(len(tokens)):
        hashes[i + 1] = absorb(hashes[i], tokens[i])
    return hashes


class UndetectableConfig(GumbelConfig, frozen=True, kw_only=True):
    opening_bits: OpeningBits = 32.0


class Undetectable(Gumbel):
    name = "undetectable"
    config_type = UndetectableConfig
    passages = Scheme.passages

    def seeded_tails(self, opening: Hashes, context_ids: Hashes, symbols: Symbols) -> Floats:
        return self.prf.uniforms(pack(opening ^ context_ids, symbols))

    def test(self, batch: Batch, scan: bool = True) -> Tests:
        grams = batch.fresh_contexts(self.width)
        log_p, tried = np.zeros(len(batch)), np.ones(len(batch))
        for s in np.flatnonzero(np.diff(grams.bounds)):
            start, low, high = batch.bounds[s], grams.bounds[s], grams.bounds[s + 1]
            openings = _prefix_hashes(batch.data[start : batch.bounds[s + 1] - 1][:MAX_OPENING])
            # Opening length k owns the counted positions from k on.
            length, which = np.nonzero(grams.at[low:high] - start >= np.arange(len(openings))[:, None])
            which += low
            tails = self.seeded_tails(openings[length], grams.context_ids[which], grams.symbols[which])
            weights = None if batch.weights is None else batch.weights[grams.at[which]]
            each = sum_tests(tails, np.searchsorted(length, np.arange(len(openings) + 1)), EXPONENTIAL, False, weights)
            log_p[s], tried[s] = min(0, each.log_p.min() + np.log(len(openings))), len(openings)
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
        return gumbel_max(probabilities, self.scheme.seeded_tails(self.opening, grams.context_ids, grams.symbols))
