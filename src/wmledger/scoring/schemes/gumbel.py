"""Gumbel-max over AES-256: distortion-free, with an exact Gamma tail."""

from typing import Annotated

import numpy as np
from msgspec import Meta

from wmledger.scoring.grams import Grams
from wmledger.scoring.kernels import Floats
from wmledger.scoring.rules import gumbel_max
from wmledger.scoring.schemes.base import AesConfig, AesScheme, GramScheme, Width

OpeningBits = Annotated[float, Meta(ge=0, le=128)]


class GumbelConfig(AesConfig, frozen=True, kw_only=True):
    context_width: Width = 4
    opening_bits: OpeningBits = 12.0
    """Entropy drawn unmarked first, so that one prompt has at least 2^bits answers under one key."""


class Gumbel(AesScheme[GumbelConfig], GramScheme[GumbelConfig]):
    name = "gumbel"
    config_type = GumbelConfig
    profile_fields = ("context_width",)

    def __init__(self, config: GumbelConfig) -> None:
        super().__init__(config)
        self.width, self.opening_bits = config.context_width, config.opening_bits

    def scores(self, grams: Grams) -> Floats:
        return self.prf.uniforms(grams.blocks)

    def apply(self, grams: Grams, probabilities: Floats, rng: np.random.Generator) -> Floats:
        return gumbel_max(probabilities, self.scores(grams))
