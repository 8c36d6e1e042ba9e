"""Tournament sampling (SynthID-Text): the statistic that all its formats share, and ours over AES-256.

A position's g-values are summed with falling weights, since early layers see the most entropy. The
sum is then scored by its rank in its null distribution under this very key. So layers may be
correlated or biased, as the engines' are, and the Gamma tail still holds.
"""

from abc import abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Annotated

import numpy as np
from msgspec import Meta

from wmledger.scoring.grams import Grams
from wmledger.scoring.kernels import Floats, Hashes, Indexes
from wmledger.scoring.rules import tournament
from wmledger.scoring.schemes.base import AesConfig, AesScheme, C, GramScheme, Width
from wmledger.scoring.schemes.gumbel import OpeningBits

RARE = 0.01


class Layered(GramScheme[C]):
    layers: int

    @abstractmethod
    def bits(self, grams: Grams) -> Hashes:
        """Bit l is the g-value of layer l."""

    @abstractmethod
    def null(self) -> tuple[Floats, float]:
        """The probability of each weighted sum, and the share of every score to give up for its error."""

    @cached_property
    def layer_weights(self) -> Indexes:
        return np.rint(np.linspace(40, 4, self.layers)).astype(np.int64)

    @cached_property
    def _byte_sums(self) -> Indexes:
        """(bytes, 256): what each value of each byte adds to the weighted sum."""
        weights = np.pad(self.layer_weights, (0, -self.layers % 8)).reshape(-1, 8)
        sums: Indexes = weights @ ((np.arange(256) >> np.arange(8)[:, None]) & 1)
        return sums

    def weighted_sums(self, bits: Hashes) -> Indexes:
        octets = bits.astype("<u8").view(np.uint8).reshape(-1, 8)
        sums: Indexes = np.sum([table[octets[:, i]] for i, table in enumerate(self._byte_sums)], axis=0)
        return sums

    @cached_property
    def tail_of_sum(self) -> Floats:
        """exp(-score), where a sum's score is the mean of Exp(1) over the quantiles that it takes up.

        A rare sum gets the least of those quantiles instead, or one position alone could overstate by e.
        """
        mass, margin = self.null()
        above = np.cumsum(mass[::-1])[::-1]
        area = above * np.log(np.maximum(above, 1e-300))
        rarest = mass[mass > 0].min()
        score = np.where(
            (above > RARE) & (mass > 1e-6 * above),
            1 - (area - np.append(area[1:], 0)) / np.maximum(mass, 1e-300),
            -np.log(np.maximum(above, rarest)),
        )
        tails: Floats = np.exp(-(1 - margin) * np.clip(score, 0, 36))
        return tails

    def scores(self, grams: Grams) -> Floats:
        return self.tail_of_sum[self.weighted_sums(self.bits(grams))]

    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        return tournament(probabilities, self.bits(grams), self.layers)


class TournamentConfig(AesConfig, frozen=True, kw_only=True):
    layers: Annotated[int, Meta(ge=1, le=64)] = 30
    context_width: Width = 4
    opening_bits: OpeningBits = 12.0


class Tournament(AesScheme[TournamentConfig], Layered[TournamentConfig]):
    name = "tournament"
    config_type = TournamentConfig
    profile_fields = ("layers", "context_width")

    def __init__(self, config: TournamentConfig) -> None:
        super().__init__(config)
        self.layers, self.width, self.opening_bits = config.layers, config.context_width, config.opening_bits

    def stream(self) -> Hashable:
        return self.width

    def bits(self, grams: Grams) -> Hashes:
        return self.prf.words(grams.blocks)[:, 0].copy()

    def null(self) -> tuple[Floats, float]:
        mass = np.ones(1)
        for weight in self.layer_weights.tolist():
            mass = (np.pad(mass, (0, weight)) + np.pad(mass, (weight, 0))) / 2
        return mass, 0.0
