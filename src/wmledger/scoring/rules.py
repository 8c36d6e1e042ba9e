"""The sampling rules. Each takes a next-token distribution and keyed values, and gives a new one."""

from typing import Any

import numpy as np

from wmledger.scoring.kernels import Floats, Hashes, kernel, u64


def gumbel_max(probabilities: Floats, tails: Floats) -> Floats:
    """All mass on the token with the greatest u^(1/p), where u = 1 - tail (Aaronson, 2022)."""
    out = np.zeros(len(probabilities))
    with np.errstate(divide="ignore", over="ignore"):
        out[(np.log1p(-tails) / probabilities).argmax()] = 1
    return out


def favour_green(probabilities: Floats, green: Any, delta: float) -> Floats:
    """Add `delta` to the logits of green tokens (Kirchenbauer et al., 2023)."""
    out: Floats = probabilities * np.exp(delta * green)
    return out / float(out.sum())


@kernel(lambda probabilities, bits, layers: 10 * layers)
def tournament(probabilities: Floats, bits: Hashes, layers: int) -> Floats:
    """The winner's distribution in a knockout of 2^layers draws; bit l is a token's g-value in
    layer l (Dathathri et al., 2024)."""
    out = probabilities
    for layer in range(layers):
        g = ((bits >> u64(layer)) & u64(1)).astype(np.float64)
        out = out * np.maximum(1 + g - (out * g).sum(), 0.0)
    return out / float(out.sum())
