"""The green list of Kirchenbauer et al. (2023) over AES-256, with an exact binomial tail."""

from collections.abc import Hashable
from typing import Annotated

import numpy as np
from msgspec import Meta

from wmledger.scoring.grams import Batch, Grams, hash_columns
from wmledger.scoring.kernels import Floats, u64
from wmledger.scoring.rules import favour_green
from wmledger.scoring.schemes.base import AesConfig, AesScheme, GramScheme, OpenShare, Width


class GreenListConfig(AesConfig, frozen=True, kw_only=True):
    gamma: OpenShare = 0.25
    delta: Annotated[float, Meta(gt=0, le=100)] = 2.0
    context_width: Width = 2


class GreenList(AesScheme[GreenListConfig], GramScheme[GreenListConfig]):
    name = "greenlist"
    config_type = GreenListConfig
    profile_fields = ("gamma", "context_width")
    distortion_free = False
    skips_repeats = False

    def __init__(self, config: GreenListConfig) -> None:
        super().__init__(config)
        self.width, self.rate = config.context_width, config.gamma

    def stream(self) -> Hashable:
        """One secret's lists of different sizes are nested, so each would claim the other's text."""
        return self.width

    def counted(self, batch: Batch) -> Grams:
        """Each token after a context has a coin of its own, so every distinct pair counts."""

        def make() -> Grams:
            grams = batch.grams(self.width)
            return grams.distinct(hash_columns(np.vstack([grams.contexts, grams.symbols]), u64(0)))

        return batch.shared(("pairs", self.width), make)

    def scores(self, grams: Grams) -> Floats:
        return (self.prf.uniforms(grams.blocks) < self.rate).astype(np.float64)

    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        return favour_green(probabilities, self.scores(grams), self.config.delta)
