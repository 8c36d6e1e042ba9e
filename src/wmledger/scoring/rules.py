"""The sampling rules. Each takes a next-token distribution and keyed values, and gives a new one."""

from typing import Any

import numpy as np

from wmledger.scoring.kernels import Floats, Hashes


def gumbel_max(probabilities: Floats, tails: Floats) -> Floats:
    """All mass on the token with the greatest u^(1/p), where u = 1 - tail (Aaronson, 2022)."""
    out = np.zeros(len(probabilities))
    with np.errstate(divide="ignore", over="ignore"):
        out[(np.log1p(-tails) / probabilities).argmax()] = 1
    return out


def favour_green(probabilities: Floats, green: Any, delta: float) -> Floats:
    """Add `delta` to the logits of green tokens (Kirchenbauer et al., 2023)."""
    out: Floats = probabilities * np.exp(min(delta, 500) * green)  # past that, red is as good as banned
    return out / float(out.sum())


def tournament(probabilities: Floats, bits: Hashes, layers: int) -> Floats:
    """The winner's distribution in a knockout of 2^layers draws; bit l is a token's g-value in
    layer l (Dathathri et al., 2024)."""
    out = probabilities
    for g in (bits >> np.arange(layers, dtype=np.uint64)[:, None]).astype(np.uint8) & 1:
        out = out * (g + max(1 - float(out @ g), 0.0))
    return out / float(out.sum())
