"""From a language model's surprisals to a weight for each token of a key's tokenizer.

A mark can only show where the model had a choice. The weights depend on the text and the model,
never on a key, so the null distribution of the weighted sum is still known.
"""

import numpy as np

from wmledger.model.content import Weights
from wmledger.scoring.kernels import Floats, Indexes

LEVELS_PER_NAT = 16


def quantise(ends: list[int], surprisals: Floats) -> Weights:
    return Weights(ends, np.rint(surprisals * LEVELS_PER_NAT).clip(0, 255).astype(np.uint8).tobytes())


def token_weights(weights: Weights, edges: Indexes) -> Floats:
    """Weights for the tokens between consecutive `edges`. Surprisal is spread evenly over characters."""
    reached = np.cumsum(np.frombuffer(b"\0" + weights.levels, np.uint8), dtype=np.float64)
    surprisal = np.diff(np.interp(edges, [0, *weights.ends], reached)) / LEVELS_PER_NAT
    return np.clip(surprisal, 0.001, 3) ** 0.7
